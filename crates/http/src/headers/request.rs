//! The request headers that tell a server how much time is left and which retry this is.

use std::cell::RefCell;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use stormbreak_core::Priority;
use stormbreak_core::internal::{COHORT_HEADER, PRIORITY_HEADER, parse_cohort, parse_priority};

use super::{Wire, all_items, items, set, stamp_priority, whole_number};
use crate::request::HttpRequest;

const TIMEOUT: &str = "x-request-timeout-ms";
const GRPC_TIMEOUT: &str = "grpc-timeout";
const ENVOY_TIMEOUT: &str = "x-envoy-expected-rq-timeout-ms";
const ATTEMPT: &str = "x-retry-attempt";
pub(crate) const GRPC_ATTEMPT: &str = "grpc-previous-rpc-attempts";
const ENVOY_ATTEMPT: &str = "x-envoy-attempt-count";

/// Every header that [`Signals::read`] knows, except for `grpc-timeout`.
const PRIVATE: [&str; 7] =
    [TIMEOUT, ENVOY_TIMEOUT, ATTEMPT, GRPC_ATTEMPT, ENVOY_ATTEMPT, PRIORITY_HEADER, COHORT_HEADER];

/// Subtracted from the time that we send, so that the server gives up first and its answer still
/// reaches us.
const MARGIN: Duration = Duration::from_millis(5);

/// A request body of up to this many bytes fits in the same network round trip as its headers.
const SHORT_BODY: u64 = 8 * 1024;

/// `grpc-timeout`'s units, finest first, in nanoseconds.
const GRPC_UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
const GRPC_LARGEST: u64 = 99_999_999;

/// The timeout, retry number, priority and cohort in a request's headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signals {
    /// The shortest timeout, apart from Envoy's. See [`timeout_of`](Self::timeout_of).
    pub timeout: Option<Duration>,
    envoy_timeout: Option<Duration>,
    /// The highest retry number.
    pub retry_attempt: u32,
    priority: Option<Priority>,
    /// The cohort of the user's request.
    pub cohort: Option<u8>,
    /// The request goes by gRPC's names for these. Only [`take`](Self::take) finds that out.
    pub is_grpc: bool,
}

impl Signals {
    /// Reads the headers in one pass, which is cheaper than a lookup for each.
    pub fn read(headers: &HeaderMap) -> Self {
        let mut signals = Self::default();
        for (name, value) in headers {
            let numbers = || items(value).filter_map(whole_number);
            match name.as_str() {
                TIMEOUT => signals.shorten(numbers().map(Duration::from_millis)),
                // To Envoy, zero means no timeout.
                ENVOY_TIMEOUT => {
                    let timeouts = numbers().filter(|&ms| ms > 0).map(Duration::from_millis);
                    signals.envoy_timeout = timeouts.chain(signals.envoy_timeout).min();
                }
                GRPC_TIMEOUT => signals.shorten(items(value).filter_map(parse_grpc_timeout)),
                ATTEMPT | GRPC_ATTEMPT => signals.raise(numbers()),
                ENVOY_ATTEMPT => signals.raise(numbers().map(|count| count.saturating_sub(1))),
                PRIORITY_HEADER => {
                    signals.priority = signals.priority.or(parse_priority(value.as_bytes()));
                }
                COHORT_HEADER => signals.cohort = signals.cohort.or(parse_cohort(value.as_bytes())),
                _ => {}
            }
        }
        signals
    }

    /// The request's priority.
    #[inline]
    pub fn priority(&self) -> Priority {
        self.priority.unwrap_or_default()
    }

    /// The time that `request` has from now on.
    ///
    /// Envoy starts its own timer only once it has received the whole request, so its header says
    /// nothing about the time left while an upload or a gRPC stream may still be arriving.
    #[inline]
    pub fn timeout_of(&self, request: &impl HttpRequest) -> Option<Duration> {
        let envoy = self.envoy_timeout.filter(|_| !may_still_be_arriving(request));
        envoy.into_iter().chain(self.timeout).min()
    }

    /// Reads the headers and removes them, so that a proxy does not forward outdated values.
    #[inline]
    pub fn take(headers: &mut HeaderMap) -> Self {
        // A request has so few headers that one pass is cheaper than a lookup.
        let (mut content_type, mut has_signals) = (None, false);
        for (name, value) in &*headers {
            if name == CONTENT_TYPE {
                content_type = content_type.or(Some(value));
            }
            has_signals |= is_signal(name);
        }
        let is_grpc = content_type.is_some_and(|it| Wire::of_content_type(it).has_grpc_headers());
        Self {
            is_grpc,
            ..if has_signals { Self::read_and_remove(headers) } else { Self::default() }
        }
    }

