//! A quota that the user has stated, and even spacing.

use stormbreak_core::control::Time;

/// The share of a quota that is used. The rest is for attempts that arrive closer together than they left.
const USED: f64 = 0.98;
/// An attempt whose timer fires up to this late does not delay the ones after it.
pub(super) const CATCH_UP: u64 = 10_000_000;

/// So many requests, or so much cost, in each `period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub(crate) amount: u64,
    pub(crate) period: u64,
}

impl Rate {
    /// How much unused time may be made up for. With [`USED`] that still fits in one period.
    pub(super) fn burst(self) -> u64 {
        self.period / 60
    }

    /// How long the quota takes to pay for `amount`.
    pub(super) fn time_for(self, amount: u64) -> u64 {
        (self.period as f64 * amount as f64 / (self.amount as f64 * USED)) as u64
    }
}

/// Lets each attempt go once those before it are paid for. So no attempt is too large to be sent.
#[derive(Debug, Default)]
pub(super) struct Spacing {
    paid_at: u64,
    /// Time that was paid for and has been refunded since.
    credit: u64,
}

impl Spacing {
    pub(super) fn free_at(&self) -> Time {
        Time(self.paid_at)
    }

    /// Takes `time`, and makes up for none that went unused.
    pub(super) fn take(&mut self, time: u64, now: Time) {
        let is_idle = now.since(self.free_at()) > CATCH_UP;
        self.take_with_burst(time, if is_idle { 0 } else { CATCH_UP }, now);
    }

    /// Takes `time`, and makes up for as much as `burst` that went unused.
    pub(super) fn take_with_burst(&mut self, time: u64, burst: u64, now: Time) {
        let from_credit = time.min(self.credit);
        self.credit -= from_credit;
        self.paid_at = self.free_at().max(now.minus(burst)).plus(time - from_credit).0;
    }

    /// Undoes a [`take`](Self::take) that has only just been made.
    pub(super) fn undo(&mut self, time: u64) {
        self.paid_at = self.paid_at.saturating_sub(time);
    }

    /// Gives back `time`. What has already passed is kept for later attempts, up to `most_credit`.
    pub(super) fn refund(&mut self, time: u64, most_credit: u64, now: Time) {
        let unpaid = time.min(self.free_at().since(now));
        self.paid_at -= unpaid;
        self.credit = self.credit.saturating_add(time - unpaid).min(most_credit);
    }

    pub(super) fn hold_until(&mut self, time: Time) {
        self.paid_at = self.paid_at.max(time.0);
    }
}
