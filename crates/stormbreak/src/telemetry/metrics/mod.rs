//! Reporting through the `metrics` facade.

mod gauges;
mod handles;
mod names;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use stormbreak_core::internal::{Counter, Gauge, Histogram, Recorders, Time};
use thread_local::ThreadLocal;

use super::{Event, LAST_NUMBER, Watched};
use crate::{BreakerState, ErrorKind, StopReason};
use handles::{Handles, ThreadHandles};
use names::*;

/// How long handles and gauges are taken to be fresh, in nanoseconds.
const REFRESH_INTERVAL: u64 = 1_000_000_000;
const NUMBERS: [&str; LAST_NUMBER as usize] = ["1", "2", "3", "4", "5+"];

/// One dependency's metrics.
pub(super) struct Metrics {
    dependency: Arc<str>,
    watched: Watched,
    handles: ThreadLocal<ThreadHandles>,
    /// When a call next brings the gauges up to date.
    next_refresh: AtomicU64,
    /// A task is keeping the gauges up to date.
    has_refresher: AtomicBool,
}

/// A call keeps the handles that it started with, so that it lowers the very gauge that it raised.
pub(super) struct CallMetrics {
    handles: Arc<Handles>,
    started: Time,
}

impl CallMetrics {
    #[inline]
    pub(super) fn handles(&self) -> &Handles {
        &self.handles
    }
}

impl Metrics {
    pub(super) fn new(name: &Arc<str>, watched: Watched) -> Arc<Self> {
        Arc::new(Self {
            dependency: name.clone(),
            watched,
            handles: ThreadLocal::new(),
            next_refresh: AtomicU64::new(0),
            has_refresher: AtomicBool::new(false),
        })
    }

    fn labels<'a>(
        &'a self,
        label: Option<(&'static str, &'a str)>,
    ) -> Vec<(&'static str, &'a str)> {
        [("dependency", &*self.dependency)].into_iter().chain(label).collect()
    }

    fn counter(&self, name: &'static str, label: Option<(&'static str, &'static str)>) -> Counter {
        Counter::new(name, &self.labels(label))
    }

    fn gauge(&self, name: &'static str, label: Option<(&'static str, &'static str)>) -> Gauge {
        Gauge::new(name, &self.labels(label))
    }

    pub(super) fn call_started(self: &Arc<Self>, now: Time) -> CallMetrics {
        let handles = self.handles(now);
        handles.calls.increment(1);
        handles.in_flight.increment(1.0);
        CallMetrics { handles, started: now }
    }

    pub(super) fn call_ended(&self, CallMetrics { handles, started }: CallMetrics) {
        let now = Time::now();
        handles.in_flight.decrement(1.0);
        handles.duration.record(now.since(started) as f64 / 1e9);
        if let Some(kept) = self.handles.get() {
            kept.give_back(handles);
        }
    }

    #[inline]
    fn handles(self: &Arc<Self>, now: Time) -> Arc<Handles> {
        let (kept, recorder) = (self.handles.get_or_default(), Recorders::current());
        kept.get(recorder, now).unwrap_or_else(|| self.renew_handles(kept, recorder, now))
    }

    #[cold]
    fn renew_handles(
        self: &Arc<Self>,
        kept: &ThreadHandles,
        recorder: Recorders,
        now: Time,
    ) -> Arc<Handles> {
        let handles = Arc::new(Handles {
            recorder,
            expires: now.plus(REFRESH_INTERVAL),
            calls: self.counter(CALLS, None),
            attempts: self.counter(ATTEMPTS, None),
            first_attempts: self.counter(ATTEMPTS_BY_NUMBER, Some(("number", NUMBERS[0]))),
            in_flight: self.gauge(IN_FLIGHT, None),
            duration: Histogram::new(DURATION, &self.labels(None)),
        });
        let is_new_recorder =
            kept.replace(handles.clone()).is_none_or(|old| old.recorder != recorder);
        if is_new_recorder || now.0 >= self.next_refresh.load(Ordering::Relaxed) {
            self.next_refresh.store(handles.expires.0, Ordering::Relaxed);
            self.introduce_series();
            self.refresh_gauges();
        }
        handles
    }

    /// Counts attempt `number`, from 1, of the call that has these handles.
    pub(super) fn attempt_sent(self: &Arc<Self>, number: u32, call: Option<&Handles>) {
        match (number, call) {
            (1, Some(handles)) => handles.count_first_attempt(),
            (1, None) => self.count_first_attempt(),
            _ => self.count_later_attempt(number),
        }
    }

    #[inline(never)]
    fn count_first_attempt(self: &Arc<Self>) {
        self.handles(Time::now()).count_first_attempt();
    }

    #[cold]
    fn count_later_attempt(&self, number: u32) {
        self.counter(ATTEMPTS, None).increment(1);
        self.counter(ATTEMPTS_BY_NUMBER, Some(("number", NUMBERS[number as usize - 1])))
            .increment(1);
    }

    pub(super) fn count(self: &Arc<Self>, event: &Event) {
        let (name, label) = match event {
            Event::Retrying { .. } => return self.budget_spent(),
            Event::Hedging { .. } => {
                self.budget_spent();
                (HEDGES, None)
            }
            Event::RetryRefused { reason, .. } => (REFUSED, Some(("reason", reason.as_str()))),
            Event::Rejected { kind: ErrorKind::CircuitOpen } => (BREAKER_REJECTIONS, None),
            Event::Rejected { kind: ErrorKind::AttemptTimedOut } => (ATTEMPT_TIMEOUTS, None),
            Event::Rejected { kind: ErrorKind::DeadlineExceeded } => (DEADLINES_MISSED, None),
            Event::Rejected { kind: ErrorKind::OverLimit } => (LIMIT_REJECTIONS, None),
            Event::Rejected { kind: ErrorKind::Paused } => (PAUSE_REJECTIONS, None),
            Event::Rejected { .. } => (CONTROL_REJECTIONS, None),
            Event::BreakerChanged { change } => {
                self.breaker_changed(change);
                (BREAKER_TRANSITIONS, Some(("to", change.to().as_str())))
            }
            Event::LimitChanged { .. } => return self.limit_changed(),
        };
        self.counter(name, label).increment(1);
    }

    /// Describes the series to a recorder that may be new, and shows the counters that alerts use at
    /// zero. Prometheus misses the first rise of a counter that it has not seen at zero.
    fn introduce_series(&self) {
        describe();
        for (name, label) in [
            (DEADLINES_MISSED, None),
            (ATTEMPT_TIMEOUTS, None),
            (BREAKER_REJECTIONS, None),
            (LIMIT_REJECTIONS, None),
            (HEDGES, None),
            (REFUSED, Some(("reason", StopReason::Budget.as_str()))),
            (BREAKER_TRANSITIONS, Some(("to", BreakerState::Open.as_str()))),
        ] {
            self.counter(name, label).increment(0);
        }
    }
}
