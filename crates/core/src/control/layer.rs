use std::marker::PhantomData;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::future::ResponseFuture;
use super::guard::Guard;
use super::interface::Control;
use crate::{Classify, ErrorMode, KeepError, Rejection, WrapError};

/// Has a [`Control`] admit each attempt, refuse it or make it wait. It goes below the retry loop. The
/// [module](super) has an example.
///
/// It does that in the call's future, never in `poll_ready`. An attempt that waits is sent later through
/// a clone of the inner service.
#[derive(Clone)]
pub struct ControlLayer<C, Choose, M = WrapError> {
    classifier: C,
    choose: Choose,
    mode: PhantomData<M>,
}

impl<C, Choose> ControlLayer<C, Choose> {
    /// `choose` returns the control for a request: always the same one, or one for each tenant, say.
    /// It is called for every attempt, so the control should be a cheap handle such as an `Arc`.
    /// `classifier` says what the attempt's result means.
    pub fn new<Req, K: Control>(classifier: C, choose: Choose) -> Self
    where
        Choose: Fn(&Req) -> K,
    {
        Self { classifier, choose, mode: PhantomData }
    }

    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> ControlLayer<C, Choose, KeepError> {
        ControlLayer { classifier: self.classifier, choose: self.choose, mode: PhantomData }
    }
}

impl<S, C: Clone, Choose: Clone, M: Clone> Layer<S> for ControlLayer<C, Choose, M> {
    type Service = ControlService<S, C, Choose, M>;

    fn layer(&self, inner: S) -> Self::Service {
        ControlService {
            guard: Guard::new(inner, Rejection::by_control("a control")),
            layer: self.clone(),
        }
    }
}

/// The service of [`ControlLayer`].
#[derive(Clone)]
pub struct ControlService<S, C, Choose, M = WrapError> {
    guard: Guard<S>,
    layer: ControlLayer<C, Choose, M>,
}

impl<S, C, Choose, M> ControlService<S, C, Choose, M> {
    crate::inner_accessors!(guard.inner);
}

impl<S, C, Choose, K, M, Req> Service<Req> for ControlService<S, C, Choose, M>
where
    S: Service<Req> + Clone,
    S::Error: 'static,
    C: Classify<S::Response, S::Error> + Clone,
    Choose: Fn(&Req) -> K,
    K: Control,
    M: ErrorMode<S::Error>,
{
    type Response = S::Response;
    type Error = M::Error;
    type Future = ResponseFuture<S, Req, S::Future, K, C, M>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), M::Error>> {
        self.guard.inner.poll_ready(cx).map_err(M::inner)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let control = (self.layer.choose)(&request);
        let classifier = self.layer.classifier.clone();
        self.guard.allow_cloning();
        self.guard.call(control, classifier, request)
    }
}

crate::opaque_debug!(ControlLayer<C, Choose, M>);
crate::opaque_debug!(ControlService<S, C, Choose, M>);
