//! Follows a few requests that started one after another, to see whether they are quick. Going by the
//! latest answers instead would count the quick ones and miss those that still run.

use stormbreak_core::internal::Time;

use crate::{ENOUGH, FEW, MOST};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    id: u32,
    /// The requests that are to start before it begins.
    skipped: usize,
    /// Its requests, those among them that turned out to say nothing, and the quick ones.
    started: u32,
    left_out: u32,
    quick: u32,
    last_start: Option<Time>,
}

impl Sample {
    pub(crate) fn start_over(&mut self) {
        *self = Self { id: self.id.wrapping_add(1), ..Self::default() };
    }

    /// Starts over once this many more `requests` have started.
    pub(crate) fn start_after(&mut self, requests: usize) {
        self.start_over();
        self.skipped = requests;
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.started > 0
    }

    /// Takes a request that starts now, if more are needed under this `limit`. Returns the sample's id.
    pub(crate) fn start(&mut self, now: Time, limit: usize) -> Option<u32> {
        if self.skipped > 0 {
            self.skipped -= 1;
            return None;
        }
        let wanted = limit.clamp(FEW as usize / 2, ENOUGH as usize);
        self.last_start.is_none().then(|| {
            self.started += 1;
            self.last_start = (self.started as usize >= wanted).then_some(now);
            self.id
        })
    }

    pub(crate) fn leave_out(&mut self, id: Option<u32>) {
        self.left_out += u32::from(id == Some(self.id));
    }

    pub(crate) fn count_quick(&mut self, id: Option<u32>) {
        self.quick += u32::from(id == Some(self.id));
    }

    pub(crate) fn says_nothing(&self) -> bool {
        self.left_out == self.started
    }

    pub(crate) fn has_quick(&self) -> bool {
        self.quick > 0
    }

    /// Whether most of them were answered in less than `time`, once that is known.
    pub(crate) fn is_quick(&self, now: Time, time: f64) -> Option<bool> {
        let is_quick = f64::from(self.quick) > MOST * f64::from(self.started - self.left_out);
        (now.since(self.last_start?) as f64 > time || is_quick).then_some(is_quick)
    }
}
