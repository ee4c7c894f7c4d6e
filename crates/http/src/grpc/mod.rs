//! gRPC over tonic.

mod ending;
mod expiry;
mod faults;
mod methods;
mod watch;

use std::error::Error as _;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{HeaderMap, Request, Response};
use http_body::Body as _;
use stormbreak_core::internal::{Health, LateOutcome, RequestSummary, Verdict};
use stormbreak_core::{Blame, Cause, Classify, Outcome, Overrides, Replay, Report, Route};
use tonic::body::Body;
use tonic::{Code, Status};

use crate::grpc_status::grpc_status_outcome;
use crate::headers::{
    code, grpc_status, is_replayed, is_tonics_timeout, set_deadline_exceeded, set_previous_attempts,
};
use crate::message::SavedRequest;
use crate::message::{Resend, SavedParts};
use crate::replay::Inspections;
use crate::status::replayed;
use crate::transport::{BROKEN, UNEXPLAINED, declined, is_probably_declined, recognize};
use crate::{Http, ReplayBody};
pub use expiry::{judge_grpc, limit_silence};
use methods::Methods;
pub use watch::watch_grpc;

type CustomOutcome = dyn Fn(Code, &HeaderMap) -> Option<Outcome> + Send + Sync;

/// The headers have arrived, and the trailers will say whether the work was done.
const STATUS_TO_COME: Outcome = Outcome::success().not_done(Blame::Unknown);

/// Classifies and replays gRPC, for a tonic channel.
///
/// The rules follow gRPC's retry proposal (A6) and its HTTP/2 protocol document. In both tables, "yes"
/// means that the call is retried if it is safe to repeat.
///
/// | status | retried | the breaker counts |
/// |---|---|---|
/// | UNAVAILABLE | yes | a failure |
/// | INTERNAL, UNKNOWN, DATA_LOSS | no | a failure |
/// | DEADLINE_EXCEEDED, tonic's "Timeout expired" | if it is the attempt's timeout | a failure, unless the caller left too little time |
/// | RESOURCE_EXHAUSTED or ABORTED, with a pushback or a `RetryInfo` | yes | nothing |
/// | UNAVAILABLE or RESOURCE_EXHAUSTED, with `x-envoy-ratelimited` | yes | nothing |
/// | RESOURCE_EXHAUSTED | no | nothing |
/// | anything else | no | a success |
///
/// | when there is no status | the caller sees | retried | the breaker counts |
/// |---|---|---|---|
/// | connection refused | UNAVAILABLE | always | a failure |
/// | REFUSED_STREAM | UNAVAILABLE | always [resent at once](Http#connections-that-a-server-retires) | nothing; a failure after 5 resends |
/// | a graceful GOAWAY, or the call was still queued when its connection closed | UNAVAILABLE | resent at once, if it did not reach the server or is [unary](Self::unary_method) or safe | the same |
/// | a certificate that is not accepted | UNAVAILABLE | no | nothing |
/// | connection lost | UNAVAILABLE | yes | a failure |
/// | the attempt's timeout | DEADLINE_EXCEEDED | yes | a failure, unless the caller left too little time |
/// | any other stream reset | the protocol's code for it | no | a failure; nothing for ENHANCE_YOUR_CALM |
/// | a proxy's HTTP error | the protocol's code for its status | as for [`Http`] | as for `Http` |
/// | a response that ends without one | what the server sent | no | a failure |
///
/// A *pushback* is the server's `grpc-retry-pushback-ms` header, and delays the retry by at least that
/// long. A negative or malformed value stops retries, and the failure does not count against the
/// breaker. A `google.rpc.RetryInfo` among a status's details delays the retry too. If there are both,
/// the longer wait wins.
///
/// Only OK says that the work was done. The [`Blame`] is the request's for INVALID_ARGUMENT,
/// OUT_OF_RANGE and ALREADY_EXISTS, the dependency's for UNAUTHENTICATED, and otherwise unknown. For
/// a queue's handler, this also classifies what a generated client returns.
///
/// A call is never retried once its response headers have arrived, but the breaker still counts the
/// status in its trailers. No method is safe to repeat until you say so, since all of them are POSTs.
///
/// ```
/// # use stormbreak_http::Grpc;
/// let grpc = Grpc::new().safe_method("/shop.Inventory/GetStock");
/// ```
///
/// A response has the [`Report`] in its extensions, and a retried call's metadata has
/// `grpc-previous-rpc-attempts`.
///
/// # Single layers
///
/// Each single layer can wrap a `Channel`, with this as its classifier. Put `.map_err(Status::from)` on
/// top of a stack that has a deadline or a breaker, or tonic reports their rejections as UNKNOWN.
///
/// # gRPC-Web
///
/// In a client, put `.grpc()` above the layer that translates to gRPC-Web. A proxy can pass gRPC-Web
/// through `.http()`, which classifies a status in the headers by the first table, and cannot see one
/// in the body. The request keeps its `grpc-timeout` through both `.http()` and
/// [`InboundLayer`](crate::InboundLayer), and is answered with DEADLINE_EXCEEDED if its time runs out
/// before the response's headers. The inbound layer does not cut a gRPC-Web stream that has started,
/// since its trailers travel inside the body.
#[derive(Clone)]
#[must_use]
pub struct Grpc {
    http: Http,
    safe_methods: Methods,
    unary_methods: Methods,
    all_unary: bool,
    inspections: Inspections,
    custom: Option<Arc<CustomOutcome>>,
}

