//! A [`Machine`] that threads share.
//!
//! While the limit is not engaged, an attempt only adds to two striped counters. One attempt each
//! millisecond is also measured, and if it succeeds quickly even that one takes no lock. Any other
//! measured success tries the machine's lock, and its sample is dropped if another thread holds it.

use std::sync::Arc;
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::sync::{AtomicU64, Mutex, MutexGuard, Ordering};
use stormbreak_core::internal::{Health, Tally, Time, nanos};
use stormbreak_core::{Rejection, Route};

use crate::machine::window::{Sample, Totals};
use crate::machine::{Machine, QUICK, Transition};
use crate::shared::{Shared, UNLIMITED};
use crate::{LimitChange, LimitReason};

/// The nanoseconds between measured attempts, while the limit is not engaged.
const SAMPLE_INTERVAL: u64 = 1_000_000;

// The counters in `Gate::attempts`.
const STARTED: usize = 0;
const SUCCEEDED: usize = 1;

/// The limit of one scope.
pub struct Gate {
    // These five are copies of the machine's state, written under its lock.
    limit: AtomicU64,
    probe_gap: AtomicU64,
    time_limit: AtomicU64,
    idle_at: AtomicU64,
    /// 1 or 0.
    is_calm: AtomicU64,

    /// What the settings allowed the last measured attempt. An attempt timeout in a layer below is
    /// not known when an attempt is admitted, only when it ends.
    allowed: AtomicU64,
    next_sample: AtomicU64,
    /// When an attempt was last admitted while the limit was engaged.
    last_admitted: AtomicU64,
    attempts: Tally<2>,
    ended_otherwise: AtomicU64,
    /// Rejections by the adaptive limit.
    rejections: AtomicU64,

    machine: Mutex<Machine>,
    /// The machine's time zero.
    origin: Time,
    scope: Option<Arc<str>>,
    pub(crate) shared: Arc<Shared>,
}

/// An admitted attempt's claim on the limit.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// Latency is measured from here, because a wait for the client to become ready is a queue too.
    admitted: Time,
    /// The attempts in flight at that time, this one included. Zero if it is not measured.
    in_flight: u32,
    place: Place,
}

/// Whether an attempt holds a place under the fixed limit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)] // Leaves no padding in a `Permit`, which is copied for every attempt.
enum Place {
    NotNeeded,
    Taken,
}

impl Gate {
    pub(crate) fn new(shared: Arc<Shared>, scope: Option<Arc<str>>) -> Self {
        Self {
            limit: AtomicU64::new(UNLIMITED),
            probe_gap: AtomicU64::new(0),
            time_limit: AtomicU64::new(0),
            idle_at: AtomicU64::new(0),
            is_calm: AtomicU64::new(0),
            allowed: AtomicU64::new(UNLIMITED),
            next_sample: AtomicU64::new(0),
            last_admitted: AtomicU64::new(0),
            attempts: Tally::default(),
            ended_otherwise: AtomicU64::new(0),
            rejections: AtomicU64::new(0),
            machine: Mutex::new(Machine::default()),
            origin: Time::now(),
            scope,
            shared,
        }
    }

    /// Whether the adaptive limit is holding attempts back.
    #[inline]
    pub fn is_engaged(&self) -> bool {
        self.limit.load(Ordering::Acquire) != UNLIMITED
    }

    /// The lower of the adaptive and the fixed limit.
    pub(crate) fn lowest_limit(&self) -> Option<usize> {
        let limit = self.limit.load(Ordering::Relaxed).min(self.shared.max_in_flight());
        (limit != UNLIMITED).then(|| to_usize(limit))
    }

    pub(crate) fn totals(&self) -> Totals {
        let successes = self.attempts.sum_of(SUCCEEDED);
        let ended = successes + self.ended_otherwise.load(Ordering::Relaxed);
        Totals {
            // An attempt's end can become visible here before its start.
            in_flight: self.attempts.sum_of(STARTED).saturating_sub(ended),
            successes,
            rejections: self.rejections.load(Ordering::Relaxed),
        }
    }

