//! Reads a response as far as its status, and leaves its messages for the caller.

use std::future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use http::Response;
use http_body::Body as _;
use http_body_util::{BodyExt, Full};
use stormbreak_core::Outcome;
use tonic::Status;
use tonic::body::Body;

use super::{Grpc, status_outcome};
use crate::headers::grpc_status;
use crate::transport::{BROKEN, classify_body_error};

/// The most bytes that are kept: the largest message that tonic decodes by default, and its prefix.
const MOST_KEPT: usize = 4 * 1024 * 1024 + 5;

/// The messages so far. It waits in the response's extensions between polls.
#[derive(Clone, Default)]
struct Received {
    messages: BytesMut,
    is_too_long: bool,
}

pub(super) fn poll_status(
    grpc: &Grpc,
    response: &mut Response<Body>,
    cx: &mut Context<'_>,
) -> Poll<Outcome> {
    let (outcome, mut end) = loop {
        let frame = match ready!(Pin::new(response.body_mut()).poll_frame(cx)) {
            Some(Ok(frame)) => frame,
            Some(Err(status)) => break (classify_body_error(&status), Some(Err(status))),
            None => break (BROKEN, None),
        };
        match frame.into_data() {
            Ok(data) => {
                let received = response.extensions_mut().get_or_insert_default::<Received>();
                received.is_too_long |= received.messages.len() + data.len() > MOST_KEPT;
                if !received.is_too_long {
                    received.messages.extend_from_slice(&data);
                }
            }
            Err(frame) => {
                let trailers = frame.into_trailers().unwrap_or_default();
                let outcome = grpc_status(&trailers).map_or(BROKEN, |status| {
                    status_outcome(grpc.custom.as_deref(), status, &trailers)
                });
                break (outcome, Some(Ok(trailers)));
            }
        }
    };
    let received = response.extensions_mut().remove::<Received>().unwrap_or_default();
    if received.is_too_long {
        end = Some(Err(Status::out_of_range("only the first 4 MiB of the response were kept")));
    }
    let messages = Full::new(received.messages.freeze()).map_err(|never| match never {});
    *response.body_mut() = Body::new(messages.with_trailers(future::ready(end)));
    Poll::Ready(outcome)
}
