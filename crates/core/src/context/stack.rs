//! The part of the context that belongs to one stack of layers.
//!
//! The outermost layer of a stack starts a call. Each layer below it joins that call, because its
//! `Service::call` runs inside the `Service::call` of the layer above. A layer that is reached in any
//! other way, from inside the future of a service for example, is part of a different call.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::time::Time;

/// Identifies one call through one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(pub(super) u64);

impl CallId {
    /// Stands for "outside any call".
    pub const NONE: Self = Self(0);

    /// Makes an id that no other call has.
    #[inline]
    fn new() -> Self {
        // Each thread takes ids in blocks, so that threads rarely touch the shared counter.
        const BLOCK: u64 = 1 << 16;
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(BLOCK);
        thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });

        let mut id = NEXT.get();
        if id.is_multiple_of(BLOCK) {
            id = NEXT_BLOCK.fetch_add(BLOCK, Ordering::Relaxed);
        }
        NEXT.set(id.wrapping_add(1));
        Self(id)
    }
}

/// What the layer above is doing, which decides whether a layer that starts now joins its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There is no layer above, or it is known to be the last of its stack. Nothing joins.
    Closed,
    /// It is in `Service::call`. A layer that starts now joins the call.
    Calling,
    /// It is polling its inner future. A layer that starts now begins a different call. A future
    /// that a `Buffer` has made in another task joins the call when it is first polled.
    Polling,
    /// It is dropping an attempt that has lost to its hedge, which is neutral for every control.
    Cancelling,
}

/// How a retry loop finds its stack's budget layer, which may be above it or below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetLink {
    /// No layer above lends a budget or needs one.
    None,
    /// A budget layer above lends its budget to the next loop.
    Lent,
    /// The loop above has no budget, so the next budget layer is its own.
    Wanted,
    /// A budget layer above lends its budget, but already serves a loop above it. The next loop
    /// uses this budget only if it finds none below itself.
    AlreadyUsed,
}

/// What a layer knows from the layers above it in its own stack.
#[derive(Clone, Copy, Debug)]
pub struct StackLocal {
    /// The call that those layers are working on.
    pub call: CallId,
    /// While the phase is `Calling`: the time that a layer above has read, or `Time::NEVER`.
    pub now: Time,
    /// The nanoseconds that a deadline layer above allows an attempt, or 0 if there is none.
    pub allowed: u64,
    /// The deadline of the enclosing loop's call. The inherited deadline may be only its attempt's.
    pub call_ends: Time,
    /// The retry number of the attempt that the enclosing loop is making.
    pub attempt: u32,
    /// The enclosing loop is a layer of this stack.
    pub under_loop: bool,
    /// A deadline layer above has a timer for the inherited deadline, so no layer below needs one.
    pub deadline_has_timer: bool,
    /// See [`Phase`].
    pub phase: Phase,
    /// See [`BudgetLink`].
    pub budget: BudgetLink,
    /// A telemetry layer above lends its observer to the next loop.
    pub observed: bool,
}

impl StackLocal {
    /// Outside any stack.
    pub const NONE: Self = Self {
        call: CallId::NONE,
        now: Time::NEVER,
        allowed: 0,
        call_ends: Time::NEVER,
        attempt: 0,
        under_loop: false,
        deadline_has_timer: false,
        phase: Phase::Closed,
        budget: BudgetLink::None,
        observed: false,
    };

    /// Directly below a retry loop, in a first attempt that was sent at `now`.
    #[inline(always)]
    pub fn in_loop(call: CallId, phase: Phase, now: Time, call_ends: Time) -> Self {
        Self { call, phase, now, call_ends, under_loop: true, ..Self::NONE }
    }

    /// The present time. The layers of a stack share one reading of the clock in `Service::call`.
    #[inline]
    pub fn now(&self) -> Time {
        if self.phase == Phase::Calling && self.now != Time::NEVER { self.now } else { Time::now() }
    }

    /// The nanoseconds that a deadline layer above allows an attempt, if there is such a layer.
    #[inline]
    pub fn allowed(&self) -> Option<u64> {
        (self.allowed != 0).then_some(self.allowed)
    }
}

/// Which call a layer's future works on.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    /// The call's id.
    pub call: CallId,
    /// The call was made from inside another stack's future, and is not part of that stack's call.
    pub is_nested: bool,
    has_been_polled: bool,
}

impl Membership {
    /// Joins the call of the layer above, or starts one. A layer calls this in `Service::call`.
    #[inline]
    pub fn on_call(above: &StackLocal) -> Self {
        let joins = above.phase == Phase::Calling;
        Self {
            call: if joins { above.call } else { CallId::new() },
            is_nested: !joins && above.call != CallId::NONE,
            has_been_polled: false,
        }
    }

    /// Joins the call of the layer above, in case a `Buffer` has run `Service::call` in another task,
    /// outside any stack. A layer calls this whenever it is polled.
    #[inline]
    pub fn on_poll(&mut self, above: &StackLocal) {
        if !self.has_been_polled && !self.is_nested && above.phase == Phase::Polling {
            self.call = above.call;
        }
        self.has_been_polled = true;
    }
}
