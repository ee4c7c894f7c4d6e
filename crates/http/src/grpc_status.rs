//! What a gRPC status means. It needs no tonic, since `Http` meets gRPC-Web's statuses too.

use http::{HeaderMap, StatusCode};
use stormbreak_core::internal::Verdict;
use stormbreak_core::{Blame, Outcome};

use crate::headers::{
    code, is_envoy_rate_limit, is_replayed, is_tonics_timeout, pushback, retry_info, should_retry,
};
use crate::status::{replayed, wait_hint};

/// The outcome of a status, from the headers or trailers that carry it. `custom` is the user's.
pub(crate) fn grpc_status_outcome(
    custom: Option<Outcome>,
    status: u64,
    headers: &HeaderMap,
) -> Outcome {
    let (pushback, is_rate_limit) = (pushback(headers), is_envoy_rate_limit(headers));
    let envoys_hint = || wait_hint(StatusCode::TOO_MANY_REQUESTS, headers);
    let hint =
        pushback.flatten().max(retry_info(headers)).or_else(|| is_rate_limit.then(envoys_hint)?);
    let has_advice = pushback.is_some() || hint.is_some();
    let by_default = match status {
        code::CANCELLED if is_tonics_timeout(headers) => Outcome::timeout(),
        code::UNAVAILABLE | code::RESOURCE_EXHAUSTED if is_rate_limit => Outcome::throttled(),
        code::UNAVAILABLE => Outcome::transient(),
        code::INTERNAL | code::UNKNOWN | code::DATA_LOSS => Outcome::failure(),
        code::DEADLINE_EXCEEDED => Verdict { transient: false, ..Outcome::timeout().into() }.into(),
        code::ABORTED if has_advice => Verdict::TRY_LATER.into(),
        code::RESOURCE_EXHAUSTED if has_advice => Outcome::throttled(),
        code::RESOURCE_EXHAUSTED => Outcome::neutral(),
        _ => Outcome::success(),
    };
    let verdict = Verdict::from(custom.unwrap_or(match status {
        code::OK => by_default,
        code::INVALID_ARGUMENT | code::ALREADY_EXISTS | code::OUT_OF_RANGE => {
            by_default.not_done(Blame::Request)
        }
        code::UNAUTHENTICATED => by_default.not_done(Blame::Dependency),
        _ => by_default.not_done(Blame::Unknown),
    }));
    if is_replayed(headers) {
        replayed(verdict)
    } else if verdict.failed() && (pushback == Some(None) || should_retry(headers) == Some(false)) {
        Outcome::from(verdict).do_not_retry()
    } else {
        verdict.with_hint(hint).into()
    }
}
