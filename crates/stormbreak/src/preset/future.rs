use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_backoff::internal::{Driver, Messages, Started};
use stormbreak_core::internal::{
    BodyTerms, Call, Frame, Inherited, Local, Membership, Plan, RequestOptions, Time, TimeLimit,
    Verdict, current_hop,
};
use tower_service::Service;

use super::policy::DependencyPolicy;
use crate::dependency::Shared;
use crate::protocol::{Failure, Protocol};
use crate::{Cause, Dependency, ErrorMode, Overrides, Rejection, Report};

/// The future of [`Protected`](crate::Protected).
// The parameters are unbounded on purpose: with `S: Service<Req>` here, rustc fails to prove that
// users' futures are `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, P, Req, Saved, F> {
    #[pin]
    driver: Driver<DependencyPolicy, Unstarted, S, Req, Saved, F>,
    protocol: P,
}

/// What is kept of a call until its first poll.
struct Unstarted {
    shared: Local<Shared>,
    membership: Membership,
    /// What was passed to `send_with`.
    options: RequestOptions,
}

impl Unstarted {
    #[inline(always)]
    fn start_call<P: Protocol<Req, Res, E>, Req, Res, E>(
        self,
        protocol: &P,
        request: Option<&mut Req>,
    ) -> Started<DependencyPolicy, P::Saved> {
        let Self { shared, mut membership, options } = self;
        let request = request.expect("the preset sends no request before its call starts");
        let (settings, now) = (&shared.settings, Time::now());
        let prepared = protocol.prepare(request, settings);
        let options = options.and(prepared.options);
        let long_stream = options.long_stream || settings.long_streams;
        let (rules, is_hedging_on) = (shared.backoff.rules(), settings.hedging.is_some());
        let plan = Plan::new(rules, is_hedging_on, protocol.replay(), request, &options);
        let hop = current_hop();
        let policy = DependencyPolicy::start(shared, prepared.host.as_deref(), now);

        let Frame { mut inherited, stack } = Frame::current();
        membership.on_poll(&stack);
        inherited.caller_attempt = inherited.caller_attempt.max(prepared.caller_attempt);
        let call = Call::start(policy, plan, P::blames_caller, &options, inherited, hop, now);
        Started { call, id: membership.call, long_stream }
    }
}

impl<S, P, Req> ResponseFuture<S, P, Req, P::Saved, S::Future>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
{
    #[inline(always)]
    pub(crate) fn new(
        dependency: &Dependency,
        service: S,
        protocol: P,
        request: Req,
        overrides: Overrides,
    ) -> Self {
        let membership = Membership::on_call(&Frame::current().stack);
        let start =
            Unstarted { shared: dependency.for_call(), membership, options: overrides.into() };
        Self { driver: Driver::new(start, service, request), protocol }
    }
}

impl<S, P, Req, Saved, F, Res, E> Future for ResponseFuture<S, P, Req, Saved, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    P: Protocol<Req, Res, E, Saved = Saved>,
{
    type Output = Result<P::Response, P::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let protocol = &*this.protocol;
        this.driver.poll(&Speaking { protocol }, cx, |unstarted, request| {
            unstarted.start_call(protocol, request)
        })
    }
}

/// A protocol, in the form that the driver needs.
struct Speaking<'a, P> {
    protocol: &'a P,
}

impl<P: Protocol<Req, Res, E>, Req, Res, E> Messages<Req, Res, E> for Speaking<'_, P> {
    type Host = DependencyPolicy;
    type Output = Result<P::Response, P::Error>;
    type Response = P::Judged;
    type Failure = Failure<P, Req, Res, E>;
    type Replay = P::Replay;

    #[inline]
    fn replay(&self) -> &P::Replay {
        self.protocol.replay()
    }

    #[inline]
    fn stamp(
        &self,
        host: &DependencyPolicy,
        request: &mut Req,
        inherited: &Inherited,
        retry_number: u32,
        now: Time,
    ) {
        // A third party is sent none of our headers.
        if !host.shared.settings.external {
            let retry_attempt = retry_number.max(inherited.caller_attempt);
            P::stamp(request, || inherited.deadline.left(now), retry_attempt, inherited);
        }
    }

    #[inline(always)]
    fn judge(
        &self,
        result: Result<Res, E>,
        limit: &TimeLimit,
        body_deadline: Option<Time>,
    ) -> (Result<P::Judged, Self::Failure>, Verdict) {
        let (result, outcome) = self.protocol.judge(result, limit, body_deadline);
        (result, outcome.into())
    }

    fn status(&self, result: &Result<P::Judged, Self::Failure>) -> Option<Cause> {
        self.protocol.status(result)
    }

    #[inline(always)]
    fn output(
        &self,
        host: &DependencyPolicy,
        result: Result<P::Judged, Self::Failure>,
        report: Report,
        body: BodyTerms,
    ) -> Self::Output {
        let name = &host.shared.telemetry.name_for_errors;
        match result.and_then(|response| self.protocol.finish(response, report, body)) {
            Ok(response) => Ok(response),
            Err(failure) => Err(P::Mode::reported(failure, Some(report), Some(name)).into()),
        }
    }

    fn inner(error: E) -> Self::Failure {
        P::Mode::inner(error)
    }

    fn rejected(rejection: Rejection) -> Option<Self::Failure> {
        Some(P::Mode::rejected(rejection))
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<S, P, Req, Saved, F>);
