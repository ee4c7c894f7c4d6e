//! One attempt under one control, for every layer that is made from a [`Control`].

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::{pin_project, pinned_drop};
use tower_service::Service;

use super::interface::Control;
use super::late::LateOutcome;
use crate::attempt::{Attempt, Event};
use crate::context::frame::{Frame, Origin};
use crate::context::heard::Unsent;
use crate::context::terms::Terms;
use crate::cooperate::{poll_cooperate, spend_budget};
use crate::rejection::{OwnError, classify_result};
use crate::time::{Time, Timer};
use crate::{Classify, ErrorMode, Rejection};

/// The future of [`ControlService`](super::ControlService), and of the breaker's, the limit's and the
/// pause's services.
// With `S: Service<Req>` here, rustc fails to prove that users' futures are `Send`.
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, Req, F, K: Control, C, M> {
    #[pin]
    attempt: Attempt<K, Req, F>,
    refusal: Option<Rejection>,
    control: K,
    classifier: C,
    /// What to send a waiting attempt through, or else what it fails with.
    service: Result<Box<S>, Rejection>,
    timer: Timer,
    /// Until the first poll: where the future was made, and the default for an attempt's allowed time.
    unstarted: Option<(Origin, u64)>,
    /// A retry loop above works on the same call.
    is_under_loop: bool,
    mode: PhantomData<M>,
}

/// The terms of an attempt that asks to be sent at `now`, in a copy of the context above it.
#[inline]
pub(super) fn terms(frame: &mut Frame, is_joined: bool, attempt_time: u64, now: Time) -> Terms {
    let (deadline, stack) = (frame.inherited.deadline, &mut frame.stack);
    let may_wait = is_joined && stack.under_loop;
    if !may_wait {
        stack.call_ends = deadline;
    }
    // An earlier deadline than the call's is the loop's attempt timeout, which starts again after a wait.
    let timeout = if deadline < stack.call_ends { deadline.since(now) } else { u64::MAX };
    let allowed = stack.allowed().unwrap_or(attempt_time);
    Terms { timeout, allowed, may_wait, ..Terms::PLAIN }
}

impl<S, Req, F, K: Control, C, M> ResponseFuture<S, Req, F, K, C, M> {
    #[inline]
    pub(super) fn new(
        attempt: Attempt<K, Req, F>,
        refusal: Option<Rejection>,
        control: K,
        classifier: C,
        service: Result<Box<S>, Rejection>,
        unstarted: (Origin, u64),
    ) -> Self {
        Self {
            attempt,
            refusal,
            control,
            classifier,
            service,
            timer: Timer::default(),
            unstarted: Some(unstarted),
            is_under_loop: false,
            mode: PhantomData,
        }
    }
}

