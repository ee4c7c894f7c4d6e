//! Every interleaving of a few threads on one limit. Run by `scripts/loom`.

use std::task::Waker;
use std::time::Duration;

use loom::thread::spawn;
use stormbreak_core::control::{AttemptEnd, AttemptStart, Control, Turn};
use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::{Frame, Time, TimeLimit};
use stormbreak_core::{Outcome, Route};

use crate::InFlightLimit;
use crate::gate::Permit;

fn admit(limit: &InFlightLimit, time: TimeLimit) -> Option<Permit> {
    let frame = Frame { limit: time, ..Frame::EMPTY };
    let (attempt, mut permit) = (AttemptStart::new(&frame), Permit::default());
    (limit.gate().turn(&mut permit, &attempt, Waker::noop()) == Turn::Now).then_some(permit)
}

/// Admits an attempt that was sent `ago` and had 2 s, and returns a way to end it.
fn sent(limit: &InFlightLimit, ago: u64, outcome: Outcome) -> impl FnOnce() + use<> {
    let time = TimeLimit::call(Time::now().minus(ago), 2 * SECOND);
    let (limit, permit) = (limit.clone(), admit(limit, time).unwrap());
    move || limit.gate().record(permit, &AttemptEnd::new(time, outcome.into(), Route::default()))
}

#[test]
fn one_of_two_racing_attempts_gets_the_last_place() {
    loom::model(|| {
        let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
        let (time, theirs) = (TimeLimit::call(Time::now(), SECOND), limit.clone());
        let other = spawn(move || admit(&theirs, time).is_some());
        assert_ne!(admit(&limit, time).is_some(), other.join().unwrap());
        assert_eq!((limit.snapshot().in_flight(), limit.snapshot().rejections()), (1, 1));
    });
}

#[test]
fn timeout_that_races_with_switching_off_does_not_leave_it_engaged() {
    for switches_off in [false, true] {
        loom::model(move || {
            // loom's threads share one real thread, and so this runtime's clock.
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            let _entered = runtime.enter();
            let limit = InFlightLimit::default();
            sent(&limit, 2 * SECOND, Outcome::success())();
            (0..9).for_each(|_| sent(&limit, 2 * SECOND, Outcome::timeout())());
            runtime.block_on(tokio::time::advance(Duration::from_secs(1)));
            let other = spawn(sent(&limit, 2 * SECOND, Outcome::timeout()));
            limit.set_adaptive(!switches_off);
            other.join().unwrap();
            assert_eq!(limit.gate().is_engaged(), !switches_off);
        });
    }
}
