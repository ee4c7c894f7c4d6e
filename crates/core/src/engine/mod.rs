//! The engine: a state machine for one call, which makes every decision about it.
//!
//! [`call`] has those decisions in order. It does no I/O, sets no timer and is given the time. This
//! module has the types that go in and out of it.

pub(crate) mod budget;
pub(crate) mod call;

use std::fmt::Debug;
use std::time::Duration;

use crate::context::feedback::Feedback;
use crate::control::{AttemptStart, Control};
use crate::outcome::Verdict;
use crate::rare::Rare;
use crate::time::{Time, TimeLimit};
use crate::{Cause, ErrorKind, Rejection, Report, StopReason};
use budget::{Budget, Grant};

/// The settings and the shared state that a call runs under.
///
/// A `Dependency` supplies all of it. A `JitterBackoffLayer` has no controls and no time limits of its
/// own. In its stack those are other layers, and it learns what they did from their [`Feedback`].
pub trait Policy {
    /// The shared pause.
    type Pause: Control<Permit = ()>;
    /// The circuit breaker.
    type Breaker: Control;
    /// The limit on attempts in flight.
    type Limit: Control;

    /// The shared pause, if there is one.
    fn pause(&self) -> Option<&Self::Pause>;
    /// The circuit breaker.
    fn breaker(&self) -> &Self::Breaker;
    /// The limit on attempts in flight.
    fn limit(&self) -> &Self::Limit;
    /// The retry budget, if there is one.
    fn budget(&self) -> Option<Budget>;
    /// When to hedge, if hedging is on.
    fn hedger(&self) -> Option<&dyn Hedger>;
    /// Which retries are allowed.
    fn retry_rules(&self) -> &RetryRules;
    /// How much time a call and an attempt get.
    fn time_rules(&self) -> TimeRules;
    /// Draws the backoff before retry number `retry`, counted from 0, in at most `longest` nanoseconds.
    fn draw_backoff(&self, retry: u32, longest: u64) -> u64;
    /// Is told of each decision.
    fn observe(&self, decision: Decision);
}

/// Which retries the settings allow.
#[derive(Clone, Copy, Debug)]
pub struct RetryRules {
    /// The most attempts for one call, the first included.
    pub attempts: u32,
    /// Only a lost connection is retried, and without a wait.
    pub resets_only: bool,
    /// The longest server hint that is waited for, in nanoseconds.
    pub max_hint: u64,
}

/// The time that the settings allow, in nanoseconds. `u64::MAX` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct TimeRules {
    /// For a whole call.
    pub deadline: u64,
    /// For one attempt.
    pub attempt_timeout: u64,
    /// Whether the preset or a deadline layer will end the call at its deadline.
    pub is_enforced: bool,
}

/// Says when an attempt has taken long enough to be hedged.
pub trait Hedger: Debug + Send + Sync {
    /// The nanoseconds after which to hedge, if that is known.
    fn delay(&self) -> Option<u64>;
    /// Counts a call that has been sent and may be hedged.
    fn count_call(&self);
    /// Takes one hedge from the share of calls that may be hedged, or refuses.
    fn take_hedge(&self) -> bool;
    /// Learns how many nanoseconds a call's first attempt took, or had taken when its hedge won.
    fn record_latency(&self, latency: u64);
}

/// Receives the decisions of the calls of a hand-made stack.
pub trait Observer: Send + Sync {
    /// The dependency's name.
    fn name(&self) -> &str;
    /// Is told of each decision.
    fn observe(&self, decision: Decision);
}

/// Something that the engine decided, for logs, metrics and events.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Decision {
    /// Attempt `number`, counted from 1, has reached the client.
    AttemptSent { number: u32 },
    /// Retry number `retry`, counted from 1, will be sent after `wait`.
    Retrying { retry: u32, wait: Duration, cause: Cause },
    /// A second attempt will be sent, because the first has gone unanswered for `after`.
    Hedging { after: Duration },
    /// A failure that was worth retrying is not retried.
    RetryRefused { attempts: u32, reason: StopReason, cause: Cause },
    /// An attempt was refused, or time ran out.
    Rejected { kind: ErrorKind },
}

/// A control that admits everything, for a place in a [`Policy`] that is not used.
#[derive(Clone, Copy, Debug)]
pub struct NoControl;

impl Control for NoControl {
    type Permit = ();

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
        Ok(())
    }
}

/// The state of one attempt. It is open from when it is admitted until it ends, and holds the controls'
/// permits meanwhile. It must not be dropped while it is open. The next attempt reuses it.
pub struct Attempt<P: Policy> {
    /// The attempt's time.
    pub limit: TimeLimit,
    /// 0 for the call's first attempt, 1 for the next, and so on.
    pub retry_number: u32,
    is_sent: bool,
    breaker_permit: Option<<P::Breaker as Control>::Permit>,
    limit_permit: Option<<P::Limit as Control>::Permit>,
    /// The budget's grant, if this is a retry or a hedge.
    grant: Rare<Grant>,
}

impl<P: Policy> Attempt<P> {
    /// An attempt that has not been admitted.
    #[inline(always)]
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self {
            limit: TimeLimit::UNSET,
            retry_number: 0,
            is_sent: false,
            breaker_permit: None,
            limit_permit: None,
            grant: Rare::NONE,
        }
    }

    /// Whether the attempt has been admitted and has not ended.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.limit_permit.is_some()
    }
}

impl<P: Policy> Debug for Attempt<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").field("retry_number", &self.retry_number).finish_non_exhaustive()
    }
}

/// Why an attempt may not start now.
#[derive(Clone, Copy, Debug)]
pub enum NotAdmitted {
    /// The dependency is paused. Ask again at this time.
    WaitUntil(Time),
    /// The attempt is refused.
    Rejected(Rejection),
}

/// What is known about an attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Ending<'a> {
    /// What its result means.
    pub verdict: Verdict,
    /// The status of its response, if it failed and the protocol has statuses.
    pub status: Option<Cause>,
    /// What the layers below said about it.
    pub heard: &'a Feedback,
}

/// What to do after an attempt has ended.
#[derive(Debug)]
pub enum Next<Req> {
    /// Give the attempt's result to the caller.
    Done(Report),
    /// Drop the result, and start an attempt with this request at this time.
    RetryAt(Time, Req),
    /// Drop the result, and wait for the call's other attempt.
    AwaitOther,
}
