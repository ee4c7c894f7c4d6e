//! Callers that share one pool of workers, told apart by a key.

use crate::model::{Caller, Job, Random, Setup, exponential, run_callers, variants};

#[test]
fn a_tenant_that_floods_the_server_leaves_a_small_one_its_successes() {
    for (workers, mean) in [(5, 0.05), (10, 0.02), (1, 0.01)] {
        let (capacity, mut lowest) = (workers as f64 / mean, f64::MAX);
        for (seed, sends_deadline) in variants() {
            let work = |_, random: &mut Random| Job::queued(exponential(random, mean));
            let flood = |time| if time < 5.0 { capacity / 10.0 } else { 10.0 * capacity };
            let callers = [Caller::random(|_| capacity / 10.0, work), Caller::random(flood, work)];
            let seconds = if capacity > 100.0 { 15.0 } else { 35.0 };
            let setup =
                Setup { workers, seconds, seed, sends_deadline, is_fair: true, ..Setup::default() };
            let answers = run_callers(setup, true, &callers);
            let kept = answers.of(0).between(5.0, seconds).success_rate();
            assert!(kept >= 0.99, "{kept} with {setup:?}");
            assert!(answers.goodput(workers, 5.0, seconds) >= 0.9, "{setup:?}");
            lowest = kept.min(lowest);
        }
        println!("{workers} x {mean} s: {lowest:.3}");
    }
}

#[test]
fn a_tenant_whose_requests_are_costly_leaves_a_light_one_most_of_its_successes() {
    for (seed, sends_deadline) in variants() {
        let work = |mean| move |_, random: &mut Random| Job::queued(exponential(random, mean));
        let costly = Caller::random(|time| if time < 5.0 { 1.0 } else { 40.0 }, work(0.5));
        let setup = Setup { workers: 5, seconds: 60.0, is_fair: true, ..Setup::default() };
        let setup = Setup { seed, sends_deadline, ..setup };
        let answers = run_callers(setup, true, &[Caller::random(|_| 20.0, work(0.02)), costly]);
        let kept = answers.of(0).between(10.0, 60.0).success_rate();
        println!("beside a costly tenant: {kept:.3}");
        // This falls short of 0.99: the light requests wait behind costly ones during each raise.
        assert!(kept >= 0.9, "{kept} with {setup:?}");
    }
}

#[test]
fn tenants_that_are_over_their_share_get_equal_shares_and_priority_still_comes_first() {
    let work = |_, random: &mut Random| Job::queued(exponential(random, 0.02));
    let callers = [
        Caller::random(|_| 600.0, work),
        Caller::random(|_| 1600.0, work),
        Caller::random(
            |_| 20.0,
            |time, random| work(time, random).header("x-request-priority", "low"),
        ),
    ];
    let setup = Setup { is_fair: true, ..Setup::default() };
    let answers = run_callers(setup, true, &callers).between(8.0, 19.0);
    let ratio = answers.of(0).successes() / answers.of(1).successes();
    assert!((0.8..1.25).contains(&ratio), "{ratio}");
    assert_eq!(answers.of(2).successes(), 0.0);
}
