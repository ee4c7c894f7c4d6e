//! What a client's error says about the request and about the dependency.
//!
//! A write is sent again only if the error proves that the server did not process it. Each such
//! rule here names the client's behavior that it relies on.

mod error_type;
mod permanent;
mod wrappers;

use std::error::Error as StdError;
use std::{io, iter};

use stormbreak_core::internal::{Health, Verdict, find_rejection, rejection_verdict};
use stormbreak_core::{Blame, Error, ErrorKind, Outcome};

pub(crate) use error_type::{ErrorType, recognize};

pub(crate) type Cause<'a> = &'a (dyn StdError + 'static);

/// An error that no transport made. It may come from parsing this request, or from fetching a token
/// that every request needs.
pub(crate) const UNEXPLAINED: Outcome = Outcome::neutral().not_done(Blame::Unknown);

/// A failure that another attempt will not fix at once, and that may have nothing to do with the request.
pub(crate) const BROKEN: Outcome = Outcome::failure().not_done(Blame::Unknown);

/// `error`, followed by its sources.
pub(crate) fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |&cause| cause.source())
}

/// A running server declined the request without processing it.
pub(crate) fn declined() -> Outcome {
    Verdict { unprocessed: true, ..Outcome::never_sent().into() }.into()
}

/// The connection was being retired. The server has very likely not processed the request, but its
/// headers may have arrived, and those are enough to start a handler.
fn probably_declined() -> Outcome {
    Verdict { unprocessed: true, ..Verdict::TRY_LATER }.into()
}

/// As [`probably_declined`], for a request that was still queued when its connection ended.
fn canceled() -> Outcome {
    Verdict { reset: true, ..probably_declined().into() }.into()
}

/// Whether `outcome` becomes [`declined`] once it is known that the handler cannot have run on the
/// request's headers alone.
pub(crate) fn is_probably_declined(outcome: Outcome) -> bool {
    outcome == probably_declined() || outcome == canceled()
}

/// Corrects `outcome` for an attempt whose body the connection had started to send.
pub(crate) fn after_body_was_sent(outcome: Outcome) -> Outcome {
    let verdict = Verdict::from(outcome);
    if outcome == canceled() {
        // hyper never reads the body of a request that it cancels, so a layer below had sent this one
        // before, and was following a redirect, say.
        Outcome::reset()
    } else if is_probably_declined(outcome) {
        // hyper reads the body only after the check that makes a GOAWAY ambiguous, so this error
        // came from a stream that the GOAWAY excluded.
        declined()
    } else if verdict.never_sent && !verdict.unprocessed {
        // The failed connection was not the first. A layer below has followed a redirect, say.
        Outcome::transient()
    } else {
        outcome
    }
}

/// Classifies a client's error by the outermost cause that we know. An error that no transport
/// made, such as a signing layer's or a load shedder's, is not the dependency's fault.
pub(crate) fn classify_cause(error: Cause<'_>, user_types: &[ErrorType]) -> Outcome {
    let Some((depth, outcome)) = deciding_cause(error) else { return UNEXPLAINED };
    // A layer below has called another dependency, before our request or after it.
    if causes(error).any(|cause| cause.downcast_ref().and_then(Error::dependency).is_some()) {
        let (health, never_sent, unprocessed) = (Health::Neutral, false, false);
        return Verdict { health, never_sent, unprocessed, ..outcome.into() }.into();
    }
    wrappers::allow_for_hidden_sends(causes(error).take(depth), user_types, outcome)
}

/// The position among the causes of the first one that we know, and what it means.
pub(crate) fn deciding_cause(error: Cause<'_>) -> Option<(usize, Outcome)> {
    causes(error).enumerate().find_map(|(depth, cause)| Some((depth, classify_one(cause)?)))
}

