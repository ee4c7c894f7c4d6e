use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Once};
use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};
use stormbreak_core::internal::{Health, RequestSummary, Verdict};
use stormbreak_core::{Cause, Classify, Error, Outcome, Overrides, Replay, Report, Route};

use crate::grpc_status::grpc_status_outcome;
use crate::headers::{HeadSummary, Wire, grpc_status, is_replayed, should_retry, tightest_quota};
use crate::message::{HttpResponse, Resend, SavedRequest};
use crate::read_body::BodyFinding;
use crate::request::{HttpRequest, without_user};
use crate::status::{replayed, status_outcome, wait_hint};
use crate::transport::{ErrorType, UNEXPLAINED, after_body_was_sent, classify_cause, recognize};

type CustomOutcome = dyn Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync;

/// Classifies and replays HTTP, for hyper's and reqwest's clients.
///
/// A request is safe to repeat if its method is idempotent, if it has been given an idempotency key, if
/// it has the [header that you name](Self::safe_with_header), or if its [`Overrides`] say so. The
/// [`Report`] is put in the response's extensions.
///
/// | result | outcome |
/// |---|---|
/// | connection refused, REFUSED_STREAM | [never sent](Outcome::never_sent) |
/// | connection lost | [reset](Outcome::reset) |
/// | 502, 503, 520 to 523, 529 | [transient](Outcome::transient) |
/// | 504, 524 | [timeout](Outcome::timeout) |
/// | 408, 429, a 403 that says how long to wait, and any error with `x-envoy-ratelimited` | [throttled](Outcome::throttled) |
/// | a malformed response, and any other 5xx but 501 and 505 | [failure](Outcome::failure) |
/// | a bad certificate or URL, a proxy's 407 in answer to CONNECT, a replayed response, an error in the request's own body, an error that is not the transport's | [neutral](Outcome::neutral) |
/// | a gRPC or gRPC-Web status in the headers | as for `Grpc` |
/// | anything else | [success](Outcome::success) |
///
/// [`Outcome`] says which of these are worth retrying, and what the breaker counts. 520 to 524 are the
/// origin errors that [Cloudflare calls transient][cloudflare], and some APIs send 529 when they are
/// overloaded.
///
/// - `x-should-retry: true` makes any error status worth retrying, and the breaker ignores such a 4xx.
///   A failure with `x-should-retry: false` is not retried, and the breaker ignores it.
/// - A write with an idempotency key is also retried after a 409 that has a `Retry-After`, or that
///   follows an attempt which may still be running. With no hint, it waits for up to a second.
/// - A connection error or a timeout of another `Dependency`, in a layer below, is worth retrying, and
///   the breaker ignores it.
/// - A `Dependency` counts a success only when its [body](crate::ResponseBody) ends.
///
/// [cloudflare]: https://developers.cloudflare.com/changelog/post/2026-04-27-structured-responses-for-5xx-errors/
///
/// # How long to wait
///
/// The first of these that a response has is its [hint](Outcome::retry_after):
///
/// | header | read as |
/// |---|---|
/// | `retry-after-ms`, `x-ms-retry-after-ms`, `x-amz-retry-after` | milliseconds |
/// | `Retry-After` | seconds, with or without a fraction, or a date in the formats of RFC 9110, RFC 2822 or RFC 3339 |
/// | on a 429, a 403 or Envoy's rate limit: the latest reset of a quota that is used up | seconds, a Unix time in seconds or milliseconds, a duration such as `6m0s`, or a date |
///
/// A quota is the IETF draft's `RateLimit` header, or two headers whose names differ only in `remaining`
/// and `reset`, and start with `x-ratelimit-`, `x-rate-limit-`, `ratelimit-` or `anthropic-ratelimit-`.
/// On any response, the tightest quota is the outcome's [`quota`](Outcome::quota).
///
/// Dates and Unix times are measured from the response's `Date`, so the two clocks need not agree. A
/// malformed value is ignored.
///
/// # Connections that a server retires
///
/// An HTTP/2 server that is retiring a connection declines the requests that arrive meanwhile. Sending
/// such a request again adds no load, so it is resent at once, up to 5 times for each call, even with
/// retries off. A resend needs no budget, and counts neither as an attempt nor against the dependency.
///
/// | the server sent | resent |
/// |---|---|
/// | REFUSED_STREAM | always |
/// | a graceful GOAWAY, and the request is safe to repeat | always |
/// | a graceful GOAWAY, and the request is a write | only if the connection had started to send its body |
///
/// The last rule exists because hyper can report a GOAWAY for a request whose headers the server has
/// accepted. In that case hyper has not yet read the body. So if it has read any of the body, the
/// server has not processed the request. That can be seen for axum's `Body`, for a boxed body that is
/// not empty, and for any request through `DirectClient`. Any other write stops with the reason
/// `unsafe`.
///
/// A server can also close the socket right after its GOAWAY, as hyper's does by default. That now and
/// then resets the connection before the client has read the GOAWAY, and its requests fail as on any
/// lost connection. nginx avoids this, because it keeps reading for a while before it closes.
///
/// # Whether the work was done
///
/// Only a 2xx says that the work was done. For the rest, the [`Blame`](stormbreak_core::Blame) is:
///
/// | result | blame |
/// |---|---|
/// | 400, 406, 410 to 417, 422, 428, 431, 451 | the request |
/// | 401, 402, 407, 511, 525, 526, a bad certificate, a request that was never sent | the dependency |
/// | anything else | unknown |
///
/// # Rules of your own
///
/// ```
/// # use stormbreak_core::Outcome;
/// # use stormbreak_http::Http;
/// // This dependency's 500s are temporary.
/// let http = Http::new().outcome_with(|status, _headers| (status == 500).then_some(Outcome::transient()));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Http {
    replay_limit: usize,
    custom: Option<Arc<Custom>>,
}

