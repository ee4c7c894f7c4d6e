//! The one loop that drives a call.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use stormbreak_core::control::Control;
use stormbreak_core::internal::{
    Attempt, BodyTerms, Call, Ending, Event, Frame, Health, Next, Policy, Rare, Resumption, Time,
    Timer, contain_panic, deadline_exceeded, fill,
};
use stormbreak_core::{Cause, ErrorKind, Outcome, Replay, Report, StopReason};
use tower_service::Service;
use tracing::Span;
use tracing::span::EnteredSpan;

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
    hedge: Rare<Hedge<P::Control, Req, F>>,
    /// The end of the backoff before the main attempt.
    retry_at: Option<Time>,
    timer: Timer,
    spans: Rare<Box<CallSpans>>,
    /// The last failure, if the call [keeps results](Placement::keeps_results).
    kept: Rare<Box<Kept>>,
    placement: Placement,
    is_first_poll: bool,
}

/// How a call stands to the layers above it.
#[derive(Clone, Copy, Debug, Default)]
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

type Hedge<K, Req, F> = Pin<Box<Attempt<K, Req, F>>>;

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

    /// Makes a call under `policy`, and starts it in place by giving it and the request to `start`.
    #[inline]
    pub fn start(
        self: Pin<&mut Self>,
        replay: &impl Replay<Req>,
        policy: impl FnOnce() -> P,
        start: impl FnOnce(&mut Call<P, Saved>, &mut Req) -> Placement,
    ) {
        let mut this = self.project();
        let Some(request) = this.main.as_mut().request().filter(|_| this.state.is_none()) else {
            return;
        };
        let State { call, spans, placement, .. } = fill(
            this.state,
            State {
                call: Call::new(policy()),
                hedge: Rare::none(),
                retry_at: None,
                timer: Timer::default(),
                spans: Rare::none(),
                kept: Rare::none(),
                placement: Placement::default(),
                is_first_poll: true,
            },
        );
        *placement = start(call, request);
        if CallSpans::are_wanted() {
            **spans = Some(CallSpans::open(call.policy.name(), replay.summarize(request)));
        }
        call.open_attempt(this.main.open());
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
        let mut entered = Rare::none();
        if let Some(spans) = &*this.state.spans {
            enter(&mut entered, spans.call());
        }
        this.poll_attempts(messages, Time(0), cx)
    }
}

impl<P: Policy, S, Req, Saved, F, Kept, Res, E> Running<'_, P, S, Req, Saved, F, Kept>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
{
    /// Polls the attempts until one has ended. `reached` is the latest time that the timer has reached in
    /// this poll.
    #[inline]
    fn poll_attempts<M>(
        &mut self,
        messages: &M,
        mut reached: Time,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        loop {
            if let Some(at) = self.state.retry_at {
                if self.state.timer.poll_until(at, cx).is_pending() {
                    break;
                }
                (self.state.retry_at, reached) = (None, at);
            }
            let (mut wake_at, mut is_hedge) = (Time::NEVER, false);
            loop {
                let until = match self.poll_attempt(is_hedge, messages, reached, cx) {
                    Event::Answered(answer) => {
                        return self.finish(is_hedge, messages, Some(answer), reached, cx);
                    }
                    Event::AsksAgain => continue,
                    Event::InFlight => match self.note_in_flight(is_hedge, reached) {
                        Some(ends) => ends,
                        None => return self.finish(is_hedge, messages, None, reached, cx),
                    },
                    Event::Waiting(until) if until > reached => until,
                    // It waits for the deadline layer above, which is about to end the call.
                    Event::Waiting(_) | Event::Refused(_) if !self.can_reject() => Time::NEVER,
                    unsent => return self.finish_unsent(is_hedge, messages, unsent, reached, cx),
                };
                wake_at = wake_at.min(until);
                if self.state.hedge.is_none() || mem::replace(&mut is_hedge, true) {
                    break;
                }
            }
            let hedge_at = self.state.call.hedge_at();
            reached = wake_at.min(hedge_at);
            if self.state.timer.poll_until(reached, cx).is_pending() {
                break;
            }
            if hedge_at < wake_at {
                self.start_hedge(messages.replay());
            }
        }
        self.tell_above(self.state.call.progress());
        Poll::Pending
    }

