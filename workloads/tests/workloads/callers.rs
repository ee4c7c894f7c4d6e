//! The two rules hold however a program makes its calls.

use std::ops::Range;
use std::time::Duration;

use stormbreak::http::Http;
use stormbreak::{
    CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, InFlightLimit, InFlightLimitLayer,
    JitterBackoff, JitterBackoffLayer, RetryBudget, RetryBudgetLayer,
};
use stormbreak_workloads::server::{flaky, healthy, queue, slowed, with_outage};
use stormbreak_workloads::{Arrivals, Attempt, Hurry, Loop, Record, Reply, Rng, Server, Workload};

use crate::ordinary_programs::once;

/// Two seeds keep these many workloads quick.
fn assert_at_least(name: &str, least: f64, figure: impl Fn(u64) -> f64) {
    let figures = [1, 2].map(figure);
    println!("{name}: {figures:.3?}");
    assert!(figures.iter().all(|&figure| figure >= least), "{name}: {figures:.3?}");
}

/// Checks our successes divided by a bare client's.
fn assert_ratio(name: &str, least: f64, workload: Workload) {
    assert_at_least(name, least, |seed| {
        workload.protected(seed).successes_in(..) / workload.bare(seed).successes_in(..)
    });
}

/// Calls take 200 ms, apart from 5 s in which they get 503 after 50 ms.
fn failing() -> impl Server {
    |attempt: Attempt, _: &mut Rng| match (5.0..10.0).contains(&attempt.at) {
        true => Reply::unavailable(0.05),
        false => Reply::ok(0.2),
    }
}

/// Calls take 200 ms, apart from 20 s in which nothing is served.
fn stalling() -> impl Server {
    slowed(0.0, once(5.0..25.0), healthy(0.2))
}

#[test]
fn join_all_and_buffer_unordered_keep_their_input() {
    for jobs in [Loop::batches(20, 5000), Loop::batches(200, 20_000), Loop::stream(20, 5000)] {
        assert_ratio(&format!("{jobs:?}, 503"), 0.99, Workload::of_loop(jobs, failing()));
        let stalled = Workload::of_loop(jobs, stalling()).deadline(2.0);
        assert_ratio(&format!("{jobs:?}, stall"), 0.98, stalled);
    }
}

#[test]
fn loop_with_other_work_between_its_calls_keeps_its_input() {
    for seconds in [0.01, 0.1, 0.3, 1.0] {
        let jobs = Loop::new(20, 5000).think_time(seconds);
        let name = format!("{seconds} s between calls");
        assert_ratio(&format!("{name}, 503"), 0.95, Workload::of_loop(jobs, failing()));
        let stalled = Workload::of_loop(jobs, stalling()).deadline(2.0);
        assert_ratio(&format!("{name}, stall"), 0.96, stalled);
        let server = slowed(0.25, once(5.0..15.0), queue(8, 0.05));
        let jobs = Loop::new(150, 5000).think_time(seconds);
        assert_ratio(&format!("{name}, slow"), 0.9, Workload::of_loop(jobs, server).deadline(2.0));
    }
}

#[test]
fn single_worker_keeps_its_input() {
    assert_ratio("one worker, 503", 0.99, Workload::looped(1, 1000, failing()));
    let server = slowed(0.0, once(5.0..65.0), healthy(0.2));
    assert_ratio("one worker, stall", 0.97, Workload::looped(1, 1000, server).deadline(2.0));
}

/// Before the loop is found, it loses about as many jobs as all callers have had in flight.
#[test]
fn loop_keeps_its_input_beside_independent_callers() {
    fn check(name: &str, rate: f64, server: impl Server) {
        let workload = Workload::new(Arrivals::poisson(rate, 30.0), server);
        let workload = workload.beside(Loop::new(20, 5000)).deadline(2.0);
        let done = |run: Record| run.calls.iter().filter(|it| it.in_loop && it.succeeded).count();
        assert_at_least(&format!("loop beside {rate} a second, {name}"), 0.85, |seed| {
            done(workload.protected(seed)) as f64 / done(workload.bare(seed)) as f64
        });
    }
    for rate in [10.0, 200.0] {
        check("503", rate, failing());
        check("stall", rate, stalling());
        check("slow", rate, slowed(0.25, once(5.0..15.0), queue(16, 0.05)));
    }
}

#[test]
fn loop_is_not_slowed_by_its_jobs_for_a_dead_route() {
    let server = |it: Attempt, _: &mut Rng| [Reply::unavailable(0.05), Reply::ok(0.2)][it.route];
    let route_of = |at, shard| usize::from(at > 3.0 && shard < 0.5);
    let workload = Workload::looped(20, 10_000, server).routes(route_of);
    assert_at_least("half of a loop's jobs are dead", 0.95, |seed| {
        workload.protected(seed).successes_in(..30.0) / workload.bare(seed).successes_in(..30.0)
    });
}

