use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use stormbreak_core::control;
use stormbreak_core::internal::{Guard, Local, nanos};
use stormbreak_core::{Classify, ErrorMode, KeepError, Rejection, WrapError};
use tower_layer::Layer;
use tower_service::Service;

use crate::circuit::Circuit;
use crate::control::BreakerControl;
use crate::{BreakerState, CircuitBreaker};

/// The future of [`CircuitBreakerService`].
pub type ResponseFuture<S, Req, F, C, M> =
    control::ResponseFuture<S, Req, F, BreakerControl<Local<Circuit>>, C, M>;

/// Names the scope of a request. This trait is sealed: only [`Unscoped`] and functions of the form
/// `Fn(&Req) -> Option<String>` implement it.
pub trait Scope<Req>: sealed::Sealed<Req> {
    #[doc(hidden)]
    fn scope(&self, request: &Req) -> Option<String>;
}

/// One breaker for all requests. This is the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unscoped;

impl<Req> Scope<Req> for Unscoped {
    #[inline]
    fn scope(&self, _request: &Req) -> Option<String> {
        None
    }
}

impl<Req, F: Fn(&Req) -> Option<String>> Scope<Req> for F {
    fn scope(&self, request: &Req) -> Option<String> {
        self(request)
    }
}

mod sealed {
    pub trait Sealed<Req> {}
    impl<Req> Sealed<Req> for super::Unscoped {}
    impl<Req, F: Fn(&Req) -> Option<String>> Sealed<Req> for F {}
}

/// Guards a service with a [`CircuitBreaker`]. It goes below the retry loop, so that it sees each
/// attempt.
///
/// It rejects in `call`, never in `poll_ready`. While it is open it is always ready, so that no
/// caller waits for the inner service only to be rejected.
#[derive(Clone)]
pub struct CircuitBreakerLayer<C, K = Unscoped, M = WrapError> {
    /// A retry layer above clones this for every call. The handle has two reference counts, and this has one.
    breaker: Arc<CircuitBreaker>,
    classifier: C,
    scope: K,
    scoped: bool,
    attempt_time: Option<u64>,
    mode: PhantomData<M>,
}

impl<C> CircuitBreakerLayer<C> {
    /// Tells `breaker` the outcome of each attempt, as `classifier` reads it.
    pub fn new(breaker: CircuitBreaker, classifier: C) -> Self {
        Self {
            breaker: Arc::new(breaker),
            classifier,
            scope: Unscoped,
            scoped: false,
            attempt_time: None,
            mode: PhantomData,
        }
    }
}

impl<C, K, M> CircuitBreakerLayer<C, K, M> {
    /// Keeps a separate breaker for each scope that `scope` names: for each host, say. `None`
    /// names the main breaker.
    pub fn scoped<K2>(self, scope: K2) -> CircuitBreakerLayer<C, K2, M> {
        let Self { breaker, classifier, attempt_time, mode, .. } = self;
        CircuitBreakerLayer { breaker, classifier, scope, scoped: true, attempt_time, mode }
    }

    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> CircuitBreakerLayer<C, K, KeepError> {
        let Self { breaker, classifier, scope, scoped, attempt_time, .. } = self;
        CircuitBreakerLayer { breaker, classifier, scope, scoped, attempt_time, mode: PhantomData }
    }

    /// The time that an attempt is allowed, when no `DeadlineLayer` above says so; 10 s by default.
    /// A caller that leaves after half of it counts as a failure. Set it to the limit of any other
    /// kind of timeout above this layer.
    #[must_use]
    pub fn attempt_time(self, allowed: Duration) -> Self {
        Self { attempt_time: Some(nanos(allowed)), ..self }
    }
}

impl<S, C: Clone, K: Clone, M: Clone> Layer<S> for CircuitBreakerLayer<C, K, M> {
    type Service = CircuitBreakerService<S, C, K, M>;

    fn layer(&self, inner: S) -> Self::Service {
        let mut guard = Guard::new(inner, Rejection::circuit_open());
        guard.attempt_time = self.attempt_time.unwrap_or(guard.attempt_time);
        CircuitBreakerService { guard, layer: self.clone() }
    }
}

/// The service of [`CircuitBreakerLayer`].
#[derive(Clone)]
pub struct CircuitBreakerService<S, C, K = Unscoped, M = WrapError> {
    guard: Guard<S>,
    layer: CircuitBreakerLayer<C, K, M>,
}

impl<S, C, K, M> CircuitBreakerService<S, C, K, M> {
    stormbreak_core::inner_accessors!(guard.inner);
}

impl<S, C, K, M, Req> Service<Req> for CircuitBreakerService<S, C, K, M>
where
    S: Service<Req>,
    S::Error: 'static,
    C: Classify<S::Response, S::Error> + Clone,
    K: Scope<Req>,
    M: ErrorMode<S::Error>,
{
    type Response = S::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, Req, S::Future, C, M>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        let readiness = self.guard.inner.poll_ready(cx).map_err(M::inner);
        // The inner service is asked first, because the call may be for a route that is healthy.
        let breaker = &self.layer.breaker;
        self.guard.is_unready = readiness.is_pending()
            && !self.layer.scoped
            && !breaker.circuit().is_closed()
            && matches!(breaker.state(), BreakerState::Open | BreakerState::ForcedOpen);
        if self.guard.is_unready { Poll::Ready(Ok(())) } else { readiness }
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let layer = &self.layer;
        let breaker = BreakerControl(match layer.scope.scope(&request) {
            Some(name) => layer.breaker.scope(&name).circuit().local(),
            None => layer.breaker.circuit().local(),
        });
        self.guard.call(breaker, layer.classifier.clone(), request)
    }
}

stormbreak_core::opaque_debug!(CircuitBreakerLayer<C, K, M>);
stormbreak_core::opaque_debug!(CircuitBreakerService<S, C, K, M>);
