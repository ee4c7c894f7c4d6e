//! A timer that reuses tokio's `Sleep`s.
//!
//! Setting a `Sleep` touches state that all of a runtime's threads share, and nearly every call ends
//! long before its deadline. So a call leaves its `Sleep`, still set, to the next call on the same
//! thread. That call has a later deadline, and need not move the `Sleep` unless it fires.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use atomic_waker::AtomicWaker;
use tokio::runtime::{self, Handle};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Time;

/// The most unused alarms that one thread keeps.
const MAX_SPARES: usize = 128;

thread_local! {
    static SPARES: RefCell<Vec<Pin<Box<Alarm>>>> = const { RefCell::new(Vec::new()) };
}

/// A `Sleep` that wakes whichever task is using it.
#[pin_project::pin_project]
#[derive(Debug)]
struct Alarm {
    #[pin]
    sleep: Sleep,
    set_for: Time,
    /// A sleep works only in the runtime that it was made in.
    runtime: runtime::Id,
    user: Arc<User>,
}

/// The task that is using an alarm, if one is.
#[derive(Debug, Default)]
struct User(AtomicWaker);

impl Wake for User {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

impl Alarm {
    fn new(deadline: Instant, set_for: Time) -> Pin<Box<Self>> {
        let (sleep, runtime) = (sleep_until(deadline), Handle::current().id());
        Box::pin(Self { sleep, set_for, runtime, user: Arc::default() })
    }

    fn spare() -> Option<Pin<Box<Self>>> {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok()??;
        (spare.runtime == Handle::current().id()).then_some(spare)
    }

    fn keep_as_spare(self: Pin<Box<Self>>) {
        // The task's waker would keep the task's memory alive, and wake it later.
        drop(self.user.0.take());
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }
}

/// A timer that costs nothing until it is first polled, and can be pointed at a new time. It may wake
/// its task early.
#[derive(Debug, Default)]
pub struct Timer(ManuallyDrop<Option<Pin<Box<Alarm>>>>);

impl Timer {
    /// Is ready once `at` has passed.
    pub fn poll_until(&mut self, at: Time, cx: &mut Context<'_>) -> Poll<()> {
        if at == Time::NEVER {
            return Poll::Pending;
        }
        if self.0.is_none() {
            *self.0 = Alarm::spare();
        }
        if let Some(alarm) = self.0.as_ref().filter(|alarm| alarm.set_for <= at) {
            // The task registers first, so that the alarm cannot fire unnoticed in between.
            alarm.user.0.register(cx.waker());
            if !alarm.sleep.is_elapsed() {
                return Poll::Pending;
            }
        }
        self.set_and_poll(at, cx)
    }

    #[cold]
    fn set_and_poll(&mut self, at: Time, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = at.instant() else { return Poll::Pending };
        let mut alarm = self.0.get_or_insert_with(|| Alarm::new(deadline, at)).as_mut().project();
        if std::mem::replace(alarm.set_for, at) != at {
            alarm.sleep.as_mut().reset(deadline);
        }
        alarm.user.0.register(cx.waker());
        // An inner future that uses up tokio's cooperative budget must not keep the timer from firing.
        let waker = Waker::from(alarm.user.clone());
        pin!(unconstrained(alarm.sleep)).poll(&mut Context::from_waker(&waker))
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
