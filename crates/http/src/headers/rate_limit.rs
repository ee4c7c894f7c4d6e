//! The headers with which an API says what is left of its quotas, and when they are renewed.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

use super::retry_after::{number, server_time, until_date};
use super::{items, whole_number};

static RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");

/// How the names of rate limit headers start.
const PREFIXES: [&str; 4] = ["x-ratelimit-", "x-rate-limit-", "ratelimit", "anthropic-ratelimit-"];
/// The most "remaining" headers that are read. Each takes a search for its "reset".
const MAX_QUOTAS: usize = 32;
/// No API asks for a wait of 31 years, so a reset of at least this much is a Unix time.
const UNIX_TIME_FROM: Duration = Duration::from_secs(1_000_000_000);
/// humantime 2.4 panics on a sum of exactly 2⁶⁴ seconds, which takes more digits than this to write.
const MAX_DURATION_DIGITS: usize = 16;

/// One quota, as a response describes it.
#[derive(Clone, Copy)]
struct Announced {
    remaining: u64,
    renews_in: Duration,
    counts_tokens: bool,
}

#[inline]
pub(super) fn is_rate_limit_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// How long it is until every used-up quota is renewed. `None` if no quota is used up.
pub fn rate_limit_reset(headers: &HeaderMap) -> Option<Duration> {
    quotas(headers).filter(|quota| quota.remaining == 0).map(|quota| quota.renews_in).max()
}

/// The requests that remain, and the time until there are more, by the quota that allows the lowest rate.
/// A quota of tokens says how many requests remain only when it is used up.
pub fn tightest_quota(headers: &HeaderMap) -> Option<(u32, Duration)> {
    let rate = |quota: &Announced| quota.remaining as f64 / quota.renews_in.as_secs_f64().max(1e-9);
    let tightest = quotas(headers)
        .filter(|quota| quota.remaining == 0 || !quota.counts_tokens)
        .min_by(|a, b| rate(a).total_cmp(&rate(b)).then(b.renews_in.cmp(&a.renews_in)))?;
    Some((tightest.remaining.try_into().unwrap_or(u32::MAX), tightest.renews_in))
}

fn quotas(headers: &HeaderMap) -> impl Iterator<Item = Announced> {
    let remaining = names_with(headers, "remaining").take(MAX_QUOTAS);
    let from_pairs = remaining.filter_map(|(name, around)| {
        let (reset, _) = names_with(headers, "reset").find(|(_, other)| *other == around)?;
        let counts = headers.get_all(name).into_iter().flat_map(items);
        Some(Announced {
            remaining: counts.filter_map(|item| number(item, 1.0)).min()?.as_secs(),
            renews_in: longest_reset(reset, headers)?,
            counts_tokens: name.as_str().contains("token"),
        })
    });
    let ietf = headers.get_all(&RATE_LIMIT).into_iter().filter_map(|value| value.to_str().ok());
    from_pairs.chain(ietf.flat_map(ietf_quotas))
}

/// The rate limit headers that have `word` in their names, each with what is around that word. APIs pair
/// `x-ratelimit-remaining-tokens` with `x-ratelimit-reset-tokens`, and so on for any kind of quota.
fn names_with<'a>(
    headers: &'a HeaderMap,
    word: &'static str,
) -> impl Iterator<Item = (&'a HeaderName, (&'a str, &'a str))> {
    let names = headers.keys().filter(|name| is_rate_limit_header(name));
    names.filter_map(move |name| Some((name, name.as_str().split_once(word)?)))
}

fn longest_reset(name: &HeaderName, headers: &HeaderMap) -> Option<Duration> {
    let read = |text: &str| {
        let plain = number(text, 1.0).map(|reset| time_until(reset, headers));
        plain.or_else(|| duration(text)).or_else(|| until_date(text, headers))
    };
    // An HTTP date has a comma in it.
    let whole = |value: &http::HeaderValue| until_date(value.to_str().ok()?.trim(), headers);
    let values = headers.get_all(name).into_iter();
    values.filter_map(|value| items(value).filter_map(read).max().or_else(|| whole(value))).max()
}

/// Parses a duration as Go writes one, such as `6m0s`, `1.5s` or `20ms`.
fn duration(text: &str) -> Option<Duration> {
    let is_short = text.bytes().filter(u8::is_ascii_digit).count() <= MAX_DURATION_DIGITS;
    is_short.then(|| humantime::parse_duration(&text.to_ascii_lowercase()).ok())?
}

/// Converts a reset, given as seconds left or as a Unix time in seconds or milliseconds, to a wait.
fn time_until(reset: Duration, headers: &HeaderMap) -> Duration {
    if reset < UNIX_TIME_FROM {
        return reset;
    }
    let unix_time = if reset / 1000 < UNIX_TIME_FROM { reset } else { reset / 1000 };
    let now = u64::try_from(server_time(headers).timestamp_millis()).unwrap_or_default();
    unix_time.saturating_sub(Duration::from_millis(now))
}

/// Reads the IETF draft's `RateLimit` header: `"minute";r=0;t=30, "day";r=90;t=7000`, or in the
/// older draft's form, `limit=100, remaining=0, reset=30`.
fn ietf_quotas(value: &str) -> Vec<Announced> {
    let value = without_quoted_strings(value);
    let older_form = ietf_quota(&value, "remaining", "reset");
    value.split(',').filter_map(|quota| ietf_quota(quota, "r", "t")).chain(older_form).collect()
}

fn ietf_quota(parameters: &str, remaining: &str, reset: &str) -> Option<Announced> {
    let find = |wanted: &str| {
        parameters
            .split([',', ';'])
            .filter_map(|parameter| parameter.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))
            .and_then(|(_, value)| whole_number(value.trim()))
    };
    let renews_in = Duration::from_secs(find(reset)?);
    Some(Announced { remaining: find(remaining)?, renews_in, counts_tokens: false })
}

/// A quota's name is free text, and may contain commas and semicolons.
fn without_quoted_strings(value: &str) -> String {
    let (mut kept, mut quoted, mut chars) = (String::new(), false, value.chars());
    while let Some(next) = chars.next() {
        match next {
            '"' => quoted = !quoted,
            '\\' if quoted => _ = chars.next(),
            _ if quoted => {}
            _ => kept.push(next),
        }
    }
    kept
}
