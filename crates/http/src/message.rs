//! Traits that let one implementation save the requests and read the responses of both `http` and reqwest.

use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri, Version};
use stormbreak_core::internal::BodyTerms;

use crate::headers::{SavedHeaders, content_length};
use crate::replay::Upload;
use crate::request::HttpRequest;
use crate::{ReplayBody, ReplayLimit, ResponseBody, SavedBody};

/// A request that can be saved and sent again.
#[allow(missing_docs)]
#[diagnostic::on_unimplemented(
    message = "stormbreak cannot send `{Self}` a second time",
    note = "the request's body type must implement `ReplayBody`; axum's, tonic's and reqwest's need the `axum`, `grpc` or `reqwest` feature",
    note = "for a body type from another crate, wrap the layer in `CopyBodyLayer`"
)]
pub trait Resend: HttpRequest + Sized {
    type Head;
    type Body;

    fn save(&mut self, limit: usize) -> Option<SavedRequest<Self::Head, Self::Body>>;
    /// Makes the request for a retry. An earlier attempt that is still uploading is cut off.
    fn restore(saved: &mut SavedRequest<Self::Head, Self::Body>) -> Option<Self>;
    /// Makes a copy that can be in flight at the same time as the current attempt. That needs a
    /// body that is in memory or wholly recorded.
    fn duplicate(saved: &SavedRequest<Self::Head, Self::Body>) -> Option<Self>;
    /// Whether a connection is known to have started sending the latest attempt's body.
    fn body_was_sent(saved: &SavedRequest<Self::Head, Self::Body>) -> bool;
    fn saved_path(saved: &SavedRequest<Self::Head, Self::Body>) -> &str;
}

/// A request, kept for a retry.
pub struct SavedRequest<Head, B> {
    pub(crate) head: Head,
    pub(crate) body: SavedBody<B>,
}

impl<Head, B> SavedRequest<Head, B> {
    /// The state of the stream that the caller gave as the request's body.
    pub fn upload(&self) -> Upload {
        self.body.upload()
    }
}

/// Access to a response's status, headers and extensions.
#[allow(missing_docs)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP response that stormbreak knows",
    note = "the service must return an `http::Response` from version 1 of `http`, or a `reqwest::Response` (0.13) with stormbreak's `reqwest` feature",
    note = "for any other kind of response, use `Dependency::generic` with a `Classifier`"
)]
pub trait HttpResponse {
    /// The response with a body that keeps to its [`BodyTerms`].
    type Bounded;

    fn status(&self) -> StatusCode;
    fn headers(&self) -> &HeaderMap;
    fn extensions(&self) -> &Extensions;
    fn extensions_mut(&mut self) -> &mut Extensions;
    /// The path that answered, if the client may have followed a redirect to it.
    fn final_path(&self) -> Option<&str> {
        None
    }
    fn bounded(self, terms: &mut BodyTerms) -> Self::Bounded;
}

/// An `http` request without its body.
pub struct SavedParts {
    method: Method,
    uri: Uri,
    version: Version,
    headers: SavedHeaders,
    extensions: Extensions,
}

impl SavedParts {
    fn with_body<B>(&self, body: B) -> Option<Request<B>> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.restore()?;
        *request.extensions_mut() = self.extensions.clone();
        Some(request)
    }
}

impl<B: ReplayBody> Resend for Request<B> {
    type Head = SavedParts;
    type Body = B;

    #[inline]
    fn save(&mut self, limit: usize) -> Option<SavedRequest<SavedParts, B>> {
        let (headers, has_length) = SavedHeaders::new(self.headers());
        let head = SavedParts {
            method: self.method().clone(),
            uri: self.uri().clone(),
            version: self.version(),
            headers,
            extensions: self.extensions().clone(),
        };
        let limit = ReplayLimit::new(limit, has_length);
        let body = self.body_mut().save(limit);
        body.reopen_with(|| {
            Some((self.extensions().get().cloned()?, content_length(self.headers())))
        });
        Some(SavedRequest { head, body })
    }

    fn restore(saved: &mut SavedRequest<SavedParts, B>) -> Option<Self> {
        saved.head.with_body(saved.body.restore()?)
    }

    fn duplicate(saved: &SavedRequest<SavedParts, B>) -> Option<Self> {
        saved.head.with_body(saved.body.duplicate()?)
    }

    fn body_was_sent(saved: &SavedRequest<SavedParts, B>) -> bool {
        saved.body.was_read_by_connection()
    }

    fn saved_path(saved: &SavedRequest<SavedParts, B>) -> &str {
        saved.head.uri.path()
    }
}

impl<B> HttpResponse for Response<B> {
    type Bounded = Response<ResponseBody<B>>;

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

    #[inline]
    fn bounded(self, terms: &mut BodyTerms) -> Self::Bounded {
        let (head, body) = self.into_parts();
        Response::from_parts(head, ResponseBody::new(body, terms))
    }
}

stormbreak_core::opaque_debug!(SavedParts);
stormbreak_core::opaque_debug!(SavedRequest<Head, B>);