#[derive(Clone, Default)]
struct Custom {
    outcome: Option<Arc<CustomOutcome>>,
    safe_header: Option<HeaderName>,
    error_types: Vec<ErrorType>,
}

impl Http {
    /// The default rules.
    pub fn new() -> Self {
        Self { replay_limit: 64 * 1024, custom: None }
    }

    /// The longest streamed body that is kept for a retry; 64 KiB by default. A longer one is sent
    /// whole, once, unless its request has a [`Reopen`](crate::Reopen).
    pub fn replay_limit(self, bytes: usize) -> Self {
        Self { replay_limit: bytes, ..self }
    }

    /// Classifies each response with `outcome`. If it returns `None`, the default rules apply.
    /// To go by the body, use [`ClassifyBodyLayer`](crate::ClassifyBodyLayer).
    pub fn outcome_with(
        mut self,
        outcome: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(self.custom.get_or_insert_default()).outcome = Some(Arc::new(outcome));
        self
    }

    /// Treats any request that has this header as safe to repeat. Use it for `If-Match`, or for an
    /// idempotency key that you set yourself.
    pub fn safe_with_header(mut self, name: HeaderName) -> Self {
        Arc::make_mut(self.custom.get_or_insert_default()).safe_header = Some(name);
        self
    }

    /// Looks for the client's error among the sources of a `T`.
    ///
    /// Use it when the service below returns an error type of your own. Without it, a single layer
    /// treats that error as neutral, and a write is not retried even if its connection was refused,
    /// because an unknown type may hide an earlier send. `BoxError`, `io::Error`, and the errors of
    /// this library, hyper, reqwest and tonic are already known.
    pub fn error_type<T: std::error::Error + 'static>(mut self) -> Self {
        Arc::make_mut(self.custom.get_or_insert_default()).error_types.push(ErrorType::of::<T>());
        self
    }

    pub(crate) fn error_types(&self) -> &[ErrorType] {
        self.custom.as_ref().map_or(&[], |custom| &custom.error_types)
    }

    #[inline]
    fn has_safe_header(&self, request: &impl HttpRequest) -> bool {
        let safe_header = self.custom.as_ref().and_then(|custom| custom.safe_header.as_ref());
        safe_header.is_some_and(|name| request.headers().contains_key(name))
    }

    /// Corrects `verdict`, which says "success", for a response. This describes the response if a body may
    /// follow.
    #[inline]
    fn classify_head(
        &self,
        response: &impl HttpResponse,
        verdict: &mut Verdict,
    ) -> Option<HeadSummary> {
        let (status, headers) = (response.status(), response.headers());
        let head = HeadSummary::read(headers);
        if head.wire.has_grpc_headers() && self.classify_grpc(head.wire, status, headers, verdict) {
            return None;
        }
        let finding = response.extensions().get();
        if !status.is_success()
            || finding.is_some()
            || self.custom.is_some()
            || head.may_be_replayed
        {
            *verdict = self.classify_by_rules(response, finding).into();
        }
        if head.may_have_quota {
            add_quota(verdict, headers);
        }
        head.may_have_body(status).then_some(head)
    }

    /// Says whether the headers have a gRPC status, in which case that has set `verdict`.
    #[cold]
    fn classify_grpc(
        &self,
        wire: Wire,
        status: StatusCode,
        headers: &HeaderMap,
        verdict: &mut Verdict,
    ) -> bool {
        warn_about_grpc(wire);
        let Some(code) = grpc_status(headers) else { return false };
        *verdict = grpc_status_outcome(self.custom_outcome(status, headers), code, headers).into();
        true
    }

    #[cold]
    fn classify_by_rules(
        &self,
        response: &impl HttpResponse,
        finding: Option<&BodyFinding>,
    ) -> Outcome {
        let (status, headers) = (response.status(), response.headers());
        match finding {
            Some(&BodyFinding::Failed(outcome)) => outcome,
            Some(&BodyFinding::Says(outcome)) => {
                note_refuser(adjusted(outcome, status, headers), response)
            }
            None => note_refuser(self.classify_response(status, headers), response),
        }
    }

    fn custom_outcome(&self, status: StatusCode, headers: &HeaderMap) -> Option<Outcome> {
        self.custom.as_ref()?.outcome.as_ref()?(status, headers)
    }

    pub(crate) fn classify_response(&self, status: StatusCode, headers: &HeaderMap) -> Outcome {
        let custom = self.custom_outcome(status, headers);
        adjusted(custom.unwrap_or_else(|| status_outcome(status, headers)), status, headers)
    }
}

