//! The response headers that say whether to retry, and gRPC's status.

use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::rate_limit::is_rate_limit_header;
use super::{Wire, all_items, set, whole_number};

static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
static STRIPE_SHOULD_RETRY: HeaderName = HeaderName::from_static("stripe-should-retry");
static ENVOY_OVERLOADED: HeaderName = HeaderName::from_static("x-envoy-overloaded");
static ENVOY_RATE_LIMITED: HeaderName = HeaderName::from_static("x-envoy-ratelimited");
static REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
static GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// gRPC's status codes, which the inbound layer needs without tonic.
pub(crate) mod code {
    pub(crate) const OK: u64 = 0;
    pub(crate) const CANCELLED: u64 = 1;
    pub(crate) const UNKNOWN: u64 = 2;
    pub(crate) const INVALID_ARGUMENT: u64 = 3;
    pub(crate) const DEADLINE_EXCEEDED: u64 = 4;
    pub(crate) const ALREADY_EXISTS: u64 = 6;
    pub(crate) const RESOURCE_EXHAUSTED: u64 = 8;
    pub(crate) const ABORTED: u64 = 10;
    pub(crate) const OUT_OF_RANGE: u64 = 11;
    pub(crate) const INTERNAL: u64 = 13;
    pub(crate) const UNAVAILABLE: u64 = 14;
    pub(crate) const DATA_LOSS: u64 = 15;
    pub(crate) const UNAUTHENTICATED: u64 = 16;
}

fn says(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    all_items(headers, name).any(|item| item.eq_ignore_ascii_case(word))
}

/// Whether the server asks for a retry or forbids one. If its headers disagree, "no" wins.
pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let any_says =
        |word| says(headers, &SHOULD_RETRY, word) || says(headers, &STRIPE_SHOULD_RETRY, word);
    if any_says("false") || headers.contains_key(&ENVOY_OVERLOADED) {
        Some(false)
    } else {
        any_says("true").then_some(true)
    }
}

/// What the headers of every response are read for, a successful one included.
pub(crate) struct HeadSummary {
    pub(crate) wire: Wire,
    /// Whether the header that [`is_replayed`] reads is there.
    pub(crate) may_be_replayed: bool,
    pub(crate) may_have_quota: bool,
    /// The stated length is under 10,000 bytes, which even a new connection sends in one round trip.
    pub(crate) has_short_body: bool,
    has_length_zero: bool,
}

impl HeadSummary {
    /// Reads the headers in one pass, which is cheaper than a lookup for each.
    #[inline]
    pub(crate) fn read(headers: &HeaderMap) -> Self {
        let (mut content_type, mut length, mut may_be_replayed) = (None, None, false);
        let mut may_have_quota = false;
        for (name, value) in headers {
            if name == CONTENT_TYPE {
                content_type = content_type.or(Some(value));
            } else if name == CONTENT_LENGTH {
                length = length.or(Some(value));
            } else if name == REPLAYED {
                may_be_replayed = true;
            } else {
                may_have_quota |= is_rate_limit_header(name);
            }
        }
        Self {
            wire: content_type.map_or(Wire::Http, Wire::of_content_type),
            may_be_replayed,
            may_have_quota,
            has_short_body: length.is_some_and(|length| length.len() <= 4),
            has_length_zero: length.is_some_and(|length| length == "0"),
        }
    }

    /// Whether a body may follow the headers. The body itself cannot be asked, since its type may be
    /// any type at all.
    #[inline]
    pub(crate) fn may_have_body(&self, status: StatusCode) -> bool {
        !matches!(status.as_u16(), ..200 | 204 | 304) && !self.has_length_zero
    }
}

/// Whether the response is a stream of messages, each of which its reader wants as soon as it comes.
pub(crate) fn is_stream(headers: &HeaderMap) -> bool {
    const STREAMS: [&str; 3] = ["text/event-stream", "application/x-ndjson", "application/jsonl"];
    let media_type = all_items(headers, &CONTENT_TYPE).next().and_then(|it| it.split(';').next());
    let is = |stream: &&str| media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case(stream));
    STREAMS.iter().any(is) || Wire::of(headers).has_grpc_headers()
}

pub(crate) fn is_replayed(headers: &HeaderMap) -> bool {
    says(headers, &REPLAYED, "true")
}

/// Whether Envoy's rate limiter made the response, whichever status it is set to answer with.
pub(crate) fn is_envoy_rate_limit(headers: &HeaderMap) -> bool {
    says(headers, &ENVOY_RATE_LIMITED, "true")
}

/// The wait in a `google.rpc.RetryInfo` among a status's details.
#[cfg(feature = "grpc")]
pub(crate) fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    use tonic::metadata::MetadataMap;
    use tonic::{Code, Status};
    use tonic_types::StatusExt;

    // `Status::from_header_map` would panic on details that are not base64.
    let name = Status::GRPC_STATUS_DETAILS;
    let value = headers.get(&name)?.clone();
    let metadata = MetadataMap::from_headers(HeaderMap::from_iter([(name.clone(), value)]));
    let details = metadata.get_bin(name.as_str())?.to_bytes().ok()?;
    Status::with_details(Code::Unknown, "", details).get_details_retry_info()?.retry_delay
}

/// The details are a protocol buffer, and only the `grpc` feature brings a decoder.
#[cfg(not(feature = "grpc"))]
pub(crate) fn retry_info(_headers: &HeaderMap) -> Option<Duration> {
    None
}

/// The wait in `grpc-retry-pushback-ms`. `Some(None)` means "do not retry", which is how gRPC reads
/// any value other than one plain number.
pub fn pushback(headers: &HeaderMap) -> Option<Option<Duration>> {
    let mut items = all_items(headers, &PUSHBACK);
    let wait = whole_number(items.next()?).filter(|_| items.next().is_none());
    Some(wait.map(Duration::from_millis))
}

/// The status in a trailers-only response's headers, or in trailers. A malformed one is UNKNOWN.
pub(crate) fn grpc_status(headers: &HeaderMap) -> Option<u64> {
    all_items(headers, &GRPC_STATUS).next().map(|item| whole_number(item).unwrap_or(code::UNKNOWN))
}

/// Whether a CANCELLED is a tonic server's way of saying that its own `timeout` ran out.
pub(crate) fn is_tonics_timeout(headers: &HeaderMap) -> bool {
    says(headers, &GRPC_MESSAGE, "Timeout%20expired")
}

/// Proposal A6 has the client add this to the response's metadata.
#[cfg(feature = "grpc")]
pub(crate) fn set_previous_attempts(headers: &mut HeaderMap, count: u32) {
    set(headers, HeaderName::from_static(super::GRPC_ATTEMPT), count.into());
}

pub(crate) fn set_deadline_exceeded(headers: &mut HeaderMap) {
    set(headers, GRPC_STATUS.clone(), code::DEADLINE_EXCEEDED.into());
    set(headers, GRPC_MESSAGE.clone(), HeaderValue::from_static("deadline%20exceeded"));
}

/// Adds the header that tells the caller not to retry.
pub(crate) fn mark(headers: &mut HeaderMap, grpc: bool) {
    let (name, value) = if grpc { (&PUSHBACK, "-1") } else { (&SHOULD_RETRY, "false") };
    set(headers, name.clone(), HeaderValue::from_static(value));
}

/// Removes a "do not retry" header that a handler has copied from a response that it received.
pub(crate) fn unmark(headers: &mut HeaderMap) {
    if says(headers, &SHOULD_RETRY, "false") {
        headers.remove(&SHOULD_RETRY);
    }
    if pushback(headers) == Some(None) {
        headers.remove(&PUSHBACK);
    }
}
