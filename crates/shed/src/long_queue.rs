//! Decides when a queue behind the layer has become long enough to act on.
//!
//! Latency that climbs for another reason looks just like a queue, and only a limit can tell the two
//! apart. That costs requests if there is no queue. So the layer waits until doing nothing is about to
//! cost requests too.

use crate::SECOND;
use crate::detector::Congestion;

/// A queue is long when a request that joined it would take this share of its time.
const LONG: f64 = 0.8;
/// A queue that has grown slowly is acted on a little sooner, since it is not a burst.
const LONG_IF_LASTING: f64 = 0.7;
/// A queue is lasting once requests have been slow for this many times as long as they are allowed.
const LASTING: f64 = 2.0;
/// A queue that takes this long is acted on too, while that is less than the share below of the
/// requests' time. They can then afford the delay of a limit that turns out not to help.
const EARLY_TRIAL_WAIT: f64 = SECOND as f64;
const EARLY_TRIAL_SHARE: f64 = 1.0 / 3.0;
/// The weight that the earlier windows keep when another is added.
const MEMORY: f64 = 2.0 / 3.0;

/// A number of successes, and the time that they took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) successes: f64,
    pub(crate) time: f64,
}

impl Progress {
    fn rate_with(self, more: Self) -> f64 {
        (self.successes + more.successes) / (self.time + more.time)
    }
}

/// Follows the windows of one stretch in which requests are slow.
#[derive(Debug, Default)]
pub(crate) struct LongQueue {
    /// What the last window showed, if any window has been evidence of a queue.
    congestion: Option<Congestion>,
    last: Progress,
    recent: Progress,
    lasted: f64,
}

impl LongQueue {
    pub(crate) fn add_window(
        &mut self,
        window: Progress,
        congestion: Congestion,
        is_evidence: bool,
    ) {
        self.congestion = (is_evidence || self.congestion.is_some()).then_some(congestion);
        self.last = window;
        self.recent.successes = MEMORY * self.recent.successes + window.successes;
        self.recent.time = MEMORY * self.recent.time + window.time;
        self.lasted += window.time;
    }

    /// Reports congestion if there is a queue, and `in_flight` requests make it long. `open` is the
    /// window that has not closed yet, which matters when throughput collapses.
    pub(crate) fn check(&self, in_flight: usize, open: Progress) -> Option<Congestion> {
        // If a window stays open for longer than requests can take, the traffic has stopped.
        let congestion = self.congestion.filter(|it| open.time <= it.time_allowed)?;
        let is_lasting = self.lasted > LASTING * congestion.time_allowed;
        let longest = congestion.time_allowed * if is_lasting { LONG_IF_LASTING } else { LONG };
        // Both the rate and the count vary by chance, so each is taken to err toward a short queue.
        let rate = self.last.rate_with(open).max(self.recent.rate_with(open));
        let in_flight = in_flight as f64;
        let wait = (in_flight - in_flight.sqrt()) / rate;
        let is_early_trial =
            (EARLY_TRIAL_WAIT..EARLY_TRIAL_SHARE * congestion.time_allowed).contains(&wait);
        let expected_wait = if is_early_trial { EARLY_TRIAL_WAIT } else { longest };
        (wait > longest || is_early_trial).then_some(Congestion {
            expected_wait,
            is_lasting,
            ..congestion
        })
    }
}
