//! Failures that the layers make themselves, and what each kind means to the other layers.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use crate::outcome::{Health, Verdict};
use crate::time::nanos;
use crate::{BoxError, Error, ErrorKind, Outcome, Report, StopReason};

/// A failure made here, not by the dependency: a refused attempt or a timeout.
///
/// A service whose own error is `From<Rejection>` can keep that type; see [`KeepError`](crate::KeepError).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection(Details);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Details {
    reason: Reason,
    /// In nanoseconds, or 0 if it is not known.
    retry_after: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    CircuitOpen,
    /// `cut_short` means that the call had too little time for the dependency to be blamed.
    Deadline {
        cut_short: bool,
    },
    AttemptTimeout,
    IdleTimeout,
    OverLimit,
    Paused,
    Control(&'static str),
}

/// How the layers treat one kind of failure.
pub(crate) struct Rule {
    /// Whether the attempt reached the client. One that did not is not counted as an attempt, costs
    /// no budget, is neutral for every control, and is not retried. One that did is retried like any
    /// other timeout, if time is left.
    pub(crate) was_sent: bool,
    /// The reason in the report of a call that the failure ends.
    pub(crate) stop: StopReason,
}

impl ErrorKind {
    /// The report of a call whose only attempt has failed in this way.
    #[inline]
    pub(crate) fn report(self) -> Report {
        Report { attempts: self.rule().was_sent.into(), stop: self.rule().stop }
    }

    #[inline]
    pub(crate) fn rule(self) -> Rule {
        let (was_sent, stop) = match self {
            Self::Inner => (true, StopReason::Final),
            Self::DeadlineExceeded => (true, StopReason::Deadline),
            Self::AttemptTimedOut => (true, StopReason::Final),
            Self::CircuitOpen => (false, StopReason::CircuitOpen),
            Self::OverLimit => (false, StopReason::OverLimit),
            Self::Paused => (false, StopReason::Paused),
            Self::Refused => (false, StopReason::Refused),
        };
        Rule { was_sent, stop }
    }
}

impl Rejection {
    const fn new(reason: Reason) -> Self {
        Self(Details { reason, retry_after: 0 })
    }

    /// Makes the refusal of a [control](crate::control) of your own. `name` appears in the error's
    /// message, as in "refused by tenant quota".
    pub const fn by_control(name: &'static str) -> Self {
        Self::new(Reason::Control(name))
    }

    /// Makes the refusal of a circuit breaker: the dependency is down.
    pub const fn circuit_open() -> Self {
        Self::new(Reason::CircuitOpen)
    }

    /// Makes the refusal of a limit: too many attempts are in flight.
    pub const fn over_limit() -> Self {
        Self::new(Reason::OverLimit)
    }

    /// Makes the refusal of a pause: the dependency has asked its callers to wait.
    pub const fn paused() -> Self {
        Self::new(Reason::Paused)
    }

    /// Says how long the refusal is expected to last.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self(Details { retry_after: nanos(wait), ..self.0 })
    }

    /// Which kind of failure this is. It is never [`ErrorKind::Inner`].
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        match self.0.reason {
            Reason::CircuitOpen => ErrorKind::CircuitOpen,
            Reason::Deadline { .. } => ErrorKind::DeadlineExceeded,
            Reason::AttemptTimeout | Reason::IdleTimeout => ErrorKind::AttemptTimedOut,
            Reason::OverLimit => ErrorKind::OverLimit,
            Reason::Paused => ErrorKind::Paused,
            Reason::Control(_) => ErrorKind::Refused,
        }
    }

    /// How long the refusal is expected to last, when that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.0.retry_after > 0).then(|| Duration::from_nanos(self.0.retry_after))
    }

    /// The name that was given to [`by_control`](Self::by_control).
    pub fn control(&self) -> Option<&'static str> {
        match self.0.reason {
            Reason::Control(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0.reason {
            Reason::CircuitOpen => "circuit open",
            Reason::Deadline { .. } => "deadline exceeded",
            Reason::AttemptTimeout => "attempt timed out",
            Reason::IdleTimeout => "nothing arrived within the idle timeout",
            Reason::OverLimit => "too many attempts in flight",
            Reason::Paused => "paused at the dependency's request",
            Reason::Control(name) => return write!(f, "refused by {name}"),
        })
    }
}

impl StdError for Rejection {}

/// The end of a call's time. If it was `cut_short`, the dependency is not to blame.
#[inline]
pub fn deadline_exceeded(cut_short: bool) -> Rejection {
    Rejection::new(Reason::Deadline { cut_short })
}

/// The end of an attempt's own time.
#[inline]
pub fn attempt_timed_out() -> Rejection {
    Rejection::new(Reason::AttemptTimeout)
}

/// The end of the time for which a response's body may send nothing.
pub fn went_silent() -> Rejection {
    Rejection::new(Reason::IdleTimeout)
}

/// What a rejection means to a call whose inner service returned it.
pub fn rejection_verdict(rejection: Rejection) -> Verdict {
    let verdict = Verdict { rejected: Some(rejection.kind()), ..Outcome::transient().0 };
    let is_blameless = !rejection.kind().rule().was_sent
        || rejection.0.reason == Reason::Deadline { cut_short: true };
    if is_blameless { Verdict { health: Health::Neutral, ..verdict } } else { verdict }
}

/// A rejection, or the failure of another dependency, that was found in a service's error.
#[derive(Clone, Copy, Debug)]
pub struct OwnError {
    rejection: Option<Rejection>,
    /// It was made by a `Dependency` that the inner service called.
    from_other_dependency: bool,
}

impl OwnError {
    /// Finds the rejection that `error` is, also when a layer such as `Buffer` has boxed it.
    pub fn find(error: &dyn Any) -> Option<Self> {
        let (wrapped, bare) = match error.downcast_ref::<BoxError>() {
            Some(boxed) => (boxed.downcast_ref::<Error>(), boxed.downcast_ref::<Rejection>()),
            None => (error.downcast_ref(), error.downcast_ref()),
        };
        let rejection = wrapped.map_or(bare.copied(), Error::rejection);
        let from_other_dependency = wrapped.is_some_and(|error| error.dependency().is_some());
        (rejection.is_some() || from_other_dependency)
            .then_some(Self { rejection, from_other_dependency })
    }
}

/// The rejection that `error` is, if it is one.
pub fn find_rejection(error: &dyn Any) -> Option<Rejection> {
    OwnError::find(error)?.rejection
}

/// Says what an attempt's result means. A rejection is read here, and everything else by the user's
/// classifier.
#[inline]
pub fn classify_result(own: Option<OwnError>, classifier: impl FnOnce() -> Outcome) -> Verdict {
    let Some(own) = own else { return classifier().0 };
    let Some(rejection) = own.rejection else {
        // The service may have done some of its work before it made the call that was not sent.
        return Verdict { never_sent: false, unprocessed: false, ..classifier().0 };
    };
    let verdict = rejection_verdict(rejection);
    if own.from_other_dependency {
        // That dependency has its own breaker. Whether its failure may pass is the user's to say.
        return Verdict { health: Health::Neutral, transient: classifier().0.transient, ..verdict };
    }
    verdict
}

/// Writes how the call ended into `error`, if that is one of ours.
pub fn annotate_any(error: &mut dyn Any, report: Report) {
    let ours: Option<&mut Error> = if error.is::<BoxError>() {
        error.downcast_mut::<BoxError>().and_then(|boxed| boxed.downcast_mut())
    } else {
        error.downcast_mut()
    };
    if let Some(ours) = ours {
        ours.report = report;
    }
}
