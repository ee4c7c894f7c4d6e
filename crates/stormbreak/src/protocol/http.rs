use std::time::Duration;

use stormbreak_core::internal::{
    BodyTerms, Health, Inherited, RequestOptions, Time, TimeLimit, nanos,
};
use stormbreak_http::internal::{
    HttpRequest, HttpResponse, Resend, SavedRequest, Signals, Upload, judge_http, stamp,
    stamp_priority,
};
use stormbreak_http::{Http, host};
use stormbreak_idempotency::CarriesKey;

use super::{Prepared, Protocol};
use crate::dependency::Settings;
use crate::{BoxError, Cause, Classify, Error, Outcome, Replay, Report, WrapError};

/// Takes the request's own timeout and retry number out of its headers, and gives it an idempotency
/// key if it `needs_key`.
#[inline]
pub(super) fn prepare<Req: HttpRequest + CarriesKey>(
    replay: &impl Replay<Req>,
    request: &mut Req,
    settings: &Settings,
    options: &mut RequestOptions,
    needs_key: bool,
) -> Prepared {
    let own = Signals::take(request.headers_mut());
    if !settings.external {
        stamp_priority(request.headers_mut(), own.priority(), own.cohort);
    }
    let keyed = needs_key && settings.keys.as_ref().is_some_and(|keys| keys.apply(request));
    options.add(replay.overrides(request));
    options.safe |= keyed;
    options.keyed |= keyed;
    options.deadline = own.timeout_of(request).map_or(u64::MAX, nanos).min(options.deadline);
    let host = if settings.per_host { host(request) } else { None };
    Prepared { caller_attempt: own.retry_attempt, host, is_grpc: own.is_grpc }
}

/// Whether an attempt ended with `health` because the caller's own body failed or stalled.
pub(super) fn blames_caller(upload: Upload, health: Health) -> bool {
    upload == Upload::Failed || upload == Upload::Stalled && health == Health::TimedOut
}

impl<Req, Res, E> Protocol<Req, Res, E> for Http
where
    Req: Resend + CarriesKey,
    Res: HttpResponse,
    E: Into<BoxError>,
{
    type Judged = Res;
    type Response = Res::Bounded;
    type Mode = WrapError;
    type Error = Error;
    type Saved = SavedRequest<Req::Head, Req::Body>;
    type Replay = Self;

    fn replay(&self) -> &Self {
        self
    }

    #[inline]
    fn prepare(
        &self,
        request: &mut Req,
        settings: &Settings,
        options: &mut RequestOptions,
    ) -> Prepared {
        prepare(self, request, settings, options, true)
    }

    #[inline]
    fn stamp(
        request: &mut Req,
        is_grpc: bool,
        left: impl FnOnce() -> Option<Duration>,
        retry_attempt: u32,
        inherited: &Inherited,
    ) {
        stamp(request.headers_mut(), is_grpc, left(), retry_attempt);
        stamp_priority(request.headers_mut(), inherited.priority, inherited.cohort);
    }

    #[inline]
    fn judge(
        &self,
        result: Result<Res, E>,
        _limit: &TimeLimit,
        body_deadline: Option<Time>,
    ) -> (Result<Res, Error>, Outcome) {
        let result = result.map_err(Error::new);
        let outcome = judge_http(self, &result, body_deadline.is_none());
        (result, outcome)
    }

    fn status(&self, result: &Result<Res, Error>) -> Option<Cause> {
        Classify::status(self, result)
    }

    fn blames_caller(saved: &Self::Saved, health: Health) -> bool {
        blames_caller(saved.upload(), health)
    }

    #[inline]
    fn finish(
        &self,
        mut response: Res,
        report: Report,
        body: &mut BodyTerms,
    ) -> Result<Res::Bounded, Error> {
        response.extensions_mut().insert(report);
        Ok(response.bounded(body))
    }
}
