//! Tests a server that seems to share its time among all requests.
//!
//! A full server keeps its pace of answers while fewer requests are let in. Latencies that merely vary can
//! look like time sharing too, but then the pace falls with the number in flight.

use stormbreak_core::internal::Time;

use crate::{ENOUGH, SLOW};

/// The answers that must be missing. Chance explains fewer.
const TOO_MANY: f64 = ENOUGH as f64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortfall {
    /// The lowest pace that counts as kept.
    pace: f64,
    last_answer: Time,
    missing: f64,
}

impl Shortfall {
    pub(crate) fn new(now: Time, pace: f64) -> Self {
        Self { pace: pace / SLOW, last_answer: now, missing: 0.0 }
    }

    /// Notes an answer. Only a limit that `is_full` can be the reason for a gap before it.
    pub(crate) fn answer(&mut self, now: Time, is_full: bool) {
        let gap = now.since(std::mem::replace(&mut self.last_answer, now));
        // One long gap is not enough, since requests that hang can leave it.
        let due = if is_full { (gap as f64 * self.pace).min(TOO_MANY / 3.0) } else { 0.0 };
        self.missing = (self.missing + due - 1.0).max(0.0);
    }

    pub(crate) fn is_clear(&self) -> bool {
        self.missing > TOO_MANY
    }
}
