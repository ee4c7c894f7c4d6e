//! One attempt under one control, for every layer that is made from a [`Control`].

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::{AttemptEnd, AttemptStart, Control};
use crate::context::current::Frame;
use crate::context::feedback::{Feedback, send_feedback};
use crate::context::last_report::progress_of;
use crate::context::stack::{CallId, Membership, Phase};
use crate::outcome::{Health, Verdict};
use crate::rejection::{OwnError, classify_result};
use crate::time::{Time, TimeLimit};
use crate::{Classify, ErrorMode, Outcome, Rejection, set_context};

/// The nanoseconds that an attempt is taken to be allowed when no deadline layer above says.
const USUAL_ATTEMPT_TIME: u64 = 10_000_000_000;

/// The future of [`ControlService`](super::ControlService).
#[pin_project(PinnedDrop)]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, K: Control, C, M> {
    #[pin]
    state: State<F>,
    held: Held<K>,
    classifier: C,
    membership: Membership,
    mode: PhantomData<M>,
}

#[pin_project(project = StateProjection)]
enum State<F> {
    Admitted(#[pin] F),
    Refused(Rejection),
}

/// A control, and the permit that it has given.
struct Held<K: Control> {
    control: K,
    permit: Option<K::Permit>,
    limit: TimeLimit,
}

/// Gives a permit back if the inner service panics in `call`.
struct ReleaseOnPanic<'a, K: Control> {
    control: &'a K,
    permit: ManuallyDrop<Option<K::Permit>>,
}

impl<K: Control> Drop for ReleaseOnPanic<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            self.control.release(permit);
        }
    }
}

impl<F, K: Control, C, M> ResponseFuture<F, K, C, M> {
    /// Asks `admit` for a permit, and if it gets one, makes the attempt with `call`. `attempt_time` is
    /// the nanoseconds that an attempt is allowed when no deadline layer above says.
    #[doc(hidden)]
    #[inline(always)]
    pub fn start(
        control: K,
        classifier: C,
        attempt_time: Option<u64>,
        admit: impl FnOnce(&K, &AttemptStart) -> Result<K::Permit, Rejection>,
        call: impl FnOnce() -> F,
    ) -> Self {
        let Frame { inherited, stack } = Frame::current();
        let (membership, now) = (Membership::on_call(&stack), stack.now());
        let allowed = stack.allowed().or(attempt_time).unwrap_or(USUAL_ATTEMPT_TIME);
        let limit = TimeLimit::call(now, allowed).within(inherited.deadline);
        let earlier_attempts = if stack.under_loop { stack.attempt } else { 0 };
        let mut start = AttemptStart::new(limit, earlier_attempts, inherited);
        if stack.under_loop && stack.phase == Phase::Calling {
            start.call_ends = stack.call_ends;
        }

        let (state, permit) = match admit(&control, &start) {
            Ok(permit) => {
                let guard =
                    ReleaseOnPanic { control: &control, permit: ManuallyDrop::new(Some(permit)) };
                set_context!(call: membership.call, now: now, phase: Phase::Calling);
                (State::Admitted(call()), ManuallyDrop::new(guard).permit.take())
            }
            Err(rejection) => (State::Refused(rejection), None),
        };
        let held = Held { control, permit, limit };
        Self { state, held, classifier, membership, mode: PhantomData }
    }
}

