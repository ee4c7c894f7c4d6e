use std::num::NonZeroU32;
use std::time::Duration;

/// What a response says is left of a rate limit.
///
/// `Http` reads it from any response that has rate limit headers. Of several quotas it gives one that is
/// used up, whatever that counts, or else the tightest of those that count requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    remaining: u32,
    renews_in_ms: NonZeroU32,
}

impl Quota {
    pub(crate) fn new(remaining: u32, renews_in: Duration) -> Self {
        let millis = u32::try_from(renews_in.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX);
        Self { remaining, renews_in_ms: NonZeroU32::new(millis).unwrap_or(NonZeroU32::MIN) }
    }

    /// How many more requests the dependency will accept before the quota is renewed.
    pub fn remaining(&self) -> u32 {
        self.remaining
    }

    /// The time until the quota is renewed, rounded up to a millisecond. It is never zero.
    pub fn renews_in(&self) -> Duration {
        Duration::from_millis(self.renews_in_ms.get().into())
    }
}