impl Grpc {
    /// The default rules.
    pub fn new() -> Self {
        Self {
            http: Http::new().replay_limit(4 * 1024 * 1024),
            safe_methods: Methods::default(),
            unary_methods: Methods::default(),
            all_unary: false,
            inspections: Inspections::default(),
            custom: None,
        }
    }

    /// Says that the method `/package.Service/Method` is safe to repeat. The first slash is optional.
    ///
    /// If the name matches no call but is close to a method that is called, one warning is logged.
    pub fn safe_method(mut self, method: &str) -> Self {
        self.safe_methods.add("safe_method", method);
        self
    }

    /// Says that the request of the method `/package.Service/Method` is a single message, as in a unary
    /// or a server-streaming method.
    ///
    /// Its handler cannot start before that message arrives. So a call that meets a graceful GOAWAY
    /// is resent even if its headers may have arrived. A method that takes a stream must not be listed,
    /// because its handler starts on the headers and could start twice.
    pub fn unary_method(mut self, method: &str) -> Self {
        self.unary_methods.add("unary_method", method);
        self
    }

    /// As [`unary_method`](Self::unary_method), for every method that is called through this layer.
    pub fn all_unary(self) -> Self {
        Self { all_unary: true, ..self }
    }

    /// The most bytes of a request's messages that are kept for a retry; 4 MiB by default. A longer
    /// request is sent whole, once. When a stream that is still open is retried, the recorded messages
    /// are sent again, followed by any new ones.
    pub fn replay_limit(self, bytes: usize) -> Self {
        Self { http: self.http.replay_limit(bytes), ..self }
    }

    /// Classifies each status with `outcome`, which also gets the headers or trailers that carry it.
    /// If it returns `None`, the default rules apply.
    pub fn outcome_with(
        self,
        outcome: impl Fn(Code, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self { custom: Some(Arc::new(outcome)), ..self }
    }

    /// As [`Http::error_type`].
    pub fn error_type<T: std::error::Error + 'static>(self) -> Self {
        Self { http: self.http.error_type::<T>(), ..self }
    }
}

fn to_code(status: u64) -> Code {
    i32::try_from(status).map_or(Code::Unknown, Code::from_i32)
}

fn status_outcome(custom: Option<&CustomOutcome>, status: u64, headers: &HeaderMap) -> Outcome {
    grpc_status_outcome(custom.and_then(|custom| custom(to_code(status), headers)), status, headers)
}

/// Prepares the response for the caller, and attaches the report.
pub fn finish_grpc(response: &mut Response<Body>, report: Report) {
    match grpc_status(response.headers()) {
        Some(code::CANCELLED) if is_tonics_timeout(response.headers()) => {
            set_deadline_exceeded(response.headers_mut());
        }
        // tonic would decode a proxy's error page, and never get to its HTTP status.
        None if response.status() != 200 => *response.body_mut() = Body::empty(),
        _ => {}
    }
    if report.attempts() > 1 {
        set_previous_attempts(response.headers_mut(), report.attempts() - 1);
    }
    response.extensions_mut().insert(report);
}

impl Default for Grpc {
    fn default() -> Self {
        Self::new()
    }
}