    /// Lets go if the evidence is out of date. An attempt does the same before it is judged.
    pub(crate) fn refresh(&self, now: Time) {
        if self.is_engaged() && now.0 >= self.idle_at.load(Ordering::Relaxed) {
            let (now, in_flight) = (self.seconds(now), self.totals().in_flight);
            self.update(self.machine.lock(), |machine| machine.forget_if_idle(now, in_flight));
        }
    }

    pub(crate) fn is_idle(&self, now: Time) -> bool {
        !self.is_engaged() || now.0 >= self.idle_at.load(Ordering::Relaxed)
    }

    pub(crate) fn switch_off(&self) {
        self.update(self.machine.lock(), |machine| {
            machine.let_go(LimitReason::SwitchedOff, 0.0, 0.0)
        });
    }

    /// Applies the adaptive limit, if it is engaged, and decides whether to measure the attempt.
    /// Returns the value for [`Permit::in_flight`], or `None` to reject.
    #[cold]
    fn admit_adaptive(&self, attempt: &AttemptStart) -> Option<u32> {
        let now = attempt.now();
        self.refresh(now);
        let limit = self.limit.load(Ordering::Acquire);
        if limit == UNLIMITED {
            let next = now.plus(SAMPLE_INTERVAL).0;
            if self.next_sample.fetch_max(next, Ordering::Relaxed) > now.0 {
                return Some(0);
            }
        }
        // Threads that read this count together can each pass the limit by one, which is harmless.
        let in_flight = self.totals().in_flight;
        if limit != UNLIMITED && !self.has_room(attempt, in_flight, limit) {
            self.rejections.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        Some(u32::try_from(in_flight + 1).unwrap_or(u32::MAX))
    }

    fn has_room(&self, attempt: &AttemptStart, in_flight: u64, limit: u64) -> bool {
        let now = attempt.now();
        // Retries leave the last quarter of the places to first attempts.
        let places = if attempt.is_retry() { limit - limit.div_ceil(4) } else { limit };
        let time = attempt.ends_at().since(now).min(self.allowed.load(Ordering::Relaxed));
        // The limit was set by callers who wait far less long, and says nothing about this one.
        let can_wait = time / 2 > self.time_limit.load(Ordering::Relaxed);
        if in_flight < places || can_wait {
            self.last_admitted.store(now.0, Ordering::Relaxed);
            return true;
        }
        let gap = self.probe_gap.load(Ordering::Relaxed);
        let take_probe = |last| (now.since(Time(last)) >= gap).then_some(now.0);
        !attempt.is_retry()
            && (self.last_admitted)
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_probe)
                .is_ok()
    }

    #[cold]
    fn count_rejection(&self) {
        self.shared.rejections.add();
        let (dependency, scope) = (self.shared.listeners.name(), self.scope.as_deref());
        tracing::debug!(dependency, scope, "attempt over the limit");
    }

    #[inline]
    fn reject(&self) -> Rejection {
        self.count_rejection();
        Rejection::over_limit()
    }

    #[cold]
    fn measure(&self, admitted: Time, in_flight: u32, ends: Time, allowed: u64, timed_out: bool) {
        let (now, time_limit) = (Time::now(), ends.since(admitted));
        let is_quick = !timed_out && now.since(admitted) < time_limit / QUICK;
        if is_quick && self.is_calm.load(Ordering::Relaxed) != 0 {
            return;
        }
        let machine = if timed_out { Some(self.machine.lock()) } else { self.machine.try_lock() };
        // The switch is read under the lock, so that a late sample cannot undo `switch_off`.
        let Some(machine) = machine.filter(|_| self.shared.is_adaptive()) else { return };
        self.allowed.store(allowed, Ordering::Relaxed);
        let sample = Sample {
            sent: self.seconds(admitted),
            ended: self.seconds(now),
            time_limit: Duration::from_nanos(time_limit).as_secs_f64(),
            in_flight: in_flight.into(),
            timed_out,
        };
        self.update(machine, |machine| machine.observe(&sample, self.totals()));
    }

