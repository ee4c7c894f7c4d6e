//! The one loop that drives a call.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use stormbreak_core::control::Control;
use stormbreak_core::internal::{
    Attempt, BodyTerms, Call, Ending, Event, Frame, Health, LateOutcome, Next, Policy, Resumption,
    Time, Timer, Verdict, contain_panic, deadline_exceeded,
};
use stormbreak_core::{Cause, ErrorKind, Outcome, Rejection, Replay, Report, StopReason};
use tower_service::Service;

use super::messages::Messages;
use super::spans::CallSpans;

/// One call. `F` is the future of the service `S`, and `Kept` is an attempt's result.
// With `S: Service<Req>` here, rustc fails to prove that users' futures are `Send`.
#[pin_project(PinnedDrop)]
pub struct Driver<P: Policy, S, Req, Saved, F, Kept = ()> {
    service: S,
    /// The first attempt, and then each retry. It has its request from the start, so that starting the
    /// call moves nothing large.
    #[pin]
    main: Attempt<P::Control, Req, F>,
    state: Option<State<P, Req, Saved, F, Kept>>,
}

/// What a call has once it has started.
struct State<P: Policy, Req, Saved, F, Kept> {
    call: Call<P, Saved>,
    hedge: Option<Hedge<P::Control, Req, F>>,
    /// The end of the backoff before the main attempt.
    retry_at: Option<Time>,
    timer: Timer,
    spans: Option<Box<CallSpans>>,
    /// The last failure, if the call [keeps results](Placement::keeps_results).
    kept: Option<Box<Kept>>,
    placement: Placement,
    is_first_poll: bool,
}

/// How a call stands to the layers above it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The layer above works on the same call.
    pub is_joined: bool,
    /// Each failure is kept until its retry is sent, to give to the caller if the deadline comes first.
    /// That is for a call that can neither make a rejection nor leave that to a layer above. Any other
    /// drops the failure, which frees its connection during the wait.
    pub keeps_results: bool,
}

/// A driver whose call has started, during one poll.
struct Running<'a, P: Policy, S, Req, Saved, F, Kept> {
    service: &'a mut S,
    main: Pin<&'a mut Attempt<P::Control, Req, F>>,
    state: &'a mut State<P, Req, Saved, F, Kept>,
}

/// Where one attempt has got to.
enum Step<Output> {
    Done(Output),
    /// The call's attempts have changed, and must be polled again.
    Again,
    /// It must be polled when the task is woken, and at this time at the latest.
    Wait(Time),
}

type Hedge<K, Req, F> = Pin<Box<Attempt<K, Req, F>>>;

type Attempted<M, Req, Res, E> =
    Result<<M as Messages<Req, Res, E>>::Response, <M as Messages<Req, Res, E>>::Failure>;

impl<P: Policy, S, Req, Saved, F, Kept> Driver<P, S, Req, Saved, F, Kept> {
    /// A call that will send `request` through `service`, once it has been [started](Self::start).
    #[inline]
    pub fn new(service: S, request: Req) -> Self {
        Self { service, main: Attempt::unopened(request), state: None }
    }

    /// The request, until its first attempt is sent.
    #[inline]
    pub fn request(self: Pin<&mut Self>) -> Option<&mut Req> {
        self.project().main.request()
    }

    /// Starts `call` in place, by giving it and the request to `start`.
    #[inline]
    pub fn start(
        self: Pin<&mut Self>,
        replay: &impl Replay<Req>,
        call: Call<P, Saved>,
        placement: Placement,
        start: impl FnOnce(&mut Call<P, Saved>, &mut Req),
    ) {
        let mut this = self.project();
        let Some(request) = this.main.as_mut().request().filter(|_| this.state.is_none()) else {
            return;
        };
        let State { call, spans, .. } = this.state.insert(State {
            call,
            hedge: None,
            retry_at: None,
            timer: Timer::default(),
            spans: None,
            kept: None,
            placement,
            is_first_poll: true,
        });
        start(call, request);
        if CallSpans::are_wanted() {
            *spans = Some(CallSpans::open(call.policy.name(), replay.summarize(request)));
        }
        this.main.open(call.next_attempt());
    }