/// Applies what the headers say about retrying and waiting.
fn adjusted(outcome: Outcome, status: StatusCode, headers: &HeaderMap) -> Outcome {
    let mut verdict = Verdict::from(outcome);
    if is_replayed(headers) {
        return replayed(verdict);
    }
    if status.as_u16() < 400 && !verdict.failed() {
        return verdict.into();
    }
    match should_retry(headers) {
        Some(false) if verdict.failed() => return Outcome::from(verdict).do_not_retry(),
        Some(false) => verdict.conflict = false,
        // The server says "come back later", for example because the first request with this
        // key is still running. That is no evidence about its health.
        Some(true) if verdict.health == Health::Success => verdict = Verdict::TRY_LATER,
        Some(true) => verdict.transient = true,
        None => {}
    }
    // For a conflict, a hint of zero would read as no hint.
    let least = Duration::from_nanos(verdict.conflict.into());
    verdict.with_hint(wait_hint(status, headers).map(|wait| wait.max(least))).into()
}

#[cold]
fn add_quota(verdict: &mut Verdict, headers: &HeaderMap) {
    if verdict.quota.is_none()
        && let Some((remaining, renews_in)) = tightest_quota(headers)
    {
        *verdict = Outcome::from(*verdict).with_quota(remaining, renews_in).into();
    }
}

/// Notes which path a refusal came from, since a write that was redirected may have had its effect.
fn note_refuser(outcome: Outcome, response: &impl HttpResponse) -> Outcome {
    let verdict = Verdict::from(outcome);
    let path = response.final_path().filter(|_| verdict.refused);
    Verdict { refused_at: path.map_or(0, hash_of_path), ..verdict }.into()
}

fn hash_of_path(path: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(path) as u32 | 1
}

/// Classifies a result for the preset, in which a call has not succeeded until its body has arrived.
#[inline]
pub fn judge_http<Res: HttpResponse>(
    http: &Http,
    result: &Result<Res, Error>,
    is_long_stream: bool,
) -> Outcome {
    let Ok(response) = result else { return http.classify(result) };
    let mut verdict = Outcome::success().into();
    if let Some(head) = http.classify_head(response, &mut verdict)
        && verdict.health == Health::Success
        && !verdict.failed()
        && !verdict.conflict
    {
        verdict.health = Health::Deferred;
        verdict.has_short_body = head.has_short_body && !is_long_stream;
    }
    verdict.into()
}

