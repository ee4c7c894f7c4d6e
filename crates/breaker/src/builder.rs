use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::BuildError;
use stormbreak_core::internal::{Jitter, nanos, require};

use crate::settings::{Settings, Streak};
use crate::{BreakerChange, CircuitBreaker};
use stormbreak_core::internal::{Listener, Listeners};

/// Builds a [`CircuitBreaker`]. The [crate's page](crate#settings) explains the defaults, and which
/// of them each setting replaces.
#[derive(Clone, Default)]
#[must_use]
pub struct CircuitBreakerBuilder {
    pub(crate) settings: Settings,
    jitter: Jitter,
    listeners: Vec<Arc<Listener<BreakerChange>>>,
}

impl CircuitBreakerBuilder {
    /// Also opens the breaker when this share of the attempts in the window has failed. The share
    /// must be above 0 and at most 1.
    ///
    /// The breaker then rejects calls that would have succeeded, so use a ratio only when a failed
    /// attempt costs more than a lost success.
    pub fn failure_ratio(mut self, ratio: f64) -> Self {
        self.settings.ratio.get_or_insert_default().share = ratio;
        self
    }

    /// How many attempts the window must hold before the [failure ratio](Self::failure_ratio) is
    /// judged. During the ramp, 20 are always enough. Setting this turns the ratio on.
    pub fn min_attempts(mut self, attempts: u32) -> Self {
        self.settings.ratio.get_or_insert_default().min_attempts = attempts;
        self
    }

    /// How long failures are remembered. With [fixed open periods](Self::open_for), it is also how
    /// long a recovery must last before the period goes back to its first length.
    pub fn window(mut self, window: Duration) -> Self {
        self.settings.window = nanos(window);
        self
    }

    /// Opens the breaker when at least `failures` attempts in a row have failed, and at least
    /// `lasting` has passed since the first of them.
    ///
    /// This replaces the default rule. It counts retries too, and takes no account of pending
    /// attempts or of how often the dependency usually fails.
    pub fn streak(mut self, failures: u32, lasting: Duration) -> Self {
        self.settings.streak = Some(Streak { failures, lasting: nanos(lasting) });
        self
    }

    /// Waits a fixed period before each probe, in place of a fraction of a second. This sets the
    /// first period. Jitter takes up to a quarter off each one.
    ///
    /// When the period ends, one probe is let through. Its success starts the ramp, and its failure
    /// starts another period.
    pub fn open_for(mut self, period: Duration) -> Self {
        self.settings.open_periods.get_or_insert_default().first = nanos(period);
        self
    }

    /// The [open period](Self::open_for) doubles with each failed recovery, up to this length.
    /// Setting this turns fixed open periods on.
    pub fn max_open_for(mut self, period: Duration) -> Self {
        self.settings.open_periods.get_or_insert_default().max = Some(nanos(period));
        self
    }

    /// How long the breaker takes to go from a good probe to full traffic; 300 ms by default. Zero
    /// closes it at once.
    ///
    /// The three thirds of the time admit an eighth, a quarter and a half of the calls. Twenty calls a
    /// second are always admitted, so a quiet client does not notice the ramp.
    pub fn ramp(mut self, ramp: Duration) -> Self {
        self.settings.ramp = Some(nanos(ramp));
        self
    }

    /// The most [scopes](CircuitBreaker::scope) that are kept at once.
    pub fn max_scopes(mut self, scopes: usize) -> Self {
        self.settings.max_scopes = scopes;
        self
    }

    /// Never opens by itself. It can still be [forced open](CircuitBreaker::force_open).
    pub fn never_trip(self) -> Self {
        self.trips(false)
    }

    #[doc(hidden)]
    pub fn trips(mut self, trips: bool) -> Self {
        self.settings.trips = trips;
        self
    }

    /// Makes the breaker's random choices repeatable, for tests.
    pub fn seed(mut self, seed: u64) -> Self {
        self.jitter = Jitter::new(Some(seed));
        self
    }

    /// Calls `listener` on each change of state, on the thread that caused it and outside any lock.
    /// Changes that different threads make can arrive out of order. A panic in the listener is caught,
    /// and does not reach the call that caused the change.
    ///
    /// Probes are not reported as changes: to a listener, the breaker is open until the ramp
    /// starts.
    pub fn on_change(mut self, listener: impl Fn(&BreakerChange) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Makes the breaker.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<CircuitBreaker, BuildError> {
        let settings = self.checked_settings()?;
        Ok(CircuitBreaker::new(settings, self.jitter, Listeners::new(self.listeners)))
    }

    /// Checks the settings without making a breaker.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), BuildError> {
        self.checked_settings().map(drop)
    }

    pub(crate) fn checked_settings(&self) -> Result<Settings, BuildError> {
        const POSITIVE: &str = "must be above zero";
        let settings = self.settings;
        let ratio = settings.ratio.unwrap_or_default();
        let periods = settings.open_periods.unwrap_or_default();
        let is_share = ratio.share > 0.0 && ratio.share <= 1.0;
        require(is_share, "failure_ratio", "must be above 0 and at most 1")?;
        require(ratio.min_attempts > 0, "min_attempts", POSITIVE)?;
        require(settings.window > 0, "window", POSITIVE)?;
        let counts_failures = settings.streak.is_none_or(|streak| streak.failures > 0);
        require(counts_failures, "streak", "must count at least 1 failure")?;
        require(periods.first > 0, "open_for", POSITIVE)?;
        require(periods.longest() >= periods.first, "max_open_for", "must be at least `open_for`")?;
        require(settings.max_scopes > 0, "max_scopes", POSITIVE)?;
        Ok(settings)
    }
}

stormbreak_core::opaque_debug!(CircuitBreakerBuilder);
