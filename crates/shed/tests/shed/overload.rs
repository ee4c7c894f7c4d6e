//! Servers that are offered more than they can serve. With no layer, each of them serves almost
//! nothing in time.

use rand::RngExt;

use crate::model::{Answers, Caller, Job, Random, Setup, exponential, run, run_callers, variants};

pub fn random_work(mean: f64) -> impl Fn(f64, &mut Random) -> Job {
    move |_, random| Job::queued(exponential(random, mean))
}

#[track_caller]
fn assert_goodput(answers: &Answers, setup: Setup, from: f64, least: f64) {
    let goodput = answers.goodput(setup.workers, from, setup.seconds);
    assert!(goodput >= least, "goodput {goodput:.3} with {setup:?}");
}

#[test]
fn with_no_layer_the_modelled_server_serves_nothing_in_time() {
    let setup = Setup { seconds: 6.0, ..Setup::default() };
    let answers = run(setup, false, |_| 1000.0, random_work(0.02));
    assert_eq!(answers.between(3.0, 6.0).successes(), 0.0);
}

#[test]
fn a_modelled_server_that_drops_abandoned_work_serves_its_capacity_and_no_more() {
    let setup = Setup { workers: 1, cancels: true, deadline: 0.5, ..Setup::default() };
    let answers = run(setup, false, |_| 1000.0, random_work(0.004)).between(2.0, 18.0);
    // Exponential work has no memory, so giving up on a job neither wastes time nor saves any.
    let share = answers.successes() / (250.0 * 16.0);
    assert!((0.95..1.05).contains(&share), "{share}");
}

#[test]
fn at_four_times_capacity_from_a_cold_start_answers_are_quick_and_critical_ones_succeed() {
    for seed in 0..5 {
        let setup = Setup { seconds: 13.0, seed, ..Setup::default() };
        let answers = run(
            setup,
            true,
            |_| 2000.0,
            |_, random| {
                let priority = if random.random_bool(0.1) { "critical" } else { "normal" };
                Job::queued(exponential(random, 0.02)).header("x-request-priority", priority)
            },
        );
        assert_goodput(&answers, setup, 8.0, 0.95);
        let settled = answers.between(8.0, 13.0);
        assert!(settled.p99() < 0.2, "p99 {} with seed {seed}", settled.p99());
        let critical = settled.only(|answer| answer.job.headers[0].1 == "critical");
        assert!(critical.success_rate() >= 0.99, "seed {seed}");
    }
}

#[test]
fn goodput_holds_across_capacities_latencies_loads_and_deadlines() {
    let cases = [
        // Workers, mean work, load as a multiple of capacity, deadline, seconds.
        (10, 0.04, 1.2, 2.0, 30.0),
        (1, 0.005, 4.0, 2.0, 14.0),
        (2, 0.1, 4.0, 2.0, 80.0),
        (4, 0.05, 10.0, 2.0, 30.0),
        (60, 0.2, 2.0, 5.0, 24.0),
        (5, 0.02, 3.0, 10.0, 26.0),
        (5, 0.02, 3.0, 0.2, 16.0),
    ];
    for (seed, (workers, work, load, deadline, seconds)) in (0..).zip(cases) {
        let setup = Setup { workers, deadline, seconds, seed, ..Setup::default() };
        let answers = run(setup, true, |_| load * workers as f64 / work, random_work(work));
        assert_goodput(&answers, setup, seconds / 2.0, 0.93);
    }
}

#[test]
fn callers_that_hang_up_without_sending_a_deadline_are_served_too() {
    for seed in 0..3 {
        let setup = Setup { workers: 5, deadline: 1.0, seconds: 14.0, seed, ..Setup::default() };
        let setup = Setup { sends_deadline: false, ..setup };
        assert_goodput(&run(setup, true, |_| 800.0, random_work(0.02)), setup, 7.0, 0.9);
    }
}

#[test]
fn a_buried_server_reopens_with_no_more_requests_than_a_short_deadline_allows() {
    for seed in 0..8 {
        let setup = Setup { workers: 5, deadline: 0.2, seconds: 16.0, seed, ..Setup::default() };
        let setup = Setup { sends_deadline: false, ..setup };
        assert_goodput(&run(setup, true, |_| 750.0, random_work(0.02)), setup, 8.0, 0.93);
    }
}

#[test]
fn a_server_that_slows_down_when_crowded_is_kept_near_its_best() {
    let setup = Setup { contention: 0.01, ..Setup::default() };
    assert_goodput(&run(setup, true, |_| 750.0, |_, _| Job::queued(0.04)), setup, 10.0, 0.93);
}

