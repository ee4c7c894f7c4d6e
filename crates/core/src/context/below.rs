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
pub struct Below<F, Req = ()> {
    #[pin]
    work: Work<F, Req>,
    /// The context of the service below, which also holds what that service has said.
    pub frame: OwnFrame,
    /// Whether the layer works on the same call as the layer above it.
    pub is_joined: bool,
    has_been_polled: bool,
}

/// A request and the future that it becomes can both be large, so they share their room.
#[pin_project(project = WorkProjection)]
enum Work<F, Req> {
    Idle(Option<Req>),
    Running(#[pin] F),
}

impl<F, Req> Below<F, Req> {
    /// Holds a future that has been made.
    #[inline]
    pub fn running(frame: OwnFrame, future: F) -> Self {
        Self { work: Work::Running(future), frame, is_joined: false, has_been_polled: false }
    }

    /// Holds no future, but perhaps a request to [make](Self::call) one from.
    #[inline]
    pub fn idle(frame: OwnFrame, request: Option<Req>) -> Self {
        Self { work: Work::Idle(request), frame, is_joined: false, has_been_polled: false }
    }

    /// Makes the future in `frame`, for a layer that is in `Service::call`.
    #[inline]
    pub fn called(mut frame: OwnFrame, call: impl FnOnce() -> F) -> Self {
        frame.stack.phase = Phase::Calling;
        let future = frame.enter(call);
        Self::running(frame, future)
    }

    /// The request, until it is sent, and the frame that it will be sent in.
    #[inline]
    pub fn request(self: Pin<&mut Self>) -> Option<(&mut Req, &OwnFrame)> {
        let this = self.project();
        match this.work.project() {
            WorkProjection::Idle(Some(request)) => Some((request, this.frame)),
            _ => None,
        }
    }

    /// Takes the request, if it has not been sent.
    pub fn take_request(self: Pin<&mut Self>) -> Option<Req> {
        match self.project().work.project() {
            WorkProjection::Idle(request) => request.take(),
            WorkProjection::Running(_) => None,
        }
    }

    /// Makes the future from the request now, if there is a request.
    #[inline]
    pub fn call(self: Pin<&mut Self>, call: impl FnOnce(Req) -> F) {
        let mut this = self.project();
        this.frame.stack.phase = Phase::Calling;
        this.frame.enter(|| {
            if let WorkProjection::Idle(unsent) = this.work.as_mut().project()
                && let Some(request) = unsent.take()
            {
                this.work.set(Work::Running(call(request)));
            }
        });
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

    /// See [`OwnFrame::blank`].
    #[inline]
    pub(crate) fn blank_frame(self: Pin<&mut Self>) -> &mut Frame {
        self.project().frame.blank()
    }

    /// The frame, to change.
    #[inline]
    pub fn frame_mut(self: Pin<&mut Self>) -> &mut Frame {
        self.project().frame
    }

    /// Whether the future has been made and has not ended.
    #[inline]
    pub fn is_running(&self) -> bool {
        matches!(self.work, Work::Running(_))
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
        let Frame { heard, stack, .. } = &mut **this.frame;
        let OwnCall { attempt_timeout, blocks_retries, .. } = heard.own_call;
        heard.own_call = OwnCall { attempt_timeout, blocks_retries, ..OwnCall::NOTHING };
        stack.phase = match mem::replace(this.has_been_polled, true) {
            false => Phase::FirstPoll,
            true if is_holding => Phase::Holding,
            true => Phase::Polling,
        };
        this.frame.enter(|| {
            let WorkProjection::Running(future) = this.work.as_mut().project() else {
                return Poll::Pending;
            };
            let poll = future.poll(cx);
            if poll.is_ready() {
                this.work.set(Work::Idle(None));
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
            this.frame.enter(|| this.work.set(Work::Idle(None)));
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
    #[cold]
    pub fn abandon(mut self: Pin<&mut Self>) {
        if self.is_running() {
            self.as_mut().drop_future(false);
            self.pass_up();
        }
    }
}

#[pinned_drop]
impl<F, Req> PinnedDrop for Below<F, Req> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        if self.is_running() {
            self.abandon();
        }
    }
}

impl InnerCalls {
    /// Adds to what the enclosing code knows of the calls made inside it.
    #[inline]
    pub fn report(change: impl FnOnce(&mut Self)) {
        Frame::with_current(|above| change(&mut above.heard.inner_calls));
    }
}

crate::opaque_debug!(Below<F, Req>);
