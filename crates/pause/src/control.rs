//! The pause as a [`Control`], which is how the layer and the `Dependency` preset use it.

use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control, Time, Turn};
use stormbreak_core::internal::sync::{AtomicU64, Mutex, Ordering};
use stormbreak_core::internal::{TIMER_TICK, nanos};
use stormbreak_core::{Rejection, Route};

use crate::machine::Machine;

const IDLE: u64 = 0;

/// One pause, shared between threads.
#[derive(Debug)]
pub struct PauseControl {
    /// A copy of [`Machine::idle_at`], or [`IDLE`], so that calls take no lock while there is no
    /// pause. It is written only under the lock.
    idle_at: AtomicU64,
    machine: Mutex<Machine>,
}

impl PauseControl {
    pub(crate) fn new(machine: Machine) -> Self {
        Self { idle_at: AtomicU64::new(IDLE), machine: Mutex::new(machine) }
    }

    /// The nanoseconds that the pause has left, or 0 if there is none.
    pub(crate) fn remaining(&self) -> u64 {
        if self.is_holding_calls() { self.machine.lock().remaining(Time::now()) } else { 0 }
    }

    /// Whether there is a pause, or calls that waited for one are still being released.
    #[inline]
    pub(crate) fn is_holding_calls(&self) -> bool {
        let idle_at = self.idle_at.load(Ordering::Relaxed);
        idle_at != IDLE && Time::now() < Time(idle_at)
    }

    #[cold]
    fn update<R>(&self, now: Time, change: impl FnOnce(&mut Machine) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine);
        self.idle_at.store(machine.idle_at(now).map_or(IDLE, |at| at.0), Ordering::Relaxed);
        result
    }

    #[cold]
    fn pause(&self, hint: u64) {
        let now = Time::now();
        let (before, after) = self.update(now, |machine| {
            let before = machine.remaining(now);
            machine.pause(now, hint);
            (before, machine.remaining(now))
        });
        if before == 0 {
            let length = Duration::from_nanos(after);
            tracing::info!(?length, "the dependency reported a rate limit; pausing calls to it");
        }
    }
}

impl Control for PauseControl {
    /// When a waiting attempt is to be released.
    type Permit = Option<Time>;

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<Option<Time>, Rejection> {
        Ok(None)
    }

    /// A call that arrives after the pause has ended is sent at once, even while others are still being
    /// released. Holding it back would only add to the number of calls that have to be released.
    fn turn(&self, release_at: &mut Option<Time>, attempt: &AttemptStart, _waker: &Waker) -> Turn {
        let now = attempt.now();
        let until = |at: Time| Turn::After(Duration::from_nanos(at.since(now)));
        match *release_at {
            None if self.idle_at.load(Ordering::Relaxed) == IDLE => return Turn::Now,
            Some(at) if now < at => return until(at),
            _ => {}
        }
        self.update(now, |machine| {
            let remaining = machine.remaining(now);
            if remaining == 0 {
                release_at.take().inspect(|_| machine.leave());
                return Turn::Now;
            }
            let slack = attempt.may_wait_until().since(now.plus(remaining).plus(TIMER_TICK));
            match machine.wait(slack, release_at.is_some()) {
                Some(at) => until(*release_at.insert(at)),
                None => Turn::Never(
                    Rejection::paused().with_retry_after(Duration::from_nanos(remaining)),
                ),
            }
        })
    }

    #[inline]
    fn record(&self, permit: Option<Time>, end: &AttemptEnd) {
        self.release(permit);
        if let Some(hint) = end.rate_limited_for().filter(|hint| !hint.is_zero()) {
            self.pause(nanos(hint));
        }
    }

    #[inline]
    fn release(&self, release_at: Option<Time>) {
        if release_at.is_some() {
            self.machine.lock().leave();
        }
    }

    fn blocks_hedges(&self, _route: Route) -> bool {
        self.is_holding_calls()
    }
}
