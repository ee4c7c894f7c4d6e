use crate::dependency_name::DependencyName;
use crate::rejection::OwnError;
use crate::{BoxError, CallError, Error, ErrorKind, Rejection, Report};

/// How a layer that can reject reports failures: [`WrapError`] or [`KeepError`]. Sealed.
#[diagnostic::on_unimplemented(
    message = "the layer cannot report a failure of a service whose error is `{E}`",
    note = "the service's error must convert into `Box<dyn Error + Send + Sync>`",
    note = "with `.keep_error()`, it must implement `From<stormbreak::Rejection>` instead"
)]
pub trait ErrorMode<E>: sealed::Sealed {
    /// The layer's error type.
    type Error;

    #[doc(hidden)]
    fn inner(error: E) -> Self::Error;

    #[doc(hidden)]
    fn rejected(rejection: Rejection) -> Self::Error;

    #[doc(hidden)]
    fn as_own(_error: &Self::Error) -> Option<OwnError> {
        None
    }

    #[doc(hidden)]
    fn reported(
        error: Self::Error,
        _report: Option<Report>,
        _dependency: Option<&DependencyName>,
    ) -> Self::Error {
        error
    }
}

/// Fail with [`Error`]. The default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct WrapError;

/// Fail with the service's own error type, which must be `From<Rejection>`. Chosen with a layer's
/// `keep_error` method.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KeepError;

impl<E: Into<BoxError>> ErrorMode<E> for WrapError {
    type Error = Error;

    fn inner(error: E) -> Error {
        Error::new(error)
    }

    fn rejected(rejection: Rejection) -> Error {
        rejection.into()
    }

    fn as_own(error: &Error) -> Option<OwnError> {
        OwnError::find(error)
    }

    #[inline]
    fn reported(
        mut error: Error,
        report: Option<Report>,
        dependency: Option<&DependencyName>,
    ) -> Error {
        error.report = report.unwrap_or(error.report);
        if let (None, Some(name)) = (&error.dependency, dependency) {
            error.dependency = Some(name.share());
        }
        error
    }
}

impl<E: From<Rejection>> ErrorMode<E> for KeepError {
    type Error = E;

    fn inner(error: E) -> E {
        error
    }

    fn rejected(rejection: Rejection) -> E {
        rejection.into()
    }
}

/// Fail with a [`CallError`], which holds the error by its type.
#[derive(Clone, Copy, Debug)]
pub struct TypedError;

impl<E> ErrorMode<E> for TypedError {
    type Error = CallError<E>;

    fn inner(error: E) -> CallError<E> {
        CallError { failure: Ok(error), report: ErrorKind::Inner.report(), dependency: None }
    }

    fn rejected(rejection: Rejection) -> CallError<E> {
        CallError { failure: Err(rejection), report: rejection.kind().report(), dependency: None }
    }

    fn reported(
        error: CallError<E>,
        report: Option<Report>,
        dependency: Option<&DependencyName>,
    ) -> CallError<E> {
        CallError {
            report: report.unwrap_or(error.report),
            dependency: dependency.map(DependencyName::share),
            ..error
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::WrapError {}
    impl Sealed for super::KeepError {}
    impl Sealed for super::TypedError {}
}
