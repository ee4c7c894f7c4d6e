use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use stormbreak_core::BoxError;

use crate::transport::Cause;

/// A response's body from [`ReadBodyLayer`](super::ReadBodyLayer). It yields the bytes that were
/// read in advance, and then whatever followed them.
pub struct BufferedBody<B> {
    buffered: BytesMut,
    rest: Rest<B>,
}

enum Rest<B> {
    Unread(B),
    Trailers(HeaderMap),
    Failed(BoxError),
    Nothing,
}

impl<B> BufferedBody<B> {
    pub(super) fn new(body: B) -> Self {
        Self { buffered: BytesMut::new(), rest: Rest::Unread(body) }
    }

    /// What has been read so far, up to `max_bytes` of it.
    pub(super) fn start(&self, max_bytes: usize) -> &[u8] {
        &self.buffered[..self.buffered.len().min(max_bytes)]
    }

    pub(super) fn error(&self) -> Option<Cause<'_>> {
        match &self.rest {
            Rest::Failed(error) => Some(&**error),
            _ => None,
        }
    }
}

impl<B: Body<Error: Into<BoxError>> + Unpin> BufferedBody<B> {
    /// Reads until the body ends or fails, or is known to be longer than `max_bytes`.
    pub(super) fn poll_fill(&mut self, max_bytes: usize, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_until(|read, rest| rest.saturating_add(read as u64) > max_bytes as u64, cx)
    }

    /// Reads until the body ends or fails, or `bytes` of it have been read.
    pub(super) fn poll_start(&mut self, bytes: usize, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_until(|read, _| read >= bytes, cx)
    }

    /// `is_enough` is given the bytes that have been read, and those that are known to follow.
    fn poll_until(
        &mut self,
        is_enough: impl Fn(usize, u64) -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        while let Rest::Unread(body) = &mut self.rest {
            if is_enough(self.buffered.len(), body.size_hint().lower()) {
                break;
            }
            match ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.buffered.put(data),
                Some(Ok(Err(frame))) => {
                    self.rest = frame.into_trailers().map_or(Rest::Nothing, Rest::Trailers);
                }
                Some(Err(error)) => self.rest = Rest::Failed(error.into()),
                None => self.rest = Rest::Nothing,
            }
        }
        Poll::Ready(())
    }
}

impl<B: Body<Error: Into<BoxError>> + Unpin> Body for BufferedBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.buffered.is_empty() {
            let data = std::mem::take(&mut self.buffered).freeze();
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        if let Rest::Unread(body) = &mut self.rest {
            let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
            let frame = Pin::new(body).poll_frame(cx);
            return frame.map_ok(|frame| frame.map_data(to_bytes)).map_err(Into::into);
        }
        Poll::Ready(match std::mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(trailers))),
            Rest::Failed(error) => Some(Err(error)),
            Rest::Unread(_) | Rest::Nothing => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty()
            && match &self.rest {
                Rest::Unread(body) => body.is_end_stream(),
                Rest::Trailers(_) | Rest::Failed(_) => false,
                Rest::Nothing => true,
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Unread(body) => body.size_hint(),
            // With an exact size, a proxy would send a cut body as complete, and drop trailers.
            Rest::Trailers(_) | Rest::Failed(_) => SizeHint::default(),
            Rest::Nothing => SizeHint::with_exact(0),
        };
        crate::body::size_with_prefix(self.buffered.len() as u64, rest)
    }
}

stormbreak_core::opaque_debug!(BufferedBody<B>);
