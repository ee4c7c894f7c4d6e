use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::internal::{Local, RequestOptions};

use crate::patience::AllLines;
use crate::preset::{Controls, controls};
use crate::telemetry::Telemetry;
use crate::update::Live;
use crate::{
    BreakerState, CircuitBreaker, DependencyBuilder, DependencyLayer, Generic, Hedging,
    IdempotencyKeyLayer, InFlightLimit, JitterBackoff, Pacing, RetryBudget, SharedPause, Snapshot,
};

/// The settings and the state for one service that you call. It applies every control in the right
/// order: idempotency key, deadline, retry budget, backoff, pacing or pause, circuit breaker, limit and
/// attempt timeout.
///
/// It is cheap to clone. Every clone, and every service made from it, shares the same settings, budget,
/// breaker and limit. A layer that you put *below* its layer runs once for each attempt, so that is the
/// place for signing and authentication.
///
/// The settings can be changed while it is in use, with [`update`](Self::update). `Debug` shows those in
/// effect.
///
/// # Defaults
///
/// | setting | default |
/// |---|---|
/// | [`deadline`](DependencyBuilder::deadline) | 10 s |
/// | [`attempt_timeout`](DependencyBuilder::attempt_timeout) | none |
/// | [`idle_timeout`](DependencyBuilder::idle_timeout) | 5 minutes for a long stream, and otherwise none |
/// | [`attempts`](DependencyBuilder::attempts) | 3 |
/// | [`backoff`](DependencyBuilder::backoff) | full jitter, from 250 ms up to 20 s |
/// | [`budget`](DependencyBuilder::budget) | its own: 10% of calls over 10 s |
/// | [`breaker`](DependencyBuilder::breaker) | its own, for all hosts |
/// | [`limit`](DependencyBuilder::limit) | its own, adaptive |
/// | [`max_in_flight`](DependencyBuilder::max_in_flight) | none |
/// | [`hedging`](DependencyBuilder::hedging) | off |
/// | [`shared_pause`](DependencyBuilder::shared_pause) | off |
/// | [`pacing`](DependencyBuilder::pacing) | off, unless it is patient |
/// | [`patient`](DependencyBuilder::patient) | off |
/// | [`idempotency_keys`](DependencyBuilder::idempotency_keys) | off: writes are not repeated |
#[derive(Clone)]
pub struct Dependency(pub(crate) Arc<Live>);

/// What a call needs: one version of the settings, and the controls that all versions share.
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) backoff: JitterBackoff,
    pub(crate) budget: RetryBudget,
    pub(crate) breaker: CircuitBreaker,
    pub(crate) limit: InFlightLimit,
    pub(crate) controls: Controls,
    pub(crate) lines: Arc<AllLines>,
    pub(crate) telemetry: Arc<Telemetry>,
}

/// Times are in nanoseconds, and `u64::MAX` means no limit.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) deadline: u64,
    pub(crate) attempt_timeout: u64,
    /// `None` leaves it to the kind of call.
    pub(crate) idle_timeout: Option<u64>,
    pub(crate) keys: Option<IdempotencyKeyLayer>,
    pub(crate) hedging: Option<Hedging>,
    pub(crate) pause: Option<SharedPause>,
    pub(crate) pacing: Option<Pacing>,
    /// The pacing that being patient turns on.
    pub(crate) default_pacing: Pacing,
    pub(crate) patient: bool,
    pub(crate) per_host: bool,
    pub(crate) external: bool,
    pub(crate) long_streams: bool,
}

impl Settings {
    /// The idle timeout of a call that has these options.
    #[inline]
    pub(crate) fn idle_timeout_for(&self, options: &RequestOptions) -> u64 {
        /// Five minutes. Proxies such as Envoy end a stream that is silent for longer anyway.
        const FOR_LONG_STREAMS: u64 = 300_000_000_000;
        let by_default = if options.long_stream { FOR_LONG_STREAMS } else { u64::MAX };
        match options.idle_timeout {
            0 => self.idle_timeout.unwrap_or(by_default),
            own => own,
        }
    }
}

impl Settings {
    pub(crate) fn pacing(&self) -> Option<&Pacing> {
        let is_implied = self.patient && self.pause.is_none();
        self.pacing.as_ref().or(is_implied.then_some(&self.default_pacing))
    }

    pub(crate) fn pause(&self) -> Option<&SharedPause> {
        self.pacing().map(Pacing::pause).or(self.pause.as_ref())
    }
}

impl Shared {
    pub(crate) fn new(
        settings: Settings,
        backoff: JitterBackoff,
        budget: RetryBudget,
        breaker: CircuitBreaker,
        limit: InFlightLimit,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let lines = Arc::new(AllLines::new(limit.clone()));
        Self {
            controls: controls(&settings, &budget, &breaker, &limit, &lines),
            lines,
            settings,
            backoff,
            budget,
            breaker,
            limit,
            telemetry,
        }
    }

    /// The next version, which has other settings and the same state.
    pub(crate) fn with_settings(&self, settings: Settings, backoff: JitterBackoff) -> Self {
        Self {
            controls: controls(&settings, &self.budget, &self.breaker, &self.limit, &self.lines),
            lines: self.lines.clone(),
            settings,
            backoff,
            budget: self.budget.clone(),
            breaker: self.breaker.clone(),
            limit: self.limit.clone(),
            telemetry: self.telemetry.clone(),
        }
    }
}

