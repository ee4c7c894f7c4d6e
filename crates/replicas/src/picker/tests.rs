use stormbreak_core::evidence::{MILLISECOND, SECOND};

use super::*;

const START: Time = Time(1000 * SECOND);

/// Replicas whose items are their numbers, counted through all tiers, and their keys.
fn picker(tiers: &[usize]) -> Picker<(usize, Key)> {
    let mut picker = Picker::new(tiers.len(), false, 7);
    let each = tiers.iter().enumerate().flat_map(|(tier, &size)| std::iter::repeat_n(tier, size));
    each.enumerate().for_each(|(number, tier)| picker.add(tier, None, |key| (number, key)));
    picker
}

fn read() -> Wanted {
    Wanted {
        route: Route::default(),
        tried: Tried::default(),
        repeat: Repeat::Anywhere,
        leaves_tier: false,
        barred_tiers: 0,
        allowed: 10 * SECOND,
    }
}

/// Makes an attempt that ends at once, and returns its replica.
fn attempt(
    picker: &mut Picker<(usize, Key)>,
    wanted: Wanted,
    now: Time,
    answer: impl Fn(usize) -> Result<(), Fault>,
) -> usize {
    let Picked { item: &(number, key), .. } = picker.pick(&wanted, now).unwrap();
    picker.release(key, now, None);
    picker.record(
        key,
        &Ended { route: wanted.route, sent: now, result: Some(answer(number)), is_done: true },
        now,
    );
    number
}

fn only(bad: usize, fault: Fault) -> impl Fn(usize) -> Result<(), Fault> {
    move |number| if number == bad { Err(fault) } else { Ok(()) }
}

#[test]
fn a_call_tries_six_different_replicas_even_if_all_rest() {
    let mut picker = picker(&[6]);
    for call in 0..50 {
        let (mut wanted, now) = (read(), START.plus(call * MILLISECOND));
        for untried in (0..6).rev() {
            let Picked { item: &(_, key), went, .. } = picker.pick(&wanted, now).unwrap();
            assert!(!wanted.tried.contains(key.id));
            assert_eq!(went.has_untried, untried > 0);
            wanted.tried.add(key.id);
            let result = Some(Err(Fault::Unreachable));
            picker.release(key, now, None);
            picker.record(
                key,
                &Ended { route: wanted.route, sent: now, result, is_done: false },
                now,
            );
        }
        assert!(picker.pick(&wanted, now).is_some());
    }
}

