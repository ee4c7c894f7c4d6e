//! The context itself.
//!
//! A generic request has nowhere to carry a deadline. So a future owns a [`Frame`], and lends it to
//! thread-local storage for the length of each poll, as a task-local does.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};

use super::heard::Heard;
use super::inherited::{HopMark, Inherited};
use super::stack::{BudgetLink, Phase, Stack};
use crate::time::Time;

/// The most boxes of finished frames that one thread keeps for its next calls.
const MAX_SPARES: usize = 256;

struct Frames {
    /// The frame that has been entered last, if one has.
    entered: Option<Box<Frame>>,
    /// The frame of work that is outside any call.
    outermost: Frame,
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spares: Vec<Box<Frame>>,
}

thread_local! {
    static FRAMES: RefCell<Frames> = const {
        RefCell::new(Frames { entered: None, outermost: Frame::EMPTY, spares: Vec::new() })
    };
}

/// While the thread is exiting, this gives `None`.
#[inline]
fn with_frames<R>(access: impl FnOnce(&mut Frames) -> R) -> Option<R> {
    FRAMES.try_with(|frames| access(&mut frames.borrow_mut())).ok()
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
    #[inline]
    pub const fn outside_stack(inherited: Inherited, hop: Option<HopMark>) -> Self {
        Self { inherited, hop, stack: Stack::NONE, heard: Heard::NOTHING }
    }

    /// Reads or changes the current context. `access` must not run any code of the user's. While the
    /// thread is exiting there is no context, and this gives `None`.
    #[inline]
    pub fn with_current<R>(access: impl FnOnce(&mut Self) -> R) -> Option<R> {
        with_frames(|it| access(it.entered.as_deref_mut().unwrap_or(&mut it.outermost)))
    }

    /// A copy of the current context.
    pub fn current() -> Self {
        mem::replace(&mut OwnFrame::current(), Self::EMPTY)
    }

    /// Makes this [cleared](Self::clear) frame a copy of `above`, for a layer that may or may not work on
    /// the same call.
    #[inline]
    fn copy_for_layer(&mut self, above: &Self, is_joined: bool) {
        (self.inherited, self.hop) = (above.inherited, above.hop.clone());
        let Stack { phase, attempt, is_complete, .. } = above.stack;
        if !is_joined && is_complete {
            return self.set_stack(Stack { phase, attempt, ..Stack::NONE });
        }
        self.set_stack(above.stack.clone());
        // It may still be a layer of the same stack, below one that calls its service later.
        if !is_joined {
            (self.stack.timer_at, self.stack.observer) = (Time::NEVER, None);
        }
    }

    /// A [cleared](Self::clear) frame's stack has nothing to drop.
    #[inline]
    fn set_stack(&mut self, stack: Stack) {
        mem::forget(mem::replace(&mut self.stack, stack));
    }

    /// Drops every handle, and forgets what was heard. The other fields stay as they are.
    #[inline]
    fn clear(&mut self) {
        (self.hop, self.heard) = (None, Heard::NOTHING);
        (self.stack.budget, self.stack.observer) = (BudgetLink::None, None);
    }

    /// Runs `work` in this context. A future that does so in each poll keeps an [`OwnFrame`].
    pub fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let mut own = OwnFrame::from(mem::replace(self, Self::EMPTY));
        let result = own.enter(work);
        mem::swap(self, &mut own);
        result
    }

    /// The retry number that applies to work in this context.
    #[inline]
    pub fn retry_attempt(&self) -> u32 {
        self.stack.attempt.max(self.inherited.caller_attempt)
    }
}

/// A future's frame. It is boxed, so that entering it and moving the future copy only a pointer.
#[derive(Debug, Default)]
pub struct OwnFrame(Option<Box<Frame>>);

impl OwnFrame {
    /// A frame that has heard nothing. It is built in its box, since a copy would cost as much again.
    #[inline]
    pub(crate) fn new(
        inherited: Inherited,
        hop: Option<HopMark>,
        stack: impl FnOnce() -> Stack,
    ) -> Self {
        let mut boxed = spare_box();
        (boxed.inherited, boxed.hop) = (inherited, hop);
        boxed.set_stack(stack());
        Self(Some(boxed))
    }

