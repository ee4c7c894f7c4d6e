//! The reasons to open that a program can choose: a failure ratio, and a streak of a fixed length.

use std::time::Duration;

use stormbreak_core::internal::{Time, Window};

use crate::OpenReason;
use crate::settings::Settings;

const SUCCESSES: usize = 0;
const FAILURES: usize = 1;
const SLOTS: u64 = 20;
/// The ramp carries little traffic, so a failure ratio has to be judged on fewer attempts.
const RAMP_MIN_ATTEMPTS: u32 = 20;

/// Counts finished attempts of every kind, in the order in which they finish.
#[derive(Debug)]
pub(super) struct Thresholds {
    window: Window,
    pub(super) successes_seen: u64,
    /// The failures since the last success, and when the first of them came.
    streak: Option<(u64, Time)>,
}

impl Thresholds {
    pub(super) fn new(window: u64, successes_seen: u64, now: Time) -> Self {
        Self { window: Window::new(window, SLOTS, now), successes_seen, streak: None }
    }

    /// Changes the window's length. The old window's counts start the new one.
    pub(super) fn resize(&mut self, window: u64, now: Time) {
        let old = std::mem::replace(&mut self.window, Window::new(window, SLOTS, now));
        for count in [SUCCESSES, FAILURES] {
            self.window.add(count, old.total(count));
        }
    }

    /// Takes in the count of successes so far, and moves the window to `now`.
    pub(super) fn catch_up(&mut self, successes: u64, now: Time) {
        let seen = &mut self.successes_seen;
        if successes > *seen {
            self.window.add(SUCCESSES, successes - *seen);
            (*seen, self.streak) = (successes, None);
        }
        self.window.advance(now);
    }

    /// Counts a failure, and returns the threshold that it has reached, if any.
    pub(super) fn failed(
        &mut self,
        settings: &Settings,
        is_recovering: bool,
        now: Time,
    ) -> Option<OpenReason> {
        self.window.add(FAILURES, 1);
        let (in_a_row, since) = self.streak.get_or_insert((0, now));
        *in_a_row += 1;
        let lasting = now.since(*since);
        if settings
            .streak
            .is_some_and(|it| *in_a_row >= it.failures.into() && lasting >= it.lasting)
        {
            let lasting = Duration::from_nanos(lasting);
            return Some(OpenReason::Streak { failures: *in_a_row, lasting });
        }

        let ratio = settings.ratio?;
        let enough =
            ratio.min_attempts.min(if is_recovering { RAMP_MIN_ATTEMPTS } else { u32::MAX });
        let failures = self.window.total(FAILURES);
        let attempts = failures + self.window.total(SUCCESSES);
        (attempts >= enough.into() && failures as f64 / attempts as f64 >= ratio.share)
            .then_some(OpenReason::Ratio { failures, attempts })
    }

    pub(super) fn has_recent_failure(&self) -> bool {
        self.window.total(FAILURES) > 0
    }

    pub(super) fn clear(&mut self) {
        self.streak = None;
        self.window.clear();
    }
}