#[test]
fn a_sudden_overload_is_stopped_before_it_buries_a_server_that_slows_down_steeply() {
    for seed in 0..5 {
        let setup = Setup { workers: 5, contention: 0.02, seconds: 26.0, seed, ..Setup::default() };
        let rate = |time| if time < 2.0 { 50.0 } else { 300.0 };
        assert_goodput(&run(setup, true, rate, random_work(0.05)), setup, 10.0, 0.85);
    }
}

#[test]
fn a_slight_overload_costs_almost_nothing_while_the_limit_is_found() {
    for seed in 0..5 {
        let setup = Setup { workers: 5, seconds: 26.0, seed, ..Setup::default() };
        let rate = |time| if time < 2.0 { 50.0 } else { 120.0 };
        assert_goodput(&run(setup, true, rate, random_work(0.05)), setup, 4.0, 0.95);
    }
}

#[test]
fn a_server_that_shares_its_time_among_all_requests_is_protected_too() {
    for (seed, load) in (0..).zip([1.3, 2.0, 4.0, 4.0]) {
        let setup = Setup { time_sharing: true, contention: 0.002, seed, ..Setup::default() };
        let rate = |time| 250.0 * if time < 2.0 { 0.6 } else { load };
        assert_goodput(&run(setup, true, rate, random_work(0.04)), setup, 10.0, 0.9);
    }
}

#[test]
fn a_server_that_shares_its_time_and_slows_down_with_its_crowd_is_protected() {
    for (contention, routes) in [(0.02, 1), (0.005, 12)] {
        let setup = Setup { time_sharing: true, contention, seconds: 24.0, ..Setup::default() };
        let job = |time, random: &mut Random| {
            let route = char::from(b'g' + random.random_range(0..routes));
            random_work(0.04)(time, random).at(format!("/{route}"))
        };
        let rate = |time| if time < 5.0 { 150.0 } else { 450.0 };
        assert_goodput(&run(setup, true, rate, job), setup, 14.0, 0.7);
    }
}

#[test]
fn fast_and_slow_requests_that_share_workers_keep_them_busy() {
    for (seed, slow_path) in [(0, "/report"), (1, "/work")] {
        let setup = Setup { seconds: 24.0, seed, ..Setup::default() };
        let job = |_, random: &mut Random| match random.random_bool(0.1) {
            true => Job::queued(0.3).at(slow_path),
            false => Job::queued(0.004),
        };
        assert_goodput(&run(setup, true, |_| 800.0, job), setup, 12.0, 0.9);
    }
}

#[test]
fn a_slow_route_that_shows_the_queue_late_does_not_spoil_the_trial() {
    for seed in 0..12 {
        let setup = Setup { workers: 5, seconds: 20.0, seed, ..Setup::default() };
        let job = |_, random: &mut Random| match random.random_bool(0.1) {
            true => Job::queued(0.3).at("/report"),
            false => Job::queued(0.02),
        };
        let answers = run(setup, true, |time| if time < 2.0 { 50.0 } else { 312.0 }, job);
        assert_goodput(&answers, setup, 10.0, 0.93);
    }
}

#[test]
fn cache_hits_that_begin_during_an_overload_do_not_raise_the_limit() {
    for seed in 0..3 {
        let setup = Setup { workers: 5, deadline: 1.0, seconds: 30.0, seed, ..Setup::default() };
        let job = |time, random: &mut Random| match time > 12.0 && random.random_bool(0.2) {
            true => Job::unqueued(0.001),
            false => random_work(0.02)(time, random),
        };
        let answers = run(setup, true, |time| if time < 5.0 { 125.0 } else { 625.0 }, job);
        assert_goodput(&answers, setup, 15.0, 0.93);
    }
}

#[test]
fn a_server_that_shares_its_time_is_protected_from_a_load_that_rises_gradually() {
    for (seed, slope) in (0..).zip([0.1, 0.33]) {
        let setup = Setup { workers: 4, time_sharing: true, seconds: 30.0, ..Setup::default() };
        let setup = Setup { seed, ..setup };
        let rate = |time: f64| 200.0 * (0.5 + (time - 4.0).max(0.0) * slope).min(3.0);
        assert_goodput(&run(setup, true, rate, random_work(0.02)), setup, 20.0, 0.9);
    }
}

