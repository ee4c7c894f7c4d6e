//! The event that says that the adaptive limit has engaged or let go.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Why the adaptive limit engaged or let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitReason {
    /// Engaged: latency has doubled, and the attempts in flight are too many to be answered in time.
    GrowingQueue,
    /// Engaged: latency has grown to the time limit, and now every attempt times out.
    Timeouts,
    /// Let go: the dependency keeps up again.
    Recovered,
    /// Let go: fewer attempts in flight did not lower latency, so load was not the cause.
    NoEffect,
    /// Let go: no attempt has succeeded or timed out for a while, so the evidence is out of date.
    Idle,
    /// Let go: the program called [`set_adaptive(false)`](crate::InFlightLimit::set_adaptive).
    SwitchedOff,
}

impl LimitReason {
    /// The reason in `snake_case`, as it stands in logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GrowingQueue => "growing_queue",
            Self::Timeouts => "timeouts",
            Self::Recovered => "recovered",
            Self::NoEffect => "no_effect",
            Self::Idle => "idle",
            Self::SwitchedOff => "switched_off",
        }
    }
}

impl fmt::Display for LimitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The adaptive limit has engaged or let go. This holds the evidence that it acted on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitChange {
    pub(crate) reason: LimitReason,
    pub(crate) limit: Option<usize>,
    pub(crate) in_flight: usize,
    pub(crate) latency: Duration,
    pub(crate) time_limit: Duration,
    pub(crate) throughput: u64,
    pub(crate) scope: Option<Arc<str>>,
}

impl LimitChange {
    /// Whether the limit has engaged. If not, it has let go.
    pub fn is_engaged(&self) -> bool {
        self.limit.is_some()
    }

    /// Why it did.
    pub fn reason(&self) -> LimitReason {
        self.reason
    }

    /// The limit that it engaged with.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// The attempts that were in flight.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How long the latest attempts took, or zero if none was measured.
    pub fn latency(&self) -> Duration {
        self.latency
    }

    /// How long attempts were allowed to take.
    pub fn time_limit(&self) -> Duration {
        self.time_limit
    }

    /// How many of this client's attempts the dependency served each second, or zero if that was not
    /// measured.
    pub fn throughput(&self) -> u64 {
        self.throughput
    }

    /// The scope (the host, say) whose limit changed, if the limit has scopes.
    pub fn scope(&self) -> Option<&str> {
        self.scope.as_deref()
    }

    pub(crate) fn log(&self, dependency: Option<&str>) {
        let (scope, reason) = (self.scope(), self.reason.as_str());
        let Some(limit) = self.limit else {
            return tracing::info!(dependency, scope, reason, "limit released");
        };
        tracing::warn!(
            dependency,
            scope,
            reason,
            limit,
            in_flight = self.in_flight,
            latency_ms = self.latency.as_millis(),
            time_limit_ms = self.time_limit.as_millis(),
            throughput = self.throughput,
            "limit engaged"
        );
    }
}
