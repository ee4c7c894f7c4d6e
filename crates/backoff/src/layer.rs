use std::sync::Arc;
use std::task::{Context, Poll};

use stormbreak_core::internal::Budget;
use stormbreak_core::{Classify, Replay};
use tower_layer::Layer;
use tower_service::Service;

use crate::{Hedging, JitterBackoff, ResponseFuture};

/// Retries calls as a [`JitterBackoff`] says. It never rejects, and keeps the inner error type.
///
/// The first attempt uses the instance that was polled ready. Retries use a clone, which is polled
/// ready first. Inside another loop that is able to retry, this one does not.
#[derive(Clone, Debug)]
pub struct JitterBackoffLayer<C> {
    pub(crate) settings: LoopSettings,
    pub(crate) classifier: C,
}

// `repr(C)` keeps `backoff` first. Each call copies these twice, and in the other order the second copy
// would read across pieces that the first has just written, so the processor would wait for them.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct LoopSettings {
    pub(crate) backoff: JitterBackoff,
    /// These are behind one pointer, because each call clones the settings.
    optional: Option<Arc<OptionalSettings>>,
}

#[derive(Clone, Debug, Default)]
struct OptionalSettings {
    budget: Option<Budget>,
    hedging: Option<Hedging>,
}

impl LoopSettings {
    pub(crate) fn budget(&self) -> Option<&Budget> {
        self.optional.as_ref()?.budget.as_ref()
    }

    #[inline]
    pub(crate) fn hedging(&self) -> Option<&Hedging> {
        self.optional.as_ref()?.hedging.as_ref()
    }

    fn optional_mut(&mut self) -> &mut OptionalSettings {
        Arc::make_mut(self.optional.get_or_insert_default())
    }
}

impl<C> JitterBackoffLayer<C> {
    /// Retries what `classifier` finds worth retrying and safe to repeat.
    pub fn new(backoff: JitterBackoff, classifier: C) -> Self {
        Self { settings: LoopSettings { backoff, optional: None }, classifier }
    }

    /// Asks this `RetryBudget` before each retry, instead of finding the stack's own.
    ///
    /// Use this for a stack in which something between the two layers moves the call to another task. The
    /// calls are still counted by a `RetryBudgetLayer`.
    #[must_use]
    pub fn budget(mut self, budget: impl Into<Budget>) -> Self {
        self.settings.optional_mut().budget = Some(budget.into());
        self
    }

    /// Sends a second attempt when the first is slow. See [`Hedging`].
    #[must_use]
    pub fn hedging(mut self, hedging: Hedging) -> Self {
        self.settings.optional_mut().hedging = Some(hedging);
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
    type Future = ResponseFuture<S, C, Req, C::Saved, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::start(&mut self.inner, &self.layer, request)
    }
}
