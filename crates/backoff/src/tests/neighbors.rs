//! The loop's dealings with a budget, a breaker and a deadline, played by stand-ins.

use std::future::ready;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use stormbreak_core::StopReason::*;
use stormbreak_core::context::Hop;
use stormbreak_core::internal::{
    After, Allowance, Budget, BudgetLink, Frame, Heard, Receipt, Striped, Time, Unsent,
    attempt_timed_out,
};
use stormbreak_core::{Error, ErrorKind, Rejection};
use tower::service_fn;

use super::*;

#[derive(Debug)]
struct Tokens(AtomicU32);

impl Allowance for Tokens {
    fn count_call(&self, _now: Time) {}

    fn grant(&self, _after: After, _now: Time, _longest_delay: u64) -> Option<Receipt> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        taken.ok().map(|_| Receipt { slot: 0, cost: 0, delay: 0 })
    }

    fn refund(&self, _receipt: Receipt) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Speaks as a layer of the loop's own stack would.
fn from_below(change: impl FnOnce(&mut Heard)) {
    Frame::with_current(|above| change(&mut above.heard));
}

/// As a breaker with `keep_error` does.
fn refuse(heard: &mut Heard) {
    let own_call = &mut heard.own_call;
    (own_call.rejected, own_call.unsent) = (Some(ErrorKind::CircuitOpen), Some(Unsent::Held));
    own_call.rejection_is_hidden = true;
}

fn tokens(count: u32) -> (Budget, impl Fn() -> u32) {
    let tokens = Arc::new(Tokens(count.into()));
    (Budget(tokens.clone()), move || tokens.0.load(Relaxed))
}

