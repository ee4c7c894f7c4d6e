//! Failures below gRPC: connections, stream resets and proxies.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use h2::Reason;
use http_body_util::{BodyStream, StreamBody};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use stormbreak::http::Grpc;
use stormbreak::{BoxError, Error, StopReason};
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{Counted, H2Server, Upstream, counted, quick, refused_url};
use tonic::body::Body;
use tonic::{Code, Request};
use tower::{Layer, ServiceExt, service_fn};

use crate::client::{KINDS, Kind, all_safe, channel, client, reader, writer};
use crate::server::Script;

#[tokio::test]
async fn refused_connection_is_retried_even_for_a_write() {
    let (url, _port) = refused_url();
    for kind in KINDS {
        let status = kind.call(&writer(quick(), &url)).await.unwrap_err();
        let error: &Error = status.source().unwrap().downcast_ref().unwrap();
        assert_eq!((status.code(), error.report().attempts()), (Code::Unavailable, 3), "{kind:?}");
        assert!(error.downcast_ref::<tonic::transport::Error>().is_some());
        assert!(error.to_string().contains("refused"), "{status}");
    }
}

#[tokio::test]
async fn refused_stream_is_resent_five_times_and_then_retried_even_for_a_write() {
    for kind in KINDS {
        let server = H2Server::resetting(Reason::REFUSED_STREAM).await;
        let ending = kind.ending(&writer(quick(), &server.url)).await;
        assert_eq!(ending, (Code::Unavailable, 3, StopReason::OutOfAttempts), "{kind:?}");
        assert_eq!(server.attempts(), 5 + 3);
    }
}

#[tokio::test]
async fn stream_past_a_goaway_is_unavailable_and_retried_even_for_a_write() {
    let server = H2Server::going_away(usize::MAX).await;
    for kind in KINDS {
        let ending = kind.ending(&writer(quick(), &server.url)).await;
        assert_eq!(ending, (Code::Unavailable, 3, StopReason::OutOfAttempts), "{kind:?}");
    }
}

/// What has happened to a request when its connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    StillQueued,
    HeadersQueued,
    /// The same, in a body that a layer has wrapped without passing on questions about it.
    HeadersQueuedUnseen,
}

/// hyper's error for a request that has no answer when its connection is retired.
async fn canceled() -> hyper::Error {
    let (socket, _peer) = tokio::io::duplex(1024);
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    let queued = sender.send_request(http::Request::new(Body::empty()));
    drop(connection);
    queued.await.unwrap_err()
}

/// How a call ends whose first send meets `fate`, after one call that succeeds.
async fn ending_after(fate: Fate, rules: Grpc, kind: Kind) -> (Code, u32, StopReason) {
    let peer = Script::healthy().serve();
    let (channel, sends) = (channel(&peer.url), Arc::new(AtomicUsize::new(0)));
    let retiring = service_fn(move |mut request: http::Request<Body>| {
        let (number, channel) = (sends.fetch_add(1, Ordering::SeqCst), channel.clone());
        if fate == Fate::HeadersQueuedUnseen {
            request = request.map(|body| Body::new(StreamBody::new(BodyStream::new(body))));
        }
        async move {
            if number != 1 {
                return Ok(channel.oneshot(request).await?);
            }
            assert!(fate == Fate::StillQueued || !http_body::Body::is_end_stream(request.body()));
            Err::<_, BoxError>(canceled().await.into())
        }
    });
    let client = EchoClient::new(quick().build().unwrap().grpc_with(rules).layer(retiring));
    kind.call(&client).await.unwrap();
    kind.ending(&client).await
}

const FAILED: (Code, u32, StopReason) = (Code::Unavailable, 1, StopReason::Unsafe);
const RESENT: (Code, u32, StopReason) = (Code::Ok, 1, StopReason::Final);

