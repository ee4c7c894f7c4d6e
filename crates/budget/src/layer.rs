use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{
    Budget, BudgetLink, Frame, Local, Phase, Striped, Time, lend_budget, offer_budget_to_loop,
};
use stormbreak_core::set_context;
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

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let above = Frame::current().stack;
        let budget = Some(self.budget.local());
        ResponseFuture {
            inner: self.inner.call(request),
            budget,
            called_at: if above.phase == Phase::Calling { above.now } else { Time::NEVER },
            is_counted: false,
        }
    }
}

/// The future of [`RetryBudgetService`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F> {
    #[pin]
    inner: F,
    /// This is `None` only while it is lent to the layers below.
    budget: Option<Local<Budget>>,
    /// The time of the call if a layer above had read the clock, or else `Time::NEVER`.
    called_at: Time,
    is_counted: bool,
}

impl<F: Future> Future for ResponseFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let frame = Frame::current();
        let serves_loop_above = frame.stack.budget == BudgetLink::Wanted;
        // The call is counted here and not in `call`, because a `Buffer` runs `call` in another task,
        // where a retry by the loop above looks like a new call.
        if !std::mem::replace(this.is_counted, true)
            && let Some(budget) = this.budget
        {
            if !serves_loop_above || frame.stack.attempt == 0 {
                let now =
                    if *this.called_at == Time::NEVER { Time::now() } else { *this.called_at };
                budget.0.count_call(now);
            }
            if serves_loop_above {
                offer_budget_to_loop(budget.clone());
            }
        }
        set_context!(budget: if serves_loop_above { BudgetLink::AlreadyUsed } else { BudgetLink::Lent });
        let _lent = lend_budget(this.budget);
        this.inner.poll(cx)
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<F>);
