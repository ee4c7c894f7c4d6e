//! The `tracing` spans of a call and of its attempts, with OpenTelemetry's attribute names.
//!
//! A request's path is left out, as well as its query, since some APIs put a credential there.

use stormbreak_core::internal::{BodyTerms, Health, RequestSummary, Verdict};
use stormbreak_core::{Cause, Report};
use tracing::field::{Empty, display};
use tracing::{Level, Span};

const TARGET: &str = "stormbreak";

/// The methods that OpenTelemetry knows. Any other could give a span's name endless values.
const HTTP_METHODS: [&str; 10] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];
const GRPC_DEADLINE_EXCEEDED: Cause = Cause::GrpcStatus(4);
const GRPC_UNAVAILABLE: Cause = Cause::GrpcStatus(14);

/// The spans of one call. It exists only if a subscriber wants them.
#[derive(Debug)]
pub struct CallSpans {
    call: Span,
    request: Option<RequestSummary>,
    attempts_sent: u32,
    /// The spans of the attempts in flight: the main one, and its hedge.
    attempts: [Option<Span>; 2],
    /// What went wrong with the attempt that ended last, or why an attempt was refused.
    last_error: Option<Cause>,
    /// The span of a gRPC attempt whose status will come in its trailers.
    awaiting_trailers: Option<Span>,
}

impl CallSpans {
    /// Whether a subscriber wants the spans.
    #[inline]
    pub fn are_wanted() -> bool {
        #[cold]
        fn ask_subscriber() -> bool {
            tracing::span_enabled!(target: TARGET, Level::DEBUG)
        }

        tracing::level_enabled!(Level::DEBUG) && ask_subscriber()
    }

    /// Opens the span of a call to `dependency`.
    #[cold]
    pub fn open(dependency: Option<&str>, request: Option<RequestSummary>) -> Box<Self> {
        let call = tracing::debug_span!(
            target: TARGET,
            "call",
            otel.name = dependency,
            otel.status_code = Empty,
            dependency,
            stormbreak.attempts = Empty,
            stormbreak.stop_reason = Empty,
            "error.type" = Empty,
        );
        Box::new(Self {
            call,
            request,
            attempts_sent: 0,
            attempts: [None, None],
            last_error: None,
            awaiting_trailers: None,
        })
    }

    /// The call's span.
    pub fn call(&self) -> &Span {
        &self.call
    }

    /// The span of the main attempt or of its hedge, if that has been sent.
    pub fn attempt(&self, is_hedge: bool) -> Option<&Span> {
        self.attempts[usize::from(is_hedge)].as_ref()
    }

    /// Opens the span of an attempt that is about to be sent.
    #[cold]
    pub fn open_attempt(&mut self, is_hedge: bool) -> &Span {
        let resends = Some(i64::from(self.attempts_sent)).filter(|&count| count > 0);
        self.attempts_sent = self.attempts_sent.saturating_add(1);
        let request = self.request.as_ref();
        let method_if = |is_grpc| request.filter(|it| it.is_grpc == is_grpc).map(|it| &*it.method);
        let server = request.and_then(|request| request.server.as_ref());
        let unknown_method = method_if(false).filter(|method| !HTTP_METHODS.contains(method));
        self.attempts[usize::from(is_hedge)].insert(tracing::debug_span!(
            target: TARGET,
            parent: &self.call,
            "attempt",
            otel.name = unknown_method.and(Some("HTTP")).or(request.map(|it| &*it.method)),
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = unknown_method.and(Some("_OTHER")).or(method_if(false)),
            http.request.method_original = unknown_method,
            http.request.resend_count = resends.filter(|_| method_if(false).is_some()),
            http.response.status_code = Empty,
            rpc.system.name = method_if(true).map(|_| "grpc"),
            rpc.method = method_if(true),
            rpc.response.status_code = Empty,
            server.address = server.map(|(host, _)| &**host),
            server.port = server.map(|&(_, port)| i64::from(port)),
            stormbreak.attempt = i64::from(self.attempts_sent),
            stormbreak.replica = Empty,
            "error.type" = Empty,
        ))
    }

    /// Closes the span of an attempt that has ended.
    #[cold]
    pub fn close_attempt(&mut self, is_hedge: bool, verdict: &Verdict, status: Option<Cause>) {
        let Some(attempt) = self.attempts[usize::from(is_hedge)].take() else { return };
        let is_grpc = self.request.as_ref().is_some_and(|request| request.is_grpc);
        if is_grpc && verdict.health == Health::Deferred {
            (self.awaiting_trailers, self.last_error) = (Some(attempt), None);
            return;
        }
        let failure = (verdict.failed() || verdict.rejected.is_some()).then(|| Cause::of(verdict));
        // Where the server gave no status, a gRPC client makes one.
        let clients_status = match failure.filter(|_| is_grpc) {
            Some(Cause::Timeout) => Some(GRPC_DEADLINE_EXCEEDED),
            Some(Cause::NeverSent | Cause::ConnectionReset) => Some(GRPC_UNAVAILABLE),
            _ => None,
        };
        let error_status = status.or(clients_status).and_then(|it| record_status(&attempt, it));
        self.last_error = error_status.or(failure);
        record_error(&attempt, self.last_error);
    }

    /// Notes why the call ends, when no attempt's result says so.
    #[cold]
    pub fn fail(&mut self, cause: Cause) {
        self.last_error = Some(cause);
    }

    /// Closes the call's span.
    #[cold]
    pub fn close(self, report: Report) {
        self.call.record("stormbreak.attempts", i64::from(report.attempts()));
        self.call.record("stormbreak.stop_reason", report.stop().as_str());
        record_error(&self.call, self.last_error);
    }

    /// As [`close`](Self::close), but the spans of a gRPC call stay open until its `body` ends.
    #[cold]
    pub fn close_with_body(mut self, report: Report, body: &mut BodyTerms) {
        if let Some(attempt) = self.awaiting_trailers.take() {
            let call = self.call.clone();
            body.late.get_or_insert_default().on_status = Some(Box::new(move |status| {
                let error = record_status(&attempt, status);
                record_error(&attempt, error);
                record_error(&call, error);
            }));
        }
        self.close(report);
    }
}

/// Returns `status` if it is an error, which to OpenTelemetry is any status that is not a success.
fn record_status(attempt: &Span, status: Cause) -> Option<Cause> {
    let is_error = match status {
        Cause::HttpStatus(code) => {
            attempt.record("http.response.status_code", i64::from(code));
            code >= 400
        }
        Cause::GrpcStatus(code) => {
            attempt.record("rpc.response.status_code", display(status));
            code != 0
        }
        _ => false,
    };
    is_error.then_some(status)
}

fn record_error(span: &Span, error: Option<Cause>) {
    if let Some(error) = error {
        span.record("error.type", display(error));
        span.record("otel.status_code", "ERROR");
    }
}
