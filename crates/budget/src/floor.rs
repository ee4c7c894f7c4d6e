//! When a retry may use the floor, which is for a quiet client's isolated, quick failures.
//!
//! Every instance has a floor of its own. If it came back with time alone, a large fleet of quiet
//! instances could multiply its load for as long as an outage lasted.

use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::Time;
use stormbreak_core::internal::sync::{AtomicU64, Ordering};

use crate::settings::TOKEN;

/// The most that the reserve holds. More would let a fleet multiply a partial failure for longer, and
/// less would leave a quiet client without a retry when a few failures happen to come together.
const FULL_RESERVE: u128 = 6 * TOKEN;
/// The most that is left of it after a call has failed anyway, so that a fleet comes out of an outage gently.
const LEFT_AFTER_FAILURE: u128 = 2 * TOKEN;
/// The reserve gains a retry in this time, for a client that calls rarely and whose first try often fails.
const TIME_FOR_A_RETRY: u64 = 120 * SECOND;

/// No call has ended yet.
const NEW: u64 = 0;
const AVAILABLE: u64 = 1;
/// A call has asked for a retry and failed anyway, and none has succeeded since.
const SUSPENDED: u64 = 2;

#[derive(Debug)]
pub(crate) struct Floor(AtomicU64);

impl Floor {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(NEW))
    }

    /// Says whether this has suspended the floor.
    #[inline]
    pub(crate) fn call_ended(&self, succeeded: bool) -> bool {
        let state = if succeeded { AVAILABLE } else { SUSPENDED };
        // Every call comes here, so the state is not written while it stays the same.
        let is_change = self.0.load(Ordering::Relaxed) != state;
        if is_change {
            self.0.store(state, Ordering::Relaxed);
        }
        is_change && !succeeded
    }

    /// Whether a retry may use the floor. If it `needs_luck` it must be `lucky`,
    /// unless the client is new: a command-line tool makes only one call.
    pub(crate) fn applies(
        &self,
        reserve: &Reserve,
        needs_luck: bool,
        lucky: impl FnOnce() -> bool,
    ) -> bool {
        match self.0.load(Ordering::Relaxed) {
            NEW => true,
            AVAILABLE => reserve.tokens >= TOKEN && (!needs_luck || lucky()),
            _ => false,
        }
    }
}

/// What calls have earned and retries have not spent, however long ago. It tells rare failures from
/// frequent ones in a client that is too quiet for its window to show the difference.
#[derive(Debug)]
pub(crate) struct Reserve {
    tokens: u128,
    updated: Time,
}

impl Reserve {
    pub(crate) fn full(now: Time) -> Self {
        Self { tokens: FULL_RESERVE, updated: now }
    }

    pub(crate) fn advance(&mut self, now: Time) {
        let passed = now.since(self.updated);
        self.updated = self.updated.max(now);
        self.add(u128::from(passed) * TOKEN / u128::from(TIME_FOR_A_RETRY));
    }

    pub(crate) fn add(&mut self, amount: u128) {
        self.tokens = self.tokens.saturating_add(amount).min(FULL_RESERVE);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.tokens == FULL_RESERVE
    }

    pub(crate) fn cut(&mut self) {
        self.tokens = self.tokens.min(LEFT_AFTER_FAILURE);
    }

    pub(crate) fn spend(&mut self) {
        self.tokens = self.tokens.saturating_sub(TOKEN);
    }
}
