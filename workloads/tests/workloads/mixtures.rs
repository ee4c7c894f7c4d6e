//! Workloads in which everything is drawn at random: open and closed loops, routes, latency from
//! 2 ms to 2 min, 1 to 1,000 instances, stalls, restarts, flapping and other people's traffic.
//!
//! Set `WORKLOAD_CASES` to try more of them than the suite does.

use std::ops::Range;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stormbreak_workloads::server::{Workers, shared_with_loop, slowed, with_restarts};
use stormbreak_workloads::{Arrivals, Attempt, Reply, Rng, Workload};

use crate::overload::draw_work;
use crate::random::{cases, log_uniform};

/// About how many calls a workload has.
const CALLS: f64 = 6000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// This share of the attempts fails at once.
    Random(f64),
    /// The first route always fails at once.
    DeadRoute,
    HungRoute,
    Outage,
    Restart,
    Stall,
    /// The server runs at this share of its speed.
    Slowdown(f64),
}

#[derive(Clone, Debug)]
struct Case {
    rate: f64,
    /// The workers of a loop, in place of independent arrivals.
    loop_of: Option<usize>,
    instances: u64,
    routes: usize,
    /// The share of the calls that go to the first route.
    first_route: f64,
    latency: f64,
    shape: u32,
    deadline: f64,
    /// The server's workers, if it has a queue, and the workers of someone else's loop.
    queue: Option<(usize, usize)>,
    fault: Fault,
    /// When an outage, a restart, a stall or a slowdown happens. There are several if it flaps.
    spans: Vec<Range<f64>>,
}

impl Case {
    fn draw(rng: &mut Rng) -> Self {
        let latency = log_uniform(rng, 0.002, 120.0);
        let deadline = (latency * log_uniform(rng, 2.0, 100.0)).clamp(0.5, 600.0);
        // The run lasts at least 20 s, and ten times the deadline.
        let highest_rate = CALLS / (10.0 * deadline).max(20.0);
        let rate = highest_rate * log_uniform(rng, 0.1, 1.0);
        let (length, in_flight) = (CALLS / rate, rate * latency);
        let loop_of = rng.random_bool(0.35).then_some(in_flight.ceil() as usize);
        let queue = rng.random_bool(0.5).then(|| {
            let workers = (in_flight / rng.random_range(0.3..1.3)).ceil();
            let others = rng.random_range(0.0..0.7) * workers * deadline / latency;
            (workers as usize, if rng.random_bool(0.3) { others as usize } else { 0 })
        });
        let faults = [
            Fault::None,
            Fault::Random(rng.random_range(0.0..0.9)),
            Fault::DeadRoute,
            Fault::HungRoute,
            Fault::Outage,
            Fault::Restart,
            Fault::Stall,
            Fault::Slowdown(rng.random_range(0.1..0.7)),
        ];
        let times = *[1, 1, 3, 8].choose(rng).unwrap();
        let period = 0.8 * length / f64::from(times);
        let lasting = period * log_uniform(rng, 0.01, 0.4);
        let starts = (0..times).map(|time| 0.15 * length + f64::from(time) * period);
        Self {
            rate,
            loop_of,
            instances: *[1, 1, 1, 3, 20, 200, 1000].choose(rng).unwrap(),
            routes: rng.random_range(2..=8),
            first_route: 1.0 - log_uniform(rng, 0.01, 0.9),
            latency,
            shape: rng.random_range(0..4),
            deadline,
            queue,
            fault: *faults.choose(rng).unwrap(),
            spans: starts.map(|start| start..start + lasting).collect(),
        }
    }

    fn workload(&self) -> Workload {
        let Self { latency, shape, fault, routes, first_route, .. } = *self;
        let mut workers = self.queue.map(|(count, _)| Workers::new(count));
        let server = move |attempt: Attempt, rng: &mut Rng| {
            let work = latency * draw_work(shape, rng);
            workers.as_mut().map_or(Reply::ok(work), |workers| workers.serve(attempt.at, work))
        };
        let server = shared_with_loop(self.queue.map_or(0, |(_, others)| others), server);
        let spans_if = |applies: bool| if applies { self.spans.clone() } else { Vec::new() };
        let speed = if let Fault::Slowdown(speed) = fault { speed } else { 0.0 };
        let server = slowed(speed, spans_if(speed > 0.0 || fault == Fault::Stall), server);
        let server = with_restarts(spans_if(fault == Fault::Restart), server);
        let (outages, mut server) = (spans_if(fault == Fault::Outage), server);
        let server = move |attempt: Attempt, rng: &mut Rng| match fault {
            Fault::Random(share) if rng.random_bool(share) => Reply::UNAVAILABLE,
            Fault::DeadRoute if attempt.route == 0 => Reply::UNAVAILABLE,
            Fault::HungRoute if attempt.route == 0 => Reply::HANG,
            _ if outages.iter().any(|outage| outage.contains(&attempt.at)) => Reply::UNAVAILABLE,
            _ => server(attempt, rng),
        };
        let workload = match self.loop_of {
            Some(workers) => Workload::looped(workers, CALLS as usize, server),
            None => Workload::new(Arrivals::poisson(self.rate, CALLS / self.rate), server),
        };
        let route_of = move |_, shard: f64| match shard < first_route {
            true => 0,
            false => 1 + (shard * 1e9) as usize % (routes - 1),
        };
        workload.routes(route_of).clients(self.instances).deadline(self.deadline)
    }
}

#[test]
fn no_dependency_that_answers_in_time_and_is_never_down_loses_successes() {
    let (mut in_time, mut others) = (Vec::new(), Vec::new());
    for seed in 0..cases() {
        let case = Case::draw(&mut Rng::seed_from_u64(seed));
        let (ours, bare) = (case.workload().protected(seed), case.workload().bare(seed));
        let is_late = bare.calls.iter().any(|call| call.ended - call.started >= case.deadline);
        let is_down = matches!(case.fault, Fault::Outage | Fault::Restart);
        let ratio = (ours.successes_in(..) + 1.0) / (bare.successes_in(..) + 1.0);
        if is_late || is_down { &mut others } else { &mut in_time }.push((
            ratio,
            seed,
            bare.successes_in(..) / bare.calls_in(..),
            case,
        ));
    }
    for (name, results) in [("in time and never down", &mut in_time), ("the rest", &mut others)] {
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        let percentile = results.get(results.len() / 100).map(|result| result.0);
        println!("{name}: {} workloads, lowest percentile {percentile:.3?}", results.len());
        for (ratio, seed, bare, case) in results.iter().take(5) {
            println!(
                "  {ratio:.3} for seed {seed}, where a bare client gets {bare:.3}: {case:.3?}"
            );
        }
    }
    assert!(in_time.iter().all(|(ratio, ..)| *ratio >= 0.99));
    assert!(others.iter().skip(others.len() / 100).all(|(ratio, ..)| *ratio >= 0.8));
}
