use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{Below, Frame, Origin, OwnFrame, Stack, Time, nanos};
use tower_layer::Layer;
use tower_service::Service;

use crate::headers::{Signals, stamp, stamp_priority};
use crate::request::HttpRequest;

/// Tells the server how much time each attempt has left, which retry it is, and its priority.
///
/// Only a hand-made stack needs it, since the preset does this by itself. Put it just above the
/// client, with no `Buffer` between it and the other layers.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// use std::time::Duration;
/// use stormbreak_core::context;
/// use stormbreak_http::SignalLayer;
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let client = ServiceBuilder::new().layer(SignalLayer::new()).service_fn(
///     |request: http::Request<()>| async move {
///         Ok::<_, std::io::Error>(request.headers()["x-request-timeout-ms"].clone())
///     },
/// );
/// let call = client.oneshot(http::Request::new(()));
/// assert_eq!(context::with_deadline(Duration::from_millis(300), call).await.unwrap(), "295");
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SignalLayer;

impl SignalLayer {
    /// Makes the layer.
    pub fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for SignalLayer {
    type Service = SignalService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        SignalService { inner }
    }
}

/// The service of [`SignalLayer`].
#[derive(Clone, Debug)]
pub struct SignalService<S> {
    inner: S,
}

impl<S> SignalService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S: Service<Req>, Req: HttpRequest> Service<Req> for SignalService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = SignalFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut outer, now) = (OwnFrame::current(), Time::now());
        let own = Signals::take(request.headers_mut());
        let deadline = own
            .timeout_of(&request)
            .map_or(Time::NEVER, |timeout| now.plus(nanos(timeout)))
            .min(outer.inherited.deadline);
        let attempt = if outer.stack.under_loop {
            outer.retry_attempt()
        } else {
            outer.inherited.caller_attempt
        };
        stamp(
            request.headers_mut(),
            own.is_grpc,
            deadline.left(now),
            attempt.max(own.retry_attempt),
        );
        stamp_priority(request.headers_mut(), own.priority(), own.cohort);
        stamp_priority(request.headers_mut(), outer.inherited.priority, outer.inherited.cohort);
        let origin = Some(Origin::here());
        leave_the_stack(&mut outer);
        let inner = outer.enter(|| self.inner.call(request));
        SignalFuture { below: Below::running(outer, inner), origin }
    }
}

/// This layer is the last of its stack, so a call made further in is to another dependency.
fn leave_the_stack(frame: &mut Frame) {
    frame.stack = Stack { attempt: frame.stack.attempt, ..Stack::NONE };
}

/// The future of [`SignalService`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct SignalFuture<F> {
    #[pin]
    below: Below<F>,
    /// `None` after the first poll.
    origin: Option<Origin>,
}

impl<F: Future> Future for SignalFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(origin) = this.origin.take() {
            leave_the_stack(this.below.as_mut().capture(origin).0);
            this.below.as_mut().unjoin();
        }
        let poll = this.below.as_mut().poll(false, cx);
        this.below.pass_up();
        poll
    }
}

stormbreak_core::opaque_debug!(SignalFuture<F>);
