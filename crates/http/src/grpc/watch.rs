use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use stormbreak_core::internal::{Health, LateOutcome, Verdict, mark_hop};
use stormbreak_core::{Cause, Outcome};
use tonic::{Code, Status};

use super::{CustomOutcome, Grpc, faults, status_outcome, to_code};
use crate::headers::grpc_status;
use crate::transport::classify_body_error;

/// Makes the response's body report to `late` how the call ends.
///
/// `may_be_silent` says that the server has a good reason to send nothing: the call is a long
/// stream, or the server is waiting for the caller's messages. Silence is then no failure.
pub fn watch_grpc(
    grpc: &Grpc,
    response: &mut Response<tonic::body::Body>,
    late: LateOutcome,
    may_be_silent: bool,
) {
    let body = response.body_mut();
    let inner = std::mem::take(body);
    *body = tonic::body::Body::new(WatchedBody {
        inner,
        late,
        delivered: may_be_silent,
        custom: grpc.custom.clone(),
    });
}

struct WatchedBody {
    inner: tonic::body::Body,
    late: LateOutcome,
    delivered: bool,
    custom: Option<Arc<CustomOutcome>>,
}

impl WatchedBody {
    fn report(&mut self, code: Code, outcome: Outcome) {
        self.late.report_status(Cause::GrpcStatus(code as u16));
        let verdict = Verdict::from(outcome);
        if verdict.marked {
            mark_hop();
        }
        // A stream that was delivering messages when its time ran out is long, not broken.
        let is_just_long = self.delivered && verdict.health == Health::TimedOut;
        self.late.report(if is_just_long { Outcome::neutral() } else { outcome });
    }
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::trailers_ref)) {
            Some(Ok(None)) => self.delivered = true,
            Some(Ok(Some(trailers))) => {
                let status = grpc_status(trailers);
                let outcome = status.map_or(Outcome::failure(), |status| {
                    status_outcome(self.custom.as_deref(), status, trailers)
                });
                self.report(status.map_or(Code::Unknown, to_code), outcome);
            }
            Some(Err(status)) if status.code() == Code::DeadlineExceeded => {
                self.report(status.code(), Outcome::timeout())
            }
            Some(Err(status)) => self.report(
                status.code(),
                faults::adjust_for_reset(status, classify_body_error(status)),
            ),
            // The stream ended without a status, unless one has been reported already.
            None => self.report(Code::Unknown, Outcome::failure()),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        // A caller that leaves after some messages has got what it wanted. One that leaves before
        // any has hung up, which dropping `late` reports.
        if self.delivered {
            self.report(Code::Cancelled, Outcome::success());
        } else {
            self.late.report_status(Cause::GrpcStatus(Code::Cancelled as u16));
        }
    }
}
