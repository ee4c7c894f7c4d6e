//! Tells from the requests that overtake others how many the server works on at once.
//!
//! A queue that serves in turn lets a request overtake only those that are being worked on, or are waiting
//! for something else. A limit must leave room for them. This needs no test, and only a few answers. It is
//! too high for a server that shares its time, and for a route on which some requests skip the queue.

use crate::ENOUGH;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Width {
    /// How many each of the last answers overtook.
    overtaken: [u32; 2 * ENOUGH as usize],
    next: usize,
}

impl Width {
    pub(crate) fn record(&mut self, overtaken: f64) {
        self.overtaken[self.next] = overtaken as u32;
        self.next = (self.next + 1) % self.overtaken.len();
    }

    /// The most that any of the last answers overtook.
    pub(crate) fn most(&self) -> f64 {
        f64::from(self.overtaken.into_iter().max().unwrap_or(0))
    }

    /// The requests that the server at least works on at once. One odd answer does not count.
    pub(crate) fn least(&self) -> f64 {
        let mut overtaken = self.overtaken;
        f64::from(*overtaken.select_nth_unstable_by(1, |a, b| b.cmp(a)).1) + 1.0
    }
}
