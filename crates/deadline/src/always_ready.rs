use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::StopReason;
use stormbreak_core::internal::{Frame, Phase, Time, report, report_progress};
use stormbreak_core::set_context;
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
        ReadyFuture { service: self.inner.clone(), request: Some(request), called: None }
    }
}

/// The future of [`AlwaysReady`].
// Not tower's `Oneshot`, whose bound on `S` keeps rustc from proving some futures `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ReadyFuture<S, Req, F> {
    service: S,
    request: Option<Req>,
    #[pin]
    called: Option<F>,
}

impl<S, Req, F> Future for ReadyFuture<S, Req, F>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if this.called.is_none() {
            let is_ready = this.service.poll_ready(cx)?.is_ready();
            let (frame, now) = (Frame::current(), Time::now());
            // The deadline layer above polls this future before its timer. If the time is up, it is
            // about to reject the call, so nothing may be sent.
            if !is_ready || now >= frame.inherited.deadline {
                report_progress(frame.stack.call, report(0, StopReason::Deadline));
                return Poll::Pending;
            }
            set_context!(phase: Phase::Calling, now: now);
            this.called.set(this.request.take().map(|request| this.service.call(request)));
        }
        this.called.as_pin_mut().map_or(Poll::Pending, |called| called.poll(cx))
    }
}

stormbreak_core::opaque_debug!(ReadyFuture<S, Req, F>);
