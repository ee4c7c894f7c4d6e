//! The `Dependency` as a Tower layer. One future drives the engine with every control in place, so a
//! call needs one context, one reading of the clock, one timer and one reference count.

#[cfg(feature = "http")]
mod download;
mod future;
mod policy;

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::protocol::Protocol;
use crate::{Dependency, Generic, KeepError, Overrides};
#[cfg(feature = "http")]
pub use download::DownloadFuture;
pub use future::ResponseFuture;
pub(crate) use policy::{Controls, DependencyPolicy, controls};

/// Puts a service under a [`Dependency`]'s controls. `P` is `Http`, `Grpc` or [`Generic`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DependencyLayer<P> {
    dependency: Dependency,
    protocol: P,
}

impl<P> DependencyLayer<P> {
    pub(crate) fn new(dependency: Dependency, protocol: P) -> Self {
        Self { dependency, protocol }
    }

    /// Makes a call through a service that is used only once, without cloning the dependency.
    #[cfg(feature = "reqwest-middleware")]
    #[inline]
    pub(crate) fn send_through<S: Service<Req>, Req>(
        &self,
        service: S,
        request: Req,
        overrides: Overrides,
    ) -> ResponseFuture<S, P, Req, P::Saved, S::Future>
    where
        P: Protocol<Req, S::Response, S::Error>,
    {
        ResponseFuture::new(
            self.dependency.for_call(),
            service,
            self.protocol.clone(),
            request,
            overrides,
        )
    }
}

impl<C> DependencyLayer<Generic<C>> {
    /// Fails with the inner service's own error type, which must be `From<Rejection>`.
    pub fn keep_error(self) -> DependencyLayer<Generic<C, KeepError>> {
        DependencyLayer::new(self.dependency, self.protocol.keep_error())
    }
}

impl<S, P: Clone> Layer<S> for DependencyLayer<P> {
    type Service = Protected<S, P>;

    fn layer(&self, inner: S) -> Protected<S, P> {
        Protected { inner, dependency: self.dependency.clone(), protocol: self.protocol.clone() }
    }
}

/// A service under a [`Dependency`]'s controls: `Protected<Client<HttpConnector, Body>, Http>`, say,
/// or `Protected<Channel, Grpc>`.
///
/// It is always ready. Each call waits for a clone of the inner service, within its deadline. A call
/// starts, and takes its [context](crate::context), when its future is first polled.
#[derive(Clone, Debug)]
pub struct Protected<S, P> {
    inner: S,
    dependency: Dependency,
    protocol: P,
}

impl<S, P> Protected<S, P> {
    stormbreak_core::inner_accessors!();

    /// Makes a call, with no need for `mut`, a clone or `ready`.
    #[inline]
    pub fn send<Req>(&self, request: Req) -> ResponseFuture<S, P, Req, P::Saved, S::Future>
    where
        S: Service<Req> + Clone,
        P: Protocol<Req, S::Response, S::Error>,
    {
        self.send_with(request, Overrides::new())
    }

    /// As [`send`](Self::send), with overrides for this call.
    #[inline]
    pub fn send_with<Req>(
        &self,
        request: Req,
        overrides: Overrides,
    ) -> ResponseFuture<S, P, Req, P::Saved, S::Future>
    where
        S: Service<Req> + Clone,
        P: Protocol<Req, S::Response, S::Error>,
    {
        ResponseFuture::new(
            self.dependency.for_call(),
            self.inner.clone(),
            self.protocol.clone(),
            request,
            overrides,
        )
    }
}

impl<S, P, Req> Service<Req> for Protected<S, P>
where
    S: Service<Req> + Clone,
    P: Protocol<Req, S::Response, S::Error>,
{
    type Response = P::Response;
    type Error = P::Error;
    type Future = ResponseFuture<S, P, Req, P::Saved, S::Future>;

    #[inline]
    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), P::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        self.send(request)
    }
}
