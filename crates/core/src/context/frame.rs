//! The context itself.
//!
//! A generic request has nowhere to carry a deadline. So a future owns a [`Frame`], and lends it to
//! thread-local storage for the length of each poll, as a task-local does.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

use super::heard::Heard;
use super::inherited::{HopMark, Inherited};
use super::stack::{Phase, Stack};
use super::terms::Terms;
use crate::time::{Time, TimeLimit};

/// The most boxes of finished frames that one thread keeps for its next calls.
const MAX_SPARES: usize = 256;

type Slot = ManuallyDrop<Option<Box<Frame>>>;

const NO_FRAME: Slot = ManuallyDrop::new(None);

thread_local! {
    /// The frame that has been entered last. Its owner always takes it back, so this needs no destructor,
    /// and can still be read while the thread exits.
    static ENTERED: Cell<Slot> = const { Cell::new(NO_FRAME) };
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    static SPARES: RefCell<Vec<Box<Frame>>> = const { RefCell::new(Vec::new()) };
}

static OUTSIDE_ANY_CALL: Frame = Frame::EMPTY;

#[inline]
fn with_entered<R>(access: impl FnOnce(&mut Slot) -> R) -> R {
    let mut entered = ENTERED.replace(NO_FRAME);
    let result = access(&mut entered);
    let _empty = ENTERED.replace(entered);
    result
}

/// Reads the current context, which is an empty one outside any call.
#[inline]
fn read_current<R>(read: impl FnOnce(&Frame) -> R) -> R {
    with_entered(|entered| read(entered.as_deref().unwrap_or(&OUTSIDE_ANY_CALL)))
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
    /// What the frame's owner runs under, if that is an attempt. It is never passed down.
    pub terms: Terms,
    /// That attempt's time since it was sent. Before then, the time that it would have.
    pub limit: TimeLimit,
}

impl Frame {
    /// The context outside any call.
    pub const EMPTY: Self = Self::outside_stack(Inherited::NOTHING, None);

    /// A context that no layer can join.
    #[inline]
    pub const fn outside_stack(inherited: Inherited, hop: Option<HopMark>) -> Self {
        Self {
            inherited,
            hop,
            stack: Stack::NONE,
            heard: Heard::NOTHING,
            terms: Terms::PLAIN,
            limit: TimeLimit::UNSET,
        }
    }

    /// Reads or changes the current context, if there is one. `access` must not run any code of the user's.
    #[inline]
    pub fn with_current<R>(access: impl FnOnce(&mut Self) -> R) -> Option<R> {
        with_entered(|entered| entered.as_deref_mut().map(access))
    }

    /// Runs `work` in the current context, or in an empty one if there is none.
    pub(super) fn ensure<R>(work: impl FnOnce() -> R) -> R {
        match Self::with_current(|_| ()) {
            Some(()) => work(),
            None => OwnFrame::default().enter(work),
        }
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
    pub(crate) fn set_stack(&mut self, stack: Stack) {
        mem::forget(mem::replace(&mut self.stack, stack));
    }

    /// Drops every handle, and forgets what was heard. The other fields stay as they are.
    #[inline]
    fn clear(&mut self) {
        self.hop = None;
        let Self { stack, heard, .. } = self;
        if stack.has_handles() || heard.has_handles() {
            self.drop_handles();
        }
        mem::forget(mem::replace(&mut self.heard, Heard::NOTHING));
    }

    #[inline(never)]
    fn drop_handles(&mut self) {
        (self.stack, self.heard) = (Stack::NONE, Heard::NOTHING);
    }

    /// Runs `work` in this context. A future that does so in each poll keeps an [`OwnFrame`].
    pub fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct PutBack<'a>(OwnFrame, &'a mut Frame);

        impl Drop for PutBack<'_> {
            #[inline]
            fn drop(&mut self) {
                mem::swap(self.1, &mut self.0);
            }
        }

        let mut also_in_a_panic = PutBack(mem::replace(self, Self::EMPTY).into(), self);
        also_in_a_panic.0.enter(work)
    }

    /// The retry number that applies to work in this context.
    #[inline]
    pub fn retry_attempt(&self) -> u32 {
        self.stack.attempt.max(self.inherited.caller_attempt)
    }
}

/// A future's frame. It is boxed, so that entering it and moving the future copy only a pointer.
#[derive(Debug, Default)]
pub struct OwnFrame(Slot);

impl OwnFrame {
    /// A frame that has heard nothing, to be filled in. Building it elsewhere and copying it would cost
    /// twice as much.
    #[inline]
    pub(crate) fn blank(&mut self) -> &mut Frame {
        if let Some(frame) = &mut *self.0 {
            frame.clear();
        }
        self.0.get_or_insert_with(spare_box)
    }

