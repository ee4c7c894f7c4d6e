//! The headers of a request for part of a file, and of its answer (RFC 9110, sections 13.1.5 and 14).

use std::ops::Range;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{all_items, set, whole_number};

/// The part of a file that a 206 holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentRange {
    /// The offsets of its bytes. There is at least one.
    pub bytes: Range<u64>,
    /// The length of the whole file.
    pub total: u64,
}

/// The one value that every `name` header has.
fn agreed<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let mut values = headers.get_all(name).into_iter().map(|value| value.as_bytes().trim_ascii());
    values.next().filter(|first| values.all(|other| other == *first))
}

/// A number that is too large is not a length.
fn length(text: &str) -> Option<u64> {
    whole_number(text.trim()).filter(|&length| length < u64::MAX)
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    length(all_items(headers, &CONTENT_LENGTH).next()?)
}

/// Reads `bytes 100-199/1000`. A range whose total is unknown gives `None`.
pub fn content_range(headers: &HeaderMap) -> Option<ContentRange> {
    let text = str::from_utf8(agreed(headers, &CONTENT_RANGE)?).ok()?;
    // Some servers write `bytes=`, as a request does.
    let (unit, range) = text.split_once([' ', '\t', '='])?;
    let (span, total) = range.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    let (first, last, total) = (length(first)?, length(last)?, length(total)?);
    (unit.eq_ignore_ascii_case("bytes") && first <= last && last < total)
        .then(|| ContentRange { bytes: first..last + 1, total })
}

/// The response's `ETag`, unless it is weak. Some servers leave out its quotes.
pub fn strong_etag(headers: &HeaderMap) -> Option<HeaderValue> {
    let tag = agreed(headers, &ETAG)?;
    let is_weak = tag.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(b"W/"));
    HeaderValue::from_bytes(tag).ok().filter(|_| !is_weak && !tag.is_empty() && tag != b"\"\"")
}

/// Asks for `bytes` of a file of length `total`, if the file still has `etag`.
pub(crate) fn ask_for_range(
    headers: &mut HeaderMap,
    bytes: &Range<u64>,
    total: u64,
    etag: &HeaderValue,
) {
    let last = if bytes.end == total { String::new() } else { (bytes.end - 1).to_string() };
    if let Ok(range) = format!("bytes={}-{last}", bytes.start).try_into() {
        set(headers, RANGE, range);
        set(headers, IF_RANGE, etag.clone());
    }
}
