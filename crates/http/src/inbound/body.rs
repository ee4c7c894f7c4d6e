use std::pin::Pin;
use std::task::{Context, Poll};

use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::Exchange;
use crate::body_deadline::BodyDeadline;
use crate::headers::{Wire, set_deadline_exceeded};

/// The body of a response from [`InboundService`](super::InboundService): the handler's, or empty.
#[pin_project]
pub struct InboundBody<B> {
    #[pin]
    inner: Option<B>,
    /// Set for gRPC, where the handler keeps working while the body is read and sends its status
    /// in the trailers.
    stream: Option<(Exchange, BodyDeadline)>,
}

impl<B> InboundBody<B> {
    pub(super) fn new(inner: B, exchange: &Exchange) -> Self {
        let stream = (exchange.wire == Wire::Grpc)
            .then(|| (exchange.clone(), BodyDeadline::new(exchange.callers_deadline)));
        Self { inner: Some(inner), stream }
    }
}

impl<B> Default for InboundBody<B> {
    fn default() -> Self {
        Self { inner: None, stream: None }
    }
}

impl<B: Body> Body for InboundBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(inner) = this.inner.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let Some((exchange, deadline)) = this.stream else { return inner.poll_frame(cx) };

        let mut frame = exchange.hop.enter(deadline.at, || inner.poll_frame(cx));
        if deadline.cuts(&frame, cx) {
            exchange.hop.enter(deadline.at, || this.inner.set(None));
            let mut trailers = HeaderMap::new();
            set_deadline_exceeded(&mut trailers);
            frame = Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        if let Poll::Ready(Some(Ok(frame))) = &mut frame
            && let Some(trailers) = frame.trailers_mut()
        {
            exchange.update_retry_mark(StatusCode::OK, trailers);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            // The deadline can end a stream early.
            Some(inner) if self.stream.is_some() && !inner.is_end_stream() => SizeHint::default(),
            Some(inner) => inner.size_hint(),
            None => SizeHint::with_exact(0),
        }
    }
}

stormbreak_core::opaque_debug!(InboundBody<B>);
