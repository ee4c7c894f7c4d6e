//! Our layers over and under tower's. The backend panics if it is called without being polled ready.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use futures_util::future::join_all;
use stormbreak::{
    BoxError, CircuitBreakerLayer, Classifier, DeadlineLayer, ErrorKind, JitterBackoffLayer,
    Outcome, RetryBudget, RetryBudgetLayer, StopReason, context,
};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::limit::{ConcurrencyLimit, RateLimit, rate::Rate};
use tower::load::Constant;
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::retry::{Policy, Retry};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

type Boxed = BoxCloneSyncService<(), Outcome, BoxError>;

fn boxed(service: impl Inner) -> Boxed {
    Boxed::new(service.map_err(Into::into))
}

const OURS: [&str; 9] = [
    "deadline",
    "per attempt",
    "always ready",
    "budget",
    "backoff",
    "breaker",
    "preset",
    "budget above",
    "budget below",
];

fn ours(name: &str, inner: Boxed) -> Boxed {
    let setup =
        Setup { budget: RetryBudget::builder().floor(99).build().unwrap(), ..Setup::new(1) };
    match name {
        "deadline" => boxed(DeadlineLayer::new(setup.deadline).layer(inner)),
        "per attempt" => boxed(DeadlineLayer::per_attempt(setup.deadline).layer(inner)),
        "always ready" => boxed(DeadlineLayer::new(setup.deadline).always_ready().layer(inner)),
        "budget" => boxed(RetryBudgetLayer::new(setup.budget).layer(inner)),
        "backoff" => boxed(JitterBackoffLayer::new(setup.backoff, SAFE).layer(inner)),
        "breaker" => boxed(CircuitBreakerLayer::new(setup.breaker, SAFE).layer(inner)),
        "preset" => boxed(setup.client(Stack::Preset, inner)),
        "budget above" => boxed(setup.client(Stack::BudgetAbove, inner)),
        _ => boxed(setup.client(Stack::BudgetBelow, inner)),
    }
}

#[derive(Clone)]
struct RetryOnce(bool);

impl Policy<(), Outcome, BoxError> for RetryOnce {
    type Future = Ready<()>;

    fn retry(&mut self, (): &mut (), result: &mut Result<Outcome, BoxError>) -> Option<Ready<()>> {
        (!matches!(result, Ok(GOOD)) && std::mem::take(&mut self.0)).then(|| ready(()))
    }

    fn clone_request(&mut self, (): &()) -> Option<()> {
        Some(())
    }
}

const TOWERS: [&str; 6] =
    ["Buffer", "ConcurrencyLimit", "RateLimit", "LoadShed", "Balance", "Retry"];

fn towers(name: &str, inner: Boxed, permits: &Arc<Semaphore>) -> Boxed {
    match name {
        "Buffer" => boxed(Buffer::new(inner, 2)),
        "ConcurrencyLimit" => boxed(ConcurrencyLimit::with_semaphore(inner, permits.clone())),
        "RateLimit" => boxed(Buffer::new(RateLimit::new(inner, Rate::new(2, ms(10))), 2)),
        "LoadShed" => boxed(LoadShed::new(inner)),
        "Balance" => {
            let endpoints = [inner.clone(), inner].map(|endpoint| Constant::new(endpoint, 0));
            boxed(Buffer::new(Balance::new(ServiceList::new(endpoints)), 2))
        }
        _ => boxed(Retry::new(RetryOnce(true), inner)),
    }
}

