//! The retry loop as one layer of a hand-made stack, whose other layers are its controls.

use std::mem;

use stormbreak_core::internal::{
    Budget, BudgetLink, Call, Decision, Frame, Hedger, Local, NoControl, Observed, Phase, Policy,
    RetryRules, StackLocal, TimeRules, lend_budget, lent_budget, take_observer,
};

use crate::driver::{Host, log_decision};
use crate::layer::LoopSettings;

/// The layer's settings, and what one call has learned from the layers around it.
pub(crate) struct InStack {
    settings: LoopSettings,
    /// What a budget layer below has handed up.
    budget_below: Option<Local<Budget>>,
    /// The observer of a telemetry layer above.
    observer: Option<Observed>,
    /// The nanoseconds that a deadline layer above allows, or 0 if there is none.
    allowed: u64,
    deadline_has_timer: bool,
    /// The retry number of another loop of this stack, which retries in place of this one.
    outer_attempt: u32,
    /// Look for a budget layer below, because there is none above or it belongs to an outer loop.
    wants_budget: bool,
    /// The call was made from inside another stack's future.
    is_nested: bool,
}

impl InStack {
    #[inline(always)]
    pub(crate) fn new(
        settings: LoopSettings,
        observer: Option<Observed>,
        outer_attempt: u32,
        is_nested: bool,
    ) -> Self {
        Self {
            settings,
            budget_below: None,
            observer,
            // The first attempt has been sent whatever the time, so no deadline applies to it.
            allowed: 0,
            deadline_has_timer: false,
            outer_attempt,
            wants_budget: false,
            is_nested,
        }
    }
}

impl Policy for InStack {
    type Pause = NoControl;
    type Breaker = NoControl;
    type Limit = NoControl;

    #[inline]
    fn pause(&self) -> Option<&NoControl> {
        None
    }

    #[inline]
    fn breaker(&self) -> &NoControl {
        &NoControl
    }

    #[inline]
    fn limit(&self) -> &NoControl {
        &NoControl
    }

    fn budget(&self) -> Option<Budget> {
        let below = || self.budget_below.as_deref().cloned();
        self.settings.budget().cloned().or_else(below).or_else(lent_budget)
    }

    #[inline]
    fn hedger(&self) -> Option<&dyn Hedger> {
        self.settings.hedging().map(|hedging| hedging.hedger())
    }

    #[inline]
    fn retry_rules(&self) -> &RetryRules {
        self.settings.backoff.rules()
    }

    #[inline]
    fn time_rules(&self) -> TimeRules {
        let is_enforced = self.allowed != 0;
        TimeRules { deadline: u64::MAX, attempt_timeout: u64::MAX, is_enforced }
    }

    fn draw_backoff(&self, retry: u32, longest: u64) -> u64 {
        self.settings.backoff.draw(retry, longest)
    }

    #[inline(always)]
    fn observe(&self, decision: Decision) {
        log_decision(|| self.name(), decision);
        if let Some(observer) = &self.observer {
            observer.observe(decision);
        }
    }
}

impl Host for InStack {
    const RUNS_TIMEOUTS: bool = false;
    const SENDS_IN_CALL: bool = true;

    /// Takes in what the layers above say when they poll the call.
    #[inline(always)]
    fn before_poll<Saved>(call: &mut Call<Self, Saved>) {
        let Frame { inherited, stack: above } = Frame::current();
        call.inherit(inherited);
        let this = &mut call.policy;
        this.allowed = above.allowed;
        this.deadline_has_timer = above.deadline_has_timer;
        this.wants_budget = above.budget != BudgetLink::Lent;
        if above.observed && !this.is_nested && this.observer.is_none() {
            drop(mem::replace(&mut this.observer, take_observer()));
        }
    }

    #[inline(always)]
    fn name(&self) -> Option<&str> {
        self.observer.as_ref().map(|observer| observer.name())
    }

    #[inline(always)]
    fn adjust(&self, stack: &mut StackLocal) {
        stack.allowed = self.allowed;
        stack.deadline_has_timer = self.deadline_has_timer;
        stack.attempt = stack.attempt.max(self.outer_attempt);
        if self.wants_budget && stack.phase != Phase::Calling {
            stack.budget = BudgetLink::Wanted;
        }
    }

    #[inline(always)]
    fn around_poll<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        let mut below = self.budget_below.take();
        let lent = self.wants_budget.then(|| lend_budget(&mut below));
        let result = poll();
        drop(lent);
        drop(mem::replace(&mut self.budget_below, below));
        result
    }
}
