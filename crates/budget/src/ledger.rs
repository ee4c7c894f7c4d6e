//! The budget's arithmetic. It reads no clock and takes no lock.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::{Receipt, Time, Window};

use crate::floor::Reserve;
use crate::settings::{Settings, TOKEN};

const CALLS: usize = 0;
const RETRIES: usize = 1;
/// With this many slots, the counts are within 1% of those of an exact sliding window.
const SLOTS: u64 = 100;
/// The rate of calls is measured over this many of the latest slots.
const RECENT_SLOTS: u64 = 10;
const SMALLEST_BURST: u128 = 3 * TOKEN;

#[derive(Debug)]
pub(crate) struct Ledger {
    settings: Settings,
    window: Window,
    /// The calls of the last [`RECENT_SLOTS`].
    recent: Window,
    bucket: u128,
    /// Tokens that were promised to delayed retries. Calls pay for these before they fill the bucket.
    debt: u128,
    pub(crate) reserve: Reserve,
    calls_seen: u64,
    created: Time,
}

impl Ledger {
    pub(crate) fn new(settings: Settings, now: Time) -> Self {
        Self {
            settings,
            window: Window::new(settings.window, SLOTS, now),
            recent: Window::new(slot_span(settings) * RECENT_SLOTS, RECENT_SLOTS, now),
            bucket: 0,
            debt: 0,
            reserve: Reserve::full(now),
            calls_seen: 0,
            created: now,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        self.settings
    }

    /// If the window's length changes, the old window's counts start the new one.
    pub(crate) fn reconfigure(&mut self, settings: Settings, now: Time) {
        if settings.window != self.settings.window {
            let (calls, retries) = (self.calls(), self.retries());
            Self { window: self.window, recent: self.recent, .. } = Self::new(settings, now);
            self.window.add(CALLS, calls);
            self.window.add(RETRIES, retries);
        }
        self.settings = settings;
    }

    /// Takes in the calls that were counted since the last time, and moves the window to `now`.
    ///
    /// The first call of each slot comes here before it is counted, so the new calls all belong to
    /// the slot that was current until now.
    pub(crate) fn catch_up(&mut self, calls_so_far: u64, now: Time) {
        // Each paused runtime has a clock of its own, and the window would never move on one that is
        // behind. A smaller step back can be a thread that was slow to take the lock.
        if self.slot_ends().since(now) > slot_span(self.settings).saturating_add(SECOND) {
            *self = Self { calls_seen: self.calls_seen, ..Self::new(self.settings, now) };
        }
        let new_calls = calls_so_far.saturating_sub(self.calls_seen);
        self.calls_seen += new_calls;
        for window in [&mut self.window, &mut self.recent] {
            window.add(CALLS, new_calls);
            window.advance(now);
        }
        self.fill(self.earned_by(new_calls));
        self.reserve.add(self.earned_by(new_calls));
        self.reserve.advance(now);
        // If traffic drops, a debt could take far longer than a window to pay. So it is forgotten
        // along with the retries that it was for.
        self.debt = self.debt.min(u128::from(self.retries()) * TOKEN);
    }

    /// Grants a retry for now if it can, or else for at most `longest_delay` later.
    pub(crate) fn grant(
        &mut self,
        now: Time,
        longest_delay: u64,
        has_floor: bool,
    ) -> Option<Receipt> {
        if self.allows_now(has_floor) {
            return Some(self.record());
        }
        if !self.is_half_unused() {
            return None;
        }
        let debt = self.debt + TOKEN - self.bucket;
        let delay = self.time_to_earn(debt, now)?;
        if delay > longest_delay.min(self.settings.max_delay) {
            return None;
        }
        (self.bucket, self.debt) = (0, debt);
        // Its token is not returned if it goes unused, since later retries are scheduled after it.
        Some(Receipt { slot: self.window.add(RETRIES, 1), cost: 0, delay })
    }

    /// Whether a retry may be sent with no delay.
    pub(crate) fn allows_now(&self, has_floor: bool) -> bool {
        let under_floor = has_floor && self.retries() < self.settings.floor;
        let within_ratio = self.cost_with_one_more_retry() <= self.earned_by(self.calls());
        under_floor || within_ratio && self.bucket >= TOKEN
    }

    /// Whether a retry now would leave half of the floor, or half of both the window and the burst.
    pub(crate) fn would_leave_half(&self, has_floor: bool) -> bool {
        has_floor && 2 * self.retries() < self.settings.floor
            || self.is_half_unused() && self.bucket >= TOKEN + self.capacity() / 2
    }

    fn is_half_unused(&self) -> bool {
        2 * self.cost_with_one_more_retry() <= self.earned_by(self.calls())
    }

    /// True with the ratio's probability. The draw is a hash of the ledger's age, so that a test on a
    /// paused clock can be repeated.
    pub(crate) fn is_lucky(&self, now: Time) -> bool {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let draw = hasher.hash_one((now.since(self.created), self.calls_seen));
        u128::from(draw) % TOKEN < self.settings.ratio
    }

    /// Counts a retry that this ledger or a fleet has granted with no delay.
    pub(crate) fn record(&mut self) -> Receipt {
        let cost = self.bucket.min(TOKEN);
        self.bucket -= cost;
        self.reserve.spend();
        Receipt { slot: self.window.add(RETRIES, 1), cost: cost as u64, delay: 0 }
    }

    pub(crate) fn refund(&mut self, receipt: Receipt) {
        self.window.take_back(RETRIES, receipt.slot);
        self.fill(receipt.cost.into());
        self.reserve.add(TOKEN);
    }

    fn fill(&mut self, amount: u128) {
        let repaid = amount.min(self.debt);
        self.debt -= repaid;
        self.bucket = self.bucket.saturating_add(amount - repaid).min(self.capacity());
    }

    /// The most that the bucket holds.
    fn capacity(&self) -> u128 {
        let allowance = self.earned_by(self.window.total_within(CALLS));
        let burst = allowance.saturating_mul(self.settings.burst) / TOKEN;
        // The bucket must hold one call's earnings on top of a part of a token. Otherwise some of
        // the earnings of a ratio above 2 would be lost.
        burst.max(SMALLEST_BURST).max(self.settings.ratio.saturating_add(TOKEN))
    }

    /// How long calls take to earn `amount` at their recent rate, or `None` if they never will.
    fn time_to_earn(&self, amount: u128, now: Time) -> Option<u64> {
        // The recent calls are those of some whole slots, and of the current slot so far.
        let with_current_slot = slot_span(self.settings) * (RECENT_SLOTS + 1);
        let measured_over = with_current_slot.saturating_sub(self.recent.current_ends().since(now));
        let earned = self.earned_by(self.recent.total(CALLS));
        let delay = amount.saturating_mul(measured_over.into()).checked_div(earned)?;
        u64::try_from(delay.max(1)).ok()
    }

    fn cost_with_one_more_retry(&self) -> u128 {
        u128::from(self.retries() + 1) * TOKEN
    }

    fn earned_by(&self, calls: u64) -> u128 {
        self.settings.ratio.saturating_mul(calls.into())
    }

    pub(crate) fn calls(&self) -> u64 {
        self.window.total(CALLS)
    }

    pub(crate) fn retries(&self) -> u64 {
        self.window.total(RETRIES)
    }

    /// How many retries the window allows.
    pub(crate) fn allowed(&self) -> u64 {
        u64::try_from(self.earned_by(self.calls()) / TOKEN)
            .unwrap_or(u64::MAX)
            .max(self.settings.floor)
    }

    pub(crate) fn slot_ends(&self) -> Time {
        self.window.current_ends()
    }
}

fn slot_span(settings: Settings) -> u64 {
    settings.window.div_ceil(SLOTS)
}
