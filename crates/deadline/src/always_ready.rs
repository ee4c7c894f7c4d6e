use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::StopReason;
use stormbreak_core::internal::{Below, Origin, OwnFrame, Time, report};
use tower_layer::Layer;
use tower_service::Service;

/// The layer that [`DeadlineLayer::always_ready`](crate::DeadlineLayer::always_ready) puts below the
/// deadline.
#[derive(Clone, Copy, Debug)]
pub struct AlwaysReadyLayer(pub(crate) ());

impl<S> Layer<S> for AlwaysReadyLayer {
    type Service = AlwaysReady<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AlwaysReady { inner }
    }
}

/// A service that is always ready. Each call waits for a clone of the inner service to be ready.
#[derive(Clone, Debug)]
pub struct AlwaysReady<S> {
    inner: S,
}

impl<S: Service<Req> + Clone, Req> Service<Req> for AlwaysReady<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ReadyFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (service, below) =
            (self.inner.clone(), Below::idle(OwnFrame::default(), Some(request)));
        ReadyFuture { service, origin: Some(Origin::here()), below }
    }
}

/// The future of [`AlwaysReady`].
// Not tower's `Oneshot`, whose bound on `S` keeps rustc from proving some futures `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ReadyFuture<S, Req, F> {
    service: S,
    /// `None` after the first poll.
    origin: Option<Origin>,
    #[pin]
    below: Below<F, Req>,
}

impl<S, Req, F> Future for ReadyFuture<S, Req, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(origin) = this.origin.take() {
            this.below.as_mut().capture(origin);
        }
        // The deadline layer above polls this future before its timer. If the time is up, it is about to
        // reject the call, so nothing may be sent.
        if this.below.as_mut().request().is_some()
            && this.service.poll_ready(cx)?.is_ready()
            && Time::now() < this.below.frame.inherited.deadline
        {
            this.below.as_mut().call(|request| this.service.call(request));
        }
        let poll = this.below.as_mut().poll(false, cx);
        if this.below.as_mut().request().is_some() {
            let heard = &mut this.below.as_mut().frame_mut().heard;
            let unsent = Some(report(0, StopReason::Deadline));
            (heard.own_call.report, heard.inner_calls.last_report) = (unsent, unsent);
        }
        this.below.pass_up();
        poll
    }
}

stormbreak_core::opaque_debug!(ReadyFuture<S, Req, F>);
