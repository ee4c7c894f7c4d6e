use std::error::Error as StdError;
use std::io;

use stormbreak_core::{Error, ErrorKind, Rejection};

use crate::transport::{Cause, causes, is_timeout_below};

/// Whether `error` says that a call ran out of time, before its response's headers or in its body.
///
/// It is true for the deadline, the attempt timeout, the idle timeout, and the client's own timeouts. It
/// takes the error of this library, hyper, reqwest, reqwest-middleware or tonic, or any error that has one
/// of those among its sources. reqwest-middleware's own `is_timeout` cannot see a middleware's timeout.
///
/// ```
/// use std::io::{Error, ErrorKind};
///
/// assert!(stormbreak_http::is_timeout(&Error::from(ErrorKind::TimedOut)));
/// assert!(!stormbreak_http::is_timeout(&Error::from(ErrorKind::ConnectionRefused)));
/// ```
pub fn is_timeout(error: &(dyn StdError + 'static)) -> bool {
    causes(error).any(|cause| says_timeout(cause) || hidden_in(cause).is_some_and(is_timeout))
}

fn says_timeout(cause: Cause<'_>) -> bool {
    #[cfg(feature = "grpc")]
    if let Some(status) = cause.downcast_ref::<tonic::Status>() {
        return status.code() == tonic::Code::DeadlineExceeded;
    } else if cause.is::<tonic::TimeoutExpired>() {
        return true;
    }
    let kind = cause.downcast_ref().map(Error::kind).or(cause.downcast_ref().map(Rejection::kind));
    matches!(kind, Some(ErrorKind::DeadlineExceeded | ErrorKind::AttemptTimedOut))
        || cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::TimedOut)
        || cause.downcast_ref().is_some_and(hyper::Error::is_timeout)
        || is_timeout_below(cause)
}

/// The error that a wrapper holds and leaves out of its sources.
fn hidden_in(wrapper: Cause<'_>) -> Option<Cause<'_>> {
    #[cfg(feature = "reqwest-middleware")]
    if let Some(reqwest_middleware::Error::Middleware(inner)) = wrapper.downcast_ref() {
        return Some(inner.as_ref());
    }
    Some(wrapper.downcast_ref::<io::Error>()?.get_ref()?)
}