/// The milliseconds between the attempts that a failing replica gets, of one in each millisecond.
fn rests(wanted: Wanted) -> Vec<u64> {
    let mut picker = picker(&[3]);
    for _ in 0..200 {
        attempt(&mut picker, wanted, START, |_| Ok(()));
    }
    let mut goes_to_bad = |ms: &u64| {
        attempt(&mut picker, wanted, START.plus(ms * MILLISECOND), only(0, Fault::Failed)) == 0
    };
    let trials: Vec<_> = (0..17_000).filter(&mut goes_to_bad).collect();
    trials.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[test]
fn rests_double_from_a_tenth_of_a_second_to_five() {
    assert_eq!(rests(read()), [100, 200, 400, 800, 1600, 3200, 5000, 5000]);
}

#[test]
fn one_write_in_six_seconds_is_spent_on_a_trial() {
    assert_eq!(rests(Wanted { repeat: Repeat::Never, ..read() }), [6000, 6000]);
}

#[test]
fn a_few_reads_a_second_spare_writes_from_being_trials() {
    let mut picker = picker(&[3]);
    let write = Wanted { repeat: Repeat::Never, route: Route::named("write"), ..read() };
    let lost = (0..60_000).map(|tick| tick * 10).filter(|ms| {
        let (is_read, now) = (ms % 300 == 0, START.plus(ms * MILLISECOND));
        let wanted = if is_read { read() } else { write };
        attempt(&mut picker, wanted, now, only(0, Fault::Failed)) == 0 && !is_read
    });
    let lost: Vec<_> = lost.collect();
    assert!(lost.iter().all(|ms| *ms < 2000), "{lost:?}");
}

#[test]
fn failures_that_come_now_and_then_rest_a_replica_only_briefly() {
    let (mut picker, write) = (picker(&[3]), Wanted { repeat: Repeat::Never, ..read() });
    let mut counts = [0; 3];
    for ms in 0..60_000 {
        let answer = |_| if ms % 8000 == 0 { Err(Fault::Failed) } else { Ok(()) };
        let replica = attempt(&mut picker, write, START.plus(ms * MILLISECOND), answer);
        if ms >= 8000 {
            counts[replica] += 1;
        }
        if ms % 2000 == 1999 && ms > 8000 {
            assert!(std::mem::take(&mut counts).iter().all(|count| *count > 400), "at {ms} ms");
        }
    }
}

#[test]
fn a_retry_prefers_the_healthy_replica_that_it_has_tried_to_one_that_is_failing() {
    for (fault, next) in [(Fault::Failed, 1), (Fault::Unreachable, 0)] {
        let mut picker = picker(&[2]);
        for ms in 0..100 {
            attempt(&mut picker, read(), START.plus(ms * 10 * MILLISECOND), only(0, Fault::Failed));
        }
        let (mut retry, now) = (read(), START.plus(SECOND));
        assert_eq!(attempt(&mut picker, retry, now, |_| Err(fault)), 1);
        retry.tried.add(ReplicaId::new(0, 1));
        assert_eq!(picker.pick(&retry, now).unwrap().item.0, next, "{fault:?}");
    }
}

#[test]
fn only_one_trial_is_in_flight() {
    let mut picker = picker(&[2]);
    while attempt(&mut picker, read(), START, only(0, Fault::Failed)) != 0 {}
    (0..10).for_each(|_| assert_eq!(attempt(&mut picker, read(), START, |_| Ok(())), 1));
    let later = START.plus(SECOND);
    assert_eq!((0..20).filter(|_| picker.pick(&read(), later).unwrap().item.0 == 0).count(), 1);
}

#[test]
fn a_trial_waits_for_a_safe_call_if_there_are_any() {
    let mut picker = picker(&[2]);
    while attempt(&mut picker, read(), START, only(0, Fault::Unreachable)) != 0 {}
    let (write, due) = (Wanted { repeat: Repeat::Never, ..read() }, START.plus(SECOND / 5));
    assert!((0..20).all(|_| attempt(&mut picker, write, due, |_| Ok(())) == 1));
    assert_eq!(attempt(&mut picker, read(), due, only(0, Fault::Unreachable)), 0);
    (0..10).for_each(|_| assert_eq!(attempt(&mut picker, read(), due, |_| Ok(())), 1));
    assert_eq!(attempt(&mut picker, write, due.plus(SECOND), |_| Ok(())), 0);
}

#[test]
fn a_broken_route_leaves_the_replica_its_other_routes() {
    let mut picker = picker(&[2]);
    let broken = Wanted { route: Route::named("broken"), ..read() };
    let (mut failed, mut served) = (0, 0);
    for ms in 0..1000 {
        let now = START.plus(ms * MILLISECOND);
        failed += usize::from(attempt(&mut picker, broken, now, only(0, Fault::Failed)) == 0);
        served += usize::from(attempt(&mut picker, read(), now, |_| Ok(())) == 0);
    }
    assert!(failed <= 4 && served > 400, "{failed} failed, {served} served");
}

#[test]
fn a_replica_that_fails_on_endless_routes_rests_as_a_whole() {
    let mut picker = picker(&[3]);
    let failed = (0..3000).filter(|&ms| {
        let wanted = Wanted { route: Route::named(ms), ..read() };
        attempt(&mut picker, wanted, START.plus(ms * MILLISECOND), only(0, Fault::Failed)) == 0
    });
    assert_eq!(failed.count(), 6);
    assert!(picker.tiers[0].routes.len() <= 1024);
}

#[test]
fn a_replica_whose_attempts_never_end_gets_a_trial() {
    let mut picker = picker(&[2]);
    attempt(&mut picker, read(), START, |_| Ok(()));
    let stuck = picker.pick(&read(), START).unwrap().item.0;
    for _ in 0..200 {
        assert_ne!(attempt(&mut picker, read(), START.plus(4 * SECOND), |_| Ok(())), stuck);
    }
    assert_eq!(attempt(&mut picker, read(), START.plus(6 * SECOND), |_| Ok(())), stuck);
}

#[test]
fn a_keyed_write_that_may_have_run_stays_in_its_tier() {
    for (repeat, shares_keys, next) in [
        (Repeat::ByKeyAlreadySent, false, 0),
        (Repeat::ByKeyAlreadySent, true, 1),
        (Repeat::ByKey, false, 1),
    ] {
        let mut picker = Picker { tiers_share_keys: shares_keys, ..picker(&[1, 1]) };
        let mut wanted = Wanted { repeat: Repeat::ByKey, ..read() };
        let first = picker.pick(&wanted, START).unwrap();
        assert_eq!(first.went.has_fallback, shares_keys);
        wanted.tried.add(first.item.1.id);
        assert_eq!(picker.pick(&Wanted { repeat, ..wanted }, START).unwrap().item.0, next);
    }
}

#[test]
fn a_result_from_a_removed_replica_is_not_held_against_its_successor() {
    let mut picker = picker(&[2]);
    let Picked { item: &(number, key), .. } = picker.pick(&read(), START).unwrap();
    assert_eq!(picker.remove(0, |it| it.0 == number), [(number, key)]);
    picker.add(0, None, |successor| (9, successor));
    assert!(picker.items(0).any(|it| it.1.id == key.id));
    let failure = Ended {
        route: Route::default(),
        sent: START,
        result: Some(Err(Fault::Failed)),
        is_done: false,
    };
    assert_eq!(picker.record(key, &failure, START), None);
}

#[test]
fn a_client_with_few_calls_does_not_spend_them_on_trials() {
    let mut picker = picker(&[3]);
    let mut goes_to_bad = |minute: &u64| {
        attempt(&mut picker, read(), START.plus(minute * 60 * SECOND), only(0, Fault::Failed)) == 0
    };
    let failed = (0..300).filter(&mut goes_to_bad).count();
    assert!((20..=30).contains(&failed), "{failed}");
}
