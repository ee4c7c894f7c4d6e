//! Reading a response's body inside the attempt, so that a cut one can be retried, or its text classified.

mod body;
mod classify;
mod future;

use std::task::{Context, Poll};

use http::Response;
use http_body::Body;
use stormbreak_core::{BoxError, Outcome};
use tower_layer::Layer;
use tower_service::Service;

pub use body::BufferedBody;
pub use classify::{ClassifyBodyFuture, ClassifyBodyLayer, ClassifyBodyService};
pub use future::ReadBodyFuture;

/// Reads each 2xx response's body into memory before it returns the response.
///
/// Put it below the retry loop. A body that is cut, or that outlasts the attempt's timeout, then
/// fails its attempt, and the request is retried if it is safe to repeat.
///
/// ```
/// # use hyper_util::client::legacy::{Client, connect::HttpConnector};
/// # fn example(hyper_client: Client<HttpConnector, String>) {
/// use stormbreak_http::ReadBodyLayer;
///
/// let client = tower::ServiceBuilder::new()
///     // `dependency.http()` or a `JitterBackoffLayer` goes here.
///     .layer(ReadBodyLayer::new(1024 * 1024))
///     .service(hyper_client);
/// # }
/// ```
///
/// If there is no retry, the caller gets the response as it would without this layer: its body
/// yields the bytes that arrived, and then the error.
///
/// Do not use it for event streams, whose responses it would hold back. With the
/// `reqwest-middleware` feature it is also a `Middleware`.
#[derive(Clone, Copy, Debug)]
pub struct ReadBodyLayer {
    max_bytes: usize,
}

impl ReadBodyLayer {
    /// Reads bodies of up to `max_bytes`. A longer body is returned as soon as it is known to be
    /// longer. The rest of it streams to the caller, and a failure there is not retried.
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes }
    }
}

impl<S> Layer<S> for ReadBodyLayer {
    type Service = ReadBodyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ReadBodyService { inner, max_bytes: self.max_bytes }
    }
}

#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for ReadBodyLayer {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        ReadBodyFuture::new(next.run(request, extensions), self.max_bytes).await
    }
}

/// The service of [`ReadBodyLayer`].
#[derive(Clone, Debug)]
pub struct ReadBodyService<S> {
    inner: S,
    max_bytes: usize,
}

impl<S> ReadBodyService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S, Req, Res> Service<Req> for ReadBodyService<S>
where
    S: Service<Req, Response = Res>,
    Res: BufferResponse,
{
    type Response = Res::Buffered;
    type Error = S::Error;
    type Future = ReadBodyFuture<S::Future, Res::Body>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ReadBodyFuture::new(self.inner.call(request), self.max_bytes)
    }
}

/// A response whose body [`ReadBodyLayer`] can read.
#[allow(missing_docs)]
#[diagnostic::on_unimplemented(
    message = "`ReadBodyLayer` cannot read the body of `{Self}`",
    note = "it needs a `reqwest::Response`, or an `http::Response` whose body is `Unpin`; `Box::pin` makes any body `Unpin`"
)]
pub trait BufferResponse {
    type Body: Body<Error: Into<BoxError>> + Unpin;
    type Buffered;

    fn into_http(self) -> Response<Self::Body>;
    fn from_http(response: Response<BufferedBody<Self::Body>>) -> Self::Buffered;
}

impl<B: Body<Error: Into<BoxError>> + Unpin> BufferResponse for Response<B> {
    type Body = B;
    type Buffered = Response<BufferedBody<B>>;

    fn into_http(self) -> Self {
        self
    }

    fn from_http(response: Self::Buffered) -> Self::Buffered {
        response
    }
}

/// A response extension, which tells the classifier what a layer below has found in the body.
#[derive(Clone, Copy)]
pub(crate) enum BodyFinding {
    /// The body failed while it was being read.
    Failed(Outcome),
    /// The user's classifier has given this outcome.
    Says(Outcome),
}
