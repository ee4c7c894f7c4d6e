//! One dependency's counts, events and metrics.

mod event;
mod layer;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Weak};

use stormbreak_breaker::BreakerChange;
use stormbreak_core::internal::{
    Decision, DependencyName, Listener, Observer, Tally, Time, contain_panic, require,
};
use stormbreak_limit::LimitChange;

use crate::{BuildError, CircuitBreaker, ErrorKind, InFlightLimit, RetryBudget};
pub use event::Event;
pub use layer::{TelemetryBuilder, TelemetryFuture, TelemetryLayer, TelemetryService};
pub use snapshot::Snapshot;

const MAX_NAME_BYTES: usize = 255;
/// Attempts from this number on are counted together, so that the metric's label has few values.
const LAST_NUMBER: u32 = 5;
/// More than the variants of any enum that is counted.
const VARIANTS: usize = 16;

// The counters in `Telemetry::every_call`.
const CALLS: usize = 0;
const CALLS_ENDED: usize = 1;
const FIRST_ATTEMPTS: usize = 2;

pub(crate) type Hook = dyn Fn(&Event) + Send + Sync;

/// Checks a name that will appear in errors, logs and metric labels.
pub(crate) fn check_name(name: &str) -> Result<(), BuildError> {
    let printable = !name.trim().is_empty() && !name.chars().any(char::is_control);
    let problem = "must be 1 to 255 bytes of printable text";
    require(printable && name.len() <= MAX_NAME_BYTES, "name", problem)
}

/// The controls whose state is shown in gauges, and whose changes are events.
#[derive(Clone, Debug, Default)]
pub(crate) struct Watched {
    pub(crate) budget: Option<RetryBudget>,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) limit: Option<InFlightLimit>,
}

pub(crate) struct Telemetry {
    pub(crate) name: Arc<str>,
    pub(crate) name_for_errors: DependencyName,
    hooks: Vec<Arc<Hook>>,
    #[cfg(feature = "metrics")]
    metrics: Option<Arc<metrics::Metrics>>,
    /// The controls hold these weakly, since they may outlive the dependency.
    listeners: (Arc<Listener<BreakerChange>>, Arc<Listener<LimitChange>>),

    every_call: Tally<3>,
    retries: Counts,
    hedges: AtomicU64,
    refused: Counts,
    rejected: Counts,
    /// Not in `rejected`, because in an outage every core adds to it for every call.
    rejected_by_breaker: Tally,
    transitions: Counts,
}

/// Counts of things that a successful call does not do, by an enum's variant or a small number.
#[derive(Default)]
struct Counts([AtomicU64; VARIANTS]);

impl Counts {
    fn add(&self, index: usize) {
        self.0[index].fetch_add(1, Ordering::Relaxed);
    }

    fn read(&self) -> [u64; VARIANTS] {
        self.0.each_ref().map(|count| count.load(Ordering::Relaxed))
    }
}

/// A call that has been counted as started.
pub(crate) struct InFlight {
    #[cfg(feature = "metrics")]
    metrics: stormbreak_core::internal::Rare<metrics::CallMetrics>,
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
impl Telemetry {
    pub(crate) fn new(
        name: Arc<str>,
        hooks: Vec<Arc<Hook>>,
        has_metrics: bool,
        watched: &Watched,
    ) -> Arc<Self> {
        let telemetry = Arc::new_cyclic(|own: &Weak<Self>| Self {
            #[cfg(feature = "metrics")]
            metrics: has_metrics.then(|| metrics::Metrics::new(&name, watched.clone())),
            name_for_errors: DependencyName::new(&name),
            name,
            hooks,
            listeners: (
                Arc::new(listener(own, Self::breaker_changed)),
                Arc::new(listener(own, Self::limit_changed)),
            ),
            every_call: Tally::default(),
            retries: Counts::default(),
            hedges: AtomicU64::new(0),
            refused: Counts::default(),
            rejected: Counts::default(),
            rejected_by_breaker: Tally::default(),
            transitions: Counts::default(),
        });
        if let Some(breaker) = &watched.breaker {
            breaker.subscribe(&telemetry.name, &telemetry.listeners.0);
        }
        if let Some(limit) = &watched.limit {
            limit.subscribe(&telemetry.name, &telemetry.listeners.1);
        }
        telemetry
    }

