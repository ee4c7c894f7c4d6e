//! Servers whose work, load or mix of routes changes under a limit.
//!
//! Each test fails without one rule of the layer. A test that names a seed needs that seed to show it.

use rand::RngExt;

use crate::model::{Answers, Caller, Job, Random, Setup, exponential, run, run_callers};
use crate::overload::{overload, random_work};

#[track_caller]
fn assert_successes(answers: Answers, least: f64) {
    assert!(answers.successes() >= least, "{} successes", answers.successes());
}

/// A spike fills a busy server, and much later its dependency becomes slow.
pub fn spike_and_then_slow_dependency(setup: Setup, shed: bool, rate: f64, waits: f64) -> Answers {
    let job = |time, random: &mut Random| {
        let then_waits = if time < 30.0 { 0.0 } else { waits };
        Job { then_waits, ..Job::queued(exponential(random, 0.05)) }
    };
    let rate = |time| if (5.0..6.0).contains(&time) { 500.0 } else { rate };
    run(Setup { seconds: 45.0, ..setup }, shed, rate, job)
}

#[test]
fn a_busy_server_has_lost_its_limit_before_a_dependency_slows() {
    let setup = Setup { seed: 4, ..Setup::default() };
    assert_successes(spike_and_then_slow_dependency(setup, true, 176.0, 1.6), 8000.0);
}

#[test]
fn a_failed_trial_does_not_bury_a_busy_server_under_the_requests_that_it_held() {
    for seed in 5..8 {
        let setup = Setup { seed, is_fair: true, ..Setup::default() };
        let [with, without] =
            [true, false].map(|shed| spike_and_then_slow_dependency(setup, shed, 180.0, 1.3));
        assert_successes(with, 0.95 * without.successes());
    }
}

#[test]
fn an_overloaded_route_with_a_few_long_waits_keeps_its_limit() {
    let setup = Setup { workers: 5, seconds: 40.0, ..Setup::default() };
    let job = |_, random: &mut Random| {
        let then_waits = if random.random_bool(0.1) { 1.5 } else { 0.0 };
        Job { then_waits, ..Job::queued(exponential(random, 0.05)) }
    };
    assert_successes(run(setup, true, overload, job), 3000.0);
}

#[test]
fn hung_requests_do_not_widen_the_limit() {
    let setup = Setup { workers: 5, contention: 0.01, deadline: 10.0, ..Setup::default() };
    let job = |_, random: &mut Random| {
        if random.random_bool(0.05) {
            Job::unqueued(999.0)
        } else {
            Job::queued(exponential(random, 0.05))
        }
    };
    assert_successes(run(Setup { seconds: 60.0, seed: 27, ..setup }, true, overload, job), 5000.0);
}

#[test]
fn the_limit_leaves_room_for_a_dependency_that_slowly_gets_slower() {
    let setup = Setup { workers: 5, seconds: 60.0, seed: 4, ..Setup::default() };
    let job = |time: f64, random: &mut Random| {
        let work = if time < 5.0 { 0.01 } else { 0.05 } * random.random_range(0.8..1.2);
        Job { then_waits: 0.15 * (1.0 + time / 60.0), ..Job::queued(work) }
    };
    assert_successes(run(setup, true, |_| 200.0, job), 6230.0);
}

#[test]
fn a_wide_server_whose_work_slows_keeps_a_raise_that_gains_a_little() {
    let setup = Setup { workers: 30, is_fair: true, seconds: 60.0, seed: 5, ..Setup::default() };
    let job = |time, random: &mut Random| {
        Job::queued(exponential(random, if time < 5.0 { 0.04 } else { 0.2 }))
    };
    assert_successes(run(setup, true, |_| 300.0, job), 8500.0);
}

#[test]
fn the_limit_follows_a_mix_that_drifts_to_a_slower_route() {
    let setup = Setup { workers: 4, time_sharing: true, seconds: 50.0, ..Setup::default() };
    let job = |time: f64, random: &mut Random| {
        let share = if time < 8.0 { 0.5 } else { ((time - 15.0) / 25.0).clamp(0.1, 0.9) };
        let (path, then_waits) =
            if random.random_bool(share) { ("/b", 0.1) } else { ("/work", 0.0) };
        Job { then_waits, ..Job::queued(exponential(random, 0.02)).at(path) }
    };
    assert_successes(run(setup, true, |time| if time < 8.0 { 100.0 } else { 450.0 }, job), 8800.0);
}

#[test]
fn bursts_with_short_pauses_keep_their_backlog() {
    let setup = Setup { workers: 5, seconds: 90.0, ..Setup::default() };
    let rate = |time: f64| if time % 8.0 > 2.0 { 250.0 } else { 20.0 };
    assert_successes(run(setup, true, rate, random_work(0.05)), 8200.0);
}

#[test]
fn a_slow_route_that_gets_more_requests_is_protected_when_no_deadline_is_sent() {
    let setup = Setup { workers: 20, deadline: 8.0, seconds: 60.0, ..Setup::default() };
    let job = |_, random: &mut Random| Job::queued(random.random_range(0.63..0.77));
    let rate = |time| if time < 20.0 { 18.0 } else { 40.0 };
    assert_successes(run(Setup { sends_deadline: false, ..setup }, true, rate, job), 1550.0);
}

#[test]
fn a_pool_that_keeps_slowing_down_does_not_take_over_the_limit_of_another() {
    let flapping = |time: f64, random: &mut Random| {
        let work = if time > 20.0 && time % 10.0 < 4.0 { 0.3 } else { 0.05 };
        Job::queued(work * random.random_range(0.9..1.1))
    };
    let steady = |_, random: &mut Random| Job {
        pool: 1,
        ..Job::queued(random.random_range(0.09..0.11)).at("/other")
    };
    let callers = [
        Caller::random(|time| if time < 10.0 { 100.0 } else { 260.0 }, flapping),
        Caller::random(|time| if time < 15.0 { 40.0 } else { 130.0 }, steady),
    ];
    for seed in 0..3 {
        let answers =
            run_callers(Setup { seconds: 60.0, seed, ..Setup::default() }, true, &callers);
        assert_successes(answers.of(1), 4900.0);
    }
}
