//! Transport failures, with the status codes that gRPC's HTTP/2 protocol document gives them. tonic
//! has that table only in its `server` feature, and reports a lost connection as UNKNOWN or CANCELLED.

use std::sync::Arc;

use h2::Reason;
use stormbreak_core::internal::{Health, Verdict};
use stormbreak_core::{Error, Outcome};
use tonic::{Code, Status};

use crate::transport::{
    BROKEN, Cause, ErrorType, UNEXPLAINED, causes, classify_cause, deciding_cause,
};

/// The code for a stream that its server has reset, if it has.
pub(super) fn reset_code(error: Cause<'_>) -> Option<Code> {
    let h2 = causes(error).find_map(|cause| cause.downcast_ref::<h2::Error>())?;
    Some(match h2.reason().filter(|_| h2.is_reset() && h2.is_remote())? {
        Reason::REFUSED_STREAM => Code::Unavailable,
        Reason::CANCEL => Code::Cancelled,
        Reason::ENHANCE_YOUR_CALM => Code::ResourceExhausted,
        Reason::INADEQUATE_SECURITY => Code::PermissionDenied,
        _ => Code::Internal,
    })
}

/// Classifies an error that came before the response's headers.
pub(super) fn outcome(error: Cause<'_>, user_types: &[ErrorType]) -> Outcome {
    adjust_for_reset(error, classify_cause(error, user_types))
}

/// Adapts HTTP's `outcome` to gRPC, which retries a reset stream only if its code is UNAVAILABLE.
pub(super) fn adjust_for_reset(error: Cause<'_>, outcome: Outcome) -> Outcome {
    match reset_code(error).filter(|_| Verdict::from(outcome).health == Health::Failure) {
        Some(Code::ResourceExhausted) => UNEXPLAINED,
        Some(_) if Verdict::from(outcome).reset => BROKEN,
        _ => outcome,
    }
}

/// Wraps a transport's error in the status that it stands for.
pub(super) fn with_code(error: Error) -> Error {
    let lost = deciding_cause(&error)
        .map(|(_, outcome)| Verdict::from(outcome))
        .filter(|verdict| verdict.reset || verdict.never_sent || verdict.unprocessed)
        .map(|_| Code::Unavailable);
    let Some(code) = reset_code(&error).or(lost) else { return error };
    let root_cause = causes(&error).last().map(ToString::to_string);
    let mut status = Status::new(code, root_cause.unwrap_or_default());
    status.set_source(Arc::new(error));
    Error::new(status)
}