    #[inline]
    pub(crate) fn call_started(&self, now: Time) -> InFlight {
        self.every_call.add_to(CALLS);
        InFlight {
            #[cfg(feature = "metrics")]
            metrics: self.metrics.as_ref().map(|metrics| metrics.call_started(now)).into(),
        }
    }

    #[inline]
    pub(crate) fn call_ended(&self, in_flight: InFlight) {
        self.every_call.add_to(CALLS_ENDED);
        #[cfg(feature = "metrics")]
        if let Some(call) = { in_flight }.metrics.take()
            && let Some(metrics) = &self.metrics
        {
            metrics.call_ended(call);
        }
    }

    /// Counts a decision of the engine, and announces it if it is an [`Event`]. `call` is the call that
    /// it is about, if the caller has that at hand.
    #[inline]
    pub(crate) fn record(&self, decision: Decision, call: Option<&InFlight>) {
        let Decision::AttemptSent { number } = decision else { return self.record_event(decision) };
        let number = number.min(LAST_NUMBER);
        match number {
            1 => self.every_call.add_to(FIRST_ATTEMPTS),
            _ => self.retries.add(number as usize),
        }
        #[cfg(feature = "metrics")]
        if let Some(metrics) = &self.metrics {
            metrics
                .attempt_sent(number, call.and_then(|call| Some(call.metrics.as_ref()?.handles())));
        }
    }

    #[cold]
    fn record_event(&self, decision: Decision) {
        self.emit(&match decision {
            Decision::AttemptSent { .. } => return,
            Decision::Retrying { retry, wait, cause } => Event::Retrying { retry, wait, cause },
            Decision::Hedging { after } => {
                self.hedges.fetch_add(1, Ordering::Relaxed);
                Event::Hedging { after }
            }
            Decision::RetryRefused { reason, cause, .. } => {
                self.refused.add(reason as usize);
                Event::RetryRefused { reason, cause }
            }
            Decision::Rejected { kind } => {
                match kind {
                    ErrorKind::CircuitOpen => self.rejected_by_breaker.add(),
                    _ => self.rejected.add(kind as usize),
                }
                Event::Rejected { kind }
            }
        });
    }

    fn breaker_changed(&self, change: &BreakerChange) {
        self.transitions.add(change.to() as usize);
        self.emit(&Event::BreakerChanged { change: change.clone() });
    }

    fn limit_changed(&self, change: &LimitChange) {
        self.emit(&Event::LimitChanged { change: change.clone() });
    }

    fn emit(&self, event: &Event) {
        #[cfg(feature = "metrics")]
        if let Some(metrics) = &self.metrics {
            metrics.count(event);
        }
        for hook in &self.hooks {
            contain_panic(|| hook(event));
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        // The ends are read first, so that no call is seen to end without being seen to start.
        let calls_ended = self.every_call.sum_of(CALLS_ENDED);
        fence(Ordering::Acquire);
        let calls = self.every_call.sum_of(CALLS);
        let mut rejected = self.rejected.read();
        rejected[ErrorKind::CircuitOpen as usize] = self.rejected_by_breaker.sum();
        let mut attempts = self.retries.read();
        attempts[1] = self.every_call.sum_of(FIRST_ATTEMPTS);
        Snapshot {
            calls,
            in_flight: calls.saturating_sub(calls_ended),
            attempts,
            hedges: self.hedges.load(Ordering::Relaxed),
            refused: self.refused.read(),
            rejected,
            transitions: self.transitions.read(),
        }
    }
}

/// Passes a control's changes to `handle`, for as long as the telemetry exists.
fn listener<Change: 'static>(
    telemetry: &Weak<Telemetry>,
    handle: fn(&Telemetry, &Change),
) -> impl Fn(&Change) + Send + Sync + use<Change> {
    let telemetry = telemetry.clone();
    move |change| {
        if let Some(telemetry) = telemetry.upgrade() {
            handle(&telemetry, change);
        }
    }
}

impl Observer for Telemetry {
    fn name(&self) -> &str {
        &self.name
    }

    fn observe(&self, decision: Decision) {
        self.record(decision, None);
    }
}
