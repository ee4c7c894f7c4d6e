use std::time::Duration;

use crate::context::frame::Frame;
use crate::context::stack::{BudgetLink, Stack};
use crate::context::terms::Terms;
use crate::time::Time;
use crate::{Cause, Priority, Route, Tried};

/// An attempt that asks to be sent.
#[derive(Clone, Copy, Debug)]
pub struct AttemptStart<'a> {
    frame: &'a Frame,
}

impl<'a> AttemptStart<'a> {
    /// The attempt that owns `frame`.
    #[doc(hidden)]
    #[inline]
    pub fn new(frame: &'a Frame) -> Self {
        Self { frame }
    }

    /// The present time. This does not read the clock again.
    #[inline]
    pub fn now(&self) -> Time {
        self.frame.limit.started
    }

    /// When the attempt's time would run out if it were sent now.
    #[inline]
    pub fn ends_at(&self) -> Time {
        self.frame.limit.expected_end()
    }

    /// The time that the attempt would have if it were sent now, if that is limited.
    pub fn remaining(&self) -> Option<Duration> {
        self.ends_at().left(self.frame.limit.started)
    }

    /// The time that the dependency's own settings allow an attempt. A caller can leave it less.
    #[inline]
    pub fn allowed(&self) -> Duration {
        Duration::from_nanos(self.frame.limit.allowed)
    }

    /// Until when the caller is prepared to wait. Below a `Dependency` or a `JitterBackoffLayer` this is
    /// the call's deadline. Anywhere else it is the present.
    #[inline]
    pub fn may_wait_until(&self) -> Time {
        if self.frame.terms.may_wait { self.frame.stack.call_ends } else { self.now() }
    }

    /// Whether a control has already made this attempt wait.
    #[inline]
    pub fn has_waited(&self) -> bool {
        self.frame.heard.inner_calls.waited
    }

    /// What the call has said that the attempt costs, with [`Overrides::cost`](crate::Overrides::cost).
    #[inline]
    pub fn cost(&self) -> u32 {
        self.frame.stack.cost
    }

    /// Whether the attempt is first in a `Dependency`'s line of patient calls. If the breaker or the
    /// limit refuses it, it asks again. This is false for the layers below that dependency.
    #[inline]
    pub fn is_patient(&self) -> bool {
        self.frame.terms.patient_since.is_some()
    }

    /// When the call was made, if it [is patient](Self::is_patient).
    #[inline]
    pub fn patient_since(&self) -> Option<Time> {
        self.frame.terms.patient_since
    }

    /// Whether this is a patient call's retry, which the budget has yet to grant.
    pub fn awaits_budget(&self) -> bool {
        self.frame.terms.awaits_budget
    }

    /// Calls `ask` with this attempt as a patient one, whose refusal does not count since it asks again.
    pub fn as_patient<R>(&self, ask: impl FnOnce(&AttemptStart) -> R) -> R {
        let &Frame { inherited, ref stack, terms, limit, .. } = self.frame;
        let stack = Stack { budget: BudgetLink::None, observer: None, ..*stack };
        let terms = Terms { patient_since: Some(self.now()), ..terms };
        ask(&AttemptStart::new(&Frame { inherited, stack, terms, limit, ..Frame::EMPTY }))
    }

    /// The kind of request. It is the default route unless a retry loop above has read the request.
    #[inline]
    pub fn route(&self) -> Route {
        self.frame.stack.route
    }

    /// How many attempts the call has sent before this one.
    #[inline]
    pub fn earlier_attempts(&self) -> u32 {
        if self.frame.stack.under_loop { self.frame.stack.attempt } else { 0 }
    }

    /// Whether the call has sent an attempt before, so that this one is a retry or a hedge.
    #[inline]
    pub fn is_retry(&self) -> bool {
        self.earlier_attempts() > 0
    }

    /// What went wrong with the call's latest attempt that has ended, if one has.
    pub fn last_cause(&self) -> Option<Cause> {
        self.frame.stack.last_cause
    }

    /// The replicas that the call has tried. An attempt that never left counts here, although it is
    /// not among the [`earlier_attempts`](Self::earlier_attempts).
    pub fn tried(&self) -> Tried {
        self.frame.stack.tried
    }

    /// The retry number of the inbound request or the message that the call is made for, or 0 if that
    /// is an original.
    #[inline]
    pub fn caller_attempt(&self) -> u32 {
        self.frame.inherited.caller_attempt
    }

    /// The priority of the request that the call is made for.
    pub fn priority(&self) -> Priority {
        self.frame.inherited.priority
    }
}
