//! The retry loop as one layer of a hand-made stack, whose other layers are its controls.

use std::sync::Arc;

use stormbreak_core::internal::{
    Budget, Decision, Hedger, Observed, Policy, RetryRules, TimeRules,
};

use crate::driver::log_decision;
use crate::{Hedging, JitterBackoff};

#[derive(Clone, Debug)]
pub(crate) struct LoopSettings {
    pub(crate) backoff: JitterBackoff,
    pub(crate) budget: Option<Budget>,
    pub(crate) hedging: Option<Hedging>,
}

/// What one call of the layer runs under.
pub(crate) struct InStack {
    pub(crate) settings: Arc<LoopSettings>,
    /// The observer of a telemetry layer above.
    pub(crate) observer: Option<Observed>,
}

impl Policy for InStack {
    type Control = ();

    fn control(&self) -> &() {
        &()
    }

    fn budget(&self, _has_retried: bool) -> Option<Budget> {
        self.settings.budget.clone()
    }

    fn hedger(&self) -> Option<&dyn Hedger> {
        self.settings.hedging.as_ref().map(Hedging::hedger)
    }

    fn retry_rules(&self) -> &RetryRules {
        self.settings.backoff.rules()
    }

    fn time_rules(&self) -> Option<TimeRules> {
        None
    }

    fn draw_backoff(&self, retry: u32, longest: u64) -> u64 {
        self.settings.backoff.draw(retry, longest)
    }

    fn name(&self) -> Option<&str> {
        self.observer.as_ref().map(|observer| observer.name())
    }

    fn observe(&self, decision: Decision) {
        log_decision(|| self.name(), decision);
        if let Some(observer) = &self.observer {
            observer.observe(decision);
        }
    }
}
