//! The default rules, tested on the circuit alone.

mod opening;
mod probing;
mod ramp;
mod routes;
mod settings;

use std::sync::{Arc, Mutex};

use stormbreak_core::internal::Health::{Failure, Neutral, Success, TimedOut};

use super::*;
use crate::{BreakerChange, BreakerState, OpenReason};

/// A breaker, and the changes that it has announced.
struct Rig {
    breaker: CircuitBreaker,
    changes: Arc<Mutex<Vec<BreakerChange>>>,
}

impl Rig {
    fn new() -> Self {
        Self::with(CircuitBreaker::builder())
    }

    fn with(builder: CircuitBreakerBuilder) -> Self {
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let heard = changes.clone();
        let builder = builder.on_change(move |change| heard.lock().unwrap().push(change.clone()));
        Self { breaker: builder.seed(1).build().unwrap(), changes }
    }

    /// Fails one call each `gap_ms` until the breaker opens, and says how many that took.
    async fn fail_until_open(&self, gap_ms: u64) -> u64 {
        for failures in 1..=5000 {
            assert_eq!(self.send(Failure, 1), 1);
            if !self.breaker.circuit().is_closed() {
                return failures;
            }
            advance(ms(gap_ms)).await;
        }
        panic!("the breaker never opened")
    }

    /// Opens the breaker with 1,000 calls a second.
    async fn opened(self) -> Self {
        self.fail_until_open(1).await;
        self
    }

    /// The time until the next probe, which must not be due.
    fn next_probe(&self) -> Duration {
        admit(&self.breaker, Retry, Route::default()).err().unwrap().retry_after().unwrap()
    }

    /// Waits until a probe is due.
    async fn until_probe(&self) {
        advance(self.next_probe()).await;
    }

    fn start(&self, kind: AttemptKind) -> Option<Pending> {
        admit(&self.breaker, kind, Route::default()).ok()
    }

    fn start_many(&self, count: usize) -> Vec<Pending> {
        (0..count).filter_map(|_| self.start(First)).collect()
    }

    fn end(&self, attempts: impl IntoIterator<Item = Pending>, health: Health) {
        attempts.into_iter().for_each(|attempt| attempt.end(health));
    }

    /// Makes `count` attempts that each end at once, and says how many were admitted.
    fn send_as(&self, kind: AttemptKind, health: Health, count: usize) -> usize {
        (0..count).filter_map(|_| self.start(kind)).map(|sent| self.end([sent], health)).count()
    }

    fn send(&self, health: Health, count: usize) -> usize {
        self.send_as(First, health, count)
    }

    fn state(&self) -> BreakerState {
        self.breaker.state()
    }

    fn announced(&self) -> Vec<BreakerState> {
        self.changes.lock().unwrap().iter().map(BreakerChange::to).collect()
    }

    fn last_reason(&self) -> Option<OpenReason> {
        self.changes.lock().unwrap().last().unwrap().reason()
    }
}
