use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use stormbreak_core::control::{self, Control};
use stormbreak_core::internal::{Time, nanos};
use stormbreak_core::{Classify, ErrorMode, KeepError, WrapError};
use tower_layer::Layer;
use tower_service::Service;

use crate::circuit::Circuit;
use crate::control::{BreakerControl, ClientWait};
use crate::{CircuitBreaker, ResponseFuture};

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
        CircuitBreakerService {
            inner,
            layer: self.clone(),
            inner_skipped: false,
            wait: ClientWait::NONE,
        }
    }
}

/// The service of [`CircuitBreakerLayer`].
pub struct CircuitBreakerService<S, C, K = Unscoped, M = WrapError> {
    inner: S,
    layer: CircuitBreakerLayer<C, K, M>,
    /// `poll_ready` found the breaker open, and said "ready" without asking the inner service.
    inner_skipped: bool,
    /// How long the next call has waited for the inner service.
    wait: ClientWait,
}

impl<S: Clone, C: Clone, K: Clone, M: Clone> Clone for CircuitBreakerService<S, C, K, M> {
    /// A clone has not been polled ready, whatever this service has.
    fn clone(&self) -> CircuitBreakerService<S, C, K, M> {
        self.layer.layer(self.inner.clone())
    }
}

impl<S, C, K, M> CircuitBreakerService<S, C, K, M> {
    stormbreak_core::inner_accessors!();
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
    type Future = ResponseFuture<S::Future, C, M>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        let circuit = self.layer.breaker.circuit();
        self.inner_skipped = !self.layer.scoped && !circuit.is_closed() && is_open_now(circuit);
        if self.inner_skipped {
            return Poll::Ready(Ok(()));
        }
        let poll = self.inner.poll_ready(cx);
        if poll.is_pending() && !self.layer.scoped {
            start_waiting(&mut self.wait, circuit);
        }
        poll.map_err(M::inner)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let layer = &self.layer;
        let breaker = BreakerControl(match layer.scope.scope(&request) {
            Some(name) => layer.breaker.scope(&name).circuit().local(),
            None => layer.breaker.circuit().local(),
        });
        let wait = std::mem::replace(&mut self.wait, ClientWait::NONE);
        let attempt = control::ResponseFuture::start(
            breaker,
            layer.classifier.clone(),
            layer.attempt_time,
            |breaker, attempt| match self.inner_skipped {
                true => Err(breaker.0.reject(attempt.limit.started)),
                false => breaker.admit(attempt).map(|permit| permit.after(wait)),
            },
            || self.inner.call(request),
        );
        ResponseFuture { attempt }
    }
}

#[cold]
fn is_open_now(circuit: &Circuit) -> bool {
    circuit.is_open(Time::now())
}

#[cold]
fn start_waiting(wait: &mut ClientWait, circuit: &Circuit) {
    wait.start(circuit, Time::now());
}

stormbreak_core::opaque_debug!(CircuitBreakerLayer<C, K, M>);
stormbreak_core::opaque_debug!(CircuitBreakerService<S, C, K, M>);
