use std::fmt;

/// Which attempts a breaker lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BreakerState {
    /// Every attempt is let through.
    Closed,
    /// Attempts on the routes that are failing are rejected, until it is time for a probe.
    Open,
    /// It is time for a probe: a call is let through to find out whether the dependency is back.
    HalfOpen,
    /// The dependency seems to be back, and a growing share of calls is let through.
    Ramping,
    /// Every attempt is rejected, until [`reset`](crate::CircuitBreaker::reset).
    ForcedOpen,
}

impl BreakerState {
    /// The state in `snake_case`, as it appears in logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
            Self::Ramping => "ramping",
            Self::ForcedOpen => "forced_open",
        }
    }
}

impl fmt::Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
