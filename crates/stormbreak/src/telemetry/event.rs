use std::time::Duration;

use stormbreak_breaker::BreakerChange;
use stormbreak_limit::LimitChange;

use crate::{Cause, ErrorKind, StopReason};

/// Something that a [`Dependency`](crate::Dependency) did, for
/// [`on_event`](crate::DependencyBuilder::on_event). A call that succeeds at once makes none. If the
/// hook panics, the call goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A retry was granted.
    #[non_exhaustive]
    Retrying {
        /// 1 for the call's first retry.
        retry: u32,
        /// How long it waits first.
        wait: Duration,
        /// What went wrong with the attempt before it.
        cause: Cause,
    },
    /// A second attempt is being sent, because the first is slow.
    #[non_exhaustive]
    Hedging {
        /// How long the call had been waiting.
        after: Duration,
    },
    /// An outcome that was worth retrying was not retried.
    #[non_exhaustive]
    RetryRefused {
        /// Why it was not retried.
        reason: StopReason,
        /// What went wrong with the last attempt.
        cause: Cause,
    },
    /// A control refused an attempt, or the time of a call or an attempt ran out.
    #[non_exhaustive]
    Rejected {
        /// Which control refused it, or which time ran out.
        kind: ErrorKind,
    },
    /// The breaker, or one host's, changed its state.
    #[non_exhaustive]
    BreakerChanged {
        /// The states before and after, and the host if each host has a breaker.
        change: BreakerChange,
    },
    /// The adaptive limit, or one host's, engaged or let go.
    #[non_exhaustive]
    LimitChanged {
        /// Why it did, and what it had measured.
        change: LimitChange,
    },
}
