use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::{
    BodyTerms, Call, Frame, Inherited, Membership, Observed, OwnError, Phase, Plan, StackLocal,
    Time, TimeLimit, Verdict, annotate_any, classify_result, current_hop, take_observer,
};
use stormbreak_core::{Cause, Classify, Overrides, Rejection, Replay, Report, set_context};
use tower_service::Service;

use crate::JitterBackoffLayer;
use crate::driver::{Driver, FirstSpans, Messages, Started};
use crate::layer::LoopSettings;
use crate::stack::InStack;

/// The future of [`JitterBackoffService`](crate::JitterBackoffService).
// The parameters are unbounded on purpose: with `S: Service<Req>` here, rustc fails to prove that
// users' futures are `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, C, Req, Saved, F> {
    #[pin]
    driver: Driver<InStack, FirstSent<Saved>, S, Req, Saved, F>,
    classifier: Unchanged<C>,
}

/// What is kept from `Service::call`, which sends the first attempt, until the first poll.
struct FirstSent<Saved> {
    settings: LoopSettings,
    plan: Plan<Saved>,
    membership: Membership,
    sent_at: Time,
    observer: Option<Observed>,
    /// The retry number of another loop of this stack, which retries in place of this one.
    outer_attempt: u32,
}

impl<S, C, Req> ResponseFuture<S, C, Req, C::Saved, S::Future>
where
    S: Service<Req> + Clone,
    C: Replay<Req> + Clone,
{
    #[inline(always)]
    pub(crate) fn start(ready: &mut S, layer: &JitterBackoffLayer<C>, mut request: Req) -> Self {
        let JitterBackoffLayer { settings, classifier } = layer;
        let sent_at = Frame::current().stack.now();
        let (rules, is_hedging_on) = (settings.backoff.rules(), settings.hedging().is_some());
        let options = classifier.overrides(&request).into();
        let plan = Plan::new(rules, is_hedging_on, classifier, &mut request, &options);

        let Frame { inherited, stack: above } = Frame::current();
        let (membership, joins) = (Membership::on_call(&above), above.phase == Phase::Calling);
        let outer_attempt = if joins && above.under_loop { above.attempt } else { 0 };
        let observer = (joins && above.observed).then(take_observer).flatten();
        let name = observer.as_deref();
        let spans = FirstSpans::open(|| (name.map(|it| it.name()), classifier.summarize(&request)));

        let stack = StackLocal {
            allowed: above.allowed,
            attempt: outer_attempt,
            ..StackLocal::in_loop(membership.call, Phase::Calling, sent_at, inherited.deadline)
        };
        let _entered = spans.enter();
        let future = {
            set_context!(loop_above_retries: inherited.loop_above_retries || plan.can_retry());
            stack.enter(|| ready.call(request))
        };
        let (service, classifier, settings) =
            (ready.clone(), Unchanged(classifier.clone()), settings.clone());
        let start = FirstSent { settings, plan, membership, sent_at, observer, outer_attempt };
        Self { driver: Driver::sent(start, service, future, spans), classifier }
    }
}

impl<Saved> FirstSent<Saved> {
    #[inline(always)]
    fn start_call(self) -> Started<InStack, Saved> {
        let Self { settings, plan, mut membership, sent_at, observer, outer_attempt } = self;
        let (hop, Frame { inherited, stack }) = (current_hop(), Frame::current());
        membership.on_poll(&stack);
        let host = InStack::new(settings, observer, outer_attempt, membership.is_nested);
        // A request's overrides of time are left out, since only a deadline layer could enforce them.
        let options = Overrides::new().into();
        let call = Call::start(host, plan, |_, _| false, &options, inherited, hop, sent_at);
        Started { call, id: membership.call, long_stream: false }
    }
}

impl<S, C, Req, Saved, F, Res, E> Future for ResponseFuture<S, C, Req, Saved, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    C: Classify<Res, E> + Replay<Req, Saved = Saved>,
    E: 'static,
{
    type Output = Result<Res, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.driver.poll(this.classifier, cx, |sent, _| sent.start_call())
    }
}

/// Reads requests and results with the user's classifier, and passes them on unchanged.
struct Unchanged<C>(C);

impl<C, Req, Res, E> Messages<Req, Res, E> for Unchanged<C>
where
    C: Classify<Res, E> + Replay<Req>,
    E: 'static,
{
    type Host = InStack;
    type Output = Result<Res, E>;
    type Response = Res;
    type Failure = E;
    type Replay = C;

    #[inline]
    fn replay(&self) -> &C {
        &self.0
    }

    #[inline]
    fn stamp(
        &self,
        _host: &InStack,
        _request: &mut Req,
        _inherited: &Inherited,
        _retry_number: u32,
        _now: Time,
    ) {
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

    #[inline(always)]
    fn output(
        &self,
        _host: &InStack,
        mut result: Result<Res, E>,
        report: Report,
        body: BodyTerms,
    ) -> Result<Res, E> {
        if let (Ok(response), Some(late)) = (&mut result, body.late) {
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

    fn rejected(_rejection: Rejection) -> Option<E> {
        None
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<S, C, Req, Saved, F>);
