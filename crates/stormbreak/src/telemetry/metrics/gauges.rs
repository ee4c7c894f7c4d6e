//! The gauges that show the state of the budget, the breaker and the limit.
//!
//! That state changes with time alone: retries leave the budget's window, and an idle breaker closes.
//! So while any of it is away from its resting value, a task refreshes the gauges once a second.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use stormbreak_breaker::BreakerChange;
use tokio::runtime::Handle;

use super::names::{BREAKER_STATE, BUDGET_IN_USE, LIMIT, LIMIT_ENGAGED};
use super::{Metrics, REFRESH_INTERVAL};
use crate::BreakerState;

const STATES: [BreakerState; 5] = [
    BreakerState::Closed,
    BreakerState::Open,
    BreakerState::HalfOpen,
    BreakerState::Ramping,
    BreakerState::ForcedOpen,
];

impl Metrics {
    pub(super) fn refresh_gauges(self: &Arc<Self>) {
        if self.show_all() {
            self.start_refresher();
        }
    }

    pub(super) fn budget_spent(self: &Arc<Self>) {
        if self.show_budget() {
            self.start_refresher();
        }
    }

    pub(super) fn breaker_changed(self: &Arc<Self>, change: &BreakerChange) {
        if change.scope().is_none() && self.show_breaker(change.to()) {
            self.start_refresher();
        }
    }

    pub(super) fn limit_changed(self: &Arc<Self>) {
        if self.show_limit() {
            self.start_refresher();
        }
    }

    // Each of these sets its gauges, and returns whether they can change with time alone.

    fn show_all(&self) -> bool {
        let breaker = self.watched.breaker.as_ref();
        let is_breaker_moving = breaker.is_some_and(|breaker| self.show_breaker(breaker.state()));
        is_breaker_moving | self.show_budget() | self.show_limit()
    }

    fn show_budget(&self) -> bool {
        let Some(budget) = self.watched.budget.as_ref().map(|it| it.snapshot()) else {
            return false;
        };
        self.gauge(BUDGET_IN_USE, None).set(budget.in_use());
        budget.retries() > 0
    }

    fn show_breaker(&self, current: BreakerState) -> bool {
        for state in STATES {
            self.gauge(BREAKER_STATE, Some(("state", state.as_str())))
                .set(u8::from(state == current).into());
        }
        !matches!(current, BreakerState::Closed | BreakerState::ForcedOpen)
    }

    fn show_limit(&self) -> bool {
        let Some(limit) = self.watched.limit.as_ref().map(|it| it.snapshot()) else { return false };
        self.gauge(LIMIT, None).set(limit.limit().map_or(-1.0, |limit| limit as f64));
        self.gauge(LIMIT_ENGAGED, None).set(u8::from(limit.is_engaged()).into());
        limit.is_engaged()
    }

    fn start_refresher(self: &Arc<Self>) {
        if !self.has_refresher.swap(true, Ordering::AcqRel) {
            let refresher = Refresher(Arc::downgrade(self));
            // Outside a runtime, the next call or event brings the gauges up to date.
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn(refresher.run());
            }
        }
    }
}

/// Refreshes the gauges until they are at rest or the dependency has been dropped.
struct Refresher(Weak<Metrics>);

impl Refresher {
    async fn run(self) {
        let metrics = self.0.clone();
        loop {
            tokio::time::sleep(Duration::from_nanos(REFRESH_INTERVAL)).await;
            if !metrics.upgrade().is_some_and(|metrics| metrics.show_all()) {
                break;
            }
        }
        // A change that came just now has found this task still running, and started no other.
        drop(self);
        if let Some(metrics) = metrics.upgrade() {
            metrics.refresh_gauges();
        }
    }
}

impl Drop for Refresher {
    /// This also runs if the task's runtime shuts down, so that another runtime can start a new task.
    fn drop(&mut self) {
        if let Some(metrics) = self.0.upgrade() {
            metrics.has_refresher.store(false, Ordering::Release);
        }
    }
}
