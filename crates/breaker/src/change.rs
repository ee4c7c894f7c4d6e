use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::BreakerState;

/// One change of a breaker's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BreakerChange {
    pub(crate) from: BreakerState,
    pub(crate) to: BreakerState,
    pub(crate) scope: Option<Arc<str>>,
    pub(crate) reason: Option<OpenReason>,
}

impl BreakerChange {
    pub(crate) fn log(&self, dependency: Option<&str>) {
        let (scope, from, to) = (self.scope(), self.from.as_str(), self.to.as_str());
        if matches!(self.to, BreakerState::Open | BreakerState::ForcedOpen) {
            let reason = self.reason.map(tracing::field::display);
            tracing::warn!(dependency, scope, from, to, reason, "breaker opened");
        } else {
            tracing::info!(dependency, scope, from, to, "breaker changed");
        }
    }

    /// The state before.
    pub fn from(&self) -> BreakerState {
        self.from
    }

    /// The state after.
    pub fn to(&self) -> BreakerState {
        self.to
    }

    /// The scope, such as a host, whose breaker changed. It is `None` for the main breaker.
    pub fn scope(&self) -> Option<&str> {
        self.scope.as_deref()
    }

    /// The evidence that opened the breaker, if this change is to [`BreakerState::Open`].
    pub fn reason(&self) -> Option<OpenReason> {
        self.reason
    }
}

/// The evidence that opened a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenReason {
    /// Failures followed each other with no success between them.
    #[non_exhaustive]
    Streak {
        /// How many failures there were.
        failures: u64,
        /// The time from the first of them to the last.
        lasting: Duration,
    },
    /// The failures in the window reached the
    /// [`failure_ratio`](crate::CircuitBreakerBuilder::failure_ratio).
    #[non_exhaustive]
    Ratio {
        /// The attempts in the window that failed.
        failures: u64,
        /// All the attempts in the window.
        attempts: u64,
    },
    /// The dependency had been found to be down, and an attempt to reach it has failed again.
    StillDown,
}

impl fmt::Display for OpenReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Streak { failures, lasting } => {
                write!(f, "{failures} failures in a row over {lasting:.1?}")
            }
            Self::Ratio { failures, attempts } => {
                write!(f, "{failures} of {attempts} attempts failed")
            }
            Self::StillDown => f.write_str("the dependency is still down"),
        }
    }
}
