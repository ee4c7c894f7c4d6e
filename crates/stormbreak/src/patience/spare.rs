//! The retries that patient calls may send beyond the budget. It reads no clock and takes no lock.
//!
//! Only new calls fill the budget, and a loop makes few while its workers wait for it. Their retries then
//! take the place of new calls, and add no load. Calls that arrive independently keep coming, so theirs
//! are held to the budget.

use stormbreak_core::control::Time;
use stormbreak_core::evidence::{Peak, SECOND};

/// How long the busiest second takes to count half as much. A client whose calls have become fewer of
/// their own accord must not fill the gap with retries.
const HALF_LIFE: u64 = 30 * SECOND;
/// It does not fade until no retry has waited for this long, since waiting keeps a loop from its calls.
const EPISODE_GAP: u64 = 10 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Spare {
    last_call: u64,
    last_asked: u64,
    /// When the present second began, and its calls so far.
    began: u64,
    calls: u64,
    busiest_second: Peak,
    /// How many more retries may go in the present second.
    left: u64,
}

impl Spare {
    pub(super) fn call_made(&mut self, now: Time) {
        self.catch_up(now);
        (self.last_call, self.calls) = (now.0, self.calls + 1);
    }

    pub(super) fn calls_have_stopped(&self, now: Time) -> bool {
        now.since(Time(self.last_call)) >= SECOND
    }

    /// Whether a retry may go.
    pub(super) fn take(&mut self, now: Time) -> bool {
        self.catch_up(now);
        let goes = self.left > 0;
        (self.last_asked, self.left) = (now.0, self.left - u64::from(goes));
        goes
    }

    /// Each second, retries may make up what the last one's calls lacked of half of the busiest's.
    fn catch_up(&mut self, now: Time) {
        if now.0.abs_diff(self.began) < SECOND {
            return;
        }
        let is_waiting = now.since(Time(self.last_asked)) < EPISODE_GAP;
        let half_life = if is_waiting { u64::MAX } else { HALF_LIFE };
        self.busiest_second.note(self.calls as f64, half_life, now);
        // In a small client, chance alone makes one second far busier than another.
        let busiest = self.busiest_second.get();
        let room = (busiest / 2.0 - busiest.sqrt()).max(1.0) as u64;
        let calls = if self.calls_have_stopped(now) { 0 } else { self.calls };
        (self.began, self.calls, self.left) = (now.0, 0, room.saturating_sub(calls));
    }
}
