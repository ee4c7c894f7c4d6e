use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use stormbreak_backoff::internal::{Driver, Messages, Placement};
use stormbreak_core::internal::{
    BodyTerms, Frame, Local, Origin, RequestOptions, Time, TimeLimit, Verdict, poll_cooperate,
};
use tower_service::Service;

use super::policy::DependencyPolicy;
use crate::dependency::Shared;
use crate::protocol::{Failure, Protocol};
use crate::{Cause, ErrorMode, Overrides, Rejection, Report};

/// The future of [`Protected`](crate::Protected).
// The parameters are unbounded on purpose: with `S: Service<Req>` here, rustc fails to prove that
// users' futures are `Send`.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, P, Req, Saved, F> {
    unstarted: Option<Unstarted>,
    /// What was passed to `send_with`, and then also what the request and the settings say.
    options: RequestOptions,
    is_grpc: bool,
    #[pin]
    driver: Driver<DependencyPolicy, S, Req, Saved, F>,
    protocol: P,
}

/// What is kept of a call until its first poll.
struct Unstarted {
    shared: Local<Shared>,
    origin: Origin,
}

type PresetDriver<S, Req, Saved> =
    Driver<DependencyPolicy, S, Req, Saved, <S as Service<Req>>::Future>;

impl Unstarted {
    /// Says whether the request goes by gRPC's header names.
    #[inline(never)]
    fn start<P: Protocol<Req, S::Response, S::Error>, S: Service<Req>, Req>(
        self,
        protocol: &P,
        options: &mut RequestOptions,
        mut driver: Pin<&mut PresetDriver<S, Req, P::Saved>>,
    ) -> bool {
        let (Self { shared, origin }, replay) = (self, protocol.replay());
        let Some(request) = driver.as_mut().request() else { return false };
        let (prepared, now) = (protocol.prepare(request, &shared.settings, options), Time::now());
        options.long_stream |= shared.settings.long_streams;
        options.patient |= shared.settings.patient;
        driver.start(
            replay,
            || DependencyPolicy::new(shared),
            |call, request| {
                call.policy.start(prepared.host.as_deref(), options, now);
                call.blames_caller = P::blames_caller;
                let (mut above, is_joined) = origin.capture_for_preset();
                let caller_attempt = &mut above.inherited.caller_attempt;
                *caller_attempt = prepared.caller_attempt.max(*caller_attempt);
                call.start(replay, request, options, above, now);
                Placement { is_joined, keeps_results: false }
            },
        );
        prepared.is_grpc
    }
}

impl<S, P, Req> ResponseFuture<S, P, Req, P::Saved, S::Future>
where
    S: Service<Req>,
    P: Protocol<Req, S::Response, S::Error>,
{
    #[inline]
    pub(crate) fn new(
        shared: Local<Shared>,
        service: S,
        protocol: P,
        request: Req,
        overrides: Overrides,
    ) -> Self {
        let (origin, options) = (Origin::here(), overrides.into());
        Self {
            unstarted: Some(Unstarted { shared, origin }),
            options,
            is_grpc: false,
            driver: Driver::new(service, request),
            protocol,
        }
    }

    /// Starts this at once as the rest of a call whose body has broken off, if that is allowed.
    #[cfg(feature = "http")]
    pub(crate) fn resume(
        self,
        resumption: stormbreak_core::internal::Resumption,
    ) -> Result<Pin<Box<Self>>, crate::StopReason> {
        let mut future = Box::pin(self);
        let mut this = future.as_mut().project();
        if let Some(unstarted) = this.unstarted.take() {
            this.options.is_resumed = true;
            *this.is_grpc = unstarted.start(this.protocol, this.options, this.driver.as_mut());
            this.driver.resume(this.protocol.replay(), resumption)?;
        }
        Ok(future)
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
        let mut this = self.project();
        let protocol = &*this.protocol;
        if this.unstarted.is_some() {
            ready!(poll_cooperate(cx));
        }
        if let Some(unstarted) = this.unstarted.take() {
            *this.is_grpc = unstarted.start(protocol, this.options, this.driver.as_mut());
        }
        this.driver.poll(&Speaking { protocol, options: this.options, is_grpc: *this.is_grpc }, cx)
    }
}

/// A protocol, in the form that the driver needs.
struct Speaking<'a, P> {
    protocol: &'a P,
    options: &'a RequestOptions,
    is_grpc: bool,
}

impl<P: Protocol<Req, Res, E>, Req, Res, E> Messages<Req, Res, E> for Speaking<'_, P> {
    type Policy = DependencyPolicy;
    type Output = Result<P::Response, P::Error>;
    type Response = P::Judged;
    type Failure = Failure<P, Req, Res, E>;
    type Kept = ();
    type Replay = P::Replay;

    #[inline]
    fn replay(&self) -> &P::Replay {
        self.protocol.replay()
    }

    #[inline]
    fn stamp(
        &self,
        policy: &DependencyPolicy,
        request: &mut Req,
        frame: &Frame,
        deadline: Time,
        now: Time,
    ) {
        // A third party is sent none of our headers.
        if !policy.shared.settings.external {
            P::stamp(
                request,
                self.is_grpc,
                || deadline.left(now),
                frame.retry_attempt(),
                &frame.inherited,
            );
        }
    }

    #[inline]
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
        policy: &DependencyPolicy,
        result: Result<P::Judged, Self::Failure>,
        report: Report,
        body: &mut BodyTerms,
    ) -> Self::Output {
        body.idle_timeout = policy.shared.settings.idle_timeout_for(self.options);
        body.is_download = self.options.is_download;
        let failure = match result {
            Ok(response) => match self.protocol.finish(response, report, body) {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        let name = &policy.shared.telemetry.name_for_errors;
        Err(P::Mode::reported(failure, Some(report), Some(name)).into())
    }

    fn inner(error: E) -> Self::Failure {
        P::Mode::inner(error)
    }

    fn keep(_result: Result<P::Judged, Self::Failure>) {}

    fn rejected(
        rejection: Rejection,
        _kept: Option<()>,
    ) -> Option<Result<P::Judged, Self::Failure>> {
        Some(Err(P::Mode::rejected(rejection)))
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<S, P, Req, Saved, F>);
