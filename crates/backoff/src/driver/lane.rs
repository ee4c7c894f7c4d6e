//! A place for one attempt. A call has one lane, and a second while it is hedged.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{
    Attempt, Call, CallId, Feedback, Frame, InnerCalls, Phase, Rare, StackLocal,
};
use tower_service::Service;
use tracing::Span;

use super::Host;
use super::spans::enter_owned;

/// The part of a lane that exists before its call starts. With a `request`, the attempt waits to be
/// admitted or for the client to be ready. With a `future`, it has been sent.
#[pin_project]
pub(super) struct Exchange<Req, F> {
    pub(super) request: Option<Req>,
    #[pin]
    pub(super) future: Option<F>,
    /// The attempt's span, if a subscriber wants it.
    pub(super) span: Rare<Span>,
}

impl<Req, F> Exchange<Req, F> {
    #[inline(always)]
    pub(super) fn unsent(request: Req) -> Self {
        Self { request: Some(request), future: None, span: Rare::NONE }
    }

    #[inline(always)]
    pub(super) fn request(self: Pin<&mut Self>) -> &mut Option<Req> {
        self.project().request
    }
}

/// The part of a lane that the engine reads and writes.
pub(super) struct LaneState<H: Host> {
    pub(super) attempt: Attempt<H>,
    /// What the layers below have said about the attempt.
    pub(super) heard: Feedback,
}

impl<H: Host> LaneState<H> {
    #[inline(always)]
    pub(super) fn new(id: CallId) -> Self {
        Self { attempt: Attempt::new(), heard: Feedback::about(id) }
    }
}

/// Both parts of a hedge's lane.
pub(super) struct HedgeLane<H: Host, Req, F> {
    exchange: Pin<Box<Exchange<Req, F>>>,
    state: LaneState<H>,
}

impl<H: Host, Req, F> HedgeLane<H, Req, F> {
    pub(super) fn new(id: CallId, request: Req) -> Box<Self> {
        Box::new(Self { exchange: Box::pin(Exchange::unsent(request)), state: LaneState::new(id) })
    }

    #[inline(always)]
    pub(super) fn lane(&mut self) -> Lane<'_, H, Req, F> {
        Lane::new(self.exchange.as_mut(), &mut self.state)
    }
}

/// Both parts of a lane, borrowed.
pub(super) struct Lane<'a, H: Host, Req, F> {
    pub(super) request: &'a mut Option<Req>,
    future: Pin<&'a mut Option<F>>,
    pub(super) span: &'a mut Rare<Span>,
    pub(super) attempt: &'a mut Attempt<H>,
    pub(super) heard: &'a mut Feedback,
}

impl<'a, H: Host, Req, F> Lane<'a, H, Req, F> {
    #[inline(always)]
    pub(super) fn new(
        exchange: Pin<&'a mut Exchange<Req, F>>,
        state: &'a mut LaneState<H>,
    ) -> Self {
        let (exchange, LaneState { attempt, heard }) = (exchange.project(), state);
        let (request, future, span) = (exchange.request, exchange.future, exchange.span);
        Self { request, future, span, attempt, heard }
    }

    /// Calls `service` with the lane's request, in the attempt's context.
    #[inline(always)]
    pub(super) fn send<Saved>(
        &mut self,
        call: &Call<H, Saved>,
        service: &mut impl Service<Req, Future = F>,
    ) {
        *self.heard = Feedback::about(self.heard.call);
        let _entered = Rare::from(self.span.as_deref().map(enter_owned));
        let frame = self.frame(call, Phase::Calling);
        self.future.set(frame.enter(
            #[inline(always)]
            || Some(service.call(self.request.take()?)),
        ));
    }

    /// Polls the attempt that has been sent.
    #[inline(always)]
    pub(super) fn poll<Saved>(
        &mut self,
        call: &mut Call<H, Saved>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output>
    where
        F: Future,
    {
        let frame = self.frame(call, Phase::Polling);
        // A rejection that did not end the attempt at once was ignored by something below.
        (self.heard.blocks_hedges, self.heard.rejected) = (false, None);
        let _entered = Rare::from(self.span.as_deref().map(enter_owned));
        let poll = call.policy.around_poll(
            #[inline(always)]
            || {
                frame.listen(
                    self.heard,
                    #[inline(always)]
                    || {
                        let Some(future) = self.future.as_mut().as_pin_mut() else {
                            return Poll::Pending;
                        };
                        let poll = future.poll(cx);
                        if poll.is_ready() {
                            self.future.set(None);
                        }
                        poll
                    },
                )
            },
        );
        if poll.is_pending() && std::mem::take(&mut self.heard.inner_calls.needs_timeout) {
            InnerCalls::report(|known| known.needs_timeout = true);
        }
        poll
    }

    /// Drops the attempt's future in the attempt's context, so that the layers below can say how it
    /// ended.
    #[cold]
    pub(super) fn drop_future<Saved>(&mut self, call: &Call<H, Saved>, phase: Phase) {
        if self.future.is_some() {
            self.frame(call, phase).listen(self.heard, || self.future.set(None));
        }
    }

    /// Ends the attempt in a way that is neutral for every control.
    #[cold]
    pub(super) fn cancel<Saved>(&mut self, call: &mut Call<H, Saved>) {
        self.drop_future(call, Phase::Cancelling);
        *self.span = Rare::NONE;
        if self.attempt.is_open() {
            call.release(self.attempt);
        }
    }

    /// The context in which the attempt runs.
    #[inline(always)]
    fn frame<Saved>(&self, call: &Call<H, Saved>, phase: Phase) -> Frame {
        let mut stack = StackLocal {
            allowed: self.attempt.limit.allowed,
            attempt: self.attempt.retry_number,
            ..StackLocal::in_loop(
                self.heard.call,
                phase,
                self.attempt.limit.started,
                call.limit().ends,
            )
        };
        call.policy.adjust(&mut stack);
        Frame { inherited: call.inherited_inside(self.attempt), stack }
    }
}