#[tokio::test(start_paused = true)]
async fn every_layer_works_over_and_under_towers() {
    for (our, tower) in OURS.into_iter().flat_map(|our| TOWERS.map(|tower| (our, tower))) {
        for ours_on_top in [true, false] {
            let case = format!("{our}, {tower}, ours on top: {ours_on_top}");
            let permits = Arc::new(Semaphore::new(2));
            let backend = Backend::new(|index| (3, if index == 1 { BUSY } else { GOOD }));
            let client = match ours_on_top {
                true => ours(our, towers(tower, boxed(backend.clone()), &permits)),
                false => towers(tower, ours(our, boxed(backend.clone())), &permits),
            };
            let results = join_all((0..8).map(|_| client.clone().oneshot(()))).await;
            let good =
                results.into_iter().filter(|result| *result.as_ref().expect(&case) == GOOD).count();
            let retries = tower == "Retry"
                || ["backoff", "preset", "budget above", "budget below"].contains(&our);
            assert_eq!(
                (good, backend.seen().len()),
                if retries { (8, 9) } else { (7, 8) },
                "{case}"
            );
            assert_eq!((permits.available_permits(), backend.running()), (2, 0), "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_waits_to_retry_holds_no_permit_below_it() {
    for stack in STACKS {
        let backend = Backend::script(&[BUSY.retry_after(ms(1000)), GOOD]);
        let (client, start) =
            (Setup::new(1).client(stack, ConcurrencyLimit::new(backend, 1)), Instant::now());
        let other = async { (ending(&client).await.0, start.elapsed()) };
        assert_eq!(tokio::join!(ending(&client), other), ((2, StopReason::Final), (1, ms(0))));
    }
}

#[tokio::test(start_paused = true)]
async fn load_shed_over_a_limit_over_the_preset_bounds_calls_and_sheds_the_rest() {
    let setup = Setup::new(1);
    let client = ServiceBuilder::new()
        .load_shed()
        .concurrency_limit(3)
        .layer(setup.dependency().generic(SAFE))
        .service(Backend::new(|_| (10, GOOD)));
    let results = join_all((0..10).map(|_| client.clone().oneshot(()))).await;
    let shed = results
        .iter()
        .filter(|result| result.as_ref().is_err_and(|error| error.is::<Overloaded>()));
    assert_eq!((shed.count(), setup.budget.snapshot().calls()), (7, 3));
}

#[tokio::test(start_paused = true)]
async fn layers_find_each_other_across_a_buffer() {
    let (setup, backend) = (Setup::new(1), Backend::script(&[BUSY]));
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new(setup.budget.clone()))
        .buffer(1)
        .layer(JitterBackoffLayer::new(setup.backoff, SAFE))
        .buffer(1)
        .layer(CircuitBreakerLayer::new(setup.breaker.clone(), SAFE))
        .service(backend);
    let client = Client::new(client.map_err(stormbreak::Error::new));
    assert_eq!(ending(&client).await, (3, StopReason::OutOfAttempts));
    assert_eq!(ending(&client).await, (1, StopReason::Budget));
    setup.breaker.force_open();
    assert_eq!(ending(&client).await, (0, StopReason::CircuitOpen));
}

#[tokio::test(start_paused = true)]
async fn inherited_deadline_holds_under_a_buffer() {
    for stack in STACKS {
        let client = Buffer::new(Setup::new(1).client(stack, Backend::hung()), 1);
        let start = Instant::now();
        let error = context::with_deadline(ms(70), client.oneshot(())).await.unwrap_err();
        assert_eq!(
            (stormbreak::Error::new(error).kind(), start.elapsed()),
            (ErrorKind::DeadlineExceeded, ms(70))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn explicit_budget_serves_a_loop_in_another_task() {
    let (setup, backend) = (Setup::new(1), Backend::script(&[BUSY]));
    let retrying = JitterBackoffLayer::new(setup.backoff, SAFE)
        .budget(setup.budget.clone())
        .layer(backend.clone());
    let spawning = service_fn(|()| tokio::spawn(retrying.clone().oneshot(())));
    let client = RetryBudgetLayer::new(setup.budget.clone()).layer(spawning);
    for _ in 0..5 {
        assert_eq!(client.clone().oneshot(()).await.unwrap().unwrap(), BUSY);
    }
    assert_eq!((setup.budget.snapshot().calls(), backend.seen().len()), (5, 7));
}

#[tokio::test(start_paused = true)]
async fn layers_stack_around_a_service_that_cannot_fail() {
    let classifier = Classifier::new(|_: &Result<u8, Infallible>| GOOD).always_safe();
    let client =
        Setup::new(1).dependency().generic(classifier).layer(service_fn(|n: u8| ready(Ok(n))));
    assert_eq!(client.send(7).await.unwrap(), 7);
}
