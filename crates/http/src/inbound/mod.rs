//! Reads a caller's deadline, retry number and priority on the server, and passes them to handlers.

mod body;
mod future;
#[cfg(test)]
mod tests;

use std::task::{Context, Poll};
use std::time::Duration;

use http::{HeaderMap, Request, Response, StatusCode};
use stormbreak_core::context::Hop;
use stormbreak_core::internal::{Time, Verdict, nanos};
use tower_layer::Layer;
use tower_service::Service;

use crate::headers::{
    GRPC_ATTEMPT, Signals, Wire, code, grpc_status, mark, pushback, should_retry, unmark,
};
use crate::status::status_outcome;
pub use body::InboundBody;
pub use future::InboundFuture;

/// tonic's server also enforces `grpc-timeout`, but answers CANCELLED. Our deadline is this much
/// earlier, so that the caller gets DEADLINE_EXCEEDED.
const AHEAD_OF_TONIC: Duration = Duration::from_millis(2);

/// Passes a caller's deadline, retry number and priority to the handlers of an axum, hyper or tonic
/// server, and to the calls that they make.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// use std::time::Duration;
/// use stormbreak_core::context;
/// use stormbreak_http::InboundLayer;
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let server = ServiceBuilder::new().layer(InboundLayer::new(Duration::from_secs(30))).service_fn(
///     |_request| async {
///         // Every call that this handler awaits inherits the caller's 300 ms.
///         assert_eq!(context::remaining(), Some(Duration::from_millis(300)));
///         std::future::pending::<Result<http::Response<String>, std::convert::Infallible>>().await
///     },
/// );
/// let request = http::Request::builder().header("x-request-timeout-ms", "300").body(()).unwrap();
/// assert_eq!(server.oneshot(request).await.unwrap().status(), 504);
/// # }
/// ```
///
/// - Expired work is refused before the handler runs, and a handler whose time is up is dropped. The
///   answer is 504, or DEADLINE_EXCEEDED for gRPC. The layer adds no error of its own.
/// - If the request is itself a retry, the calls that its handler makes are not retried.
/// - A failed response may be marked "do not retry".
///
/// # The mark
///
/// A failed response is marked if a call that was made for it was retried, was refused a retry by its
/// budget, was held back by its breaker or its limit, or came back marked. A handler that recovers and
/// succeeds sends no mark.
///
/// A failure is not marked if its call was unsafe to repeat or was asked to wait too long, because the
/// caller may be able to retry. A dependency that is set not to retry only passes on marks from below.
/// If a proxy removes the marks, attempts add up instead of multiplying: four hops make at most 1 + 4 ×
/// 2 = 9.
///
/// # Headers
///
/// | meaning | HTTP | gRPC | also read |
/// |---|---|---|---|
/// | time left | `x-request-timeout-ms` | `grpc-timeout` | `x-envoy-expected-rq-timeout-ms`; the shortest wins |
/// | retry number, from 1 | `x-retry-attempt` | `grpc-previous-rpc-attempts` | `x-envoy-attempt-count` above 1 |
/// | do not retry | `x-should-retry: false` | a negative `grpc-retry-pushback-ms` | `stripe-should-retry`, `x-envoy-overloaded` |
/// | priority, in any letter case; `normal` is not sent | `x-request-priority` | the same | |
/// | cohort, from 0 to 127; the highest are shed first | `x-request-cohort` | the same | |
///
/// The values pass from either protocol to the other. Each outbound attempt sends the time that it has
/// left, less 5 ms, so that the server gives up first and its answer still arrives. If a proxy copies
/// these headers into an outbound request, they are read and removed, and each attempt gets current
/// values. A hand-made stack sends them with [`SignalLayer`](crate::SignalLayer), and a protocol of
/// your own uses a [`Hop`](stormbreak_core::context::Hop).
///
/// Envoy's `x-envoy-expected-rq-timeout-ms` is ignored for gRPC and for a request body that is over
/// 8 KiB or of unknown length, because Envoy's own timer does not start until the request has ended.
///
/// A caller can shorten its deadline, give up its retries and lower its priority. It cannot do the
/// opposite, except that [`trust_callers`](Self::trust_callers) lets it raise its priority.
/// Malformed values are ignored.
#[derive(Clone, Debug)]
pub struct InboundLayer {
    max_deadline: u64,
    callers: Callers,
}

/// How much of what a caller says is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Callers {
    /// Nothing, apart from `grpc-timeout`.
    External,
    /// Whatever puts the caller at no advantage over the others.
    Unknown,
    /// Everything.
    Trusted,
}

