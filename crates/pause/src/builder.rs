use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Jitter, nanos, require};

use crate::SharedPause;
use crate::machine::Rate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    /// In nanoseconds.
    pub(crate) max_pause: u64,
    pub(crate) max_waiting: usize,
    pub(crate) max_scopes: usize,
    /// It belongs to a `Pacing`.
    pub(crate) paces: bool,
    pub(crate) requests: Option<Rate>,
    pub(crate) cost: Option<Rate>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_pause: nanos(Duration::from_secs(60)),
            max_waiting: 10_000,
            max_scopes: 1024,
            paces: false,
            requests: None,
            cost: None,
        }
    }
}

/// Builds a [`SharedPause`]. The [crate's page](crate) has the defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SharedPauseBuilder {
    pub(crate) settings: Settings,
    seed: Option<u64>,
}

impl SharedPauseBuilder {
    /// The longest pause that one hint can cause. A longer hint is shortened to this, so that one wrong
    /// header cannot stop all calls for hours.
    pub fn max_pause(mut self, longest: Duration) -> Self {
        self.settings.max_pause = nanos(longest);
        self
    }

    /// How many calls may wait, in each scope. Further calls fail at once, and with 0 every call does.
    /// Patient calls have a line of their own.
    pub fn max_waiting(mut self, calls: usize) -> Self {
        self.settings.max_waiting = calls;
        self
    }

    /// How many [scopes](SharedPause::scope) are kept.
    pub fn max_scopes(mut self, scopes: usize) -> Self {
        self.settings.max_scopes = scopes;
        self
    }

    /// Makes the random waits the same in every run, for tests.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes the shared pause.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<SharedPause, BuildError> {
        require(self.settings.max_pause > 0, "max_pause", "must be longer than zero")?;
        require(self.settings.max_scopes > 0, "max_scopes", "must be at least 1")?;
        for (setting, rate) in [("requests", self.settings.requests), ("cost", self.settings.cost)]
        {
            let is_valid = rate.is_none_or(|rate| rate.amount > 0 && rate.period > 0);
            require(is_valid, setting, "needs an amount and a period that are more than zero")?;
        }
        Ok(SharedPause::new(self.settings, Jitter::new(self.seed)))
    }
}
