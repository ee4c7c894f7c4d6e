use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project::pin_project;
use stormbreak_core::BoxError;

use super::{BodyFinding, BufferResponse, BufferedBody};
use crate::transport::classify_body_error;

/// The future of [`ReadBodyService`](super::ReadBodyService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ReadBodyFuture<F, B> {
    #[pin]
    headers: F,
    /// Set once the headers have arrived.
    response: Option<Response<BufferedBody<B>>>,
    max_bytes: usize,
}

impl<F, B> ReadBodyFuture<F, B> {
    pub(super) fn new(headers: F, max_bytes: usize) -> Self {
        Self { headers, response: None, max_bytes }
    }
}

impl<F, B, Res, E> Future for ReadBodyFuture<F, B>
where
    F: Future<Output = Result<Res, E>>,
    Res: BufferResponse<Body = B>,
    B: Body<Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Res::Buffered, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = match this.response.take() {
            Some(response) => response,
            None => ready!(this.headers.poll(cx))?.into_http().map(BufferedBody::new),
        };
        if response.status().is_success()
            && response.body_mut().poll_fill(*this.max_bytes, cx).is_pending()
        {
            *this.response = Some(response);
            return Poll::Pending;
        }
        if let Some(outcome) = response.body().error().map(classify_body_error) {
            response.extensions_mut().insert(BodyFinding::Failed(outcome));
        }
        Poll::Ready(Ok(Res::from_http(response)))
    }
}

stormbreak_core::opaque_debug!(ReadBodyFuture<F, B>);