#[tokio::test]
async fn call_whose_headers_may_have_arrived_is_resent_only_if_declared_unary_or_safe() {
    for fate in [Fate::HeadersQueued, Fate::HeadersQueuedUnseen] {
        for (rules, kind, expected) in [
            (Grpc::new(), Kind::Unary, FAILED),
            (Grpc::new(), Kind::ClientStream, FAILED),
            (Grpc::new().unary_method("echo.Echo/Say"), Kind::Unary, RESENT),
            (Grpc::new().unary_method("echo.Echo/Say"), Kind::ClientStream, FAILED),
            (Grpc::new().all_unary(), Kind::Unary, RESENT),
            (all_safe(), Kind::ClientStream, RESENT),
        ] {
            assert_eq!(ending_after(fate, rules, kind).await, expected, "{fate:?} {kind:?}");
        }
    }
}

#[tokio::test]
async fn call_that_never_left_the_connections_queue_is_resent() {
    for kind in KINDS {
        assert_eq!(ending_after(Fate::StillQueued, Grpc::new(), kind).await, RESENT, "{kind:?}");
    }
}

#[tokio::test]
async fn lost_connection_is_unavailable_and_retried_only_if_safe() {
    for kind in KINDS {
        let server = H2Server::hanging_up().await;
        let ending = kind.ending(&writer(quick(), &server.url)).await;
        assert_eq!(ending, (Code::Unavailable, 1, StopReason::Unsafe), "{kind:?}");
        let ending = kind.ending(&reader(quick(), &server.url)).await;
        assert_eq!(ending, (Code::Unavailable, 3, StopReason::OutOfAttempts), "{kind:?}");
        let ending = kind.ending(&reader(quick().retry_once_on_reset(), &server.url)).await;
        assert_eq!((ending.0, ending.1), (Code::Unavailable, 2), "{kind:?}");
    }
}

#[tokio::test]
async fn other_stream_resets_have_the_protocols_codes_and_are_not_retried() {
    for (reason, code, count) in [
        (Reason::NO_ERROR, Code::Internal, Counted::Failure),
        (Reason::PROTOCOL_ERROR, Code::Internal, Counted::Failure),
        (Reason::INTERNAL_ERROR, Code::Internal, Counted::Failure),
        (Reason::CANCEL, Code::Cancelled, Counted::Failure),
        (Reason::ENHANCE_YOUR_CALM, Code::ResourceExhausted, Counted::Neutral),
        (Reason::INADEQUATE_SECURITY, Code::PermissionDenied, Counted::Failure),
    ] {
        let server = H2Server::resetting(reason).await;
        for kind in KINDS {
            let ending = kind.ending(&reader(quick(), &server.url)).await;
            assert_eq!(ending, (code, 1, StopReason::Final), "{kind:?} {reason:?}");
        }
        let seen = counted(quick(), async |dependency| {
            Kind::Unary.call(&client(dependency, all_safe(), &server.url)).await.unwrap_err();
        });
        assert_eq!(seen.await, count, "{reason:?}");
    }
}

#[tokio::test]
async fn proxys_error_page_has_the_code_of_its_http_status() {
    for (statuses, code, attempts) in [
        (&[503], Code::Unavailable, 3),
        (&[429], Code::Unavailable, 3),
        (&[404], Code::Unimplemented, 1),
        (&[401], Code::Unauthenticated, 1),
    ] {
        let proxy = Upstream::answering(statuses).await;
        for kind in KINDS {
            let ending = kind.ending(&reader(quick(), &proxy.url)).await;
            assert_eq!((ending.0, ending.1), (code, attempts), "{kind:?} {statuses:?}");
        }
    }
}

#[tokio::test]
async fn message_too_long_to_encode_is_not_retried_or_blamed_on_the_server() {
    let peer = Script::healthy().serve();
    for kind in KINDS {
        let ending = kind.ending(&reader(quick(), &peer.url).max_encoding_message_size(1)).await;
        assert!(
            ending.0 != Code::Ok && ending.0 != Code::Unavailable && ending.1 == 1,
            "{ending:?}"
        );
        let seen = counted(quick(), async |dependency| {
            let client = client(dependency, all_safe(), &peer.url).max_encoding_message_size(1);
            kind.send(&client, Request::new("too long")).await.unwrap_err();
        });
        assert_eq!(seen.await, Counted::Neutral, "{kind:?}");
    }
}
