//! The breaker as a [`Control`], which is how the layer and the `Dependency` preset use it.

use std::ops::Deref;
use std::task::Waker;

use stormbreak_core::control::{AfterBody, AttemptEnd, AttemptStart, Control, Health, Turn};
use stormbreak_core::internal::{Local, Striped, TimeLimit, Verdict, nanos};
use stormbreak_core::{Rejection, Route};

use crate::attempt::{AttemptKind, Ticket};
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

fn time_of(end: &AttemptEnd) -> TimeLimit {
    TimeLimit::call(end.sent_at(), nanos(end.allowed())).within(end.ends_at())
}

impl<P: Deref<Target = Circuit> + Share> Control for BreakerControl<P> {
    type Permit = Ticket;

    #[inline]
    fn admit(&self, attempt: &AttemptStart) -> Result<Ticket, Rejection> {
        let kind = AttemptKind::new(attempt.earlier_attempts(), attempt.caller_attempt());
        self.0.admit(attempt.now(), kind)
    }

    #[inline]
    fn turn(&self, ticket: &mut Ticket, attempt: &AttemptStart, _waker: &Waker) -> Turn {
        if !self.0.honors(*ticket) {
            match self.admit(attempt) {
                Ok(new) => *ticket = new,
                Err(rejection) => return Turn::Never(rejection),
            }
        }
        Turn::Now
    }

    #[inline]
    fn record(&self, ticket: Ticket, end: &AttemptEnd) {
        if end.hung_up() {
            self.0.hung_up(ticket, &time_of(end));
        } else {
            self.0.record(ticket, end.health(), &time_of(end));
        }
    }

    /// A probe succeeds at once, because a stream can last for hours and its headers already show that
    /// the dependency is up.
    fn record_headers(&self, ticket: Ticket, end: &AttemptEnd) -> Option<AfterBody> {
        if ticket.is_probe() {
            self.0.record(ticket, Health::Success, &time_of(end));
            return None;
        }
        // The ramp does not wait for bodies either.
        if !self.0.is_closed() {
            self.0.try_note_success(end.sent_at());
        }
        let breaker = BreakerControl(self.0.share());
        Some(Box::new(move |end| {
            let Verdict { health, marked, transient, .. } = end.outcome().into();
            if health == Health::Neutral && !marked && !transient {
                breaker.0.answered(ticket, end.sent_at());
            }
            breaker.record(ticket, end);
        }))
    }

    #[inline]
    fn release(&self, ticket: Ticket) {
        self.0.release(ticket);
    }

    #[inline]
    fn blocks_retries(&self, _route: Route) -> bool {
        !self.0.is_closed()
    }
}
