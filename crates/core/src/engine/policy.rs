//! What a `Dependency` or a retry layer gives the engine.

use std::fmt::Debug;

use super::patience::OtherCalls;
use crate::budget::Budget;
use crate::control::Control;
use crate::decision::Decision;

/// The settings and the shared state that a call runs under.
///
/// A `Dependency` supplies all of it. A `JitterBackoffLayer` has no controls and no time limits of its
/// own, because in its stack those are other layers.
pub trait Policy {
    /// All of the call's controls, as one.
    type Control: Control;

    /// See [`Control`](Self::Control).
    fn control(&self) -> &Self::Control;
    /// The retry budget, if it has its own, for a call that may or may not have been retried already.
    fn budget(&self, has_retried: bool) -> Option<Budget>;
    /// Tells its own budget that a call has succeeded, more cheaply than [`budget`](Self::budget) can.
    fn call_succeeded(&self) {}
    /// What a patient call needs, if calls can be patient.
    fn other_calls(&self) -> Option<&dyn OtherCalls> {
        None
    }
    /// When to hedge, if hedging is on.
    fn hedger(&self) -> Option<&dyn Hedger>;
    /// Which retries are allowed.
    fn retry_rules(&self) -> &RetryRules;
    /// How much time a call and an attempt get, unless deadline layers see to that.
    fn time_rules(&self) -> Option<TimeRules>;
    /// Draws the backoff before retry number `retry`, counted from 0, in at most `longest` nanoseconds.
    fn draw_backoff(&self, retry: u32, longest: u64) -> u64;
    /// The dependency's name, if it has one.
    fn name(&self) -> Option<&str>;
    /// Is told of each decision.
    fn observe(&self, decision: Decision);
    /// Is told when the call has ended or been dropped.
    fn call_ended(&mut self) {}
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
    /// The nanoseconds to wait after a rate limit that has no hint.
    pub rate_limit_wait: RateLimitWait,
    /// A request that is not safe to repeat is retried if the server has refused it.
    pub retries_refused_writes: bool,
}

/// How long to wait after a rate limit that has no hint, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum RateLimitWait {
    /// The user knows what the server wants, so this counts as the server's hint.
    Known(u64),
    /// It doubles with each retry up to the `cap`, and is shortened to fit the deadline.
    Guessed {
        /// The wait before the first retry.
        first: u64,
        /// The longest wait.
        cap: u64,
    },
}

/// The time that the settings allow, in nanoseconds. `u64::MAX` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct TimeRules {
    /// For a whole call.
    pub deadline: u64,
    /// For one attempt.
    pub attempt_timeout: u64,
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
