//! A [`Machine`] that threads share. While all is well, an attempt is admitted and its success is
//! counted without waiting for the lock.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Turn};
use stormbreak_core::evidence::{MILLISECOND, Traffic, Waiter};
use stormbreak_core::internal::sync::{AtomicU64, Mutex, MutexGuard, Ordering};
use stormbreak_core::internal::{Health, Listeners, Time, nanos};
use stormbreak_core::{Rejection, Route};

use crate::attempt::{AttemptKind, Ended, Ticket};
use crate::machine::Machine;
use crate::settings::Settings;
use crate::{BreakerChange, BreakerState};

// The status holds the generation, and these two flags below it.
const NOT_CLOSED: u64 = 0b01;
const MUST_ASK: u64 = 0b10;
const FLAG_BITS: u32 = 2;

/// While all is well, the machine hears of one success in this time.
const SAMPLE_GAP: u64 = 10 * MILLISECOND;

/// One breaker's shared state.
pub struct Circuit {
    // These two are copied from the machine whenever it changes, to be read without its lock.
    status: AtomicU64,
    wants_successes_from: AtomicU64,
    /// When the last success that was sampled had been sent.
    last_sample: AtomicU64,
    /// The last body that ended did so with a failure, so good headers show nothing.
    bodies_are_failing: AtomicBool,
    traffic: Traffic,
    machine: Mutex<Machine>,
    scope: Option<Arc<str>>,
    pub(crate) listeners: Arc<Listeners<BreakerChange>>,
}

impl Circuit {
    pub(crate) fn new(
        machine: Machine,
        listeners: Arc<Listeners<BreakerChange>>,
        scope: Option<Arc<str>>,
    ) -> Self {
        Self {
            status: AtomicU64::new(status(&machine)),
            wants_successes_from: AtomicU64::new(machine.wants_successes_from().0),
            last_sample: AtomicU64::new(0),
            bodies_are_failing: AtomicBool::new(false),
            traffic: Traffic::default(),
            machine: Mutex::new(machine),
            scope,
            listeners,
        }
    }

    /// Gives an attempt a ticket, which must come back through one of the methods below. If not, says
    /// what the attempt does instead.
    #[inline]
    pub(crate) fn admit(
        &self,
        attempt: &AttemptStart,
        waiter: &mut Option<Waiter>,
    ) -> Result<Ticket, Turn> {
        let kind = match attempt.is_patient() && attempt.is_retry() {
            true => AttemptKind::Repeat,
            false => AttemptKind::new(attempt.earlier_attempts(), attempt.caller_attempt()),
        };
        let ticket = match self.status.load(Ordering::Acquire) {
            status if status & MUST_ASK == 0 => Ticket::new(status >> FLAG_BITS, kind),
            _ => self.ask(kind, attempt, waiter)?,
        };
        self.traffic.admitted();
        Ok(ticket)
    }

    #[cold]
    fn ask(
        &self,
        kind: AttemptKind,
        attempt: &AttemptStart,
        waiter: &mut Option<Waiter>,
    ) -> Result<Ticket, Turn> {
        if let Some(rest) = waiter.as_ref().and_then(|waiter| waiter.rest(attempt.now())) {
            return Err(rest);
        }
        let answer = self.update(|machine, now| {
            machine.admit(kind, attempt.route(), now).ok_or_else(|| {
                let wait = machine.next_probe().map_or(0, |due| due.since(now));
                let rejection =
                    Rejection::circuit_open().with_retry_after(Duration::from_nanos(wait));
                // A retry's call has had its try, and a breaker that is forced open will not relent.
                if kind == AttemptKind::Retry
                    || machine.announced_state() == BreakerState::ForcedOpen
                {
                    return Turn::Never(rejection);
                }
                machine.waiting_room.turn(waiter, attempt, rejection)
            })
        });
        if matches!(answer, Err(Turn::Never(_))) && !attempt.is_patient() {
            let (dependency, scope) = (self.listeners.name(), self.scope.as_deref());
            tracing::debug!(dependency, scope, "attempt rejected");
        }
        answer
    }