impl Dependency {
    /// Starts from the defaults. `name` appears in errors, logs and metric labels.
    pub fn builder(name: impl AsRef<str>) -> DependencyBuilder {
        DependencyBuilder::new(name.as_ref().into())
    }

    /// The settings and shared state for one call.
    #[inline]
    pub(crate) fn for_call(&self) -> Local<Shared> {
        self.0.current()
    }

    /// The layer for an HTTP client: hyper's or, with the `reqwest` feature, reqwest's.
    #[cfg(feature = "http")]
    pub fn http(&self) -> DependencyLayer<crate::http::Http> {
        self.http_with(crate::http::Http::new())
    }

    /// Like [`http`](Self::http), with your own rules for what is retried.
    #[cfg(feature = "http")]
    pub fn http_with(&self, rules: crate::http::Http) -> DependencyLayer<crate::http::Http> {
        DependencyLayer::new(self.clone(), rules)
    }

    /// The layer for a tonic channel. The service that it makes can be passed to a generated client.
    #[cfg(feature = "grpc")]
    pub fn grpc(&self) -> DependencyLayer<crate::http::Grpc> {
        self.grpc_with(crate::http::Grpc::new())
    }

    /// Like [`grpc`](Self::grpc), with your own rules, such as which methods are safe to repeat.
    #[cfg(feature = "grpc")]
    pub fn grpc_with(&self, rules: crate::http::Grpc) -> DependencyLayer<crate::http::Grpc> {
        DependencyLayer::new(self.clone(), rules)
    }

    /// The layer for any other service. `classifier` says which results are worth retrying, and which
    /// requests are safe to repeat.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use stormbreak::{Classifier, Dependency, Outcome};
    ///
    /// let classifier = Classifier::new(|result: &Result<usize, std::io::Error>| match result {
    ///     Ok(_) => Outcome::success(),
    ///     Err(_) => Outcome::transient(),
    /// });
    /// let cache = tower::ServiceBuilder::new()
    ///     .layer(Dependency::builder("cache").build()?.generic(classifier.always_safe()))
    ///     .service_fn(|key: &'static str| async move { Ok(key.len()) });
    ///
    /// assert_eq!(cache.send("user:7").await?, 6);
    /// # Ok(()) }
    /// ```
    pub fn generic<C>(&self, classifier: C) -> DependencyLayer<Generic<C>> {
        DependencyLayer::new(self.clone(), Generic::new(classifier))
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.0.first.telemetry.name
    }

    /// Its retry budget.
    pub fn budget(&self) -> &RetryBudget {
        &self.0.first.budget
    }

    /// Its circuit breaker, which you can read, force open or reset.
    pub fn breaker(&self) -> &CircuitBreaker {
        &self.0.first.breaker
    }

    /// Its limit on attempts in flight.
    pub fn limit(&self) -> &InFlightLimit {
        &self.0.first.limit
    }

    /// The pacing that it has now, if any.
    pub fn pacing(&self) -> Option<Pacing> {
        self.0.current().settings.pacing().cloned()
    }

    /// The shared pause that it has now, if any. Pacing includes one.
    pub fn shared_pause(&self) -> Option<SharedPause> {
        self.0.current().settings.pause().cloned()
    }

    /// Whether the dependency is known to be unavailable: its breaker is open, probing or forced open,
    /// or a shared pause is on. It sends nothing, so it suits a health endpoint.
    ///
    /// Do not skip calls because this is true. An open breaker fails them at once, and needs them in
    /// order to learn that the dependency is back.
    ///
    /// - It knows only what calls have shown, so a dependency that nobody calls is reported as
    ///   available. The [breaker's page](crate::breaker) says when it opens, and when it forgets an
    ///   outage.
    /// - A dependency that fails only some of its calls, or that is overloaded, is not unavailable.
    /// - With [`breaker_per_host`](DependencyBuilder::breaker_per_host), this does not cover single
    ///   hosts. Read `breaker().scope("host:port").state()` for those.
    pub fn is_unavailable(&self) -> bool {
        !matches!(self.breaker().state(), BreakerState::Closed | BreakerState::Ramping)
            || self.shared_pause().is_some_and(|pause| pause.remaining().is_some())
    }

    /// Its counts of calls, attempts and rejections since it was built.
    pub fn snapshot(&self) -> Snapshot {
        self.0.first.telemetry.snapshot()
    }
}

impl fmt::Debug for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { settings, backoff, budget, breaker, limit, .. } = &*self.0.current();
        let time = |nanos: u64| (nanos != u64::MAX).then(|| Duration::from_nanos(nanos));
        f.debug_struct("Dependency")
            .field("name", &self.name())
            .field("deadline", &time(settings.deadline))
            .field("attempt_timeout", &time(settings.attempt_timeout))
            .field("idle_timeout", &settings.idle_timeout.map(time))
            .field("backoff", backoff)
            .field("budget", budget)
            .field("breaker", breaker)
            .field("breaker_per_host", &settings.per_host)
            .field("max_in_flight", &limit.max_in_flight())
            .field("adaptive_limit", &limit.is_adaptive())
            .field("hedging", &settings.hedging)
            .field("shared_pause", &settings.pause)
            .field("pacing", &settings.pacing())
            .field("patient", &settings.patient)
            .field("idempotency_keys", &settings.keys)
            .field("external", &settings.external)
            .field("long_streams", &settings.long_streams)
            .finish_non_exhaustive()
    }
}
