use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDateTime, Utc};
use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};

/// The headers that give the wait in milliseconds. The last two are Azure's and AWS's.
static IN_MILLISECONDS: [HeaderName; 3] = [
    HeaderName::from_static("retry-after-ms"),
    HeaderName::from_static("x-ms-retry-after-ms"),
    HeaderName::from_static("x-amz-retry-after"),
];

/// RFC 9110's two obsolete date formats, and its usual one with `UTC` in place of `GMT`.
const UTC_FORMATS: [&str; 3] = ["%A, %d-%b-%y %T GMT", "%a %b %e %T %Y", "%a, %d %b %Y %T UTC"];

/// How long the server asks us to wait. If the header is repeated, the longest wait wins.
///
/// A date is measured from the response's own `Date`, so that the two clocks need not agree.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let texts = |name| headers.get_all(name).into_iter().filter_map(text);
    let numbers = |name, unit| {
        texts(name).flat_map(|text| text.split(',')).filter_map(move |item| number(item, unit))
    };
    let precise = IN_MILLISECONDS.iter().flat_map(|name| numbers(name, 0.001)).max();
    precise.or_else(|| {
        let dates = texts(&RETRY_AFTER).filter_map(|text| until_date(text, headers));
        numbers(&RETRY_AFTER, 1.0).chain(dates).max()
    })
}

/// The time until the date in `text`, by the server's clock.
pub(super) fn until_date(text: &str, headers: &HeaderMap) -> Option<Duration> {
    Some((date(text)? - server_time(headers)).to_std().unwrap_or_default())
}

/// The time in the response's `Date` header, or else our own.
pub(super) fn server_time(headers: &HeaderMap) -> DateTime<Utc> {
    let sent = headers.get_all(DATE).into_iter().filter_map(text).find_map(date);
    sent.unwrap_or_else(|| SystemTime::now().into())
}

fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(str::trim)
}

/// Parses a count of units, with or without a fraction.
pub(super) fn number(text: &str, unit_in_seconds: f64) -> Option<Duration> {
    let text = text.trim();
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let count: f64 = text.parse().ok().filter(|_| plain)?;
    Some(Duration::try_from_secs_f64(count * unit_in_seconds).unwrap_or(Duration::MAX))
}

fn date(text: &str) -> Option<DateTime<Utc>> {
    let text = text.to_ascii_uppercase();
    let in_utc =
        UTC_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(&text, format).ok());
    let with_zone = || {
        DateTime::parse_from_rfc2822(&text).or_else(|_| DateTime::parse_from_rfc3339(&text)).ok()
    };
    in_utc.map(|date| date.and_utc()).or_else(|| with_zone().map(|date| date.to_utc()))
}