impl<S, Req, F, K, C, M, Res, E> ResponseFuture<S, Req, F, K, C, M>
where
    S: Service<Req, Future = F, Error = E>,
    F: Future<Output = Result<Res, E>>,
    K: Control,
    C: Classify<Res, E>,
    M: ErrorMode<E>,
    E: 'static,
{
    fn poll_attempt(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        let mut reached = Time(0);
        loop {
            let mut this = self.as_mut().project();
            let sent = match *this.refusal {
                Some(rejection) => Err(Event::Refused(rejection)),
                None if this.attempt.is_asking() => {
                    let service = this.service.as_deref_mut().map_err(|it| *it);
                    let now = Time::now().max(reached);
                    this.attempt.as_mut().send(this.control, service, now, |_, _, _| {}, cx)
                }
                None => Ok(()),
            };
            let event = sent.err().unwrap_or_else(|| this.attempt.as_mut().poll(this.control, cx));
            match event {
                Event::AsksAgain => {}
                Event::Waiting(until) if until <= reached => return Poll::Pending,
                Event::Waiting(until) => {
                    ready!(this.timer.poll_until(until, cx));
                    reached = until;
                }
                Event::InFlight => {
                    let frame = this.attempt.frame_mut();
                    frame.heard.own_call.blocks_hedges |=
                        this.control.blocks_hedges(frame.stack.route);
                    return Poll::Pending;
                }
                Event::Refused(rejection) => return self.refuse(rejection, cx).map(Err),
                Event::ClientFailed(error) => {
                    this.attempt.release(this.control);
                    return Poll::Ready(Err(M::inner(error)));
                }
                Event::Answered(result) => return Poll::Ready(self.finish(result)),
            }
        }
    }

    fn refuse(self: Pin<&mut Self>, rejection: Rejection, cx: &mut Context<'_>) -> Poll<M::Error> {
        let mut this = self.project();
        *this.refusal = Some(rejection);
        this.attempt.as_mut().release(this.control);
        let heard = &mut this.attempt.frame_mut().heard;
        heard.own_call.unsent = Some(Unsent::Held);
        // A retry loop yields for its whole call.
        if !*this.is_under_loop {
            ready!(poll_cooperate(cx));
            spend_budget();
        }
        let (error, rule) = (M::rejected(rejection), rejection.kind().rule());
        heard.own_call.rejected = Some(rejection.kind());
        heard.own_call.rejection_is_hidden = M::as_own(&error).is_none();
        heard.inner_calls.refused = (!rule.was_sent).then_some(rule.stop);
        Poll::Ready(M::reported(error, Some(crate::report::report(0, rule.stop)), None))
    }

    fn finish(self: Pin<&mut Self>, mut result: Result<Res, E>) -> Result<Res, M::Error> {
        let mut this = self.project();
        let own = result.as_ref().err().and_then(|error| OwnError::find(error));
        let verdict = classify_result(own, || this.classifier.classify(&result));
        let mut end = this.attempt.end(verdict);
        if this.attempt.judge(&mut end, result.is_err(), Time::now).is_err() {
            this.attempt.as_mut().release(this.control);
        } else {
            let after_body = this.attempt.as_mut().record(this.control, &mut end);
            if let (Ok(response), Some(late)) =
                (&mut result, after_body.map(|it| LateOutcome::new(it, &end)))
            {
                this.classifier.watch(response, late);
            }
            tell_if_blocking_retries(this.attempt.as_mut().frame_mut(), this.control);
        }
        let report = this.attempt.heard().own_call.report;
        result.map_err(|error| M::reported(M::inner(error), report, None))
    }
}

fn tell_if_blocking_retries(frame: &mut Frame, control: &impl Control) {
    if control.blocks_retries(frame.stack.route) {
        frame.heard.own_call.blocks_retries = true;
        frame.heard.inner_calls.met_open_circuit = true;
    }
}

impl<S, Req, F, K, C, M, Res, E> Future for ResponseFuture<S, Req, F, K, C, M>
where
    S: Service<Req, Future = F, Error = E>,
    F: Future<Output = Result<Res, E>>,
    K: Control,
    C: Classify<Res, E>,
    M: ErrorMode<E>,
    E: 'static,
{
    type Output = Result<Res, M::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        if let Some((origin, attempt_time)) = this.unstarted.take() {
            let terms =
                |frame: &mut Frame, is_joined, now| terms(frame, is_joined, attempt_time, now);
            *this.is_under_loop = this.attempt.rejoin(origin, terms).may_wait;
        }
        let poll = self.as_mut().poll_attempt(cx);
        self.project().attempt.pass_up();
        poll
    }
}

#[pinned_drop]
impl<S, Req, F, K: Control, C, M> PinnedDrop for ResponseFuture<S, Req, F, K, C, M> {
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        if !this.attempt.is_open() {
            return;
        }
        if let Some(mut end) = this.attempt.as_mut().abandon(this.control, Time::now()) {
            this.attempt.as_mut().record(this.control, &mut end);
            tell_if_blocking_retries(this.attempt.as_mut().frame_mut(), this.control);
        }
        this.attempt.pass_up();
    }
}

impl<S, Req, F, K: Control, C, M> std::fmt::Debug for ResponseFuture<S, Req, F, K, C, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
