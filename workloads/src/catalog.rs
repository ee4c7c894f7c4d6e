//! Workloads that both the tests and the comparison with other libraries run.
//!
//! Unless it says otherwise, each has 500 calls a second at random times, and a success takes 20 ms.

use crate::server::{Workers, flaky, healthy, with_outage};
use crate::{Arrivals, Attempt, Reply, Rng, Workload, exponential};

/// How long a success takes.
pub const LATENCY: f64 = 0.02;
/// When an outage begins. By then the retry budget's window is full.
pub const OUTAGE_AT: f64 = 12.0;

fn usual_calls() -> Arrivals {
    Arrivals::poisson(500.0, 30.0)
}

/// `share` of the attempts fail at random.
pub fn random_failures(share: f64) -> Workload {
    Workload::new(usual_calls(), flaky(share, LATENCY))
}

/// `share` of the calls go to a route that always gives `reply`.
pub fn broken_route(share: f64, reply: Reply) -> Workload {
    Workload::new(
        usual_calls(),
        move |attempt: Attempt, _: &mut Rng| {
            if attempt.shard < share { reply } else { Reply::ok(LATENCY) }
        },
    )
}

/// A server that gets four times its capacity, and answers 503 once its queue is 50 ms long.
pub fn shedding_server() -> Workload {
    let mut workers = Workers::new(10);
    let server = move |attempt: Attempt, rng: &mut Rng| {
        if workers.wait(attempt.at) >= 0.05 {
            return Reply::UNAVAILABLE;
        }
        workers.serve(attempt.at, exponential(rng, LATENCY))
    };
    Workload::new(Arrivals::poisson(2000.0, 15.0), server).deadline(2.0)
}

/// Evenly spaced calls at `rate`, and one outage of `seconds` with 10 s of calls after it.
pub fn outage(rate: f64, latency: f64, seconds: f64) -> Workload {
    let server = with_outage(OUTAGE_AT..OUTAGE_AT + seconds, healthy(latency));
    Workload::new(Arrivals::even(rate, OUTAGE_AT + seconds + 10.0), server)
}
