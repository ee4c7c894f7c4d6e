//! The default rules, tested on the circuit alone.

mod opening;
mod probing;
mod ramp;
mod settings;

use std::sync::{Arc, Mutex};

use stormbreak_core::internal::Health::{Failure, Neutral, Success, TimedOut};
use stormbreak_core::internal::{Health, Time, TimeLimit};

use super::*;
use crate::attempt::{AttemptKind, Ticket};
use crate::{BreakerChange, BreakerState, OpenReason};

/// A breaker, and the changes that it has announced.
struct Rig {
    breaker: CircuitBreaker,
    changes: Arc<Mutex<Vec<BreakerChange>>>,
}

/// An attempt that was admitted and has not ended.
struct Pending(Ticket, TimeLimit);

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

    /// Waits until a probe is due.
    async fn until_probe(&self) {
        let rejection = self.breaker.circuit().admit(Time::now(), First).unwrap_err();
        advance(rejection.retry_after().unwrap()).await;
    }

    fn start(&self, kind: AttemptKind) -> Option<Pending> {
        let now = Time::now();
        Some(Pending(self.breaker.circuit().admit(now, kind).ok()?, TimeLimit::call(now, 1)))
    }

    fn start_many(&self, count: usize) -> Vec<Pending> {
        (0..count).filter_map(|_| self.start(First)).collect()
    }

    fn end(&self, attempts: impl IntoIterator<Item = Pending>, health: Health) {
        for Pending(ticket, limit) in attempts {
            self.breaker.circuit().record(ticket, health, &limit);
        }
    }

    /// Makes `count` attempts that each end at once, and says how many were admitted.
    fn send_as(&self, kind: AttemptKind, health: Health, count: usize) -> usize {
        (0..count).filter_map(|_| self.start(kind)).map(|sent| self.end([sent], health)).count()
    }

    fn send(&self, health: Health, count: usize) -> usize {
        self.send_as(First, health, count)
    }

    /// Gets a response's headers, and leaves the outcome to its body.
    fn defer(&self, Pending(ticket, limit): Pending) -> stormbreak_core::internal::LateOutcome {
        crate::tests::defer(self.breaker.circuit().local(), ticket, limit)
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