    /// Makes a call that has just started the rest of one whose body has broken off, if the engine allows that.
    pub fn resume(
        self: Pin<&mut Self>,
        replay: &impl Replay<Req, Saved = Saved>,
        resumption: Resumption,
    ) -> Result<(), StopReason> {
        let Running { mut main, state, .. } = self.running().ok_or(StopReason::Final)?;
        let (at, request) = state.call.resume(replay, resumption)?;
        main.set(state.call.attempt(request));
        (state.retry_at, state.is_first_poll) = (Some(at), false);
        Ok(())
    }

    #[inline]
    fn running(self: Pin<&mut Self>) -> Option<Running<'_, P, S, Req, Saved, F, Kept>> {
        let this = self.project();
        Some(Running { service: this.service, main: this.main, state: this.state.as_mut()? })
    }

    /// Takes the call as far as it can go.
    #[inline]
    pub fn poll<M, Res, E>(
        self: Pin<&mut Self>,
        messages: &M,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        S: Service<Req, Future = F, Response = Res, Error = E>,
        F: Future<Output = Result<Res, E>>,
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        let Some(mut this) = self.running() else { return Poll::Pending };
        let _entered = this.state.spans.as_ref().map(|spans| spans.call().clone().entered());
        this.poll_attempts(messages, cx)
    }
}

impl<P: Policy, S, Req, Saved, F, Kept, Res, E> Running<'_, P, S, Req, Saved, F, Kept>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
{
    #[inline]
    fn poll_attempts<M>(&mut self, messages: &M, cx: &mut Context<'_>) -> Poll<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        // The latest time that the timer has reached in this poll.
        let mut reached = Time(0);
        loop {
            if let Some(at) = self.state.retry_at {
                if self.state.timer.poll_until(at, cx).is_pending() {
                    break;
                }
                (self.state.retry_at, reached) = (None, at);
            }
            let mut step = self.step::<false, M>(messages, reached, cx);
            if let (Step::Wait(until), Some(_)) = (&step, &self.state.hedge) {
                step = self.step_hedge(*until, messages, reached, cx);
            }
            let wake_at = match step {
                Step::Done(output) => return Poll::Ready(output),
                Step::Wait(until) => until,
                // Yields once, or a service that fails at once would keep the thread to itself.
                Step::Again if self.state.retry_at.take_if(|at| *at <= Time::now()).is_some() => {
                    cx.waker().wake_by_ref();
                    break;
                }
                Step::Again => continue,
            };
            let hedge_at = self.state.call.hedge_at();
            reached = wake_at.min(hedge_at);
            if self.state.timer.poll_until(reached, cx).is_pending() {
                break;
            }
            if hedge_at < wake_at {
                let hedge =
                    self.state.call.start_hedge(messages.replay(), self.main.as_mut(), Time::now());
                if let Some(mut earlier) =
                    hedge.and_then(|it| self.state.hedge.replace(Box::pin(it)))
                {
                    earlier.as_mut().release(self.state.call.policy.control());
                }
            }
        }
        self.tell_above(self.state.call.progress());
        Poll::Pending
    }

    /// Polls the hedge, while the main attempt waits `until` then.
    #[cold]
    fn step_hedge<M>(
        &mut self,
        until: Time,
        messages: &M,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> Step<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        match self.step::<true, M>(messages, reached, cx) {
            Step::Wait(hedges) => Step::Wait(until.min(hedges)),
            step => step,
        }
    }

