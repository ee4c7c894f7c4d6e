//! Failures below gRPC: connections, stream resets and proxies.

use std::error::Error as _;
use std::sync::{Arc, Mutex};

use h2::Reason;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use stormbreak::http::Grpc;
use stormbreak::{BoxError, Error, StopReason};
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{Counted, H2Server, Upstream, counted, quick, refused_url};
use tonic::body::Body;
use tonic::{Code, Request};
use tower::util::BoxCloneService;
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

/// Fails its first call as hyper does one that was queued, perhaps with its headers sent, when the
/// connection ended. Later calls go to `url`.
async fn canceling_once(
    url: &str,
) -> BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError> {
    let (socket, _peer) = tokio::io::duplex(1024);
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
    let queued = sender.send_request(http::Request::new(Body::empty()));
    drop(connection);
    let canceled = queued.await.unwrap_err();
    assert!(canceled.is_canceled());
    let (canceled, channel) = (Arc::new(Mutex::new(Some(canceled))), channel(url));
    BoxCloneService::new(service_fn(move |request| {
        let (canceled, channel) = (canceled.lock().unwrap().take(), channel.clone());
        async move {
            match canceled {
                Some(error) => Err(error.into()),
                None => Ok(channel.oneshot(request).await?),
            }
        }
    }))
}

#[tokio::test]
async fn call_whose_headers_may_have_arrived_is_resent_only_if_declared_unary_or_safe() {
    let peer = Script::healthy().serve();
    let (failed, resent) =
        ((Code::Unavailable, 1, StopReason::Unsafe), (Code::Ok, 1, StopReason::Final));
    for (rules, kind, expected) in [
        (Grpc::new(), Kind::Unary, failed),
        (Grpc::new(), Kind::ClientStream, failed),
        (Grpc::new().unary_method("echo.Echo/Say"), Kind::Unary, resent),
        (Grpc::new().unary_method("echo.Echo/Say"), Kind::ClientStream, failed),
        (Grpc::new().all_unary(), Kind::Unary, resent),
        (all_safe(), Kind::ClientStream, resent),
    ] {
        let layer = quick().build().unwrap().grpc_with(rules);
        let client = EchoClient::new(layer.layer(canceling_once(&peer.url).await));
        assert_eq!(kind.ending(&client).await, expected, "{kind:?}");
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