#[tokio::test(start_paused = true)]
async fn spent_budget_returns_the_failure_at_once_and_marks_the_hop() {
    for (granted, attempts) in [(0, 1), (1, 2)] {
        let ((budget, left), hop) = (tokens(granted), Hop::new(None, 0));
        let service = layer(no_wait(), SAFE).budget(budget).layer(Script::new(&[Outcome::reset()]));
        assert_eq!(hop.scope(ending(service)).await, (attempts, StopReason::Budget));
        assert_eq!((left(), hop.is_marked()), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn call_dropped_in_its_wait_gives_the_grant_back() {
    let (budget, left) = tokens(5);
    let script = Script::new(&[Outcome::throttled().retry_after(ms(100))]);
    let mut call =
        Box::pin(layer(no_wait(), SAFE).budget(budget).layer(script).oneshot(Overrides::new()));
    assert!(tokio::time::timeout(ms(150), &mut call).await.is_err());
    assert_eq!(left(), 3);
    drop(call);
    assert_eq!(left(), 4);
}

#[tokio::test(start_paused = true)]
async fn budget_above_is_used_unless_another_loop_has_it_and_one_is_below() {
    for (link, expected) in
        [(BudgetLink::Lent as fn(_) -> _, (3, 5)), (BudgetLink::AlreadyUsed, (5, 3))]
    {
        let ((above, left_above), (below, left_below)) = (tokens(5), tokens(5));
        let service = layer(seeded(), SAFE).layer(service_fn(|_| async {
            if matches!(Frame::current().stack.budget, BudgetLink::Wanted) {
                from_below(|heard| heard.budget = Some(Striped::new(below.clone()).local()));
            }
            Ok::<_, ()>(Outcome::transient())
        }));
        let (mut call, mut offered) = (Box::pin(ending(service)), Frame::EMPTY);
        offered.stack.budget = link(Striped::new(above).local());
        std::future::poll_fn(|cx| offered.enter(|| call.as_mut().poll(cx))).await;
        assert_eq!((left_above(), left_below()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn open_breaker_rejection_is_not_retried_and_costs_no_budget() {
    for admitted in [0, 1] {
        let ((budget, left), asked, hop) = (tokens(5), AtomicU32::new(0), Hop::new(None, 0));
        let service = layer(seeded(), SAFE).budget(budget).layer(service_fn(|_| async {
            if asked.fetch_add(1, Relaxed) < admitted {
                return Ok(Outcome::transient());
            }
            from_below(refuse);
            Err("the user's own error")
        }));
        assert_eq!(hop.scope(ending(service)).await, (admitted, CircuitOpen));
        assert_eq!((left(), hop.is_marked()), (5, true));
    }
}

#[tokio::test(start_paused = true)]
async fn failure_behind_a_breaker_that_is_not_closed_is_not_retried() {
    let (transient, failure) = (Outcome::transient(), Outcome::failure());
    for (backoff, outcome, stop, marked) in [
        (seeded(), transient, CircuitOpen, true),
        (seeded(), failure, Final, true),
        (seeded().never_retry(), failure, Final, false),
    ] {
        let hop = Hop::new(None, 0);
        let service = layer(backoff, SAFE).layer(service_fn(|_| async move {
            from_below(|heard| heard.own_call.blocks_retries = true);
            Ok::<_, ()>(outcome)
        }));
        assert_eq!((hop.scope(ending(service)).await, hop.is_marked()), ((1, stop), marked));
    }
}

#[tokio::test(start_paused = true)]
async fn fallback_for_a_failure_further_in_is_a_success() {
    let hop = Hop::new(None, 0);
    let service = layer(seeded(), SAFE).layer(service_fn(|_| async {
        from_below(|heard| {
            refuse(heard);
            heard.inner_calls.already_retried = true;
        });
        Ok::<_, ()>(Outcome::success())
    }));
    assert_eq!((hop.scope(ending(service)).await, hop.is_marked()), ((1, Final), false));
}

#[tokio::test(start_paused = true)]
async fn rejections_are_read_without_the_classifier_and_carry_the_report() {
    for (rejection, expected) in
        [(attempt_timed_out(), (3, OutOfAttempts)), (Rejection::circuit_open(), (1, CircuitOpen))]
    {
        let service =
            layer(seeded(), SAFE).layer(service_fn(|_| ready(Err(Error::from(rejection)))));
        let report = service.oneshot(Overrides::new()).await.unwrap_err().report();
        assert_eq!((report.attempts(), report.stop()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_timeout_is_not_retried_in_a_sliver_of_time() {
    let service = layer(no_wait(), SAFE).layer(service_fn(|_| async {
        tokio::time::sleep(ms(100)).await;
        Err(Error::from(attempt_timed_out()))
    }));
    assert_eq!(context::with_deadline(ms(120), ending(service)).await, (1, Deadline));
}

/// Ready until it has been called.
#[derive(Clone)]
struct Closing(bool);

impl Service<Overrides> for Closing {
    type Response = Outcome;
    type Error = &'static str;
    type Future = std::future::Ready<Result<Outcome, &'static str>>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(if self.0 { Ok(()) } else { Err("closed") })
    }

    fn call(&mut self, _request: Overrides) -> Self::Future {
        self.0 = false;
        ready(Ok(Outcome::transient()))
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_error_before_a_retry_ends_the_call_and_gives_the_grant_back() {
    let (budget, left) = tokens(5);
    let service = layer(seeded(), SAFE).budget(budget).layer(Closing(true));
    assert_eq!(service.oneshot(Overrides::new()).await, Err("closed"));
    assert_eq!(left(), 5);
}

#[tokio::test(start_paused = true)]
async fn retry_that_wakes_past_the_deadline_is_not_sent() {
    let script = Script::new(&[Outcome::throttled().retry_after(ms(50))]);
    let mut call = Box::pin(layer(no_wait(), SAFE).layer(script.clone()).oneshot(Overrides::new()));
    let mut above = Frame::EMPTY;
    above.inherited.deadline = Time::now().plus(100_000_000);
    let mut cx = Context::from_waker(std::task::Waker::noop());
    for is_over in [false, true] {
        assert_eq!(above.enter(|| call.as_mut().poll(&mut cx)).is_ready(), is_over);
        tokio::time::advance(ms(100)).await;
    }
    assert_eq!(script.retry_numbers(), [0]);
}
