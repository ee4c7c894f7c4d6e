use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::{fmt, io, mem};

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode};
use http_body::{Frame, SizeHint};
use reqwest::{Body, Response, ResponseBuilderExt};
use stormbreak_core::internal::{LateOutcome, Time};
use stormbreak_core::{BoxError, Error, ErrorKind, Outcome};

use crate::ResponseBody;
use crate::message::HttpResponse;
use crate::read_body::{BufferResponse, BufferedBody};

impl HttpResponse for Response {
    type Bounded = Self;

    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions(&self) -> &Extensions {
        self.extensions()
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn bounded(self, deadline: Time) -> Self {
        if !self.may_have_body() {
            return self;
        }
        let mut response = into_http(self).bounded(deadline).map(SharedBody::new);
        let handle = BodyHandle(Arc::downgrade(&response.body().0));
        response.extensions_mut().insert(handle);
        response.map(Body::wrap).into()
    }

    fn watch(response: &mut Self, mut late: LateOutcome, may_be_silent: bool) {
        let handle = response.extensions_mut().remove::<BodyHandle>();
        match handle.and_then(|handle| handle.0.upgrade()) {
            Some(body) => SharedBody(body).lock().watch(late, may_be_silent),
            None => late.report(Outcome::success()),
        }
    }
}

impl BufferResponse for Response {
    type Body = Body;
    type Buffered = Self;

    fn into_http(self) -> http::Response<Body> {
        into_http(self)
    }

    fn from_http(response: http::Response<BufferedBody<Body>>) -> Self {
        response.map(Body::wrap).into()
    }
}

/// Converts the response so that converting it back keeps its URL.
fn into_http(response: Response) -> http::Response<Body> {
    // The URL travels in an extension, which only a response builder can make.
    let mut with_url = http::Response::builder().url(response.url().clone());
    let mut response = http::Response::<Body>::from(response);
    response.extensions_mut().extend(with_url.extensions_mut().map(mem::take).unwrap_or_default());
    response
}

/// reqwest hides the body that it is given, so a [`BodyHandle`] in the response's extensions is the
/// only way to reach it again.
struct SharedBody(Arc<Mutex<ResponseBody<Body>>>);

#[derive(Clone)]
struct BodyHandle(Weak<Mutex<ResponseBody<Body>>>);

impl SharedBody {
    fn new(body: ResponseBody<Body>) -> Self {
        Self(Arc::new(Mutex::new(body)))
    }

    fn lock(&self) -> MutexGuard<'_, ResponseBody<Body>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl http_body::Body for SharedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut *self.lock()).poll_frame(cx).map_err(for_reqwest)
    }

    fn is_end_stream(&self) -> bool {
        self.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.lock().size_hint()
    }
}

/// reqwest's `is_timeout` looks for an `io::Error` of kind `TimedOut` among an error's sources.
fn for_reqwest(error: Error) -> BoxError {
    match error.kind() {
        ErrorKind::DeadlineExceeded => {
            io::Error::new(io::ErrorKind::TimedOut, BodyTimedOut(error)).into()
        }
        _ => error.into(),
    }
}

/// An `io::Error` leaves its payload out of its sources, so this keeps our error among them.
#[derive(Debug)]
struct BodyTimedOut(Error);

impl fmt::Display for BodyTimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response's body did not arrive in time")
    }
}

impl StdError for BodyTimedOut {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}
