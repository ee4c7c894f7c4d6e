use std::future::{Ready, ready};
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Waker};

use stormbreak_core::internal::{After, BudgetLink, Frame, Time};
use tower::retry::budget::Budget;
use tower::retry::{Policy, RetryLayer};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::{RetryBudget, RetryBudgetLayer};

fn poll_once<F: Future>(future: F) -> F::Output {
    let mut cx = Context::from_waker(Waker::noop());
    match std::pin::pin!(future).poll(&mut cx) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("the future had to wait"),
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_routes_and_their_clones_share_one_budget() {
    let budget = RetryBudget::default();
    let layer = RetryBudgetLayer::new(budget.clone());
    for route in 0..50 {
        let service = layer.layer(service_fn(|()| ready(Err::<(), u32>(route))));
        assert_eq!(service.clone().oneshot(()).await, Err(route));
        assert_eq!(service.oneshot(()).await, Err(route));
    }
    assert_eq!(budget.snapshot().calls(), 100);
}

#[tokio::test(start_paused = true)]
async fn loop_below_is_offered_the_budget_only_inside_the_call() {
    let budget = RetryBudget::default();
    let service = RetryBudgetLayer::new(budget.clone()).layer(service_fn(|()| async {
        tokio::task::yield_now().await;
        match Frame::current().stack.budget {
            BudgetLink::Lent(lent) => {
                Clone::clone(&*lent).grant(After::Other, Time::now(), 0).ok_or(())
            }
            _ => Err(()),
        }
    }));
    let _grant = service.oneshot(()).await.unwrap();
    assert_eq!((budget.snapshot().calls(), budget.snapshot().retries()), (1, 1));
    assert!(matches!(Frame::current().stack.budget, BudgetLink::None));
}

#[tokio::test(start_paused = true)]
async fn only_the_loop_that_wants_the_budget_gets_it_and_has_its_retries_left_uncounted() {
    for (budget_wanted, attempt, counted) in [(true, 0, 1), (true, 1, 0), (false, 1, 1)] {
        let budget = RetryBudget::default();
        let mut service = RetryBudgetLayer::new(budget.clone())
            .layer(service_fn(|()| async { Ok::<_, ()>(Frame::current().stack.budget) }));
        let mut in_loop = Frame::EMPTY;
        in_loop.stack.attempt = attempt;
        in_loop.stack.budget = if budget_wanted { BudgetLink::Wanted } else { BudgetLink::None };
        let below = in_loop.enter(|| poll_once(service.call(()))).unwrap();
        assert_eq!(
            (budget.snapshot().calls(), in_loop.heard.budget.is_some()),
            (counted, budget_wanted)
        );
        assert_eq!(matches!(below, BudgetLink::AlreadyUsed(_)), budget_wanted);
    }
}

struct Readiness(Poll<Result<(), ()>>);

impl Service<()> for Readiness {
    type Response = ();
    type Error = ();
    type Future = Ready<Result<(), ()>>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), ()>> {
        self.0
    }

    fn call(&mut self, (): ()) -> Self::Future {
        ready(Ok(()))
    }
}

#[test]
fn readiness_is_the_inner_services() {
    for readiness in [Poll::Pending, Poll::Ready(Err(())), Poll::Ready(Ok(()))] {
        let mut service = RetryBudgetLayer::default().layer(Readiness(readiness));
        assert_eq!(service.poll_ready(&mut Context::from_waker(Waker::noop())), readiness);
    }
}

#[derive(Clone)]
struct WhileBudgeted(RetryBudget);

impl Policy<(), (), ()> for WhileBudgeted {
    type Future = Ready<()>;

    fn retry(&mut self, (): &mut (), result: &mut Result<(), ()>) -> Option<Ready<()>> {
        (result.is_err() && self.0.withdraw()).then(|| ready(()))
    }

    fn clone_request(&mut self, (): &()) -> Option<()> {
        Some(())
    }
}

#[tokio::test(start_paused = true)]
async fn budget_bounds_towers_own_retry() {
    let (budget, attempts) = (RetryBudget::default(), AtomicU32::new(0));
    let service = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new(budget.clone()))
        .layer(RetryLayer::new(WhileBudgeted(budget)))
        .service_fn(|()| {
            assert!(attempts.fetch_add(1, Ordering::Relaxed) < 5000, "the retries never end");
            ready(Err(()))
        });
    for _ in 0..1000 {
        assert_eq!(service.clone().oneshot(()).await, Err(()));
    }
    assert_eq!(attempts.load(Ordering::Relaxed), 1100);
}
