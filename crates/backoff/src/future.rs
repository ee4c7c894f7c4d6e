use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use stormbreak_core::internal::{
    BodyTerms, Frame, Origin, OwnError, OwnFrame, Time, TimeLimit, Verdict, annotate_any,
    classify_result, poll_cooperate,
};
use stormbreak_core::{Cause, Classify, Rejection, Replay, Report};
use tower_service::Service;

use crate::driver::{Driver, Messages, Placement};
use crate::stack::{InStack, LoopSettings};

/// The future of [`JitterBackoffService`](crate::JitterBackoffService).
// The parameters are unbounded on purpose: with `S: Service<Req>` here, rustc fails to prove that
// users' futures are `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, C, Req, Saved, F, Output> {
    unstarted: Option<(Arc<LoopSettings>, Origin)>,
    #[pin]
    driver: Driver<InStack, S, Req, Saved, F, Output>,
    classifier: Unchanged<C>,
}

impl<S, C, Req, Saved, F, Output> ResponseFuture<S, C, Req, Saved, F, Output> {
    pub(crate) fn new(settings: Arc<LoopSettings>, classifier: C, ready: S, request: Req) -> Self {
        let unstarted = Some((settings, Origin::here()));
        Self { unstarted, driver: Driver::new(ready, request), classifier: Unchanged(classifier) }
    }
}

impl<S, C, Req, Saved, F, Res, E> Future for ResponseFuture<S, C, Req, Saved, F, Result<Res, E>>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    C: Classify<Res, E> + Replay<Req, Saved = Saved>,
    E: 'static,
{
    type Output = Result<Res, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.unstarted.is_some() {
            ready!(poll_cooperate(cx));
        }
        if let Some((settings, origin)) = this.unstarted.take() {
            let (mut frame, replay) = (OwnFrame::default(), &this.classifier.0);
            let is_joined = frame.capture(origin);
            let policy = InStack { settings, observer: frame.stack.observer.take() };
            if policy.observer.is_some() {
                Frame::with_current(|above| above.heard.own_call.is_observed = true);
            }
            frame.stack.under_loop &= is_joined;
            let deadline = frame.inherited.deadline;
            let must_end_itself = deadline != Time::NEVER && deadline < frame.stack.timer_at;
            let placement = Placement { is_joined, keeps_results: must_end_itself };
            this.driver.as_mut().start(
                replay,
                || policy,
                |call, request| {
                    let options = replay.overrides(request).into();
                    call.join(&mut frame.stack);
                    call.start(replay, request, &options, (&*frame).into(), Time::now());
                    placement
                },
            );
        }
        this.driver.poll(this.classifier, cx)
    }
}

/// Reads requests and results with the user's classifier, and passes them on unchanged.
struct Unchanged<C>(C);

impl<C, Req, Res, E> Messages<Req, Res, E> for Unchanged<C>
where
    C: Classify<Res, E> + Replay<Req>,
    E: 'static,
{
    type Policy = InStack;
    type Output = Result<Res, E>;
    type Response = Res;
    type Failure = E;
    type Kept = Result<Res, E>;
    type Replay = C;

    #[inline]
    fn replay(&self) -> &C {
        &self.0
    }

    #[inline]
    fn judge(
        &self,
        result: Result<Res, E>,
        _limit: &TimeLimit,
        _body_deadline: Option<Time>,
    ) -> (Result<Res, E>, Verdict) {
        let own = result.as_ref().err().and_then(|error| OwnError::find(error));
        let verdict = classify_result(own, || self.0.classify(&result));
        (result, verdict)
    }

    fn status(&self, result: &Result<Res, E>) -> Option<Cause> {
        self.0.status(result)
    }

    fn output(
        &self,
        _policy: &InStack,
        mut result: Result<Res, E>,
        report: Report,
        body: &mut BodyTerms,
    ) -> Result<Res, E> {
        if let (Ok(response), Some(late)) = (&mut result, body.late.take()) {
            self.0.watch(response, late);
        }
        self.0.annotate(&mut result, report);
        if let Err(error) = &mut result {
            annotate_any(error, report);
        }
        result
    }

    fn inner(error: E) -> E {
        error
    }

    fn keep(result: Result<Res, E>) -> Result<Res, E> {
        result
    }

    fn rejected(_rejection: Rejection, kept: Option<Self::Kept>) -> Option<Result<Res, E>> {
        kept
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<S, C, Req, Saved, F, Output>);
