use super::*;
use crate::ErrorKind;

fn hedged() -> Setup {
    Setup { hedger: Some(FakeHedger::default()), ..Setup::default() }
}

fn hedger(call: &TestCall) -> &FakeHedger {
    call.policy.hedger.as_ref().unwrap()
}

/// A call whose first attempt was sent at 10 ms, and its hedge at 60 ms.
fn with_two_attempts() -> (TestCall, TestAttempt, TestAttempt) {
    let mut call = hedged().start();
    let mut first = send(&mut call, 10);
    assert!(call.start_hedge(&Plain, Pin::new(&mut first), at(60)).is_some());
    let second = send(&mut call, 60);
    (call, first, second)
}

#[test]
fn only_the_first_sending_of_a_safe_request_is_hedged_or_earns_a_hedge() {
    let mut call = Setup { overrides: Overrides::new(), ..hedged() }.start();
    send(&mut call, 10);
    assert_eq!(call.hedge_at(), Time::NEVER);

    for failure in [Outcome::transient().into(), unprocessed(false)] {
        let mut call = hedged().start();
        let first = send(&mut call, 10);
        assert_eq!((call.hedge_at(), *hedger(&call).calls.lock().unwrap()), (at(60), 1));
        finish(&mut call, first, failure, (SILENCE, false), 20);
        send(&mut call, 30);
        assert_eq!((call.hedge_at(), *hedger(&call).calls.lock().unwrap()), (Time::NEVER, 1));
    }
}

#[test]
fn any_one_objection_stops_a_hedge() {
    let objections: [fn(&mut Setup, &mut OwnCall); 7] = [
        |setup, _| setup.rules.resets_only = true,
        |setup, _| setup.rules.attempts = 1,
        |setup, _| setup.inherited.caller_attempt = 1,
        |setup, _| setup.controls.0.get().blocks_retries = true,
        |setup, _| setup.controls.1.get().blocks_retries = true,
        |setup, _| setup.hedger.as_mut().unwrap().refuses = true,
        |_, heard| heard.blocks_hedges = true,
    ];
    for (index, object) in objections.into_iter().enumerate() {
        let (mut setup, mut heard) = (hedged(), SILENCE);
        object(&mut setup, &mut heard);
        let mut call = setup.start();
        let mut first = send(&mut call, 0);
        Pin::new(&mut first).frame_mut().heard.own_call = heard;
        assert!(
            call.start_hedge(&Plain, Pin::new(&mut first), at(50)).is_none(),
            "objection {index}"
        );
    }
}

#[test]
fn latency_is_learned_from_a_first_attempt_or_a_hedge_but_not_from_a_retry() {
    let mut call = hedged().start();
    let first = send(&mut call, 10);
    finish(&mut call, first, Outcome::success(), (SILENCE, false), 30);
    assert_eq!(*hedger(&call).latencies.lock().unwrap(), [20]);

    let (mut call, _first, second) = with_two_attempts();
    finish(&mut call, second, Outcome::success(), (SILENCE, true), 70);
    assert_eq!(*hedger(&call).latencies.lock().unwrap(), [70]);

    let mut call = hedged().start();
    attempt(&mut call, Outcome::transient(), 0);
    let retry = send(&mut call, 10);
    finish(&mut call, retry, Outcome::success(), (SILENCE, false), 30);
    assert_eq!(*hedger(&call).latencies.lock().unwrap(), [0; 0]);
}

#[test]
fn call_goes_on_while_its_other_attempt_is_in_flight() {
    let paused =
        OwnCall { rejected: Some(ErrorKind::Paused), unsent: Some(Unsent::Held), ..SILENCE };
    for (verdict, heard) in [
        (Outcome::transient().into(), SILENCE),
        (Outcome::failure().into(), SILENCE),
        (unprocessed(true), SILENCE),
        (Verdict { rejected: paused.rejected, ..Verdict::TRY_LATER }, paused),
    ] {
        let (mut call, _first, second) = with_two_attempts();
        assert_eq!(finish(&mut call, second, verdict, (heard, true), 70), Then::AwaitOther);
    }
}