    /// A copy of the current context, for a layer that is in `Service::call`.
    #[inline]
    pub fn current() -> Self {
        let mut boxed = spare_box();
        read_current(|above| boxed.copy_for_layer(above, above.stack.phase == Phase::Calling));
        Self(ManuallyDrop::new(Some(boxed)))
    }

    /// Captures the context at the first poll of a future that was made at `origin`, and says whether its
    /// layer is *joined* to the one above, which means that they work on the same call.
    ///
    /// It is joined if it was made in that layer's `Service::call` and is reached by its first poll, so
    /// that nothing has happened in between. It is also joined if it was made outside any stack, as a
    /// `Buffer` does, unless it is below a `Dependency`. Any other future is a call that the service above
    /// is making for itself.
    #[inline]
    pub fn capture(&mut self, origin: Origin) -> bool {
        let frame = self.blank();
        read_current(|above| {
            let is_joined = origin.is_joined_to(above);
            frame.copy_for_layer(above, is_joined);
            is_joined
        })
    }

    /// Runs `work` in this context.
    #[inline]
    pub fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct SwapBack<'a>(&'a mut Slot);

        impl Drop for SwapBack<'_> {
            #[inline]
            fn drop(&mut self) {
                with_entered(|entered| mem::swap(entered, self.0));
            }
        }

        self.0.get_or_insert_with(empty_box);
        with_entered(|entered| mem::swap(entered, &mut self.0));
        let _also_in_a_panic = SwapBack(&mut self.0);
        work()
    }
}

#[cold]
fn unfilled() -> &'static Frame {
    &OUTSIDE_ANY_CALL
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
    SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_else(new_box)
}

#[cold]
fn new_box() -> Box<Frame> {
    Box::new(Frame::EMPTY)
}

fn keep_as_spare(mut frame: Box<Frame>) {
    frame.clear();
    let _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(frame);
        }
    });
}

impl From<Frame> for OwnFrame {
    #[inline]
    fn from(frame: Frame) -> Self {
        let mut boxed = spare_box();
        mem::forget(mem::replace(&mut *boxed, frame));
        Self(ManuallyDrop::new(Some(boxed)))
    }
}

impl Deref for OwnFrame {
    type Target = Frame;

    #[inline]
    fn deref(&self) -> &Frame {
        self.0.as_deref().unwrap_or_else(|| unfilled())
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
        if let Some(frame) = self.0.take() {
            keep_as_spare(frame);
        }
    }
}

impl Inherited {
    /// What a call that starts here would inherit.
    pub fn current() -> Self {
        read_current(|current| current.inherited)
    }
}

/// What a call keeps of the context that it was started in.
#[derive(Debug)]
pub struct Above {
    /// See [`Frame::inherited`].
    pub inherited: Inherited,
    /// The hop that the call's failure marks.
    pub hop: Option<HopMark>,
    /// When a deadline layer above will drop the call.
    pub timer_at: Time,
}

impl From<&Frame> for Above {
    #[inline]
    fn from(Frame { inherited, hop, stack, .. }: &Frame) -> Self {
        Self { inherited: *inherited, hop: hop.clone(), timer_at: stack.timer_at }
    }
}

/// What the layer above was doing when a layer's future was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(Phase);

impl Origin {
    /// The origin of a future that is being made now.
    #[inline]
    pub fn here() -> Self {
        Self(read_current(|above| above.stack.phase))
    }

    /// Whether the future was made in the `Service::call` of a layer above.
    pub fn is_in_a_call(self) -> bool {
        self.0 == Phase::Calling
    }

    /// As [`OwnFrame::capture`], for a `Dependency`, which needs no other layer of a stack.
    #[inline]
    pub fn capture_for_preset(self) -> (Above, bool) {
        read_current(|above| {
            let is_joined = self.is_joined_to(above);
            let timer_at = if is_joined { above.stack.timer_at } else { Time::NEVER };
            (Above { timer_at, ..Above::from(above) }, is_joined)
        })
    }

    #[inline]
    fn is_joined_to(self, above: &Frame) -> bool {
        match (self.0, above.stack.phase) {
            (Phase::Calling, Phase::FirstPoll) => true,
            // Nothing tells a `Buffer` in the stack from one that the service calls after some work of
            // its own. A `Dependency` needs no further layer, so there it is taken for the second.
            (Phase::Outside, Phase::FirstPoll | Phase::Polling) => !above.stack.is_complete,
            _ => false,
        }
    }
}
