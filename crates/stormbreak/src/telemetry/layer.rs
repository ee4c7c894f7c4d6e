//! Telemetry for a stack that is made by hand.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use stormbreak_core::internal::{
    Below, Decision, Local, Observed, Observer, Origin, OwnCall, OwnFrame, Striped, Time,
    contain_panic,
};
use tower_layer::Layer;
use tower_service::Service;

use super::{Event, Hook, InFlight, Snapshot, Telemetry, Watched, check_name};
use crate::{BuildError, CircuitBreaker, InFlightLimit, RetryBudget};

/// Gives a hand-made stack a name, and with it the metrics, events and snapshot that a
/// [`Dependency`](crate::Dependency) has. It goes above the other layers, never rejects, and keeps the
/// inner error type.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use stormbreak::{CircuitBreaker, CircuitBreakerLayer, Classifier, Outcome, TelemetryLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// let breaker = CircuitBreaker::default();
/// let telemetry = TelemetryLayer::builder("cache").breaker(&breaker).build()?;
/// let classifier = Classifier::new(|_: &Result<u32, std::io::Error>| Outcome::success());
/// let cache = ServiceBuilder::new()
///     .layer(telemetry.clone())
///     .layer(CircuitBreakerLayer::new(breaker, classifier))
///     .service_fn(|key: u32| async move { Ok(key) });
///
/// cache.oneshot(7).await?;
/// assert_eq!(telemetry.snapshot().attempts(), 1);
/// # Ok(()) }
/// ```
///
/// # Metrics
///
/// With the `metrics` feature, this layer and each `Dependency` report these series. All have the label
/// `dependency`, and no label takes its value from a request.
///
/// | `stormbreak_` | other label | meaning |
/// |---|---|---|
/// | `calls_total` | | calls started, rejected ones included |
/// | `attempts_total` | | attempts handed to the client |
/// | `attempts_by_number_total` | `number`: `1` to `4`, `5+` | attempts by their place in their call |
/// | `hedges_total` | | second attempts that were started because the first was slow |
/// | `calls_in_flight` | | calls that are still waiting for their response's headers |
/// | `call_duration_seconds` | | a histogram of the time that each call was in flight |
/// | `retries_refused_total` | `reason` | outcomes that were worth retrying and were not retried |
/// | `deadlines_missed_total` | | calls that ran out of time before their response's headers |
/// | `attempt_timeouts_total` | | attempts that ran out of their own time |
/// | `budget_in_use_ratio` | | the share of the window's allowance that is spent, from 0 to 1 |
/// | `breaker_state` | `state` | 1 for the present state, and 0 for the others |
/// | `breaker_transitions_total` | `to` | changes of state, those of each host's breaker included |
/// | `breaker_rejections_total` | | attempts that the breaker refused |
/// | `limit` | | the most attempts that may be in flight, or -1 if there is no limit; with a limit for each host, the lowest of them |
/// | `limit_engaged` | | 1 while the adaptive limit is engaged for any host, and otherwise 0 |
/// | `limit_rejections_total` | | attempts that were over the limit |
/// | `pause_rejections_total` | | calls that failed because they could not wait for a shared pause |
/// | `control_rejections_total` | | attempts that a control of your own refused |
///
/// A `reason` is a [`StopReason`](crate::StopReason) in `snake_case`, such as `out_of_attempts` or
/// `budget`. A state is `closed`, `open`, `half_open`, `ramping` or `forced_open`.
///
/// A recorder that is installed after the layers were built gets every call that starts from then on.
/// The gauges stay up to date when no calls are made: while any of them can still change with time
/// alone, a small tokio task refreshes them once a second.
#[derive(Clone)]
pub struct TelemetryLayer {
    telemetry: Striped<Telemetry>,
    observer: Striped<Arc<dyn Observer>>,
}

impl TelemetryLayer {
    /// Starts with `name`, which appears in logs, spans and the metrics' `dependency` label.
    pub fn builder(name: impl AsRef<str>) -> TelemetryBuilder {
        TelemetryBuilder {
            name: name.as_ref().into(),
            hooks: Vec::new(),
            watched: Watched::default(),
        }
    }

    /// The counts of every service made from this layer, since it was built.
    pub fn snapshot(&self) -> Snapshot {
        self.telemetry.snapshot()
    }
}

