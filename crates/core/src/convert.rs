//! Converts [`Error`](crate::Error) into axum's response and tonic's status. The orphan rule requires
//! these impls to be in this crate.

use crate::{Error, ErrorKind};

/// What a remote caller is told. It names no dependency and no inner error, whose text can hold a URL
/// with a credential in it.
fn public_message(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Inner => "upstream failed",
        ErrorKind::CircuitOpen => "circuit open",
        ErrorKind::OverLimit => "upstream overloaded",
        ErrorKind::Paused | ErrorKind::Refused => "upstream unavailable",
        ErrorKind::DeadlineExceeded | ErrorKind::AttemptTimedOut => "upstream timed out",
    }
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Error {
    /// 502 for the inner service's error, 503 for a refused call, 504 for a timeout. The body
    /// names no dependency and no inner error, since it may reach the public.
    fn into_response(self) -> axum_core::response::Response {
        use http::{StatusCode, header::RETRY_AFTER};

        let status = match self.kind() {
            ErrorKind::Inner => StatusCode::BAD_GATEWAY,
            ErrorKind::DeadlineExceeded | ErrorKind::AttemptTimedOut => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::CircuitOpen
            | ErrorKind::OverLimit
            | ErrorKind::Paused
            | ErrorKind::Refused => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (status, format!("{}\n", public_message(self.kind()))).into_response();
        if let Some(wait) = self.retry_after() {
            let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

#[cfg(feature = "grpc")]
impl From<Error> for tonic::Status {
    /// UNAVAILABLE for an open circuit, the limit or the shared pause, RESOURCE_EXHAUSTED for a
    /// control of your own, DEADLINE_EXCEEDED for a timeout, and tonic's own code for an inner error.
    ///
    /// The message names no dependency and no inner error, since it may reach the public. The `Error`
    /// is the status's source, which is never sent. An inner `Status` with no source, such as a
    /// server's answer, was written for callers and is passed on whole.
    fn from(error: Error) -> Self {
        use std::error::Error as _;

        use tonic::Code;

        let (error, fixed) =
            (std::sync::Arc::new(error), |code, kind| Self::new(code, public_message(kind)));
        let mut status = match error.kind() {
            ErrorKind::Inner if error.downcast_ref::<tonic::TimeoutExpired>().is_some() => {
                fixed(Code::DeadlineExceeded, ErrorKind::AttemptTimedOut)
            }
            kind @ ErrorKind::Inner => match error.downcast_ref::<Self>() {
                Some(answer) if answer.source().is_none() => answer.clone(),
                _ => fixed(Self::from_error(Box::new(error.clone())).code(), kind),
            },
            kind @ (ErrorKind::CircuitOpen | ErrorKind::OverLimit | ErrorKind::Paused) => {
                fixed(Code::Unavailable, kind)
            }
            kind @ ErrorKind::Refused => fixed(Code::ResourceExhausted, kind),
            kind @ (ErrorKind::DeadlineExceeded | ErrorKind::AttemptTimedOut) => {
                fixed(Code::DeadlineExceeded, kind)
            }
        };
        status.set_source(error);
        status
    }
}

#[cfg(feature = "grpc")]
impl From<crate::Rejection> for tonic::Status {
    fn from(rejection: crate::Rejection) -> Self {
        Error::from(rejection).into()
    }
}
