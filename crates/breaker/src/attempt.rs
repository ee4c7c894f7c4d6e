//! What the breaker knows about one attempt.

use stormbreak_core::internal::Time;

/// Whether an attempt's request has been tried before.
///
/// A request that can never succeed fails each time it is tried, so only its first failure is
/// evidence of an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AttemptKind {
    /// The request has not been tried before.
    First,
    /// A retry within the same call. It is rejected while its route is held back.
    Retry,
    /// The first attempt of a call that is itself a repeat: the work for a redelivered message, or
    /// for a caller's retry. A patient call's retry is one too, so that it can be a probe.
    Repeat,
}

impl AttemptKind {
    /// The kind of a call's next attempt, when the call has already sent `attempts_sent` and its
    /// caller is on retry number `caller_attempt`.
    pub(crate) fn new(attempts_sent: u32, caller_attempt: u32) -> Self {
        match (attempts_sent, caller_attempt) {
            (0, 0) => Self::First,
            (0, _) => Self::Repeat,
            _ => Self::Retry,
        }
    }
}

/// Permission to send one attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    /// The breaker's generation when it gave the ticket out.
    pub(crate) generation: u64,
    pub(crate) kind: AttemptKind,
    /// The attempt was let through to find out whether the dependency is back.
    pub(crate) is_probe: bool,
    /// The number of the run of failures that is waiting for this attempt's outcome, or 0.
    pub(crate) witness_of: u64,
}

impl Ticket {
    pub(crate) fn new(generation: u64, kind: AttemptKind) -> Self {
        Self { generation, kind, is_probe: false, witness_of: 0 }
    }

    /// Whether the machine must hear of the attempt's end, whatever that is.
    #[inline]
    pub(crate) fn is_awaited(self) -> bool {
        self.is_probe || self.witness_of != 0
    }
}

/// An attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub(crate) ticket: Ticket,
    pub(crate) sent: Time,
    /// It got no answer in at least half of its allowed time.
    pub(crate) used_its_time: bool,
}