fn warn_about_grpc(wire: Wire) {
    static WARNED: [Once; 2] = [Once::new(), Once::new()];
    let (warned, fix) = match wire {
        Wire::GrpcWeb => (&WARNED[0], "put `.grpc()` above the layer that translates to gRPC-Web"),
        _ => (&WARNED[1], "use `.grpc()` in place of `.http()`, or `Grpc` in place of `Http`"),
    };
    warned.call_once(|| {
        tracing::warn!(
            "a gRPC response is being classified as plain HTTP, so a call that fails after its \
             headers counts as a success; {fix}"
        );
    });
}

impl Default for Http {
    fn default() -> Self {
        Self::new()
    }
}

impl<Res: HttpResponse, E: 'static> Classify<Res, E> for Http {
    #[inline]
    fn classify(&self, result: &Result<Res, E>) -> Outcome {
        match result {
            Ok(response) => {
                let mut verdict = Outcome::success().into();
                self.classify_head(response, &mut verdict);
                verdict.into()
            }
            Err(error) => recognize(error, self.error_types())
                .map_or(UNEXPLAINED, |error| classify_cause(error, self.error_types())),
        }
    }

    fn status(&self, result: &Result<Res, E>) -> Option<Cause> {
        let response = result.as_ref().ok()?;
        // If it was the body that failed, the status says nothing about why.
        let body_failed = matches!(response.extensions().get(), Some(BodyFinding::Failed(_)));
        let headers = response.headers();
        let grpc = grpc_status(headers).filter(|_| Wire::of(headers).has_grpc_headers());
        (!body_failed).then(|| match grpc.and_then(|code| code.try_into().ok()) {
            Some(code) => Cause::GrpcStatus(code),
            None => Cause::HttpStatus(response.status().as_u16()),
        })
    }

    fn annotate(&self, result: &mut Result<Res, E>, report: Report) {
        if let Ok(response) = result {
            response.extensions_mut().insert(report);
        }
    }
}

impl<Req: Resend> Replay<Req> for Http {
    type Saved = SavedRequest<Req::Head, Req::Body>;

    #[inline]
    fn is_safe(&self, request: &Req) -> bool {
        request.method().is_idempotent() || self.has_safe_header(request)
    }

    #[inline]
    fn save(&self, request: &mut Req) -> Option<Self::Saved> {
        request.save(self.replay_limit)
    }

    fn summarize(&self, request: &Req) -> Option<RequestSummary> {
        let server = request.host_and_port().map(|(host, port)| (host.to_owned(), port));
        Some(RequestSummary { method: request.method().to_string(), is_grpc: false, server })
    }

    fn route(&self, request: &Req) -> Route {
        // It stays a `str`, whose hash is not that of its bytes, to match a route that the user makes.
        let host_and_port = without_user(request.authority());
        Route::http(host_and_port, request.method().as_str(), request.path())
    }

    fn always_saves(&self) -> bool {
        true
    }

    fn can_restore(&self, saved: &Self::Saved) -> bool {
        saved.body.can_restore()
    }

    fn restore(&self, saved: &mut Self::Saved) -> Option<Req> {
        Req::restore(saved)
    }

    fn is_safe_to_hedge(&self, request: &Req) -> bool {
        // Two copies of a PUT or a DELETE could land on either side of someone else's write.
        request.method().is_safe()
    }

    fn duplicate(&self, saved: &mut Self::Saved) -> Option<Req> {
        Req::duplicate(saved)
    }

    fn refine(&self, saved: &Self::Saved, outcome: Outcome) -> Outcome {
        let verdict = Verdict::from(outcome);
        if verdict.refused_at != 0 && verdict.refused_at != hash_of_path(Req::saved_path(saved)) {
            return Verdict { refused: false, ..verdict }.into();
        }
        if Req::body_was_sent(saved) { after_body_was_sent(outcome) } else { outcome }
    }

    #[inline]
    fn overrides(&self, request: &Req) -> Overrides {
        // What makes such a write safe to repeat may be the caller's own idempotency key.
        let is_keyed = self.has_safe_header(request) && !request.method().is_idempotent();
        if is_keyed { request.overrides().keyed() } else { request.overrides() }
    }
}

stormbreak_core::opaque_debug!(Http);
