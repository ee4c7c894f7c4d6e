use std::fmt;

use crate::ErrorKind;
use crate::outcome::{Health, Verdict};

/// What went wrong with an attempt, for events, logs and spans.
///
/// It holds nothing from the request or from an error's text, so it is safe to log. Its `Display` suits
/// OpenTelemetry's `error.type`. It is an HTTP status, the name of a gRPC status, `timeout`,
/// `never_sent`, `connection_reset`, `throttled`, the [reason](crate::StopReason::as_str) for a
/// rejection, or `_OTHER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The response had this HTTP status.
    HttpStatus(u16),
    /// The response had this gRPC status code.
    GrpcStatus(u16),
    /// A layer refused the attempt, or a call made inside it was rejected.
    Rejected(ErrorKind),
    /// No answer came in time.
    Timeout,
    /// The request never left, because the connection was refused for example.
    NeverSent,
    /// The connection was lost.
    ConnectionReset,
    /// The dependency asked the caller to come back later.
    Throttled,
    /// The attempt failed in some other way.
    Other,
}

impl Cause {
    /// The cause of a call that a rejection of this kind ends.
    #[doc(hidden)]
    pub fn of_rejection(kind: ErrorKind) -> Self {
        if kind.rule().was_sent { Self::Timeout } else { Self::Rejected(kind) }
    }

    /// The cause of a failure for which the protocol gives no status.
    #[doc(hidden)]
    pub fn of(verdict: &Verdict) -> Self {
        match verdict.rejected {
            Some(kind) => Self::of_rejection(kind),
            None if verdict.health == Health::TimedOut => Self::Timeout,
            None if verdict.never_sent => Self::NeverSent,
            None if verdict.reset || verdict.unprocessed => Self::ConnectionReset,
            None if verdict.transient && !verdict.marked && verdict.health == Health::Neutral => {
                Self::Throttled
            }
            None => Self::Other,
        }
    }
}

const GRPC_CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::HttpStatus(status) => return write!(f, "{status}"),
            Self::GrpcStatus(code) => GRPC_CODES.get(usize::from(code)).unwrap_or(&"UNKNOWN"),
            Self::Rejected(kind) => kind.rule().stop.as_str(),
            Self::Timeout => "timeout",
            Self::NeverSent => "never_sent",
            Self::ConnectionReset => "connection_reset",
            Self::Throttled => "throttled",
            Self::Other => "_OTHER",
        })
    }
}