/// Builds a [`TelemetryLayer`].
#[derive(Clone)]
#[must_use]
pub struct TelemetryBuilder {
    name: Arc<str>,
    hooks: Vec<Arc<Hook>>,
    watched: Watched,
}

impl TelemetryBuilder {
    /// Also reports how much of the stack's budget is in use.
    pub fn budget(mut self, budget: &RetryBudget) -> Self {
        self.watched.budget = Some(budget.clone());
        self
    }

    /// Also reports the state of the stack's breaker, and its changes.
    pub fn breaker(mut self, breaker: &CircuitBreaker) -> Self {
        self.watched.breaker = Some(breaker.clone());
        self
    }

    /// Also reports the state of the stack's limit, and its changes.
    pub fn limit(mut self, limit: &InFlightLimit) -> Self {
        self.watched.limit = Some(limit.clone());
        self
    }

    /// Calls `hook` on each [`Event`], on the thread that caused it and outside any lock.
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Makes the layer.
    ///
    /// # Errors
    /// Fails if the name is not 1 to 255 bytes of printable text.
    pub fn build(self) -> Result<TelemetryLayer, BuildError> {
        check_name(&self.name)?;
        let telemetry = Telemetry::new(self.name, self.hooks, true, &self.watched);
        let observer: Arc<dyn Observer> = telemetry.clone();
        Ok(TelemetryLayer { telemetry: Striped::new(telemetry), observer: Striped::new(observer) })
    }
}

impl<S> Layer<S> for TelemetryLayer {
    type Service = TelemetryService<S>;

    fn layer(&self, inner: S) -> TelemetryService<S> {
        TelemetryService { inner, layer: self.clone() }
    }
}

/// The service of [`TelemetryLayer`].
#[derive(Clone, Debug)]
pub struct TelemetryService<S> {
    inner: S,
    layer: TelemetryLayer,
}

impl<S> TelemetryService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S: Service<Req>, Req> Service<Req> for TelemetryService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = TelemetryFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (telemetry, unstarted) =
            (self.layer.telemetry.local(), (Origin::here(), self.layer.observer.local()));
        let in_flight = Some(telemetry.call_started(Time::now()));
        let call = Counted { in_flight, telemetry, is_observed: false };
        let below = Below::called(OwnFrame::current(), || self.inner.call(request));
        TelemetryFuture { below, call, unstarted: Some(unstarted) }
    }
}

/// The future of [`TelemetryService`].
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless polled"]
pub struct TelemetryFuture<F> {
    #[pin]
    below: Below<F>,
    call: Counted,
    unstarted: Option<(Origin, Observed)>,
}

struct Counted {
    telemetry: Local<Telemetry>,
    in_flight: Option<InFlight>,
    /// The stack's retry loop has taken the observer, and reports each attempt and rejection itself.
    is_observed: bool,
}

impl Counted {
    fn end(&mut self, heard: &OwnCall) {
        let Some(in_flight) = self.in_flight.take() else { return };
        if !self.is_observed {
            let sent = (1..=heard.attempts()).map(|number| Decision::AttemptSent { number });
            for decision in sent.chain(heard.rejected.map(|kind| Decision::Rejected { kind })) {
                self.telemetry.record(decision, Some(&in_flight));
            }
        }
        self.telemetry.call_ended(in_flight);
    }
}

impl<F: Future> Future for TelemetryFuture<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some((origin, observer)) = this.unstarted.take() {
            this.below.as_mut().capture(origin).0.stack.observer = Some(observer);
        }
        let poll = this.below.as_mut().poll(false, cx);
        let heard = &mut this.below.as_mut().frame_mut().heard.own_call;
        this.call.is_observed |= std::mem::take(&mut heard.is_observed);
        if poll.is_ready() {
            this.call.end(heard);
        }
        this.below.pass_up();
        poll
    }
}

#[pinned_drop]
impl<F> PinnedDrop for TelemetryFuture<F> {
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.below.as_mut().abandon();
        contain_panic(|| this.call.end(&this.below.frame.heard.own_call));
    }
}

impl std::fmt::Debug for TelemetryLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TelemetryLayer").field("name", &self.telemetry.name).finish_non_exhaustive()
    }
}

stormbreak_core::opaque_debug!(TelemetryBuilder);
stormbreak_core::opaque_debug!(TelemetryFuture<F>);
