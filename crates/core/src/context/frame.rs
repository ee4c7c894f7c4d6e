//! The context itself.
//!
//! A generic request has nowhere to carry a deadline. So a future owns a [`Frame`], and swaps it into
//! thread-local storage for the length of each poll, as a task-local does.

use std::cell::RefCell;
use std::mem;

use super::heard::Heard;
use super::inherited::{HopMark, Inherited};
use super::stack::{Phase, Stack};
use crate::time::Time;

thread_local! {
    static CURRENT: RefCell<Frame> = const { RefCell::new(Frame::EMPTY) };
}

/// The context in which a piece of work runs.
#[derive(Debug)]
pub struct Frame {
    /// What every call made inside inherits.
    pub inherited: Inherited,
    /// The mark of the inbound request that the work is for.
    pub hop: Option<HopMark>,
    /// What only the layers of the same stack use.
    pub stack: Stack,
    /// What the work has said to the frame's owner.
    pub heard: Heard,
}

impl Frame {
    /// The context outside any call.
    pub const EMPTY: Self = Self::outside_stack(Inherited::NOTHING, None);

    /// A context that no layer can join.
    pub const fn outside_stack(inherited: Inherited, hop: Option<HopMark>) -> Self {
        Self { inherited, hop, stack: Stack::NONE, heard: Heard::NOTHING }
    }

    /// Reads or changes the current context. `access` must not run any code of the user's. While the
    /// thread is exiting there is no context, and this gives `None`.
    #[inline]
    pub fn with_current<R>(access: impl FnOnce(&mut Self) -> R) -> Option<R> {
        CURRENT.try_with(|current| access(&mut current.borrow_mut())).ok()
    }

    /// A copy of the current context, for a layer that is in `Service::call`.
    pub fn current() -> Self {
        Self::with_current(|above| above.for_layer(above.stack.phase == Phase::Calling))
            .unwrap_or(Self::EMPTY)
    }

    /// A copy of this context for a layer inside it, which may or may not work on the same call.
    #[inline]
    fn for_layer(&self, is_joined: bool) -> Self {
        let above = &self.stack;
        let stack = if is_joined {
            above.clone()
        } else if above.is_complete {
            Stack { phase: above.phase, attempt: above.attempt, ..Stack::NONE }
        } else {
            // It may still be a layer of the same stack, below one that calls its service later.
            Stack { timer_at: Time::NEVER, observer: None, ..above.clone() }
        };
        Self { stack, ..Self::outside_stack(self.inherited, self.hop.clone()) }
    }

    /// Runs `work` in this context.
    #[inline]
    pub fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct SwapBack<'a>(&'a mut Frame);

        impl Drop for SwapBack<'_> {
            #[inline]
            fn drop(&mut self) {
                Frame::with_current(|current| mem::swap(current, self.0));
            }
        }

        Self::with_current(|current| mem::swap(current, self));
        let _also_in_a_panic = SwapBack(self);
        work()
    }

    /// The retry number that applies to work in this context.
    pub fn retry_attempt(&self) -> u32 {
        self.stack.attempt.max(self.inherited.caller_attempt)
    }
}

impl Inherited {
    /// What a call that starts here would inherit.
    pub fn current() -> Self {
        Frame::with_current(|current| current.inherited).unwrap_or(Self::NOTHING)
    }
}

/// What the layer above was doing when a layer's future was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(Phase);

impl Origin {
    /// The origin of a future that is being made now.
    #[inline]
    pub fn here() -> Self {
        Self(Frame::with_current(|above| above.stack.phase).unwrap_or(Phase::Outside))
    }

    /// Whether the future was made in the `Service::call` of a layer above.
    pub fn is_in_a_call(self) -> bool {
        self.0 == Phase::Calling
    }

    /// Captures the context at the future's first poll, and says whether the layer is *joined* to the
    /// one above, which means that they work on the same call.
    ///
    /// It is joined if it was made in that layer's `Service::call` and is reached by its first poll, so
    /// that nothing has happened in between. It is also joined if it was made outside any stack, as a
    /// `Buffer` does. Any other future is a call that the service above is making for itself.
    #[inline]
    pub fn capture(self) -> (Frame, bool) {
        let capture = |above: &mut Frame| {
            let is_joined = matches!(
                (self.0, above.stack.phase),
                (Phase::Calling, Phase::FirstPoll)
                    | (Phase::Outside, Phase::FirstPoll | Phase::Polling)
            );
            (above.for_layer(is_joined), is_joined)
        };
        Frame::with_current(capture).unwrap_or((Frame::EMPTY, false))
    }
}
