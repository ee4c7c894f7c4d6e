//! Workloads that look like overload, or are overload for someone else. Each runs at several sizes,
//! with and without a deadline header. `--nocapture` shows the lowest result.

use rand::RngExt;

use crate::model::{Answers, Caller, Job, Random, Setup, exponential, run_callers, variants};

/// Checks that the layer keeps 97% of the successes among the `counted` answers.
#[track_caller]
fn assert_kept(
    name: &str,
    setup: Setup,
    callers: &[Caller<'_>],
    counted: impl Fn(Answers) -> Answers,
) {
    let mut lowest = (f64::MAX, setup);
    for (seed, sends_deadline) in variants() {
        let setup = Setup { seed, sends_deadline, ..setup };
        let [with, without] =
            [true, false].map(|shed| counted(run_callers(setup, shed, callers)).successes());
        assert!(without > 0.0, "{name}: nothing to compare with");
        if with / without < lowest.0 {
            lowest = (with / without, setup);
        }
    }
    println!("{name}: {:.3}", lowest.0);
    assert!(lowest.0 >= 0.97, "{name}: {lowest:?}");
}

fn five_workers(deadline: f64, seconds: f64) -> Setup {
    Setup { workers: 5, deadline, seconds, ..Setup::default() }
}

fn work(mean: f64) -> impl Fn(f64, &mut Random) -> Job {
    move |_, random| Job::queued(exponential(random, mean))
}

/// Goes from `from` to `to` in the `seconds` that follow the first five.
fn ramp(time: f64, seconds: f64, from: f64, to: f64) -> f64 {
    from + (to - from) * ((time - 5.0) / seconds).clamp(0.0, 1.0)
}

/// What was sent once the trouble had begun.
fn troubled(answers: Answers) -> Answers {
    answers.between(5.0, f64::MAX)
}

#[test]
fn latency_that_reaches_the_deadline_with_no_queue() {
    for (rate, mean, seconds) in [
        (100.0, 2.0, 0.001),
        (100.0, 2.0, 10.0),
        (20.0, 2.0, 0.001),
        (300.0, 1.7, 3.0),
        (100.0, 2.3, 0.001),
    ] {
        let job = |time, random: &mut Random| {
            Job::unqueued(ramp(time, seconds, 0.05, mean) * random.random_range(0.75..1.25))
        };
        let name = format!("{rate} a second go to {mean} s in {seconds} s");
        assert_kept(&name, five_workers(2.0, 65.0), &[Caller::random(|_| rate, job)], troubled);
    }
}

#[test]
fn a_slow_route_that_becomes_slower_when_no_deadline_is_sent() {
    for seed in 0..5 {
        let job = |time, random: &mut Random| {
            Job::unqueued(ramp(time - 8.0, 1.0, 1.2, 8.0) * random.random_range(0.9..1.1))
        };
        let setup = Setup { sends_deadline: false, seed, ..five_workers(10.0, 45.0) };
        let answers = run_callers(setup, true, &[Caller::random(|_| 25.0, job)]);
        assert_eq!(answers.success_rate(), 1.0, "seed {seed}");
    }
}

#[test]
fn latency_that_swings_with_no_queue() {
    for (period, low, high) in [(20.0, 0.1, 1.7), (6.0, 0.1, 1.7), (20.0, 0.6, 2.5)] {
        let job = |time: f64, random: &mut Random| {
            let swell = (time / period * std::f64::consts::PI).sin().powi(2);
            Job::unqueued((low + (high - low) * swell) * random.random_range(0.9..1.1))
        };
        let name = format!("{low} to {high} s every {period} s");
        assert_kept(&name, five_workers(2.0, 65.0), &[Caller::random(|_| 100.0, job)], troubled);
    }
}

#[test]
fn a_loop_that_keeps_the_queue_full() {
    for (workers, mean, jobs) in
        [(140, 0.05, 10_000), (60, 0.05, 5000), (170, 0.05, 5000), (700, 0.01, 10_000)]
    {
        let callers = [Caller::looping(workers, jobs, work(mean))];
        let name = format!("{workers} workers on 5 x {mean} s");
        assert_kept(&name, five_workers(2.0, 1000.0), &callers, |all| all);
    }
}

#[test]
fn a_loop_whose_server_stalls_once() {
    let job = |time, random: &mut Random| {
        Job::queued(if (20.0..20.1).contains(&time) { 1.0 } else { exponential(random, 0.05) })
    };
    let callers = [Caller::looping(120, 10_000, job)];
    assert_kept("a loop and a stall", five_workers(2.0, 1000.0), &callers, |all| all);
}

#[test]
fn a_loop_that_ignores_retry_after_and_meets_a_burst() {
    for length in [5.0, 10.0] {
        let burst = |time| if (10.0..10.0 + length).contains(&time) { 200.0 } else { 0.0 };
        let callers = [Caller::looping(100, 10_000, work(0.05)), Caller::random(burst, work(0.05))];
        let name = format!("a loop and a burst of {length} s");
        assert_kept(&name, five_workers(2.0, 200.0), &callers, |all| all);
    }
}

#[test]
fn a_batch_that_the_server_works_off_in_time() {
    for (requests, seconds, deadline) in
        [(2000.0, 2.0, 30.0), (800.0, 0.1, 10.0), (2500.0, 10.0, 20.0)]
    {
        let rate = |time: f64| if time % 60.0 < seconds { requests / seconds } else { 0.0 };
        let name = format!("{requests} in {seconds} s");
        assert_kept(
            &name,
            five_workers(deadline, 130.0),
            &[Caller::random(rate, work(0.05))],
            |all| all,
        );
    }
}

#[test]
fn a_batch_beside_a_caller_that_hangs_up_early() {
    let batch = Caller::random(|time| if time < 2.0 { 1000.0 } else { 0.0 }, work(0.05));
    let hasty =
        Caller::random(|_| 20.0, |time, random| Job { hangs_up: 1.0, ..work(0.05)(time, random) });
    assert_kept("a batch and a hasty caller", five_workers(30.0, 30.0), &[batch, hasty], |all| {
        all.of(0)
    });
}

#[test]
fn a_batch_beside_requests_that_fail_at_once() {
    let batch = Caller::random(|time| if time < 10.0 { 200.0 } else { 0.0 }, work(0.05));
    let failing = Caller::random(|_| 40.0, |_, _| Job { status: 429, ..Job::unqueued(0.001) });
    assert_kept("a batch and quick errors", five_workers(30.0, 30.0), &[batch, failing], |all| all);
}

#[test]
fn a_health_check_beside_an_overloaded_route() {
    for (rate, latency, load) in [(0.5, 0.003, 3.0), (0.1, 0.003, 10.0), (5.0, 0.03, 1.5)] {
        let callers = [
            Caller::random(
                |_| rate,
                |_, random| Job::unqueued(latency * random.random_range(0.5..1.5)).at("/health"),
            ),
            Caller::random(|time| ramp(time, 0.001, 50.0, 100.0 * load), work(0.05)),
        ];
        let name = format!("{rate} checks a second of {latency} s at {load}x");
        assert_kept(&name, five_workers(2.0, 40.0), &callers, |all| all.of(0));
    }
}

#[test]
fn a_healthy_tenant_beside_one_that_has_filled_its_own_pool() {
    for (flood, pool, healthy, latency) in [
        (100.0, 5.0, 10.0, 0.02),
        (100.0, 5.0, 2.0, 0.05),
        (200.0, 50.0, 10.0, 0.02),
        (100.0, 20.0, 50.0, 0.1),
    ] {
        for (cancels, start) in [(false, 5.0), (true, 5.0), (false, 0.0)] {
            let callers = [
                Caller::random(
                    |_| healthy,
                    |_, random| Job::unqueued(exponential(random, latency)).at("/t/2002/q"),
                ),
                Caller::random(
                    |time| if time < start { pool / 4.0 } else { flood },
                    |_, random| Job::queued(exponential(random, 1.0 / pool)).at("/t/1001/q"),
                ),
            ];
            let setup = Setup { workers: 1, cancels, ..five_workers(2.0, 45.0) };
            let name = format!("{flood} on {pool} from {start} beside {healthy}, {cancels}");
            assert_kept(&name, setup, &callers, |all| troubled(all.of(0)));
        }
    }
}

#[test]
fn a_caller_whose_requests_stall_and_who_hangs_up() {
    for (stalled, hangs_up, healthy, latency) in [
        (200.0, 1.0, 5.0, 0.02),
        (200.0, 0.2, 5.0, 0.5),
        (500.0, 1.0, 1.0, 0.05),
        (30.0, 1.9, 50.0, 0.2),
    ] {
        let callers = [
            Caller::random(|_| healthy, |_, random| Job::unqueued(exponential(random, latency))),
            Caller::random(
                |_| stalled,
                |time, random| {
                    let work = if time < 5.0 { exponential(random, latency) } else { 999.0 };
                    Job { hangs_up, ..Job::unqueued(work) }
                },
            ),
        ];
        let name = format!("{stalled} hang up after {hangs_up} s beside {healthy}");
        assert_kept(&name, five_workers(2.0, 45.0), &callers, |all| troubled(all.of(0)));
    }
}

#[test]
fn quick_requests_beside_slow_uploads() {
    for (uploads, slow, seconds, quick) in [
        (200.0, 1.9, 0.001, 10.0),
        (200.0, 1.9, 5.0, 10.0),
        (50.0, 2.1, 2.0, 1.0),
        (200.0, 1.5, 20.0, 100.0),
    ] {
        let callers = [
            Caller::random(|_| quick, |_, random| Job::unqueued(exponential(random, 0.01))),
            Caller::random(
                |_| uploads,
                |time, random| {
                    Job::unqueued(ramp(time, seconds, 0.05, slow) * random.random_range(0.95..1.05))
                },
            ),
        ];
        let name = format!("{uploads} uploads go to {slow} s in {seconds} s beside {quick}");
        assert_kept(&name, five_workers(2.0, 45.0), &callers, |all| troubled(all.of(0)));
    }
}

#[test]
fn slow_requests_from_a_cold_start() {
    let spreads: [fn(&mut Random) -> f64; 3] = [
        |random| random.random_range(0.9..1.1),
        |random| random.random_range(0.2..1.8),
        |random| exponential(random, 1.0),
    ];
    for (index, spread) in spreads.into_iter().enumerate() {
        for (rate, mean, deadline) in [(30.0, 10.0, 120.0), (200.0, 1.0, 2.0)] {
            let callers =
                [Caller::random(|_| rate, |_, random| Job::unqueued(mean * spread(random)))];
            let name = format!("{rate} a second of {mean} s, spread {index}");
            assert_kept(&name, five_workers(deadline, 60.0), &callers, |all| all);
        }
    }
}

#[test]
fn long_polls_on_an_idle_server() {
    for (clients, longest, events) in [(1000, 25.0, 10.0), (1000, 25.0, 100.0), (200, 5.0, 2.0)] {
        let poll = |_, random: &mut Random| Job::unqueued(exponential(random, events).min(longest));
        let callers = [Caller::looping(clients, usize::MAX, poll)];
        let name = format!("{clients} polls of up to {longest} s, an event in {events} s");
        assert_kept(&name, five_workers(longest + 5.0, 120.0), &callers, |all| all);
    }
}
