//! Tells a burst, which the queue should absorb, from an overload, which must be shed.

use stormbreak_core::internal::Time;

use crate::MILLISECOND;

/// While shedding, the queue holds as many requests as the server can finish in this time.
pub(crate) const SHORT_WAIT: u64 = 150 * MILLISECOND;
/// On a slow server it holds at least this many, and they may wait for as long as that takes.
const MIN_SHORT_QUEUE: f64 = 8.0;
/// Each request that is lost to a long wait adds this much to a score, and each success takes one
/// off. So the score grows while more than one request is lost for every ten that succeed.
const LOSS_WEIGHT: u32 = 10;
const LOSS_SCORE_TO_SHED: u32 = 5 * LOSS_WEIGHT;
/// The queue becomes long when working it off would take this share of the callers' time...
const LONG: f64 = 0.8;
/// ...and stays so until that falls below this share.
const NO_LONGER_LONG: f64 = 0.6;
/// At this share, a third of the waiting requests cannot be served in time.
const HOPELESS: f64 = 1.5;

/// The length of the queue while shedding, for a server that finishes `throughput` requests in a
/// nanosecond.
pub(crate) fn short_queue(throughput: f64) -> usize {
    (throughput * SHORT_WAIT as f64).max(MIN_SHORT_QUEUE) as usize
}

/// The time that such a server needs to work off that queue.
pub(crate) fn short_wait(throughput: f64) -> u64 {
    SHORT_WAIT.max((MIN_SHORT_QUEUE / throughput) as u64)
}

/// What is known about the requests that wait for a place under the limit.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// A moving average of how long the requests that join the queue are able to wait.
    callers_time: Option<f64>,
    long_since: Option<Time>,
    loss_score: u32,
}

impl Backlog {
    /// Notes a request that can wait for `can_wait`, and joins a queue that will take `time_to_drain`.
    /// Returns whether that queue is more than a burst that the server will work off in time.
    pub(crate) fn join(&mut self, now: Time, can_wait: f64, time_to_drain: f64) -> bool {
        let callers_time = self.callers_time.get_or_insert(can_wait);
        *callers_time += (can_wait - *callers_time) / 32.0;
        if time_to_drain < NO_LONGER_LONG * *callers_time {
            self.long_since = None;
        } else if time_to_drain > LONG * *callers_time {
            self.long_since.get_or_insert(now);
        }
        let has_lasted =
            self.long_since.is_some_and(|since| now.since(since) as f64 > *callers_time);
        has_lasted || time_to_drain > HOPELESS * *callers_time
    }

    /// Counts a request that failed after a long wait.
    pub(crate) fn count_loss(&mut self) {
        self.loss_score = self.loss_score.saturating_add(LOSS_WEIGHT);
    }

    pub(crate) fn count_success(&mut self) {
        self.loss_score = self.loss_score.saturating_sub(1);
    }

    /// Whether the wait in the queue is costing many requests.
    pub(crate) fn is_losing(&self) -> bool {
        self.loss_score >= LOSS_SCORE_TO_SHED
    }
}
