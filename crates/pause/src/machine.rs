//! The state of one pause. It does no I/O and is given the time. Spans are in nanoseconds.

use stormbreak_core::internal::{Jitter, Time};

use crate::builder::Settings;

/// How much the release may be lengthened for each waiting call. A few calls need little spreading.
const SPREAD_PER_CALL: u64 = 100_000_000;

#[derive(Debug)]
pub(crate) struct Machine {
    settings: Settings,
    jitter: Jitter,
    /// When the pause started. A pause that starts while calls still wait for the one before it
    /// continues that one, because all of those calls have yet to be released.
    started: Time,
    ends: Time,
    /// How many calls are waiting.
    waiting: usize,
    /// When the pause is over and the last waiting call has been released.
    idle_at: Time,
}

impl Machine {
    pub(crate) fn new(settings: Settings, jitter: Jitter) -> Self {
        let past = Time(0);
        Self { settings, jitter, started: past, ends: past, waiting: 0, idle_at: past }
    }

    /// Pauses for `hint`, unless the present pause lasts longer.
    pub(crate) fn pause(&mut self, now: Time, hint: u64) {
        if now >= self.idle_at {
            self.started = now;
        }
        self.ends = self.ends.max(now.plus(hint.min(self.settings.max_pause)));
        self.idle_at = self.idle_at.max(self.ends);
    }

    /// Says when a call may be sent that has `slack` left when the pause ends, or `None` if there is no
    /// room for it to wait. The call must [`leave`](Self::leave) unless it `is_waiting` already.
    pub(crate) fn wait(&mut self, slack: u64, is_waiting: bool) -> Option<Time> {
        if slack == 0 || !is_waiting && self.waiting >= self.settings.max_waiting {
            return None;
        }
        self.waiting += usize::from(!is_waiting);
        let release_at = self.ends.plus(self.draw_jitter(slack));
        self.idle_at = self.idle_at.max(release_at);
        Some(release_at)
    }

    pub(crate) fn leave(&mut self) {
        self.waiting -= 1;
    }

    /// Draws how long after the pause's end to release a call that will then have `slack` left.
    fn draw_jitter(&self, slack: u64) -> u64 {
        // Releasing calls over as long a time as they took to arrive keeps close to their usual rate.
        let length = self.ends.since(self.started).min(self.settings.max_pause);
        let for_calls = SPREAD_PER_CALL.saturating_mul(self.waiting as u64);
        let longest = length.min(for_calls).min(slack / 2);
        // The larger of two draws makes the release start slowly. If the limit has not been lifted
        // after all, few calls are sent before the next hint arrives.
        self.jitter.up_to(longest).max(self.jitter.up_to(longest))
    }

    /// The time that the pause has left, or 0 if there is none.
    pub(crate) fn remaining(&self, now: Time) -> u64 {
        self.ends.since(now)
    }

    /// When no call will be held back any more, unless that is so already.
    pub(crate) fn idle_at(&self, now: Time) -> Option<Time> {
        (now < self.idle_at).then_some(self.idle_at)
    }
}
