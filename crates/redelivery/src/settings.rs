use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Budget, Jitter, nanos, require};

use crate::RedeliveryLayer;
use crate::policy::Policy;

/// Builds a [`RedeliveryLayer`]. The [crate's page](crate) has the defaults.
#[derive(Clone)]
#[must_use]
pub struct RedeliveryBuilder<C> {
    policy: Policy,
    classifier: C,
}

impl<C> RedeliveryLayer<C> {
    /// Starts from the defaults. `classifier` reads the handler's results.
    ///
    /// `budget` is a `RetryBudget` of the queue's own: each message counts as one call, and each
    /// redelivery needs a retry from it. It gives that back if it succeeds or a control rejects it, so
    /// a backlog drains after an outage even if no new messages arrive.
    ///
    /// With no new messages, redeliveries that fail are limited to the budget's floor, and it takes
    /// some minutes to park 20 bad messages. With a floor of zero, held messages wait until new ones
    /// arrive.
    pub fn builder<B>(budget: B, classifier: C) -> RedeliveryBuilder<C>
    where
        B: Into<Budget>,
    {
        let policy = Policy {
            deliveries: 5,
            base: nanos(Duration::from_secs(1)),
            cap: nanos(Duration::from_secs(5 * 60)),
            max_hint: nanos(Duration::from_secs(60 * 60)),
            hold: nanos(Duration::from_secs(10)),
            jitter: Jitter::default(),
            budget: budget.into(),
            streak: Arc::default(),
        };
        RedeliveryBuilder { policy, classifier }
    }
}

impl<C> RedeliveryBuilder<C> {
    /// The most deliveries that count for one message, the first included.
    pub fn deliveries(mut self, deliveries: u32) -> Self {
        self.policy.deliveries = deliveries;
        self
    }

    /// The longest wait before the first redelivery. It doubles for each one after that, and each wait
    /// is drawn evenly from zero up to it.
    pub fn base(mut self, base: Duration) -> Self {
        self.policy.base = nanos(base);
        self
    }

    /// The longest wait before any redelivery, apart from a server's hint.
    pub fn cap(mut self, cap: Duration) -> Self {
        self.policy.cap = nanos(cap);
        self
    }

    /// The longest server hint, such as `Retry-After`, that is waited for. A message with a longer
    /// hint is parked. If it is being held, it waits for this long instead.
    pub fn max_hint(mut self, longest: Duration) -> Self {
        self.policy.max_hint = nanos(longest);
        self
    }

    /// How long a message is held when the dependency is failing or the budget is spent. Each wait is drawn
    /// from half of this time to all of it, and starts when the breaker is next due to let a call in.
    pub fn hold(mut self, hold: Duration) -> Self {
        self.policy.hold = nanos(hold);
        self
    }

    /// Makes the waits repeatable, for tests.
    pub fn seed(mut self, seed: u64) -> Self {
        self.policy.jitter = Jitter::new(Some(seed));
        self
    }

    /// Makes the layer.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<RedeliveryLayer<C>, BuildError> {
        let Self { policy, classifier } = self;
        require(policy.deliveries > 0, "deliveries", "must be at least 1: it counts the first")?;
        require(policy.hold > 0, "hold", "must be longer than zero, or held messages would spin")?;
        // Layers that are built from clones of one builder may serve different queues.
        let policy = Policy { streak: Arc::default(), ..policy };
        Ok(RedeliveryLayer { policy: Arc::new(policy), classifier })
    }
}

stormbreak_core::opaque_debug!(RedeliveryBuilder<C>);
