use std::sync::OnceLock;
use std::time::Duration;

use tokio::time::Instant;

/// A reading of tokio's clock as a count of nanoseconds, so that it fits in an atomic and its
/// arithmetic saturates instead of panicking. Spans between readings are nanoseconds too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

/// The value given to the process's first reading. It is not zero, because another runtime's paused
/// clock can be behind that reading.
const ORIGIN: u64 = 1 << 62;

static FIRST_READING: OnceLock<Instant> = OnceLock::new();

#[inline]
fn origin() -> Instant {
    *FIRST_READING.get_or_init(Instant::now)
}

/// A duration in nanoseconds, saturating at 584 years.
#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

impl Time {
    /// A time later than any reading, which stands for "no deadline".
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        let now = Instant::now();
        let origin = *FIRST_READING.get_or_init(|| now);
        match now.checked_duration_since(origin) {
            Some(ahead) => Self(ORIGIN.saturating_add(nanos(ahead))),
            None => Self(ORIGIN.saturating_sub(nanos(origin - now))),
        }
    }

    /// The time `span` nanoseconds after this one.
    #[inline]
    pub fn plus(self, span: u64) -> Self {
        Self(self.0.saturating_add(span))
    }

    /// The time `span` nanoseconds before this one. [`NEVER`](Self::NEVER) stays as it is.
    #[inline]
    pub fn minus(self, span: u64) -> Self {
        if self == Self::NEVER { self } else { Self(self.0.saturating_sub(span)) }
    }

    /// The nanoseconds since `earlier`, or zero if `earlier` is later.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The time from `now` until this deadline, or `None` if it is [`NEVER`](Self::NEVER).
    #[inline]
    pub fn left(self, now: Self) -> Option<Duration> {
        (self != Self::NEVER).then(|| Duration::from_nanos(self.since(now)))
    }

    /// This time as tokio's `Instant`, or `None` if it is too far away to represent.
    pub fn instant(self) -> Option<Instant> {
        match self.0.checked_sub(ORIGIN) {
            _ if self == Self::NEVER => None,
            Some(ahead) => origin().checked_add(Duration::from_nanos(ahead)),
            None => origin().checked_sub(Duration::from_nanos(ORIGIN - self.0)),
        }
    }
}