#[test]
fn independent_callers_are_still_refused_at_once_in_a_long_outage() {
    let server = with_outage(30.0..f64::INFINITY, healthy(0.02));
    let mut calls = Workload::new(Arrivals::poisson(20.0, 1200.0), server).protected(1).calls;
    // The probes take a millisecond.
    calls.retain(|call| call.started > 35.0 && call.ended - call.started > 0.0025);
    assert_eq!(calls.len(), 0);
}

#[test]
fn bursts_that_are_too_large_cost_little_more_than_their_late_calls() {
    for (size, period) in [(2200, 5.0), (3000, 7.0), (3000, 30.0)] {
        let trickle = |seconds| Arrivals::poisson(20.0, seconds);
        let spread = Arrivals::poisson(size as f64, 1.0);
        for (name, least, burst) in [
            ("at once", 0.99, Arrivals::batch(size, period)),
            ("among other calls", 0.95, Arrivals::batch(size, 0.0).then(trickle(period))),
            ("in a second", 0.8, spread.then(trickle(period - 1.0))),
        ] {
            let workload = Workload::new(burst.repeat(4), queue(10, 0.02)).deadline(2.0);
            assert_ratio(&format!("{size} {name}, every {period} s"), least, workload);
        }
    }
}

#[test]
fn failing_paths_that_hold_names_do_not_take_other_routes_or_hosts_with_them() {
    let urls: [fn(usize, &str) -> String; 3] = [
        |route, name| {
            [format!("/api/users/{name}/posts"), "/api/orders/17/items".into()][route].clone()
        },
        |route, name| format!("/{}/{name}", ["users", "articles"][route]),
        |route, name| format!("http://{}.test/{name}", ["dead", "healthy"][route]),
    ];
    for (url_of, reply) in
        urls.into_iter().flat_map(|it| [(it, Reply::UNAVAILABLE), (it, Reply::HANG)])
    {
        let server = move |it: Attempt, _: &mut Rng| [reply, Reply::ok(0.02)][it.route];
        let workload = Workload::new(Arrivals::poisson(100.0, 60.0), server).deadline(2.0);
        let workload = workload.routes(|_, shard| usize::from(shard < 0.005)).urls(url_of);
        assert_ratio(&format!("beside {}, {reply:?}", url_of(0, "NAME")), 0.99, workload);
    }
}

#[test]
fn dependency_whose_paths_hold_names_is_still_left_alone_while_it_is_down() {
    let workload =
        Workload::new(Arrivals::poisson(200.0, 20.0), with_outage(5.0..15.0, healthy(0.02)));
    let workload = workload.routes(|_, shard| (shard * 4.0) as usize).urls(|route, name| {
        format!("/{}/{name}", ["users", "articles", "tags", "files/by-name"][route])
    });
    assert_at_least("share held back", 0.9, |seed| {
        let ours = workload.protected(seed);
        1.0 - ours.attempts_in(7.5..15.0) / ours.calls_in(7.5..15.0)
    });
}

#[test]
fn crawler_loses_nothing_to_its_dead_hosts() {
    // It spends 2 s on each host, and two hosts of three are dead.
    let server = |it: Attempt, _: &mut Rng| match it.route % 3 {
        0 => Reply::ok(0.3),
        _ => Reply::UNAVAILABLE,
    };
    let workload = Workload::new(Arrivals::poisson(100.0, 60.0), server);
    let workload = workload.routes(|at, _| (at / 2.0) as usize);
    assert_ratio("crawler", 0.99, workload.urls(|host, name| format!("http://{host}.test/{name}")));
}

#[test]
fn callers_in_a_hurry_cost_the_others_nothing() {
    let hurries: [fn(f64, f64) -> Option<Hurry>; 4] = [
        |_, shard| (shard < 0.9).then_some(Hurry::Deadline(0.02)),
        |_, shard| (shard < 0.9).then_some(Hurry::HangsUp(0.02)),
        |_, shard| (shard < 0.98).then_some(Hurry::Deadline(1.1)),
        |_, shard| Some(Hurry::HangsUp(2.0 * shard)),
    ];
    for (kind, hurry_of) in hurries.into_iter().enumerate() {
        let check = |name: &str, least, workload: Workload| {
            assert_ratio(
                &format!("hurry {kind}, {name}"),
                least,
                workload.hurries(hurry_of).deadline(2.0),
            );
        };
        let calls = || Arrivals::poisson(150.0, 30.0);
        check("healthy", 0.99, Workload::new(calls(), healthy(0.05)));
        let late = |it: Attempt, _: &mut Rng| Reply::ok(if it.at < 5.0 { 0.01 } else { 1.5 });
        check("slow", 0.99, Workload::new(calls(), late));
        check("outage", 0.95, Workload::new(calls(), with_outage(5.0..10.0, healthy(0.01))));
        check("overload", 0.99, Workload::new(calls(), queue(5, 0.05)));
        check(
            "loop",
            0.93,
            Workload::looped(20, 5000, slowed(0.0, once(1.0..11.0), healthy(0.015))),
        );
    }
}

