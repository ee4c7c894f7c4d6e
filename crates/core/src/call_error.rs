use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use crate::dependency_name::NameShare;
use crate::error::{Failure, Summary};
use crate::{BoxError, Error, ErrorKind, Rejection, Report};

/// Why a call of an async function failed. It is like [`Error`], but holds the function's own error by
/// its type, `E`, which can be any type.
#[derive(Debug)]
pub struct CallError<E> {
    pub(crate) failure: Result<E, Rejection>,
    pub(crate) report: Report,
    pub(crate) dependency: Option<NameShare>,
}

impl<E> CallError<E> {
    /// The function's error from the last attempt. It is `None` for a rejection.
    pub fn inner(&self) -> Option<&E> {
        self.failure.as_ref().ok()
    }

    /// Takes out the function's error from the last attempt.
    ///
    /// # Errors
    /// Returns an [`Error`] if the call was rejected or ran out of time.
    pub fn into_inner(self) -> Result<E, Error> {
        let Self { failure, report, dependency } = self;
        failure.map_err(|it| Error { failure: Failure::Rejected(it), report, dependency })
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.summary().kind()
    }

    /// The name of the `Dependency` that the call went to.
    pub fn dependency(&self) -> Option<&str> {
        self.dependency.as_deref()
    }

    /// The attempts made, and why there was not another.
    pub fn report(&self) -> Report {
        self.report
    }

    /// How long the rejection is expected to last, when that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.summary().retry_after()
    }

    /// As [`Error::is_unavailable`].
    pub fn is_unavailable(&self) -> bool {
        self.summary().is_unavailable()
    }

    fn summary(&self) -> Summary<'_> {
        let rejection = self.failure.as_ref().err().copied();
        Summary { rejection, report: self.report, dependency: self.dependency() }
    }
}

impl<E: StdError + 'static> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary().write(self.source(), f)
    }
}

impl<E: StdError + 'static> StdError for CallError<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.inner()?)
    }
}

impl<E: Into<BoxError>> From<CallError<E>> for Error {
    fn from(error: CallError<E>) -> Self {
        let CallError { failure, report, dependency } = error;
        let error = failure.map_or_else(Self::from, Self::new);
        Self { report, dependency: error.dependency.or(dependency), ..error }
    }
}