#[test]
fn routes_that_do_not_share_the_queue_lose_nothing() {
    for seed in 0..3 {
        let setup = Setup { workers: 5, seconds: 15.0, seed, ..Setup::default() };
        let job = |_, random: &mut Random| match random.random_range(0..10) {
            0 => Job::unqueued(1.5).at("/poll"),
            1 => Job::unqueued(0.0).at("/health"),
            2 => Job::unqueued(exponential(random, 0.005)).at("/cached"),
            _ => Job::queued(exponential(random, 0.02)),
        };
        let answers = run(setup, true, |_| 1000.0, job);
        assert_goodput(&answers, setup, 9.0, 0.93);
        assert_eq!(answers.only(|one| !one.job.needs_worker).success_rate(), 1.0, "seed {seed}");
    }
}

#[test]
fn a_rare_route_that_is_always_slow_does_not_stay_under_the_limit() {
    for seed in 0..3 {
        let setup = Setup { workers: 5, seconds: 30.0, seed, ..Setup::default() };
        let job = |_, random: &mut Random| match random.random_bool(0.003) {
            true => Job::unqueued(1.2).at("/export"),
            false => Job::queued(exponential(random, 0.02)),
        };
        let answers = run(setup, true, |time| if time < 3.0 { 150.0 } else { 700.0 }, job);
        let exports = answers.between(15.0, 30.0).only(|one| !one.job.needs_worker);
        assert_eq!(exports.success_rate(), 1.0, "seed {seed}");
    }
}

#[test]
fn paths_that_hold_names_do_not_hide_the_overload() {
    for letters in [2, 8] {
        let setup = Setup { seconds: 24.0, ..Setup::default() };
        let job = |_, random: &mut Random| {
            let name: String = (0..letters).map(|_| random.random_range('a'..='p')).collect();
            Job::queued(exponential(random, 0.02)).at(format!("/users/{name}"))
        };
        assert_goodput(&run(setup, true, |_| 1200.0, job), setup, 8.0, 0.93);
    }
}

#[test]
fn the_limit_follows_capacity_down_and_everything_succeeds_once_it_returns() {
    for seed in 0..3 {
        let setup = Setup { seconds: 35.0, seed, ..Setup::default() };
        let job = |time, random: &mut Random| {
            Job::queued(exponential(random, if (3.0..25.0).contains(&time) { 0.08 } else { 0.02 }))
        };
        let answers = run(setup, true, |_| 400.0, job);
        assert_goodput(&answers, Setup { seconds: 25.0, ..setup }, 12.0, 0.93);
        assert!(answers.between(30.0, 35.0).success_rate() >= 0.99, "seed {seed}");
    }
}

#[test]
fn the_limit_follows_a_change_of_speed_in_the_middle_of_an_overload() {
    for (before, after) in [(0.02, 0.06), (0.06, 0.02)] {
        let setup = Setup { workers: 5, seconds: 24.0, ..Setup::default() };
        let job = |time, random: &mut Random| {
            Job::queued(exponential(random, if time < 12.0 { before } else { after }))
        };
        assert_goodput(&run(setup, true, |_| 500.0, job), setup, 16.0, 0.93);
    }
}

#[test]
fn the_limit_rises_when_a_dependency_slows_down_during_an_overload() {
    for (seed, onset) in (0..4).flat_map(|seed| [(seed, 0.001), (seed, 10.0)]) {
        let (cancels, sends_deadline) = (seed >= 2, seed % 2 == 0);
        let setup =
            Setup { workers: 5, seconds: 60.0, cancels, sends_deadline, seed, ..Setup::default() };
        let rate = |time| match time {
            ..3.0 => 50.0,
            ..20.0 => 300.0,
            _ => 80.0,
        };
        let job = |time: f64, random: &mut Random| Job {
            then_waits: 0.6 * ((time - 15.0) / onset).clamp(0.0, 1.0),
            ..Job::queued(exponential(random, 0.05))
        };
        let served = run(setup, true, rate, job).between(20.0, 60.0).success_rate();
        // The workers could serve them all. A limit that does not rise serves half at most.
        assert!(served >= 0.9, "{served} after {onset} s with {setup:?}");
    }
}

