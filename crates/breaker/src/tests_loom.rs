//! Every interleaving of a few threads on one breaker. Run by `scripts/loom`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use loom::thread::{JoinHandle, spawn};
use stormbreak_core::internal::{Health, Time, TimeLimit, nanos};

use crate::BreakerState::{Closed, Open};
use crate::attempt::{AttemptKind, Ticket};
use crate::{CircuitBreaker, CircuitBreakerBuilder};

/// No period ends by the real clock during a model.
const HOUR: Duration = Duration::from_secs(3600);

fn hair_trigger() -> CircuitBreakerBuilder {
    let builder = CircuitBreaker::builder().min_attempts(1).probes(1).seed(1);
    builder.window(HOUR).open_for(HOUR).probe_lease(HOUR).ramp(HOUR)
}

fn admit(breaker: &CircuitBreaker, now: Time) -> Option<Ticket> {
    breaker.circuit().admit(now, AttemptKind::First).ok()
}

fn record(breaker: &CircuitBreaker, ticket: Option<Ticket>, health: Health) {
    breaker.circuit().record(ticket.unwrap(), health, &TimeLimit::call(Time::now(), nanos(HOUR)));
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
        let breaker = hair_trigger().build().unwrap();
        record(&breaker, admit(&breaker, Time::now()), Health::Failure);
        let later = Time::now().plus(nanos(HOUR));
        let other = on_a_thread(&breaker, move |breaker| admit(breaker, later).is_some());
        assert_ne!(admit(&breaker, later).is_some(), other.join().unwrap());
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
        let [first, second] = [(); 2].map(|()| admit(&breaker, Time::now()));
        let other = on_a_thread(&breaker, move |breaker| record(breaker, first, Health::Failure));
        record(&breaker, second, Health::Failure);
        other.join().unwrap();
        assert_eq!(changes.load(Ordering::Relaxed), 1);
        assert!(admit(&breaker, Time::now()).is_none());
    });
}

#[test]
fn failure_that_races_a_reset_leaves_it_closed() {
    loom::model(|| {
        let breaker = hair_trigger().build().unwrap();
        let ticket = admit(&breaker, Time::now());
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
        let [good, bad, last] = [(); 3].map(|()| admit(&breaker, Time::now()));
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
