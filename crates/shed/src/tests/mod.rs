//! Each rule on its own, with no runtime. The crate's `tests` folder has whole workloads.

mod backlog;
mod detector;
mod engaging;
mod limit;
mod long_queue;
mod machine;
mod message;
#[cfg(feature = "metrics")]
mod metrics;
mod routes;
mod trial;

use stormbreak_core::internal::Time;

use crate::MILLISECOND;
use crate::detector::Congestion;

/// A span of `millis` milliseconds, in nanoseconds.
fn ms(millis: f64) -> f64 {
    millis * MILLISECOND as f64
}

/// The time `millis` milliseconds after the start.
fn at(millis: u64) -> Time {
    Time(millis * MILLISECOND)
}

/// Evidence of a queue in which requests take 100 ms of their second, and none fails.
fn congestion() -> Congestion {
    Congestion {
        latency: ms(100.0),
        concurrency: 10.0,
        time_allowed: ms(1000.0),
        expected_wait: ms(800.0),
        is_lasting: false,
        knows_baseline: false,
        many_failed: false,
        many_timed_out: false,
        stalled: false,
        last_success_latency: 0.0,
    }
}
