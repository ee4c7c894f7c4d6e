use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::internal::nanos;

use crate::dependency::Shared;
use crate::telemetry::{Hook, Telemetry, Watched, check_name};
use crate::update::{Attempts, Draft, Live};
use crate::{
    BuildError, CircuitBreaker, Dependency, Event, Hedging, IdempotencyKeyLayer, InFlightLimit,
    JitterBackoff, Pacing, RetryBudget, SharedPause,
};

/// Builds a [`Dependency`]. Its page lists the defaults.
#[derive(Clone)]
#[must_use]
pub struct DependencyBuilder {
    name: Arc<str>,
    draft: Draft,
    #[cfg(feature = "serde")]
    file: crate::DependencySettings,
    budget: Option<RetryBudget>,
    breaker: Option<CircuitBreaker>,
    limit: Option<InFlightLimit>,
    hooks: Vec<Arc<Hook>>,
    metrics: bool,
}

impl DependencyBuilder {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            draft: Draft::default(),
            #[cfg(feature = "serde")]
            file: crate::DependencySettings::default(),
            budget: None,
            breaker: None,
            limit: None,
            hooks: Vec::new(),
            metrics: true,
        }
    }

    /// Sets the time for a whole call, which covers every attempt, every wait and the response's body.
    /// With `Duration::MAX`, a call is limited only by a deadline that it inherits.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.draft.settings.deadline = nanos(deadline);
        self
    }

    /// Sets how long one attempt may wait for its response's headers. The server is sent this time as
    /// its deadline, so leave it enough to send the body too.
    ///
    /// If it is longer than the [deadline](Self::deadline), a slow attempt uses the whole deadline and
    /// is never retried. A warning says so when the dependency is built, and whenever either value
    /// changes.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.draft.settings.attempt_timeout = nanos(timeout);
        self
    }

    /// Sets how long an HTTP or gRPC response's body may send nothing while you wait for it. The body
    /// then fails with [`ErrorKind::AttemptTimedOut`](crate::ErrorKind::AttemptTimedOut), which is
    /// DEADLINE_EXCEEDED in gRPC. The time that you spend between reads does not count.
    ///
    /// A [long stream](Self::long_streams) has five minutes unless you set this, and any other body has
    /// only its deadline. With `Duration::MAX`, a long stream may be silent for ever. Only what the server
    /// sends counts, so a two-way stream whose server has nothing to say needs that.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.draft.settings.idle_timeout = Some(nanos(timeout));
        self
    }

    /// Sets the most attempts for one call, the first included.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.draft.attempts = Some(Attempts::AtMost(attempts));
        self
    }

    /// Makes only one attempt. Use this in a service whose callers do the retrying.
    pub fn never_retry(self) -> Self {
        self.attempts(1)
    }

    /// Makes at most one retry, with no wait, and only when the connection was reset and the request is
    /// safe to repeat.
    pub fn retry_once_on_reset(mut self) -> Self {
        self.draft.attempts = Some(Attempts::OnceOnReset);
        self
    }

    /// Sets the waits between attempts. It sets the number of attempts too, unless you call
    /// [`attempts`](Self::attempts) before or after it.
    pub fn backoff(mut self, backoff: JitterBackoff) -> Self {
        self.draft.backoff = backoff;
        self
    }

    /// Sets the retry budget. Several dependencies can share one.
    pub fn budget(self, budget: RetryBudget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Sets the circuit breaker.
    pub fn breaker(self, breaker: CircuitBreaker) -> Self {
        Self { breaker: Some(breaker), ..self }
    }

    /// Allows at most `attempts` in flight, over all hosts together. A call beyond that fails at once
    /// with [`ErrorKind::OverLimit`](crate::ErrorKind::OverLimit), unless it is [patient](Self::patient).
    ///
    /// A successful HTTP or gRPC response keeps its place until its body ends or is dropped, as it keeps
    /// its connection. So read each response before you wait for more calls. A body that states a length
    /// of under 10,000 bytes comes with its headers, and frees the place at once unless it is a long stream.
    pub fn max_in_flight(mut self, attempts: usize) -> Self {
        self.draft.controls.max_in_flight = Some(Some(attempts));
        self
    }

    /// Turns off the [adaptive limit](crate::limit), which rejects calls while the dependency is
    /// overloaded.
    pub fn without_adaptive_limit(mut self) -> Self {
        self.draft.controls.adaptive_limit = Some(false);
        self
    }

    /// Sets the limit on attempts in flight. Several dependencies can share one.
    /// [`max_in_flight`](Self::max_in_flight) and
    /// [`without_adaptive_limit`](Self::without_adaptive_limit) then change it for all of them.
    pub fn limit(self, limit: InFlightLimit) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Sends a second attempt when the first is slow. See [`Hedging`].
    pub fn hedging(mut self, hedging: Hedging) -> Self {
        self.draft.settings.hedging = Some(hedging);
        self
    }

    /// Holds back every call when the dependency reports a rate limit and says how long it lasts. See
    /// [`pause`](crate::pause).
    pub fn shared_pause(mut self, pause: SharedPause) -> Self {
        self.draft.settings.pause = Some(pause);
        self
    }

    /// Keeps attempts within the dependency's quota. See [`Pacing`]. It includes a shared pause, so it is
    /// an error to set both.
    pub fn pacing(mut self, pacing: Pacing) -> Self {
        self.draft.settings.pacing = Some(pacing);
        self
    }

    /// Makes every call wait until its [deadline](Self::deadline) where it would otherwise be refused.
    /// Use this for batch jobs and command-line tools, with a deadline that is long enough. It also turns
    /// on [`Pacing::default`], unless the dependency has a pacing or a shared pause.
    ///
    /// | a patient call that meets | does this |
    /// |---|---|
    /// | a limit on attempts in flight, a pause or a quota | It waits, in order of arrival. Past 100,000 waiting calls it fails with `OverLimit`. In the last tenth of its time it leaves its turn to the others, if it has under three times a success's latency left. A probe, or a retry that waits for the budget, does so in the last half. |
    /// | an outage: ten different calls have failed in a row, or the breaker is open | It waits, unless its route has not failed. The waiting calls take turns as probes, at most three a second. |
    /// | a spent retry budget | It waits until new calls have earned its retry. A loop makes few calls while its workers wait, so retries may also fill each second up to a little under half of the calls of the busiest one. After a second with no call, at least one goes. |
    /// | a hint that is longer than `max_hint` | It waits, if that fits its deadline. |
    ///
    /// If a success soon follows those ten failures, or new calls keep coming while the others wait, then
    /// for 30 seconds only the breaker decides what is an outage. When an outage ends, the calls that have
    /// waited go together, within the breaker's ramp and any limit or quota.
    ///
    /// Under [`max_in_flight`](Self::max_in_flight), a call that is not patient and finds a free place leaves
    /// it to a patient call that is waiting, and takes the next.
    ///
    /// A failure uses up one of the call's [attempts](Self::attempts) only if other calls are
    /// succeeding. So an item that always fails ends as usual among others, but alone it cannot be told
    /// from an outage, and is tried about once a second until its deadline. A throttled attempt does not
    /// count, unless pacing is on and the call has been throttled ten times among others' successes.
    ///
    /// A short outage may show only afterwards: several calls failed, and for 100 ms and three times a
    /// success's latency none succeeded, until one that had been waiting did. Each waiting call then gets its
    /// last attempt back.
    ///
    /// Bad items can come to occupy every worker of a batch. So when nothing has succeeded for a few seconds,
    /// a call that has failed twice among others' successes uses up an attempt all the same. That happens
    /// once for each bad item that has been found, and at most ten times in one outage.
    ///
    /// Patience does not change which failures are worth retrying, or which requests are safe to repeat.
    pub fn patient(mut self) -> Self {
        self.draft.settings.patient = true;
        self
    }

    /// Gives each host its own breaker, adaptive limit, pacing and pause. Use this for one client that
    /// calls many hosts. The host and port come from the request's URI, and
    /// [`CircuitBreaker::scope`] finds a host's breaker by the name `"host:port"`.
    ///
    /// The hosts share the retry budget, but those that are down cannot use it up. A host is down from
    /// when a call to it fails that has asked for a retry, until one succeeds. Retries to such a host, and
    /// the second retry of any call, are granted only while half of the budget is left.
    pub fn breaker_per_host(mut self) -> Self {
        self.draft.settings.per_host = true;
        self
    }

    /// Says that the dependency honors idempotency keys. Each HTTP or gRPC write then gets a key,
    /// unless it already has one, and may be retried.
    pub fn idempotency_keys(self) -> Self {
        self.idempotency_keys_with(IdempotencyKeyLayer::new())
    }

    /// Like [`idempotency_keys`](Self::idempotency_keys), with a different header or form of key.
    pub fn idempotency_keys_with(mut self, keys: IdempotencyKeyLayer) -> Self {
        self.draft.settings.keys = Some(keys);
        self
    }

    /// Retries a write that the dependency has refused, as with a 429 or a 529. See
    /// [`JitterBackoffBuilder::retry_refused_writes`](crate::backoff::JitterBackoffBuilder::retry_refused_writes).
    pub fn retry_refused_writes(mut self) -> Self {
        self.draft.retry_refused_writes = Some(true);
        self
    }

    /// Says that the dependency is a third party. It is then not sent the headers that carry the time
    /// left, the retry number and the request's priority.
    pub fn external(mut self) -> Self {
        self.draft.settings.external = true;
        self
    }

    /// Lets every response's body stream for longer than the deadline, as
    /// [`Overrides::long_stream`](crate::Overrides::long_stream) does for one request. A body that goes
    /// silent ends at the [idle timeout](Self::idle_timeout).
    pub fn long_streams(mut self) -> Self {
        self.draft.settings.long_streams = true;
        self
    }

    /// Applies settings that were read from a file. Each key that they hold overrides this builder's
    /// other methods, whether those are called before or after this one.
    #[cfg(feature = "serde")]
    pub fn settings(self, settings: crate::DependencySettings) -> Self {
        Self { file: settings, ..self }
    }

    /// Calls `hook` for each [`Event`], on the thread that caused it and with no lock held.
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Reports nothing through the `metrics` facade, even when that feature is on.
    pub fn without_metrics(self) -> Self {
        Self { metrics: false, ..self }
    }

    /// Makes the dependency.
    ///
    /// # Errors
    /// Names the setting that is out of range.
    pub fn build(self) -> Result<Dependency, BuildError> {
        check_name(&self.name)?;
        let budget = self.budget.unwrap_or_default();
        let breaker = self.breaker.unwrap_or_default();
        let limit = self.limit.unwrap_or_default();
        let draft = self.draft;
        #[cfg(feature = "serde")]
        let baseline = crate::update::Baseline::new(draft, &budget, &breaker, &limit);
        #[cfg(feature = "serde")]
        let draft = self.file.apply_to(&baseline)?;

        let backoff = draft.check()?;
        let watched = Watched {
            budget: Some(budget.clone()),
            breaker: Some(breaker.clone()),
            limit: Some(limit.clone()),
        };
        let telemetry = Telemetry::new(self.name, self.hooks, self.metrics, &watched);
        let shared =
            Shared::new(draft.settings.clone(), backoff, budget, breaker, limit, telemetry);
        Ok(Dependency(Arc::new(Live::new(
            shared,
            draft,
            #[cfg(feature = "serde")]
            baseline,
        )?)))
    }
}

stormbreak_core::opaque_debug!(DependencyBuilder);
