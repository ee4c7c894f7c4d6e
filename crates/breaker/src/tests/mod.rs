mod defaults;
mod handle;
mod loops;
mod recovery;
mod tripping;

use std::future::pending;
use std::pin::Pin;
use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control, Health, Turn};
use stormbreak_core::internal::{Frame, LateOutcome, Local, Time, TimeLimit, Verdict};
use stormbreak_core::{BoxError, Classify, Error, ErrorKind, Outcome, Rejection, Route};
use tokio::sync::oneshot;
use tokio::time::advance;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::BreakerState::*;
use crate::attempt::AttemptKind::{self, *};
use crate::circuit::Circuit;
use crate::control::{BreakerControl, Permit};
use crate::{CircuitBreaker, CircuitBreakerBuilder, CircuitBreakerLayer};

const GOOD: Outcome = Outcome::success();
const BAD: Outcome = Outcome::failure();

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A breaker with every optional rule turned on.
fn with_all_rules() -> CircuitBreakerBuilder {
    let opens = CircuitBreaker::builder().failure_ratio(0.5).streak(10, ms(1000));
    opens.open_for(ms(1000)).ramp(ms(3000)).seed(1)
}

/// Reads a response as the outcome that it is.
#[derive(Clone)]
struct AsGiven;

impl<E> Classify<Outcome, E> for AsGiven {
    fn classify(&self, result: &Result<Outcome, E>) -> Outcome {
        result.as_ref().map_or(BAD, |outcome| *outcome)
    }
}

fn layer(breaker: &CircuitBreaker) -> CircuitBreakerLayer<AsGiven> {
    CircuitBreakerLayer::new(breaker.clone(), AsGiven)
}

fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}

/// An admitted attempt that is waiting for its answer.
struct Attempt {
    answer: oneshot::Sender<Outcome>,
    call: Pin<Box<dyn Future<Output = Result<Outcome, Error>>>>,
}

impl Attempt {
    fn end(mut self, outcome: Outcome) {
        self.answer.send(outcome).unwrap();
        assert_eq!(poll_once(self.call.as_mut()).unwrap().unwrap(), outcome);
    }
}

fn start(breaker: &CircuitBreaker) -> Result<Attempt, Error> {
    let (answer, answered) = oneshot::channel();
    // The caller has no time to wait for its turn.
    let layer = layer(breaker).attempt_time(Duration::from_nanos(1));
    let service = layer.layer(service_fn(|answered: oneshot::Receiver<Outcome>| answered));
    let mut call = Box::pin(tokio::task::coop::unconstrained(service.oneshot(answered)));
    match poll_once(call.as_mut()) {
        Some(rejected) => Err(rejected.unwrap_err()),
        None => Ok(Attempt { answer, call }),
    }
}

/// Makes `count` attempts that end at once, and says how many were admitted.
fn send(breaker: &CircuitBreaker, outcome: Outcome, count: usize) -> usize {
    (0..count).filter_map(|_| start(breaker).ok()).map(|attempt| attempt.end(outcome)).count()
}

fn tripped(builder: CircuitBreakerBuilder) -> CircuitBreaker {
    let breaker = builder.build().unwrap();
    send(&breaker, BAD, 100);
    assert_eq!(breaker.state(), Open);
    breaker
}

/// Waits out the open period, and says how long it was.
async fn half_open(breaker: &CircuitBreaker) -> Duration {
    let period = start(breaker).err().unwrap().retry_after().unwrap();
    advance(period).await;
    assert_eq!(breaker.state(), HalfOpen);
    period
}

/// An admitted attempt that goes through the control alone.
struct Pending(Local<Circuit>, Permit, AttemptEnd);

impl Pending {
    fn end(self, health: Health) {
        let Self(circuit, permit, end) = self;
        let limit = TimeLimit::call(end.sent_at(), 1);
        let verdict = Verdict { health, ..GOOD.into() };
        BreakerControl(circuit).record(permit, &AttemptEnd::new(limit, verdict, end.route()));
    }

    /// Gets a response's headers, and leaves the outcome to its body.
    fn defer(self) -> LateOutcome {
        let Self(circuit, permit, end) = self;
        let after_body = BreakerControl(circuit).record_headers(permit, &end);
        after_body.map(|it| LateOutcome::new(it, &end)).unwrap_or_default()
    }
}

/// Asks for an attempt whose caller has no time to wait.
fn admit(breaker: &CircuitBreaker, kind: AttemptKind, route: Route) -> Result<Pending, Rejection> {
    let (limit, mut frame) = (TimeLimit::call(Time::now(), 1), Frame::EMPTY);
    (frame.stack.under_loop, frame.stack.route, frame.limit) = (true, route, limit);
    (frame.stack.attempt, frame.inherited.caller_attempt) =
        ((kind == Retry).into(), (kind == Repeat).into());
    let (control, mut permit) = (BreakerControl(breaker.circuit().local()), Permit::default());
    match control.turn(&mut permit, &AttemptStart::new(&frame), Waker::noop()) {
        Turn::Now => Ok(Pending(control.0, permit, AttemptEnd::new(limit, GOOD.into(), route))),
        Turn::Never(rejection) => Err(rejection),
        turn => panic!("{turn:?}"),
    }
}
