//! Uploads that are read again from their source.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use stormbreak_core::BoxError;

type Source = UnsyncBoxBody<Bytes, BoxError>;
type Opening = Pin<Box<dyn Future<Output = Result<Source, BoxError>> + Send>>;

/// Opens a streamed request body again for each retry, so that an upload of any size can be retried
/// without being kept in memory.
///
/// Give the request its first body as usual. Then put this in the request's extensions, or pass it to
/// reqwest-middleware's `with_extension`. A plain `reqwest::Request` takes it with `Reopen::attach_to`.
///
/// ```
/// # use http_body_util::combinators::BoxBody;
/// # type Body = BoxBody<bytes::Bytes, std::io::Error>;
/// # async fn stream_file(_path: &str) -> std::io::Result<Body> { Ok(Body::default()) }
/// # async fn example() -> Result<(), stormbreak_core::BoxError> {
/// use stormbreak_http::Reopen;
///
/// let open = || stream_file("backup.tar");
/// let request = http::Request::put("http://127.0.0.1:8080/backup.tar")
///     .extension(Reopen::new(open))
///     .body(open().await?)?;
/// # Ok(()) }
/// ```
///
/// The request must still be safe to repeat. A retry is aborted, and the dependency is not blamed, if its
/// source cannot be opened or has another length than the request has stated. A boxed body's error type
/// must be `BoxError` or `io::Error`.
#[derive(Clone)]
pub struct Reopen(Arc<dyn Fn() -> Opening + Send + Sync>);

impl Reopen {
    /// `open` must give the same bytes as the request's first body, from their start.
    pub fn new<F, B, E>(open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<B, E>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(Arc::new(move || {
            let opening = open();
            Box::pin(async {
                Ok(opening.await.map_err(Into::into)?.map_err(Into::into).boxed_unsync())
            })
        }))
    }

    /// A body that opens the source when it is first read, and must then have `length` bytes.
    pub(super) fn body(&self, length: Option<u64>) -> Reopened {
        Reopened { stage: Stage::Closed(self.clone()), left: length }
    }
}

pub(super) struct Reopened {
    stage: Stage,
    left: Option<u64>,
}

enum Stage {
    Closed(Reopen),
    Opening(Opening),
    Open(Source),
    Failed,
}

impl Reopened {
    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Closed(Reopen(open)) => Stage::Opening(open()),
                Stage::Opening(opening) => {
                    let opened = ready!(opening.as_mut().poll(cx));
                    self.stage = Stage::Failed;
                    Stage::Open(opened?)
                }
                Stage::Open(source) => return Pin::new(source).poll_frame(cx),
                Stage::Failed => return Poll::Ready(Some(Err("the upload has failed".into()))),
            };
        }
    }
}

impl Body for Reopened {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(self.poll_source(cx)).transpose()?;
        if let Some(left) = self.left {
            self.left = match frame.as_ref().and_then(Frame::data_ref) {
                Some(data) => left.checked_sub(data.len() as u64),
                None => (left == 0).then_some(0),
            };
            if self.left.is_none() {
                self.stage = Stage::Failed;
                return Poll::Ready(Some(Err("the upload's source has changed its length".into())));
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

stormbreak_core::opaque_debug!(Reopen);
