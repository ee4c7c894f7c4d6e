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
fn refusal_below_is_believed_only_if_it_is_in_the_error_or_could_not_be() {
    let refused = OwnCall { rejected: Some(Paused), unsent: Some(Unsent::Held), ..SILENCE };
    for (returned, is_hidden, expected) in [
        (Some(Paused), false, Then::Done(0, StopReason::Paused)),
        (None, true, Then::Done(0, StopReason::Paused)),
        (Some(OverLimit), false, Then::Done(1, StopReason::OverLimit)),
        (None, false, Then::RetryAt(at(7))),
    ] {
        let mut call = Setup::default().start();
        let (sent, verdict) =
            (send(&mut call, 0), Verdict { rejected: returned, ..Verdict::TRY_LATER });
        let heard = OwnCall { rejection_is_hidden: is_hidden, ..refused };
        assert_eq!(finish(&mut call, sent, verdict, (heard, false), 0), expected);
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
        assert_eq!(call.policy.controls.0.get().recorded, [health]);
    }
}

#[test]
fn dropped_call_tells_an_enclosing_one_of_retries_and_open_breakers_below_it() {
    for (retried_below, open_below, open_here) in
        [(false, false, false), (false, false, true), (false, true, false), (true, false, false)]
    {
        let mut call = Setup::default().start();
        let mut sent = send(&mut call, 0);
        let heard = &mut Pin::new(&mut sent).frame_mut().heard;
        (heard.inner_calls.already_retried, heard.own_call.blocks_retries) =
            (retried_below, open_below);
        call.policy.controls.0.get().blocks_retries = open_here;
        call.abandon_attempt(Pin::new(&mut sent), at(1));
        let told = told_above(|| _ = call.abandon(at(1)));
        assert_eq!(
            (told.already_retried, told.met_open_circuit),
            (retried_below, open_below || open_here)
        );
    }
}

#[test]
fn call_that_is_dropped_at_its_deadline_counts_as_timed_out() {
    for (now, is_rejected) in [(999, false), (1000, true)] {
        let mut call = Setup::default().start();
        let mut sent = send(&mut call, 0);
        call.abandon_attempt(Pin::new(&mut sent), at(now));
        call.abandon(at(now));
        assert_eq!(
            (decisions(&call).contains(&"Rejected".into()), call.is_running()),
            (is_rejected, false)
        );
    }
}
