//! The limit leaves alone what only looks like overload.

use rand::{RngExt, SeedableRng};
use stormbreak_workloads::server::Workers;
use stormbreak_workloads::{Arrivals, Attempt, Reply, Rng, Workload};

use crate::overload::{assert_at_least, cases, draw_work, ten_workers};

/// Our successes divided by a bare client's.
fn ratio(workload: &Workload, seed: u64) -> f64 {
    workload.protected(seed).successes_in(..) / workload.bare(seed).successes_in(..)
}

/// 400 calls a second with a deadline of 2 s, to a server with no limit on its concurrency.
fn unqueued(latency: impl Fn(Attempt) -> f64 + Clone + Send + 'static) -> Workload {
    let server = move |attempt: Attempt, _: &mut Rng| Reply::ok(latency(attempt));
    Workload::new(Arrivals::poisson(400.0, 110.0), server).deadline(2.0)
}

#[test]
fn step_in_latency_costs_no_successes() {
    for slow in [0.5, 1.0, 1.6] {
        let workload = unqueued(move |attempt| if attempt.at < 10.0 { 0.02 } else { slow });
        assert_at_least(&format!("step to {slow} s"), 1.0, |seed| ratio(&workload, seed));
    }
}

#[test]
fn gradual_rise_in_latency_costs_no_successes() {
    let workload = unqueued(|attempt| 0.02 + 1.6 * ((attempt.at - 10.0) / 2.0).clamp(0.0, 1.0));
    assert_at_least("rise to 1.6 s", 1.0, |seed| ratio(&workload, seed));
}

#[test]
fn jump_in_load_on_a_slow_server_with_no_queue_costs_no_successes() {
    for (quickest, before) in [(0.3, 0.0), (0.3, 20.0), (0.6, 0.0), (0.6, 20.0), (1.0, 20.0)] {
        let server = move |_: Attempt, rng: &mut Rng| Reply::ok(rng.random_range(quickest..1.9));
        let arrivals = Arrivals::poisson(20.0, before).then(Arrivals::poisson(400.0, 20.0));
        let workload = Workload::new(arrivals, server).deadline(2.0);
        assert_at_least(&format!("jump, from {quickest} s"), 0.99, |seed| ratio(&workload, seed));
    }
}

#[test]
fn slow_route_beside_fast_ones_costs_no_successes() {
    let workload = unqueued(|attempt| if attempt.shard < 0.1 { 1.5 } else { 0.002 });
    assert_at_least("a slow tenth", 1.0, |seed| ratio(&workload, seed));
}

#[test]
fn burst_that_can_be_served_in_time_is_not_limited() {
    for burst in [3000.0, 4200.0] {
        let arrivals = Arrivals::poisson(100.0, 19.0).then(Arrivals::poisson(burst, 1.0)).repeat(5);
        let workload = Workload::new(arrivals, ten_workers(|_| 0.02));
        assert_at_least(&format!("bursts of {burst}"), 1.0, |seed| ratio(&workload, seed));
    }
}

#[test]
fn overloaded_route_does_not_limit_the_many_calls_that_avoid_its_queue() {
    let mut queue = ten_workers(|_| 0.2);
    let server = move |attempt: Attempt, rng: &mut Rng| match attempt.shard < 0.3 {
        true => queue(attempt, rng),
        false => Reply::ok(0.002),
    };
    let workload = Workload::new(Arrivals::poisson(500.0, 40.0), server).deadline(2.0);
    assert_at_least("one overloaded route", 0.99, |seed| ratio(&workload, seed));
}

#[test]
fn batches_after_an_overload_are_not_held_to_its_limit() {
    let overload = Arrivals::poisson(1500.0, 30.0).then(Arrivals::batch(0, 6.0));
    let arrivals = overload.then(Arrivals::batch(700, 2.0).repeat(5));
    let workload = Workload::new(arrivals, ten_workers(|_| 0.02)).deadline(2.0);
    assert_at_least("batches after overload", 1.0, |seed| {
        workload.protected(seed).successes_in(35.0..) / 3500.0
    });
}

#[test]
fn no_workload_that_can_be_served_is_harmed() {
    let harmed = cases().filter(|&seed| {
        let mut rng = Rng::seed_from_u64(seed);
        let deadline = [0.5, 1.0, 2.0, 5.0][rng.random_range(0..4)];
        let rate = [20.0, 100.0, 400.0][rng.random_range(0..3)] / deadline;
        let (shape, clients) = (rng.random_range(0..4), [1, 1, 5][rng.random_range(0..3)]);
        let slow = rng.random_range(0.1..0.9) * deadline;
        let (share, usage) = (rng.random_range(0.05..0.7), rng.random_range(0.3..0.9));
        let (kind, change_at) = (seed % 4, 5.0 * deadline);

        let (mut workers, fast) = (Workers::new(4), 0.01 * deadline);
        let server = move |attempt: Attempt, rng: &mut Rng| {
            let (work, has_changed) = (draw_work(shape, rng), attempt.at >= change_at);
            match kind {
                0 if has_changed => Reply::ok(slow * work),
                1 if has_changed && attempt.shard < share => Reply::ok(slow * work),
                2 if has_changed && attempt.shard < share => Reply::HANG,
                3 => workers.serve(attempt.at, work * usage * 4.0 / rate),
                _ => Reply::ok(fast * work),
            }
        };
        let workload = Workload::new(Arrivals::poisson(rate, 55.0 * deadline), server);
        let workload = workload.deadline(deadline).clients(clients);
        let ratio = ratio(&workload, seed);
        let kind = ["latency step", "slow route", "hung shard", "busy queue"][kind as usize];
        println!(
            "case {seed}: {ratio:.3} for a {kind} of shape {shape}, {rate:.0} a second, deadline \
             {deadline}, {clients} clients, slow {slow:.2}, share {share:.2}, usage {usage:.2}"
        );
        ratio < 0.99
    });
    assert_eq!(harmed.collect::<Vec<_>>(), [0_u64; 0], "these cases fall short");
}
