//! The breaker as a [`Control`], which is how the layer and the `Dependency` preset use it.

use std::ops::Deref;

use stormbreak_core::Rejection;
use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::{Health, LateOutcome, Local, Striped, Time};

use crate::attempt::{AttemptKind, Ticket};
use crate::circuit::Circuit;
use crate::deferred::defer;

/// A circuit, reached through the shared pointer `P`.
#[derive(Debug)]
pub struct BreakerControl<P>(pub P);

/// A pointer to a circuit from which a response's body can get a share of its own.
pub trait CircuitPointer: Deref<Target = Circuit> {
    /// A share of the circuit.
    fn share(&self) -> Local<Circuit>;
}

impl CircuitPointer for Striped<Circuit> {
    #[inline]
    fn share(&self) -> Local<Circuit> {
        self.local()
    }
}

impl CircuitPointer for Local<Circuit> {
    #[inline]
    fn share(&self) -> Self {
        self.clone()
    }
}

/// The breaker's permit for one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Admitted {
    ticket: Ticket,
    wait: ClientWait,
}

impl Admitted {
    /// The permit of an attempt that had to `wait` for the client before it was admitted.
    #[inline]
    pub(crate) fn after(self, wait: ClientWait) -> Self {
        Self { wait, ..self }
    }
}

/// Since when an attempt has waited for the client to be ready.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientWait {
    /// `Time::NEVER` if it has not waited.
    since: Time,
    successes_before: u64,
}

impl ClientWait {
    pub(crate) const NONE: Self = Self { since: Time::NEVER, successes_before: 0 };

    /// Starts the wait, unless it has started.
    pub(crate) fn start(&mut self, circuit: &Circuit, now: Time) {
        if self.since == Time::NEVER {
            *self = Self { since: now, successes_before: circuit.successes() };
        }
    }
}

impl<P: CircuitPointer> Control for BreakerControl<P> {
    type Permit = Admitted;

    #[inline(always)]
    fn admit(&self, attempt: &AttemptStart) -> Result<Admitted, Rejection> {
        let kind = AttemptKind::new(attempt.earlier_attempts, attempt.inherited.caller_attempt);
        let ticket = self.0.admit(attempt.limit.started, kind)?;
        Ok(Admitted { ticket, wait: ClientWait::NONE })
    }

    #[inline(always)]
    fn record(&self, Admitted { ticket, wait }: Admitted, end: &AttemptEnd) {
        if end.verdict.health == Health::Success {
            return self.0.record(ticket, Health::Success, &end.limit);
        }
        let (health, mut limit) = (end.verdict.health, end.limit);
        // If nothing succeeded while the attempt waited for the client, the dependency caused that
        // wait. It then counts as part of the attempt's time, and does not excuse a timeout.
        if wait.since != Time::NEVER && self.0.successes() == wait.successes_before {
            limit.started = wait.since;
        }
        if end.hung_up {
            self.0.hung_up(ticket, &limit);
        } else {
            self.0.record(ticket, health, &limit);
        }
    }

    #[inline]
    fn release(&self, permit: Admitted) {
        self.0.release(permit.ticket);
    }

    fn still_admits(&self, permit: &Admitted) -> bool {
        self.0.honors(permit.ticket)
    }

    fn note_waiting(&self, permit: &mut Admitted, now: Time) {
        permit.wait.start(&self.0, now);
    }

    #[inline(always)]
    fn defer(&self, permit: Admitted, end: &AttemptEnd) -> Option<LateOutcome> {
        Some(defer(self.0.share(), permit.ticket, end.limit))
    }

    #[inline]
    fn blocks_retries(&self) -> bool {
        !self.0.is_closed()
    }
}
