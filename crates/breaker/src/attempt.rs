//! What the breaker knows about one attempt.

use stormbreak_core::internal::Time;

/// Whether an attempt's request has been tried before.
///
/// A request that can never succeed fails each time it is tried, so only its first failure is
/// evidence of an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)] // Leaves no padding in a `Ticket`, which is copied for every attempt.
pub enum AttemptKind {
    /// The request has not been tried before.
    First = 0,
    /// A retry within the same call. It is rejected unless the breaker is closed.
    Retry = 1,
    /// The first attempt of a call that is itself a repeat: the work for a redelivered message, or
    /// for a caller's retry.
    Repeat = 2,
}

impl AttemptKind {
    /// The kind of a call's next attempt, when the call has already sent `attempts_sent` and its
    /// caller is on retry number `caller_attempt`.
    #[inline]
    pub fn new(attempts_sent: u32, caller_attempt: u32) -> Self {
        match (attempts_sent, caller_attempt) {
            (0, 0) => Self::First,
            (0, _) => Self::Repeat,
            _ => Self::Retry,
        }
    }
}

/// Permission to send one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The generation changes with the breaker's state. An outcome is ignored if the generation has
    /// changed since its attempt was admitted.
    pub(crate) generation: u64,
    /// The probe's number, or 0 for an ordinary attempt.
    pub(crate) probe: u32,
    pub(crate) kind: AttemptKind,
}

impl Ticket {
    #[inline]
    pub(crate) fn is_probe(self) -> bool {
        self.probe != 0
    }
}

/// An attempt that failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) ticket: Ticket,
    pub(crate) sent_at: Time,
    /// It got no answer in time, as opposed to an answer that was an error.
    pub(crate) timed_out: bool,
}
