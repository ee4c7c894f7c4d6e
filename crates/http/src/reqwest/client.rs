use std::error::Error as StdError;
use std::fmt;
use std::ops::Deref;
use std::task::{Context, Poll};

use reqwest::{Client, ClientBuilder, Request, Response};
use tower::util::future::MapErrFuture;
use tower_service::Service;

use super::sent_flag::SentFlag;

/// A `reqwest::Client` that sends each request exactly once: its own retries and redirects are off.
///
/// A plain `Client` works too, but with fewer retries. Always build it with `reqwest::retry::never()`,
/// because its own retries resend a write after a GOAWAY with no proof that the server has not started
/// on it.
///
/// | | `DirectClient` | `Client` |
/// |---|---|---|
/// | a redirect | is returned to you | is followed within the attempt |
/// | a write whose connection is refused | is retried | is not retried, because the refusal may be a redirect's, after the write was handled |
/// | REFUSED_STREAM | is [resent](crate::Http#connections-that-a-server-retires) | is retried if it is safe |
/// | a write that meets a graceful GOAWAY | is resent if it provably was not processed | fails, unless it has an idempotency key |
///
/// With the `reqwest-middleware` feature it is also a `Middleware`, which sends the request in place of
/// the chain's own client. Add it last, since no later middleware runs.
#[derive(Clone, Debug)]
pub struct DirectClient(Client);

impl DirectClient {
    /// Builds the client, overriding `builder`'s retry and redirect policies.
    ///
    /// # Errors
    /// As `ClientBuilder::build`.
    pub fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        builder
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map(Self)
    }
}

impl Deref for DirectClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Service<Request> for DirectClient {
    type Response = Response;
    type Error = DirectError;
    type Future =
        MapErrFuture<<Client as Service<Request>>::Future, fn(reqwest::Error) -> DirectError>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), DirectError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        SentFlag::wire_to_body(&mut request);
        tower::util::MapErr::new(&mut self.0, DirectError as fn(_) -> _).call(request)
    }
}

#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl reqwest_middleware::Middleware for DirectClient {
    async fn handle(
        &self,
        request: Request,
        _extensions: &mut http::Extensions,
        _next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        self.clone().call(request).await.map_err(reqwest_middleware::Error::middleware)
    }
}

/// The error of a [`DirectClient`]. Its source is the `reqwest::Error`.
#[derive(Debug)]
pub struct DirectError(reqwest::Error);

impl From<DirectError> for reqwest::Error {
    fn from(error: DirectError) -> Self {
        error.0
    }
}

impl fmt::Display for DirectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("request failed")
    }
}

impl StdError for DirectError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}
