//! Gives the engine a [`Dependency`](crate::Dependency)'s settings, controls and telemetry.

use stormbreak_backoff::internal::{Host, log_decision};
use stormbreak_breaker::internal::{BreakerControl, Circuit};
use stormbreak_core::internal::{
    Budget, Decision, Hedger, Local, Phase, Policy, Rare, RetryRules, StackLocal, Striped, Time,
    TimeRules,
};
use stormbreak_limit::internal::Gate;
use stormbreak_pause::internal::PauseControl;

use crate::dependency::Shared;
use crate::telemetry::InFlight;

/// One call's view of its dependency. It keeps the settings that were in effect when it was made.
pub(crate) struct DependencyPolicy {
    pub(crate) shared: Local<Shared>,
    /// The controls of the request's host, if each host has its own.
    per_host: Rare<Controls>,
    in_flight: Option<InFlight>,
}

/// The controls that can be kept for each host.
pub(crate) struct Controls {
    pause: Option<Striped<PauseControl>>,
    pub(crate) breaker: BreakerControl<Striped<Circuit>>,
    limit: Striped<Gate>,
}

impl DependencyPolicy {
    /// Counts a call, and picks the controls of `host` if it has its own.
    #[inline(always)]
    pub(crate) fn start(shared: Local<Shared>, host: Option<&str>, now: Time) -> Self {
        let per_host = Rare::from(host.map(|host| Box::new(Controls::of_host(&shared, host))));
        shared.budget.count_call(now);
        Self { in_flight: Some(shared.telemetry.call_started(now)), shared, per_host }
    }

    #[inline(always)]
    fn controls(&self) -> &Controls {
        self.per_host.as_deref().unwrap_or(&self.shared.controls)
    }
}

impl Controls {
    pub(crate) fn new(
        pause: Option<&crate::SharedPause>,
        breaker: &crate::CircuitBreaker,
        limit: &crate::InFlightLimit,
    ) -> Self {
        Self {
            pause: pause.map(|pause| pause.control().clone()),
            breaker: BreakerControl(breaker.circuit().clone()),
            limit: limit.gate().clone(),
        }
    }

    fn of_host(shared: &Shared, host: &str) -> Self {
        let pause = shared.settings.pause.as_ref().map(|pause| pause.scope(host));
        Self::new(pause.as_ref(), &shared.breaker.scope(host), &shared.limit.scope(host))
    }
}

impl Policy for DependencyPolicy {
    type Pause = PauseControl;
    type Breaker = BreakerControl<Striped<Circuit>>;
    type Limit = Gate;

    #[inline]
    fn pause(&self) -> Option<&Self::Pause> {
        self.controls().pause.as_deref()
    }

    #[inline]
    fn breaker(&self) -> &Self::Breaker {
        &self.controls().breaker
    }

    #[inline]
    fn limit(&self) -> &Self::Limit {
        &self.controls().limit
    }

    fn budget(&self) -> Option<Budget> {
        Some(self.shared.budget.clone().into())
    }

    #[inline]
    fn hedger(&self) -> Option<&dyn Hedger> {
        self.shared.settings.hedging.as_ref().map(|hedging| hedging.hedger())
    }

    #[inline]
    fn retry_rules(&self) -> &RetryRules {
        self.shared.backoff.rules()
    }

    #[inline]
    fn time_rules(&self) -> TimeRules {
        let settings = &self.shared.settings;
        TimeRules {
            deadline: settings.deadline,
            attempt_timeout: settings.attempt_timeout,
            is_enforced: true,
        }
    }

    fn draw_backoff(&self, retry: u32, longest: u64) -> u64 {
        self.shared.backoff.draw(retry, longest)
    }

    #[inline(always)]
    fn observe(&self, decision: Decision) {
        log_decision(|| self.name(), decision);
        self.shared.telemetry.record(decision, self.in_flight.as_ref());
    }
}

impl Host for DependencyPolicy {
    const RUNS_TIMEOUTS: bool = true;
    const SENDS_IN_CALL: bool = false;

    #[inline(always)]
    fn call_ended(&mut self) {
        if let Some(in_flight) = self.in_flight.take() {
            self.shared.telemetry.call_ended(in_flight);
        }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.shared.telemetry.name)
    }

    /// Layers directly below the preset join its call in `Service::call`. A call that is made later,
    /// from inside the attempt's future, is to another dependency and sees nothing of this stack.
    #[inline(always)]
    fn adjust(&self, stack: &mut StackLocal) {
        if stack.phase == Phase::Polling {
            *stack = StackLocal { call: stack.call, attempt: stack.attempt, ..StackLocal::NONE };
        }
    }
}
