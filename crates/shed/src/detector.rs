//! Decides from a series of latencies whether requests are queueing somewhere behind the layer.
//!
//! High latency alone is no evidence, since a dependency can be slow without being full. A queue
//! shows as latency that keeps rising while throughput does not.

use stormbreak_core::internal::Time;

use crate::long_queue::{LongQueue, Progress};
use crate::{MILLISECOND, SECOND};

/// A window closes once it has both this many samples and this length.
const WINDOW_SAMPLES: u32 = 10;
const WINDOW_LENGTH: u64 = 50 * MILLISECOND;
/// A window that may report a queue needs more samples, so that chance does not explain it.
const SLOWDOWN_SAMPLES: u32 = 16;
/// A request is slow if it takes more than twice the baseline plus this. The margin keeps ordinary
/// jitter on very fast routes from counting.
const MARGIN: f64 = (10 * MILLISECOND) as f64;
/// Latency is still rising if it has grown by this factor since it was last noted.
const RISE: f64 = 1.5;
/// A jump by this factor from one window to the next is a step, unless latency has been rising for
/// several windows in a row.
const JUMP: f64 = 1.25;
const STEADY_RISE_WINDOWS: u32 = 3;
/// Latencies are about equal if their standard deviation is at most this share of their mean.
const NARROW: f64 = 0.33;
/// Widely spread latencies must rise by this factor, compared with the first few slow windows.
const WIDE_RISE: f64 = 3.0;
/// Just after a start, throughput is still rising. It is trusted as usual after this many windows.
const CALM_WINDOWS: u32 = 3;
/// Failures are evidence at this share of the requests, or at the second if latencies are widely
/// spread, since some of those run out of time with no queue at all.
const MANY_FAILED: f64 = 0.25;
const MANY_FAILED_IF_WIDE: f64 = 0.75;
/// In a queue, timeouts take less than this many times as long as the successes beside them.
const HUNG: f64 = 3.0;
const ONSET_WINDOWS: f64 = 3.0;
/// The baseline follows higher latency this slowly, so that a growing queue does not become normal.
const BASELINE_RISE_TIME: f64 = (30 * SECOND) as f64;
/// With fewer requests than this in flight, there is no queue for a limit to shorten.
const MIN_CONCURRENCY: f64 = 3.0;

/// How a handler ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Success,
    /// It reported a timeout, or it was dropped because its time was up or its caller left.
    Timeout,
    Failure,
    /// It refused the request as invalid, which says nothing about load.
    Neutral,
}

/// Evidence that requests are queueing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Congestion {
    /// The mean latency in the last window.
    pub(crate) latency: f64,
    /// The number of requests in flight that this latency corresponds to, by Little's law.
    pub(crate) concurrency: f64,
    /// The time that requests have, on average.
    pub(crate) time_allowed: f64,
    /// If the queue is long, the least time that it is thought to take. Otherwise zero.
    pub(crate) expected_wait: f64,
    /// The queue is long, and has been growing for too long to be a burst.
    pub(crate) is_lasting: bool,
    /// The baseline was learned while the server was calm, and not from the start of this queue.
    pub(crate) knows_baseline: bool,
    /// So many requests in the window failed that the queue must have outgrown their time.
    pub(crate) many_failed: bool,
    /// At least a quarter of the requests in the window timed out.
    pub(crate) many_timed_out: bool,
    /// Requests went straight from succeeding quickly to timing out, as they do in an outage.
    pub(crate) stalled: bool,
    pub(crate) last_success_latency: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Detector {
    /// The latency and throughput when there is no queue. `None` until the first window closes.
    baseline: Option<Level>,
    window: Option<(Time, Window)>,
    /// Set while most requests are slow.
    slowdown: Option<Slowdown>,
    last_success_latency: f64,
    /// The mean latency in the last window.
    latency: f64,
    /// How many windows in a row have had a higher latency than the one before.
    rises_in_a_row: u32,
    /// A moving average of the time that requests have.
    time_allowed: Option<f64>,
    long_queue: LongQueue,
    /// How many windows the baseline's throughput has been learned from.
    calm_windows: u32,
}

#[derive(Clone, Copy, Debug)]
struct Level {
    /// The mean latency of successes.
    latency: f64,
    /// Successes in a nanosecond.
    rate: f64,
}

#[derive(Clone, Copy, Debug)]
struct Slowdown {
    /// The mean latency that a further rise is measured from.
    latency: f64,
    /// The average of the slowdown's first few windows, and how many it covers so far.
    onset: Level,
    windows: f64,
    recent_rate: f64,
    was_narrow: bool,
}

