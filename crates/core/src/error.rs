use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io, iter};

use crate::dependency_name::NameShare;
use crate::{Rejection, Report, StopReason};

/// Any error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The wrapped service failed. Its error is the [`source`](StdError::source).
    Inner,
    /// The circuit breaker refused the attempt.
    CircuitOpen,
    /// The whole call ran out of time.
    DeadlineExceeded,
    /// The last attempt ran out of time, or its response's body was silent for the idle timeout.
    AttemptTimedOut,
    /// Too many attempts were in flight, so the limit refused this one.
    OverLimit,
    /// The dependency has asked all callers to wait, for longer than this call could.
    Paused,
    /// A [control](crate::control) of your own refused the attempt.
    Refused,
}

/// Why a call failed. However many layers are stacked, the caller gets a single `Error`, not one
/// wrapped in another.
///
/// With the `axum` feature it is a response (502, 503 or 504), and with `grpc` it converts to a
/// `tonic::Status`.
#[derive(Debug)]
pub struct Error {
    pub(crate) failure: Failure,
    pub(crate) report: Report,
    pub(crate) dependency: Option<NameShare>,
}

#[derive(Debug)]
pub(crate) enum Failure {
    Inner(BoxError),
    Rejected(Rejection),
}

impl Error {
    /// Wraps a service's error, unless it is already an `Error` or a [`Rejection`].
    pub fn new(error: impl Into<BoxError>) -> Self {
        let error = match error.into().downcast::<Self>() {
            Ok(ours) => return *ours,
            Err(other) => other,
        };
        match error.downcast::<Rejection>() {
            Ok(rejection) => Self::from(*rejection),
            Err(inner) => Self {
                failure: Failure::Inner(inner),
                report: ErrorKind::Inner.report(),
                dependency: None,
            },
        }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.summary().kind()
    }

    /// The name of the `Dependency` at which it arose, if it came through one.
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

    /// The name of the control that refused the call, if the kind is [`ErrorKind::Refused`].
    pub fn control(&self) -> Option<&'static str> {
        self.rejection()?.control()
    }

    /// Whether the call failed because the dependency cannot serve it now, so that a fallback is in
    /// order.
    ///
    /// This is true when the call was rejected by the breaker, the limit or the shared pause, when it
    /// ran out of time, and when its last error was of a kind that is worth retrying. It is false
    /// for an error that would happen again, and for a refusal by a control of your own.
    pub fn is_unavailable(&self) -> bool {
        self.summary().is_unavailable()
    }

    /// The first error of type `T` among the wrapped service's error and its sources.
    pub fn downcast_ref<T: StdError + 'static>(&self) -> Option<&T> {
        self.causes().find_map(|error| error.downcast_ref())
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        iter::successors(self.source(), |&error| error.source())
    }

    /// Takes out the wrapped service's error.
    ///
    /// # Errors
    /// Gives `self` back if it is a rejection, or the service's error is not a `T`.
    pub fn downcast<T: StdError + 'static>(self) -> Result<T, Self> {
        match self.failure {
            Failure::Inner(inner) => match inner.downcast() {
                Ok(wanted) => Ok(*wanted),
                Err(other) => Err(Self { failure: Failure::Inner(other), ..self }),
            },
            Failure::Rejected(_) => Err(self),
        }
    }

    /// Takes out the wrapped service's error, whatever its type. `None` for a rejection.
    pub fn into_source(self) -> Option<BoxError> {
        match self.failure {
            Failure::Inner(inner) => Some(inner),
            Failure::Rejected(_) => None,
        }
    }

    fn summary(&self) -> Summary<'_> {
        Summary { rejection: self.rejection(), report: self.report, dependency: self.dependency() }
    }

    pub(crate) fn rejection(&self) -> Option<Rejection> {
        match self.failure {
            Failure::Inner(_) => None,
            Failure::Rejected(rejection) => Some(rejection),
        }
    }
}

impl From<Rejection> for Error {
    #[inline]
    fn from(rejection: Rejection) -> Self {
        Self {
            failure: Failure::Rejected(rejection),
            report: rejection.kind().report(),
            dependency: None,
        }
    }
}

/// Says what happened and why there was not another attempt, as in "payments: connection refused;
/// gave up after 3 attempts". The text of the service's own error is left to
/// [`source`](StdError::source), because it can hold a URL or a query.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary().write(self.source(), f)
    }
}

/// What [`Error`] and [`CallError`](crate::CallError) have in common.
pub(crate) struct Summary<'a> {
    pub(crate) rejection: Option<Rejection>,
    pub(crate) report: Report,
    pub(crate) dependency: Option<&'a str>,
}

impl Summary<'_> {
    pub(crate) fn kind(&self) -> ErrorKind {
        self.rejection.map_or(ErrorKind::Inner, |rejection| rejection.kind())
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.rejection?.retry_after()
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        match self.kind() {
            ErrorKind::Inner => self.report.is_unavailable(),
            kind => kind != ErrorKind::Refused,
        }
    }

    pub(crate) fn write(
        &self,
        source: Option<&(dyn StdError + 'static)>,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        if let Some(dependency) = self.dependency {
            write!(f, "{dependency}: ")?;
        }
        let causes = iter::successors(source, |&error| error.source());
        let io_kinds = causes.filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
        // The catch-all kind `Uncategorized` cannot be named, except by its text.
        let says_something = |kind: &io::ErrorKind| {
            *kind != io::ErrorKind::Other && !kind.to_string().starts_with("uncategorized")
        };
        match (self.rejection, io_kinds.filter(says_something).last()) {
            (Some(rejection), _) => write!(f, "{rejection}")?,
            (None, Some(kind)) => write!(f, "{kind}")?,
            (None, None) => f.write_str("call failed")?,
        }

        let Report { attempts, stop } = self.report;
        match attempts {
            0 => return f.write_str("; nothing was sent"),
            1 if stop == StopReason::Final => return Ok(()),
            1 => f.write_str("; gave up after 1 attempt")?,
            _ => write!(f, "; gave up after {attempts} attempts")?,
        }
        let already_said = self.rejection.is_some_and(|it| it.kind().rule().stop == stop);
        match stop.explanation() {
            Some(explanation) if !already_said => write!(f, " because {explanation}"),
            _ => Ok(()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.failure {
            Failure::Inner(inner) => Some(&**inner),
            Failure::Rejected(_) => None,
        }
    }
}

/// A setting that a builder cannot accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildError {
    setting: &'static str,
    problem: String,
}

impl BuildError {
    #[doc(hidden)]
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The same problem, under the name that the setting has in a file.
    #[doc(hidden)]
    pub fn renamed(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    /// The name of the builder's method that was given the bad value. For a value from a settings
    /// file it is the whole key, such as `budget.ratio`.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid setting `{}`: {}", self.setting, self.problem)
    }
}

impl StdError for BuildError {}

/// Checks one setting in a builder. If `holds` is false, the error names `setting` and `problem`.
pub fn require(holds: bool, setting: &'static str, problem: &str) -> Result<(), BuildError> {
    if holds { Ok(()) } else { Err(BuildError::new(setting, problem)) }
}
