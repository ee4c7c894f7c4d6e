//! A timer that reuses tokio's `Sleep`s.
//!
//! Setting a `Sleep` touches state that all of a runtime's threads share, and nearly every call ends
//! long before its deadline. So a call leaves its `Sleep`, still set, to the next call on the same
//! thread. That call has a later deadline, and need not move the `Sleep` unless it fires.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use tokio::runtime::{self, Handle};
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep_until};

use super::Time;
use crate::rare::fill;

/// The most unused alarms that one thread keeps.
const MAX_SPARES: usize = 128;

thread_local! {
    static SPARES: RefCell<Vec<Alarm>> = const { RefCell::new(Vec::new()) };
}

/// A `Sleep` that wakes whichever task is using it.
#[derive(Debug)]
struct Alarm {
    bell: Arc<Bell>,
    /// A sleep works only in the runtime that it was made in.
    runtime: runtime::Id,
}

/// The part of an alarm that its `Sleep` wakes.
#[derive(Debug)]
struct Bell {
    user: AtomicWaker,
    /// `Time::NEVER` if it is not set.
    set_for: AtomicU64,
    /// It is dropped as soon as it fires, because it keeps its runtime's descriptors open. A runtime
    /// that shuts down fires every `Sleep`.
    sleep: Mutex<Option<Pin<Box<Sleep>>>>,
}

impl Bell {
    #[inline]
    fn set_for(&self) -> Time {
        Time(self.set_for.load(Ordering::Acquire))
    }

    fn sleep(&self) -> MutexGuard<'_, Option<Pin<Box<Sleep>>>> {
        self.sleep.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Both changes are made under the lock. If the bell read as unset any sooner, its user could set a
    /// new sleep in time to lose it, and would then wait for ever.
    fn unset(&self) {
        let mut slot = self.sleep();
        let sleep = slot.take();
        self.set_for.store(Time::NEVER.0, Ordering::Release);
        drop(slot);
        drop(sleep);
    }

    #[cold]
    fn set(self: &Arc<Self>, at: Time) -> Poll<()> {
        let Some(deadline) = at.instant() else { return Poll::Pending };
        self.unset();
        self.set_for.store(at.0, Ordering::Release);
        let (mut sleep, waker) = (Box::pin(sleep_until(deadline)), Waker::from(self.clone()));
        // An inner future that uses up tokio's cooperative budget must not keep the timer from firing.
        let poll = pin!(unconstrained(sleep.as_mut())).poll(&mut Context::from_waker(&waker));
        *self.sleep() = Some(sleep);
        // Another thread may have fired it before it was stored. That has woken the user too.
        if poll.is_ready() || self.set_for() == Time::NEVER {
            self.unset();
        }
        poll
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.unset();
        self.user.wake();
    }
}

impl Alarm {
    fn spare_or_new() -> Self {
        let runtime = Handle::current().id();
        match SPARES.try_with(|spares| spares.borrow_mut().pop()) {
            Ok(Some(spare)) if spare.runtime == runtime => spare,
            _ => Self::new(runtime),
        }
    }

    #[cold]
    fn new(runtime: runtime::Id) -> Self {
        let (user, sleep) = (AtomicWaker::new(), Mutex::new(None));
        Self { bell: Arc::new(Bell { user, set_for: Time::NEVER.0.into(), sleep }), runtime }
    }

    fn keep_as_spare(self) {
        // The task's waker would keep the task's memory alive, and wake it later.
        drop(self.bell.user.take());
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }
}

impl Drop for Alarm {
    /// The bell and its `Sleep` keep each other alive.
    fn drop(&mut self) {
        self.bell.unset();
    }
}

/// A timer that costs nothing until it is first polled, and can be pointed at a new time. It may wake
/// its task early.
#[derive(Debug, Default)]
pub struct Timer(ManuallyDrop<Option<Alarm>>);

impl Timer {
    /// Is ready once `at` has passed.
    #[inline]
    pub fn poll_until(&mut self, at: Time, cx: &mut Context<'_>) -> Poll<()> {
        if at == Time::NEVER {
            return Poll::Pending;
        }
        let Alarm { bell, .. } = match &mut *self.0 {
            Some(alarm) => alarm,
            none => fill(none, Alarm::spare_or_new()),
        };
        // The task registers first, so that the alarm cannot fire unnoticed in between.
        bell.user.register(cx.waker());
        if bell.set_for() <= at { Poll::Pending } else { bell.set(at) }
    }

    /// Stops the timer, and keeps its sleep for another timer on this thread.
    #[inline]
    pub fn recycle(&mut self) {
        if let Some(alarm) = self.0.take() {
            alarm.keep_as_spare();
        }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        self.recycle();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn timer_that_is_set_while_its_last_sleep_fires_on_another_thread_still_fires() {
        let alarm = Alarm::spare_or_new();
        let (bell, at) = (alarm.bell.clone(), Time::now().plus(1_000_000_000));
        thread::scope(|scope| {
            // The firing thread gets as far as the lock, while this one does what `set` does.
            let mut sleep = bell.sleep();
            scope.spawn(|| bell.clone().wake());
            thread::sleep(Duration::from_millis(50));
            bell.set_for.store(at.0, Ordering::Release);
            *sleep = Some(Box::pin(sleep_until(at.instant().unwrap())));
        });
        let mut timer = Timer(ManuallyDrop::new(Some(alarm)));
        let fired = std::future::poll_fn(|cx| timer.poll_until(at, cx));
        tokio::time::timeout(Duration::from_secs(2), fired).await.unwrap();
    }
}
