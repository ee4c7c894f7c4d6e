//! A [`Machine`] that threads share.
//!
//! While the limit is not engaged, an attempt only adds to two striped counters. One attempt each
//! millisecond is also measured, and its success is ignored if another thread holds the machine's lock.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AfterBody, AttemptEnd, AttemptStart, Control, Health, Turn};
use stormbreak_core::evidence::{MILLISECOND, Totals, Traffic, Waiter};
use stormbreak_core::internal::sync::{AtomicU64, Mutex, MutexGuard, Ordering};
use stormbreak_core::internal::{Rare, Time, Verdict};
use stormbreak_core::{Rejection, Route};

use crate::machine::{Machine, Sample};
use crate::shared::{Shared, UNLIMITED};
use crate::{LimitChange, LimitReason};

/// An attempt that is delayed asks again after this share of the allowed time.
const ASK_EVERY: f64 = 0.02;

/// The limit of one scope.
pub struct Gate {
    /// A copy of the machine's limit, written under its lock.
    limit: AtomicU64,
    /// A copy of the time until which the machine delays attempts.
    delays_until: AtomicU64,
    /// When an attempt was last chosen to be measured.
    last_sample: AtomicU64,
    pub(crate) traffic: Traffic,
    machine: Mutex<Machine>,
    scope: Option<Arc<str>>,
    pub(crate) shared: Arc<Shared>,
}

/// An attempt's claim on the limit.
#[derive(Debug, Default)]
pub struct Permit {
    waiter: Rare<Waiter>,
    /// It is being delayed, and counts among the machine's unanswered attempts.
    delay: Rare<Arc<()>>,
    is_admitted: bool,
    /// It holds a place under the fixed limit.
    has_place: bool,
    /// The attempts in flight when it was admitted, itself included. Zero if it is not measured.
    in_flight: u64,
}

impl Gate {
    pub(crate) fn new(shared: Arc<Shared>, scope: Option<Arc<str>>) -> Self {
        Self {
            limit: AtomicU64::new(UNLIMITED),
            delays_until: AtomicU64::new(0),
            last_sample: AtomicU64::new(0),
            traffic: Traffic::default(),
            machine: Mutex::new(Machine::default()),
            scope,
            shared,
        }
    }

    /// Whether the adaptive limit is holding attempts back.
    #[inline]
    pub(crate) fn is_engaged(&self) -> bool {
        self.limit.load(Ordering::Acquire) != UNLIMITED
    }

    #[inline]
    fn is_delaying(&self, now: Time) -> bool {
        now.0 < self.delays_until.load(Ordering::Relaxed)
    }

    /// The lower of the adaptive and the fixed limit.
    pub(crate) fn lowest_limit(&self) -> Option<usize> {
        let limit = self.limit.load(Ordering::Relaxed).min(self.shared.max_in_flight());
        (limit != UNLIMITED).then(|| to_usize(limit))
    }

    /// Lets go if the limit is no longer needed.
    pub(crate) fn refresh(&self) {
        if self.is_engaged() {
            self.update(self.machine.lock(), |_, _, _| None);
        }
    }

