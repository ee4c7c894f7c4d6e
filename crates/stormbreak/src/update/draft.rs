//! Settings that are not yet in effect. The builder, an update and a settings file all produce a
//! [`Draft`], so all three are checked by the same rules.

use std::time::Duration;

use stormbreak_breaker::CircuitBreakerBuilder;
use stormbreak_budget::RetryBudgetBuilder;
use stormbreak_core::internal::{nanos, require};

use crate::dependency::{Settings, Shared};
use crate::{BuildError, InFlightLimit, JitterBackoff, Pacing};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// A dependency's settings, before they have been checked.
#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) settings: Settings,
    pub(crate) backoff: JitterBackoff,
    /// Kept apart from the backoff, so that setting a backoff later does not replace it.
    pub(crate) attempts: Option<Attempts>,
    /// Kept apart from the backoff too.
    pub(crate) retry_refused_writes: Option<bool>,
    pub(crate) controls: ControlSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attempts {
    AtMost(u32),
    OnceOnReset,
}

/// Settings for the controls that hold their own settings. Other dependencies may share those
/// controls, so a setting that is `None` is left as it is.
#[derive(Clone, Default)]
pub(crate) struct ControlSettings {
    pub(crate) budget: Option<RetryBudgetBuilder>,
    pub(crate) breaker: Option<CircuitBreakerBuilder>,
    pub(crate) max_in_flight: Option<Option<usize>>,
    pub(crate) adaptive_limit: Option<bool>,
}

impl Default for Draft {
    fn default() -> Self {
        Self {
            settings: Settings {
                deadline: nanos(DEFAULT_DEADLINE),
                attempt_timeout: u64::MAX,
                idle_timeout: None,
                keys: None,
                hedging: None,
                pause: None,
                pacing: None,
                default_pacing: Pacing::default(),
                patient: false,
                per_host: false,
                external: false,
                long_streams: false,
            },
            backoff: JitterBackoff::default(),
            attempts: None,
            retry_refused_writes: None,
            controls: ControlSettings::default(),
        }
    }
}

impl Draft {
    /// Checks every setting, and returns the backoff with the number of attempts in it.
    pub(crate) fn check(&self) -> Result<JitterBackoff, BuildError> {
        require(self.settings.deadline > 0, "deadline", "must be longer than zero")?;
        require(self.settings.attempt_timeout > 0, "attempt_timeout", "must be longer than zero")?;
        require(self.settings.idle_timeout != Some(0), "idle_timeout", "must be longer than zero")?;
        let has_both = self.settings.pacing.is_some() && self.settings.pause.is_some();
        require(!has_both, "pacing", "includes a shared pause, so `shared_pause` must be off")?;
        self.controls.check()?;
        let mut backoff = self.backoff.clone().into_builder();
        if let Some(is_on) = self.retry_refused_writes {
            backoff = backoff.retry_refused_writes(is_on);
        }
        match self.attempts {
            Some(Attempts::AtMost(attempts)) => backoff.attempts(attempts).build(),
            Some(Attempts::OnceOnReset) => backoff.retry_once_on_reset().build(),
            None => backoff.build(),
        }
    }
}

impl ControlSettings {
    fn check(&self) -> Result<(), BuildError> {
        self.budget.iter().try_for_each(RetryBudgetBuilder::check)?;
        self.breaker.iter().try_for_each(CircuitBreakerBuilder::check)?;
        InFlightLimit::check_max_in_flight(self.max_in_flight.flatten())
    }

    /// Gives the settings to `shared`'s controls. It cannot fail once the draft has been checked.
    ///
    /// It calls no listener, so it may run under a lock. Call `let_go_unless_adaptive` on the limit
    /// afterwards.
    pub(crate) fn apply_to(self, shared: &Shared) -> Result<(), BuildError> {
        self.budget.map(|budget| shared.budget.reconfigure(budget)).transpose()?;
        self.breaker.map(|breaker| shared.breaker.reconfigure(breaker)).transpose()?;
        self.max_in_flight.map(|max| shared.limit.set_max_in_flight(max)).transpose()?;
        if let Some(is_adaptive) = self.adaptive_limit {
            shared.limit.store_adaptive(is_adaptive);
        }
        Ok(())
    }

    /// Takes from `other` each setting that is `None` here.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            budget: self.budget.or(other.budget),
            breaker: self.breaker.or(other.breaker),
            max_in_flight: self.max_in_flight.or(other.max_in_flight),
            adaptive_limit: self.adaptive_limit.or(other.adaptive_limit),
        }
    }
}

/// The settings that the code gave, which a settings file is laid over.
#[cfg(feature = "serde")]
pub(crate) struct Baseline {
    pub(crate) draft: Draft,
    pub(crate) budget: RetryBudgetBuilder,
    pub(crate) breaker: CircuitBreakerBuilder,
    max_in_flight: Option<usize>,
    adaptive_limit: bool,
}

#[cfg(feature = "serde")]
impl Baseline {
    pub(crate) fn new(
        draft: Draft,
        budget: &crate::RetryBudget,
        breaker: &crate::CircuitBreaker,
        limit: &InFlightLimit,
    ) -> Self {
        Self {
            draft,
            budget: budget.to_builder(),
            breaker: breaker.to_builder(),
            max_in_flight: limit.max_in_flight(),
            adaptive_limit: limit.is_adaptive(),
        }
    }

    /// The settings that undo `changes`.
    pub(crate) fn undo(&self, changes: &ControlSettings) -> ControlSettings {
        ControlSettings {
            budget: changes.budget.as_ref().map(|_| self.budget.clone()),
            breaker: changes.breaker.as_ref().map(|_| self.breaker.clone()),
            max_in_flight: changes.max_in_flight.map(|_| self.max_in_flight),
            adaptive_limit: changes.adaptive_limit.map(|_| self.adaptive_limit),
        }
    }
}
