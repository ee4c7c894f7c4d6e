//! Patient calls against a dependency that fails a part of its requests.

use stormbreak::DependencyBuilder;
use stormbreak_workloads::server::{flaky, healthy};
use stormbreak_workloads::{Arrivals, Attempt, Loop, Record, Reply, Rng, Server, Workload};

/// Is healthy for five seconds, and then fails `share` of the attempts.
fn turning_flaky(share: f64, latency: f64) -> impl Server {
    let (mut before, mut after) = (healthy(latency), flaky(share, latency));
    move |attempt: Attempt, rng: &mut Rng| -> Reply {
        if attempt.at < 5.0 { before(attempt, rng) } else { after(attempt, rng) }
    }
}

fn busiest_ten_seconds(record: &Record, from: usize) -> f64 {
    let starts = (from..record.attempts_each_second().len()).map(|second| second as f64);
    starts.map(|from| record.attempts_in(from..from + 10.0)).fold(0.0, f64::max)
}

/// Checks the successes, and the load from a given second on, against a bare client's.
fn check(workloads: impl IntoIterator<Item = (String, Workload, usize)>) {
    let mut misses = Vec::new();
    for (name, workload, from) in workloads {
        let (ours, bare) = (workload.protected_by(1, DependencyBuilder::patient), workload.bare(1));
        let load = busiest_ten_seconds(&ours, from) / busiest_ten_seconds(&bare, 0);
        let successes = ours.successes_in(..) / bare.successes_in(..);
        let seconds = ours.attempts_each_second().len();
        let figures =
            format!("{name}: {load:.2}x the load, {successes:.2}x the successes, in {seconds} s");
        println!("{figures}");
        if load > 1.15 || successes < 1.0 {
            misses.push(figures);
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

const FAULTS: [(f64, f64); 5] = [(0.2, 60.0), (0.5, 10.0), (0.5, 60.0), (0.9, 10.0), (0.9, 60.0)];

#[test]
fn independent_calls_add_no_more_than_the_budget() {
    let shapes = [(5.0, 0.05), (20.0, 0.02), (20.0, 1.0), (200.0, 0.02), (200.0, 0.5)];
    check(shapes.into_iter().flat_map(|(rate, latency)| {
        FAULTS.map(|(share, deadline)| {
            let arrivals = Arrivals::poisson(rate, if rate < 100.0 { 90.0 } else { 35.0 });
            let workload = Workload::new(arrivals, turning_flaky(share, latency));
            let name = format!("{rate} a second of {latency} s, {share} fail, deadline {deadline}");
            // When nine in ten begin to fail, that can pass for an outage. The calls that it has held then go together.
            (name, workload.deadline(deadline), if share < 0.9 { 0 } else { 25 })
        })
    }));
}

#[test]
fn loop_sends_no_faster_than_without_retries() {
    let shapes = [(1, 0.2, 0.0), (4, 0.2, 0.0), (64, 0.2, 0.0), (64, 0.02, 1.0), (200, 3.0, 0.0)];
    check(shapes.into_iter().flat_map(|(workers, latency, think)| {
        FAULTS.map(|(share, deadline)| {
            let jobs = Loop::new(workers, (200 * workers).min(4000)).think_time(think);
            let workload = Workload::of_loop(jobs, turning_flaky(share, latency));
            let name = format!(
                "{workers} workers of {latency} s and {think} s more, {share} fail, deadline {deadline}"
            );
            (name, workload.deadline(deadline), 0)
        })
    }));
}

#[test]
fn small_loop_finishes_every_job_although_the_dependency_keeps_going_down() {
    for (workers, (down, up)) in [1, 2, 4]
        .into_iter()
        .flat_map(|it| [(0.3, 0.3), (1.0, 1.0), (10.0, 1.0)].map(|flap| (it, flap)))
    {
        let flapping = move |attempt: Attempt, _: &mut Rng| {
            if attempt.at % (up + down) < up { Reply::ok(0.02) } else { Reply::UNAVAILABLE }
        };
        let workload = Workload::looped(workers, 400 * workers, flapping).deadline(60.0);
        for seed in 1..=3 {
            let record = workload.protected_by(seed, DependencyBuilder::patient);
            assert_eq!(
                record.successes_in(..),
                record.calls_in(..),
                "{workers} workers, down for {down} s"
            );
        }
    }
}

#[test]
fn bad_items_that_stop_a_small_loop_are_not_taken_for_an_outage() {
    let one_in_five = |attempt: Attempt, _: &mut Rng| {
        if attempt.shard < 0.2 { Reply::UNAVAILABLE } else { Reply::ok(0.02) }
    };
    let workload = Workload::looped(4, 1600, one_in_five).deadline(60.0);
    let record = workload.protected_by(1, DependencyBuilder::patient);
    assert_eq!(record.successes_in(..), workload.bare(1).successes_in(..));
    let attempts = record.attempts_in(..) / record.calls_in(..);
    assert!(attempts <= 3.0, "{attempts} attempts for each job");
}
