use std::ops::RangeBounds;

/// One call, as its caller saw it.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// When it was made.
    pub started: f64,
    /// When the caller got a result.
    pub ended: f64,
    /// Whether that result was a 200.
    pub succeeded: bool,
    /// The number of its route.
    pub route: usize,
    /// Whether it was a job of the workload's loop.
    pub in_loop: bool,
}

/// What happened in one run.
#[derive(Clone, Debug)]
pub struct Record {
    /// Every call, in the order in which they were made.
    pub calls: Vec<Call>,
    /// When each attempt reached the server, in order.
    pub attempts: Vec<f64>,
}

impl Record {
    fn started_in(&self, span: impl RangeBounds<f64>) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| span.contains(&call.started))
    }

    /// How many calls were made during `span`. `..` is the whole run.
    pub fn calls_in(&self, span: impl RangeBounds<f64>) -> f64 {
        self.started_in(span).count() as f64
    }

    /// How many of the calls that were made during `span` succeeded.
    pub fn successes_in(&self, span: impl RangeBounds<f64>) -> f64 {
        self.started_in(span).filter(|call| call.succeeded).count() as f64
    }

    /// How many attempts reached the server during `span`.
    pub fn attempts_in(&self, span: impl RangeBounds<f64>) -> f64 {
        self.attempts.iter().filter(|at| span.contains(at)).count() as f64
    }

    /// The attempts that reached the server in each whole second of the run.
    pub fn attempts_each_second(&self) -> Vec<u32> {
        let mut counts = vec![0; self.attempts.last().map_or(0, |&last| last as usize + 1)];
        self.attempts.iter().for_each(|&at| counts[at as usize] += 1);
        counts
    }

    /// The most attempts in any span of one second, wherever that span starts.
    pub fn busiest_second(&self) -> f64 {
        // The clock ticks in milliseconds. Half a tick less keeps rounding from letting one more in.
        const SECOND: f64 = 0.9995;
        let attempts_from = |(first, &start): (usize, &f64)| {
            self.attempts.partition_point(|&at| at < start + SECOND) - first
        };
        self.attempts.iter().enumerate().map(attempts_from).max().unwrap_or(0) as f64
    }
}
