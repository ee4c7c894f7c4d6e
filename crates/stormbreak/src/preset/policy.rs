//! Gives the engine a [`Dependency`](crate::Dependency)'s settings, controls and telemetry.

use stormbreak_backoff::internal::log_decision;
use stormbreak_breaker::internal::{BreakerControl, Circuit};
use stormbreak_core::internal::{
    Budget, Decision, Hedger, Local, OtherCalls, Policy, Rare, RequestOptions, RetryRules, Striped,
    Time, TimeRules, contain_panic, fill, hash_host,
};
use stormbreak_limit::internal::Gate;
use stormbreak_pause::internal::PauseControl;

use crate::dependency::{Settings, Shared};
use crate::patience::{AllLines, Patient};
use crate::telemetry::InFlight;
use crate::{CircuitBreaker, InFlightLimit, RetryBudget};

/// One call's view of its dependency. It keeps the settings that were in effect when it was made.
pub(crate) struct DependencyPolicy {
    pub(crate) shared: Local<Shared>,
    /// The request's host, if each host has its own controls.
    per_host: Rare<Box<Host>>,
    in_flight: Option<InFlight>,
}

struct Host {
    hash: u32,
    controls: Controls,
}

/// The controls that can be kept for each host, in the order in which they are asked.
type Chain = (Option<Striped<PauseControl>>, (BreakerControl<Striped<Circuit>>, Striped<Gate>));

pub(crate) type Controls = Patient<Chain>;

impl DependencyPolicy {
    #[inline]
    pub(crate) fn new(shared: Local<Shared>) -> Self {
        Self { shared, per_host: Rare::none(), in_flight: None }
    }

    /// Counts the call, and picks the controls of `host` if it has its own.
    #[inline(always)]
    pub(crate) fn start(&mut self, host: Option<&str>, options: &RequestOptions, now: Time) {
        let shared = &*self.shared;
        if let Some(host) = host {
            *self.per_host = Some(Host::new(shared, host, options.patient));
        }
        if !options.is_resumed {
            shared.budget.count_call(now);
            fill(&mut self.in_flight, shared.telemetry.call_started(now));
        }
    }
}

impl Drop for DependencyPolicy {
    /// A call is still counted here only if the user's code has panicked as it started or ended.
    #[inline]
    fn drop(&mut self) {
        if self.in_flight.is_some() {
            contain_panic(|| self.call_ended());
        }
    }
}

pub(crate) fn controls(
    settings: &Settings,
    budget: &RetryBudget,
    breaker: &CircuitBreaker,
    limit: &InFlightLimit,
    lines: &AllLines,
) -> Controls {
    let pause = settings.pause().map(|pause| pause.control().clone());
    Patient {
        controls: (pause, (BreakerControl(breaker.circuit().clone()), limit.gate().clone())),
        lines: Some(lines.main.clone()),
        budget: Some(budget.clone().into()),
        shared_limit: Some(lines.main.clone()),
        is_paced: settings.pacing().is_some(),
    }
}

impl Host {
    fn new(shared: &Shared, name: &str, is_patient: bool) -> Box<Self> {
        let pause = shared.settings.pause().map(|pause| pause.scope(name).control().clone());
        let breaker = BreakerControl(shared.breaker.circuit_of(name));
        let controls = Patient {
            controls: (pause, (breaker, shared.limit.gate_of(name))),
            lines: is_patient.then(|| shared.lines.of_host(name)),
            budget: is_patient.then(|| shared.budget.for_host(hash_host(name), false)),
            shared_limit: shared.limit.max_in_flight().map(|_| shared.lines.main.clone()),
            is_paced: shared.controls.is_paced,
        };
        Box::new(Self { hash: hash_host(name), controls })
    }
}

impl Policy for DependencyPolicy {
    type Control = Controls;

    #[inline]
    fn control(&self) -> &Controls {
        self.per_host.as_ref().map_or(&self.shared.controls, |host| &host.controls)
    }

    fn other_calls(&self) -> Option<&dyn OtherCalls> {
        Some(self.control())
    }

    fn budget(&self, has_retried: bool) -> Option<Budget> {
        let budget = &self.shared.budget;
        Some(match &*self.per_host {
            Some(host) => budget.for_host(host.hash, has_retried),
            None => budget.clone().into(),
        })
    }

    #[inline]
    fn call_succeeded(&self) {
        self.shared.budget.call_succeeded();
        self.per_host.as_ref().inspect(|host| self.shared.budget.host_succeeded(host.hash));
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
    fn time_rules(&self) -> Option<TimeRules> {
        let settings = &self.shared.settings;
        Some(TimeRules { deadline: settings.deadline, attempt_timeout: settings.attempt_timeout })
    }

    fn draw_backoff(&self, retry: u32, longest: u64) -> u64 {
        self.shared.backoff.draw(retry, longest)
    }

    #[inline(always)]
    fn observe(&self, decision: Decision) {
        log_decision(|| self.name(), decision);
        self.shared.telemetry.record(decision, self.in_flight.as_ref());
    }

    #[inline(always)]
    fn call_ended(&mut self) {
        if let Some(in_flight) = self.in_flight.take() {
            self.shared.telemetry.call_ended(in_flight);
        }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.shared.telemetry.name)
    }
}
