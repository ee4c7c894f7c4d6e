//! reqwest's request builder, sent through a [`Dependency`](crate::Dependency).
//!
//! ```no_run
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use std::time::Duration;
//!
//! use stormbreak::Dependency;
//! use stormbreak::reqwest::{DirectClient, SendThrough};
//!
//! // Pings detect an HTTP/2 connection that has gone silent.
//! let builder = reqwest::Client::builder()
//!     .http2_keep_alive_interval(Duration::from_secs(10))
//!     .http2_keep_alive_timeout(Duration::from_secs(5));
//! let client = DirectClient::new(builder)?;
//! let catalog = tower::ServiceBuilder::new()
//!     .layer(Dependency::builder("catalog").build()?.http())
//!     .service(client.clone());
//!
//! let items = client.get("http://127.0.0.1:8080/items").send_through(&catalog).await?.text().await?;
//! # Ok(()) }
//! ```
//!
//! # Refreshing an expired token
//!
//! Refresh it outside the layer, and make one more call. The server has refused the first request, so
//! this is safe for a write too.
//!
//! ```
//! use stormbreak::reqwest::{DirectClient, SendThrough};
//! use stormbreak::{BoxError, Protected, http::Http};
//! use tokio::sync::Mutex;
//!
//! async fn get(
//!     client: &Protected<DirectClient, Http>,
//!     url: &str,
//!     token: &Mutex<String>,
//!     fetch_token: impl AsyncFn() -> Result<String, BoxError>,
//! ) -> Result<reqwest::Response, BoxError> {
//!     let send = |token: &str| client.get_ref().get(url).bearer_auth(token).send_through(client);
//!
//!     let used = token.lock().await.clone();
//!     let response = send(&used).await?;
//!     if response.status() != 401 {
//!         return Ok(response);
//!     }
//!     let mut current = token.lock().await;
//!     // Of all the calls that were refused together, only the first fetches a new token.
//!     if *current == used {
//!         *current = fetch_token().await?;
//!     }
//!     let second_call = send(&current);
//!     drop(current);
//!     Ok(second_call.await?)
//! }
//! ```

#[cfg(feature = "reqwest-middleware")]
mod middleware;

use std::pin::Pin;
use std::task::{Context, Poll};

#[cfg(feature = "reqwest-middleware")]
pub use middleware::DependencyMiddleware;
use pin_project::pin_project;
use reqwest::{Request, RequestBuilder, Response};
use stormbreak_core::internal::report;
pub use stormbreak_http::{DirectClient, DirectError};
use tower_service::Service;

use crate::http::Http;
use crate::{BoxError, Error, ErrorMode, Overrides, Protected, StopReason, WrapError};

type Sending<S> = SendFuture<<Protected<S, Http> as Service<Request>>::Future>;

/// Sends a request through stormbreak. The builder's own `send` bypasses the layers.
pub trait SendThrough: sealed::Sealed + Sized {
    /// Builds the request and sends it through `service`. The client inside `service` sends it, not
    /// the client that made this builder.
    fn send_through<S>(self, service: &Protected<S, Http>) -> Sending<S>
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
    {
        self.send_through_with(service, Overrides::new())
    }

    /// As [`send_through`](Self::send_through), with overrides for this call.
    fn send_through_with<S>(self, service: &Protected<S, Http>, overrides: Overrides) -> Sending<S>
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>> + Clone;
}

impl SendThrough for RequestBuilder {
    fn send_through_with<S>(self, service: &Protected<S, Http>, overrides: Overrides) -> Sending<S>
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
    {
        match self.build() {
            Ok(request) => {
                SendFuture { call: Some(service.send_with(request, overrides)), invalid: None }
            }
            Err(error) => {
                let unsent = Some(report(0, StopReason::Final));
                let error =
                    <WrapError as ErrorMode<Error>>::reported(Error::new(error), unsent, None);
                SendFuture { call: None, invalid: Some(error) }
            }
        }
    }
}

/// The future of [`SendThrough::send_through`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct SendFuture<F> {
    #[pin]
    call: Option<F>,
    invalid: Option<Error>,
}

impl<F: Future<Output = Result<Response, Error>>> Future for SendFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        match this.call.as_pin_mut() {
            Some(call) => call.poll(cx),
            None => Poll::Ready(Err(this.invalid.take().expect("polled after completion"))),
        }
    }
}

stormbreak_core::opaque_debug!(SendFuture<F>);

mod sealed {
    pub trait Sealed {}
    impl Sealed for reqwest::RequestBuilder {}
}
