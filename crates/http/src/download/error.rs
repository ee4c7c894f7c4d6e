use std::error::Error as StdError;
use std::fmt;

use http::StatusCode;
use stormbreak_core::{BoxError, StopReason};

/// Why a [`DownloadBody`](super::DownloadBody) has ended early. Every byte before it is right.
///
/// Its message names the cause. Its source is the last error of the connection or of the call.
#[derive(Debug)]
pub struct DownloadError {
    pub(super) problem: Problem,
    pub(super) source: Option<BoxError>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Problem {
    NotAGet,
    /// The body failed in a way that another attempt would too.
    Lasting,
    NoStrongTag,
    NoLength,
    Stopped(StopReason),
    CallFailed,
    Status(StatusCode),
    Changed,
    RangeIgnored,
    NoRange,
    WrongRange,
    WrongLength,
}

impl DownloadError {
    /// Whether a new download from the first byte may succeed: the file has changed, or the server's answers
    /// do not allow resuming. It is false if the retries ran out, or the request for the rest failed.
    pub fn is_worth_restarting(&self) -> bool {
        use Problem::*;
        match self.problem {
            NoStrongTag | NoLength | Changed | RangeIgnored | NoRange | WrongRange
            | WrongLength => true,
            Status(status) => {
                matches!(
                    status,
                    StatusCode::PRECONDITION_FAILED | StatusCode::RANGE_NOT_SATISFIABLE
                )
            }
            NotAGet | Lasting | Stopped(_) | CallFailed => false,
        }
    }
}

impl fmt::Display for DownloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response's body broke off, and cannot be resumed: ")?;
        f.write_str(match self.problem {
            Problem::NotAGet => "the request is not a GET",
            Problem::Lasting => "the error is not of a kind that passes",
            Problem::NoStrongTag => "it has no strong ETag",
            Problem::NoLength => "its length is not known, or the client has decompressed it",
            Problem::Stopped(StopReason::OutOfAttempts) => "its attempts made no progress",
            Problem::Stopped(stop) => return write!(f, "no retry is allowed ({stop})"),
            Problem::CallFailed => "the request for the rest failed",
            Problem::Status(status) => return write!(f, "the server answered {status}"),
            Problem::Changed => "the file has changed",
            Problem::RangeIgnored => "the server does not send ranges",
            Problem::NoRange => "a partial response has no valid Content-Range",
            Problem::WrongRange => "the server sent another range than was asked for",
            Problem::WrongLength => "a response does not have the length that it states",
        })
    }
}

impl StdError for DownloadError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
