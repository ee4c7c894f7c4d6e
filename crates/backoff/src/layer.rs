use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use stormbreak_core::internal::Budget;
use stormbreak_core::{Classify, Replay};
use tower_layer::Layer;
use tower_service::Service;

use crate::stack::LoopSettings;
use crate::{Hedging, JitterBackoff, ResponseFuture};

/// Retries calls as a [`JitterBackoff`] says. It never rejects, and keeps the inner error type.
///
/// A call takes the instance that was polled ready, and starts when its future is first polled. Inside
/// another loop that is able to retry, this one does not.
#[derive(Clone, Debug)]
pub struct JitterBackoffLayer<C> {
    settings: Arc<LoopSettings>,
    classifier: C,
}

impl<C> JitterBackoffLayer<C> {
    /// Retries what `classifier` finds worth retrying and safe to repeat.
    pub fn new(backoff: JitterBackoff, classifier: C) -> Self {
        Self {
            settings: Arc::new(LoopSettings { backoff, budget: None, hedging: None }),
            classifier,
        }
    }

    /// Asks this `RetryBudget` before each retry, instead of finding the stack's own.
    ///
    /// Use this for a stack in which something between the two layers moves the call to another task. The
    /// calls are still counted by a `RetryBudgetLayer`.
    #[must_use]
    pub fn budget(mut self, budget: impl Into<Budget>) -> Self {
        Arc::make_mut(&mut self.settings).budget = Some(budget.into());
        self
    }

    /// Sends a second attempt when the first is slow. See [`Hedging`].
    #[must_use]
    pub fn hedging(mut self, hedging: Hedging) -> Self {
        Arc::make_mut(&mut self.settings).hedging = Some(hedging);
        self
    }
}

impl<S, C: Clone> Layer<S> for JitterBackoffLayer<C> {
    type Service = JitterBackoffService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        JitterBackoffService { inner, layer: self.clone() }
    }
}

/// The service of [`JitterBackoffLayer`].
#[derive(Clone, Debug)]
pub struct JitterBackoffService<S, C> {
    inner: S,
    layer: JitterBackoffLayer<C>,
}

impl<S, C> JitterBackoffService<S, C> {
    stormbreak_core::inner_accessors!();
}

impl<S, C, Req> Service<Req> for JitterBackoffService<S, C>
where
    S: Service<Req> + Clone,
    S::Error: 'static,
    C: Classify<S::Response, S::Error> + Replay<Req> + Clone,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S, C, Req, C::Saved, S::Future, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let clone = self.inner.clone();
        let (JitterBackoffLayer { settings, classifier }, ready) =
            (self.layer.clone(), mem::replace(&mut self.inner, clone));
        ResponseFuture::new(settings, classifier, ready, request)
    }
}
