use std::time::Duration;

use crate::outcome::{Health, Verdict};
use crate::quota::Quota;
use crate::time::{Time, TimeLimit};
use crate::{Outcome, Route};

/// How an attempt ended. It may be neither a success nor a failure: an HTTP 429 is not, and nor is an
/// attempt whose caller left early.
#[derive(Clone, Copy, Debug)]
pub struct AttemptEnd {
    pub(crate) limit: TimeLimit,
    pub(crate) verdict: Verdict,
    pub(crate) route: Route,
    pub(crate) hung_up: bool,
}

impl AttemptEnd {
    #[doc(hidden)]
    #[inline]
    pub fn new(limit: TimeLimit, verdict: Verdict, route: Route) -> Self {
        Self { limit, verdict, route, hung_up: false }
    }

    /// The end of the same attempt if it is dropped at `now`. One whose time is up has timed out.
    #[doc(hidden)]
    #[must_use]
    pub fn dropped_at(self, now: Time) -> Self {
        Self { verdict: Outcome::timeout().0, hung_up: now < self.limit.ends, ..self }
    }

    /// Whether the dependency did its job.
    #[inline]
    pub fn is_success(&self) -> bool {
        matches!(self.verdict.health, Health::Success | Health::Deferred)
    }

    /// Whether the attempt failed by the dependency's fault. A timeout, or a caller that stops
    /// waiting, counts only if the attempt had at least half the time that the settings allow.
    pub fn is_failure(&self) -> bool {
        let ended = if self.hung_up { Time::now().min(self.limit.ends) } else { self.limit.ends };
        match self.verdict.health {
            Health::TimedOut => !self.limit.is_cut_short_at(ended),
            health => health == Health::Failure,
        }
    }

    /// What the attempt says about the dependency, in more detail than those two give.
    #[inline]
    pub fn health(&self) -> Health {
        self.verdict.health
    }

    /// What the attempt's result meant.
    pub fn outcome(&self) -> Outcome {
        Outcome(self.verdict)
    }

    /// Whether the caller dropped the attempt before its time was up. Its health is then `TimedOut`.
    #[inline]
    pub fn hung_up(&self) -> bool {
        self.hung_up
    }

    /// How long the dependency has asked all callers to wait, if it has reported a rate limit. This is
    /// zero if it did not say how long.
    #[inline]
    pub fn rate_limited_for(&self) -> Option<Duration> {
        self.verdict.rate_limit.then(|| Duration::from_nanos(self.verdict.hint))
    }

    /// What the response's headers say is left of a rate limit, whether or not the attempt succeeded.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        self.verdict.quota
    }

    /// When the attempt was handed to the client, which is after any wait in this process.
    #[inline]
    pub fn sent_at(&self) -> Time {
        self.limit.started
    }

    /// When the attempt's time ran out, or would have.
    #[inline]
    pub fn ends_at(&self) -> Time {
        self.limit.expected_end()
    }

    /// The time that the dependency's own settings allow an attempt. A caller can leave it less.
    #[inline]
    pub fn allowed(&self) -> Duration {
        Duration::from_nanos(self.limit.allowed)
    }

    /// The time since the attempt was sent. This reads the clock.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(Time::now().since(self.limit.started))
    }

    /// The kind of request.
    #[inline]
    pub fn route(&self) -> Route {
        self.route
    }
}