    /// Polls the main attempt or its hedge.
    #[inline]
    fn poll_attempt<M>(
        &mut self,
        is_hedge: bool,
        messages: &M,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> Event<Res, E>
    where
        M: Messages<Req, Res, E, Policy = P>,
    {
        let mut entered = Rare::none();
        if let Some(span) = self.state.spans.as_ref().and_then(|it| it.attempt(is_hedge)) {
            enter(&mut entered, span);
        }
        if pick(is_hedge, &mut self.main, &mut self.state.hedge).is_some_and(|it| it.is_asking())
            && let Err(event) = self.send(is_hedge, messages, reached, &mut entered, cx)
        {
            return event;
        }
        match pick(is_hedge, &mut self.main, &mut self.state.hedge) {
            Some(attempt) => attempt.poll(self.state.call.policy.control(), cx),
            None => Event::Waiting(Time::NEVER),
        }
    }

    /// Sends an attempt if its turn has come, and leaves its span `entered`.
    #[inline(never)]
    fn send<M: Messages<Req, Res, E, Policy = P>>(
        &mut self,
        is_hedge: bool,
        messages: &M,
        reached: Time,
        entered: &mut Option<EnteredSpan>,
        cx: &mut Context<'_>,
    ) -> Result<(), Event<Res, E>> {
        let State { call, spans, hedge, is_first_poll, .. } = &mut *self.state;
        let Some(attempt) = pick(is_hedge, &mut self.main, hedge) else { return Ok(()) };
        let now = match mem::take(is_first_poll) {
            true => call.limit().started,
            false => Time::now().max(reached),
        };
        let prepare = |request: &mut Req, frame: &Frame, now| {
            let deadline = call.body_deadline().map_or(Time::NEVER, |_| frame.inherited.deadline);
            messages.stamp(&call.policy, request, frame, deadline, now);
            if let Some(spans) = &mut **spans {
                enter(entered, spans.open_attempt(is_hedge));
            }
        };
        attempt.send(call.policy.control(), Ok(self.service), now, prepare, cx)
    }

    /// Has the engine decide what follows an attempt, and carries that out. One that has timed out has no
    /// `answer`.
    #[inline(never)]
    fn finish<M>(
        &mut self,
        is_hedge: bool,
        messages: &M,
        answer: Option<Result<Res, E>>,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        let is_hedged = self.is_other_in_flight(is_hedge);
        let State { call, hedge, spans, .. } = &mut *self.state;
        let Some(mut attempt) = pick(is_hedge, &mut self.main, hedge) else { return Poll::Pending };
        let (result, verdict) = match answer {
            Some(answer) => messages.judge(answer, attempt.limit(), call.body_deadline()),
            None => {
                attempt.as_mut().time_out();
                let timeout = M::rejected(attempt.limit().rejection(), None);
                let Some(timeout) = timeout else { return Poll::Pending };
                (timeout, Outcome::timeout().into())
            }
        };
        let needs_status = verdict.failed() || verdict.conflict || spans.is_some();
        let status = needs_status.then(|| messages.status(&result)).flatten();
        if let Some(spans) = &mut **spans {
            spans.close_attempt(is_hedge, &{ verdict }, status);
        }
        let mut body = BodyTerms::unwatched(call.body_deadline());
        body.may_be_silent |=
            verdict.health == Health::Deferred && call.is_callers_fault(Health::TimedOut);
        let ending = Ending { verdict, is_error: result.is_err(), status, is_hedged };
        let clock = || Time::now().max(reached);
        match call.finish(messages.replay(), attempt, ending, &mut body.late, clock) {
            Next::Done(report) => {
                self.end(report, &mut body);
                return Poll::Ready(messages.output(
                    &self.state.call.policy,
                    result,
                    report,
                    &mut body,
                ));
            }
            Next::AwaitOther => drop(result),
            Next::RetryAt(at, request) => {
                self.release_attempts();
                self.main.set(self.state.call.attempt(request));
                self.state.retry_at = Some(at);
                *self.state.kept =
                    self.state.placement.keeps_results.then(|| Box::new(M::keep(result)));
            }
        }
        self.go_on(messages, reached, cx)
    }

    /// Ends the call because an attempt was refused or the client has failed, unless that has only
    /// happened to one of two attempts.
    #[cold]
    fn finish_unsent<M>(
        &mut self,
        is_hedge: bool,
        messages: &M,
        event: Event<Res, E>,
        reached: Time,
        cx: &mut Context<'_>,
    ) -> Poll<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        let is_hedged = self.is_other_in_flight(is_hedge);
        let State { call, hedge, spans, kept, .. } = &mut *self.state;
        let Some(attempt) = pick(is_hedge, &mut self.main, hedge) else { return Poll::Pending };
        let (result, report, cause) = match event {
            Event::ClientFailed(_) if is_hedge => {
                (None, call.reject(attempt, ErrorKind::Inner, true), Cause::Other)
            }
            Event::ClientFailed(error) => {
                (Some(Err(M::inner(error))), Some(call.give_up(StopReason::Final)), Cause::Other)
            }
            _ => {
                let rejection =
                    if let Event::Refused(it) = event { it } else { deadline_exceeded(true) };
                let result = M::rejected(rejection, kept.take().map(|kept| *kept));
                let kind = rejection.kind();
                (result, call.reject(attempt, kind, is_hedged), Cause::of_rejection(kind))
            }
        };
        let Some((result, report)) = result.zip(report) else {
            return self.go_on(messages, reached, cx);
        };
        if let Some(spans) = &mut **spans {
            spans.fail(cause);
        }
        let mut body = BodyTerms::unwatched(call.body_deadline());
        self.end(report, &mut body);
        Poll::Ready(messages.output(&self.state.call.policy, result, report, &mut body))
    }