#[derive(Debug, Default)]
struct Window {
    started: u64,
    successes: u32,
    slow_successes: u32,
    success_time: f64,
    success_time_squared: f64,
    timeouts: u32,
    timeout_time: f64,
    other_failures: u64,
    neutral: u64,
}

impl Window {
    fn failures(&self) -> f64 {
        f64::from(self.timeouts) + self.other_failures as f64
    }

    /// Whether a tenth of the requests or more timed out, and took far longer than the successes.
    fn has_hung_shard(&self) -> bool {
        let (successes, timeouts) = (f64::from(self.successes), f64::from(self.timeouts));
        9.0 * timeouts >= successes
            && self.timeout_time * successes > HUNG * self.success_time * timeouts
    }

    fn failure_share(&self) -> f64 {
        let hung = if self.has_hung_shard() { self.timeouts } else { 0 };
        let failures = self.failures() - f64::from(hung);
        failures / (failures + f64::from(self.successes))
    }

    fn progress(&self, length: u64) -> Progress {
        Progress { successes: self.successes.into(), time: length as f64 }
    }

    fn finished(&self) -> f64 {
        f64::from(self.successes) + self.failures() + self.neutral as f64
    }
}

impl Detector {
    pub(crate) fn baseline(&self) -> Option<f64> {
        self.baseline.map(|baseline| baseline.latency)
    }

    /// Whether the baseline was learned while requests were quick, and not from the start of a queue.
    fn knows_baseline(&self) -> bool {
        self.calm_windows >= CALM_WINDOWS
    }

    /// Counts a request that has been passed to the handler, and had `time_allowed` when it arrived.
    pub(crate) fn start(&mut self, time_allowed: f64) {
        let average = self.time_allowed.get_or_insert(time_allowed);
        *average += (time_allowed - *average) / 32.0;
        if let Some((_, window)) = &mut self.window {
            window.started += 1;
        }
    }

    /// Reports congestion if there is a queue, and with `in_flight` requests it is too long to ignore.
    pub(crate) fn long_queue(&mut self, now: Time, in_flight: usize) -> Option<Congestion> {
        if (in_flight as f64) < MIN_CONCURRENCY {
            // Whatever queue there was has drained.
            self.long_queue = LongQueue::default();
        }
        let open = self.window.as_ref().map(|(opened, window)| window.progress(now.since(*opened)));
        self.long_queue.check(in_flight, open.unwrap_or_default())
    }

    /// Drops the evidence so far, so that another report needs latency to rise again. The requests
    /// that a lifted limit lets in are not taken for a rise in demand.
    pub(crate) fn forget_queue(&mut self) {
        (self.long_queue, self.slowdown, self.calm_windows) = (LongQueue::default(), None, 0);
    }

    pub(crate) fn latency(&self) -> f64 {
        self.latency
    }

    pub(crate) fn is_slow(&self, latency: f64) -> bool {
        latency > 2.0 * self.baseline().unwrap_or(0.0) + MARGIN
    }

    /// A request that was given less time than it usually needs says nothing about the server.
    pub(crate) fn discount(&self, latency: f64, ending: Ending) -> Ending {
        let had_time = latency > self.baseline().unwrap_or(0.0) + MARGIN;
        if ending == Ending::Timeout && !had_time { Ending::Neutral } else { ending }
    }

