use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use pin_project::pin_project;
use stormbreak_core::internal::{Time, Timer};

use super::{Exchange, InboundBody};
use crate::headers::{Wire, set_deadline_exceeded};

/// The future of [`InboundService`](super::InboundService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct InboundFuture<F> {
    /// `None` if the request had expired on arrival, so that the handler was never called.
    #[pin]
    handler: Option<F>,
    timer: Timer,
    deadline: Time,
    exchange: Exchange,
}

impl<F> InboundFuture<F> {
    pub(super) fn new(handler: Option<F>, deadline: Time, exchange: Exchange) -> Self {
        Self { handler, timer: Timer::default(), deadline, exchange }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for InboundFuture<F> {
    type Output = Result<Response<InboundBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (exchange, deadline) = (&*this.exchange, *this.deadline);
        let polled = this
            .handler
            .as_mut()
            .as_pin_mut()
            .map(|handler| exchange.hop.enter(deadline, || handler.poll(cx)));
        // The clock is read too, because a busy runtime can wake us for tonic's timer before ours.
        let mut time_is_up = || {
            this.timer.poll_until(deadline, cx).is_ready()
                || exchange.wire.has_grpc_headers() && Time::now() >= deadline
        };

        let mut response = match polled {
            Some(Poll::Ready(result)) => result?.map(|body| InboundBody::new(body, exchange)),
            Some(Poll::Pending) if !time_is_up() => return Poll::Pending,
            _ => {
                // The handler is dropped inside its own context, so that a call that was still
                // retrying can mark this response "do not retry".
                exchange.hop.enter(deadline, || this.handler.set(None));
                timed_out(exchange.wire)
            }
        };
        exchange.update_retry_mark(response.status(), response.headers_mut());
        Poll::Ready(Ok(response))
    }
}

fn timed_out<B>(wire: Wire) -> Response<InboundBody<B>> {
    let mut response = Response::new(InboundBody::default());
    if wire.has_grpc_headers() {
        let content_type =
            if wire == Wire::Grpc { "application/grpc" } else { "application/grpc-web+proto" };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        set_deadline_exceeded(response.headers_mut());
    } else {
        *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    }
    response
}

stormbreak_core::opaque_debug!(InboundFuture<F>);
