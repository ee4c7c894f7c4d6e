//! A [`Machine`] that threads share. A closed circuit admits attempts and counts successes without
//! waiting for the lock, and an open one rejects without it.

use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::Rejection;
use stormbreak_core::internal::sync::{AtomicU64, Mutex, Ordering};
use stormbreak_core::internal::{Health, Listeners, Tally, Time, TimeLimit};

use crate::attempt::{AttemptKind, Failure, Ticket};
use crate::machine::{Machine, Totals};
use crate::settings::Settings;
use crate::{BreakerChange, BreakerState};

// The status holds the generation, and these two flags below it.
const NOT_CLOSED: u64 = 0b01;
const COUNTS_SENT: u64 = 0b10;
const FLAG_BITS: u32 = 2;

/// One breaker's shared state.
pub struct Circuit {
    // These three are copied from the machine whenever it changes, to be read without its lock.
    status: AtomicU64,
    open_until: AtomicU64,
    note_successes_from: AtomicU64,
    // These three are the machine's `Totals`.
    successes: Tally,
    sent: Tally,
    rejected: Tally,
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
            open_until: AtomicU64::new(machine.open_until().0),
            note_successes_from: AtomicU64::new(machine.note_successes_from().0),
            successes: Tally::default(),
            sent: Tally::default(),
            rejected: Tally::default(),
            machine: Mutex::new(machine),
            scope,
            listeners,
        }
    }

    /// Admits or rejects one attempt. The ticket must be given back to [`record`](Self::record),
    /// [`hung_up`](Self::hung_up) or [`release`](Self::release), unless the circuit no longer
    /// [`honors`](Self::honors) it.
    #[inline]
    pub fn admit(&self, now: Time, kind: AttemptKind) -> Result<Ticket, Rejection> {
        match self.status.load(Ordering::Acquire) {
            status if status & (NOT_CLOSED | COUNTS_SENT) == 0 => Ok(ordinary_ticket(status, kind)),
            status => self.admit_after_failure(status, now, kind).ok_or_else(|| self.reject(now)),
        }
    }

    #[cold]
    fn admit_after_failure(&self, status: u64, now: Time, kind: AttemptKind) -> Option<Ticket> {
        let ticket = if status & NOT_CLOSED == 0 {
            Some(ordinary_ticket(status, kind))
        } else if self.is_open(now) {
            None
        } else {
            self.update(now, |machine| machine.admit(kind, now))
        };
        if ticket.is_some() && kind == AttemptKind::First {
            self.sent.add();
        }
        ticket
    }

    /// Whether every attempt is rejected right now.
    pub(crate) fn is_open(&self, now: Time) -> bool {
        now.0 < self.open_until.load(Ordering::Acquire)
    }

    /// Counts and logs a rejection.
    #[inline]
    pub(crate) fn reject(&self, now: Time) -> Rejection {
        let wait = Duration::from_nanos(self.count_rejection(now).unwrap_or(0));
        Rejection::circuit_open().with_retry_after(wait)
    }

    /// Returns the nanoseconds until the next probe, if that is known.
    fn count_rejection(&self, now: Time) -> Option<u64> {
        self.rejected.add();
        tracing::debug!(
            dependency = self.listeners.name(),
            scope = self.scope.as_deref(),
            "attempt rejected"
        );
        let until = Time(self.open_until.load(Ordering::Acquire));
        (now < until && until != Time::NEVER).then(|| until.since(now))
    }

    /// Whether every attempt is admitted, retries included.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.status.load(Ordering::Acquire) & NOT_CLOSED == 0
    }

    /// Whether `ticket` is still valid: the breaker has not changed since it gave the ticket out.
    #[inline]
    pub fn honors(&self, ticket: Ticket) -> bool {
        self.status.load(Ordering::Acquire) >> FLAG_BITS == ticket.generation
    }

    /// Counts the outcome of an attempt that ran under `limit`.
    #[inline]
    pub fn record(&self, ticket: Ticket, health: Health, limit: &TimeLimit) {
        if health != Health::Success || ticket.is_probe() {
            return self.record_unusual(ticket, health, &{ *limit });
        }
        if self.honors(ticket) {
            // The attempt's start is used in place of the time now, which saves reading the clock.
            if limit.started.0 >= self.note_successes_from.load(Ordering::Relaxed) {
                self.try_note_success(limit.started);
            }
            self.successes.add();
        }
    }

    #[cold]
    fn record_unusual(&self, ticket: Ticket, health: Health, limit: &TimeLimit) {
        let timed_out = match health {
            Health::Success | Health::Deferred => {
                let now = Time::now();
                return self
                    .update(now, |machine| machine.probe_succeeded(ticket, limit.started, now));
            }
            Health::Neutral | Health::Replayed => return self.release(ticket),
            Health::TimedOut if limit.is_cut_short_at(limit.ends) => return self.release(ticket),
            Health::TimedOut => true,
            Health::Failure => false,
        };
        let (failure, now) = (Failure { ticket, sent_at: limit.started, timed_out }, Time::now());
        self.update(now, |machine| machine.failed(failure, now));
    }

    /// Counts an attempt whose caller stopped waiting. It is a timeout if the caller waited long
    /// enough, and neutral otherwise.
    #[cold]
    pub fn hung_up(&self, ticket: Ticket, limit: &TimeLimit) {
        self.record_unusual(ticket, Health::TimedOut, &limit.within(Time::now()));
    }

    /// Takes back a ticket whose attempt was not sent, or said nothing about the dependency's health.
    pub fn release(&self, ticket: Ticket) {
        if ticket.is_probe() || self.status.load(Ordering::Acquire) & COUNTS_SENT != 0 {
            self.machine.lock().ended_neutral(ticket, Time::now());
        }
    }

    /// Ends the current run of failures, if there is one. See [`Machine::answered`].
    pub(crate) fn answered(&self, ticket: Ticket, sent_at: Time) {
        if self.status.load(Ordering::Acquire) & COUNTS_SENT != 0 {
            self.update(Time::now(), |machine| machine.answered(ticket, sent_at));
        }
    }

    /// Does nothing if another thread holds the lock, since a later success will do as well.
    #[cold]
    pub(crate) fn try_note_success(&self, sent_at: Time) {
        if let Some(mut machine) = self.machine.try_lock() {
            machine.catch_up(self.totals(), sent_at);
            machine.note_success_sent(sent_at);
            self.publish(&machine);
        }
    }

    pub(crate) fn is_forgettable(&self, now: Time) -> bool {
        let mut machine = self.machine.lock();
        machine.catch_up(self.totals(), now);
        machine.is_forgettable(now)
    }

    pub(crate) fn settings(&self) -> Settings {
        self.machine.lock().settings()
    }

    pub(crate) fn reconfigure(&self, settings: Settings) {
        let (mut machine, now) = (self.machine.lock(), Time::now());
        machine.catch_up(self.totals(), now);
        machine.reconfigure(settings, now);
        self.publish(&machine);
    }

    /// Brings the machine up to date, applies `change`, and then tells the listeners what changed.
    pub(crate) fn update<R>(&self, now: Time, change: impl FnOnce(&mut Machine) -> R) -> R {
        let mut machine = self.machine.lock();
        let before = machine.announced_state();
        machine.catch_up(self.totals(), now);
        machine.tick(now);
        let ticked = machine.announced_state();
        let result = change(&mut machine);
        let (after, last_reason) = (machine.announced_state(), machine.last_reason());
        self.publish(&machine);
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

    /// Must be called under the lock, so that the machine never sees a total go down.
    fn totals(&self) -> Totals {
        Totals {
            successes: self.successes.sum(),
            sent: self.sent.sum(),
            rejected: self.rejected.sum(),
        }
    }

    fn publish(&self, machine: &Machine) {
        self.note_successes_from.store(machine.note_successes_from().0, Ordering::Relaxed);
        self.open_until.store(machine.open_until().0, Ordering::Release);
        self.status.store(status(machine), Ordering::Release);
    }
}

fn status(machine: &Machine) -> u64 {
    let not_closed = if machine.announced_state() == BreakerState::Closed { 0 } else { NOT_CLOSED };
    let counts_sent = if machine.counts_sent() { COUNTS_SENT } else { 0 };
    machine.generation() << FLAG_BITS | not_closed | counts_sent
}

#[inline]
fn ordinary_ticket(status: u64, kind: AttemptKind) -> Ticket {
    Ticket { generation: status >> FLAG_BITS, probe: 0, kind }
}

stormbreak_core::opaque_debug!(Circuit);
