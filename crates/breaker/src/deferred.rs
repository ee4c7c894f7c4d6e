//! Counts an attempt when its response's body ends.

use stormbreak_core::Outcome;
use stormbreak_core::internal::{Health, LateOutcome, LateRecorder, Local, TimeLimit, Verdict};

use crate::attempt::Ticket;
use crate::circuit::Circuit;

/// Puts off an attempt's outcome until the response's body ends. A probe succeeds at once instead,
/// because a stream can last for hours and its headers already show that the dependency is up.
#[inline(always)]
pub(crate) fn defer(circuit: Local<Circuit>, ticket: Ticket, limit: TimeLimit) -> LateOutcome {
    if ticket.is_probe() {
        circuit.record(ticket, Health::Success, &limit);
        return LateOutcome::IGNORED;
    }
    // The ramp does not wait for bodies either.
    if !circuit.is_closed() {
        circuit.try_note_success(limit.started);
    }
    LateOutcome::new(circuit, ticket.to_number(), limit)
}

impl LateRecorder for Circuit {
    #[inline]
    fn record_late(&self, permit: u64, limit: &TimeLimit, outcome: Option<Outcome>) {
        let ticket = Ticket::from_number(permit);
        let Some(Verdict { health, marked, transient, .. }) = outcome.map(Verdict::from) else {
            return self.hung_up(ticket, limit);
        };
        if health == Health::Neutral && !marked && !transient {
            self.answered(ticket, limit.started);
        }
        self.record(ticket, health, limit);
    }
}
