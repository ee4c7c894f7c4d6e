//! What the layer reads from requests and responses, and the response that it makes.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use stormbreak_core::Priority;
use stormbreak_core::internal::{COHORT_HEADER, PRIORITY_HEADER, parse_cohort, parse_priority};

use crate::ShedReason;

/// How a handler ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    /// It was dropped because its time was up or its caller left.
    Lost,
    /// The same, after it had spent much of its time in the layer's own queue.
    Late,
    /// It gave an error that load can cause.
    Failed,
    /// It says nothing about load, as when the request was invalid.
    Neutral,
}

pub(crate) fn priority(headers: &HeaderMap) -> Option<Priority> {
    parse_priority(headers.get(PRIORITY_HEADER)?.as_bytes())
}

pub(crate) fn cohort(headers: &HeaderMap) -> Option<u8> {
    parse_cohort(headers.get(COHORT_HEADER)?.as_bytes())
}

/// Replaces what the caller claimed with what the layer decided, since a proxy forwards the headers.
pub(crate) fn correct_claims(headers: &mut HeaderMap, priority: Priority, cohort: u8) {
    if headers.remove(PRIORITY_HEADER).is_some() && priority != Priority::Normal {
        headers.insert(PRIORITY_HEADER, HeaderValue::from_static(priority.as_str()));
    }
    if headers.remove(COHORT_HEADER).is_some() {
        headers.insert(COHORT_HEADER, u16::from(cohort).into());
    }
}

/// The content type to answer with, if the request is gRPC or gRPC-Web.
pub(crate) fn grpc_content_type(headers: &HeaderMap) -> Option<&'static str> {
    let sent = headers.get(CONTENT_TYPE)?.as_bytes().trim_ascii();
    let essence = sent.split(|byte| b"+; ".contains(byte)).next()?;
    ["application/grpc", "application/grpc-web", "application/grpc-web-text"]
        .into_iter()
        .find(|known| essence.eq_ignore_ascii_case(known.as_bytes()))
}

pub(crate) fn ending<B>(response: &Response<B>) -> Ending {
    let status = response.status();
    // A gRPC call that fails before its first message has its status in the headers.
    match response.headers().get("grpc-status").map(HeaderValue::as_bytes) {
        None if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Ending::Failed
        }
        None if status.is_client_error() => Ending::Neutral,
        None | Some(b"0") => Ending::Answered,
        // UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, INTERNAL and UNAVAILABLE.
        Some(b"2" | b"4" | b"8" | b"13" | b"14") => Ending::Failed,
        Some(_) => Ending::Neutral,
    }
}

pub(crate) fn refusal<B: Default>(reason: ShedReason, grpc: Option<&'static str>) -> Response<B> {
    let mut response = Response::new(B::default());
    response.extensions_mut().insert(reason);
    let headers = response.headers_mut();
    if let Some(content_type) = grpc {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert("grpc-status", HeaderValue::from_static("14"));
        headers.insert("grpc-message", HeaderValue::from_static("server%20overloaded"));
        headers.insert("grpc-retry-pushback-ms", HeaderValue::from_static("1000"));
    } else {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}
