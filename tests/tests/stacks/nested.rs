//! Calls made inside other calls, which must not be taken for one another.

use std::io;
use std::task::Waker;

use stormbreak::StopReason::*;
use stormbreak::context::{self, Hop};
use stormbreak::control::{AttemptStart, Control, ControlLayer, Turn};
use stormbreak::{
    BoxError, BreakerState, CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, Dependency,
    ErrorKind, JitterBackoffLayer, Outcome, Rejection,
};
use tokio::time::{sleep, timeout};
use tower::buffer::Buffer;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// Every kind of client, each with a breaker that is open.
fn open_clients() -> Vec<Client> {
    let setup = Setup::new(2);
    setup.breaker.force_open();
    let alone = CircuitBreakerLayer::new(setup.breaker.clone(), SAFE).layer(Backend::hung());
    let stacks = STACKS.map(|stack| setup.client(stack, Backend::hung()));
    stacks.into_iter().chain([Client::new(alone)]).collect()
}

#[tokio::test(start_paused = true)]
async fn failure_after_an_ignored_open_circuit_is_retried() {
    for (outer, cache) in
        STACKS.into_iter().flat_map(|it| open_clients().into_iter().map(move |cache| (it, cache)))
    {
        let service = service_fn(move |()| {
            let cache = cache.clone();
            async move {
                assert_eq!(cache.oneshot(()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
                Err::<Outcome, _>(io::Error::other("its own reason"))
            }
        });
        assert_eq!(
            ending(&Setup::new(1).client(outer, service)).await,
            (3, OutOfAttempts),
            "{outer:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_dependencys_open_circuit_is_neutral_and_is_not_retried() {
    for (outer, other) in
        STACKS.into_iter().flat_map(|it| open_clients().into_iter().map(move |other| (it, other)))
    {
        let breaker = CircuitBreaker::builder().min_attempts(1).build().unwrap();
        let setup = Setup { breaker, ..Setup::new(1) };
        let client = setup.client(outer, service_fn(move |()| other.clone().oneshot(())));
        assert_eq!(ending(&client).await, (1, CircuitOpen), "{outer:?}");
        assert_eq!(setup.breaker.state(), BreakerState::Closed, "{outer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_counts_although_a_call_that_it_makes_through_a_buffer_is_refused() {
    for other in open_clients() {
        let other = Buffer::new(other, 1);
        let service = service_fn(move |()| other.clone().oneshot(()));
        assert_eq!(ending(&Setup::new(1).client(Stack::Preset, service)).await, (1, CircuitOpen));
    }
}

/// Never lets an attempt go.
#[derive(Clone)]
struct Closed;

impl Control for Closed {
    type Permit = ();

    fn admit(&self, _: &AttemptStart) -> Result<(), Rejection> {
        Ok(())
    }

    fn turn(&self, (): &mut (), _: &AttemptStart, _: &Waker) -> Turn {
        Turn::WhenWoken
    }

    fn release(&self, (): ()) {}
}

#[tokio::test(start_paused = true)]
async fn attempt_counts_although_a_call_that_it_makes_through_a_buffer_is_kept_waiting() {
    let other = Buffer::new(ControlLayer::new(SAFE, |(): &()| Closed).layer(Backend::hung()), 1);
    let service = service_fn(move |()| other.clone().oneshot(()));
    assert_eq!(ending(&Setup::new(1).client(Stack::Preset, service)).await, (1, Deadline));
}

#[tokio::test(start_paused = true)]
async fn error_keeps_its_own_report_when_a_later_call_succeeds() {
    for stack in STACKS {
        let handler = service_fn(|()| async move {
            let failing = service_fn(|()| async { Err::<Outcome, _>(io::Error::other("down")) });
            let first = Setup::new(1).client(stack, failing).oneshot(()).await;
            assert_eq!(
                ending(&Setup::new(2).client(stack, Backend::script(&[GOOD]))).await,
                (1, Final)
            );
            first
        });
        let error = DeadlineLayer::new(ms(10_000)).layer(handler).oneshot(()).await.unwrap_err();
        assert_eq!(
            (error.report().attempts(), error.report().stop()),
            (3, OutOfAttempts),
            "{stack:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_is_dropped_under_another_hop_marks_only_its_own() {
    for stack in STACKS {
        let hangs_on_retry = Backend::new(|index| (if index == 0 { 0 } else { HUNG }, BUSY));
        let mut call = Box::pin(Setup::no_waits().client(stack, hangs_on_retry).oneshot(()));
        let (own, other) = (Hop::new(None, 0), Hop::new(None, 0));
        own.scope(timeout(ms(5), &mut call)).await.unwrap_err();
        other.scope(async move { drop(call) }).await;
        assert_eq!((own.is_marked(), other.is_marked()), (true, false), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hook_that_panics_neither_aborts_nor_fails_the_call() {
    let breaker =
        CircuitBreaker::builder().min_attempts(3).on_change(|_| panic!("a listener's bug"));
    let builder = Dependency::builder("backend").breaker(breaker.build().unwrap());
    let dependency = builder.on_event(|_| panic!("a hook's bug")).build().unwrap();
    let client = |backend| dependency.generic(SAFE).layer(backend);
    assert_eq!(client(Backend::script(&[BUSY, GOOD])).send(()).await.unwrap(), GOOD);

    // The hooks run again while this task unwinds and drops its call.
    let hung = client(Backend::hung()).send(());
    let panicking = tokio::spawn(async move {
        let mut hung = std::pin::pin!(hung);
        timeout(ms(1), &mut hung).await.unwrap_err();
        sleep(ms(20_000)).await;
        panic!("a handler's bug")
    });
    assert!(panicking.await.unwrap_err().is_panic());
    let counts = dependency.snapshot();
    assert_eq!((counts.calls_in_flight(), counts.rejections(ErrorKind::DeadlineExceeded)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn budget_is_found_across_a_layer_that_calls_its_inner_service_later() {
    for budget_on_top in [true, false] {
        let setup = Setup::new(1);
        let budget = stormbreak::RetryBudgetLayer::new(setup.budget.clone());
        let backoff = JitterBackoffLayer::new(setup.backoff.clone(), SAFE);
        let later = |inner: Client| service_fn(move |()| inner.clone().oneshot(()));
        let backend =
            Backend::script(&[BUSY]).map_err(|error| stormbreak::Error::new(BoxError::from(error)));
        let client = match budget_on_top {
            true => Client::new(budget.layer(later(Client::new(backoff.layer(backend))))),
            false => Client::new(backoff.layer(later(Client::new(budget.layer(backend))))),
        };
        assert_eq!(
            [ending(&client).await, ending(&client).await],
            [(3, OutOfAttempts), (1, Budget)]
        );
        assert_eq!(setup.budget.snapshot().calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn write_is_not_sent_again_because_of_a_refusal_that_its_service_ignored() {
    let pause = stormbreak::SharedPause::default();
    let limited = Backend::script(&[Outcome::throttled().retry_after(ms(50_000))]);
    let cache = stormbreak::SharedPauseLayer::new(pause, SAFE).layer(limited);
    assert!(cache.clone().oneshot(()).await.is_ok());
    for stack in STACKS {
        let (writes, cache) = (Backend::script(&[GOOD]), cache.clone());
        let seen = writes.clone();
        let service = service_fn(move |()| {
            let (lookup, writes) = (tower::Service::call(&mut cache.clone(), ()), writes.clone());
            async move {
                assert_eq!(lookup.await.unwrap_err().kind(), ErrorKind::Paused);
                let _written = writes.oneshot(()).await?;
                Err::<Outcome, _>(io::Error::other("the answer was lost"))
            }
        });
        ending(&Setup { rules: Rules { safe: false }, ..Setup::new(1) }.client(stack, service))
            .await;
        assert_eq!(seen.seen().len(), 1, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn future_of_the_retry_layer_can_be_detached_after_the_call() {
    let mut service =
        JitterBackoffLayer::new(Setup::new(1).backoff, SAFE).layer(Backend::script(&[BUSY]));
    let hop = Hop::new(Some(ms(1)), 0);
    let handler = async {
        let call = tower::Service::call(service.ready().await.unwrap(), ());
        context::detach(context::reported(call)).await.1.unwrap().attempts()
    };
    assert_eq!((hop.scope(handler).await, hop.is_marked()), (3, false));
}

#[tokio::test(start_paused = true)]
async fn retries_of_a_nested_stack_are_not_counted_under_the_outer_name() {
    for stack in STACKS {
        let telemetry = stormbreak::TelemetryLayer::builder("outer").build().unwrap();
        let other = Setup::new(1).client(stack, Backend::script(&[BUSY]));
        let service = telemetry.layer(service_fn(move |()| other.clone().oneshot(())));
        assert_eq!(
            (service.oneshot(()).await.unwrap(), telemetry.snapshot().attempts()),
            (BUSY, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn call_whose_route_panics_is_not_left_in_flight() {
    let classifier = stormbreak::Classifier::new(|_: &Result<Outcome, io::Error>| GOOD);
    let routed = classifier.always_safe().route_by(|(): &()| -> u8 { panic!("a route's bug") });
    let dependency = Setup::new(1).dependency();
    let call = dependency.generic(routed).layer(Backend::hung()).send(());
    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    assert_eq!(dependency.snapshot().calls_in_flight(), 0);
}
