use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use stormbreak_core::internal::{Jitter, Listener, nanos, require};
use stormbreak_core::{BuildError, Priority};

use crate::{ShedEvent, ShedLayer};

type PriorityRule = dyn Fn(&Parts) -> Option<Priority> + Send + Sync;
type CallerRule = dyn Fn(&Parts) -> u64 + Send + Sync;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    pub(crate) max_queue: usize,
    pub(crate) max_wait: u64,
    pub(crate) priority: Option<Arc<PriorityRule>>,
    pub(crate) caller: Option<Arc<CallerRule>>,
    pub(crate) max_drain: usize,
    pub(crate) trusts_callers: bool,
    pub(crate) listeners: Vec<Arc<Listener<ShedEvent>>>,
    pub(crate) random: Jitter,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "default".into(),
            max_queue: 10_000,
            max_wait: u64::MAX,
            priority: None,
            caller: None,
            max_drain: 1 << 20,
            trusts_callers: false,
            listeners: Vec::new(),
            random: Jitter::default(),
        }
    }
}

/// Builds a [`ShedLayer`]. No setting is required; the [crate's page](crate) has the defaults.
#[derive(Clone, Default)]
#[must_use]
pub struct ShedBuilder {
    settings: Settings,
}

impl ShedBuilder {
    /// The value of the `server` label on metrics and log events.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// The most requests that may wait in the queue. When it is full, the least important request
    /// is refused at once.
    pub fn max_queue(mut self, requests: usize) -> Self {
        self.settings.max_queue = requests;
        self
    }

    /// The longest that a request may wait in the queue, if its deadline allows that long. Without
    /// this, only the deadline counts. A low value refuses bursts that would have been served in time.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = nanos(wait);
        self
    }

    /// Sets a request's priority from its head. Where `rule` returns `None`, the request keeps the
    /// priority that its caller sent. The handler's outbound calls inherit the result.
    ///
    /// ```
    /// # use stormbreak_core::Priority;
    /// # use stormbreak_shed::ShedLayer;
    /// let shed = ShedLayer::builder()
    ///     .priority(|request| (request.uri.path() == "/checkout").then_some(Priority::Critical))
    ///     .build()?;
    /// # Ok::<(), stormbreak_core::BuildError>(())
    /// ```
    pub fn priority(
        mut self,
        rule: impl Fn(&Parts) -> Option<Priority> + Send + Sync + 'static,
    ) -> Self {
        self.settings.priority = Some(Arc::new(rule));
        self
    }

    /// Shares an overloaded server fairly among callers, which `key` tells apart. Within a priority,
    /// the next place goes to the caller that has the fewest requests running. So a caller that sends
    /// less than its share loses nothing to one that sends more.
    ///
    /// Use a key that a caller cannot choose freely, such as the account that it has signed in to.
    ///
    /// ```
    /// # use stormbreak_shed::ShedLayer;
    /// #[derive(Clone, Hash)]
    /// struct Tenant(u64); // put there by your authentication layer
    ///
    /// let shed = ShedLayer::builder()
    ///     .fair_by(|request| request.extensions.get::<Tenant>().cloned())
    ///     .build()?;
    /// # Ok::<(), stormbreak_core::BuildError>(())
    /// ```
    pub fn fair_by<K: Hash>(mut self, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        // A random hasher keeps a caller from picking a key that collides with another's.
        let hasher = RandomState::new();
        self.settings.caller = Some(Arc::new(move |head| hasher.hash_one(key(head))));
        self
    }

    /// The most bytes of a shed HTTP/1 request's body that are read and thrown away, so that its
    /// connection can be used again. A body that is larger, or takes over a second, is left unread,
    /// and the server then closes the connection.
    pub fn max_drain(mut self, bytes: usize) -> Self {
        self.settings.max_drain = bytes;
        self
    }

    /// Believes a caller that says that its request is `critical`, or which cohort it is in. Without
    /// this, a caller can only lower its priority.
    ///
    /// This is for a server that has no `InboundLayer`. Otherwise that layer reads the headers, and
    /// its own `trust_callers` decides.
    pub fn trust_callers(mut self) -> Self {
        self.settings.trusts_callers = true;
        self
    }

    /// Calls `listener` for each event, on the thread that caused it and outside any lock. Events
    /// from different threads can arrive out of order. A panic in `listener` is caught.
    pub fn on_event(mut self, listener: impl Fn(&ShedEvent) + Send + Sync + 'static) -> Self {
        self.settings.listeners.push(Arc::new(listener));
        self
    }

    /// Makes the cohorts that the layer draws repeatable, for tests and simulations.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.random = Jitter::new(Some(seed));
        self
    }

    /// Makes the layer. This needs no runtime.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<ShedLayer, BuildError> {
        require(self.settings.max_queue > 0, "max_queue", "must be above zero")?;
        require(self.settings.max_wait > 0, "max_wait", "must be above zero")?;
        Ok(ShedLayer::with_settings(self.settings))
    }
}

stormbreak_core::opaque_debug!(ShedBuilder);
