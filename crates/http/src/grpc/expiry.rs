//! Turns other parties' reports of an expired `grpc-timeout` into our own timeout errors.
//!
//! tonic's client and server each run a timer on that header and report its end as CANCELLED. Other
//! servers reset the stream. We send a little less time than we have, so those timers usually fire
//! before ours.

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use stormbreak_core::internal::{BodyTerms, Time, TimeLimit, Verdict, attempt_timed_out};
use stormbreak_core::{BoxError, Classify, Error, Outcome};
use tonic::{Code, Status, TimeoutExpired};

use super::{Grpc, faults};
use crate::ResponseBody;
use crate::headers::{code, grpc_status, set_deadline_exceeded};

fn is_tonics_timeout(error: &Error) -> bool {
    error.downcast_ref::<TimeoutExpired>().is_some()
}

fn is_expiry(error: &Error, limit: &TimeLimit) -> bool {
    (is_tonics_timeout(error) || faults::reset_code(error) == Some(Code::Cancelled))
        && limit.is_nearly_over()
}

/// Classifies an attempt that was sent with `limit`, and puts `body_deadline` on its body. A long
/// stream has no such deadline.
pub fn judge_grpc<B>(
    grpc: &Grpc,
    result: Result<Response<B>, Error>,
    limit: TimeLimit,
    body_deadline: Option<Time>,
) -> (Result<Response<tonic::body::Body>, Error>, Outcome)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let result = result.map(|response| response.map(|body| bounded(body, limit, body_deadline)));
    let mut verdict = Verdict::from(grpc.classify(&result));
    let status = result.as_ref().ok().and_then(|response| grpc_status(response.headers()));
    let ran_out = || (Err(limit.rejection().into()), Outcome::timeout());
    match result {
        Ok(_) if status == Some(code::CANCELLED) && limit.is_nearly_over() => ran_out(),
        Err(error) if is_expiry(&error, &limit) => ran_out(),
        // The channel's own `timeout` setting, which is shorter than ours.
        Err(error) if is_tonics_timeout(&error) => {
            (Err(attempt_timed_out().into()), Outcome::transient())
        }
        Err(error) => (Err(faults::with_code(error)), verdict.into()),
        Ok(response) => {
            verdict.transient |= status == Some(code::DEADLINE_EXCEEDED) && limit.is_nearly_over();
            (Ok(response), verdict.into())
        }
    }
}

/// Ends the response's body when its reader has waited for `timeout` nanoseconds.
pub fn limit_silence(response: &mut Response<tonic::body::Body>, timeout: u64) {
    if timeout != u64::MAX && !response.body().is_end_stream() {
        let terms = &mut BodyTerms { idle_timeout: timeout, ..BodyTerms::unwatched(None) };
        let body = ResponseBody::new(std::mem::take(response.body_mut()), terms);
        let to_status = |error: Error| error.downcast::<Status>().unwrap_or_else(Status::from);
        *response.body_mut() = tonic::body::Body::new(body.map_err(to_status));
    }
}

fn bounded<B>(body: B, limit: TimeLimit, deadline: Option<Time>) -> tonic::body::Body
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let was_stamped = deadline.is_some();
    let rename_expiry = move |mut frame: Frame<Bytes>| {
        if let Some(trailers) = frame.trailers_mut()
            && grpc_status(trailers) == Some(code::CANCELLED)
            && was_stamped
            && limit.is_nearly_over()
        {
            set_deadline_exceeded(trailers);
        }
        frame
    };
    let to_status = move |error: Error| match was_stamped && is_expiry(&error, &limit) {
        true => Status::from(limit.rejection()),
        false => Status::from(faults::with_code(error)),
    };
    let body = ResponseBody::new(body, &mut BodyTerms::unwatched(deadline));
    if body.is_end_stream() {
        return tonic::body::Body::empty();
    }
    tonic::body::Body::new(body.map_frame(rename_expiry).map_err(to_status))
}