    /// Polls the main attempt or its hedge, and acts on what comes of that.
    #[inline]
    fn step<const IS_HEDGE: bool, M>(
        &mut self,
        messages: &M,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> Step<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        let has_hedge = self.state.hedge.is_some();
        let Some(mut attempt) = pick(IS_HEDGE, &mut self.main, &mut self.state.hedge) else {
            return Step::Wait(Time::NEVER);
        };
        let (call, spans) = (&mut self.state.call, &mut self.state.spans);
        let started = mem::take(&mut self.state.is_first_poll).then_some(call.limit().started);
        let mut _entered =
            spans.as_ref().and_then(|it| Some(it.attempt(IS_HEDGE)?.clone().entered()));
        let prepare = |request: &mut Req, frame: &Frame, now| {
            let deadline = call.body_deadline().map_or(Time::NEVER, |_| frame.inherited.deadline);
            messages.stamp(&call.policy, request, frame, deadline, now);
            _entered = spans.as_mut().map(|it| it.open_attempt(IS_HEDGE).clone().entered());
        };
        let now = || started.unwrap_or_else(|| Time::now().max(reached));
        let event =
            attempt.as_mut().poll(call.policy.control(), Ok(self.service), now, prepare, cx);
        drop(_entered);

        let (result, verdict) = match event {
            Event::Answered(result) => {
                messages.judge(result, attempt.limit(), call.body_deadline())
            }
            Event::InFlight => {
                self.state.kept = None;
                call.count(attempt.as_mut());
                let limit = attempt.limit();
                if call.policy.time_rules().is_none() {
                    return Step::Wait(Time::NEVER);
                }
                // A hedged call checks the clock, so that this timeout is recorded before the other
                // attempt is polled.
                let is_over = reached >= limit.ends
                    || has_hedge && limit.ends < call.limit().ends && Time::now() >= limit.ends;
                let Some(result) = is_over.then(|| M::rejected(limit.rejection(), None)).flatten()
                else {
                    return Step::Wait(limit.ends);
                };
                attempt.time_out();
                (result, Outcome::timeout().into())
            }
            Event::Waiting(until) if until > reached => return Step::Wait(until),
            Event::Waiting(_) => return self.refused(IS_HEDGE, messages, deadline_exceeded(true)),
            Event::Refused(rejection) => return self.refused(IS_HEDGE, messages, rejection),
            Event::ClientFailed(error) => return self.client_failed(IS_HEDGE, messages, error),
        };
        self.finish(IS_HEDGE, messages, result, verdict, reached)
    }

    /// Has the engine decide what follows an attempt's result, and carries that out.
    #[inline]
    fn finish<M>(
        &mut self,
        is_hedge: bool,
        messages: &M,
        result: Attempted<M, Req, Res, E>,
        verdict: Verdict,
        reached: Time,
    ) -> Step<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        let needs_status = verdict.failed() || verdict.conflict || self.state.spans.is_some();
        let status = needs_status.then(|| messages.status(&result)).flatten();
        if let Some(spans) = &mut self.state.spans {
            spans.close_attempt(is_hedge, &verdict, status);
        }
        let is_hedged = self.is_other_in_flight(is_hedge);
        let ending = Ending { verdict, is_error: result.is_err(), status, is_hedged };
        let may_be_silent = verdict.health == Health::Deferred
            && self.state.call.is_callers_fault(Health::TimedOut);
        let Some(attempt) = pick(is_hedge, &mut self.main, &mut self.state.hedge) else {
            return Step::Again;
        };
        match self
            .state
            .call
            .finish(messages.replay(), attempt, ending, || Time::now().max(reached))
        {
            Next::Done(report, late) => {
                return Step::Done(self.end(messages, result, report, late, may_be_silent));
            }
            Next::AwaitOther => {}
            Next::RetryAt(at, request) => {
                self.release_attempts();
                self.main.set(self.state.call.attempt(request));
                self.state.retry_at = Some(at);
                self.state.kept =
                    self.state.placement.keeps_results.then(|| Box::new(M::keep(result)));
            }
        }
        Step::Again
    }

    #[cold]
    fn refused<M>(&mut self, is_hedge: bool, messages: &M, rejection: Rejection) -> Step<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept>,
    {
        let Some(result) = M::rejected(rejection, self.state.kept.take().map(|kept| *kept)) else {
            // A deadline layer above is about to end the call.
            return Step::Wait(Time::NEVER);
        };
        let is_hedged = self.is_other_in_flight(is_hedge);
        let attempt = pick(is_hedge, &mut self.main, &mut self.state.hedge);
        let Some(report) =
            attempt.and_then(|it| self.state.call.reject(it, rejection.kind(), is_hedged))
        else {
            return Step::Again;
        };
        if let Some(spans) = &mut self.state.spans {
            spans.fail(Cause::of_rejection(rejection.kind()));
        }
        Step::Done(self.end(messages, result, report, None, false))
    }

    /// Ends the call with an error from the client's `poll_ready`, unless only a hedge has met it.
    #[cold]
    fn client_failed<M>(&mut self, is_hedge: bool, messages: &M, error: E) -> Step<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P>,
    {
        if let Some(hedge) = self.state.hedge.as_mut().filter(|_| is_hedge) {
            self.state.call.reject(hedge.as_mut(), ErrorKind::Inner, true);
            return Step::Again;
        }
        if let Some(spans) = &mut self.state.spans {
            spans.fail(Cause::Other);
        }
        let report = self.state.call.give_up(StopReason::Final);
        Step::Done(self.end(messages, Err(M::inner(error)), report, None, false))
    }

    /// Drops the attempt that has lost, if the call was hedged, and makes the call's output.
    #[inline]
    fn end<M: Messages<Req, Res, E, Policy = P>>(
        &mut self,
        messages: &M,
        result: Attempted<M, Req, Res, E>,
        report: Report,
        late: Option<LateOutcome>,
        may_be_silent: bool,
    ) -> M::Output {
        self.release_attempts();
        let mut body = BodyTerms { late, ..BodyTerms::unwatched(self.state.call.body_deadline()) };
        body.may_be_silent |= may_be_silent;
        if let Some(spans) = self.state.spans.take() {
            spans.close_with_body(report, &mut body);
        }
        self.state.timer.recycle();
        self.tell_above(report);
        self.state.call.policy.call_ended();
        messages.output(&self.state.call.policy, result, report, body)
    }
}

