//! Running a future in a context that the user has chosen.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::frame::{Frame, OwnFrame};
use super::heard::InnerCalls;
use super::inherited::Inherited;
use crate::Priority;
use crate::time::Time;

/// A future that runs in a context of its own. See the [module](super).
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless polled"]
pub struct Scoped<F> {
    /// `None` once it is done.
    #[pin]
    future: Option<F>,
    scope: Scope,
}

enum Scope {
    Replace(OwnFrame),
    Adjust(Adjustment),
}

impl<F> Scoped<F> {
    pub(super) fn new(future: F, frame: Frame) -> Self {
        Self { future: Some(future), scope: Scope::Replace(frame.into()) }
    }
}

impl Scope {
    fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        match self {
            Self::Replace(frame) => replace(frame, work),
            Self::Adjust(adjustment) => adjustment.enter(work),
        }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        this.scope.enter(|| {
            let poll = this.future.as_mut().as_pin_mut().expect("polled after completion").poll(cx);
            if poll.is_ready() {
                this.future.set(None);
            }
            poll
        })
    }
}

#[pinned_drop]
impl<F> PinnedDrop for Scoped<F> {
    /// A call that is dropped says how it ended, which must not get past this scope either.
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.future.is_some() {
            this.scope.enter(|| this.future.set(None));
        }
    }
}

/// Runs `work` with `frame` in place of the surrounding context. The surrounding code learns only how
/// the calls inside ended.
pub(super) fn replace<R>(frame: &mut OwnFrame, work: impl FnOnce() -> R) -> R {
    let result = frame.enter(work);
    let heard = mem::replace(&mut frame.heard.inner_calls, InnerCalls::NOTHING);
    let endings = InnerCalls { already_retried: false, ..heard };
    Frame::with_current(|above| above.heard.inner_calls.merge(endings));
    result
}

/// One change to what calls inherit.
#[derive(Clone, Copy, Debug)]
pub enum Adjustment {
    /// Ends at this time, unless the deadline is earlier.
    Deadline(Time),
    /// Has this priority.
    Priority(Priority),
    /// Belongs to this cohort.
    Cohort(u8),
}

impl Adjustment {
    /// Runs `future` in the surrounding context, with this change.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped { future: Some(future), scope: Scope::Adjust(self) }
    }

    /// Runs `work` in the surrounding context, with this change.
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        Frame::ensure(|| self.enter_current(work))
    }

    fn enter_current<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Inherited, Time);

        impl Drop for Restore {
            fn drop(&mut self) {
                Frame::with_current(|it| (it.inherited, it.stack.call_ends) = (self.0, self.1));
            }
        }

        let _also_in_a_panic = Frame::with_current(|Frame { inherited, stack, .. }| {
            let restore = Restore(*inherited, stack.call_ends);
            match self {
                Self::Deadline(deadline) => {
                    inherited.deadline = inherited.deadline.min(deadline);
                    stack.call_ends = stack.call_ends.min(deadline);
                }
                Self::Priority(priority) => inherited.priority = priority,
                Self::Cohort(cohort) => inherited.cohort = Some(cohort),
            }
            restore
        });
        work()
    }
}

crate::opaque_debug!(Scoped<F>);
