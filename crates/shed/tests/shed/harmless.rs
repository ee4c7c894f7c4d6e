//! Workloads that are not overload. The layer must cost them nothing.

use std::cell::Cell;

use rand::RngExt;

use crate::model::{Job, Random, Setup, exponential, run};

/// Checks that there are at least 99.5% as many successes as with no layer.
#[track_caller]
fn assert_harmless(setup: Setup, rate: impl Fn(f64) -> f64, job: impl Fn(f64, &mut Random) -> Job) {
    for seed in 0..2 {
        let setup = Setup { seed, ..setup };
        let [with, without] = [true, false].map(|shed| run(setup, shed, &rate, &job).successes());
        assert!(without > 0.0 && with >= 0.995 * without, "{with} of {without} with {setup:?}");
    }
}

fn seconds(seconds: f64) -> Setup {
    Setup { seconds, ..Setup::default() }
}

#[test]
fn latency_that_steps_up_with_no_queue() {
    let spreads: [fn(&mut Random) -> f64; 3] =
        [|_| 1.0, |random| random.random_range(0.8..1.2), |random| exponential(random, 1.0)];
    for (step, spread) in [0.5, 1.6].into_iter().flat_map(|step| spreads.map(|one| (step, one))) {
        let latency = |time| if time < 2.0 { 0.02 } else { step };
        let job = |time, random: &mut Random| Job::unqueued(latency(time) * spread(random));
        assert_harmless(seconds(12.0), |_| 200.0, job);
    }
}

#[test]
fn latency_that_steps_up_twice_or_rises_gradually_with_no_queue() {
    let steps = |time: f64| [0.02, 0.5, 1.0, 1.0][time as usize / 4];
    assert_harmless(seconds(15.0), |_| 200.0, |time, _| Job::unqueued(steps(time)));
    assert_harmless(seconds(15.0), |_| 200.0, |time, _| Job::unqueued(0.02 + time * 0.05));
}

#[test]
fn latency_that_swells_to_half_the_deadline_and_falls_again_with_no_queue() {
    for (period, rate) in [(6.0, 300.0), (8.0, 100.0)] {
        let swell =
            |time: f64| ((time - 2.0).max(0.0) / period * std::f64::consts::PI).sin().powi(2);
        let job = |time, random: &mut Random| {
            Job::unqueued((0.02 + swell(time)) * random.random_range(0.8..1.2))
        };
        assert_harmless(seconds(18.0), |_| rate, job);
    }
}

#[test]
fn latency_that_climbs_quickly_to_half_the_deadline_with_no_queue() {
    for slope in [0.1, 0.3] {
        let job = |time: f64, _: &mut Random| {
            Job::unqueued((0.02 + (time - 2.0).max(0.0) * slope).min(1.0))
        };
        assert_harmless(seconds(14.0), |_| 200.0, job);
    }
}

#[test]
fn latency_that_climbs_to_near_the_deadline_costs_less_than_two_deadlines_of_requests() {
    for seed in 0..3 {
        let job = |time: f64, _: &mut Random| {
            Job::unqueued((0.02 + (time - 2.0).max(0.0) * 0.2).min(1.7))
        };
        let answers = run(Setup { seed, ..seconds(25.0) }, true, |_| 200.0, job);
        let lost = answers.only(|answer| !answer.succeeded);
        assert!(lost.count() < 2.0 * 2.0 * 200.0, "{} with seed {seed}", lost.count());
        assert_eq!(answers.between(16.0, 25.0).success_rate(), 1.0, "seed {seed}");
    }
}

#[test]
fn a_mix_of_very_fast_and_very_slow_requests() {
    for slow_path in ["/report", "/work"] {
        let job = |_, random: &mut Random| match random.random_bool(0.1) {
            true => Job::unqueued(1.5).at(slow_path),
            false => Job::unqueued(0.002),
        };
        assert_harmless(seconds(12.0), |_| 400.0, job);
    }
}

#[test]
fn a_burst_that_the_server_can_work_off_before_the_deadline() {
    for burst in [3000.0, 4600.0] {
        let rate = |time| if (2.0..3.0).contains(&time) { burst } else { 100.0 };
        let job = |_, random: &mut Random| Job::queued(exponential(random, 0.02));
        assert_harmless(Setup { deadline: 10.0, ..seconds(14.0) }, rate, job);
    }
}

#[test]
fn five_hundred_requests_at_once_again_and_again() {
    for work in [Job::unqueued(0.2), Job::queued(0.02)] {
        let burst = Job { calls: 500, ..work };
        let next_burst = Cell::new(0.0);
        let job = |time, _: &mut Random| {
            if time < next_burst.get() {
                return Job { calls: 1, ..burst.clone() };
            }
            next_burst.set(time + 1.5);
            burst.clone()
        };
        assert_eq!(run(seconds(10.0), true, |_| 20.0, job).success_rate(), 1.0);
    }
}

#[test]
fn a_busy_server_that_keeps_up() {
    let job = |_, random: &mut Random| Job::queued(exponential(random, 0.02));
    assert_harmless(seconds(15.0), |_| 425.0, job);
}

#[test]
fn two_shards_of_three_that_hang() {
    let job = |_, random: &mut Random| Job::unqueued([0.02, 99.0, 99.0][random.random_range(0..3)]);
    assert_harmless(Setup { deadline: 1.0, ..seconds(10.0) }, |_| 300.0, job);
}

#[test]
fn an_outage_in_which_every_request_hangs_from_one_probe_after_its_end() {
    let job =
        |time, _: &mut Random| Job::unqueued(if (2.0..10.0).contains(&time) { 99.0 } else { 0.02 });
    for seed in 0..3 {
        let answers = run(Setup { seed, ..seconds(15.0) }, true, |_| 200.0, job);
        assert_eq!(answers.between(10.12, 15.0).success_rate(), 1.0, "seed {seed}");
    }
}

#[test]
fn latency_that_rises_a_little_beside_many_requests_that_hang() {
    for (deadline, sends_deadline) in [(2.0, true), (60.0, false)] {
        let job = |time: f64, random: &mut Random| match random.random_bool(0.5) {
            true => Job::unqueued(999.0),
            false => Job::unqueued(
                (0.02 + (time - 12.0).max(0.0) * 0.2).min(0.3) * random.random_range(0.3..1.7),
            ),
        };
        let setup = Setup { deadline, sends_deadline, ..seconds(30.0) };
        let [with, without] =
            [true, false].map(|shed| run(setup, shed, |_| 200.0, job).successes());
        assert!(with >= 0.95 * without, "{with} of {without} with {setup:?}");
    }
}

#[test]
fn a_surge_on_a_route_that_is_always_slow() {
    let job =
        |time, random: &mut Random| match random.random_bool(if time < 5.0 { 0.1 } else { 0.9 }) {
            true => Job::unqueued(1.5).at("/report"),
            false => Job::unqueued(exponential(random, 0.01)),
        };
    assert_harmless(seconds(15.0), |time| if time < 5.0 { 100.0 } else { 600.0 }, job);
}