    #[cold]
    fn read_and_remove(headers: &mut HeaderMap) -> Self {
        let signals = Self::read(headers);
        headers.remove(GRPC_TIMEOUT);
        Self::remove_private(headers);
        signals
    }

    /// Removes all but `grpc-timeout`, which is part of its protocol.
    pub(crate) fn remove_private(headers: &mut HeaderMap) {
        for name in PRIVATE {
            headers.remove(name);
        }
    }

    /// Drops a raised priority and a cohort, here and in the `headers` that they were read from.
    pub(crate) fn remove_advantages(&mut self, headers: &mut HeaderMap) {
        // Malformed and repeated values go too, since the next server may read them differently.
        headers.remove(PRIORITY_HEADER);
        headers.remove(COHORT_HEADER);
        self.priority = self.priority.filter(|&priority| priority < Priority::Normal);
        self.cohort = None;
        stamp_priority(headers, self.priority(), None);
    }

    fn shorten(&mut self, timeouts: impl Iterator<Item = Duration>) {
        self.timeout = timeouts.chain(self.timeout).min();
    }

    fn raise(&mut self, numbers: impl Iterator<Item = u64>) {
        let numbers = numbers.map(|number| u32::try_from(number).unwrap_or(u32::MAX));
        self.retry_attempt = numbers.fold(self.retry_attempt, u32::max);
    }
}

#[inline]
fn is_signal(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name.as_bytes(), [b'x' | b'g', ..])
        && (name == GRPC_TIMEOUT || PRIVATE.contains(&name))
}

#[cold]
fn may_still_be_arriving(request: &impl HttpRequest) -> bool {
    let headers = request.headers();
    let declared_length = all_items(headers, &CONTENT_LENGTH).find_map(whole_number);
    // HTTP/2 can stream a body without announcing it in any header.
    let usually_has_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    declared_length.map_or(usually_has_body, |length| length > SHORT_BODY)
        || headers.contains_key(TRANSFER_ENCODING)
        || headers.contains_key(EXPECT)
        || Wire::of(headers).has_grpc_headers()
}

/// Writes an attempt's time left and retry number, under gRPC's names if it [is `grpc`](Signals::is_grpc).
#[inline]
pub fn stamp(headers: &mut HeaderMap, grpc: bool, left: Option<Duration>, retry_attempt: u32) {
    if let Some(left) = left {
        let sent = left - if left < 2 * MARGIN { left / 2 } else { MARGIN };
        if grpc {
            set(
                headers,
                const { HeaderName::from_static(GRPC_TIMEOUT) },
                format_grpc_timeout(sent),
            );
        } else {
            set(headers, const { HeaderName::from_static(TIMEOUT) }, format_millis(sent));
        }
    }
    if retry_attempt > 0 {
        let name = HeaderName::from_static(if grpc { GRPC_ATTEMPT } else { ATTEMPT });
        set(headers, name, retry_attempt.into());
    }
}

/// Most first attempts have the same time left, so the last value is reused to save an allocation.
fn format_millis(timeout: Duration) -> HeaderValue {
    thread_local! {
        static LAST: RefCell<(u64, HeaderValue)> =
            const { RefCell::new((0, HeaderValue::from_static("0"))) };
    }
    let millis = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
    let reuse = |last: &RefCell<(u64, HeaderValue)>| {
        let mut last = last.borrow_mut();
        if last.0 != millis {
            *last = (millis, millis.into());
        }
        last.1.clone()
    };
    // This fails only while the thread is exiting.
    LAST.try_with(reuse).unwrap_or_else(|_| millis.into())
}

/// Parses at most eight digits and a unit, whose case matters: `M` is minutes and `m` milliseconds.
fn parse_grpc_timeout(text: &str) -> Option<Duration> {
    let (digits, nanos) =
        GRPC_UNITS.iter().find_map(|&(unit, nanos)| Some((text.strip_suffix(unit)?, nanos)))?;
    let count = whole_number(digits).filter(|_| digits.len() <= 8)?;
    Duration::from_nanos(nanos).checked_mul(u32::try_from(count).ok()?)
}

fn format_grpc_timeout(timeout: Duration) -> HeaderValue {
    let (count, unit) = GRPC_UNITS
        .iter()
        .map(|&(unit, nanos)| (timeout.as_nanos() / u128::from(nanos), unit))
        .find(|&(count, _)| count <= GRPC_LARGEST.into())
        .unwrap_or((GRPC_LARGEST.into(), 'H'));
    HeaderValue::try_from(format!("{count}{unit}"))
        .expect("digits and a letter are a valid header value")
}
