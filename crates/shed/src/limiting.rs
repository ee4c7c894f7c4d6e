//! The state that exists only while there is a limit, and the rules for when that ends.

use stormbreak_core::internal::Time;

use crate::SECOND;
use crate::backlog::{self, Backlog};
use crate::limit::Limit;

/// A queue that has not been empty for this many times the longest wait is not a burst.
const LONGEST_BURST: u64 = 3;
/// Shedding stops once nothing has been shed for this long.
const STOP_SHEDDING_AFTER: u64 = SECOND;
/// The limit is lifted once nothing has had to wait for this long.
const LIFT_AFTER: u64 = 2 * SECOND;
/// It is also lifted if no limited request has ended for this long, or for ten times their latency.
/// Otherwise handlers that hang for good would hold every place for good.
const STUCK_AFTER: u64 = 10 * SECOND;

#[derive(Debug)]
pub(crate) struct Limiting {
    pub(crate) limit: Limit,
    pub(crate) backlog: Backlog,
    /// Requests in flight on the routes that the limit applies to.
    pub(crate) in_flight: usize,
    pub(crate) last_shed: Time,
    pub(crate) last_finish: Time,
    started: Time,
    queue_last_empty: Time,
    queue_last_used: Time,
}

impl Limiting {
    pub(crate) fn new(now: Time, limit: Limit, in_flight: usize) -> Self {
        Self {
            limit,
            backlog: Backlog::default(),
            in_flight,
            last_shed: now,
            last_finish: now,
            started: now,
            queue_last_empty: now,
            queue_last_used: now,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.in_flight >= self.limit.value()
    }

    pub(crate) fn short_queue(&self) -> usize {
        backlog::short_queue(self.limit.throughput())
    }

    pub(crate) fn short_wait(&self) -> u64 {
        backlog::short_wait(self.limit.throughput())
    }

    /// A request failed after it had `waited`. If that was only briefly, the queue is not to blame.
    pub(crate) fn count_loss(&mut self, waited: u64) {
        if waited > self.short_wait() {
            self.backlog.count_loss();
        }
    }

    /// Notes a request that joins `queued` others, and returns whether to start shedding.
    pub(crate) fn join(&mut self, now: Time, can_wait: u64, queued: usize, max_wait: u64) -> bool {
        self.queue_last_used = now;
        let time_to_drain = queued as f64 / self.limit.throughput() + self.limit.latency();
        let too_long = self.backlog.join(now, can_wait as f64, time_to_drain)
            || now.since(self.queue_last_empty) > max_wait.saturating_mul(LONGEST_BURST);
        // Until the limit has been seen to help, it may be the only reason for the queue.
        self.backlog.is_losing() || too_long && self.limit.is_proven()
    }

    pub(crate) fn note_queue(&mut self, now: Time, is_empty: bool) {
        if is_empty {
            self.queue_last_empty = now;
        } else {
            self.queue_last_used = now;
        }
    }

    /// Whether this limit, if it is lifted now, has refused requests without having found a capacity.
    pub(crate) fn was_needless(&self) -> bool {
        self.last_shed > self.started && !self.limit.has_settled()
    }

    pub(crate) fn should_stop_shedding(&self, now: Time) -> bool {
        now.since(self.last_shed) >= STOP_SHEDDING_AFTER
    }

    pub(crate) fn should_lift(&self, now: Time) -> bool {
        // With more in flight than the limit allows, the queue behind the layer has not drained.
        let is_unused =
            now.since(self.queue_last_used) >= LIFT_AFTER && self.in_flight <= self.limit.value();
        is_unused || now >= self.lifts_at()
    }

    /// When the limit is lifted if no request ends before then.
    pub(crate) fn lifts_at(&self) -> Time {
        let stuck_after = STUCK_AFTER.max((10.0 * self.limit.latency()) as u64);
        self.last_finish.plus(stuck_after).min(self.limit.trial_fails_at())
    }
}
