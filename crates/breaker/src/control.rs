//! The breaker as a [`Control`], which is how the layer and the `Dependency` preset use it.

use std::ops::Deref;
use std::task::Waker;

use stormbreak_core::control::{AfterBody, AttemptEnd, AttemptStart, Control, Health, Turn};
use stormbreak_core::evidence::Waiter;
use stormbreak_core::internal::{Local, Rare, Striped, Verdict};
use stormbreak_core::{Rejection, Route};

use crate::attempt::Ticket;
use crate::circuit::Circuit;

/// A circuit, reached through the shared pointer `P`.
#[derive(Debug)]
pub struct BreakerControl<P>(pub P);

/// A pointer to a circuit from which a response's body can get a share of its own.
pub trait Share {
    /// A share of the circuit.
    fn share(&self) -> Local<Circuit>;
}

impl Share for Striped<Circuit> {
    fn share(&self) -> Local<Circuit> {
        self.local()
    }
}

impl Share for Local<Circuit> {
    fn share(&self) -> Self {
        self.clone()
    }
}

/// An attempt's ticket, or its place among the calls that wait for one.
#[derive(Debug, Default)]
pub struct Permit {
    ticket: Option<Ticket>,
    waiter: Rare<Waiter>,
}

impl<P: Deref<Target = Circuit> + Share> Control for BreakerControl<P> {
    type Permit = Permit;

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<Permit, Rejection> {
        Ok(Permit::default())
    }

    #[inline]
    fn turn(&self, permit: &mut Permit, attempt: &AttemptStart, _waker: &Waker) -> Turn {
        if let Some(outdated) = permit.ticket.take_if(|ticket| !self.0.honors(*ticket)) {
            self.0.release(outdated);
        }
        if permit.ticket.is_none() {
            match self.0.admit(attempt, &mut permit.waiter) {
                // A worker that probes keeps its place, which it will need again if the probe fails.
                Ok(ticket) => {
                    if !ticket.is_probe {
                        permit.waiter.clear();
                    }
                    permit.ticket = Some(ticket);
                }
                Err(turn) => return turn,
            }
        }
        Turn::Now
    }

    #[inline]
    fn record(&self, permit: Permit, end: &AttemptEnd) {
        if let Some(ticket) = permit.ticket {
            self.0.record(ticket, end);
        }
    }

    /// A probe succeeds at once, because a stream can last for hours and its headers already show that
    /// the dependency is up.
    fn record_headers(&self, permit: Permit, end: &AttemptEnd) -> Option<AfterBody> {
        let ticket = permit.ticket?;
        if ticket.is_probe {
            self.0.record(ticket, end);
            return None;
        }
        self.0.headers_arrived(ticket, end);
        let circuit = self.0.share();
        Some(Box::new(move |end| {
            let Verdict { health, marked, transient, .. } = end.outcome().into();
            let was_left = health == Health::Neutral && !marked && !transient;
            circuit.body_ended(!was_left && !end.is_success());
            if was_left {
                circuit.answered(ticket, end, false);
            } else {
                circuit.record(ticket, end);
            }
        }))
    }

    #[inline]
    fn release(&self, permit: Permit) {
        if let Some(ticket) = permit.ticket {
            self.0.release(ticket);
        }
    }

    #[inline]
    fn blocks_retries(&self, route: Route) -> bool {
        self.0.holds_back(route)
    }
}