    /// Whether every attempt is admitted, retries included.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.status.load(Ordering::Acquire) & NOT_CLOSED == 0
    }

    /// Whether the breaker applies to `route` at present.
    #[inline]
    pub(crate) fn holds_back(&self, route: Route) -> bool {
        !self.is_closed() && self.update(|machine, _| machine.holds_back(route))
    }

    /// Whether `ticket` is still valid: the breaker has not opened since it gave the ticket out.
    #[inline]
    pub(crate) fn honors(&self, ticket: Ticket) -> bool {
        self.status.load(Ordering::Acquire) >> FLAG_BITS == ticket.generation
    }

    /// Counts the outcome of an attempt.
    #[inline]
    pub(crate) fn record(&self, ticket: Ticket, end: &AttemptEnd) {
        if end.is_success() {
            self.answered(ticket, end, true);
        } else if end.is_failure() {
            self.failed(ticket, end);
        } else {
            self.release(ticket);
        }
    }

    /// Counts an attempt that shows the dependency to be up. If it is not `is_whole`, its body was not
    /// read to the end, and it is no success for a failure ratio or a streak.
    #[inline]
    pub(crate) fn answered(&self, ticket: Ticket, end: &AttemptEnd, is_whole: bool) {
        let counts = is_whole && self.honors(ticket);
        self.show_success(ticket, end);
        self.traffic.ended(counts);
    }

    /// Notes the good headers of an attempt that is not a probe. Its caller may hold the body for a long
    /// time, and the failures around it must not look like an unbroken run meanwhile.
    #[inline]
    pub(crate) fn headers_arrived(&self, ticket: Ticket, end: &AttemptEnd) {
        if !self.bodies_are_failing.load(Ordering::Relaxed) {
            self.show_success(Ticket { witness_of: 0, ..ticket }, end);
        }
    }

    #[inline]
    pub(crate) fn body_ended(&self, failed: bool) {
        if self.bodies_are_failing.load(Ordering::Relaxed) != failed {
            self.bodies_are_failing.store(failed, Ordering::Relaxed);
        }
    }

    #[inline]
    fn show_success(&self, ticket: Ticket, end: &AttemptEnd) {
        let sent = end.sent_at().0;
        let is_needed =
            ticket.is_awaited() || sent >= self.wants_successes_from.load(Ordering::Relaxed);
        if is_needed || sent.abs_diff(self.last_sample.load(Ordering::Relaxed)) >= SAMPLE_GAP {
            self.succeeded(ticket, end, is_needed);
        }
    }

    #[cold]
    fn succeeded(&self, ticket: Ticket, end: &AttemptEnd, is_needed: bool) {
        let sent = end.sent_at();
        let machine = if is_needed {
            Some(self.machine.lock())
        } else {
            self.last_sample.store(sent.0, Ordering::Relaxed);
            // If another thread holds the lock, a later success will do as well.
            self.machine.try_lock()
        };
        if let Some(machine) = machine {
            let attempt = Ended { ticket, sent, used_its_time: false };
            self.change(machine, |machine, now| machine.succeeded(&attempt, end.route(), now));
        }
    }

    #[cold]
    fn failed(&self, ticket: Ticket, end: &AttemptEnd) {
        self.update(|machine, now| {
            let (sent, half) = (end.sent_at(), nanos(end.allowed()) / 2);
            let used_its_time = end.health() == Health::TimedOut && now.since(sent) >= half;
            machine.failed(&Ended { ticket, sent, used_its_time }, end.route(), now);
        });
        self.traffic.ended(false);
    }

    /// Takes back a ticket whose attempt was not sent, or said nothing about the dependency's health.
    #[cold]
    pub(crate) fn release(&self, ticket: Ticket) {
        if ticket.is_awaited() {
            self.update(|machine, now| machine.ended_neutral(ticket, now));
        }
        self.traffic.ended(false);
    }

    /// Tells no listener, since the caller holds the lock of the map of scopes.
    pub(crate) fn is_forgettable(&self) -> bool {
        self.machine.lock().is_forgettable(Time::now())
    }

    pub(crate) fn settings(&self) -> Settings {
        self.machine.lock().settings()
    }

    /// Tells no listener, since the caller holds a lock.
    pub(crate) fn reconfigure(&self, settings: Settings) {
        self.machine.lock().reconfigure(settings, self.traffic.totals().succeeded, Time::now());
    }

    /// Brings the machine up to date, applies `change`, and then tells the listeners what changed.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Machine, Time) -> R) -> R {
        self.change(self.machine.lock(), change)
    }

    #[cold]
    fn change<R>(
        &self,
        mut machine: MutexGuard<'_, Machine>,
        change: impl FnOnce(&mut Machine, Time) -> R,
    ) -> R {
        // Both are read under the lock, so that neither goes back unless the clock really does.
        let (totals, now) = (self.traffic.totals(), Time::now());
        let before = machine.announced_state();
        machine.catch_up(totals, now);
        let ticked = machine.announced_state();
        let result = change(&mut machine, now);
        let (after, last_reason) = (machine.announced_state(), machine.last_reason());
        self.wants_successes_from.store(machine.wants_successes_from().0, Ordering::Relaxed);
        self.status.store(status(&machine), Ordering::Release);
        drop(machine);

        for (from, to) in [(before, ticked), (ticked, after)] {
            if from != to {
                let reason = last_reason.filter(|_| to == BreakerState::Open);
                let change = BreakerChange { from, to, scope: self.scope.clone(), reason };
                change.log(self.listeners.name());
                self.listeners.announce(&change);
            }
        }
        result
    }
}

fn status(machine: &Machine) -> u64 {
    let not_closed = if machine.announced_state() == BreakerState::Closed { 0 } else { NOT_CLOSED };
    let must_ask = if machine.admits_unseen() { 0 } else { MUST_ASK };
    machine.generation() << FLAG_BITS | not_closed | must_ask
}

stormbreak_core::opaque_debug!(Circuit);