    /// A copy of the current context, for a layer that is in `Service::call`.
    #[inline]
    pub fn current() -> Self {
        let mut boxed = spare_box();
        Frame::with_current(|above| {
            boxed.copy_for_layer(above, above.stack.phase == Phase::Calling)
        });
        Self(Some(boxed))
    }

    /// Captures the context at the first poll of a future that was made at `origin`, and says whether its
    /// layer is *joined* to the one above, which means that they work on the same call.
    ///
    /// It is joined if it was made in that layer's `Service::call` and is reached by its first poll, so
    /// that nothing has happened in between. It is also joined if it was made outside any stack, as a
    /// `Buffer` does. Any other future is a call that the service above is making for itself.
    #[inline]
    pub fn capture(&mut self, origin: Origin) -> bool {
        let frame = self.0.get_or_insert_with(spare_box);
        frame.clear();
        let capture = |above: &mut Frame| {
            let is_joined = origin.is_joined_to(above);
            frame.copy_for_layer(above, is_joined);
            is_joined
        };
        Frame::with_current(capture).unwrap_or(false)
    }

    /// Runs `work` in this context.
    #[inline]
    pub fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct SwapBack<'a>(&'a mut Option<Box<Frame>>);

        impl Drop for SwapBack<'_> {
            #[inline]
            fn drop(&mut self) {
                with_frames(|frames| mem::swap(&mut frames.entered, self.0));
            }
        }

        self.0.get_or_insert_with(empty_box);
        with_frames(|frames| mem::swap(&mut frames.entered, &mut self.0));
        let _also_in_a_panic = SwapBack(&mut self.0);
        work()
    }
}

#[cold]
fn empty_box() -> Box<Frame> {
    let mut frame = spare_box();
    *frame = Frame::EMPTY;
    frame
}

/// A box whose frame has been [cleared](Frame::clear).
#[inline]
fn spare_box() -> Box<Frame> {
    with_frames(|frames| frames.spares.pop()).flatten().unwrap_or_else(|| Box::new(Frame::EMPTY))
}

impl From<Frame> for OwnFrame {
    #[inline]
    fn from(frame: Frame) -> Self {
        let mut boxed = spare_box();
        mem::forget(mem::replace(&mut *boxed, frame));
        Self(Some(boxed))
    }
}

impl Deref for OwnFrame {
    type Target = Frame;

    #[inline]
    fn deref(&self) -> &Frame {
        static EMPTY: Frame = Frame::EMPTY;
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl DerefMut for OwnFrame {
    #[inline]
    fn deref_mut(&mut self) -> &mut Frame {
        self.0.get_or_insert_with(empty_box)
    }
}

impl Drop for OwnFrame {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut frame) = self.0.take() {
            frame.clear();
            with_frames(|it| (it.spares.len() < MAX_SPARES).then(|| it.spares.push(frame)));
        }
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

    /// As [`OwnFrame::capture`], for a `Dependency`, which needs no other layer of a stack.
    #[inline]
    pub fn capture_for_preset(self) -> (Frame, bool) {
        let capture = |above: &mut Frame| {
            (above.inherited, above.hop.clone(), self.is_joined_to(above), above.stack.timer_at)
        };
        let (inherited, hop, is_joined, timer_at) =
            Frame::with_current(capture).unwrap_or((Inherited::NOTHING, None, false, Time::NEVER));
        let mut frame = Frame::outside_stack(inherited, hop);
        frame.stack.timer_at = if is_joined { timer_at } else { Time::NEVER };
        (frame, is_joined)
    }

    #[inline]
    fn is_joined_to(self, above: &Frame) -> bool {
        matches!(
            (self.0, above.stack.phase),
            (Phase::Calling, Phase::FirstPoll)
                | (Phase::Outside, Phase::FirstPoll | Phase::Polling)
        )
    }
}
