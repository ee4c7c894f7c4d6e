//! Sends one lane's request and polls its attempt.
//!
//! A first poll runs [`Parts::send`] and [`Parts::poll_attempt`] on state that is still in local
//! variables. So they are inlined, and pass no reference to that state to any function that is not.

use std::task::{Context, Poll};

use stormbreak_core::internal::{BodyTerms, Health, Inherited, NotAdmitted, Time, Verdict};
use stormbreak_core::{Replay, Report};
use tower_service::Service;

use super::running::{Parts, Which};
use super::{Host, Messages};

/// What has come of sending or polling a lane. The service's error is `E`, and the caller's is `Failure`.
pub(super) enum Event<Response, Failure, E> {
    /// The lane has no request and no attempt.
    Idle,
    NotAdmitted(NotAdmitted),
    /// The client was not ready at this time.
    ClientBusy(Time),
    ClientFailed(E),
    /// The attempt is in flight.
    Pending,
    /// The attempt was a plain success, in a call with no hedge and no spans.
    Succeeded(Response),
    /// The attempt's outcome depends on its response's body, in a call with no hedge and no spans.
    Deferred(Response, Verdict),
    Ended(Result<Response, Failure>, Verdict),
}

pub(super) type EventOf<M, Req, Res, E> =
    Event<<M as Messages<Req, Res, E>>::Response, <M as Messages<Req, Res, E>>::Failure, E>;

impl<H: Host, S, Req, Saved, F, Res, E> Parts<'_, H, S, Req, Saved, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
{
    /// Sends the lane's request if it has not gone yet, and polls its attempt. `reached` is a time that
    /// the timer has passed.
    pub(super) fn advance<M>(
        &mut self,
        which: Which,
        messages: &M,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> EventOf<M, Req, Res, E>
    where
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let (call, lane, _) = self.lane(which);
        if lane.request.is_some() {
            let now = Time::now().max(reached);
            let admitted = match lane.attempt.is_open() {
                true => call.readmit(lane.attempt, now),
                false => call.start_attempt(lane.attempt, now),
            };
            if let Err(refusal) = admitted {
                return Event::NotAdmitted(refusal);
            }
            if let Some(not_sent) = self.send(which, messages, now, cx) {
                return not_sent;
            }
        } else if !lane.attempt.is_open() {
            return Event::Idle;
        }
        let is_plain = self.spans.is_none() && self.running.hedge.is_none();
        self.poll_attempt(which, messages, is_plain, cx)
    }

    /// Hands the request of the lane's admitted attempt to the client, or says why it could not.
    #[inline(always)]
    pub(super) fn send<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        which: Which,
        messages: &M,
        now: Time,
        cx: &mut Context<'_>,
    ) -> Option<EventOf<M, Req, Res, E>> {
        match self.service.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => return Some(Event::ClientFailed(error)),
            Poll::Pending => return Some(Event::ClientBusy(now)),
        }
        if let Some(span) = self.spans.as_mut().map(|spans| spans.open_attempt()) {
            **self.lane(which).1.span = Some(span);
        }
        let long_stream = self.running.long_stream;
        let (call, mut lane, service) = self.lane(which);
        let (request, retry_number) = (lane.request.as_mut()?, lane.attempt.retry_number);
        call.send(lane.attempt);
        let inherited = call.inherited_inside(lane.attempt);
        let deadline = if long_stream { Time::NEVER } else { inherited.deadline };
        let signals = Inherited { deadline, ..inherited };
        messages.stamp(&call.policy, request, &signals, retry_number, now);
        lane.send(call, service);
        None
    }

    /// Polls the attempt that the lane has sent. The call `is_plain` if it has no hedge and no spans.
    #[inline(always)]
    pub(super) fn poll_attempt<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        which: Which,
        messages: &M,
        is_plain: bool,
        cx: &mut Context<'_>,
    ) -> EventOf<M, Req, Res, E> {
        let (call, mut lane, _) = self.lane(which);
        let Poll::Ready(result) = lane.poll(call, cx) else {
            call.confirm_sent();
            return Event::Pending;
        };
        let (limit, body_deadline) = (lane.attempt.limit, self.running.body_deadline());
        // Taking the result apart first lets the compiler keep a response in registers.
        let (result, verdict) = match result {
            Ok(response) => match messages.judge(Ok(response), &limit, body_deadline) {
                (Ok(response), verdict) if is_plain && verdict.is_plain_success() => {
                    return Event::Succeeded(response);
                }
                (Ok(response), verdict) if is_plain && verdict.health == Health::Deferred => {
                    return Event::Deferred(response, verdict);
                }
                judged => judged,
            },
            Err(error) => messages.judge(Err(error), &limit, body_deadline),
        };
        Event::Ended(result, verdict)
    }

    /// Ends the call with the response of [`Event::Succeeded`].
    #[inline(always)]
    pub(super) fn succeed<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        messages: &M,
        response: M::Response,
    ) -> M::Output {
        let report = self.running.finish_success();
        self.output(messages, Ok(response), report, self.running.unwatched_body())
    }

    /// Ends the call with a response whose body will tell the controls how the lane's attempt ended.
    #[inline(always)]
    pub(super) fn finish_deferred(
        &mut self,
        which: Which,
        verdict: Verdict,
    ) -> (Report, BodyTerms) {
        let mut body = self.running.unwatched_body();
        let (call, lane, _) = self.lane(which);
        body.may_be_silent |= call.is_callers_fault(Health::TimedOut);
        let (report, late) = call.finish_deferred(lane.attempt, verdict, Time::now);
        (report, BodyTerms { late, ..body })
    }

    /// Makes the output of a call that has ended.
    #[inline(always)]
    pub(super) fn output<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        messages: &M,
        result: Result<M::Response, M::Failure>,
        report: Report,
        body: BodyTerms,
    ) -> M::Output {
        self.running.timer.recycle();
        self.running.announce_end(report);
        messages.output(&self.running.call.policy, result, report, body)
    }
}