impl<F, K, C, M, Res, E> Future for ResponseFuture<F, K, C, M>
where
    F: Future<Output = Result<Res, E>>,
    K: Control,
    C: Classify<Res, E>,
    M: ErrorMode<E>,
    E: 'static,
{
    type Output = Result<Res, M::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.membership.on_poll(&Frame::current().stack);
        let (held, classifier, call) = (this.held, &*this.classifier, this.membership.call);
        let inner = match this.state.project() {
            StateProjection::Admitted(inner) => inner,
            StateProjection::Refused(rejection) => {
                report_refusal(rejection, call);
                return Poll::Ready(Err(M::rejected(*rejection)));
            }
        };
        let poll_inner = || {
            set_context!(call: call, phase: Phase::Polling);
            inner.poll(cx)
        };
        Feedback::listen_then(
            call,
            poll_inner,
            #[inline(always)]
            move |poll, mut heard| {
                // Behind a `Buffer`, this is the first that the layer sees of its caller's time.
                let Frame { inherited, stack } = Frame::current();
                held.limit.allowed = stack.allowed().unwrap_or(held.limit.allowed);
                held.limit =
                    held.limit.within(inherited.deadline).with_timeout(heard.attempt_timeout);
                match poll {
                    Poll::Ready(Ok(response)) => {
                        let result = Ok(response);
                        let verdict = classifier.classify(&result).into();
                        // If there was a rejection, a layer in between has replaced it, with a fallback perhaps.
                        heard.rejected = None;
                        if !Verdict::is_plain_success(&verdict) {
                            return Poll::Ready(
                                held.finish::<_, M, _, _>(classifier, result, verdict, heard),
                            );
                        }
                        if let Some(permit) = held.permit.take() {
                            held.control
                                .record(permit, &AttemptEnd::new(held.limit, Outcome::success().0));
                        }
                        held.pass_up(heard);
                        Poll::Ready(result.map_err(M::inner))
                    }
                    Poll::Ready(Err(error)) => {
                        let (own, result) = (OwnError::find(&error), Err(error));
                        let verdict = classify_result(own, || classifier.classify(&result));
                        Poll::Ready(held.finish::<_, M, _, _>(classifier, result, verdict, heard))
                    }
                    Poll::Pending => {
                        heard.blocks_hedges |= held.control.blocks_hedges();
                        heard.pass_up();
                        Poll::Pending
                    }
                }
            },
        )
    }
}

impl<K: Control> Held<K> {
    /// Ends an attempt that was not a plain success.
    #[inline(never)]
    fn finish<C: Classify<Res, E>, M: ErrorMode<E>, Res, E>(
        &mut self,
        classifier: &C,
        mut result: Result<Res, E>,
        verdict: Verdict,
        heard: Feedback,
    ) -> Result<Res, M::Error> {
        if let Some(permit) = self.permit.take() {
            match &mut result {
                Ok(response) if verdict.health == Health::Deferred => {
                    if let Some(late) =
                        self.control.defer(permit, &AttemptEnd::new(self.limit, verdict))
                    {
                        classifier.watch(response, late);
                    }
                }
                _ if heard.was_refused() => self.control.release(permit),
                _ => {
                    let end = AttemptEnd::failed(self.limit, verdict, &heard, Time::now());
                    self.control.record(permit, &end);
                }
            }
        }
        self.pass_up(heard);
        result.map_err(|error| M::reported(M::inner(error), progress_of(heard.call), None))
    }

    /// Passes on the feedback about an attempt that has ended, with the state of the control.
    #[inline(always)]
    fn pass_up(&self, mut heard: Feedback) {
        if self.control.blocks_retries() {
            heard.circuit_open = true;
            heard.inner_calls.met_open_circuit = true;
        }
        heard.pass_up();
    }
}

#[inline]
fn report_refusal(rejection: &Rejection, call: CallId) {
    let mut feedback = Feedback::about(call);
    feedback.rejected = Some(rejection.kind());
    feedback.resume_after = rejection.resume_after();
    feedback.inner_calls.refused = Some(rejection.kind().rule().stop);
    feedback.pass_up();
}

#[pinned_drop]
impl<F, K: Control, C, M> PinnedDrop for ResponseFuture<F, K, C, M> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        let this = self.project();
        if let Some(permit) = this.held.permit.take() {
            drop_attempt(this.held, permit, *this.membership);
        }
    }
}

#[cold]
fn drop_attempt<K: Control>(held: &Held<K>, permit: K::Permit, membership: Membership) {
    let stack = Frame::current().stack;
    if stack.call == membership.call && stack.phase == Phase::Cancelling {
        return held.control.release(permit);
    }
    held.control.record(permit, &AttemptEnd::dropped(held.limit, Time::now()));
    if held.control.blocks_retries() {
        send_feedback(membership.call, |above| above.circuit_open = true);
    }
}

impl<F, K: Control, C, M> std::fmt::Debug for ResponseFuture<F, K, C, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
