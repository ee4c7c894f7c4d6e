//! How fast the calls that waited for a pause are sent: as they arrived, but a little faster.

use stormbreak_core::control::Time;

use super::SECOND;
use super::known::CATCH_UP;

/// More clears the backlog sooner, and less is gentler on a dependency that has just asked for a pause.
const SPEED: f64 = 1.1;
/// Calls that arrived far apart need not wait as long for each other.
const LONGEST_GAP: u64 = SECOND as u64;

#[derive(Debug, Default)]
pub(super) struct Release {
    /// There has been a pause, and the line has not been empty since it ended.
    pub(super) is_on: bool,
    last_arrival: u64,
    last_gap: u64,
    last_turn: u64,
}

impl Release {
    /// The time between an attempt that joins the line and the one ahead of it. A retry is no new call,
    /// so it takes a turn of the usual length.
    pub(super) fn arrive(&mut self, is_retry: bool, now: Time) -> u64 {
        if !is_retry {
            let apart = now.since(Time(std::mem::replace(&mut self.last_arrival, now.0)));
            self.last_gap = ((apart as f64 / SPEED) as u64).min(LONGEST_GAP);
        }
        if self.is_on { self.last_gap } else { 0 }
    }

    pub(super) fn turn_at(&self, gap: u64) -> Time {
        Time(self.last_turn).plus(gap)
    }

    pub(super) fn send(&mut self, gap: u64, now: Time) {
        let turn = self.turn_at(gap);
        self.last_turn = if now.since(turn) > CATCH_UP { now.0 } else { turn.min(now).0 };
    }
}
