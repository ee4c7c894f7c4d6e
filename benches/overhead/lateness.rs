//! How late a timer fires while other tasks make nothing but rejected calls.

use std::time::Duration;

use stormbreak::control::{AttemptStart, Control, ControlLayer};
use stormbreak::{
    CircuitBreaker, CircuitBreakerLayer, Classifier, DeadlineLayer, Dependency, InFlightLimit,
    InFlightLimitLayer, Outcome, Rejection, SharedPause, SharedPauseLayer,
};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::contenders::Failed;

const TICK: Duration = Duration::from_millis(10);

struct Closed;

impl Control for Closed {
    type Permit = ();

    fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
        Err(Rejection::by_control("closed"))
    }
}

fn throttled<E>(_: &Result<(), E>) -> Outcome {
    Outcome::throttled().retry_after(Duration::from_secs(60))
}

pub fn print() {
    let (classifier, inner) =
        (Classifier::new(throttled), service_fn(async |()| Ok::<_, Failed>(())));
    let open = CircuitBreaker::default();
    open.force_open();
    let preset = Dependency::builder("open").breaker(open.clone()).build().unwrap();
    let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
    let mut limited = InFlightLimitLayer::new(limit, classifier).layer(inner);
    let _only_place = limited.call(());

    println!(
        "\nThe latest that a 10 ms timer fires beside 64 tasks on two threads, which are rejected by:"
    );
    beside("the preset's breaker", preset.generic(classifier.always_safe()).layer(inner));
    beside("CircuitBreakerLayer", CircuitBreakerLayer::new(open, classifier).layer(inner));
    beside("InFlightLimitLayer", limited);
    beside(
        "SharedPauseLayer",
        SharedPauseLayer::new(SharedPause::default(), classifier).layer(inner),
    );
    beside("ControlLayer", ControlLayer::new(classifier, |(): &()| Closed).layer(inner));
    beside("DeadlineLayer", DeadlineLayer::new(Duration::ZERO).layer(inner));
}

fn beside(
    name: &str,
    service: impl Service<(), Error: Send, Future: Send> + Clone + Send + 'static,
) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_time()
        .build()
        .unwrap();
    for mut service in std::iter::repeat_n(service, 64) {
        runtime.spawn(async move {
            while let Ok(ready) = service.ready().await {
                drop(ready.call(()).await);
            }
        });
    }
    let ticks = runtime.spawn(async {
        let mut latest = Duration::ZERO;
        for _ in 0..100 {
            let due = Instant::now() + TICK;
            tokio::time::sleep_until(due).await;
            latest = latest.max(due.elapsed());
        }
        latest
    });
    println!("  {name}: {:.1?} late", runtime.block_on(ticks).unwrap());
}
