use std::marker::PhantomData;
use std::task::{Context, Poll};

use stormbreak_core::control;
use stormbreak_core::internal::{Guard, Local};
use stormbreak_core::{Classify, ErrorMode, KeepError, Rejection, WrapError};
use tower_layer::Layer;
use tower_service::Service;

use crate::InFlightLimit;
use crate::gate::Gate;

/// The future of [`InFlightLimitService`].
pub type ResponseFuture<S, Req, F, C, M> = control::ResponseFuture<S, Req, F, Local<Gate>, C, M>;

/// Guards a service with an [`InFlightLimit`]. It goes below the retry loop and the circuit breaker,
/// so that it sees each attempt that is really sent. With no `DeadlineLayer` above it, it assumes that
/// callers wait for 10 s.
///
/// It rejects in `call`, never in `poll_ready`.
#[derive(Clone)]
pub struct InFlightLimitLayer<C, M = WrapError> {
    limit: InFlightLimit,
    classifier: C,
    mode: PhantomData<M>,
}

impl<C> InFlightLimitLayer<C> {
    /// Applies `limit`. `classifier` says which results are successes and which are timeouts.
    pub fn new(limit: InFlightLimit, classifier: C) -> Self {
        Self { limit, classifier, mode: PhantomData }
    }

    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> InFlightLimitLayer<C, KeepError> {
        InFlightLimitLayer { limit: self.limit, classifier: self.classifier, mode: PhantomData }
    }
}

impl<S, C: Clone, M: Clone> Layer<S> for InFlightLimitLayer<C, M> {
    type Service = InFlightLimitService<S, C, M>;

    fn layer(&self, inner: S) -> Self::Service {
        InFlightLimitService {
            guard: Guard::new(inner, Rejection::over_limit()),
            layer: self.clone(),
        }
    }
}

/// The service of [`InFlightLimitLayer`].
#[derive(Clone)]
pub struct InFlightLimitService<S, C, M = WrapError> {
    guard: Guard<S>,
    layer: InFlightLimitLayer<C, M>,
}

impl<S, C, M> InFlightLimitService<S, C, M> {
    stormbreak_core::inner_accessors!(guard.inner);
}

impl<S, C, M, Req> Service<Req> for InFlightLimitService<S, C, M>
where
    S: Service<Req>,
    S::Error: 'static,
    C: Classify<S::Response, S::Error> + Clone,
    M: ErrorMode<S::Error>,
{
    type Response = S::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, Req, S::Future, C, M>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        self.guard.inner.poll_ready(cx).map_err(M::inner)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        self.guard.call(self.layer.limit.gate().local(), self.layer.classifier.clone(), request)
    }
}

stormbreak_core::opaque_debug!(InFlightLimitLayer<C, M>);
stormbreak_core::opaque_debug!(InFlightLimitService<S, C, M>);
