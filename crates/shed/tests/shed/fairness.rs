//! Callers that share one pool of workers, told apart by a key.

use crate::model::{Caller, Job, Random, Setup, exponential, run_callers, variants};

#[test]
fn a_tenant_that_floods_the_server_leaves_a_small_one_its_successes() {
    for (workers, mean) in [(5, 0.05), (10, 0.02), (1, 0.01)] {
        let (capacity, mut lowest) = (workers as f64 / mean, [f64::MAX; 2]);
        for (seed, sends_deadline) in variants() {
            let work = |_, random: &mut Random| Job::queued(exponential(random, mean));
            let flood = |time| if time < 5.0 { capacity / 10.0 } else { 10.0 * capacity };
            let callers = [Caller::random(|_| capacity / 10.0, work), Caller::random(flood, work)];
            let seconds = if capacity > 100.0 { 15.0 } else { 35.0 };
            let setup =
                Setup { workers, seconds, seed, sends_deadline, is_fair: true, ..Setup::default() };
            let answers = run_callers(setup, true, &callers);
            // The first requests of the flood fill the server before there is a sign of it.
            let [at_once, kept] =
                [5.0, 8.0].map(|from| answers.of(0).between(from, seconds).success_rate());
            assert!(at_once >= 0.93, "{at_once} with {setup:?}");
            assert!(kept >= 0.99, "{kept} with {setup:?}");
            assert!(answers.goodput(workers, 5.0, seconds) >= 0.9, "{setup:?}");
            lowest = [at_once.min(lowest[0]), kept.min(lowest[1])];
        }
        println!(
            "{workers} x {mean} s: {lowest:.3?} from the start of the flood, and from 3 s later"
        );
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