    /// Tells no listener, since the caller holds the lock of the map of scopes.
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_engaged() || self.machine.lock().is_calm(Time::now())
    }

    pub(crate) fn switch_off(&self) {
        self.update(self.machine.lock(), |machine, _, _| machine.let_go(LimitReason::SwitchedOff));
    }

    /// The turn of an attempt while the limit is engaged or about to be. Threads that ask together can
    /// each pass the limit by one, which is harmless.
    #[cold]
    fn ask(&self, permit: &mut Permit, attempt: &AttemptStart) -> Turn {
        let mut turn = Turn::Now;
        self.update(self.machine.lock(), |machine, Totals { in_flight, .. }, now| {
            let (route, time) = (attempt.route(), attempt.ends_at().since(attempt.now()));
            let (was_delayed, rejection) = (permit.delay.take().is_some(), Rejection::over_limit());
            let is_delaying = now < machine.delays_until();
            if (is_delaying || was_delayed) && machine.would_be_late(route, time, in_flight, now) {
                if !is_delaying {
                    turn = Turn::Never(rejection);
                    return machine.delay_ran_out(now);
                }
                *permit.delay = Some(machine.delayed.clone());
                turn = Turn::After(Duration::from_nanos(machine.span(ASK_EVERY)));
            } else if !machine.admit(route, time, permit.waiter.is_some(), in_flight, now) {
                turn = match was_delayed {
                    true => Turn::Never(rejection),
                    false => machine.waiting_room.turn(&mut permit.waiter, attempt, rejection),
                };
                // A call that has just been told to wait may be one that need not.
                if matches!(turn, Turn::After(_))
                    && machine.admit(route, time, true, in_flight, now)
                {
                    turn = Turn::Now;
                }
            }
            permit.in_flight = in_flight + 1;
            None
        });
        turn
    }

    /// Gives the attempts in flight, including the one that is chosen at `now`.
    #[cold]
    fn start_sample(&self, now: u64) -> u64 {
        self.last_sample.store(now, Ordering::Relaxed);
        self.traffic.totals().in_flight + 1
    }

    #[cold]
    fn count_rejection(&self) {
        self.shared.rejections.add();
        let (dependency, scope) = (self.shared.listeners.name(), self.scope.as_deref());
        tracing::debug!(dependency, scope, "attempt over the limit");
    }

    #[cold]
    fn measure(&self, in_flight: u64, end: &AttemptEnd, timed_out: bool) {
        let machine = if timed_out { Some(self.machine.lock()) } else { self.machine.try_lock() };
        // The switch is read under the lock, so that a late sample cannot undo `switch_off`.
        let Some(machine) = machine.filter(|_| self.shared.is_adaptive()) else { return };
        let sent = end.sent_at();
        let sample = Sample { sent, time_limit: end.ends_at().since(sent), in_flight };
        self.update(machine, |machine, totals, now| match timed_out {
            true => machine.timed_out(sample, end.route(), now),
            false => machine.succeeded(sample, end.route(), totals.in_flight, now),
        });
    }

    /// Brings the machine up to date and applies `change`, and announces what they did after giving up
    /// the lock.
    fn update(
        &self,
        mut machine: MutexGuard<'_, Machine>,
        change: impl FnOnce(&mut Machine, Totals, Time) -> Option<LimitReason>,
    ) {
        // Both are read under the lock, so that neither goes back unless the clock really does.
        let (totals, now) = (self.traffic.totals(), Time::now());
        let describe = |reason, machine: &Machine| LimitChange {
            reason,
            limit: machine.limit().map(to_usize),
            in_flight: to_usize(totals.in_flight),
            latency: Duration::from_nanos(machine.latency()),
            time_limit: Duration::from_nanos(machine.span(1.0)),
            throughput: machine.throughput(),
            scope: self.scope.clone(),
        };
        let first = machine.catch_up(totals, now).map(|reason| describe(reason, &machine));
        let second = change(&mut machine, totals, now).map(|reason| describe(reason, &machine));
        let limit = machine.limit().map_or(UNLIMITED, |limit| limit.min(UNLIMITED - 1));
        // Every attempt reads these, so they are not written while they stay the same.
        if limit != self.limit.load(Ordering::Relaxed) {
            self.limit.store(limit, Ordering::Release);
        }
        if machine.delays_until().0 != self.delays_until.load(Ordering::Relaxed) {
            self.delays_until.store(machine.delays_until().0, Ordering::Relaxed);
        }
        drop(machine);
        first.iter().chain(&second).for_each(|change| self.shared.announce(change));
    }

    #[inline]
    fn end(&self, permit: &Permit, succeeded: bool) {
        if permit.is_admitted {
            self.traffic.ended(succeeded);
        }
        if permit.has_place {
            self.shared.free_place();
        }
    }
}

impl Control for Gate {
    type Permit = Permit;

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<Permit, Rejection> {
        Ok(Permit::default())
    }

    #[inline(always)]
    fn turn(&self, permit: &mut Permit, attempt: &AttemptStart, _waker: &Waker) -> Turn {
        if permit.is_admitted {
            return Turn::Now;
        }
        let (mut turn, now) = (Turn::Now, attempt.now().0);
        if self.is_engaged() || self.is_delaying(attempt.now()) || permit.delay.is_some() {
            turn = self.ask(permit, attempt);
        } else if now.abs_diff(self.last_sample.load(Ordering::Relaxed)) >= MILLISECOND {
            permit.in_flight = self.start_sample(now);
        }
        let max = self.shared.max_in_flight();
        if turn == Turn::Now && max != UNLIMITED {
            permit.has_place = self.shared.take_place(max);
            if !permit.has_place {
                turn = Turn::Never(Rejection::over_limit());
            }
        }
        match turn {
            Turn::Now => {
                permit.is_admitted = true;
                permit.waiter.clear();
                permit.delay.clear();
                self.traffic.admitted();
            }
            Turn::Never(_) if !attempt.is_patient() => self.count_rejection(),
            _ => {}
        }
        turn
    }

    #[inline(always)]
    fn record(&self, permit: Permit, end: &AttemptEnd) {
        let succeeded = end.is_success() || end.health() == Health::Replayed;
        let timed_out = end.health() == Health::TimedOut;
        self.end(&permit, succeeded);
        // An error says nothing about the queue, and an attempt with no deadline cannot be late.
        if (timed_out || succeeded && permit.in_flight != 0) && end.ends_at() != Time::NEVER {
            self.measure(permit.in_flight, end, timed_out);
        }
    }

    /// The adaptive limit is about the wait for headers. A place under the fixed limit is kept for as long
    /// as the server is sending.
    #[inline]
    fn record_headers(&self, permit: Permit, end: &AttemptEnd) -> Option<AfterBody> {
        let keeps_place = permit.has_place && !Verdict::from(end.outcome()).has_short_body;
        let shared = keeps_place.then(|| self.shared.clone());
        self.record(Permit { has_place: permit.has_place && !keeps_place, ..permit }, end);
        shared.map(|shared| Box::new(move |_: &AttemptEnd| shared.free_place()) as AfterBody)
    }

    #[inline]
    fn release(&self, permit: Permit) {
        self.end(&permit, false);
    }

    #[inline]
    fn blocks_hedges(&self, _route: Route) -> bool {
        let may_be_delaying = self.delays_until.load(Ordering::Relaxed) != 0;
        self.is_engaged() || may_be_delaying && self.is_delaying(Time::now())
    }
}

pub(crate) fn to_usize(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

stormbreak_core::opaque_debug!(Gate);
