use super::*;
use crate::ErrorKind;
use crate::tests::ms;

#[test]
fn calls_inside_an_attempt_leave_retrying_to_it_only_if_it_is_safe() {
    let forbids = |setup: Setup| send(&mut setup.start(), 0).frame().inherited.forbids_retries();
    assert!(forbids(Setup::default()) && !forbids(Setup::unsafe_request()));
}

#[test]
fn attempt_is_refused_at_the_deadline_unless_its_layer_would_have_no_result() {
    let inherited = Inherited { deadline: at(1000), ..Inherited::NOTHING };
    let layer = || Setup { time: None, inherited, ..Setup::default() };
    for (setup, now, is_admitted) in
        [(Setup::default(), 999, true), (Setup::default(), 1000, false), (layer(), 1000, true)]
    {
        let call = setup.start();
        assert_eq!(admit(&call, &mut call.attempt(()), now).is_ok(), is_admitted);
    }
}

#[test]
fn attempt_that_must_wait_asks_again_by_its_deadline() {
    for (turn, ask_again) in
        [(Turn::After(ms(5)), 15), (Turn::After(ms(5000)), 1000), (Turn::WhenWoken, 1000)]
    {
        let call = Setup::default().start();
        call.policy.controls.1.get().turn = Some(turn);
        assert_eq!(admit(&call, &mut call.attempt(()), 10), Ok(Some(at(ask_again))));
    }
}

#[test]
fn attempt_keeps_its_permits_while_it_waits_but_none_behind_the_control_that_it_waits_for() {
    let call = Setup::default().start();
    let ((first, second), mut attempt) = (&call.policy.controls, call.attempt(()));
    let held = |control: &FakeControl| {
        let control = control.get();
        (control.admitted, control.released)
    };
    for now in [0, 1] {
        assert_eq!(admit(&call, &mut attempt, now), Ok(None));
        assert_eq!([held(first), held(second)], [(1, 0), (1, 0)]);
    }
    first.get().turn = Some(Turn::WhenWoken);
    assert!(admit(&call, &mut attempt, 2).unwrap().is_some());
    assert_eq!([held(first), held(second)], [(1, 0), (1, 1)]);
    first.get().turn = None;
    assert_eq!((admit(&call, &mut attempt, 3), attempt.limit().started), (Ok(None), at(3)));
    assert_eq!([held(first), held(second)], [(1, 0), (2, 1)]);
}

#[test]
fn each_attempt_is_reported_as_sent_once() {
    let mut call = Setup::default().start();
    let mut attempt = send(&mut call, 0);
    call.count(Pin::new(&mut attempt));
    assert_eq!(decisions(&call), ["AttemptSent"]);
}

#[test]
fn calls_inside_an_attempt_inherit_its_time() {
    let time = Some(TimeRules { deadline: 1000 * MS, attempt_timeout: 300 * MS });
    let mut call = Setup { time, ..Setup::default() }.start();
    let deadlines = [100, 800].map(|now| send(&mut call, now).frame().inherited.deadline);
    assert_eq!(deadlines, [at(400), at(1000)]);
}

#[test]
fn refusal_is_passed_to_an_enclosing_call_but_a_timeout_is_not() {
    for (kind, refused) in
        [(ErrorKind::OverLimit, Some(StopReason::OverLimit)), (ErrorKind::DeadlineExceeded, None)]
    {
        let mut call = Setup::default().start();
        let mut attempt = call.attempt::<(), ()>(());
        let told = told_above(|| _ = call.reject(Pin::new(&mut attempt), kind, false));
        assert_eq!(told.refused, refused);
        assert_eq!(decisions(&call), ["Rejected"], "no retry was refused, since nothing was sent");
    }
}
