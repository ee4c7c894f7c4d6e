//! A dependency's settings as data, for any format that serde can read.

mod apply;
mod table;
mod value;

use table::table;
use value::{Attempts, Maximum, Switch, Time, Timeout};

use crate::{BuildError, Dependency};

table! {
    /// A dependency's settings, read from a configuration file in any format that serde supports.
    ///
    /// Pass them to [`DependencyBuilder::settings`](crate::DependencyBuilder::settings) at the start,
    /// and to [`Dependency::reload`] when the file changes. Every key is optional. A key that is
    /// present overrides the builder, and a key that is absent keeps the builder's value. An unknown
    /// key or a bad value is an error that names the key.
    ///
    /// That holds inside a table too: `budget.ratio` leaves the budget's floor alone. A value of the
    /// wrong form fails when the file is parsed, and one that is out of range fails in `build` or
    /// `reload`. The format must describe its own types, as TOML, JSON and YAML do.
    ///
    /// ```
    /// # fn main() -> Result<(), stormbreak::BoxError> {
    /// use stormbreak::{Dependency, DependencySettings};
    ///
    /// let settings: DependencySettings = toml::from_str(r#"
    ///     deadline = "2s"
    ///     backoff.base = "100ms"
    /// "#)?;
    /// let payments = Dependency::builder("payments").settings(settings).build()?;
    ///
    /// payments.reload(&toml::from_str("attempts = 1")?)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Keys
    ///
    /// Each key has the name and the meaning of a builder's method. A duration is a string with its
    /// unit, such as `"250ms"` or `"1m 30s"`. `adaptive_limit = false` stands for
    /// `without_adaptive_limit()`. Hooks, seeds, a fleet, and sharing a budget between dependencies can
    /// be set only in code.
    ///
    /// | key | value |
    /// |---|---|
    /// | `deadline`, `attempt_timeout`, `idle_timeout` | a duration, or `"none"` |
    /// | `attempts` | a number, or `"once_on_reset"` |
    /// | `max_in_flight` | a number, or `"none"` |
    /// | `adaptive_limit`, `breaker_per_host`, `external`, `long_streams`, `patient`, `retry_refused_writes` | `true` or `false` |
    /// | [`backoff`](crate::backoff::JitterBackoffBuilder) | a table: `base`, `cap`, `max_hint`, `rate_limit_wait` |
    /// | [`budget`](crate::budget::RetryBudgetBuilder) | a table: `ratio`, `window`, `floor`, `burst`, `max_delay` |
    /// | [`breaker`](crate::breaker::CircuitBreakerBuilder) | a table: `never_trip`, `window`, `max_scopes`, `failure_ratio`, `min_attempts`, `streak.failures`, `streak.lasting`, `open_for`, `max_open_for`, `ramp` |
    /// | [`hedging`](crate::Hedging) | `true`, `false`, or a table: `after` |
    /// | [`shared_pause`](crate::pause::SharedPauseBuilder) | `true`, `false`, or a table: `max_pause`, `max_waiting`, `max_scopes` |
    /// | [`pacing`](crate::pause::PacingBuilder) | `true`, `false`, or a table: `requests.amount`, `requests.per`, `cost.amount`, `cost.per`, `max_pause`, `max_waiting`, `max_scopes` |
    /// | [`idempotency_keys`](crate::idempotency::IdempotencyKeyBuilder) | `true`, `false`, or a table: `header`, `quoted` |
    pub struct DependencySettings at "" {
        deadline: Timeout,
        attempt_timeout: Timeout,
        idle_timeout: Timeout,
        attempts: Attempts,
        max_in_flight: Maximum,
        adaptive_limit: bool,
        breaker_per_host: bool,
        external: bool,
        long_streams: bool,
        retry_refused_writes: bool,
        patient: bool,
        backoff: BackoffTable,
        budget: BudgetTable,
        breaker: BreakerTable,
        hedging: Switch<HedgingTable>,
        shared_pause: Switch<PauseTable>,
        pacing: Switch<PacingTable>,
        idempotency_keys: Switch<KeysTable>,
    }
}

table! {
    struct BackoffTable at "backoff." {
        base: Time,
        cap: Time,
        max_hint: Time,
        rate_limit_wait: Time,
    }
}

table! {
    struct BudgetTable at "budget." {
        ratio: f64,
        window: Time,
        floor: u32,
        burst: f64,
        max_delay: Time,
    }
}

table! {
    struct BreakerTable at "breaker." {
        never_trip: bool,
        window: Time,
        max_scopes: usize,
        failure_ratio: f64,
        min_attempts: u32,
        open_for: Time,
        max_open_for: Time,
        // These two have no effect. A file that names them opens with a warning.
        probes: u32,
        probe_lease: Time,
        ramp: Time,
        streak: StreakTable,
    }
}

table! {
    struct StreakTable at "breaker.streak." {
        failures: u32,
        lasting: Time,
    }
}

table! {
    struct HedgingTable at "hedging." {
        after: Time,
    }
}

table! {
    struct PauseTable at "shared_pause." {
        max_pause: Time,
        max_waiting: usize,
        max_scopes: usize,
    }
}

table! {
    struct PacingTable at "pacing." {
        max_pause: Time,
        max_waiting: usize,
        max_scopes: usize,
        requests: RequestsTable,
        cost: CostTable,
    }
}

table! {
    struct RequestsTable at "pacing.requests." {
        amount: u64,
        per: Time,
    }
}

table! {
    struct CostTable at "pacing.cost." {
        amount: u64,
        per: Time,
    }
}

table! {
    struct KeysTable at "idempotency_keys." {
        header: String,
        quoted: bool,
    }
}

impl Dependency {
    /// Changes the settings to those that the dependency would have if it had been built with
    /// `settings`. Its controls keep their state, as they do in an [`Update`](crate::Update).
    ///
    /// A key that `settings` leaves out goes back to the value that the builder had in code, or to
    /// the default. So deleting a line from a file undoes it, and a reload gives the same settings as
    /// a restart. It also undoes any earlier [`update`](Self::update).
    ///
    /// An empty file is valid, and undoes every key. To refuse one, make the settings a required field
    /// of your own type. If several dependencies share a budget, breaker or limit, put its keys under
    /// only one of them. Reloading the others then leaves it alone.
    ///
    /// # Errors
    /// Names the key whose value is out of range. Nothing is changed then.
    pub fn reload(&self, settings: &DependencySettings) -> Result<(), BuildError> {
        self.0.replace(settings.apply_to(&self.0.baseline)?)
    }

    /// Checks that [`reload`](Self::reload) would accept `settings`, and changes nothing. If one file
    /// configures several dependencies, check them all before you reload any.
    ///
    /// # Errors
    /// Names the key whose value is out of range.
    pub fn check_settings(&self, settings: &DependencySettings) -> Result<(), BuildError> {
        settings.apply_to(&self.0.baseline)?.check().map(drop)
    }
}
