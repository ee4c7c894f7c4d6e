//! The pause as a [`Control`], which is how the layer and the `Dependency` preset use it.

use std::time::Duration;

use stormbreak_core::Rejection;
use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::Time;
use stormbreak_core::internal::sync::{AtomicU64, Mutex, Ordering};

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
    type Permit = ();

    #[inline(always)]
    fn admit(&self, attempt: &AttemptStart) -> Result<(), Rejection> {
        if self.idle_at.load(Ordering::Relaxed) == IDLE {
            return Ok(());
        }
        let (now, call_ends) = (attempt.limit.started, attempt.call_ends);
        self.update(now, move |machine| machine.admit(now, call_ends))
    }

    #[inline]
    fn record(&self, (): (), end: &AttemptEnd) {
        if end.verdict.hint > 0 && end.verdict.rate_limit.is_set() {
            self.pause(end.verdict.hint);
        }
    }

    fn still_admits(&self, (): &()) -> bool {
        self.remaining() == 0
    }

    #[inline]
    fn blocks_hedges(&self) -> bool {
        self.is_holding_calls()
    }
}
