//! The part of the context that reaches every call made inside.

use super::current::Frame;
use super::scoped::Scoped;
use crate::Priority;
use crate::time::Time;

/// What a call inherits from the work that makes it, whichever dependency the call goes to.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// When the caller stops waiting.
    pub deadline: Time,
    /// The retry number of the inbound request that this work is for, or 0 for an original request.
    pub caller_attempt: u32,
    /// An enclosing retry loop is able to retry, so no loop inside it may.
    pub loop_above_retries: bool,
    /// The priority of the inbound request.
    pub priority: Priority,
    /// The cohort of the user's request, from 0 to 127, once a shedding layer has drawn one.
    pub cohort: Option<u8>,
}

impl Inherited {
    /// What work outside any call inherits.
    pub const NOTHING: Self = Self {
        deadline: Time::NEVER,
        caller_attempt: 0,
        loop_above_retries: false,
        priority: Priority::Normal,
        cohort: None,
    };

    /// What a call that starts here would inherit.
    #[inline]
    pub fn current() -> Self {
        Frame::current().inherited
    }

    /// Whether retrying is the job of another hop or of an enclosing loop.
    #[inline]
    pub fn forbids_retries(&self) -> bool {
        self.caller_attempt > 0 || self.loop_above_retries
    }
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
    fn apply(self, inherited: &mut Inherited) {
        match self {
            Self::Deadline(deadline) => inherited.deadline = inherited.deadline.min(deadline),
            Self::Priority(priority) => inherited.priority = priority,
            Self::Cohort(cohort) => inherited.cohort = Some(cohort),
        }
    }

    /// Runs `future` in the surrounding context, with this change.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped::adjusted(future, self)
    }

    /// Runs `work` in the surrounding context, with this change.
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        let (outer, mut inner) = (Frame::current(), Inherited::current());
        self.apply(&mut inner);
        let keeps_deadline = inner.deadline == outer.inherited.deadline;
        crate::set_context! {
            deadline: inner.deadline,
            deadline_has_timer: outer.stack.deadline_has_timer && keeps_deadline,
            priority: inner.priority,
            cohort: inner.cohort,
        }
        work()
    }
}
