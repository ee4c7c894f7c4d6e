//! Gives the engine a [`Dependency`](crate::Dependency)'s settings, controls and telemetry.

use stormbreak_backoff::internal::log_decision;
use stormbreak_breaker::internal::{BreakerControl, Circuit};
use stormbreak_core::internal::{
    Budget, Decision, Hedger, Local, OtherCalls, Policy, RequestOptions, RetryRules, Striped, Time,
    TimeRules, contain_panic, hash_host,
};
use stormbreak_limit::internal::Gate;
use stormbreak_pause::internal::PauseControl;

use crate::dependency::{Settings, Shared};
use crate::patience::{AllLines, Patient};
use crate::telemetry::InFlight;
use crate::{CircuitBreaker, InFlightLimit, SharedPause};

/// One call's view of its dependency. It keeps the settings that were in effect when it was made.
pub(crate) struct DependencyPolicy {
    pub(crate) shared: Local<Shared>,
    /// The request's host, if each host has its own controls.
    per_host: Option<Box<Host>>,
    in_flight: Option<InFlight>,
    /// The nanoseconds for which the response's body may be silent.
    pub(crate) idle_timeout: u64,
    pub(crate) is_download: bool,
}

struct Host {
    hash: u32,
    controls: Controls,
}

/// The controls that can be kept for each host, in the order in which they are asked.
type Chain = (Option<Striped<PauseControl>>, (BreakerControl<Striped<Circuit>>, Striped<Gate>));

pub(crate) type Controls = Patient<Chain>;

impl DependencyPolicy {
    /// Counts a call, and picks the controls of `host` if it has its own.
    #[inline]
    pub(crate) fn start(
        shared: Local<Shared>,
        host: Option<&str>,
        options: &RequestOptions,
        now: Time,
    ) -> Self {
        let per_host = host.map(|host| {
            Box::new(Host {
                hash: hash_host(host),
                controls: controls_of_host(&shared, host, options.patient),
            })
        });
        let in_flight = (!options.is_resumed).then(|| {
            shared.budget.count_call(now);
            shared.telemetry.call_started(now)
        });
        let idle_timeout = shared.settings.idle_timeout_for(options);
        Self { in_flight, is_download: options.is_download, shared, per_host, idle_timeout }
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
    breaker: &CircuitBreaker,
    limit: &InFlightLimit,
    lines: &AllLines,
) -> Controls {
    Patient {
        controls: chain(settings.pause(), breaker, limit),
        lines: Some(lines.main.clone()),
        shares_limit: false,
        is_paced: settings.pacing().is_some(),
    }
}

fn controls_of_host(shared: &Shared, host: &str, is_patient: bool) -> Controls {
    let pause = shared.settings.pause().map(|pause| pause.scope(host));
    Patient {
        controls: chain(pause.as_ref(), &shared.breaker.scope(host), &shared.limit.scope(host)),
        lines: is_patient.then(|| shared.lines.of_host(host)),
        shares_limit: shared.limit.max_in_flight().is_some(),
        is_paced: shared.controls.is_paced,
    }
}

fn chain(pause: Option<&SharedPause>, breaker: &CircuitBreaker, limit: &InFlightLimit) -> Chain {
    let breaker = BreakerControl(breaker.circuit().clone());
    (pause.map(|pause| pause.control().clone()), (breaker, limit.gate().clone()))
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
        Some(match &self.per_host {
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

    #[inline]
    fn observe(&self, decision: Decision) {
        log_decision(|| self.name(), decision);
        self.shared.telemetry.record(decision, self.in_flight.as_ref());
    }

    #[inline]
    fn call_ended(&mut self) {
        if let Some(in_flight) = self.in_flight.take() {
            self.shared.telemetry.call_ended(in_flight);
        }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.shared.telemetry.name)
    }
}
