//! Every interleaving of a few threads on one breaker. Run by `scripts/loom`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use loom::thread::{JoinHandle, spawn};
use stormbreak_core::control::{AttemptEnd, AttemptStart};
use stormbreak_core::internal::{Frame, Health, Time, TimeLimit, Verdict, nanos};
use stormbreak_core::{Outcome, Route};

use crate::BreakerState::{Closed, Open};
use crate::attempt::Ticket;
use crate::{CircuitBreaker, CircuitBreakerBuilder};

/// No period ends by the real clock during a model.
const HOUR: Duration = Duration::from_secs(3600);

fn hair_trigger() -> CircuitBreakerBuilder {
    CircuitBreaker::builder().min_attempts(1).seed(1).window(HOUR).open_for(HOUR).ramp(HOUR)
}

fn admit(breaker: &CircuitBreaker) -> Option<Ticket> {
    let frame = Frame { limit: TimeLimit::call(Time::now(), 1), ..Frame::EMPTY };
    let attempt = AttemptStart::new(&frame);
    breaker.circuit().admit(&attempt, &mut None).ok()
}

fn record(breaker: &CircuitBreaker, ticket: Option<Ticket>, health: Health) {
    let verdict = Verdict { health, ..Outcome::success().into() };
    let end = AttemptEnd::new(TimeLimit::call(Time::now(), nanos(HOUR)), verdict, Route::default());
    breaker.circuit().record(ticket.unwrap(), &end);
}

fn on_a_thread<T: 'static>(
    breaker: &CircuitBreaker,
    work: impl FnOnce(&CircuitBreaker) -> T + 'static,
) -> JoinHandle<T> {
    let breaker = breaker.clone();
    spawn(move || work(&breaker))
}

#[test]
fn one_of_the_callers_at_the_end_of_the_open_period_probes() {
    loom::model(|| {
        // loom's threads share one real thread, and so this runtime's clock.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let _entered = runtime.enter();
        let breaker = hair_trigger().build().unwrap();
        record(&breaker, admit(&breaker), Health::Failure);
        runtime.block_on(tokio::time::advance(HOUR));
        let other = on_a_thread(&breaker, |breaker| admit(breaker).is_some());
        assert_ne!(admit(&breaker).is_some(), other.join().unwrap());
    });
}

#[test]
fn racing_failures_open_it_once_and_the_listener_may_read_it() {
    loom::model(|| {
        let changes = Arc::new(AtomicU32::new(0));
        let breaker = hair_trigger().build().unwrap();
        let (heard, read) = (changes.clone(), breaker.clone());
        let listener: Arc<stormbreak_core::internal::Listener<crate::BreakerChange>> =
            Arc::new(move |_| {
                assert_eq!(read.state(), Open);
                heard.fetch_add(1, Ordering::Relaxed);
            });
        breaker.subscribe(&"model".into(), &listener);
        let [first, second] = [(); 2].map(|()| admit(&breaker));
        let other = on_a_thread(&breaker, move |breaker| record(breaker, first, Health::Failure));
        record(&breaker, second, Health::Failure);
        other.join().unwrap();
        assert_eq!(changes.load(Ordering::Relaxed), 1);
        assert!(admit(&breaker).is_none());
    });
}

#[test]
fn failure_that_races_a_reset_leaves_it_closed() {
    loom::model(|| {
        let breaker = hair_trigger().build().unwrap();
        let ticket = admit(&breaker);
        let other = on_a_thread(&breaker, move |breaker| record(breaker, ticket, Health::Failure));
        breaker.reset();
        other.join().unwrap();
        // The lock-free copy first, since reading the state writes it afresh.
        assert!(breaker.circuit().is_closed());
        assert_eq!(breaker.state(), Closed);
    });
}

#[test]
fn success_that_races_a_failure_is_counted_once() {
    loom::model(|| {
        let breaker = hair_trigger().min_attempts(3).build().unwrap();
        let [good, bad, last] = [(); 3].map(|()| admit(&breaker));
        let other = on_a_thread(&breaker, move |breaker| record(breaker, good, Health::Success));
        record(&breaker, bad, Health::Failure);
        other.join().unwrap();
        assert_eq!(breaker.state(), Closed);
        record(&breaker, last, Health::Failure);
        assert_eq!(breaker.state(), Open);
    });
}

#[test]
fn racing_force_open_and_reset_leave_every_scope_alike() {
    loom::model(|| {
        let breaker = hair_trigger().build().unwrap();
        let other = on_a_thread(&breaker, CircuitBreaker::force_open);
        breaker.reset();
        other.join().unwrap();
        assert_eq!(breaker.state(), breaker.scope("new").state());
    });
}
