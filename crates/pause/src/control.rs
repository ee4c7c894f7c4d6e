//! The pause and the pacing as a [`Control`], which is how the layers and a `Dependency` use them.

use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control, Time, Turn};
use stormbreak_core::internal::sync::{AtomicU64, Mutex, Ordering};
use stormbreak_core::internal::{Jitter, Line, Place, TIMER_TICK};
use stormbreak_core::{Rejection, Route};

use crate::builder::Settings;
use crate::machine::{Answer, Charge, Machine, Need};

/// What a scope has learned may be forgotten after this long without a call.
const IDLE_AFTER: u64 = 60_000_000_000;

/// One pause, with or without pacing, shared between threads.
#[derive(Debug)]
pub struct PauseControl {
    settings: Settings,
    /// 1 or 0: a copy of [`Machine::is_open`], so that an attempt can be sent without taking the lock.
    is_open: AtomicU64,
    last_asked: AtomicU64,
    line: Line,
    machine: Mutex<Machine>,
}

/// The state of an attempt that waits, or that has been charged.
#[derive(Debug)]
pub struct Claim(Stage);

#[derive(Debug)]
enum Stage {
    Waiting { place: Place, need: Need, arrived: Time },
    Charged(Charge),
}

impl PauseControl {
    pub(crate) fn new(settings: Settings, jitter: Jitter) -> Self {
        Self {
            settings,
            is_open: AtomicU64::new((!settings.paces).into()),
            last_asked: AtomicU64::new(0),
            line: Line::default(),
            machine: Mutex::new(Machine::new(settings, jitter)),
        }
    }

    /// The nanoseconds that the pause has left, or 0 if there is none.
    pub(crate) fn remaining(&self) -> u64 {
        self.machine.lock().remaining(Time::now())
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed) != 0
    }

    /// Whether an attempt that asked now would have to wait.
    fn is_holding_calls(&self) -> bool {
        !self.is_open()
            && (self.line.count() > 0 || Time::now() < self.machine.lock().within_quota_at())
    }

    pub(crate) fn is_forgettable(&self) -> bool {
        let idle_for = Time::now().since(Time(self.last_asked.load(Ordering::Relaxed)));
        !self.is_holding_calls() && (idle_for >= IDLE_AFTER || !self.machine.lock().has_learned())
    }

    pub(crate) fn correct(&self, estimated: u32, actual: u32) {
        self.machine.lock().correct(estimated, actual, Time::now());
        self.line.wake_first();
    }

    fn update<R>(&self, now: Time, change: impl FnOnce(&mut Machine) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine);
        self.is_open.store(machine.is_open().into(), Ordering::Relaxed);
        self.last_asked.store(now.0, Ordering::Relaxed);
        result
    }

    /// With pacing, a call that has no retry loop above it waits too.
    fn waits_until(&self, attempt: &AttemptStart) -> Time {
        match attempt.may_wait_until() {
            until if until > attempt.now() => until,
            _ if self.settings.paces && !attempt.is_retry() => attempt.ends_at(),
            until => until,
        }
    }

    #[cold]
    fn ask(&self, claim: &mut Option<Box<Claim>>, attempt: &AttemptStart, waker: &Waker) -> Turn {
        let (now, until) = (attempt.now(), self.waits_until(attempt));
        // A pause has begun while the attempt was waiting for the client.
        if matches!(claim.as_deref(), Some(Claim(Stage::Charged(_)))) && self.remaining() > 0 {
            self.release(claim.take());
        }
        if claim.is_none() {
            let stage = self.update(now, |machine| {
                match machine.arrive(attempt, until, self.line.count() as u64) {
                    Answer::Sent(charge) => Ok(Stage::Charged(charge)),
                    Answer::Waits(need) => {
                        Ok(Stage::Waiting { place: self.line.join(now), need, arrived: now })
                    }
                    Answer::Refused(wait) => Err(wait),
                }
            });
            match stage {
                Ok(stage) => *claim = Some(Box::new(Claim(stage))),
                Err(wait) => return refusal(wait),
            }
        }
        let Some(Claim(Stage::Waiting { place, need, arrived })) = claim.as_deref() else {
            return Turn::Now;
        };
        let quota_at = self.machine.lock().within_quota_at();
        if quota_at.plus(TIMER_TICK) >= until && quota_at > now {
            return refusal(quota_at.since(now));
        }
        let mut charged = None;
        let turn = place.turn(waker, now, || {
            match self.update(now, |machine| machine.answer_first(*need, (*arrived, until), now)) {
                Answer::Sent(charge) => {
                    charged = Some(charge);
                    Turn::Now
                }
                Answer::Waits(free_at) => Turn::After(Duration::from_nanos(free_at.since(now))),
                Answer::Refused(wait) => refusal(wait),
            }
        });
        if let Some(charge) = charged {
            *claim = Some(Box::new(Claim(Stage::Charged(charge))));
        }
        turn
    }

    #[cold]
    fn learn(&self, claim: Option<Box<Claim>>, end: &AttemptEnd) {
        let charge = match claim.as_deref() {
            Some(Claim(Stage::Charged(charge))) => Some(*charge),
            _ => None,
        };
        let now = Time::now();
        let (before, after) = self.update(now, |machine| {
            let before = machine.remaining(now);
            machine.record(charge, end, now);
            (before, machine.remaining(now))
        });
        self.line.wake_first();
        if before == 0 && after > 0 {
            let length = Duration::from_nanos(after);
            tracing::info!(?length, "the dependency reported a rate limit; pausing calls to it");
        }
    }

    #[cold]
    fn give_back(&self, Claim(stage): Claim) {
        match stage {
            Stage::Waiting { need, .. } => self.machine.lock().leave(need),
            Stage::Charged(charge) => {
                self.machine.lock().unsend(charge, Time::now());
                self.line.wake_first();
            }
        }
    }
}

fn refusal(wait: u64) -> Turn {
    Turn::Never(Rejection::paused().with_retry_after(Duration::from_nanos(wait)))
}

impl Control for PauseControl {
    type Permit = Option<Box<Claim>>;

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<Self::Permit, Rejection> {
        Ok(None)
    }

    #[inline]
    fn turn(&self, claim: &mut Self::Permit, attempt: &AttemptStart, waker: &Waker) -> Turn {
        if claim.is_none() && self.is_open() {
            return Turn::Now;
        }
        self.ask(claim, attempt, waker)
    }

    #[inline]
    fn record(&self, claim: Self::Permit, end: &AttemptEnd) {
        if end.rate_limited_for().is_some() || self.settings.paces && end.quota().is_some() {
            self.learn(claim, end);
        }
    }

    #[inline]
    fn release(&self, claim: Self::Permit) {
        if let Some(claim) = claim {
            self.give_back(*claim);
        }
    }

    fn blocks_hedges(&self, _route: Route) -> bool {
        self.is_holding_calls()
    }
}
