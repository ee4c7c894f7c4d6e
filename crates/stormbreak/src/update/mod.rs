//! Changing the settings of a [`Dependency`] that is in use.

mod draft;
mod live;

use std::fmt;
use std::time::Duration;

use stormbreak_breaker::CircuitBreakerBuilder;
use stormbreak_budget::RetryBudgetBuilder;
use stormbreak_core::internal::nanos;

use crate::{
    BuildError, Dependency, Hedging, IdempotencyKeyLayer, JitterBackoff, Pacing, SharedPause,
};
#[cfg(feature = "serde")]
pub(crate) use draft::Baseline;
pub(crate) use draft::{Attempts, Draft};
pub(crate) use live::Live;

impl Dependency {
    /// Starts a change to the settings, which [`Update::apply`] puts into effect.
    ///
    /// ```
    /// # fn main() -> Result<(), stormbreak::BuildError> {
    /// let payments = stormbreak::Dependency::builder("payments").build()?;
    ///
    /// // During an incident:
    /// payments.update().never_retry().apply()?;
    /// // Afterwards:
    /// payments.update().attempts(3).apply()?;
    /// # Ok(()) }
    /// ```
    pub fn update(&self) -> Update<'_> {
        Update { dependency: self, edits: Vec::new() }
    }
}

/// A change to the settings of a [`Dependency`] that is in use, made by [`Dependency::update`].
///
/// Each method sets what the [`DependencyBuilder`](crate::DependencyBuilder) method of that name sets.
/// Settings that the update does not name stay as they are.
///
/// - Every clone of the dependency, and every service already made from it, gets the new settings.
/// - A call that has begun keeps its settings. The exceptions are those of the budget, the breaker and
///   the limit, which all calls share, and which change at once.
/// - The budget keeps its counts, the breaker its state, and the limit its measurements. Counters and
///   hooks carry on.
/// - A budget, breaker or limit that other dependencies share changes for them too.
/// - Updates from several threads are applied one after another, each as a whole. Calls never wait for
///   one.
/// - Each is logged as `settings updated`, at the info level, with the field `dependency`.
#[must_use = "nothing changes until `apply` is called"]
pub struct Update<'a> {
    dependency: &'a Dependency,
    /// They run in `apply`, on the settings that are in effect then.
    edits: Vec<Box<Edit>>,
}

type Edit = dyn FnOnce(&mut Draft) + Send + Sync;

impl Update<'_> {
    /// Sets the time for a whole call. `Duration::MAX` leaves only an inherited deadline.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.with(move |draft| draft.settings.deadline = nanos(deadline))
    }

    /// Sets the time for one attempt. `Duration::MAX` removes the timeout.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        self.with(move |draft| draft.settings.attempt_timeout = nanos(timeout))
    }

    /// Sets how long a response's body may send nothing. `Duration::MAX` removes the timeout.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.with(move |draft| draft.settings.idle_timeout = Some(nanos(timeout)))
    }

    /// Sets the most attempts for one call, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(move |draft| draft.attempts = Some(Attempts::AtMost(attempts)))
    }

    /// Turns retries off, and hedges with them.
    pub fn never_retry(self) -> Self {
        self.attempts(1)
    }

    /// Allows one retry, and only after a connection was reset.
    pub fn retry_once_on_reset(self) -> Self {
        self.with(|draft| draft.attempts = Some(Attempts::OnceOnReset))
    }

    /// Sets the waits between attempts. It sets their number too, unless that has been set by
    /// [`attempts`](Self::attempts) or the like, here or earlier.
    pub fn backoff(self, backoff: JitterBackoff) -> Self {
        self.with(move |draft| draft.backoff = backoff)
    }

    /// Replaces all of the budget's settings. The budget neither joins nor leaves a fleet.
    pub fn budget(self, settings: RetryBudgetBuilder) -> Self {
        self.with(move |draft| draft.controls.budget = Some(settings))
    }

    /// Replaces all of the breaker's settings. The breaker keeps its own listeners and seed.
    pub fn breaker(self, settings: CircuitBreakerBuilder) -> Self {
        self.with(move |draft| draft.controls.breaker = Some(settings))
    }

    /// Sets or removes the fixed limit on attempts in flight.
    pub fn max_in_flight(self, attempts: Option<usize>) -> Self {
        self.with(move |draft| draft.controls.max_in_flight = Some(attempts))
    }

    /// Turns the adaptive limit on or off.
    pub fn adaptive_limit(self, is_on: bool) -> Self {
        self.with(move |draft| draft.controls.adaptive_limit = Some(is_on))
    }

    /// Sets hedging, or turns it off. If the dependency already hedges in the same way, it keeps its
    /// own `Hedging`, with the latencies that it has seen.
    pub fn hedging(self, hedging: Option<Hedging>) -> Self {
        self.with(move |draft| draft.settings.hedging = hedging)
    }

    /// Sets the shared pause, or turns it off. If the dependency already has one with the same
    /// settings, it keeps its own. Otherwise a pause in progress is forgotten, until the next hint.
    pub fn shared_pause(self, pause: Option<SharedPause>) -> Self {
        self.with(move |draft| draft.settings.pause = pause)
    }

    /// Sets the pacing, or turns it off. If the dependency already has one with the same settings, it
    /// keeps its own, with what that has learned.
    pub fn pacing(self, pacing: Option<Pacing>) -> Self {
        self.with(move |draft| draft.settings.pacing = pacing)
    }

    /// Sets whether calls wait where they would otherwise be refused.
    pub fn patient(self, is_on: bool) -> Self {
        self.with(move |draft| draft.settings.patient = is_on)
    }

    /// Sets how writes get idempotency keys, or stops giving them keys.
    pub fn idempotency_keys(self, keys: Option<IdempotencyKeyLayer>) -> Self {
        self.with(move |draft| draft.settings.keys = keys)
    }

    /// Sets whether a write that the dependency has refused is retried.
    pub fn retry_refused_writes(self, is_on: bool) -> Self {
        self.with(move |draft| draft.retry_refused_writes = Some(is_on))
    }

    /// Sets whether each host has a breaker of its own.
    pub fn breaker_per_host(self, is_on: bool) -> Self {
        self.with(move |draft| draft.settings.per_host = is_on)
    }

    /// Sets whether the dependency is a third party.
    pub fn external(self, is_external: bool) -> Self {
        self.with(move |draft| draft.settings.external = is_external)
    }

    /// Sets whether every response may stream for longer than the deadline.
    pub fn long_streams(self, is_on: bool) -> Self {
        self.with(move |draft| draft.settings.long_streams = is_on)
    }

    /// Puts the update into effect.
    ///
    /// # Errors
    /// Names the setting that is out of range. Nothing is changed then.
    pub fn apply(self) -> Result<(), BuildError> {
        self.dependency.0.edit(|draft| self.edits.into_iter().for_each(|edit| edit(draft)))
    }

    fn with(mut self, edit: impl FnOnce(&mut Draft) + Send + Sync + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }
}

impl fmt::Debug for Update<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.dependency.name();
        f.debug_struct("Update").field("dependency", &name).finish_non_exhaustive()
    }
}
