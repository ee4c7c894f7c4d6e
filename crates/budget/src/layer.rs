use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{
    Below, Budget, BudgetLink, Local, Origin, OwnFrame, Striped, Time,
};
use tower_layer::Layer;
use tower_service::Service;

use crate::RetryBudget;

/// Counts calls into a [`RetryBudget`], and has the stack's `JitterBackoffLayer` ask it before each
/// retry. It works above that layer or below it, never rejects, and keeps the inner error type.
#[derive(Clone, Debug)]
pub struct RetryBudgetLayer {
    budget: Striped<Budget>,
}

impl Default for RetryBudgetLayer {
    fn default() -> RetryBudgetLayer {
        Self::new(RetryBudget::default())
    }
}

impl RetryBudgetLayer {
    /// Every service that this layer makes shares `budget`.
    pub fn new(budget: RetryBudget) -> Self {
        Self { budget: Striped::new(Budget::from(budget)) }
    }
}

impl<S> Layer<S> for RetryBudgetLayer {
    type Service = RetryBudgetService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryBudgetService { inner, budget: self.budget.clone() }
    }
}

/// The service of [`RetryBudgetLayer`].
#[derive(Clone, Debug)]
pub struct RetryBudgetService<S> {
    inner: S,
    budget: Striped<Budget>,
}

impl<S> RetryBudgetService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S: Service<Req>, Req> Service<Req> for RetryBudgetService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let unstarted = Some((Origin::here(), self.budget.local()));
        ResponseFuture {
            below: Below::called(OwnFrame::current(), || self.inner.call(request)),
            unstarted,
        }
    }
}

/// The future of [`RetryBudgetService`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F> {
    #[pin]
    below: Below<F>,
    unstarted: Option<(Origin, Local<Budget>)>,
}

impl<F: Future> Future for ResponseFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        // The call is counted here and not in `call`, because a `Buffer` runs `call` in another task,
        // where a retry by the loop above looks like a new call.
        if let Some((origin, budget)) = this.unstarted.take() {
            let (frame, _) = this.below.as_mut().capture(origin);
            let serves_loop_above = matches!(frame.stack.budget, BudgetLink::Wanted);
            if !serves_loop_above || frame.stack.attempt == 0 {
                budget.0.count_call(Time::now());
            }
            frame.stack.budget = if serves_loop_above {
                frame.heard.budget = Some(budget.clone());
                BudgetLink::AlreadyUsed(budget)
            } else {
                BudgetLink::Lent(budget)
            };
        }
        let poll = this.below.as_mut().poll(false, cx);
        this.below.pass_up();
        poll
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<F>);
