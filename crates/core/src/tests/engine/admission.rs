use super::*;
use crate::ErrorKind;

#[test]
fn plan_can_retry_only_a_safe_request() {
    assert!(Setup::default().plan().can_retry() && !Setup::unsafe_request().plan().can_retry());
}

#[test]
fn attempt_is_refused_at_the_deadline_only_if_something_enforces_it() {
    for (now, is_enforced, is_admitted) in
        [(999, true, true), (1000, true, false), (1000, false, true)]
    {
        let mut setup = Setup::default();
        setup.time.is_enforced = is_enforced;
        let mut attempt = Attempt::new();
        let admitted = setup.start().start_attempt(&mut attempt, at(now));
        assert_eq!((admitted.is_ok(), attempt.is_open()), (is_admitted, is_admitted));
    }
}

#[test]
fn paused_attempt_waits_if_it_may_and_has_a_tick_to_spare() {
    for (pause, may_wait, waits) in
        [(998, true, true), (999, true, false), (1000, true, false), (5, false, false)]
    {
        let mut call = Setup::default().start();
        call.policy.pause.get().refusal = Some(paused(pause * MS, may_wait));
        let refusal = call.start_attempt(&mut Attempt::new(), at(0)).unwrap_err();
        assert_eq!(matches!(refusal, NotAdmitted::WaitUntil(time) if time == at(pause)), waits);
    }
}

#[test]
fn attempt_that_waited_for_the_client_is_admitted_again_only_if_something_has_changed() {
    for (now, pause_changed, breaker_changed, expected) in [
        (999, false, false, (true, 1)),
        (999, true, false, (true, 2)),
        (999, false, true, (true, 2)),
        (1000, false, false, (false, 1)),
    ] {
        let mut call = Setup::default().start();
        let mut attempt = admit(&mut call, 0);
        call.wait_for_client(&mut attempt, at(1));
        assert_eq!(call.policy.breaker.get().waiting_since, Some(at(1)));
        call.policy.pause.get().has_changed = pause_changed;
        call.policy.breaker.get().has_changed = breaker_changed;
        let is_admitted = call.readmit(&mut attempt, at(now)).is_ok();
        assert_eq!((is_admitted, call.policy.breaker.get().admitted), expected);
        assert_eq!(attempt.limit.started, at(if is_admitted { now } else { 0 }));
    }
}

#[test]
fn each_attempt_is_reported_as_sent_once() {
    let mut call = Setup::default().start();
    call.confirm_sent();
    send(&mut call, 0);
    (0..2).for_each(|_| call.confirm_sent());
    assert_eq!(decisions(&call), ["AttemptSent"]);
}

#[test]
fn calls_inside_an_attempt_inherit_its_time_and_a_call_takes_on_its_pollers_deadline() {
    let mut setup = Setup::default();
    setup.time.attempt_timeout = 300 * MS;
    let mut call = setup.start();
    let attempt = send(&mut call, 100);
    assert_eq!(call.inherited_inside(&attempt).deadline, at(400));
    call.inherit(Inherited { deadline: at(200), ..Inherited::NOTHING });
    assert_eq!(call.inherited_inside(&attempt).deadline, at(200));
}

#[test]
fn refusal_is_passed_to_an_enclosing_call_but_a_timeout_is_not() {
    for (kind, refused) in
        [(ErrorKind::OverLimit, Some(StopReason::OverLimit)), (ErrorKind::DeadlineExceeded, None)]
    {
        let mut call = Setup::default().start();
        assert_eq!(told_above(|| _ = call.reject(kind)).refused, refused);
        assert_eq!(decisions(&call), ["Rejected"], "no retry was refused, since nothing was sent");
    }
}