#[test]
fn at_twice_capacity_requests_of_four_calls_succeed_whole_if_they_share_a_cohort() {
    let success_rate = |seed, shares_cohort: bool| {
        let job = |_, random: &mut Random| {
            let cohort = random.random_range(0..128).to_string();
            let job = Job { calls: 4, ..Job::queued(exponential(random, 0.02)) };
            job.header("x-request-cohort", if shares_cohort { &cohort } else { "" })
        };
        let setup = Setup { seconds: 14.0, seed, ..Setup::default() };
        run(setup, true, |_| 250.0, job).between(6.0, 14.0).success_rate()
    };
    for seed in 0..3 {
        assert!(success_rate(seed, true) >= 0.44, "seed {seed}");
    }
    assert!(success_rate(0, false) < 0.12);
}

/// Five workers that serve 100 a second.
fn five_workers(seconds: f64) -> impl Iterator<Item = Setup> {
    let setup = Setup { workers: 5, seconds, ..Setup::default() };
    variants().map(move |(seed, sends_deadline)| Setup { seed, sends_deadline, ..setup })
}

/// Three times the capacity of [`five_workers`], after five calm seconds.
pub fn overload(time: f64) -> f64 {
    if time < 5.0 { 50.0 } else { 300.0 }
}

#[test]
fn requests_that_hang_do_not_use_up_the_limit() {
    for setup in five_workers(60.0) {
        let job = |time, random: &mut Random| Job {
            then_waits: if random.random_bool(0.05) { 999.0 } else { 0.0 },
            ..random_work(0.05)(time, random)
        };
        let setup = Setup { deadline: 10.0, ..setup };
        assert_goodput(&run(setup, true, overload, job), setup, 10.0, 0.93 * 0.95);
    }
}

#[test]
fn a_full_queue_counts_as_overload() {
    for setup in five_workers(30.0) {
        let setup = Setup { max_queue: 50, ..setup };
        let answers = run(setup, true, overload, random_work(0.05));
        assert_goodput(&answers, setup, 10.0, 0.95);
        let p99 = answers.between(15.0, 30.0).p99();
        assert!(p99 < 0.4, "p99 {p99} with {setup:?}");
    }
}

#[test]
fn a_second_route_that_slows_down_with_no_queue_is_told_apart() {
    for (from, rise, more) in [(5.0, 3.0, 0.8), (20.0, 10.0, 1.0)] {
        for setup in five_workers(45.0) {
            let slowing = |time: f64, random: &mut Random| {
                let latency = 0.05 + more * ((time - from) / rise).clamp(0.0, 1.0);
                Job::unqueued(latency * random.random_range(0.8..1.2)).at("/other")
            };
            let callers =
                [Caller::random(overload, random_work(0.05)), Caller::random(|_| 50.0, slowing)];
            let answers = run_callers(setup, true, &callers);
            assert_goodput(&answers, setup, 10.0, 0.93);
            let kept = answers.of(1).success_rate();
            println!("a second route that slows from {from} s: {kept:.3}");
            // One that slows just as the overload begins falls short: it is limited until it differs.
            assert!(
                kept >= if from > 5.0 { 0.97 } else { 0.85 },
                "{kept} from {from} s with {setup:?}"
            );
        }
    }
}

#[test]
fn a_second_route_that_floods_the_same_workers_is_limited_too() {
    for (first_goes_on, second) in [(300.0, 60.0), (300.0, 300.0), (30.0, 300.0)] {
        for setup in five_workers(50.0) {
            let first = |time| if time < 25.0 { overload(time) } else { first_goes_on };
            let job = |time, random: &mut Random| random_work(0.05)(time, random).at("/other");
            let callers = [
                Caller::random(first, random_work(0.05)),
                Caller::random(|time| if time < 25.0 { 10.0 } else { second }, job),
            ];
            assert_goodput(&run_callers(setup, true, &callers), setup, 25.0, 0.93);
        }
    }
}

#[test]
fn a_health_check_is_told_apart_from_paths_that_hold_names() {
    for letters in [3, 8] {
        for setup in five_workers(40.0) {
            let named = |time, random: &mut Random| {
                let name: String = (0..letters).map(|_| random.random_range('a'..='o')).collect();
                random_work(0.05)(time, random).at(format!("/api/{name}"))
            };
            let check = |_, _: &mut Random| Job::unqueued(0.003).at("/api/health");
            let callers = [
                Caller::random(|time| overload(time - 10.0), named),
                Caller::random(|time| if time < 3.0 { 0.0 } else { 0.5 }, check),
            ];
            let answers = run_callers(setup, true, &callers);
            assert_goodput(&answers, setup, 20.0, 0.93);
            assert_eq!(answers.of(1).success_rate(), 1.0, "{letters} letters with {setup:?}");
        }
    }
}
