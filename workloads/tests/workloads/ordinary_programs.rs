//! Loops, several routes, slow calls, shared queues and quiet fleets lose nothing to the controls.

use std::ops::Range;

use http::StatusCode;
use rand::RngExt;
use stormbreak_workloads::server::{
    Workers, behind_proxy, healthy, queue, shared_with_loop, slowed, with_outage, with_restarts,
};
use stormbreak_workloads::{Arrivals, Attempt, Record, Reply, Rng, Server, Workload, exponential};

use crate::overload::assert_at_least;

/// Checks our successes divided by a bare client's.
#[track_caller]
fn assert_ratio(name: &str, least: f64, workload: Workload) {
    assert_ratio_of(name, least, workload, |record| record.successes_in(..));
}

#[track_caller]
fn assert_ratio_of(name: &str, least: f64, workload: Workload, count: impl Fn(&Record) -> f64) {
    assert_at_least(name, least, |seed| {
        count(&workload.protected(seed)) / count(&workload.bare(seed))
    });
}

pub fn once(span: Range<f64>) -> Vec<Range<f64>> {
    Vec::from([span])
}

/// `length` seconds in every `period`, from 5 s on.
fn every(period: f64, length: f64) -> Vec<Range<f64>> {
    (0..20).map(|n| 5.0 + f64::from(n) * period).map(|start| start..start + length).collect()
}

#[test]
fn loop_waits_out_an_outage_instead_of_draining_its_input() {
    let server = |attempt: Attempt, _: &mut Rng| match (10.0..13.0).contains(&attempt.at) {
        true => Reply::unavailable(0.05),
        false => Reply::ok(0.2),
    };
    assert_ratio("loop, 3 s of 503", 0.99, Workload::looped(20, 10_000, server));
}

#[test]
fn loop_waits_out_a_stall() {
    let server = slowed(0.0, once(10.0..15.0), healthy(0.2));
    assert_ratio("loop, 5 s stall", 0.98, Workload::looped(50, 10_000, server).deadline(2.0));
}

#[test]
fn loop_waits_out_a_slowdown() {
    let server = slowed(0.25, once(10.0..15.0), queue(8, 0.05));
    assert_ratio("loop, 4x slower", 0.97, Workload::looped(100, 10_000, server).deadline(2.0));
}

#[test]
fn loop_that_fills_the_queue_to_the_deadline_keeps_most_of_its_successes() {
    let workload = Workload::looped(300, 10_000, queue(8, 0.05)).deadline(2.0);
    assert_ratio("loop of 300", 0.8, workload);
}

/// 100 calls a second get `reply` on one route, and `healthy_rate` succeed on another.
fn beside_broken_route(healthy_rate: f64, reply: Reply) -> Workload {
    let server =
        move |it: Attempt, _: &mut Rng| if it.route == 0 { reply } else { Reply::ok(0.02) };
    let rate = 100.0 + healthy_rate;
    Workload::new(Arrivals::poisson(rate, 120.0), server)
        .routes(move |_, shard| usize::from(shard < healthy_rate / rate))
}

#[test]
fn quiet_route_keeps_its_successes_beside_a_hung_one() {
    assert_ratio("hung route", 0.99, beside_broken_route(1.0, Reply::HANG).deadline(2.0));
}

#[test]
fn quiet_route_keeps_its_successes_beside_one_that_fails() {
    let reply = Reply { status: StatusCode::INTERNAL_SERVER_ERROR, after: 0.003 };
    assert_ratio("route that answers 500", 0.99, beside_broken_route(0.5, reply));
}

#[test]
fn healthy_route_is_not_refused_for_the_dead_one_before_it() {
    let server = |it: Attempt, _: &mut Rng| [Reply::UNAVAILABLE, Reply::ok(0.3)][it.route];
    let workload = Workload::new(Arrivals::poisson(200.0, 40.0), server);
    assert_ratio("dead, then healthy", 0.99, workload.routes(|at, _| (at / 2.0) as usize % 2));
}

#[test]
fn slow_calls_resume_as_soon_as_a_restart_is_over() {
    let server = with_restarts(once(30.0..33.0), healthy(5.0));
    let workload = Workload::new(Arrivals::poisson(100.0, 60.0), server).deadline(60.0);
    assert_ratio("calls of 5 s, one restart", 0.98, workload);
}

#[test]
fn frequent_restarts_cost_little_more_than_their_length() {
    let server = with_restarts(every(8.0, 2.0), healthy(1.0));
    assert_ratio(
        "calls of 1 s, restarts",
        0.9,
        Workload::new(Arrivals::poisson(200.0, 64.0), server),
    );
}

#[test]
fn pauses_longer_than_the_deadline_cost_only_the_calls_that_time_out() {
    let server = slowed(0.0, every(10.0, 3.0), queue(32, 0.02));
    let workload = Workload::new(Arrivals::poisson(200.0, 60.0), server).deadline(2.0);
    assert_ratio("pauses of 3 s", 0.96, workload);
}

#[test]
fn queue_that_new_capacity_works_off_in_time_is_not_limited() {
    let mut workers = Workers::new(10);
    let server = move |attempt: Attempt, rng: &mut Rng| {
        let is_scaled_up = attempt.at + workers.wait(attempt.at) >= 17.0;
        workers.serve(attempt.at, exponential(rng, if is_scaled_up { 0.01 } else { 0.1 }))
    };
    let arrivals = Arrivals::poisson(80.0, 10.0).then(Arrivals::poisson(300.0, 50.0));
    assert_ratio("capacity follows load", 0.99, Workload::new(arrivals, server));
}

