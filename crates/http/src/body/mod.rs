//! A response's body, as part of its call.

mod watch;

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use stormbreak_core::internal::{BodyTerms, Time};
use stormbreak_core::{BoxError, Error};

use crate::body_deadline::BodyDeadline;
use crate::transport::classify_body_error;
use watch::{BodyKind, BodyWatch};

/// A response's body. It fails if it is still arriving at the call's deadline, or is silent for the
/// idle timeout, and it tells the breaker if it is cut or stalls.
///
/// | the body of a successful response | the breaker counts |
/// |---|---|
/// | arrives whole, or is dropped before any of it is read | a success |
/// | breaks off before its end | a failure |
/// | stalls: when its time is up, nothing has arrived for at least half the time spent reading it | a failure, if the attempt had at least half of the time that the settings allow |
/// | is still flowing at the deadline, is read after it, or is dropped partly read | nothing; but dropping a long stream is a success |
/// | is a download that has brought some bytes, however it ends | a success |
/// | fails because the request's own body did | nothing |
///
/// An upgraded connection is outside the deadline. A `CircuitBreakerLayer` in a hand-made stack cannot
/// change the body's type, so it counts the headers instead.
#[pin_project]
pub struct ResponseBody<B> {
    /// Dropped at the deadline, which frees its connection.
    #[pin]
    inner: Option<B>,
    deadline: BodyDeadline,
    watch: Option<BodyWatch>,
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, terms: &mut BodyTerms) -> Self {
        let BodyTerms { deadline, idle_timeout, may_be_silent, is_download, .. } = *terms;
        let kind = match may_be_silent {
            _ if is_download => BodyKind::Download,
            false => BodyKind::Ordinary,
            true if deadline == Time::NEVER => BodyKind::LongStream,
            true => BodyKind::FollowsUpload,
        };
        let watch = terms.late.take().map(|late| BodyWatch::new(late, kind));
        let deadline = BodyDeadline::new(deadline).with_idle_timeout(idle_timeout);
        Self { inner: Some(inner), deadline, watch }
    }
}

impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::new(B::default(), &mut BodyTerms::unwatched(None))
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        if let Some(mut inner) = this.inner.as_mut().as_pin_mut() {
            let frame = inner.as_mut().poll_frame(cx).map_err(Error::new);
            // A reader may stop at the last frame, without asking for the `None` that follows it.
            let is_last = match &frame {
                Poll::Ready(Some(Ok(frame))) => frame.is_trailers() || inner.is_end_stream(),
                ended => ended.is_ready(),
            };
            if is_last {
                this.deadline.stop();
            }
            if is_last || !this.deadline.cuts(&frame, cx) {
                match (this.watch, &frame) {
                    (Some(watch), Poll::Ready(Some(Err(error)))) => {
                        watch.failed(classify_body_error(error));
                    }
                    (Some(watch), _) if is_last => watch.completed(),
                    (Some(watch), _) => watch.read(frame.is_pending()),
                    (None, _) => {}
                }
                return frame;
            }
            this.inner.set(None);
            if let Some(watch) = this.watch {
                watch.timed_out();
            }
        }
        Poll::Ready(Some(Err(this.deadline.rejection().into())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_some_and(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map(B::size_hint).unwrap_or_default()
    }
}

/// The size of a body that yields `prefix` bytes, and then a body of size `rest`.
pub(crate) fn size_with_prefix(prefix: u64, rest: SizeHint) -> SizeHint {
    let mut size = SizeHint::new();
    size.set_lower(rest.lower().saturating_add(prefix));
    if let Some(upper) = rest.upper() {
        size.set_upper(upper.saturating_add(prefix));
    }
    size
}

stormbreak_core::opaque_debug!(ResponseBody<B>);
