use super::*;
use crate::ErrorKind::{OverLimit, Paused};
use crate::StopReason::*;

#[test]
fn retry_waits_for_the_budgets_delay() {
    assert_eq!(
        attempt(&mut Setup::default().start(), Outcome::transient(), 10),
        Then::RetryAt(at(17))
    );
}

#[test]
fn refused_retry_is_reported_unless_the_failure_was_final() {
    for (outcome, expected) in [
        (Outcome::transient(), &["AttemptSent", "RetryRefused"][..]),
        (Outcome::failure(), &["AttemptSent"]),
    ] {
        let mut call = Setup::unsafe_request().start();
        attempt(&mut call, outcome, 0);
        assert_eq!(decisions(&call), expected);
    }
}

#[test]
fn declined_request_is_resent_five_times_without_counting_as_an_attempt() {
    let mut call = Setup::default().start();
    for _ in 0..5 {
        assert_eq!(attempt(&mut call, unprocessed(false), 0), Then::RetryAt(at(0)));
    }
    assert_eq!(attempt(&mut call, unprocessed(false), 0), Then::RetryAt(at(7)));
    assert_eq!(call.progress().attempts(), 1);
}

#[test]
fn declined_request_that_is_unsafe_is_resent_only_if_it_was_never_sent() {
    for (never_sent, expected) in [(true, Then::RetryAt(at(0))), (false, Then::Done(1, Unsafe))] {
        assert_eq!(
            attempt(&mut Setup::unsafe_request().start(), unprocessed(never_sent), 0),
            expected
        );
    }
}

#[test]
fn attempt_that_a_pause_below_refused_waits_if_it_is_safe_or_that_refusal_came_back() {
    let paused_below = Feedback { rejected: Some(Paused), resume_after: 30 * MS, ..SILENCE };
    for (setup, returned, waits) in [
        (Setup::default(), None, true),
        (Setup::unsafe_request(), Some(Paused), true),
        (Setup::unsafe_request(), Some(OverLimit), false),
        (Setup::unsafe_request(), None, false),
    ] {
        let mut call = setup.start();
        let (sent, verdict) =
            (send(&mut call, 0), Verdict { rejected: returned, ..Verdict::TRY_LATER });
        let then = finish(&mut call, sent, verdict, paused_below, 0);
        assert_eq!(then == Then::RetryAt(at(30)), waits, "{then:?}");
    }
}

#[test]
fn controls_do_not_hear_of_a_failure_that_the_callers_own_body_caused() {
    for (blames, outcome, health) in [
        (true, Outcome::failure(), Health::Neutral),
        (false, Outcome::failure(), Health::Failure),
        (true, Outcome::success(), Health::Success),
    ] {
        let blames_caller: fn(&(), Health) -> bool =
            if blames { |(), _| true } else { |(), _| false };
        let mut call = Setup { blames_caller, ..Setup::default() }.start();
        attempt(&mut call, outcome, 0);
        assert_eq!(call.policy.breaker.get().recorded, [health]);
    }
}

#[test]
fn dropped_call_tells_an_enclosing_one_of_retries_and_open_breakers_below_it() {
    let retried = InnerCalls { already_retried: true, ..InnerCalls::NOTHING };
    let met_open = InnerCalls { met_open_circuit: true, ..InnerCalls::NOTHING };
    for (heard, breaker_is_open, expected) in [
        (SILENCE, false, InnerCalls::NOTHING),
        (SILENCE, true, met_open),
        (Feedback { circuit_open: true, ..SILENCE }, false, met_open),
        (Feedback { inner_calls: retried, ..SILENCE }, false, retried),
    ] {
        let mut call = Setup::default().start();
        let mut sent = send(&mut call, 0);
        call.policy.breaker.get().blocks_retries = breaker_is_open;
        assert_eq!(told_above(|| call.abandon([(&mut sent, &heard)].into_iter(), at(1))), expected);
    }
}

#[test]
fn call_that_is_dropped_at_its_deadline_counts_as_timed_out() {
    for (now, is_rejected) in [(999, false), (1000, true)] {
        let mut call = Setup::default().start();
        let mut sent = send(&mut call, 0);
        call.abandon([(&mut sent, &SILENCE)].into_iter(), at(now));
        assert_eq!(
            (decisions(&call).contains(&"Rejected".into()), call.is_running()),
            (is_rejected, false)
        );
    }
}
