//! Tells users and telemetry that a control has changed.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use crate::contain_panic::contain_panic;

/// A function that is called on each change.
pub type Listener<Change> = dyn Fn(&Change) + Send + Sync;

/// The listeners of one control and all of its scopes.
pub struct Listeners<Change> {
    name: OnceLock<Arc<str>>,
    from_builder: Vec<Arc<Listener<Change>>>,
    /// One for each live `Dependency` that uses the control.
    subscribers: Mutex<Vec<Weak<Listener<Change>>>>,
}

impl<Change> Listeners<Change> {
    /// Starts with the listeners that the control's builder was given.
    pub fn new(from_builder: Vec<Arc<Listener<Change>>>) -> Self {
        Self { name: OnceLock::new(), from_builder, subscribers: Mutex::default() }
    }

    /// The name of the first dependency that subscribed, for the log.
    pub fn name(&self) -> Option<&str> {
        self.name.get().map(|name| &**name)
    }

    /// Calls `listener` on each change, for as long as the caller keeps it alive.
    pub fn subscribe(&self, name: &Arc<str>, listener: &Arc<Listener<Change>>) {
        self.name.get_or_init(|| name.clone());
        let mut subscribers = self.subscribers();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(listener));
    }

    /// Must be called with no lock held, since a listener may use the control.
    pub fn announce(&self, change: &Change) {
        let subscribers: Vec<_> = self.subscribers().iter().filter_map(Weak::upgrade).collect();
        for listener in subscribers.iter().chain(&self.from_builder) {
            contain_panic(|| listener(change));
        }
    }

    fn subscribers(&self) -> MutexGuard<'_, Vec<Weak<Listener<Change>>>> {
        self.subscribers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Change> Default for Listeners<Change> {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

crate::opaque_debug!(Listeners<Change>);
