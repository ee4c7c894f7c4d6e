use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower_service::Service;

use crate::shared::Visit;
use crate::{Readdress, Replicas};

/// The future of [`Replicas`].
// With `S: Service<Req>` here, rustc fails to prove that users' futures are `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, R, Req, F> {
    /// The replica is picked at the first poll, because below a `Buffer` only that has the call's context.
    unpicked: Option<Replicas<S, R>>,
    request: Option<Req>,
    client: Option<S>,
    #[pin]
    response: Option<F>,
    visit: Option<Visit<S>>,
}

impl<S, R, Req, F> ResponseFuture<S, R, Req, F> {
    pub(crate) fn new(replicas: Replicas<S, R>, request: Req) -> Self {
        let (unpicked, request) = (Some(replicas), Some(request));
        Self { unpicked, request, client: None, response: None, visit: None }
    }
}

impl<S, R, Req, F, Res, E> ResponseFuture<S, R, Req, F>
where
    S: Service<Req, Future = F, Error = E> + Clone,
    F: Future<Output = Result<Res, E>>,
    R: Readdress<Req>,
{
    fn poll_response(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, E>> {
        let mut this = self.project();
        if let Some((replicas, request)) = this.unpicked.take().zip(this.request.as_mut()) {
            let barred = replicas.fallbacks.iter().zip(1..).filter(|(it, _)| !it.accepts(request));
            let barred = barred.fold(0, |bits, (_, tier)| bits | 1 << tier);
            let (visit, client) = Visit::start(Arc::clone(&replicas.shared), barred);
            if let Some(fallback) = visit.tier().checked_sub(1) {
                replicas.fallbacks[fallback].readdress(request);
            }
            (*this.visit, *this.client) = (Some(visit), Some(client));
        }
        if let Some(client) = this.client {
            ready!(client.poll_ready(cx))?;
            this.response.set(this.request.take().map(|request| client.call(request)));
            *this.client = None;
        }
        this.response.as_pin_mut().map_or(Poll::Pending, |response| response.poll(cx))
    }
}

impl<S, R, Req, F, Res, E> Future for ResponseFuture<S, R, Req, F>
where
    S: Service<Req, Future = F, Error = E> + Clone,
    F: Future<Output = Result<Res, E>>,
    R: Readdress<Req>,
{
    type Output = Result<Res, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.as_mut().poll_response(cx));
        let this = self.project();
        if let Some(visit) = this.visit.take() {
            match this.client.take() {
                Some(_) => visit.client_failed(),
                None => visit.answered(result.is_err()),
            }
        }
        Poll::Ready(result)
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<S, R, Req, F>);
