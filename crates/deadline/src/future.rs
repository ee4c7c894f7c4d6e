use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use stormbreak_core::internal::{
    Below, BudgetLink, Frame, Origin, OwnFrame, Time, TimeLimit, Timer, poll_cooperate, report,
    spend_budget,
};
use stormbreak_core::{ErrorKind, ErrorMode, StopReason};

/// The future of [`DeadlineService`](crate::DeadlineService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, M> {
    /// It has no future if the deadline had passed before the call.
    #[pin]
    below: Below<F>,
    /// `None` after the first poll.
    origin: Option<Origin>,
    limit: TimeLimit,
    /// The nanoseconds of a per-attempt timeout, or 0 for the deadline of a whole call.
    attempt_timeout: u64,
    /// A control below keeps the attempt waiting, so its own time has not started.
    is_held: bool,
    /// An attempt timeout ends with its call, whose own deadline layer will end both.
    shares_timer: bool,
    timer: Timer,
    mode: PhantomData<M>,
}

/// Shortens `limit` to what `frame` inherits, and makes it the time of everything inside the frame.
#[inline]
fn apply(limit: &mut TimeLimit, frame: &mut Frame, per_attempt: bool, is_joined: bool) {
    *limit = limit.within(frame.inherited.deadline);
    let stack = &mut frame.stack;
    (frame.inherited.deadline, stack.timer_at, stack.allowed) =
        (limit.ends, limit.ends, limit.allowed);
    if per_attempt {
        return;
    }
    stack.call_ends = limit.ends;
    // A whole call that is made inside another call is not an attempt of that call's loop.
    if !is_joined {
        (stack.under_loop, stack.attempt, stack.last_cause) = (false, 0, None);
        stack.route = Default::default();
        if matches!(stack.budget, BudgetLink::Wanted) {
            stack.budget = BudgetLink::None;
        }
    }
}

impl<F, M> ResponseFuture<F, M> {
    /// Gives `call` `span` nanoseconds. It is not made if there is no time left.
    pub(crate) fn start(span: u64, per_attempt: bool, call: impl FnOnce() -> F) -> Self {
        let (origin, mut frame, now) = (Origin::here(), OwnFrame::current(), Time::now());
        let mut limit = match per_attempt {
            true => TimeLimit::attempt(now, span, frame.stack.allowed().unwrap_or(u64::MAX)),
            false => TimeLimit::call(now, span),
        };
        apply(&mut limit, &mut frame, per_attempt, origin.is_in_a_call());
        Self {
            below: if now < limit.ends {
                Below::called(frame, call)
            } else {
                Below::idle(frame, None)
            },
            origin: Some(origin),
            limit,
            attempt_timeout: if per_attempt { span } else { 0 },
            is_held: false,
            shares_timer: false,
            timer: Timer::default(),
            mode: PhantomData,
        }
    }
}

impl<F, M, Res, E> ResponseFuture<F, M>
where
    F: Future<Output = Result<Res, E>>,
    M: ErrorMode<E>,
{
    fn poll_in_time(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Res, M::Error>> {
        let mut this = self.project();
        let attempts = if this.below.is_running() {
            if let Poll::Ready(result) = this.below.as_mut().poll(false, cx) {
                this.timer.recycle();
                let report = this.below.frame.heard.own_call.report;
                return Poll::Ready(
                    result.map_err(|error| M::reported(M::inner(error), report, None)),
                );
            }
            let frame = &this.below.frame;
            let is_held = *this.attempt_timeout != 0 && frame.heard.own_call.unsent.is_some();
            if mem::replace(this.is_held, is_held) && !is_held {
                let TimeLimit { started, ends, allowed, .. } = *this.limit;
                let restarted = TimeLimit::attempt(Time::now(), ends.since(started), allowed);
                *this.limit = restarted.within(frame.stack.call_ends);
            }
            if is_held || *this.shares_timer {
                return Poll::Pending;
            }
            ready!(this.timer.poll_until(this.limit.ends, cx));
            let attempts = this.below.frame.heard.own_call.attempts();
            this.below.as_mut().drop_future(false);
            attempts
        } else {
            this.below.as_mut().frame_mut().heard.own_call.report =
                Some(report(0, StopReason::Deadline));
            ready!(poll_cooperate(cx));
            spend_budget();
            0
        };

        let rejection = this.limit.rejection();
        let is_whole_call = rejection.kind() == ErrorKind::DeadlineExceeded;
        let report = Some(report(
            attempts,
            if is_whole_call { StopReason::Deadline } else { StopReason::Final },
        ));
        let (error, heard) = (M::rejected(rejection), &mut this.below.frame_mut().heard);
        (heard.own_call.report, heard.inner_calls.last_report) = (report, report);
        heard.own_call.rejected = Some(rejection.kind());
        heard.own_call.rejection_is_hidden = M::as_own(&error).is_none();
        Poll::Ready(Err(M::reported(error, report, None)))
    }
}

impl<F, M, Res, E> Future for ResponseFuture<F, M>
where
    F: Future<Output = Result<Res, E>>,
    M: ErrorMode<E>,
{
    type Output = Result<Res, M::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        if let Some(origin) = this.origin.take() {
            // Behind a `Buffer`, this is the first that the layer sees of its caller's context.
            let (frame, is_joined) = this.below.capture(origin);
            *this.shares_timer = *this.attempt_timeout != 0
                && frame.stack.timer_at <= this.limit.ends.min(frame.inherited.deadline);
            apply(this.limit, frame, *this.attempt_timeout != 0, is_joined);
        }
        let poll = self.as_mut().poll_in_time(cx);
        let mut this = self.project();
        if *this.attempt_timeout != 0 {
            this.below.as_mut().frame_mut().heard.own_call.attempt_timeout = *this.attempt_timeout;
        }
        this.below.pass_up();
        poll
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<F, M>);
