use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{
    BudgetLink, CallId, Feedback, Frame, Listening, Membership, Phase, Time, TimeLimit, Timer,
    progress_of, report, report_progress,
};
use stormbreak_core::{ErrorKind, ErrorMode, StopReason, set_context};

/// The future of [`DeadlineService`](crate::DeadlineService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, M> {
    /// `None` if the deadline had passed before the call.
    #[pin]
    inner: Option<F>,
    timer: Timer,
    scope: Scope,
    mode: PhantomData<M>,
}

/// The time that the layer gives to what is inside it.
struct Scope {
    limit: TimeLimit,
    membership: Membership,
    /// The nanoseconds of a per-attempt timeout, or 0 for the deadline of a whole call.
    attempt_timeout: u64,
}

impl Scope {
    /// Whether this is an attempt timeout that ends with its call, whose deadline layer will end both.
    #[inline]
    fn shares_timer(&self, outer: &Frame) -> bool {
        self.attempt_timeout != 0
            && !self.membership.is_nested
            && outer.stack.deadline_has_timer
            && self.limit.ends == outer.inherited.deadline
    }

    /// Runs `work` in the context of what is inside the layer.
    #[inline(always)]
    fn enter<R>(&self, phase: Phase, work: impl FnOnce() -> R) -> R {
        set_context! {
            call: self.membership.call,
            phase: phase,
            now: self.limit.started,
            allowed: self.limit.allowed,
            deadline: self.limit.ends,
            deadline_has_timer: true,
        }
        // A whole call that is made inside another call is not an attempt of that call's loop.
        let in_loop = !self.membership.is_nested || self.attempt_timeout != 0;
        let outer = Frame::current().stack;
        let keeps_budget = in_loop || outer.budget != BudgetLink::Wanted;
        set_context! {
            attempt: if in_loop { outer.attempt } else { 0 },
            under_loop: in_loop && outer.under_loop,
            observed: in_loop && outer.observed,
            budget: if keeps_budget { outer.budget } else { BudgetLink::None },
        }
        work()
    }
}

impl<F, M> ResponseFuture<F, M> {
    /// Gives `call` `span` nanoseconds. It is not made if there is no time left.
    #[inline]
    pub(crate) fn start(span: u64, per_attempt: bool, call: impl FnOnce() -> F) -> Self {
        let outer = Frame::current();
        let now = outer.stack.now();
        let limit = match per_attempt {
            true => TimeLimit::attempt(now, span, outer.stack.allowed().unwrap_or(u64::MAX)),
            false => TimeLimit::call(now, span),
        };
        let scope = Scope {
            limit: limit.within(outer.inherited.deadline),
            membership: Membership::on_call(&outer.stack),
            attempt_timeout: if per_attempt { span } else { 0 },
        };
        if scope.limit.ends <= now {
            return Self { inner: None, timer: Timer::default(), scope, mode: PhantomData };
        }
        let inner = Some(scope.enter(Phase::Calling, call));
        Self { inner, timer: Timer::default(), scope, mode: PhantomData }
    }
}

impl<F, M, Res, E> Future for ResponseFuture<F, M>
where
    F: Future<Output = Result<Res, E>>,
    M: ErrorMode<E>,
{
    type Output = Result<Res, M::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (scope, timer, outer) = (this.scope, this.timer, Frame::current());
        // Behind a `Buffer`, this is the first that the layer sees of its caller's context.
        scope.membership.on_poll(&outer.stack);
        scope.limit = scope.limit.within(outer.inherited.deadline);
        let call = scope.membership.call;
        let mut heard = Feedback::about(call);
        heard.attempt_timeout = scope.attempt_timeout;
        let Some(inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(Err(scope.time_out::<M, E>(heard, 0)));
        };

        // The result is taken apart where it lies. Moving it whole, as `Feedback::listen` would, makes
        // the processor wait for the writes that have just made it.
        let listening = Listening::start(call);
        let poll = scope.enter(Phase::Polling, || inner.poll(cx));
        listening.add_to(&mut heard);
        if poll.is_ready() {
            timer.recycle();
            heard.pass_up();
        }
        match poll {
            Poll::Ready(Ok(response)) => return Poll::Ready(Ok(response)),
            Poll::Ready(Err(error)) => return Poll::Ready(Err(inner_error::<M, E>(error, call))),
            Poll::Pending => {}
        }
        if std::mem::take(&mut heard.inner_calls.needs_timeout) {
            scope.limit = scope.limit.within(Time::now());
        } else if scope.shares_timer(&outer) || timer.poll_until(scope.limit.ends, cx).is_pending()
        {
            heard.pass_up();
            return Poll::Pending;
        }
        Poll::Ready(Err(scope.drop_inner::<F, M, E>(this.inner, heard)))
    }
}

#[cold]
fn inner_error<M: ErrorMode<E>, E>(error: E, call: CallId) -> M::Error {
    M::reported(M::inner(error), progress_of(call), None)
}

impl Scope {
    /// Ends a call or an attempt whose time is up.
    #[cold]
    fn drop_inner<F, M: ErrorMode<E>, E>(
        &self,
        mut inner: Pin<&mut Option<F>>,
        mut heard: Feedback,
    ) -> M::Error {
        let attempts = progress_of(heard.call).map_or(1, |progress| progress.attempts());
        self.enter(Phase::Polling, || heard.listen(|| inner.set(None)));
        self.time_out::<M, E>(heard, attempts)
    }

    #[cold]
    fn time_out<M: ErrorMode<E>, E>(&self, mut heard: Feedback, attempts: u32) -> M::Error {
        let rejection = self.limit.rejection();
        let is_whole_call = rejection.kind() == ErrorKind::DeadlineExceeded;
        let stop = if is_whole_call { StopReason::Deadline } else { StopReason::Final };
        heard.rejected = Some(rejection.kind());
        let report = report(attempts, stop);
        report_progress(heard.call, report);
        heard.pass_up();
        M::reported(M::rejected(rejection), Some(report), None)
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<F, M>);
