//! A layer's inner future, with the context that it runs in.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::frame::{Frame, Origin, OwnFrame};
use super::heard::{InnerCalls, OwnCall, Unsent};
use super::stack::Phase;
use crate::replica::Went;

/// The future of the service below a layer. It is made, polled and dropped in the layer's frame.
#[pin_project(PinnedDrop)]
pub struct Below<F> {
    #[pin]
    future: Option<F>,
    /// The context of the service below, which also holds what that service has said.
    pub frame: OwnFrame,
    /// Whether the layer works on the same call as the layer above it.
    pub is_joined: bool,
    has_been_polled: bool,
}

impl<F> Below<F> {
    /// Holds a future that has been made, or `None` if it is still to be made.
    #[inline]
    pub fn new(frame: impl Into<OwnFrame>, future: Option<F>) -> Self {
        Self { future, frame: frame.into(), is_joined: false, has_been_polled: false }
    }

    /// Makes the future in `frame`, for a layer that is in `Service::call`.
    #[inline]
    pub fn called(frame: impl Into<OwnFrame>, call: impl FnOnce() -> F) -> Self {
        let mut frame = frame.into();
        frame.stack.phase = Phase::Calling;
        let future = frame.enter(call);
        Self::new(frame, Some(future))
    }

    /// Makes the future now.
    #[inline]
    pub fn call(self: Pin<&mut Self>, call: impl FnOnce() -> Option<F>) {
        let mut this = self.project();
        this.frame.stack.phase = Phase::Calling;
        this.frame.enter(|| this.future.set(call()));
        *this.has_been_polled = false;
    }

    /// [Captures](OwnFrame::capture) the future's context at its layer's first poll. This gives the frame,
    /// and whether the layer is joined to the one above.
    #[inline]
    pub fn capture(self: Pin<&mut Self>, origin: Origin) -> (&mut Frame, bool) {
        let this = self.project();
        *this.is_joined = this.frame.capture(origin);
        (this.frame, *this.is_joined)
    }

    /// Keeps what is said below about a call from the layer above, because it is another call.
    pub fn unjoin(self: Pin<&mut Self>) {
        *self.project().is_joined = false;
    }

    /// Replaces the frame, before the future is made.
    #[inline]
    pub(crate) fn set_frame(self: Pin<&mut Self>, frame: OwnFrame) {
        *self.project().frame = frame;
    }

    /// The frame, to change.
    #[inline]
    pub fn frame_mut(self: Pin<&mut Self>) -> &mut Frame {
        self.project().frame
    }

    /// Whether the future has been made and has not ended.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.future.is_some()
    }

    /// Whether the layer above works on the same call, and is in `phase`.
    #[inline]
    pub fn is_above(&self, phase: Phase) -> bool {
        self.is_joined && Frame::with_current(|above| above.stack.phase) == Some(phase)
    }

    /// Polls the future. If this layer `is_holding` an attempt back, the layers below must not send it.
    #[inline]
    pub fn poll(self: Pin<&mut Self>, is_holding: bool, cx: &mut Context<'_>) -> Poll<F::Output>
    where
        F: Future,
    {
        let is_holding = is_holding || self.is_above(Phase::Holding);
        let mut this = self.project();
        let OwnCall { attempt_timeout, blocks_retries, .. } = this.frame.heard.own_call;
        this.frame.heard.own_call = OwnCall { attempt_timeout, blocks_retries, ..OwnCall::NOTHING };
        this.frame.stack.phase = match mem::replace(this.has_been_polled, true) {
            false => Phase::FirstPoll,
            true if is_holding => Phase::Holding,
            true => Phase::Polling,
        };
        this.frame.enter(|| {
            let Some(future) = this.future.as_mut().as_pin_mut() else { return Poll::Pending };
            let poll = future.poll(cx);
            if poll.is_ready() {
                this.future.set(None);
            }
            poll
        })
    }

    /// Drops the future, so that the layers below can say how it ended. If it `is_cancelled`, that is
    /// neutral for their controls.
    pub fn drop_future(self: Pin<&mut Self>, is_cancelled: bool) {
        if self.is_running() {
            let is_cancelled = is_cancelled || self.is_above(Phase::Cancelling);
            let mut this = self.project();
            this.frame.stack.phase = if is_cancelled { Phase::Cancelling } else { Phase::Polling };
            this.frame.enter(|| this.future.set(None));
        }
    }

    /// Passes what the layers below have said to the layer above. One that works on another call gets
    /// only the part about inner calls.
    #[inline]
    pub fn pass_up(self: Pin<&mut Self>) {
        let this = self.project();
        let heard = &mut this.frame.heard;
        let inner_calls = mem::replace(&mut heard.inner_calls, InnerCalls::NOTHING);
        let mut budget = heard.budget.take();
        Frame::with_current(|above| {
            above.heard.inner_calls.merge(inner_calls);
            if above.heard.budget.is_none() {
                above.heard.budget = budget.take();
            }
            if heard.went.replica.is_some() {
                above.heard.went = mem::replace(&mut heard.went, Went::NOWHERE);
                mem::swap(&mut above.heard.replica, &mut heard.replica);
            }
            if *this.is_joined {
                // Of the attempts that a service fans out to, one that is ready must be heard, since
                // the others may be waiting for its permit.
                let ready = above.heard.own_call.unsent.filter(|it| *it == Unsent::Ready);
                above.heard.own_call =
                    OwnCall { unsent: ready.or(heard.own_call.unsent), ..heard.own_call };
            }
        });
    }

    /// Drops the future of a layer that its caller has dropped, and passes up what is said meanwhile.
    pub fn abandon(mut self: Pin<&mut Self>) {
        if self.is_running() {
            self.as_mut().drop_future(false);
            self.pass_up();
        }
    }
}

#[pinned_drop]
impl<F> PinnedDrop for Below<F> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        self.abandon();
    }
}

impl InnerCalls {
    /// Adds to what the enclosing code knows of the calls made inside it.
    #[inline]
    pub fn report(change: impl FnOnce(&mut Self)) {
        Frame::with_current(|above| change(&mut above.heard.inner_calls));
    }
}

crate::opaque_debug!(Below<F>);