impl<E: 'static> Classify<Response<Body>, E> for Grpc {
    fn classify(&self, result: &Result<Response<Body>, E>) -> Outcome {
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                let user_types = self.http.error_types();
                return recognize(error, user_types)
                    .map_or(UNEXPLAINED, |error| faults::outcome(error, user_types));
            }
        };
        let headers = response.headers();
        match grpc_status(headers) {
            Some(status) => status_outcome(self.custom.as_deref(), status, headers),
            // A proxy's answer, not a gRPC server's.
            None if response.status() != 200 => {
                let outcome = self.http.classify_response(response.status(), headers);
                outcome.not_done(outcome.blame().unwrap_or(Blame::Unknown))
            }
            None if response.body().is_end_stream() => BROKEN,
            None if is_replayed(headers) => replayed(STATUS_TO_COME.into()),
            None => {
                Verdict { health: Health::Deferred, awaits_status: true, ..STATUS_TO_COME.into() }
                    .into()
            }
        }
    }

    fn poll_classify(
        &self,
        result: &mut Result<Response<Body>, E>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome> {
        match result {
            Ok(response)
                if response.status() == 200 && grpc_status(response.headers()).is_none() =>
            {
                ending::poll_status(self, response, cx)
            }
            _ => Poll::Ready(self.classify(result)),
        }
    }

    fn status(&self, result: &Result<Response<Body>, E>) -> Option<Cause> {
        let response = result.as_ref().ok()?;
        match grpc_status(response.headers()) {
            Some(status) => u16::try_from(status).ok().map(Cause::GrpcStatus),
            None => Some(Cause::HttpStatus(response.status().as_u16())),
        }
    }

    fn annotate(&self, result: &mut Result<Response<Body>, E>, report: Report) {
        if let Ok(response) = result {
            finish_grpc(response, report);
        }
    }

    fn watch(&self, response: &mut Response<Body>, late: LateOutcome) {
        watch_grpc(self, response, late, false);
    }
}

impl<T> Classify<tonic::Response<T>, Status> for Grpc {
    fn classify(&self, result: &Result<tonic::Response<T>, Status>) -> Outcome {
        let Err(status) = result else { return Outcome::success() };
        // Only a status that was made on this side has a source.
        if status.source().is_some() {
            return faults::outcome(status, self.http.error_types());
        }
        status_outcome(self.custom.as_deref(), status.code() as u64, status.metadata().as_ref())
    }
}

impl<B: ReplayBody> Replay<Request<B>> for Grpc {
    type Saved = SavedRequest<SavedParts, B>;

    fn is_safe(&self, request: &Request<B>) -> bool {
        // Every call is shown to this list too, or it could not tell which names are misspelled.
        self.unary_methods.contains(request.uri().path());
        self.safe_methods.contains(request.uri().path())
    }

    fn save(&self, request: &mut Request<B>) -> Option<Self::Saved> {
        let saved = self.http.save(request)?;
        saved.body.watch_inspections(&self.inspections);
        Some(saved)
    }

    fn summarize(&self, request: &Request<B>) -> Option<RequestSummary> {
        // An origin with a path puts that before the service and the method.
        let path = request.uri().path();
        let start = path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
        let method = path[start..].to_owned();
        Some(RequestSummary { method, is_grpc: true, ..self.http.summarize(request)? })
    }

    fn route(&self, request: &Request<B>) -> Route {
        Route::named(request.uri().path())
    }

    fn always_saves(&self) -> bool {
        true
    }

    fn can_restore(&self, saved: &Self::Saved) -> bool {
        saved.body.can_restore()
    }

    fn restore(&self, saved: &mut Self::Saved) -> Option<Request<B>> {
        self.http.restore(saved)
    }

    fn duplicate(&self, saved: &mut Self::Saved) -> Option<Request<B>> {
        self.http.duplicate(saved)
    }

    fn refine(&self, saved: &Self::Saved, outcome: Outcome) -> Outcome {
        let outcome = Replay::<Request<B>>::refine(&self.http, saved, outcome);
        let is_unary = || self.all_unary || self.unary_methods.contains(Request::saved_path(saved));
        // At most the headers have reached the server, and a unary handler waits for its message.
        let is_unprocessed = || saved.body.is_proven_unsent() || is_unary();
        if is_probably_declined(outcome) && is_unprocessed() { declined() } else { outcome }
    }

    fn overrides(&self, request: &Request<B>) -> Overrides {
        self.http.overrides(request)
    }
}

stormbreak_core::opaque_debug!(Grpc);
