use std::error::Error as _;
use std::{fmt, io};

use super::ms;
use crate::Rejection;
use crate::internal::{attempt_timed_out, deadline_exceeded, find_rejection, report};
use crate::{BoxError, BuildError, Error, ErrorKind, ErrorMode, Outcome, StopReason, WrapError};

#[test]
fn error_is_never_nested() {
    let twice = Error::new(BoxError::from(Error::new(io::Error::other("down"))));
    assert!(twice.source().unwrap().is::<io::Error>());
    let boxed = Error::new(BoxError::from(attempt_timed_out()));
    assert_eq!((boxed.kind(), boxed.source().is_none()), (ErrorKind::AttemptTimedOut, true));
}

#[test]
fn inner_error_and_its_sources_are_found_by_type() {
    #[derive(Debug)]
    struct Client(io::Error);

    impl fmt::Display for Client {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("client")
        }
    }

    impl std::error::Error for Client {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    let error = Error::new(Client(io::ErrorKind::BrokenPipe.into()));
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::BrokenPipe);
    assert!(error.downcast_ref::<fmt::Error>().is_none());
    assert!(error.downcast::<fmt::Error>().unwrap_err().downcast::<Client>().is_ok());
}

#[test]
fn rejection_becomes_an_error_with_its_kind_report_and_wait() {
    for (rejection, kind, attempts, stop, wait) in [
        (
            Rejection::circuit_open().with_retry_after(super::ms(5)),
            ErrorKind::CircuitOpen,
            0,
            StopReason::CircuitOpen,
            Some(ms(5)),
        ),
        (deadline_exceeded(false), ErrorKind::DeadlineExceeded, 1, StopReason::Deadline, None),
        (attempt_timed_out(), ErrorKind::AttemptTimedOut, 1, StopReason::Final, None),
    ] {
        let error = Error::from(rejection);
        let report = error.report();
        assert_eq!(
            (error.kind(), report.attempts(), report.stop(), error.retry_after()),
            (kind, attempts, stop, wait)
        );
    }
}

#[test]
fn rejection_is_recognized_bare_wrapped_or_boxed() {
    let rejection = attempt_timed_out();
    let found = [
        find_rejection(&rejection),
        find_rejection(&Error::from(rejection)),
        find_rejection(&BoxError::from(rejection)),
        find_rejection(&BoxError::from(Error::from(rejection))),
    ];
    assert_eq!(found, [Some(rejection); 4]);
    assert_eq!(find_rejection(&Error::new("other")), None);
}

#[test]
fn messages_name_the_cause_and_leave_the_inner_error_to_source() {
    assert_eq!(Error::new("/login?token=1").to_string(), "call failed");
    let refused = || io::Error::new(io::ErrorKind::ConnectionRefused, "/login?token=1");
    let named = |error: Error, attempts, stop| {
        let (report, name) =
            (report(attempts, stop), crate::internal::DependencyName::new("payments"));
        <WrapError as ErrorMode<Error>>::reported(error, Some(report), Some(&name)).to_string()
    };
    for (error, attempts, stop, message) in [
        (
            Error::new(refused()),
            3,
            StopReason::OutOfAttempts,
            "connection refused; gave up after 3 attempts",
        ),
        (
            Error::new(io::Error::other("secret")),
            1,
            StopReason::Budget,
            "call failed; gave up after 1 attempt because the retry budget is spent",
        ),
        (
            Rejection::circuit_open().into(),
            0,
            StopReason::CircuitOpen,
            "circuit open; nothing was sent",
        ),
        (
            deadline_exceeded(false).into(),
            2,
            StopReason::Deadline,
            "deadline exceeded; gave up after 2 attempts",
        ),
    ] {
        assert_eq!(named(error, attempts, stop), format!("payments: {message}"));
    }
    assert_eq!(BuildError::new("ratio", "is NaN").to_string(), "invalid setting `ratio`: is NaN");
}

#[test]
fn marked_outcome_is_not_worth_retrying() {
    assert!(Outcome::transient().is_worth_retrying());
    assert!(!Outcome::transient().do_not_retry().is_worth_retrying());
    assert!(!Outcome::failure().retry_after(ms(1)).is_worth_retrying());
}
