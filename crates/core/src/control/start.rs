use std::time::Duration;

use crate::context::frame::Frame;
use crate::time::{Time, TimeLimit};
use crate::{Cause, Priority, Route, Tried};

/// An attempt that asks to be sent.
#[derive(Clone, Copy, Debug)]
pub struct AttemptStart {
    limit: TimeLimit,
    may_wait_until: Time,
    route: Route,
    earlier_attempts: u32,
    caller_attempt: u32,
    last_cause: Option<Cause>,
    priority: Priority,
    cost: u32,
    pub(crate) patient_since: Option<Time>,
    has_waited: bool,
    tried: Tried,
}

impl AttemptStart {
    /// An attempt that would run in `frame`, and have `limit` if it were sent now.
    #[doc(hidden)]
    #[inline]
    pub fn new(
        limit: TimeLimit,
        Frame { inherited, stack, heard, .. }: &Frame,
        may_wait: bool,
    ) -> Self {
        Self {
            limit,
            may_wait_until: if may_wait { stack.call_ends } else { limit.started },
            route: stack.route,
            earlier_attempts: if stack.under_loop { stack.attempt } else { 0 },
            caller_attempt: inherited.caller_attempt,
            last_cause: stack.last_cause,
            priority: inherited.priority,
            cost: stack.cost,
            patient_since: None,
            has_waited: heard.inner_calls.waited,
            tried: stack.tried,
        }
    }

    /// The present time. This does not read the clock again.
    #[inline]
    pub fn now(&self) -> Time {
        self.limit.started
    }

    /// When the attempt's time would run out if it were sent now.
    #[inline]
    pub fn ends_at(&self) -> Time {
        self.limit.expected_end()
    }

    /// The time that the attempt would have if it were sent now, if that is limited.
    pub fn remaining(&self) -> Option<Duration> {
        self.ends_at().left(self.limit.started)
    }

    /// The time that the dependency's own settings allow an attempt. A caller can leave it less.
    #[inline]
    pub fn allowed(&self) -> Duration {
        Duration::from_nanos(self.limit.allowed)
    }

    /// Until when the caller is prepared to wait. Below a `Dependency` or a `JitterBackoffLayer` this is
    /// the call's deadline. Anywhere else it is the present.
    #[inline]
    pub fn may_wait_until(&self) -> Time {
        self.may_wait_until
    }

    /// Whether a control has already made this attempt wait.
    #[inline]
    pub fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// What the call has said that the attempt costs, with [`Overrides::cost`](crate::Overrides::cost).
    #[inline]
    pub fn cost(&self) -> u32 {
        self.cost
    }

    /// Whether the attempt is first in a `Dependency`'s line of patient calls. If the breaker or the
    /// limit refuses it, it asks again. This is false for the layers below that dependency.
    #[inline]
    pub fn is_patient(&self) -> bool {
        self.patient_since.is_some()
    }

    /// When the call was made, if it [is patient](Self::is_patient).
    #[doc(hidden)]
    #[inline]
    pub fn patient_since(&self) -> Option<Time> {
        self.patient_since
    }

    /// The kind of request. It is the default route unless a retry loop above has read the request.
    #[inline]
    pub fn route(&self) -> Route {
        self.route
    }

    /// How many attempts the call has sent before this one.
    #[inline]
    pub fn earlier_attempts(&self) -> u32 {
        self.earlier_attempts
    }

    /// Whether the call has sent an attempt before, so that this one is a retry or a hedge.
    #[inline]
    pub fn is_retry(&self) -> bool {
        self.earlier_attempts > 0
    }

    /// What went wrong with the call's latest attempt that has ended, if one has.
    pub fn last_cause(&self) -> Option<Cause> {
        self.last_cause
    }

    /// The replicas that the call has tried. An attempt that never left counts here, although it is
    /// not among the [`earlier_attempts`](Self::earlier_attempts).
    pub fn tried(&self) -> Tried {
        self.tried
    }

    /// The retry number of the inbound request or the message that the call is made for, or 0 if that
    /// is an original.
    #[inline]
    pub fn caller_attempt(&self) -> u32 {
        self.caller_attempt
    }

    /// The priority of the request that the call is made for.
    pub fn priority(&self) -> Priority {
        self.priority
    }
}
