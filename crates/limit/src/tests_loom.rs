//! Every interleaving of a few threads on one limit. Run by `scripts/loom`.

use loom::thread::spawn;
use stormbreak_core::Outcome;
use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::{Frame, Time, TimeLimit};

use crate::InFlightLimit;
use crate::gate::Permit;

const SECOND: u64 = 1_000_000_000;

fn admit(limit: &InFlightLimit, time: TimeLimit) -> Option<Permit> {
    limit.gate().admit(&AttemptStart::new(time, &Frame::EMPTY, true)).ok()
}

/// Records `count` of the ten timeouts that engage the limit, and returns a way to record the next.
fn time_out(limit: &InFlightLimit, count: u64) -> impl FnOnce() + use<> {
    let first = Time::now().0 - 20 * SECOND;
    let sent = move |n| TimeLimit::call(Time(first + n * SECOND), 2 * SECOND);
    let mut ends: Vec<_> = (0..=count)
        .map(|n| {
            let (limit, permit) = (limit.clone(), admit(limit, sent(n)).unwrap());
            move || {
                limit.gate().record(
                    permit,
                    &AttemptEnd::new(sent(n), Outcome::timeout().into(), Default::default()),
                )
            }
        })
        .collect();
    let last = ends.pop().unwrap();
    ends.into_iter().for_each(|end| end());
    last
}

/// Whether each of two racing attempts is admitted.
fn race(limit: &InFlightLimit) -> [bool; 2] {
    let (time, theirs) = (TimeLimit::call(Time::now(), SECOND), limit.clone());
    let other = spawn(move || admit(&theirs, time).is_some());
    [admit(limit, time).is_some(), other.join().unwrap()]
}

#[test]
fn one_of_two_racing_attempts_gets_the_last_place() {
    loom::model(|| {
        let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
        let [ours, theirs] = race(&limit);
        assert_ne!(ours, theirs);
        assert_eq!((limit.snapshot().in_flight(), limit.snapshot().rejections()), (1, 1));
    });
}

#[test]
fn one_of_two_racing_attempts_is_the_probe() {
    loom::model(|| {
        let limit = InFlightLimit::default();
        time_out(&limit, 9)();
        let [ours, theirs] = race(&limit);
        assert_ne!(ours, theirs);
    });
}

#[test]
fn timeout_that_races_with_switching_off_does_not_leave_it_engaged() {
    loom::model(|| {
        let limit = InFlightLimit::default();
        let other = spawn(time_out(&limit, 9));
        limit.set_adaptive(false);
        other.join().unwrap();
        assert!(!limit.gate().is_engaged());
    });
}
