//! A call that has started: its lanes and its timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use stormbreak_core::internal::{
    BodyTerms, Call, CallId, Phase, Rare, Time, Timer, contain_panic, report_progress,
};
use stormbreak_core::{Cause, Outcome, Replay, Report};
use tower_service::Service;

use super::lane::{Exchange, HedgeLane, Lane, LaneState};
use super::send::{Event, EventOf};
use super::spans::enter_owned;
use super::step::Step;
use super::{CallSpans, Host, Messages, Started};

/// The state that a call has only once it has started.
pub(super) struct Running<H: Host, Req, Saved, F> {
    pub(super) call: Call<H, Saved>,
    pub(super) main: LaneState<H>,
    pub(super) hedge: Rare<HedgeLane<H, Req, F>>,
    /// The main lane's request may not be sent before this time.
    pub(super) wait_until: Option<Time>,
    pub(super) timer: Timer,
    /// The deadline ends at the response's headers.
    pub(super) long_stream: bool,
}

impl<H: Host, Req, Saved, F> Running<H, Req, Saved, F> {
    #[inline(always)]
    pub(super) fn new(Started { call, id, long_stream }: Started<H, Saved>) -> Self {
        let (main, timer) = (LaneState::new(id), Timer::default());
        Self { call, main, hedge: Rare::NONE, wait_until: None, timer, long_stream }
    }

    /// Ends the call with [`Event::Succeeded`].
    #[inline(always)]
    pub(super) fn finish_success(&mut self) -> Report {
        self.call.finish_success(&mut self.main.attempt, Time::now)
    }

    /// The deadline of the response's body. A long stream has none.
    #[inline(always)]
    pub(super) fn body_deadline(&self) -> Option<Time> {
        (!self.long_stream).then_some(self.call.limit().ends)
    }

    /// The terms for a body that no control is waiting for.
    #[inline(always)]
    pub(super) fn unwatched_body(&self) -> BodyTerms {
        BodyTerms::unwatched(self.body_deadline())
    }

    /// Tells the layers above and the host that the call has ended.
    #[inline(always)]
    pub(super) fn announce_end(&mut self, report: Report) {
        report_progress(self.id(), report);
        self.call.policy.call_ended();
    }

    #[inline(always)]
    pub(super) fn id(&self) -> CallId {
        self.main.heard.call
    }
}

/// One of a call's lanes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    Main,
    Hedge,
}

/// Everything about a running call, borrowed.
pub(super) struct Parts<'a, H: Host, S, Req, Saved, F> {
    pub(super) running: &'a mut Running<H, Req, Saved, F>,
    pub(super) service: &'a mut S,
    pub(super) main: Pin<&'a mut Exchange<Req, F>>,
    pub(super) spans: &'a mut Rare<CallSpans>,
}

