use std::marker::PhantomData;
use std::task::{Context, Poll};

use stormbreak_core::control;
use stormbreak_core::internal::{Guard, Local};
use stormbreak_core::{Classify, ErrorMode, KeepError, Rejection, WrapError};
use tower_layer::Layer;
use tower_service::Service;

use crate::control::PauseControl;
use crate::{Pacing, SharedPause};

/// The future of [`SharedPauseService`].
pub type ResponseFuture<S, Req, F, C, M> =
    control::ResponseFuture<S, Req, F, Local<PauseControl>, C, M>;

/// Chooses the pause for a request. This trait is sealed: it is [`Unscoped`], or a
/// `Fn(&Req) -> Option<String>`.
pub trait Scope<Req>: sealed::ScopeName<Req> {}

impl<Req, K: sealed::ScopeName<Req>> Scope<Req> for K {}

/// One pause for all requests. This is the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unscoped;

mod sealed {
    pub trait ScopeName<Req> {
        #[inline]
        fn name(&self, _request: &Req) -> Option<String> {
            None
        }
    }

    impl<Req> ScopeName<Req> for super::Unscoped {}

    impl<Req, F: Fn(&Req) -> Option<String>> ScopeName<Req> for F {
        fn name(&self, request: &Req) -> Option<String> {
            self(request)
        }
    }
}

/// Holds back attempts while a [`SharedPause`] lasts, and starts a pause when an attempt meets a rate
/// limit.
///
/// Put it below a `JitterBackoffLayer` or a `Dependency`'s layer, with no `Buffer` in between. With no
/// such layer above it, a call does not wait, and fails at once with `ErrorKind::Paused`.
///
/// It refuses in `call`, never in `poll_ready`.
#[derive(Clone)]
pub struct SharedPauseLayer<C, K = Unscoped, M = WrapError> {
    pause: SharedPause,
    classifier: C,
    scope: K,
    mode: PhantomData<M>,
}

impl<C> SharedPauseLayer<C> {
    /// Starts `pause` when `classifier` reads an attempt's result as throttled, with a hint.
    pub fn new(pause: SharedPause, classifier: C) -> Self {
        Self { pause, classifier, scope: Unscoped, mode: PhantomData }
    }
}

impl<C, K, M> SharedPauseLayer<C, K, M> {
    /// Keeps a separate pause for each scope that `scope` names: for each tenant, say. `None` names
    /// the main pause.
    pub fn scoped<K2>(self, scope: K2) -> SharedPauseLayer<C, K2, M> {
        let Self { pause, classifier, mode, .. } = self;
        SharedPauseLayer { pause, classifier, scope, mode }
    }

    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> SharedPauseLayer<C, K, KeepError> {
        let Self { pause, classifier, scope, .. } = self;
        SharedPauseLayer { pause, classifier, scope, mode: PhantomData }
    }
}

impl<S, C: Clone, K: Clone, M: Clone> Layer<S> for SharedPauseLayer<C, K, M> {
    type Service = SharedPauseService<S, C, K, M>;

    fn layer(&self, inner: S) -> Self::Service {
        SharedPauseService { guard: Guard::new(inner, Rejection::paused()), layer: self.clone() }
    }
}

/// The service of [`SharedPauseLayer`].
#[derive(Clone)]
pub struct SharedPauseService<S, C, K = Unscoped, M = WrapError> {
    guard: Guard<S>,
    layer: SharedPauseLayer<C, K, M>,
}

impl<S, C, K, M> SharedPauseService<S, C, K, M> {
    stormbreak_core::inner_accessors!(guard.inner);
}

impl<S, C, K, M, Req> Service<Req> for SharedPauseService<S, C, K, M>
where
    S: Service<Req, Error: 'static>,
    C: Classify<S::Response, S::Error> + Clone,
    K: Scope<Req>,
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
        let SharedPauseLayer { pause, classifier, scope, .. } = &self.layer;
        let pause = match scope.name(&request) {
            Some(name) => pause.scope(&name).control().local(),
            None => pause.control().local(),
        };
        self.guard.call(pause, classifier.clone(), request)
    }
}

/// Keeps attempts within a quota. [`Pacing`] has the rules.
///
/// Put it below a `JitterBackoffLayer` or a `Dependency`'s layer, so that retries are paced too and
/// `Overrides::cost` reaches it. It also works alone: a call then waits within its inherited deadline.
///
/// It waits in the call's future, never in `poll_ready`, and sends through a clone of the inner service.
#[derive(Clone)]
pub struct PacingLayer<C, K = Unscoped, M = WrapError>(SharedPauseLayer<C, K, M>);

/// The service of [`PacingLayer`].
pub type PacingService<S, C, K = Unscoped, M = WrapError> = SharedPauseService<S, C, K, M>;

impl<C> PacingLayer<C> {
    /// Paces attempts, and learns from those that `classifier` reads as throttled.
    pub fn new(pacing: Pacing, classifier: C) -> Self {
        Self(SharedPauseLayer::new(pacing.0, classifier))
    }
}

impl<C, K, M> PacingLayer<C, K, M> {
    /// Gives each scope that `scope` names a quota of its own. `None` names the main one.
    pub fn scoped<K2>(self, scope: K2) -> PacingLayer<C, K2, M> {
        PacingLayer(self.0.scoped(scope))
    }

    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> PacingLayer<C, K, KeepError> {
        PacingLayer(self.0.keep_error())
    }
}

impl<S: Clone, C: Clone, K: Clone, M: Clone> Layer<S> for PacingLayer<C, K, M> {
    type Service = PacingService<S, C, K, M>;

    fn layer(&self, inner: S) -> Self::Service {
        let mut service = self.0.layer(inner);
        service.guard.allow_cloning();
        service
    }
}

stormbreak_core::opaque_debug!(PacingLayer<C, K, M>);
stormbreak_core::opaque_debug!(SharedPauseLayer<C, K, M>);
stormbreak_core::opaque_debug!(SharedPauseService<S, C, K, M>);
