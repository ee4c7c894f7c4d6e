//! A set's log, listeners and metrics.

use std::sync::Arc;

use stormbreak_core::BoxError;
use stormbreak_core::internal::{Listener, contain_panic};

use crate::{ChangeKind, ReplicaChange};

pub(crate) const TARGET: &str = "stormbreak";

pub(crate) struct Telemetry {
    name: Arc<str>,
    listeners: Vec<Arc<Listener<ReplicaChange>>>,
    #[cfg(feature = "metrics")]
    labels: std::sync::Mutex<Vec<Arc<str>>>,
}

impl Telemetry {
    pub(crate) fn new(name: Arc<str>, listeners: Vec<Arc<Listener<ReplicaChange>>>) -> Self {
        Self {
            name,
            listeners,
            #[cfg(feature = "metrics")]
            labels: Default::default(),
        }
    }

    /// Must be called with no lock held, since a listener may use the set.
    pub(crate) fn changed(
        &self,
        replica: &Arc<str>,
        tier: usize,
        kind: ChangeKind,
        series: &Series,
    ) {
        let (dependency, name, change) = (&*self.name, &**replica, kind.as_str());
        tracing::info!(target: TARGET, dependency, replica = name, tier, change, "a replica has changed");
        series.count_change(kind);
        let change = ReplicaChange { replica: replica.clone(), tier, kind };
        for listener in &self.listeners {
            contain_panic(|| listener(&change));
        }
    }

    pub(crate) fn kept_old(&self, what: &str, error: &BoxError) {
        tracing::warn!(target: TARGET, dependency = &*self.name, %error, "keeping the last good {what}");
    }
}

pub(crate) use series::Series;

#[cfg(feature = "metrics")]
mod series {
    use std::sync::{Arc, PoisonError};

    use stormbreak_core::internal::{Counter, CounterKey};

    use super::{ChangeKind, Telemetry};

    /// Addresses come and go for as long as a program runs. Those after this many share a label.
    const MAX_LABELS: usize = 64;
    const ATTEMPTS: &str = "stormbreak_replica_attempts_total";
    const CHANGES: &str = "stormbreak_replica_changes_total";

    /// The metrics of one replica.
    pub(crate) struct Series {
        labels: Labels,
        /// For a success, a failure, and any other result.
        attempts: [CounterKey; 3],
    }

    struct Labels {
        dependency: Arc<str>,
        tier: String,
        replica: Arc<str>,
    }

    impl Labels {
        fn counter(&self, name: &'static str, last: (&'static str, &str)) -> CounterKey {
            let Self { dependency, tier, replica } = self;
            CounterKey::new(
                name,
                &[("dependency", dependency), ("tier", tier), ("replica", replica), last],
            )
        }
    }

    impl Series {
        pub(crate) fn new(telemetry: &Telemetry, replica: &Arc<str>, tier: usize) -> Self {
            Counter::describe(ATTEMPTS, "Attempts that have ended at each replica.");
            let mut known = telemetry.labels.lock().unwrap_or_else(PoisonError::into_inner);
            if known.len() < MAX_LABELS && !known.contains(replica) {
                known.push(replica.clone());
            }
            let labels = Labels {
                dependency: telemetry.name.clone(),
                tier: tier.to_string(),
                replica: if known.contains(replica) { replica.clone() } else { "other".into() },
            };
            let results = ["success", "failure", "neutral"];
            let attempts = results.map(|result| labels.counter(ATTEMPTS, ("result", result)));
            Self { labels, attempts }
        }

        pub(crate) fn count_attempt(&self, has_failed: Option<bool>) {
            self.attempts[has_failed.map_or(2, usize::from)].increment();
        }

        pub(super) fn count_change(&self, kind: ChangeKind) {
            Counter::describe(CHANGES, "Replicas that came, went, rested or returned.");
            self.labels.counter(CHANGES, ("change", kind.as_str())).increment();
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod series {
    use super::{Arc, ChangeKind, Telemetry};

    pub(crate) struct Series;

    impl Series {
        pub(crate) fn new(_: &Telemetry, _replica: &Arc<str>, _tier: usize) -> Self {
            Self
        }

        pub(crate) fn count_attempt(&self, _has_failed: Option<bool>) {}

        pub(super) fn count_change(&self, _kind: ChangeKind) {}
    }
}
