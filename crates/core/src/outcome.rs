use std::time::Duration;

use crate::ErrorKind;
use crate::quota::Quota;

/// What the result of one attempt means: whether it is worth retrying, what it says about the
/// dependency's health, and whether the work was [done](Self::not_done).
///
/// Whether the *request* is safe to send again is a separate question, for [`Replay`](crate::Replay).
///
/// | outcome | worth retrying | the breaker counts |
/// |---|---|---|
/// | [`success`](Self::success) | no | a success |
/// | [`failure`](Self::failure) | no | a failure |
/// | [`neutral`](Self::neutral) | no | nothing |
/// | [`transient`](Self::transient), [`reset`](Self::reset), [`never_sent`](Self::never_sent) | yes | a failure |
/// | [`timeout`](Self::timeout) | yes | a failure, unless the caller left too little time |
/// | [`throttled`](Self::throttled) | yes | nothing |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Outcome(pub(crate) Verdict);

/// Why the work that a request asked for was not done. A queue's consumer goes by this, because a
/// server that answers 401 or 404 is healthy and has still not handled the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blame {
    /// The request is wrong, and will never succeed as it is. An HTTP 422 is an example.
    Request,
    /// No request could have succeeded, because the dependency cannot be reached or does not accept
    /// our credentials. An HTTP 401 is an example.
    Dependency,
    /// It may be either, and only the results of other requests can tell. An HTTP 404 or 500 is an
    /// example.
    Unknown,
}

/// The parts of an [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// What the attempt says about the dependency.
    pub health: Health,
    /// Why the work was not done, or `None` if it was.
    pub blame: Option<Blame>,
    /// Another attempt might end differently.
    pub transient: bool,
    /// The request provably had no effect.
    pub never_sent: bool,
    /// A server that is retiring a connection declined the request before processing it. Sending
    /// it again adds no load, so that resend needs no budget and is not counted as an attempt.
    pub unprocessed: bool,
    /// The connection was lost.
    pub reset: bool,
    /// A hop below said not to retry.
    pub marked: bool,
    /// The dependency reported a rate limit, so its hint is about other calls too.
    pub rate_limit: bool,
    /// The server turned the request away, and says that it did none of the work.
    pub refused: bool,
    /// A hash of the path that refused the request, if a redirect may have led there. Otherwise 0.
    pub refused_at: u32,
    /// The request conflicts with another, which may be an earlier one with the same idempotency key.
    pub conflict: bool,
    /// The inner service returned a rejection of this kind.
    pub rejected: Option<ErrorKind>,
    /// The server's shortest wait, in nanoseconds.
    pub hint: u64,
    /// The server has said how long to wait, if only that there is no need to.
    pub is_hinted: bool,
    /// The response's body is so short that it comes with the headers, whenever the caller reads it.
    pub has_short_body: bool,
    /// Only the response's trailers will say whether the work was done.
    pub awaits_status: bool,
    /// What the server says is left of its rate limit.
    pub quota: Option<Quota>,
}

/// What an attempt says about the dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The dependency did its job.
    Success,
    /// The dependency is at fault.
    Failure,
    /// The dependency is at fault if it was given enough time.
    TimedOut,
    /// The attempt says nothing about the dependency.
    Neutral,
    /// The response is a stored success. The call has succeeded, but that says nothing about the
    /// dependency's health today.
    Replayed,
    /// Not known until the response's body ends.
    Deferred,
}

impl Verdict {
    /// As [`Outcome::throttled`], for an answer that is about this request alone and is not a rate limit.
    pub const TRY_LATER: Self = Outcome::new(Health::Neutral, true).0;

    /// The verdict for a request that has an idempotency key. A conflict then means "not finished yet",
    /// if the server says when to come back or an earlier attempt `may_be_running`. Without a hint,
    /// the retry waits for a second, or for `longest_wait` nanoseconds if that is less.
    pub fn for_keyed_request(self, may_be_running: bool, longest_wait: u64) -> Self {
        const WAIT_WITHOUT_HINT: u64 = 1_000_000_000;
        match self.hint {
            _ if !self.conflict => self,
            0 if !may_be_running => self,
            0 => Self { hint: WAIT_WITHOUT_HINT.min(longest_wait), ..Self::TRY_LATER },
            hint => Self { hint, ..Self::TRY_LATER },
        }
    }

    /// Whether the server may still be working on this failed attempt.
    pub fn may_be_running(&self) -> bool {
        !self.never_sent && !self.refused
    }

    /// Adds a hint that the server has given, unless the verdict has a longer one.
    pub fn with_hint(self, wait: Option<Duration>) -> Self {
        let Some(wait) = wait else { return self };
        Self { hint: self.hint.max(crate::time::nanos(wait)), is_hinted: true, ..self }
    }

    /// Whether the server has reported a rate limit without saying how long it lasts.
    #[inline]
    pub fn is_bare_rate_limit(&self) -> bool {
        self.rate_limit && !self.is_hinted
    }