impl InboundLayer {
    /// Gives each handler its caller's deadline, or `max_deadline` if that is shorter or the caller
    /// sent none. `Duration::MAX` sets no limit.
    ///
    /// The deadline applies until the handler has returned the response's headers. After that, a
    /// gRPC stream is still ended at its caller's `grpc-timeout`, and other bodies have no limit.
    pub fn new(max_deadline: Duration) -> Self {
        Self { max_deadline: nanos(max_deadline), callers: Callers::Unknown }
    }

    /// Believes a caller that says that its request is `critical`, or which cohort it is in. Use
    /// this where only your own services can reach the server. It replaces
    /// [`external`](Self::external).
    ///
    /// Without it, both claims are removed from the request, so that neither this server nor one
    /// that it forwards the request to serves a stranger ahead of everyone else.
    #[must_use]
    pub fn trust_callers(self) -> Self {
        Self { callers: Callers::Trusted, ..self }
    }

    /// For a server that faces the public. The callers' deadline, retry, priority and cohort headers
    /// are removed without being read, and responses are never marked "do not retry". Only
    /// `grpc-timeout`, which is part of gRPC, is still honored.
    #[must_use]
    pub fn external(self) -> Self {
        Self { callers: Callers::External, ..self }
    }
}

impl<S> Layer<S> for InboundLayer {
    type Service = InboundService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        InboundService { inner, layer: self.clone() }
    }
}

/// The service of [`InboundLayer`].
#[derive(Clone, Debug)]
pub struct InboundService<S> {
    inner: S,
    layer: InboundLayer,
}

impl<S> InboundService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for InboundService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
{
    type Response = Response<InboundBody<ResBody>>;
    type Error = S::Error;
    type Future = InboundFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let InboundLayer { max_deadline, callers } = self.layer;
        let external = callers == Callers::External;
        if external {
            Signals::remove_private(request.headers_mut());
        }
        let mut signals = Signals::read(request.headers());
        if callers == Callers::Unknown {
            signals.remove_advantages(request.headers_mut());
        }
        let wire = Wire::of(request.headers());
        let now = Time::now();
        let early = if wire.has_grpc_headers() { AHEAD_OF_TONIC } else { Duration::ZERO };
        let callers_deadline = signals
            .timeout_of(&request)
            .map_or(Time::NEVER, |timeout| now.plus(nanos(timeout - early.min(timeout / 2))));
        let deadline = callers_deadline.min(now.plus(max_deadline));

        let hop = Hop::new(None, signals.retry_attempt)
            .with_priority(signals.priority())
            .with_cohort(signals.cohort);
        let handler = (deadline > now).then(|| hop.enter(deadline, || self.inner.call(request)));
        InboundFuture::new(handler, deadline, Exchange { hop, callers_deadline, wire, external })
    }
}

/// What the layer remembers about one request until its response has ended.
#[derive(Clone, Debug)]
struct Exchange {
    hop: Hop,
    callers_deadline: Time,
    wire: Wire,
    external: bool,
}

impl Exchange {
    /// Adds "do not retry" to headers or trailers that report a failure, if one of the handler's
    /// calls asked for it. Removes it from a success, where the handler may have copied it.
    fn update_retry_mark(&self, status: StatusCode, headers: &mut HeaderMap) {
        let grpc = self.wire.has_grpc_headers();
        let failed = match grpc_status(headers).filter(|_| grpc) {
            Some(code::ABORTED) => pushback(headers).is_some(),
            Some(status) => matches!(
                status,
                code::UNKNOWN
                    | code::DEADLINE_EXCEEDED
                    | code::RESOURCE_EXHAUSTED
                    | code::INTERNAL
                    | code::UNAVAILABLE
                    | code::DATA_LOSS
            ),
            None => {
                Verdict::from(status_outcome(status, headers)).failed()
                    || status.is_client_error() && should_retry(headers).is_some()
            }
        };
        if grpc {
            // A handler that returns the status of its own call would also pass on that call's
            // number of retries.
            headers.remove(GRPC_ATTEMPT);
        }
        if self.external || !failed {
            unmark(headers);
        } else if self.hop.is_marked() {
            mark(headers, grpc && status == StatusCode::OK);
        }
    }
}
