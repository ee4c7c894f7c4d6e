//! Attempts that have to wait for the client to become ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::{Inherited, Time, TimeLimit, nanos};

use super::*;
use crate::control::BreakerControl;

/// A client that is ready only once its switch is on, and never answers.
#[derive(Clone, Default)]
struct Busy(Arc<AtomicBool>);

impl Service<()> for Busy {
    type Response = Outcome;
    type Error = BoxError;
    type Future = std::future::Pending<Result<Outcome, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.0.load(Ordering::Relaxed) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, (): ()) -> Self::Future {
        pending()
    }
}

#[tokio::test(start_paused = true)]
async fn wait_for_the_client_counts_as_the_attempts_time_unless_another_attempt_succeeded() {
    for (waited, successes, state) in [(990, 0, Open), (990, 1, Closed), (0, 0, Closed)] {
        let breaker = CircuitBreaker::builder().streak(1, ms(0)).build().unwrap();
        send(&breaker, GOOD, 3);
        let (client, mut cx) = (Busy::default(), Context::from_waker(Waker::noop()));
        let mut service = layer(&breaker).attempt_time(ms(1000)).layer(client.clone());
        assert!(service.poll_ready(&mut cx).is_pending());
        advance(ms(waited)).await;
        send(&breaker, GOOD, successes);
        assert!(service.poll_ready(&mut cx).is_pending());
        client.0.store(true, Ordering::Relaxed);
        assert!(service.poll_ready(&mut cx).is_ready());

        let mut call = Box::pin(service.call(()));
        assert!(poll_once(call.as_mut()).is_none());
        advance(ms(10)).await;
        drop(call);
        assert_eq!(breaker.state(), state, "after {waited} ms and {successes} successes");
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_is_still_admitted_after_its_wait_only_if_the_breaker_has_not_changed() {
    let breaker = CircuitBreaker::builder().build().unwrap();
    let control = BreakerControl(breaker.circuit().local());
    let start = AttemptStart::new(TimeLimit::call(Time::now(), 1), 0, Inherited::current());
    let permit = control.admit(&start).unwrap();
    assert!(control.still_admits(&permit));
    breaker.force_open();
    assert!(!control.still_admits(&permit));
}

#[tokio::test(start_paused = true)]
async fn wait_that_follows_admission_counts_as_the_attempts_time_too() {
    let breaker = CircuitBreaker::builder().streak(1, ms(0)).build().unwrap();
    let control = BreakerControl(breaker.circuit().local());
    let limit = TimeLimit::call(Time::now(), nanos(ms(1000)));
    let mut permit = control.admit(&AttemptStart::new(limit, 0, Inherited::current())).unwrap();
    control.note_waiting(&mut permit, Time::now());
    advance(ms(990)).await;
    let rest = TimeLimit::call(Time::now(), limit.allowed).within(limit.ends);
    control.record(permit, &AttemptEnd::dropped(rest, limit.ends));
    assert_eq!(breaker.state(), Open);
}
