//! Acts on what has come of a lane: has the engine decide what follows, and carries that out.

use stormbreak_core::internal::{
    BodyTerms, Ending, Health, InnerCalls, Next, NotAdmitted, Phase, Time, Verdict, paused,
};
use stormbreak_core::{Cause, Outcome, Replay, Report, StopReason};
use tower_service::Service;

use super::running::{Parts, Which};
use super::send::{Event, EventOf};
use super::{Host, Messages};

/// Where a lane has got to, if the call has not ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// The lanes have changed, and must be stepped again.
    Again,
    /// The lane is waiting, at the latest until this time.
    Waiting(Time),
}

impl Step {
    /// Where two lanes have got to together.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Waiting(first), Self::Waiting(second)) => Self::Waiting(first.min(second)),
            _ => Self::Again,
        }
    }
}

/// The call's output if it has ended, or else where the lane has got to.
type Progress<T> = Result<T, Step>;

/// The result of one attempt.
type Attempted<M, Req, Res, E> =
    Result<<M as Messages<Req, Res, E>>::Response, <M as Messages<Req, Res, E>>::Failure>;

impl<H: Host, S, Req, Saved, F, Res, E> Parts<'_, H, S, Req, Saved, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
{
    /// Acts on `event`. `reached` is a time that the timer has passed.
    pub(super) fn step<M>(
        &mut self,
        which: Which,
        messages: &M,
        event: EventOf<M, Req, Res, E>,
        reached: Time,
    ) -> Progress<M::Output>
    where
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        match event {
            Event::Idle => Err(Step::Waiting(Time::NEVER)),
            Event::NotAdmitted(refusal) => self.not_admitted(which, messages, refusal),
            Event::ClientBusy(now) => {
                let (call, lane, _) = self.lane(which);
                call.wait_for_client(lane.attempt, now);
                let is_enforced = call.policy.time_rules().is_enforced;
                Err(Step::Waiting(if is_enforced { call.limit().ends } else { Time::NEVER }))
            }
            Event::ClientFailed(error) => self.client_failed(which, messages, error),
            Event::Pending if H::RUNS_TIMEOUTS => self.check_timeout(which, messages, reached),
            Event::Pending => Err(Step::Waiting(Time::NEVER)),
            Event::Succeeded(response) => Ok(self.succeed(messages, response)),
            Event::Deferred(response, verdict) => {
                self.attempt_ended(which, messages, Ok(response), verdict, reached)
            }
            Event::Ended(result, verdict) => {
                self.attempt_ended(which, messages, result, verdict, reached)
            }
        }
    }

    fn not_admitted<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        which: Which,
        messages: &M,
        refusal: NotAdmitted,
    ) -> Progress<M::Output> {
        let rejection = match refusal {
            NotAdmitted::WaitUntil(until) if which == Which::Main => {
                self.running.wait_until = Some(until);
                return Err(Step::Again);
            }
            NotAdmitted::WaitUntil(_) => paused(0, false),
            NotAdmitted::Rejected(rejection) => rejection,
        };
        let Some(failure) = M::rejected(rejection) else {
            // The layer keeps the inner error type, so only a deadline layer above can fail the call.
            InnerCalls::report(|known| known.needs_timeout = true);
            return Err(Step::Waiting(Time::NEVER));
        };
        *self.lane(which).1.request = None;
        let report = self.running.call.reject(rejection.kind()).ok_or(Step::Again)?;
        if let Some(spans) = &mut **self.spans {
            spans.fail(Cause::of_rejection(rejection.kind()));
        }
        Ok(self.end(messages, Err(failure), report))
    }

    /// Ends the call with an error from the client's `poll_ready`, unless only a hedge has met it.
    #[cold]
    fn client_failed<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        which: Which,
        messages: &M,
        error: E,
    ) -> Progress<M::Output> {
        if which == Which::Hedge && self.running.main.attempt.is_open() {
            let (call, mut hedge, _) = self.lane(which);
            hedge.cancel(call);
            *hedge.request = None;
            return Err(Step::Again);
        }
        let (call, mut main, _) = self.lane(Which::Main);
        main.cancel(call);
        if let Some(spans) = &mut **self.spans {
            spans.fail(Cause::Other);
        }
        let report = self.running.call.give_up(StopReason::Final);
        Ok(self.end(messages, Err(M::inner(error)), report))
    }

    /// Ends the lane's attempt if its time is up.
    #[cold]
    fn check_timeout<M>(&mut self, which: Which, messages: &M, reached: Time) -> Progress<M::Output>
    where
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let is_hedged = self.running.hedge.is_some();
        let (call, mut lane, _) = self.lane(which);
        let limit = lane.attempt.limit;
        // A hedged call checks the clock here, so that this attempt's timeout is recorded before the
        // other lane is polled.
        let is_over = reached >= limit.ends
            || is_hedged && limit.ends < call.limit().ends && Time::now() >= limit.ends;
        let failure = is_over.then(|| M::rejected(limit.rejection())).flatten();
        let failure = failure.ok_or(Step::Waiting(limit.ends))?;
        lane.drop_future(call, Phase::Polling);
        self.attempt_ended(which, messages, Err(failure), Outcome::timeout().into(), reached)
    }

    /// Has the engine decide what follows an attempt, and carries that out.
    fn attempt_ended<M>(
        &mut self,
        which: Which,
        messages: &M,
        result: Attempted<M, Req, Res, E>,
        verdict: Verdict,
        reached: Time,
    ) -> Progress<M::Output>
    where
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let mut spans = self.spans.take();
        let (call, lane, _) = self.lane(which);
        if result.is_ok() {
            // If there was a rejection, a layer in between has replaced it, with a fallback perhaps.
            lane.heard.rejected = None;
        }
        let status = (verdict.failed() || verdict.conflict || spans.is_some())
            .then(|| messages.status(&result))
            .flatten();
        if let Some(spans) = &mut spans {
            spans.close_attempt(lane.span.take(), &verdict, status, lane.heard);
        }
        if result.is_ok() && verdict.health == Health::Deferred {
            let (report, body) = self.finish_deferred(which, verdict);
            **self.spans = spans;
            return Ok(self.end_with_body(messages, result, report, body));
        }
        let ending = Ending { verdict, status, heard: lane.heard };
        let next = call.finish(messages.replay(), lane.attempt, ending, Time::now().max(reached));
        **self.spans = spans;
        match next {
            Next::Done(report) => return Ok(self.end(messages, result, report)),
            Next::AwaitOther => {}
            Next::RetryAt(at, request) => {
                *self.main.as_mut().request() = Some(request);
                self.running.wait_until = Some(at);
                // A hedge that has not been sent yet would go beside the retry, with no grant.
                *self.running.hedge = None;
            }
        }
        // The failed response is dropped here, which frees its connection during the wait.
        Err(Step::Again)
    }

    fn end<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        messages: &M,
        result: Attempted<M, Req, Res, E>,
        report: Report,
    ) -> M::Output {
        self.end_with_body(messages, result, report, self.running.unwatched_body())
    }

    /// Drops the attempt that has lost, if the call was hedged, and makes the call's output.
    fn end_with_body<M: Messages<Req, Res, E, Host = H>>(
        &mut self,
        messages: &M,
        result: Attempted<M, Req, Res, E>,
        report: Report,
        mut body: BodyTerms,
    ) -> M::Output {
        if let Some(mut hedge) = self.running.hedge.take() {
            let (call, mut main, _) = self.lane(Which::Main);
            main.cancel(call);
            hedge.lane().cancel(call);
        }
        if let Some(spans) = self.spans.take() {
            spans.close_with_body(report, &mut body);
        }
        self.output(messages, result, report, body)
    }
}
