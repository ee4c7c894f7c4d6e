use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use stormbreak_core::internal::sync::Mutex;
use stormbreak_http::internal::Resumer;
use tower_layer::Layer;
use tower_service::Service;

use super::DirectError;
use crate::http::{Http, Reopen};
use crate::{BoxError, Dependency, DependencyLayer, Error, Overrides};

/// Puts a reqwest-middleware client under a [`Dependency`]'s controls.
///
/// It takes the place of reqwest-retry's middleware. Middleware added before it runs once for each
/// call, and middleware added after it runs for each attempt.
///
/// ```
/// # fn main() -> Result<(), stormbreak::BoxError> {
/// use std::time::Duration;
///
/// let catalog = stormbreak::Dependency::builder("catalog").build()?;
/// let reqwest = reqwest::Client::builder()
///     // reqwest's own retries can run a write twice when a server retires its connection.
///     .retry(reqwest::retry::never())
///     // Pings detect an HTTP/2 connection that has gone silent.
///     .http2_keep_alive_interval(Duration::from_secs(10))
///     .http2_keep_alive_timeout(Duration::from_secs(5))
///     .build()?;
/// let client = reqwest_middleware::ClientBuilder::new(reqwest).with(catalog.middleware()).build();
/// # Ok(()) }
/// ```
///
/// Pass [`Overrides`] or a [`Reopen`] for one request to its builder's `with_extension`.
///
/// An error from reqwest or from a later middleware is returned unchanged. A rejection, such as an
/// open circuit or the end of the deadline, is a `reqwest_middleware::Error::Middleware` that
/// downcasts to [`Error`]. To ask whether any error of the call or of its body is a timeout, use
/// [`http::is_timeout`](crate::http::is_timeout).
#[derive(Clone)]
#[must_use]
pub struct DependencyMiddleware {
    layer: DependencyLayer<Http>,
    make_resumer: Option<Arc<MakeResumer>>,
}

type MakeResumer = dyn Fn(&mut Request, Overrides) -> (Resumer, Overrides) + Send + Sync;

impl DependencyMiddleware {
    /// Makes each GET a [download](crate::Protected::download), which resumes where it broke off.
    ///
    /// The rest is asked for through `client`, because a middleware cannot use its chain once it has
    /// returned. Pass a clone of the chain's `reqwest::Client`. If later middleware must run too, as for
    /// signing, pass a `ClientWithMiddleware` that has just that middleware.
    pub fn resume_downloads<S>(self, client: S) -> Self
    where
        S: Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        let service = self.layer.layer(client);
        let make = move |request: &mut Request, overrides| service.resumer(request, overrides);
        Self { make_resumer: Some(Arc::new(make)), ..self }
    }
}

impl std::fmt::Debug for DependencyMiddleware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DependencyMiddleware").field(&self.layer).finish()
    }
}

impl Dependency {
    /// The middleware for a reqwest-middleware client, with the default HTTP rules.
    pub fn middleware(&self) -> DependencyMiddleware {
        self.middleware_with(Http::new())
    }

    /// As [`middleware`](Self::middleware), with rules of your own.
    pub fn middleware_with(&self, http: Http) -> DependencyMiddleware {
        DependencyMiddleware { layer: self.http_with(http), make_resumer: None }
    }
}

impl DependencyMiddleware {
    /// Reads what `extensions` say about the call, and makes its resumer if it may be a download.
    fn prepare(
        &self,
        request: &mut Request,
        extensions: &Extensions,
    ) -> (Option<Resumer>, Overrides) {
        let overrides = extensions.get().copied().unwrap_or_default();
        if let Some(reopen) = extensions.get::<Reopen>() {
            reopen.clone().attach_to(request);
        }
        let Some(make_resumer) = &self.make_resumer else { return (None, overrides) };
        let (resumer, overrides) = make_resumer(request, overrides);
        (resumer.is_download().then_some(resumer), overrides)
    }
}

impl Middleware for DependencyMiddleware {
    // This is the signature that `async_trait` makes. The macro would also copy the request several times.
    fn handle<'own: 'call, 'extensions: 'call, 'next: 'call, 'call>(
        &'own self,
        mut request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Pin<Box<dyn Future<Output = reqwest_middleware::Result<Response>> + Send + 'call>> {
        let (resumer, overrides) = self.prepare(&mut request, extensions);
        let extensions = Mutex::new(extensions);
        // With the box made first, the future is built inside it.
        let room = Box::new_uninit();
        let call = async move {
            let send = |request| async {
                // Each attempt works on a copy, because two can be in flight when a call is hedged.
                let mut own = Extensions::clone(&extensions.lock());
                let result = next.clone().run(request, &mut own).await;
                **extensions.lock() = own;
                result
            };
            let call = pin!(self.layer.send_through(RestOfChain(send), request, overrides));
            let response = call.await.map_err(chain_error)?;
            Ok(match resumer {
                Some(resumer) => resumer.follow(response),
                None => response,
            })
        };
        let call = Box::write(room, call);
        Box::into_pin(call)
    }
}

/// The error that the chain would have given without us, unless `error` is a rejection.
fn chain_error(error: Error) -> reqwest_middleware::Error {
    match error.downcast() {
        Ok(reqwest_middleware::Error::Middleware(error)) => match error.downcast::<DirectError>() {
            Ok(direct) => reqwest::Error::from(direct).into(),
            Err(other) => other.into(),
        },
        Ok(from_reqwest) => from_reqwest,
        Err(rejection) => reqwest_middleware::Error::middleware(rejection),
    }
}

/// The later middleware and the client, as a service.
struct RestOfChain<Run>(Run);

impl<Run, F> Service<Request> for RestOfChain<Run>
where
    Run: FnMut(Request) -> F,
    F: Future<Output = reqwest_middleware::Result<Response>>,
{
    type Response = Response;
    type Error = reqwest_middleware::Error;
    type Future = F;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> F {
        (self.0)(request)
    }
}
