//! The headers that we read and write. A malformed value is ignored.

mod priority;
mod range;
mod rate_limit;
mod request;
mod response;
mod retry_after;
mod saved;
#[cfg(test)]
mod tests;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

pub use priority::stamp_priority;
pub use range::{ContentRange, content_range, strong_etag};
pub(crate) use range::{ask_for_range, content_length};
pub use rate_limit::{rate_limit_reset, tightest_quota};
pub(crate) use request::GRPC_ATTEMPT;
pub use request::{Signals, stamp};
pub use response::pushback;
pub(crate) use response::*;
pub use retry_after::retry_after;
pub(crate) use saved::SavedHeaders;

/// Splits a value at commas, since a proxy may join repeated headers into one.
fn items(value: &HeaderValue) -> impl Iterator<Item = &str> {
    value.to_str().unwrap_or_default().split(',').map(str::trim)
}

/// The items of every `name` header.
fn all_items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().flat_map(items)
}

/// Parses plain decimal digits. A number that is too large becomes `u64::MAX`.
fn whole_number(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}

/// Sets a header. If the map is full, the message is sent without it.
fn set(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    let _ = headers.try_insert(name, value);
}

/// The protocol that a message's `content-type` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wire {
    Http,
    Grpc,
    /// It has gRPC's headers, but its trailers travel inside the body.
    GrpcWeb,
}

impl Wire {
    #[inline]
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        headers.get(CONTENT_TYPE).map_or(Self::Http, Self::of_content_type)
    }

    #[inline]
    fn of_content_type(value: &HeaderValue) -> Self {
        let Some((start, rest)) = value.as_bytes().trim_ascii_start().split_first_chunk::<16>()
        else {
            return Self::Http;
        };
        // `application/json` is as long, and differs only at the end.
        if matches!(start, [.., b'c' | b'C']) {
            Self::of_likely_grpc(start, rest)
        } else {
            Self::Http
        }
    }

    #[inline(never)]
    fn of_likely_grpc(start: &[u8], rest: &[u8]) -> Self {
        if !start.eq_ignore_ascii_case(b"application/grpc") {
            return Self::Http;
        }
        let suffix = rest.split(|byte| b"+; \t".contains(byte)).next().unwrap_or_default();
        if suffix.is_empty() {
            Self::Grpc
        } else if suffix.eq_ignore_ascii_case(b"-web") || suffix.eq_ignore_ascii_case(b"-web-text")
        {
            Self::GrpcWeb
        } else {
            Self::Http
        }
    }

    /// Whether the timeout, the retry number and the status go by gRPC's header names.
    #[inline]
    pub(crate) fn has_grpc_headers(self) -> bool {
        self != Self::Http
    }
}