impl<H: Host, S, Req, Saved, F> Parts<'_, H, S, Req, Saved, F> {
    #[inline(always)]
    pub(super) fn lane(
        &mut self,
        which: Which,
    ) -> (&mut Call<H, Saved>, Lane<'_, H, Req, F>, &mut S) {
        let Running { call, main, hedge, .. } = self.running;
        let lane = match hedge.as_deref_mut().filter(|_| which == Which::Hedge) {
            Some(hedge) => hedge.lane(),
            None => Lane::new(self.main.as_mut(), main),
        };
        (call, lane, self.service)
    }

    /// Takes the call as far as it can go.
    #[inline(always)]
    pub(super) fn poll<M, Res, E>(mut self, messages: &M, cx: &mut Context<'_>) -> Poll<M::Output>
    where
        S: Service<Req, Future = F, Response = Res, Error = E>,
        F: Future<Output = Result<Res, E>>,
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        if self.main.future.is_none() || self.running.hedge.is_some() || self.spans.is_some() {
            return self.poll_until_idle(messages, None, cx);
        }
        // The fast path: one attempt is in flight, with no hedge or span.
        match self.poll_attempt(Which::Main, messages, true, cx) {
            Event::Succeeded(response) => Poll::Ready(self.succeed(messages, response)),
            Event::Deferred(response, verdict) => {
                let (report, body) = self.finish_deferred(Which::Main, verdict);
                Poll::Ready(self.output(messages, Ok(response), report, body))
            }
            Event::Pending => self.wait_for_attempt(messages, cx),
            event => self.poll_until_idle(messages, Some(event), cx),
        }
    }

    /// Sets the timer for a call whose only attempt is pending.
    #[inline(always)]
    pub(super) fn wait_for_attempt<M, Res, E>(
        self,
        messages: &M,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        S: Service<Req, Future = F, Response = Res, Error = E>,
        F: Future<Output = Result<Res, E>>,
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let Running { call, main, timer, .. } = self.running;
        let ends = if H::RUNS_TIMEOUTS { main.attempt.limit.ends } else { Time::NEVER };
        if timer.poll_until(ends.min(call.hedge_at()), cx).is_ready() {
            return self.poll_until_idle(messages, Some(Event::Pending), cx);
        }
        report_progress(main.heard.call, call.progress());
        Poll::Pending
    }

    /// Steps the lanes and the timer in turn, until the call has ended or must wait. `event` is what
    /// has come of the main lane, if that has been polled already.
    #[inline(never)]
    pub(super) fn poll_until_idle<M, Res, E>(
        mut self,
        messages: &M,
        event: Option<EventOf<M, Req, Res, E>>,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        S: Service<Req, Future = F, Response = Res, Error = E>,
        F: Future<Output = Result<Res, E>>,
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let _entered = self.spans.as_ref().map(|spans| enter_owned(spans.call()));
        // The latest time that the timer has reached in this poll.
        let mut reached = Time(0);
        let mut last_step = None;
        if let Some(event) = event {
            match self.step(Which::Main, messages, event, reached) {
                Ok(output) => return Poll::Ready(output),
                Err(step) => last_step = Some(step),
            }
        }
        while self.poll_timer(last_step, &mut reached, messages.replay(), cx).is_ready() {
            let mut step = Step::Waiting(Time::NEVER);
            for which in [Which::Main, Which::Hedge] {
                if step == Step::Again || which == Which::Hedge && self.running.hedge.is_none() {
                    break;
                }
                let event = self.advance(which, messages, reached, cx);
                match self.step(which, messages, event, reached) {
                    Ok(output) => return Poll::Ready(output),
                    Err(next) => step = step.and(next),
                }
            }
            last_step = Some(step);
        }
        report_progress(self.running.id(), self.running.call.progress());
        Poll::Pending
    }

    /// Is ready when the lanes should be stepped again.
    fn poll_timer(
        &mut self,
        last_step: Option<Step>,
        reached: &mut Time,
        replay: &impl Replay<Req, Saved = Saved>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let Running { call, main, hedge, wait_until, timer, .. } = self.running;
        match (last_step, *wait_until) {
            // Yields once, or a service that fails at once would keep the thread to itself.
            (Some(Step::Again), Some(until)) if until <= Time::now() => {
                *wait_until = None;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            (_, Some(until)) => {
                ready!(timer.poll_until(until, cx));
                *wait_until = None;
            }
            (Some(Step::Waiting(until)), None) => {
                let wake_at = until.min(call.hedge_at());
                ready!(timer.poll_until(wake_at, cx));
                *reached = wake_at;
                if wake_at < until {
                    let request = call.start_hedge(replay, &main.heard, Time::now());
                    **hedge = request.map(|request| HedgeLane::new(main.heard.call, request));
                }
            }
            (Some(Step::Again) | None, None) => {}
        }
        Poll::Ready(())
    }

    #[cold]
    pub(super) fn abandon(self) {
        let Running { call, main, hedge, .. } = self.running;
        let _entered = self.spans.as_ref().map(|spans| enter_owned(spans.call()));
        let now = Time::now();
        // A deadline layer above ends a call by dropping it.
        let mut timed_out_spans = self.spans.take().filter(|_| now >= call.limit().ends);
        let lanes = [Some(Lane::new(self.main, main)), hedge.as_deref_mut().map(HedgeLane::lane)];
        let attempts = lanes.map(|lane| {
            let mut lane = lane?;
            lane.drop_future(call, Phase::Polling);
            if let Some(spans) = &mut timed_out_spans {
                spans.close_attempt(lane.span.take(), &Outcome::timeout().into(), None, lane.heard);
            }
            Some((lane.attempt, &*lane.heard))
        });
        call.abandon(attempts.into_iter().flatten(), now);
        if let Some(mut spans) = timed_out_spans {
            spans.fail(Cause::Timeout);
            spans.close(call.progress());
        }
        contain_panic(|| call.policy.call_ended());
    }
}