    /// Goes back to polling, now that the call's attempts have changed.
    #[cold]
    #[inline(never)]
    fn go_on<M>(&mut self, messages: &M, reached: Time, cx: &mut Context<'_>) -> Poll<M::Output>
    where
        M: Messages<Req, Res, E, Policy = P, Kept = Kept, Replay: Replay<Req, Saved = Saved>>,
    {
        // Yields once, or a service that fails at once would keep the thread to itself.
        if self.state.retry_at.take_if(|at| *at <= Time::now()).is_some() {
            cx.waker().wake_by_ref();
            self.tell_above(self.state.call.progress());
            return Poll::Pending;
        }
        self.poll_attempts(messages, reached, cx)
    }
}

impl<P: Policy, S, Req, Saved, F, Kept> Running<'_, P, S, Req, Saved, F, Kept> {
    /// Counts an attempt that is in flight. This gives the time at which it runs out, unless it has.
    #[inline]
    fn note_in_flight(&mut self, is_hedge: bool, reached: Time) -> Option<Time> {
        let State { call, hedge, kept, .. } = &mut *self.state;
        let has_hedge = hedge.is_some();
        kept.clear();
        let mut attempt = pick(is_hedge, &mut self.main, hedge)?;
        call.count(attempt.as_mut());
        let ends = call.policy.time_rules().map_or(Time::NEVER, |_| attempt.limit().ends);
        // A hedged call checks the clock, so that this timeout is recorded before the other attempt is polled.
        let is_over =
            reached >= ends || has_hedge && ends < call.limit().ends && Time::now() >= ends;
        (!is_over).then_some(ends)
    }

    /// Whether the call has a result to give if its attempt is not sent.
    fn can_reject(&self) -> bool {
        self.state.call.policy.time_rules().is_some() || self.state.kept.is_some()
    }

    #[cold]
    fn start_hedge(&mut self, replay: &impl Replay<Req, Saved = Saved>) {
        let hedge = self.state.call.start_hedge(replay, self.main.as_mut(), Time::now());
        if let Some(mut earlier) = hedge.and_then(|it| self.state.hedge.replace(Box::pin(it))) {
            earlier.as_mut().release(self.state.call.policy.control());
        }
    }

    /// Drops the attempt that has lost, if the call was hedged, and tells everyone that the call is over.
    #[inline(always)]
    fn end(&mut self, report: Report, body: &mut BodyTerms) {
        if self.main.is_open() || self.state.hedge.is_some() {
            self.release_attempts();
        }
        if let Some(spans) = self.state.spans.take() {
            spans.close_with_body(report, body);
        }
        self.state.timer.recycle();
        self.tell_above(report);
        self.state.call.policy.call_ended();
    }

    #[inline]
    fn is_other_in_flight(&self, is_hedge: bool) -> bool {
        let hedge = self.state.hedge.as_deref();
        hedge.is_some_and(|hedge| if is_hedge { &*self.main } else { hedge }.is_in_flight())
    }

    #[cold]
    fn release_attempts(&mut self) {
        let control = self.state.call.policy.control();
        if self.main.is_open() {
            self.main.as_mut().release(control);
        }
        if let Some(hedge) = &mut *self.state.hedge {
            hedge.as_mut().release(control);
        }
        self.state.hedge.clear();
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

#[cold]
fn enter(entered: &mut Option<EnteredSpan>, span: &Span) {
    *entered = None;
    *entered = Some(span.clone().entered());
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