fn classify_one(cause: Cause<'_>) -> Option<Outcome> {
    if let Some(rejection) = cause.downcast_ref::<Error>().and_then(|ours| find_rejection(ours)) {
        return Some(match rejection.kind() {
            ErrorKind::CircuitOpen => Outcome::neutral().not_done(Blame::Dependency),
            _ => rejection_verdict(rejection).into(),
        });
    }
    if let Some(error) = cause.downcast_ref::<hyper_util::client::legacy::Error>() {
        return classify_pool(error);
    }
    if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        return classify_hyper(error);
    }
    if let Some(error) = cause.downcast_ref::<h2::Error>() {
        return Some(classify_h2(error));
    }
    #[cfg(feature = "grpc")]
    if cause.is::<tonic::ConnectError>() {
        return Some(classify_connect(cause));
    } else if cause.is::<tonic::TimeoutExpired>() {
        return Some(Outcome::timeout());
    }
    // A timeout that the user set below this layer has run in full, so no caller cut it short.
    if is_timeout_below(cause) {
        return Some(Outcome::transient());
    }
    cause.downcast_ref::<io::Error>().and_then(classify_io)
}

/// Whether `cause` is the end of a timeout that the user has set in tower or in reqwest.
pub(crate) fn is_timeout_below(cause: Cause<'_>) -> bool {
    cause.is::<tower::timeout::error::Elapsed>() || is_reqwest_timeout(cause)
}

/// The type of this cause is private, and a transparent wrapper hides the `reqwest::Error` that
/// could be asked about it. Only its message is left to go by.
fn is_reqwest_timeout(cause: Cause<'_>) -> bool {
    cause.source().is_none() && cause.to_string() == "operation timed out"
}

fn classify_connect(error: Cause<'_>) -> Outcome {
    permanent::outcome(error).unwrap_or(Outcome::never_sent())
}

fn classify_pool(error: &hyper_util::client::legacy::Error) -> Option<Outcome> {
    if error.is_connect() {
        return Some(classify_connect(error));
    }
    // hyper-util reports this kind only when the connection handed the request back untouched. It
    // has no accessor for it.
    error.to_string().ends_with("(Canceled)").then_some(Outcome::never_sent())
}

fn classify_hyper(error: &hyper::Error) -> Option<Outcome> {
    if error.is_user() || error.is_body_write_aborted() {
        Some(UNEXPLAINED)
    } else if error.is_parse() {
        Some(BROKEN)
    } else if error.is_timeout() {
        Some(Outcome::transient())
    } else if error.is_canceled() {
        // The request was still queued when the connection ended, so its body was never read. Over
        // HTTP/2, hyper may already have queued its headers.
        Some(canceled())
    } else if error.source().is_some_and(|source| source.is::<h2::Error>()) {
        None
    } else {
        // In TLS 1.3, a server rejects our certificate only after the handshake has finished.
        Some(permanent::outcome(error).unwrap_or(Outcome::reset()))
    }
}

/// By section 8.7 of RFC 9113, a server has not processed a stream that it refuses, or one with a
/// higher number than its GOAWAY names.
fn classify_h2(error: &h2::Error) -> Outcome {
    match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) if error.is_remote() && error.is_reset() => declined(),
        // hyper checks the connection once more after it has queued a request's headers. A GOAWAY
        // that it finds there gives this same error, even if the server accepts the stream.
        Some(h2::Reason::NO_ERROR) if error.is_remote() && error.is_go_away() => {
            probably_declined()
        }
        // We reset the stream ourselves, because the request's own body failed.
        Some(_) if error.is_reset() && !error.is_remote() && !error.is_library() => UNEXPLAINED,
        _ => Outcome::reset(),
    }
}

/// A bare `ConnectionRefused` does not prove "never sent": it may be from a later connection.
fn classify_io(error: &io::Error) -> Option<Outcome> {
    use io::ErrorKind::*;
    match error.kind() {
        ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof => Some(Outcome::reset()),
        ConnectionRefused | HostUnreachable | NetworkUnreachable | TimedOut => {
            Some(Outcome::transient())
        }
        _ => None,
    }
}

/// Classifies an error in a response's body. The server has answered, so whatever the error says,
/// the request was processed.
pub(crate) fn classify_body_error(error: Cause<'_>) -> Outcome {
    let Some((_, outcome)) = deciding_cause(error) else { return UNEXPLAINED };
    let verdict = Verdict::from(outcome);
    if verdict.never_sent || verdict.unprocessed { Outcome::reset() } else { outcome }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sent_body_proves_a_goaway_harmless_but_shows_that_a_canceled_request_was_a_second_one() {
        assert_eq!(after_body_was_sent(probably_declined()), declined());
        assert_eq!(after_body_was_sent(canceled()), Outcome::reset());
    }
}
