use super::Time;
use crate::Rejection;
use crate::rejection::{attempt_timed_out, deadline_exceeded};

/// The time that one call or one attempt has.
#[derive(Clone, Copy, Debug)]
pub struct TimeLimit {
    /// When it started.
    pub started: Time,
    /// When it runs out.
    pub ends: Time,
    /// The nanoseconds that the dependency's own settings allow. A caller's deadline can make the
    /// actual time shorter.
    pub allowed: u64,
    kind: Kind,
}

/// Which limit `ends` comes from. It fills a word, because padding makes a [`TimeLimit`] slow to copy.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
enum Kind {
    Deadline,
    AttemptTimeout,
}

impl TimeLimit {
    /// Stands in until there is a limit.
    pub const UNSET: Self =
        Self { started: Time(0), ends: Time(0), allowed: 0, kind: Kind::Deadline };

    /// A deadline of `span` from `now`.
    #[inline]
    pub fn call(now: Time, span: u64) -> Self {
        Self { started: now, ends: now.plus(span), allowed: span, kind: Kind::Deadline }
    }

    /// An attempt timeout of `span` from `now`, in a call whose settings allow `call_span`.
    #[inline]
    pub fn attempt(now: Time, span: u64, call_span: u64) -> Self {
        Self { allowed: span.min(call_span), kind: Kind::AttemptTimeout, ..Self::call(now, span) }
    }

    /// Shortens the limit to end at `deadline`, unless it already ends earlier.
    #[inline]
    pub fn within(self, deadline: Time) -> Self {
        if deadline <= self.ends {
            Self { ends: deadline, kind: Kind::Deadline, ..self }
        } else {
            self
        }
    }

    /// When it runs out. If nothing enforces the allowed time, callers are taken to keep to it.
    #[inline]
    pub fn expected_end(&self) -> Time {
        self.ends.min(self.started.plus(self.allowed))
    }

    /// Applies the attempt timeout of a layer below, in nanoseconds. Zero means that there is none.
    #[inline]
    pub fn with_timeout(self, timeout: u64) -> Self {
        match timeout {
            0 => self,
            _ if self.started.plus(timeout) >= self.ends => {
                Self { allowed: self.allowed.min(timeout), ..self }
            }
            _ => Self::attempt(self.started, timeout, self.allowed),
        }
    }

    /// Whether an attempt that ends at `end` had less than half the allowed time. The dependency is
    /// not blamed for such a timeout.
    #[inline]
    pub fn is_cut_short_at(&self, end: Time) -> bool {
        end.since(self.started) < self.allowed / 2
    }

    /// As [`is_nearly_over_at`](Self::is_nearly_over_at), for the present time.
    pub fn is_nearly_over(&self) -> bool {
        self.is_nearly_over_at(Time::now())
    }

    /// Whether the time is as good as up. Each hop tells the next a slightly earlier deadline than
    /// its own, so a timeout from a hop below arrives a little before this limit ends.
    pub fn is_nearly_over_at(&self, now: Time) -> bool {
        const MARGINS: u64 = 25_000_000;
        self.ends.since(now) <= MARGINS.min(self.ends.since(self.started) / 5 * 3)
    }

    /// The rejection to fail with when the time runs out.
    #[inline]
    pub fn rejection(&self) -> Rejection {
        match self.kind {
            Kind::AttemptTimeout => attempt_timed_out(),
            Kind::Deadline => deadline_exceeded(self.is_cut_short_at(self.ends)),
        }
    }
}
