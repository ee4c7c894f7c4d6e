//! A stormbreak hop's settings. Each key is the builder method of the same name.

use serde::Deserialize;
use stormbreak::{BuildError, CircuitBreaker, Dependency, JitterBackoff, RetryBudget};

use super::{Hop, KeyProblem, TextDuration, hop::Retry};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [hop.backoff] table")]
pub struct Backoff {
    base: Option<TextDuration>,
    cap: Option<TextDuration>,
    max_hint: Option<TextDuration>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [hop.budget] table")]
pub struct Budget {
    pub ratio: Option<f64>,
    pub window: Option<TextDuration>,
    pub floor: Option<u32>,
    burst: Option<f64>,
    max_delay: Option<TextDuration>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [hop.breaker] table")]
pub struct Breaker {
    failure_ratio: Option<f64>,
    min_attempts: Option<u32>,
    window: Option<TextDuration>,
    streak: Option<Streak>,
    open_for: Option<TextDuration>,
    max_open_for: Option<TextDuration>,
    /// These two have no effect. A file that names them opens with a warning.
    pub(super) probes: Option<u32>,
    pub(super) probe_lease: Option<TextDuration>,
    ramp: Option<TextDuration>,
    #[serde(default)]
    never_trip: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { failures = 10, lasting = "1s" }"#)]
struct Streak {
    failures: u32,
    lasting: TextDuration,
}

/// Calls the builder's method for each of these keys that the file gives.
macro_rules! set {
    ($builder:ident, $table:expr, $($key:ident),*) => {
        $(if let Some(value) = $table.$key {
            $builder = $builder.$key(value.into());
        })*
    };
}

impl Hop {
    /// Makes one instance's layers.
    pub fn build(&self, backoff_seed: u64, breaker_seed: u64) -> Result<Dependency, KeyProblem> {
        let mut builder = Dependency::builder(&self.name)
            .backoff(self.build_backoff(backoff_seed).map_err(problem_in("backoff."))?)
            .budget(self.budget.unwrap_or_default().build().map_err(problem_in("budget."))?)
            .breaker(
                self.breaker
                    .unwrap_or_default()
                    .build(breaker_seed)
                    .map_err(problem_in("breaker."))?,
            );
        set!(builder, self, deadline, attempt_timeout);
        if self.adaptive_limit == Some(false) {
            builder = builder.without_adaptive_limit();
        }
        if let Some(attempts) = self.max_in_flight {
            builder = builder.max_in_flight(attempts as usize);
        }
        if !self.sends_signals() {
            builder = builder.external();
        }
        builder.build().map_err(problem_in(""))
    }

    fn build_backoff(&self, seed: u64) -> Result<JitterBackoff, BuildError> {
        let mut builder = JitterBackoff::builder().seed(seed);
        set!(builder, self, attempts);
        set!(builder, self.backoff.unwrap_or_default(), base, cap, max_hint);
        match self.retry() {
            Retry::Transient => builder.build(),
            Retry::OnceOnReset => builder.retry_once_on_reset().build(),
            Retry::Never => builder.never_retry().build(),
        }
    }
}

impl Budget {
    fn build(self) -> Result<RetryBudget, BuildError> {
        let mut builder = RetryBudget::builder();
        set!(builder, self, ratio, window, floor, burst, max_delay);
        builder.build()
    }
}

impl Breaker {
    fn build(self, seed: u64) -> Result<CircuitBreaker, BuildError> {
        let mut builder = CircuitBreaker::builder().seed(seed);
        set!(builder, self, failure_ratio, min_attempts, window);
        set!(builder, self, open_for, max_open_for, ramp);
        if let Some(streak) = self.streak {
            builder = builder.streak(streak.failures, streak.lasting.0);
        }
        if self.never_trip {
            builder = builder.never_trip();
        }
        builder.build()
    }
}

fn problem_in(table: &str) -> impl Fn(BuildError) -> KeyProblem {
    move |error| KeyProblem::new(format!("{table}{}", error.setting()), error.to_string())
}