impl<P: Policy, S, Req, Saved, F, Kept> Running<'_, P, S, Req, Saved, F, Kept> {
    fn is_other_in_flight(&self, is_hedge: bool) -> bool {
        let hedge = self.state.hedge.as_deref();
        hedge.is_some_and(|hedge| if is_hedge { &*self.main } else { hedge }.is_in_flight())
    }

    #[inline]
    fn release_attempts(&mut self) {
        let control = self.state.call.policy.control();
        if self.main.is_open() {
            self.main.as_mut().release(control);
        }
        if let Some(mut hedge) = self.state.hedge.take() {
            hedge.as_mut().release(control);
        }
    }

    /// Tells the layers above, and `context::reported`, how far the call has come or how it ended.
    #[inline]
    fn tell_above(&self, report: Report) {
        Frame::with_current(|Frame { heard, .. }| {
            heard.inner_calls.last_report = Some(report);
            heard.inner_calls.waited |= self.main.heard().inner_calls.waited;
            if self.state.placement.is_joined {
                heard.own_call.report = Some(report);
            }
        });
    }
}

/// The main attempt or its hedge, if it has not ended.
#[inline]
fn pick<'a, K: Control, Req, F>(
    is_hedge: bool,
    main: &'a mut Pin<&mut Attempt<K, Req, F>>,
    hedge: &'a mut Option<Hedge<K, Req, F>>,
) -> Option<Pin<&'a mut Attempt<K, Req, F>>> {
    let attempt = if is_hedge { hedge.as_mut()?.as_mut() } else { main.as_mut() };
    attempt.is_open().then_some(attempt)
}

#[pinned_drop]
impl<P: Policy, S, Req, Saved, F, Kept> PinnedDrop for Driver<P, S, Req, Saved, F, Kept> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        if let Some(running) = self.running().filter(|it| it.state.call.is_running()) {
            running.abandon();
        }
    }
}

impl<P: Policy, S, Req, Saved, F, Kept> Running<'_, P, S, Req, Saved, F, Kept> {
    /// Ends a call that its caller has dropped.
    #[cold]
    fn abandon(mut self) {
        let _entered = self.state.spans.as_ref().map(|spans| spans.call().clone().entered());
        let now = Time::now();
        for is_hedge in [false, true] {
            if let Some(attempt) = pick(is_hedge, &mut self.main, &mut self.state.hedge) {
                self.state.call.abandon_attempt(attempt, now);
            }
        }
        let report = self.state.call.abandon(now);
        // A deadline layer above ends a call by dropping it.
        if let Some(mut spans) =
            self.state.spans.take().filter(|_| now >= self.state.call.limit().ends)
        {
            for is_hedge in [false, true] {
                spans.close_attempt(is_hedge, &Outcome::timeout().into(), None);
            }
            spans.fail(Cause::Timeout);
            spans.close(report);
        }
        contain_panic(|| self.state.call.policy.call_ended());
    }
}

impl<P: Policy, S, Req, Saved, F, Kept> std::fmt::Debug for Driver<P, S, Req, Saved, F, Kept> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
