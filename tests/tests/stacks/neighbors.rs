//! One caller, call or runtime must not change what happens to another.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use stormbreak::StopReason::*;
use stormbreak::{
    BoxError, CircuitBreakerLayer, DeadlineLayer, Dependency, ErrorKind, JitterBackoffLayer,
    Outcome, SharedPause, SharedPauseLayer, context,
};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn second_caller_of_a_shared_call_does_not_shorten_its_deadline() {
    let slow = || Backend::new(|index| (500, if index == 0 { BUSY } else { GOOD }));
    let alone = Client::new(DeadlineLayer::new(ms(10_000)).layer(Backend::new(|_| (500, GOOD))));
    for client in STACKS.map(|stack| Setup::new(1).client(stack, slow())).into_iter().chain([alone])
    {
        let call = client.oneshot(()).map(|result| result.map_err(|error| error.kind())).shared();
        let second = async {
            sleep(ms(10)).await;
            context::with_deadline(ms(50), async { call.clone().now_or_never() }).await
        };
        assert_eq!(tokio::join!(call.clone(), second), (Ok(GOOD), None));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_that_waits_for_its_client_ends_at_its_own_deadline_and_the_fallback_runs() {
    let outers = STACKS.map(Some).into_iter().chain([None]);
    for (outer, busy_for) in outers.flat_map(|outer| [(outer, 1000), (outer, HUNG)]) {
        let (permits, backend) = (Arc::new(Semaphore::new(1)), Backend::new(|_| (10, BUSY)));
        let limited = ConcurrencyLimit::with_semaphore(backend.clone(), permits.clone());
        let retrying = JitterBackoffLayer::new(Setup::no_waits().backoff, SAFE).layer(limited);
        let handler = service_fn(move |()| {
            let call = context::reported(retrying.clone().oneshot(()));
            async {
                let (result, report) = context::with_deadline(ms(50), call).await;
                assert_eq!((result?, report.map(|it| it.stop())), (BUSY, Some(Deadline)));
                Ok::<_, BoxError>(GOOD)
            }
        });
        tokio::spawn(async move {
            sleep(ms(1)).await;
            let _taken = permits.acquire().await;
            sleep(ms(busy_for)).await;
        });
        let client = match outer {
            Some(stack) => {
                Setup { rules: Rules { safe: false }, ..Setup::new(1) }.client(stack, handler)
            }
            None => Client::new(DeadlineLayer::new(ms(10_000)).layer(handler)),
        };
        let start = Instant::now();
        assert_eq!(
            (client.oneshot(()).await.unwrap(), start.elapsed()),
            (GOOD, ms(50)),
            "{outer:?}"
        );
        assert_eq!(backend.seen().len(), 1);
    }
}

/// Every kind of client that refuses a call: by an open breaker, or by a pause that outlasts the call.
async fn refusing_clients() -> Vec<Client> {
    let (setup, pause) = (Setup::new(2), SharedPause::default());
    setup.breaker.force_open();
    let limited = Backend::script(&[Outcome::throttled().retry_after(ms(60_000))]);
    let paused = Client::new(SharedPauseLayer::new(pause.clone(), SAFE).layer(limited));
    assert!(paused.clone().oneshot(()).await.is_ok());
    let preset = Dependency::builder("other").shared_pause(pause).build().unwrap();
    let others = [
        Client::new(CircuitBreakerLayer::new(setup.breaker.clone(), SAFE).layer(Backend::hung())),
        Client::new(preset.generic(SAFE).layer(Backend::hung())),
        paused,
    ];
    STACKS.map(|stack| setup.client(stack, Backend::hung())).into_iter().chain(others).collect()
}

#[tokio::test(start_paused = true)]
async fn failure_after_ignoring_a_refusal_from_inside_service_call_is_the_services_own() {
    for optional in refusing_clients().await {
        for stack in STACKS {
            let optional = optional.clone();
            let service = service_fn(move |()| {
                let lookup = optional.clone().call(());
                async {
                    assert!(lookup.await.is_err());
                    Err::<Outcome, _>(io::Error::other("its own reason"))
                }
            });
            let client = Setup::no_waits().client(stack, service);
            assert_eq!(ending(&client).await, (3, OutOfAttempts), "{stack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_that_is_passed_on_after_a_write_is_not_taken_for_not_sent() {
    for nested in refusing_clients().await {
        for (stack, is_made_in_call) in STACKS.into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            let (writes, nested) = (Arc::new(AtomicU32::new(0)), nested.clone());
            let written = writes.clone();
            let service = service_fn(move |()| {
                let (mut nested, writes) = (nested.clone(), writes.clone());
                let call =
                    if is_made_in_call { nested.call(()) } else { nested.oneshot(()).boxed() };
                async move {
                    writes.fetch_add(1, Relaxed);
                    sleep(ms(1)).await;
                    call.await
                }
            });
            let setup = Setup { rules: Rules { safe: false }, ..Setup::new(1) };
            let error = setup.client(stack, service).oneshot(()).await.unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::CircuitOpen | ErrorKind::Paused));
            assert_eq!((error.report().attempts(), written.load(Relaxed)), (1, 1), "{stack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn write_is_not_repeated_because_another_dependency_was_never_reached() {
    let never_sent = stormbreak::Classifier::new(|_: &Result<Outcome, _>| Outcome::never_sent());
    let other = Dependency::builder("other").never_retry().build().unwrap();
    let down = service_fn(|()| async { Err::<Outcome, _>(io::Error::other("refused")) });
    let (other, writes) = (other.generic(SAFE).layer(down), AtomicU32::new(0));
    let writer = service_fn(|()| async {
        writes.fetch_add(1, Relaxed);
        other.send(()).await
    });
    let client =
        Setup::new(1).dependency().generic(never_sent.safe_if(|(): &()| false)).layer(writer);
    assert_eq!(
        (client.send(()).await.unwrap_err().report().stop(), writes.load(Relaxed)),
        (Unsafe, 1)
    );
}