    /// Whether the attempt failed.
    #[inline]
    pub fn failed(&self) -> bool {
        self.transient || self.marked || matches!(self.health, Health::Failure | Health::TimedOut)
    }
}

impl Outcome {
    #[inline]
    pub(crate) const fn new(health: Health, transient: bool) -> Self {
        Self(Verdict {
            health,
            blame: match health {
                _ if transient => Some(Blame::Unknown),
                Health::Success => None,
                _ => Some(Blame::Request),
            },
            transient,
            never_sent: false,
            unprocessed: false,
            reset: false,
            marked: false,
            rate_limit: false,
            refused: false,
            refused_at: 0,
            conflict: false,
            rejected: None,
            hint: 0,
            is_hinted: false,
            has_short_body: false,
            awaits_status: false,
            quota: None,
        })
    }

    /// The dependency did its job. For "not found" or "bad request", add [`not_done`](Self::not_done).
    #[inline]
    pub const fn success() -> Self {
        Self::new(Health::Success, false)
    }

    /// The dependency is at fault, and a retry would fail too. An HTTP 500 is an example.
    #[inline]
    pub const fn failure() -> Self {
        Self::new(Health::Failure, false)
    }

    /// The result is final and says nothing about the dependency. An error in the caller's own
    /// request body is an example.
    #[inline]
    pub const fn neutral() -> Self {
        Self::new(Health::Neutral, false)
    }

    /// The dependency is at fault, but a retry may succeed. An HTTP 503 is an example.
    #[inline]
    pub const fn transient() -> Self {
        Self::new(Health::Failure, true)
    }

    /// No answer came in time.
    #[inline]
    pub const fn timeout() -> Self {
        Self::new(Health::TimedOut, true)
    }

    /// The dependency is healthy but asks this caller to come back later. An HTTP 429 is an example.
    ///
    /// With [`retry_after`](Self::retry_after), it starts the shared pause, if that is turned on. It also
    /// says that none of the work was done, so a dependency with `retry_refused_writes` retries any request.
    #[inline]
    pub const fn throttled() -> Self {
        Self(Verdict { rate_limit: true, refused: true, ..Verdict::TRY_LATER })
    }

    /// The connection was lost, perhaps after the request arrived.
    #[inline]
    pub const fn reset() -> Self {
        Self(Verdict { reset: true, ..Self::transient().0 })
    }

    /// The request provably never left, so it is retried even when it is not safe to repeat.
    #[inline]
    pub const fn never_sent() -> Self {
        Self(Verdict { never_sent: true, ..Self::transient().0 }).not_done(Blame::Dependency)
    }

    /// Adds the server's hint: a retry waits at least this long.
    #[inline]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self(Verdict { hint: crate::time::nanos(wait), is_hinted: true, ..self.0 })
    }

    /// Adds what the server says is left of its rate limit: `remaining` requests until the quota
    /// `renews_in` some time. Controls read it from `AttemptEnd::quota`.
    pub fn with_quota(self, remaining: u32, renews_in: Duration) -> Self {
        Self(Verdict { quota: Some(Quota::new(remaining, renews_in)), ..self.0 })
    }

    /// What was given to [`with_quota`](Self::with_quota).
    #[inline]
    pub const fn quota(&self) -> Option<Quota> {
        self.0.quota
    }

    /// Says that the hop below has marked this failure "do not retry". The outcome is not retried,
    /// and the mark is passed to the hop above. The breaker does not count it, because the hop below
    /// is alive and protects its own dependencies.
    #[inline]
    pub const fn do_not_retry(self) -> Self {
        Self(Verdict { marked: true, health: Health::Neutral, ..self.0 })
    }

    /// Says that the work was not done, and why. Retries and the breaker are not affected.
    ///
    /// Without this, a [`success`](Self::success) is done, a [`failure`](Self::failure) or a
    /// [`neutral`](Self::neutral) outcome blames the request, [`never_sent`](Self::never_sent) blames
    /// the dependency, and for the others the blame is unknown.
    ///
    /// ```
    /// # use stormbreak_core::{Blame, Outcome};
    /// let wrong_password = Outcome::success().not_done(Blame::Dependency);
    /// assert_eq!(wrong_password.blame(), Some(Blame::Dependency));
    /// ```
    #[inline]
    pub const fn not_done(self, blame: Blame) -> Self {
        Self(Verdict { blame: Some(blame), ..self.0 })
    }

    /// Why the work was not done, or `None` if it was.
    #[inline]
    pub const fn blame(&self) -> Option<Blame> {
        match self.0.blame {
            None if self.0.marked => Some(Blame::Request),
            blame => blame,
        }
    }

    /// Whether another attempt might end differently, and no hop has said not to try.
    #[inline]
    pub const fn is_worth_retrying(&self) -> bool {
        self.0.transient && !self.0.marked
    }
}

#[doc(hidden)]
impl From<Verdict> for Outcome {
    #[inline]
    fn from(verdict: Verdict) -> Self {
        Self(verdict)
    }
}

#[doc(hidden)]
impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        outcome.0
    }
}