    /// Adds one finished request, and reports congestion if it closes a window that shows some.
    pub(crate) fn observe(&mut self, now: Time, latency: f64, end: Ending) -> Option<Congestion> {
        let slow = self.is_slow(latency);
        let (opened, window) = self.window.get_or_insert_with(|| (now, Window::default()));
        match end {
            Ending::Success => {
                window.successes += 1;
                window.slow_successes += u32::from(slow);
                window.success_time += latency;
                window.success_time_squared += latency * latency;
                self.last_success_latency = latency;
            }
            Ending::Timeout => {
                window.timeouts += 1;
                window.timeout_time += latency;
            }
            Ending::Failure => window.other_failures += 1,
            Ending::Neutral => window.neutral += 1,
        }
        let (samples, length) = (window.successes + window.timeouts, now.since(*opened));
        let needed = if self.slowdown.is_some() { SLOWDOWN_SAMPLES } else { WINDOW_SAMPLES };
        if samples < needed || length < WINDOW_LENGTH {
            return None;
        }
        let (_, window) = self.window.take()?;
        let time = window.success_time + window.timeout_time;
        let latency = time / f64::from(samples);
        let previous = std::mem::replace(&mut self.latency, latency);
        self.rises_in_a_row =
            if latency > 1.02 * previous { self.rises_in_a_row.saturating_add(1) } else { 0 };
        if let Some(slowdown) = &mut self.slowdown
            && latency > JUMP * previous
            && self.rises_in_a_row < STEADY_RISE_WINDOWS
        {
            slowdown.latency = latency;
        }
        let concurrency = time / length as f64;
        let congested = (window.successes == 0 || self.shows_queue(&window, length))
            && concurrency >= MIN_CONCURRENCY;
        let is_narrow = self.slowdown.is_some_and(|slowdown| slowdown.was_narrow);
        let many = if is_narrow { MANY_FAILED } else { MANY_FAILED_IF_WIDE };
        let congestion = Congestion {
            latency,
            concurrency,
            time_allowed: self.time_allowed.unwrap_or(0.0),
            expected_wait: 0.0,
            is_lasting: false,
            knows_baseline: self.knows_baseline(),
            many_failed: window.failure_share() >= many,
            last_success_latency: self.last_success_latency,
            many_timed_out: 4 * u64::from(window.timeouts) >= u64::from(samples),
            stalled: window.successes == 0 && self.last_success_latency < latency / 2.0,
        };
        // Hung requests are in flight too, and would be taken for a long queue.
        if window.has_hung_shard() || self.slowdown.is_none() && !congested {
            self.long_queue = LongQueue::default();
        } else {
            self.long_queue.add_window(window.progress(length), congestion, congested);
        }
        congested.then_some(congestion)
    }

    /// Judges a window that has at least one success, and learns the baseline from it.
    fn shows_queue(&mut self, window: &Window, length: u64) -> bool {
        let successes = f64::from(window.successes);
        let level =
            Level { latency: window.success_time / successes, rate: successes / length as f64 };
        let knows_baseline = self.knows_baseline();
        let Some(baseline) = &mut self.baseline else {
            self.baseline = Some(level);
            return false;
        };
        let rise_weight = length.min(SECOND) as f64 / BASELINE_RISE_TIME;
        let weight = if level.latency < baseline.latency { 0.1 } else { rise_weight };
        baseline.latency += weight * (level.latency - baseline.latency);
        let slow_share = f64::from(window.slow_successes) / successes;
        if slow_share < 0.5 {
            baseline.rate += 0.1 * (level.rate - baseline.rate);
            self.calm_windows = self.calm_windows.saturating_add(1);
        }

        // A step in latency also makes requests pile up, but it does not raise demand.
        let surge = slow_share >= 0.5
            && knows_baseline
            && window.started as f64 >= 2.0 * window.finished()
            && window.started as f64 / length as f64 >= 1.8 * baseline.rate;

        if slow_share < 0.75 {
            self.slowdown = None;
        } else if let Some(slowdown) = &mut self.slowdown {
            return slowdown.shows_queue(window, level) || surge;
        } else {
            self.slowdown = Some(Slowdown::new(level));
        }
        surge
    }
}

impl Slowdown {
    fn new(level: Level) -> Self {
        Self {
            latency: level.latency,
            windows: 1.0,
            onset: level,
            recent_rate: level.rate,
            was_narrow: false,
        }
    }

    fn shows_queue(&mut self, window: &Window, level: Level) -> bool {
        let rose = level.latency >= RISE * self.latency;
        if rose {
            self.latency = level.latency;
        }
        self.recent_rate += (level.rate - self.recent_rate) / ONSET_WINDOWS;
        if self.windows < ONSET_WINDOWS {
            self.windows += 1.0;
            self.onset.latency += (level.latency - self.onset.latency) / self.windows;
            self.onset.rate += (level.rate - self.onset.rate) / self.windows;
        }
        // A deadline or a limit further down stops latency from rising, and fails requests instead.
        let successes = f64::from(window.successes);
        let failure_share = window.failure_share();

        // A first-in, first-out queue delays every request about equally.
        let variance = window.success_time_squared / successes - level.latency.powi(2);
        let narrow = variance <= (NARROW * level.latency).powi(2);
        let was_narrow = std::mem::replace(&mut self.was_narrow, narrow);
        if narrow {
            // Failures can go on for hours, and one window in so many is narrow by chance.
            return rose || was_narrow && failure_share >= MANY_FAILED;
        }
        // Widely spread latencies come from a server that shares its time among all requests, or
        // from a step. After a step the mean rises for a while too, because the slowest requests
        // finish last, but then throughput rises with it.
        let saturated = level.latency >= WIDE_RISE * self.onset.latency
            && self.recent_rate <= 1.15 * self.onset.rate;
        saturated || failure_share >= MANY_FAILED_IF_WIDE
    }
}
