//! What an HTTP status means.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use stormbreak_core::internal::{Health, Verdict};
use stormbreak_core::{Blame, Outcome};

use crate::headers::{is_envoy_rate_limit, rate_limit_reset, retry_after};

/// How long the server asks us to wait. Many APIs send their rate limit headers with every
/// response, so those count only when the status says that the limit was the problem.
pub(crate) fn wait_hint(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let is_rate_limit = matches!(status.as_u16(), 403 | 429) || is_envoy_rate_limit(headers);
    retry_after(headers).or_else(|| is_rate_limit.then(|| rate_limit_reset(headers))?)
}

fn status_blame(status: StatusCode) -> Option<Blame> {
    Some(match status.as_u16() {
        200..=299 => return None,
        400 | 406 | 410..=417 | 422 | 428 | 431 | 451 => Blame::Request,
        // 525 and 526 are Cloudflare's statuses for an origin whose TLS is broken.
        401 | 402 | 407 | 511 | 525 | 526 => Blame::Dependency,
        // A 403 or a 404 may be about one record, or about a lost permission or a wrong route.
        _ => Blame::Unknown,
    })
}

pub(crate) fn status_outcome(status: StatusCode, headers: &HeaderMap) -> Outcome {
    let outcome = status_health(status, headers);
    status_blame(status).map_or(outcome, |blame| outcome.not_done(blame))
}

fn status_health(status: StatusCode, headers: &HeaderMap) -> Outcome {
    match status.as_u16() {
        400.. if is_envoy_rate_limit(headers) => Outcome::throttled(),
        408 => Verdict::TRY_LATER.into(),
        409 => Verdict { conflict: true, ..Outcome::success().into() }.into(),
        429 => Outcome::throttled(),
        // GitHub, for one, reports a rate limit as 403.
        403 if wait_hint(status, headers).is_some() => Outcome::throttled(),
        // The server is working. It does not support this method or this version of HTTP.
        501 | 505 => Outcome::success(),
        // 520 to 524 are Cloudflare's statuses for an origin that fails. 529 means "overloaded".
        502 | 503 | 520..=523 => Outcome::transient(),
        529 => Verdict { refused: true, ..Outcome::transient().into() }.into(),
        504 | 524 => Outcome::timeout(),
        500..=599 => Outcome::failure(),
        _ => Outcome::success(),
    }
}

/// The outcome of a stored response. It is final, for this hop and those above, and says nothing
/// about the dependency's present health.
pub(crate) fn replayed(original: Verdict) -> Outcome {
    let outcome = if original.failed() {
        Outcome::neutral().do_not_retry()
    } else {
        Verdict { health: Health::Replayed, ..Outcome::success().into() }.into()
    };
    original.blame.map_or(outcome, |blame| outcome.not_done(blame))
}