    /// Applies `change`, publishes the result, and announces it after giving up the lock.
    fn update(
        &self,
        mut machine: MutexGuard<'_, Machine>,
        change: impl FnOnce(&mut Machine) -> Option<Transition>,
    ) {
        let transition = change(&mut machine);
        let allowance = machine.allowance();
        if let Some(allowance) = allowance {
            self.probe_gap.store(to_nanos(allowance.probe_gap), Ordering::Relaxed);
            self.time_limit.store(to_nanos(allowance.time_limit), Ordering::Relaxed);
            self.idle_at.store(self.origin.plus(to_nanos(machine.idle_at())).0, Ordering::Relaxed);
        }
        self.is_calm.store(machine.is_calm().into(), Ordering::Relaxed);
        let limit = allowance.map(|allowance| (allowance.limit as u64).min(UNLIMITED - 1));
        self.limit.store(limit.unwrap_or(UNLIMITED), Ordering::Release);
        drop(machine);

        if let Some(Transition { reason, latency, throughput, time_limit }) = transition {
            self.shared.announce(&LimitChange {
                reason,
                limit: limit.map(to_usize),
                in_flight: to_usize(self.totals().in_flight),
                latency: Duration::from_nanos(to_nanos(latency)),
                time_limit: Duration::from_nanos(to_nanos(time_limit)),
                throughput: throughput.round() as u64,
                scope: self.scope.clone(),
            });
        }
    }

    fn seconds(&self, time: Time) -> f64 {
        // Another runtime's paused clock can be behind the origin.
        time.0.wrapping_sub(self.origin.0).cast_signed() as f64 / 1e9
    }

    #[inline]
    fn end(&self, permit: Permit, succeeded: bool) {
        if succeeded {
            self.attempts.add_to(SUCCEEDED);
        } else {
            self.ended_otherwise.fetch_add(1, Ordering::Relaxed);
        }
        if permit.place == Place::Taken {
            self.shared.free_place();
        }
    }
}

impl Control for Gate {
    type Permit = Permit;

    #[inline]
    fn admit(&self, attempt: &AttemptStart) -> Result<Permit, Rejection> {
        let admitted = attempt.now();
        let needs_a_look =
            self.is_engaged() || admitted.0 >= self.next_sample.load(Ordering::Relaxed);
        let in_flight = match needs_a_look && self.shared.is_adaptive() {
            true => self.admit_adaptive(&{ *attempt }).ok_or_else(|| self.reject())?,
            false => 0,
        };
        let max = self.shared.max_in_flight();
        let place = if max == UNLIMITED { Place::NotNeeded } else { Place::Taken };
        if place == Place::Taken && !self.shared.take_place(max) {
            return Err(self.reject());
        }
        self.attempts.add_to(STARTED);
        Ok(Permit { admitted, in_flight, place })
    }

    #[inline]
    fn record(&self, permit: Permit, end: &AttemptEnd) {
        let health = end.health();
        let succeeded = end.is_success() || health == Health::Replayed;
        self.end(permit, succeeded);
        // An error says nothing about the queue, however long it took.
        if permit.in_flight != 0 && (succeeded || health == Health::TimedOut) {
            self.measure(
                permit.admitted,
                permit.in_flight,
                end.ends_at(),
                nanos(end.allowed()),
                !succeeded,
            );
        }
    }

    #[inline]
    fn release(&self, permit: Permit) {
        self.end(permit, false);
    }

    #[inline]
    fn blocks_hedges(&self, _route: Route) -> bool {
        self.is_engaged()
    }
}

fn to_nanos(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}

pub(crate) fn to_usize(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

stormbreak_core::opaque_debug!(Gate);
