use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use stormbreak_core::internal::{BodyTerms, Health, Inherited, RequestOptions, Time, TimeLimit};
use stormbreak_http::internal::{
    SavedParts, SavedRequest, finish_grpc, judge_grpc, limit_silence, stamp, stamp_priority,
    watch_grpc,
};
use stormbreak_http::{Grpc, ReplayBody};
use tonic::Status;
use tonic::body::Body;

use super::http::{blames_caller, prepare};
use super::{Prepared, Protocol};
use crate::dependency::Settings;
use crate::{BoxError, Cause, Classify, Error, Outcome, Replay, Report, WrapError};

impl<ReqBody, ResBody, E> Protocol<Request<ReqBody>, Response<ResBody>, E> for Grpc
where
    ReqBody: ReplayBody,
    ResBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError>,
{
    type Judged = Response<Body>;
    type Response = Response<Body>;
    type Mode = WrapError;
    type Error = Status;
    type Saved = SavedRequest<SavedParts, ReqBody>;
    type Replay = Self;

    fn replay(&self) -> &Self {
        self
    }

    fn prepare(
        &self,
        request: &mut Request<ReqBody>,
        settings: &Settings,
        options: &mut RequestOptions,
    ) -> Prepared {
        let needs_key = !self.is_safe(request);
        prepare(self, request, settings, options, needs_key)
    }

    fn stamp(
        request: &mut Request<ReqBody>,
        is_grpc: bool,
        left: impl FnOnce() -> Option<Duration>,
        retry_attempt: u32,
        inherited: &Inherited,
    ) {
        stamp(request.headers_mut(), is_grpc, left(), retry_attempt);
        stamp_priority(request.headers_mut(), inherited.priority, inherited.cohort);
    }

    fn judge(
        &self,
        result: Result<Response<ResBody>, E>,
        limit: &TimeLimit,
        body_deadline: Option<Time>,
    ) -> (Result<Response<Body>, Error>, Outcome) {
        judge_grpc(self, result.map_err(Error::new), *limit, body_deadline)
    }

    fn status(&self, result: &Result<Response<Body>, Error>) -> Option<Cause> {
        Classify::status(self, result)
    }

    fn blames_caller(saved: &Self::Saved, health: Health) -> bool {
        blames_caller(saved.upload(), health)
    }

    fn finish(
        &self,
        mut response: Response<Body>,
        report: Report,
        body: &mut BodyTerms,
    ) -> Result<Response<Body>, Error> {
        limit_silence(&mut response, body.idle_timeout);
        if let Some(late) = body.late.take() {
            watch_grpc(self, &mut response, late, body.may_be_silent);
        }
        finish_grpc(&mut response, report);
        Ok(response)
    }
}
