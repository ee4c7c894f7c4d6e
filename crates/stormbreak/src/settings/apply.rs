//! Lays the keys that are present over the settings that the code gave.

use stormbreak_breaker::CircuitBreakerBuilder;
use stormbreak_budget::RetryBudgetBuilder;
use stormbreak_core::internal::nanos;

use super::table::Table;
use super::value::Switch;
use super::{
    BackoffTable, BreakerTable, BudgetTable, CostTable, DependencySettings, HedgingTable,
    KeysTable, PacingTable, PauseTable, RequestsTable, StreakTable,
};
use crate::update::{Baseline, Draft};
use crate::{BuildError, Hedging, IdempotencyKeyLayer, JitterBackoff, Pacing, SharedPause};

/// For each key that is present in `$table`, calls the builder's method of the same name.
///
/// A key that is absent is never passed on, not even with its default value, because naming some of
/// a breaker's or a budget's settings selects a different rule.
macro_rules! set_present {
    ($builder:ident, $table:ident: $($key:ident $(.$inner:tt)?),*) => {
        $(let $builder = match $table.$key {
            Some(value) => $builder.$key(value $(.$inner)?),
            None => $builder,
        };)*
    };
}

impl DependencySettings {
    pub(crate) fn apply_to(&self, baseline: &Baseline) -> Result<Draft, BuildError> {
        let mut draft = baseline.draft.clone();
        let Draft { settings, backoff, attempts, retry_refused_writes, controls } = &mut draft;

        settings.deadline = self.deadline.map_or(settings.deadline, |time| nanos(time.0));
        settings.attempt_timeout =
            self.attempt_timeout.map_or(settings.attempt_timeout, |time| nanos(time.0));
        settings.idle_timeout =
            self.idle_timeout.map(|time| nanos(time.0)).or(settings.idle_timeout);
        *retry_refused_writes = self.retry_refused_writes.or(*retry_refused_writes);
        settings.per_host = self.breaker_per_host.unwrap_or(settings.per_host);
        settings.external = self.external.unwrap_or(settings.external);
        settings.long_streams = self.long_streams.unwrap_or(settings.long_streams);
        settings.patient = self.patient.unwrap_or(settings.patient);
        *attempts = self.attempts.map(|attempts| attempts.0).or(*attempts);
        controls.max_in_flight = self.max_in_flight.map(|max| max.0).or(controls.max_in_flight);
        controls.adaptive_limit = self.adaptive_limit.or(controls.adaptive_limit);

        if let Some(table) = &self.backoff {
            *backoff = table.apply_to(backoff.clone())?;
        }
        if let Some(table) = &self.budget {
            controls.budget = Some(table.apply_to(baseline.budget.clone())?);
        }
        if let Some(table) = &self.breaker {
            controls.breaker = Some(table.apply_to(baseline.breaker.clone())?);
        }
        if let Some(Switch(table)) = &self.hedging {
            settings.hedging = table.as_ref().map(|table| table.apply_to(settings.hedging.take()));
        }
        if let Some(Switch(table)) = &self.shared_pause {
            let pause = settings.pause.take().unwrap_or_default();
            settings.pause = table.as_ref().map(|table| table.apply_to(pause)).transpose()?;
        }
        if let Some(Switch(table)) = &self.pacing {
            let pacing = settings.pacing.take().unwrap_or_default();
            settings.pacing = table.as_ref().map(|table| table.apply_to(pacing)).transpose()?;
        }
        if let Some(Switch(table)) = &self.idempotency_keys {
            let keys = settings.keys.take().unwrap_or_default();
            settings.keys = table.as_ref().map(|table| table.apply_to(&keys)).transpose()?;
        }
        Ok(draft)
    }
}

impl BackoffTable {
    fn apply_to(&self, backoff: JitterBackoff) -> Result<JitterBackoff, BuildError> {
        let backoff = backoff.into_builder();
        set_present!(backoff, self: base.0, cap.0, max_hint.0, rate_limit_wait.0);
        backoff.build().map_err(Self::locate)
    }
}

impl BudgetTable {
    fn apply_to(&self, budget: RetryBudgetBuilder) -> Result<RetryBudgetBuilder, BuildError> {
        set_present!(budget, self: ratio, window.0, floor, burst, max_delay.0);
        budget.check().map_err(Self::locate)?;
        Ok(budget)
    }
}

impl BreakerTable {
    fn apply_to(
        &self,
        mut breaker: CircuitBreakerBuilder,
    ) -> Result<CircuitBreakerBuilder, BuildError> {
        if let Some(never_trip) = self.never_trip {
            breaker = breaker.trips(!never_trip);
        }
        if let Some(StreakTable { failures, lasting }) = self.streak {
            let missing = || BuildError::new("breaker.streak", "needs `failures` and `lasting`");
            let (failures, lasting) = failures.zip(lasting).ok_or_else(missing)?;
            breaker = breaker.streak(failures, lasting.0);
        }
        set_present!(breaker, self: window.0, max_scopes, failure_ratio, min_attempts, ramp.0);
        set_present!(breaker, self: open_for.0, max_open_for.0);
        let removed = [self.probes.map(|_| "probes"), self.probe_lease.map(|_| "probe_lease")];
        for key in removed.into_iter().flatten() {
            tracing::warn!(
                "the setting `breaker.{key}` no longer has any effect, and can be deleted"
            );
        }
        breaker.check().map_err(Self::locate)?;
        Ok(breaker)
    }
}

impl HedgingTable {
    fn apply_to(&self, hedging: Option<Hedging>) -> Hedging {
        self.after.map(|delay| Hedging::after(delay.0)).or(hedging).unwrap_or_else(Hedging::at_p95)
    }
}

impl PauseTable {
    fn apply_to(&self, pause: SharedPause) -> Result<SharedPause, BuildError> {
        let changed = pause.to_builder();
        set_present!(changed, self: max_pause.0, max_waiting, max_scopes);
        let changed = changed.build().map_err(Self::locate)?;
        // The program may have shared its own pause with other dependencies.
        Ok(if changed.has_settings_of(&pause) { pause } else { changed })
    }
}

impl PacingTable {
    fn apply_to(&self, pacing: Pacing) -> Result<Pacing, BuildError> {
        let missing = |key| BuildError::new(key, "needs `amount` and `per`");
        let mut changed = pacing.to_builder();
        if let Some(RequestsTable { amount, per }) = self.requests {
            let (amount, per) = amount.zip(per).ok_or_else(|| missing("pacing.requests"))?;
            changed = changed.requests(amount, per.0);
        }
        if let Some(CostTable { amount, per }) = self.cost {
            let (amount, per) = amount.zip(per).ok_or_else(|| missing("pacing.cost"))?;
            changed = changed.cost(amount, per.0);
        }
        set_present!(changed, self: max_pause.0, max_waiting, max_scopes);
        let changed = changed.build().map_err(Self::locate)?;
        Ok(if changed.pause().has_settings_of(pacing.pause()) { pacing } else { changed })
    }
}

impl KeysTable {
    fn apply_to(&self, keys: &IdempotencyKeyLayer) -> Result<IdempotencyKeyLayer, BuildError> {
        let mut keys = keys.to_builder();
        if let Some(header) = &self.header {
            keys = keys.header(header);
        }
        if let Some(quoted) = self.quoted {
            keys = keys.quoted_if(quoted);
        }
        keys.build().map_err(Self::locate)
    }
}
