use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use stormbreak_core::internal::contain_panic;

use crate::{BreakerChange, BreakerState};

/// A function that is called when a breaker changes its state.
pub type Listener = dyn Fn(&BreakerChange) + Send + Sync;

/// Logs the changes of a breaker and its scopes, and passes them to every listener.
#[derive(Default)]
pub(crate) struct Listeners {
    /// The name of the dependency, for the log.
    pub(crate) name: OnceLock<Arc<str>>,
    from_builder: Vec<Arc<Listener>>,
    /// One for each live `Dependency` that uses the breaker.
    pub(crate) subscribers: Mutex<Vec<Weak<Listener>>>,
}

impl Listeners {
    pub(crate) fn new(from_builder: Vec<Arc<Listener>>) -> Self {
        Self { from_builder, ..Self::default() }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.get().map(|name| &**name)
    }

    pub(crate) fn subscribe(&self, listener: &Arc<Listener>) {
        let mut subscribers = self.subscribers.lock().unwrap_or_else(PoisonError::into_inner);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(listener));
    }

    /// Must be called with no lock held, since a listener may use the breaker.
    pub(crate) fn announce(&self, change: &BreakerChange) {
        let dependency = self.name();
        let (scope, from, to) = (change.scope(), change.from.as_str(), change.to.as_str());
        if matches!(change.to, BreakerState::Open | BreakerState::ForcedOpen) {
            let reason = change.reason.map(tracing::field::display);
            tracing::warn!(dependency, scope, from, to, reason, "breaker opened");
        } else {
            tracing::info!(dependency, scope, from, to, "breaker changed");
        }
        let subscribers = self.subscribers.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for listener in
            subscribers.iter().filter_map(Weak::upgrade).chain(self.from_builder.iter().cloned())
        {
            contain_panic(|| listener(change));
        }
    }
}