#[test]
fn patient_callers_succeed_right_after_three_seconds_of_impatient_ones() {
    for (rate, hurry_of) in [100.0, 1000.0].into_iter().flat_map(|rate| {
        let hurries: [fn(f64, f64) -> Option<Hurry>; 2] = [
            |at, _| (at < 3.0).then_some(Hurry::Deadline(0.02)),
            |at, _| (at < 3.0).then_some(Hurry::HangsUp(0.02)),
        ];
        hurries.map(|hurry_of| (rate, hurry_of))
    }) {
        let workload = Workload::new(Arrivals::poisson(rate, 4.0), healthy(0.05)).hurries(hurry_of);
        for ours in (1..=5).map(|seed| workload.protected(seed)) {
            assert_eq!(ours.successes_in(..), ours.calls_in(3.0..));
        }
    }
}

#[test]
fn stack_of_single_layers_does_no_harm_either() {
    let check = |name: &str, least, workload: Workload| {
        let workload = workload.deadline(2.0);
        assert_at_least(&format!("own stack, {name}"), least, |seed| {
            let ours = workload.through(seed, |backend, seed| {
                let backoff = JitterBackoff::builder().seed(seed).build().unwrap();
                let breaker = CircuitBreaker::builder().seed(seed).build().unwrap();
                tower::ServiceBuilder::new()
                    .layer(DeadlineLayer::new(Duration::from_secs(2)))
                    .layer(RetryBudgetLayer::new(RetryBudget::default()))
                    .layer(JitterBackoffLayer::new(backoff, Http::new()))
                    .layer(CircuitBreakerLayer::new(breaker, Http::new()))
                    .layer(InFlightLimitLayer::new(InFlightLimit::default(), Http::new()))
                    .service(backend)
            });
            ours.successes_in(..) / workload.bare(seed).successes_in(..)
        });
    };
    check("loop, 503", 0.99, Workload::looped(20, 5000, failing()));
    check("loop, stall", 0.98, Workload::looped(20, 5000, stalling()));
    let server = slowed(0.25, once(10.0..15.0), queue(8, 0.05));
    check("loop, slow", 0.9, Workload::looped(100, 5000, server));
    let server = |it: Attempt, _: &mut Rng| [Reply::HANG, Reply::ok(0.02)][it.route];
    let routes = Workload::new(Arrivals::poisson(100.0, 60.0), server);
    check("hung route", 0.99, routes.routes(|_, shard| usize::from(shard < 0.01)));
}

#[test]
fn quiet_fleet_does_not_multiply_a_lasting_partial_failure() {
    let dead_shard = |it: Attempt, _: &mut Rng| {
        if it.shard < 0.5 { Reply::UNAVAILABLE } else { Reply::ok(0.02) }
    };
    let calls = || Arrivals::poisson(40.0, 600.0);
    for (name, workload) in [
        ("30% fail", Workload::new(calls(), flaky(0.3, 0.02))),
        ("60% fail", Workload::new(calls(), flaky(0.6, 0.02))),
        ("a dead shard", Workload::new(calls(), dead_shard)),
    ] {
        let ours = workload.clients(200).protected(1);
        let load = |span: Range<f64>| ours.attempts_in(span.clone()) / ours.calls_in(span);
        let (first, settled) = (load(0.0..60.0), load(300.0..600.0));
        println!("fleet, {name}: {first:.3} in the first minute, and {settled:.3} once settled");
        assert!(settled <= 1.15, "{name}: {settled}");
    }
}

#[test]
fn quiet_client_retries_its_rare_failures() {
    for rate in [0.01, 0.2] {
        let workload = Workload::new(Arrivals::poisson(rate, 3000.0 / rate), flaky(0.05, 0.02));
        assert_at_least(&format!("5% fail, at {rate} a second"), 0.995, |seed| {
            let ours = workload.protected(seed);
            ours.successes_in(..) / ours.calls_in(..)
        });
    }
}
