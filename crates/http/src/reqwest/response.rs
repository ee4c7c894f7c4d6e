use std::error::Error as StdError;
use std::{fmt, io, mem};

use http::{Extensions, HeaderMap, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use reqwest::{Body, Response, ResponseBuilderExt};
use stormbreak_core::internal::BodyTerms;
use stormbreak_core::{BoxError, Error, ErrorKind};

use crate::download::{DownloadBody, DownloadResponse};
use crate::headers::HeadSummary;
use crate::message::HttpResponse;
use crate::read_body::{BufferResponse, BufferedBody};

impl HttpResponse for Response {
    type Bounded = Self;

    #[inline]
    fn status(&self) -> StatusCode {
        self.status()
    }

    #[inline]
    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    #[inline]
    fn extensions(&self) -> &Extensions {
        self.extensions()
    }

    #[inline]
    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn final_path(&self) -> Option<&str> {
        Some(self.url().path())
    }

    fn bounded(self, terms: &mut BodyTerms) -> Self {
        // A watched response is known to have a body, so its headers need not be read again.
        if terms.late.is_none() && !HeadSummary::read(self.headers()).may_have_body(self.status()) {
            return self;
        }
        into_http(self).bounded(terms).map(|body| Body::wrap(body.map_err(for_reqwest))).into()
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

impl DownloadResponse for Response {
    type Download = Self;

    fn into_part(self) -> http::Response<UnsyncBoxBody<bytes::Bytes, BoxError>> {
        into_http(self).into_part()
    }

    fn from_download(response: http::Response<DownloadBody>) -> Self {
        response.map(Body::wrap).into()
    }
}

/// Converts the response so that converting it back keeps its URL.
#[inline]
fn into_http(response: Response) -> http::Response<Body> {
    // The URL travels in an extension, which only a response builder can make.
    let (url, mut with_url) = (response.url().clone(), http::Response::builder());
    let mut response = http::Response::<Body>::from(response);
    let mut swap_extensions = |builder: &mut http::response::Builder| {
        builder.extensions_mut().map(|it| mem::swap(it, response.extensions_mut()))
    };
    swap_extensions(&mut with_url);
    swap_extensions(&mut with_url.url(url));
    response
}

/// reqwest's `is_timeout` looks for an `io::Error` of kind `TimedOut` among an error's sources.
fn for_reqwest(error: Error) -> BoxError {
    match error.kind() {
        ErrorKind::DeadlineExceeded | ErrorKind::AttemptTimedOut => {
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
