use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{nanos, require};

use crate::RetryBudget;

/// One retry. The ledger counts in billionths of a retry, because a sum of floats would drift.
pub(crate) const TOKEN: u128 = 1_000_000_000;

const DEFAULT_FLOOR: u32 = 3;
const DEFAULT_BURST: f64 = 0.05;
const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(2);

/// Settings that have been checked. Shares are in billionths, and times in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) ratio: u128,
    pub(crate) window: u64,
    pub(crate) floor: u64,
    pub(crate) burst: u128,
    pub(crate) max_delay: u64,
    /// The program set these two, which decides the default of `max_delay`.
    burst_is_set: bool,
    max_delay_is_set: bool,
}

impl Settings {
    /// A program that raises the floor wants those retries, whatever has failed before.
    pub(crate) fn has_raised_floor(self) -> bool {
        self.floor > DEFAULT_FLOOR.into()
    }

    pub(crate) fn into_builder(self) -> RetryBudgetBuilder {
        RetryBudgetBuilder {
            ratio: share(self.ratio),
            window: Duration::from_nanos(self.window),
            floor: self.floor.try_into().unwrap_or(u32::MAX),
            burst: self.burst_is_set.then_some(share(self.burst)),
            max_delay: self.max_delay_is_set.then_some(Duration::from_nanos(self.max_delay)),
            #[cfg(feature = "fleet")]
            fleet: None,
        }
    }
}

pub(crate) fn share(billionths: u128) -> f64 {
    billionths as f64 / TOKEN as f64
}

/// Builds a [`RetryBudget`]. The [crate's page](crate) has the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBudgetBuilder {
    ratio: f64,
    window: Duration,
    floor: u32,
    burst: Option<f64>,
    max_delay: Option<Duration>,
    #[cfg(feature = "fleet")]
    fleet: Option<crate::Fleet>,
}

impl Default for RetryBudgetBuilder {
    fn default() -> Self {
        Self {
            ratio: 0.1,
            window: Duration::from_secs(10),
            floor: DEFAULT_FLOOR,
            burst: None,
            max_delay: None,
            #[cfg(feature = "fleet")]
            fleet: None,
        }
    }
}

impl RetryBudgetBuilder {
    /// How many retries each call earns: 0.1 allows one retry for every ten calls. It can be any
    /// number from 0 up, and is rounded to nine decimal places.
    pub fn ratio(self, ratio: f64) -> Self {
        Self { ratio, ..self }
    }

    /// How long calls and retries are remembered.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// How many retries each window allows however few calls there were, so that a quiet client can
    /// retry. The [crate's page](crate#the-floor) says when it applies. A floor above the default of 3
    /// always does, so many quiet instances together can then exceed the ratio.
    pub fn floor(self, retries: u32) -> Self {
        Self { floor: retries, ..self }
    }

    /// Sets the [floor](Self::floor) to zero.
    pub fn strict(self) -> Self {
        self.floor(0)
    }

    /// The share of a window's allowance that may be spent at once, from 0 to 1.
    ///
    /// The default is enough for about 50 ms in which every call fails. A larger burst covers a
    /// longer failure, but puts more load on the dependency in the first second of an outage.
    ///
    /// When you set the burst, retries beyond it are refused, unless you also set
    /// [`max_delay`](Self::max_delay).
    pub fn burst(self, share: f64) -> Self {
        Self { burst: Some(share), ..self }
    }

    /// The longest that a retry is delayed when the [burst](Self::burst) is spent but the window
    /// still has allowance. A retry that would have to wait longer is refused, so zero refuses
    /// every retry beyond the burst.
    ///
    /// The delay is added to the retry's backoff, and never takes more than half of the time that
    /// the call has left. A budget that is shared by a fleet does not delay retries.
    pub fn max_delay(self, longest: Duration) -> Self {
        Self { max_delay: Some(longest), ..self }
    }

    /// Shares the budget with the other instances of `fleet`. The ratio, floor and burst are then
    /// the whole fleet's, and [`build`](Self::build) must be called in a tokio runtime.
    #[cfg(feature = "fleet")]
    pub fn fleet(self, fleet: crate::Fleet) -> Self {
        Self { fleet: Some(fleet), ..self }
    }

    /// Makes the budget.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<RetryBudget, BuildError> {
        let settings = self.checked_settings()?;
        #[cfg(feature = "fleet")]
        if let Some(fleet) = self.fleet {
            return fleet.join(settings);
        }
        Ok(RetryBudget::new(settings))
    }

    /// Checks the settings without making a budget.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), BuildError> {
        self.checked_settings().map(drop)
    }

    pub(crate) fn checked_settings(&self) -> Result<Settings, BuildError> {
        require(
            self.ratio.is_finite() && self.ratio >= 0.0,
            "ratio",
            "must be a finite number from 0 up",
        )?;
        require(!self.window.is_zero(), "window", "must be longer than zero")?;
        let is_share = |burst| (0.0..=1.0).contains(&burst);
        require(self.burst.is_none_or(is_share), "burst", "must be a share from 0 to 1")?;
        Ok(self.settings())
    }

    pub(crate) fn settings(&self) -> Settings {
        let billionths = |share: f64| (share * TOKEN as f64).round() as u128;
        let default_delay = if self.burst.is_some() { Duration::ZERO } else { DEFAULT_MAX_DELAY };
        Settings {
            ratio: billionths(self.ratio),
            window: nanos(self.window),
            floor: self.floor.into(),
            burst: billionths(self.burst.unwrap_or(DEFAULT_BURST)),
            max_delay: nanos(self.max_delay.unwrap_or(default_delay)),
            burst_is_set: self.burst.is_some(),
            max_delay_is_set: self.max_delay.is_some(),
        }
    }
}