/// 200 calls a second with a deadline of 2 s, to a server with no queue.
fn unqueued(latency: impl Fn(f64, &mut Rng) -> f64 + Clone + Send + 'static) -> Workload {
    let server = move |attempt: Attempt, rng: &mut Rng| Reply::ok(latency(attempt.at, rng));
    Workload::new(Arrivals::poisson(200.0, 60.0), server).deadline(2.0)
}

#[test]
fn latency_that_swings_is_no_queue() {
    let latency = |at: f64, _: &mut Rng| 0.9 - 0.8 * (at / 20.0 * std::f64::consts::TAU).cos();
    assert_ratio("latency swings", 0.99, unqueued(latency));
}

#[test]
fn latency_that_climbs_to_the_deadline_is_no_queue() {
    let share = |at: f64| ((at - 10.0) / 10.0).clamp(0.0, 1.0);
    let latency = move |at, rng: &mut Rng| 0.02 + share(at) * rng.random_range(1.08..2.08);
    assert_ratio("latency climbs", 0.97, unqueued(latency));
}

#[test]
fn latency_that_steps_past_the_deadline_is_no_queue() {
    let latency = |at, rng: &mut Rng| if at < 10.0 { 0.02 } else { rng.random_range(1.5..2.5) };
    assert_ratio("latency steps", 0.93, unqueued(latency));
}

#[test]
fn queue_that_someone_else_fills_is_not_ours_to_shorten() {
    let ours = |server| Workload::new(Arrivals::poisson(20.0, 60.0), server).deadline(2.0);
    let server = |others, pauses| slowed(0.0, pauses, shared_with_loop(others, queue(5, 0.05)));
    assert_ratio("shared queue", 0.97, ours(server(130, Vec::new())));
    assert_ratio("shared queue with a pause", 0.9, ours(server(120, once(20.0..21.5))));
    for others in [70, 90, 110, 130, 150] {
        let name = format!("queue shared with {others}, with a pause");
        assert_ratio(&name, 0.85, ours(server(others, once(20.0..21.5))));
    }
}

/// 1,000 instances that make 200 calls a second in all.
fn fleet(server: impl Server) -> Workload {
    Workload::new(Arrivals::poisson(200.0, 130.0), server).clients(1000)
}

#[test]
fn quiet_fleet_lets_the_backlog_of_a_stall_drain() {
    let server = behind_proxy(1.0, slowed(0.0, once(30.0..33.0), queue(10, 0.04)));
    assert_ratio("fleet, 3 s stall", 0.95, fleet(server));
}

#[test]
fn quiet_fleet_does_not_keep_itself_over_a_rate_limit() {
    let mut last_second = std::collections::VecDeque::new();
    let server = move |attempt: Attempt, _: &mut Rng| {
        last_second.push_back(attempt.at);
        last_second.drain(..last_second.partition_point(|&at| at <= attempt.at - 1.0));
        match last_second.len() {
            _ if (30.0..35.0).contains(&attempt.at) => Reply::UNAVAILABLE,
            0..=250 => Reply::ok(0.02),
            _ => Reply { status: StatusCode::TOO_MANY_REQUESTS, after: 0.002 },
        }
    };
    assert_ratio_of("fleet, rate limit", 0.95, fleet(server), |it| it.successes_in(40.0..));
}

#[test]
fn quiet_fleet_sends_two_extra_attempts_for_each_instance_in_a_long_outage() {
    for seed in 1..=5 {
        let ours = fleet(with_outage(30.0..130.0, healthy(0.02))).protected(seed);
        let extra = ours.attempts_in(30.0..) - ours.calls_in(30.0..);
        let late = ours.attempts_in(60.0..) / ours.calls_in(60.0..);
        println!(
            "fleet in an outage: {extra} extra attempts, {late:.3} times the calls after 30 s"
        );
        assert!(extra <= 2000.0 + 0.1 * ours.calls_in(30.0..) && late <= 1.1);
    }
}

#[test]
fn breaker_opens_within_seconds_and_recovers_within_one_while_slow_calls_are_in_flight() {
    for (seed, background_failures) in (1..=5).flat_map(|seed| [(seed, 0.0), (seed, 0.05)]) {
        let server = with_outage(130.0..150.0, move |_: Attempt, rng: &mut Rng| {
            let reply = Reply::ok(rng.random_range(5.0..120.0));
            if rng.random_bool(background_failures) { Reply::UNAVAILABLE } else { reply }
        });
        let workload = Workload::new(Arrivals::poisson(50.0, 160.0), server).deadline(180.0);
        let (ours, bare) = (workload.protected(seed), workload.bare(seed));
        let sent = ours.attempts_in(133.0..150.0) / ours.calls_in(133.0..150.0);
        let kept = ours.successes_in(151.0..) / bare.successes_in(151.0..);
        assert!(sent <= 0.06 && kept >= 0.99, "seed {seed}: sent {sent:.3}, kept {kept:.3}");
    }
}

#[test]
fn independent_callers_are_refused_at_once() {
    for seed in 1..=5 {
        let server = with_outage(5.0..20.0, healthy(0.02));
        let mut calls = Workload::new(Arrivals::poisson(500.0, 20.0), server).protected(seed).calls;
        calls.retain(|call| call.started >= 8.0);
        // The probes take a millisecond.
        let slow = calls.iter().filter(|call| call.ended - call.started > 0.0025).count();
        assert_eq!(slow, 0, "seed {seed}");
    }
}
