//! Workloads that have fewer successes with the layer than without it. The aim for each is 0.97 of them.
//! The bounds here only keep the losses from growing.

use std::f64::consts::TAU;

use rand::RngExt;

use crate::changes::spike_and_then_slow_dependency;
use crate::model::{Answers, Job, Random, Setup, exponential, run, variants};

fn lognormal(random: &mut Random, mean: f64, sigma: f64) -> f64 {
    let normal = exponential(random, 2.0).sqrt() * (TAU * random.random::<f64>()).cos();
    mean * (sigma * normal - sigma * sigma / 2.0).exp()
}

#[track_caller]
fn assert_keeps(least: f64, setup: Setup, workload: impl Fn(Setup, bool) -> Answers) {
    let [with, without] = [true, false].map(|shed| {
        let setups =
            variants().map(|(seed, sends_deadline)| Setup { seed, sends_deadline, ..setup });
        setups.map(|setup| workload(setup, shed).successes()).sum::<f64>()
    });
    println!("keeps {:.3}", with / without);
    assert!(with >= least * without, "{with} of {without}");
}

#[test]
fn a_server_that_drops_abandoned_work_whose_cost_varies_widely() {
    let setup =
        Setup { workers: 8, cancels: true, deadline: 1.0, seconds: 40.0, ..Setup::default() };
    let job = |_, random: &mut Random| Job::queued(lognormal(random, 0.04, 1.2));
    let rate = |time| if time < 5.0 { 100.0 } else { 300.0 };
    assert_keeps(0.8, setup, |setup, shed| run(setup, shed, rate, job));
}

#[test]
fn a_dependency_that_hangs_and_returns_slow_during_a_surge() {
    let job = |time, random: &mut Random| match time {
        ..6.0 => Job::unqueued(lognormal(random, 0.04, 0.7)),
        10.0..25.0 => Job::unqueued(999.0),
        _ => Job::unqueued(lognormal(random, 0.7, 0.7)),
    };
    let rate = |time| if time < 25.0 { 80.0 } else { 300.0 };
    let setup = Setup { seconds: 45.0, ..Setup::default() };
    assert_keeps(0.75, setup, |setup, shed| run(setup, shed, rate, job));
}

#[test]
fn a_busy_server_whose_dependency_slows_down() {
    let setup = Setup { is_fair: true, ..Setup::default() };
    assert_keeps(0.88, setup, |setup, shed| {
        spike_and_then_slow_dependency(setup, shed, 180.0, 1.3)
    });
}
