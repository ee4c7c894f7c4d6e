//! Tests whether requests really queue behind the layer, by cutting their number to a third.
//!
//! A server with a queue finishes just as many requests after the cut. One that is merely slow
//! finishes a third as many. The throughput before the cut is measured on the requests that were in
//! flight, as they end.

use stormbreak_core::internal::Time;

use crate::SECOND;
use crate::detector::Congestion;

/// The requests in flight are cut to one part in this many.
const CUT: usize = 3;
/// There is a queue if throughput after the cut is at least this share of what it was.
const KEPT_SHARE: f64 = 0.55;
/// The fewest successes that the throughput after the cut is judged on.
const MIN_SUCCESSES: usize = 24;
/// No limit is needed if all of the requests turn out to take less than this share of the time
/// that was expected.
const HARMLESS_SHARE: f64 = 0.625;

#[derive(Debug)]
pub(crate) struct Trial {
    started: Time,
    /// The requests that were in flight at the start, and how long they were thought to take.
    in_flight: usize,
    expected_wait: f64,
    /// The throughput before the cut, in successes a nanosecond, once it is known.
    before: Option<f64>,
    /// When the requests in flight had fallen to the limit.
    drained: Option<Time>,
    /// Counted from the start, and then again from `drained`.
    successes: usize,
    timeouts: usize,
    last_ended: Time,
    /// The longest that a draining queue can go without any request ending.
    longest_gap: u64,
}

/// A request that succeeded or timed out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub(crate) succeeded: bool,
    /// The requests that remain behind the layer, and those that wait in it.
    pub(crate) in_flight: usize,
    pub(crate) queued: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    /// Requests queue, and this many succeed in a nanosecond.
    Queue {
        throughput: f64,
    },
    NoQueue,
}

impl Trial {
    pub(crate) fn new(now: Time, in_flight: usize, congestion: Congestion) -> Self {
        Self {
            started: now,
            in_flight,
            expected_wait: congestion.expected_wait,
            before: None,
            drained: None,
            successes: 0,
            timeouts: 0,
            last_ended: now,
            longest_gap: SECOND.max(congestion.latency as u64),
        }
    }

    /// The limit to apply while the trial runs.
    pub(crate) fn limit(&self) -> usize {
        self.in_flight.div_ceil(CUT).max(1)
    }

    /// The first requests to end after the cut were admitted before it, and they and their successors
    /// end in bunches even with no queue. Two and a half turnovers span the gaps between bunches.
    fn successes_needed(&self) -> usize {
        (self.limit().saturating_mul(5) / 2).max(MIN_SUCCESSES)
    }

    /// When the trial fails, unless more requests end before then.
    pub(crate) fn fails_at(&self) -> Time {
        let Some((drained, before)) = self.drained.zip(self.before) else {
            // A queue keeps moving. Requests that hang or wait for an event do not.
            return self.last_ended.plus(self.longest_gap);
        };
        // The server may have gone on working on the requests that timed out.
        let work = self.successes_needed().saturating_add(self.timeouts) as f64;
        drained.plus((work / (KEPT_SHARE * before)) as u64)
    }

    /// Adds a request that succeeded or timed out.
    pub(crate) fn observe(&mut self, now: Time, ended: Ended) -> Option<Finding> {
        let Ended { succeeded, in_flight, queued } = ended;
        self.last_ended = now;
        self.successes += usize::from(succeeded);
        self.timeouts += usize::from(!succeeded);
        let since = self.drained.unwrap_or(self.started);
        let throughput = self.successes as f64 / now.since(since).max(1) as f64;
        if self.drained.is_some() {
            let is_done = self.successes >= self.successes_needed();
            return is_done.then_some(Finding::Queue { throughput });
        }
        let has_drained = in_flight <= self.limit();
        if self.before.is_none() && (has_drained || self.successes + self.timeouts >= self.limit())
        {
            let requests = self.in_flight.max(in_flight + queued) as f64;
            if requests < HARMLESS_SHARE * self.expected_wait * throughput {
                return Some(Finding::NoQueue);
            }
            self.before = Some(throughput);
        }
        if has_drained {
            (self.drained, self.successes) = (Some(now), 0);
        }
        None
    }
}
