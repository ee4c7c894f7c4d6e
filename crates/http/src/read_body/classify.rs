//! Classifying a response by what its body says.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use pin_project::pin_project;
use stormbreak_core::internal::{Time, Timer};
use stormbreak_core::{BoxError, Outcome};
use tower_layer::Layer;
use tower_service::Service;

use super::{BodyFinding, BufferResponse, BufferedBody};
use crate::headers::is_stream;
use crate::transport::classify_body_error;

/// An error's body comes with its headers. Waiting longer than this second for one that has stalled would
/// turn a quick failure into a timeout.
const ERROR_BODY_WAIT: u64 = 1_000_000_000;

type Classify = dyn Fn(StatusCode, &HeaderMap, &[u8]) -> Option<Outcome> + Send + Sync;

/// Classifies an error response by the start of its body. The caller still gets the whole body.
///
/// Put it below the retry loop. With the `reqwest-middleware` feature it is also a `Middleware`.
///
/// ```
/// # use hyper_util::client::legacy::{Client, connect::HttpConnector};
/// # use stormbreak_core::Outcome;
/// # fn example(hyper_client: Client<HttpConnector, String>) {
/// use stormbreak_http::ClassifyBodyLayer;
///
/// // No wait will cure this kind of 429.
/// let no_credit = ClassifyBodyLayer::new(4096, |_status, _headers, body| {
///     String::from_utf8_lossy(body).contains("insufficient_quota").then_some(Outcome::neutral())
/// });
/// let client = tower::ServiceBuilder::new()
///     // `dependency.http()` or a `JitterBackoffLayer` goes here.
///     .layer(no_credit)
///     .service(hyper_client);
/// # }
/// ```
///
/// If an error's body breaks off, or takes over a second, the closure is given what has arrived. It sees
/// the bytes as the service below gives them, so put any decompression below this layer.
#[derive(Clone)]
#[must_use]
pub struct ClassifyBodyLayer {
    max_bytes: usize,
    reads_successes: bool,
    classify: Arc<Classify>,
}

impl ClassifyBodyLayer {
    /// Gives `classify` the first `max_bytes` of each response whose status is 400 or more. Its outcome
    /// is treated as that of [`Http::outcome_with`](crate::Http::outcome_with), and comes before it.
    pub fn new(
        max_bytes: usize,
        classify: impl Fn(StatusCode, &HeaderMap, &[u8]) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self { max_bytes, reads_successes: false, classify: Arc::new(classify) }
    }

    /// Classifies 2xx responses too, for an API that reports errors in them. Each is held back until
    /// its body has ended or `max_bytes` have arrived, except for an event stream, NDJSON or gRPC,
    /// which is passed on unread.
    pub fn successes_too(self) -> Self {
        Self { reads_successes: true, ..self }
    }

    fn reads<B>(&self, response: &Response<B>) -> bool {
        match response.status().as_u16() {
            200..=299 => self.reads_successes && !is_stream(response.headers()),
            status => status >= 400,
        }
    }

    fn finding<B>(&self, response: &Response<BufferedBody<B>>) -> Option<BodyFinding> {
        let (status, body) = (response.status(), response.body());
        match body.error().filter(|_| status.is_success()) {
            Some(error) => Some(BodyFinding::Failed(classify_body_error(error))),
            None => (self.classify)(status, response.headers(), body.start(self.max_bytes))
                .map(BodyFinding::Says),
        }
    }
}

impl<S> Layer<S> for ClassifyBodyLayer {
    type Service = ClassifyBodyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ClassifyBodyService { inner, rules: self.clone() }
    }
}

#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for ClassifyBodyLayer {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        ClassifyBodyFuture::new(next.run(request, extensions), self.clone()).await
    }
}

/// The service of [`ClassifyBodyLayer`].
#[derive(Clone, Debug)]
pub struct ClassifyBodyService<S> {
    inner: S,
    rules: ClassifyBodyLayer,
}

impl<S> ClassifyBodyService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S, Req, Res> Service<Req> for ClassifyBodyService<S>
where
    S: Service<Req, Response = Res>,
    Res: BufferResponse,
{
    type Response = Res::Buffered;
    type Error = S::Error;
    type Future = ClassifyBodyFuture<S::Future, Res::Body>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ClassifyBodyFuture::new(self.inner.call(request), self.rules.clone())
    }
}

/// The future of [`ClassifyBodyService`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ClassifyBodyFuture<F, B> {
    #[pin]
    headers: F,
    /// Once the headers have arrived, the response and the end of the wait for its body.
    reading: Option<(Response<BufferedBody<B>>, Time)>,
    timer: Timer,
    rules: ClassifyBodyLayer,
}

impl<F, B> ClassifyBodyFuture<F, B> {
    fn new(headers: F, rules: ClassifyBodyLayer) -> Self {
        Self { headers, reading: None, timer: Timer::default(), rules }
    }
}

impl<F, B, Res, E> Future for ClassifyBodyFuture<F, B>
where
    F: Future<Output = Result<Res, E>>,
    Res: BufferResponse<Body = B>,
    B: Body<Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Res::Buffered, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut response, until) = match this.reading.take() {
            Some(reading) => reading,
            None => {
                let response = ready!(this.headers.poll(cx))?.into_http().map(BufferedBody::new);
                if !this.rules.reads(&response) {
                    return Poll::Ready(Ok(Res::from_http(response)));
                }
                let is_success = response.status().is_success();
                (response, if is_success { Time::NEVER } else { Time::now().plus(ERROR_BODY_WAIT) })
            }
        };
        if response.body_mut().poll_start(this.rules.max_bytes, cx).is_pending()
            && this.timer.poll_until(until, cx).is_pending()
        {
            *this.reading = Some((response, until));
            return Poll::Pending;
        }
        if let Some(finding) = this.rules.finding(&response) {
            response.extensions_mut().insert(finding);
        }
        Poll::Ready(Ok(Res::from_http(response)))
    }
}

stormbreak_core::opaque_debug!(ClassifyBodyLayer);
stormbreak_core::opaque_debug!(ClassifyBodyFuture<F, B>);
