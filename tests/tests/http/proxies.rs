//! Requests that have come through Envoy or another proxy, and gRPC-Web.

use std::convert::Infallible;

use axum::Router;
use futures_util::{StreamExt, stream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioExecutor;
use stormbreak::http::InboundLayer;
use stormbreak::{CircuitBreaker, ErrorKind, Overrides, context};
use stormbreak_tests::{Counted, Upstream, counted, ms, reply};
use tower::Layer;

use crate::*;

const ENVOY_TIMEOUT: &str = "x-envoy-expected-rq-timeout-ms";

async fn behind_inbound(app: Router) -> Upstream {
    Upstream::serving(app.layer(InboundLayer::new(ms(30_000)))).await
}

/// Three letters, which take 300 ms in all.
fn slow_body() -> Body {
    Body::from_stream(stream::iter(["a", "b", "c"]).then(async |letter| {
        tokio::time::sleep(ms(100)).await;
        Ok::<_, Infallible>(letter)
    }))
}

#[tokio::test]
async fn envoys_timeout_does_not_cut_a_long_upload() {
    let server = behind_inbound(Router::new().fallback(async |body: String| body)).await;
    let upload = Request::post(&server.url).header(ENVOY_TIMEOUT, 50).body(slow_body()).unwrap();
    assert_eq!(bytes_of(hyper_client().request(upload).await.unwrap()).await, "abc");
}

#[tokio::test]
async fn envoys_timeout_does_not_cut_a_grpc_stream() {
    let server = behind_inbound(Router::new().fallback(async || slow_body())).await;
    let call = Request::post(&server.url)
        .header("content-type", "application/grpc")
        .header(ENVOY_TIMEOUT, 50)
        .body(Body::from("hello"));
    assert_eq!(bytes_of(hyper_client().request(call.unwrap()).await.unwrap()).await, "abc");
}

#[tokio::test]
async fn envoys_timeout_ends_a_request_that_has_arrived_whole() {
    let server = behind_inbound(Router::new().fallback(async || {
        assert!(context::remaining().unwrap() <= ms(50));
        std::future::pending::<()>().await
    }))
    .await;
    for (method, body) in [("GET", Body::empty()), ("POST", Body::from("{}"))] {
        let request = Request::builder().method(method).uri(&server.url).header(ENVOY_TIMEOUT, 50);
        let response = hyper_client().request(request.body(body).unwrap()).await.unwrap();
        assert_eq!(response.status(), 504, "{method}");
    }
}

fn grpc_web(url: &str, timeout: &str) -> Request<Body> {
    let request = Request::post(url).header("content-type", "application/grpc-web+proto");
    request.header("grpc-timeout", timeout).body(Body::from("hello")).unwrap()
}

#[tokio::test]
async fn a_proxied_grpc_web_request_keeps_its_grpc_timeout() {
    let upstream = Upstream::answering(&[200]).await;
    built(quick()).send(grpc_web(&upstream.url, "3S")).await.unwrap();
    let seen = &upstream.seen()[0];
    assert_eq!(seen.header("grpc-timeout"), Some("2995000u"));
    assert_eq!(seen.header("x-request-timeout-ms"), None);
}

#[tokio::test]
async fn a_grpc_web_request_that_runs_out_of_time_is_answered_in_grpc_web() {
    let server = behind_inbound(Router::new().fallback(std::future::pending::<()>)).await;
    let response = hyper_client().request(grpc_web(&server.url, "50m")).await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["content-type"], "application/grpc-web+proto");
    assert_eq!(response.headers()["grpc-status"], "4");
}

#[tokio::test]
async fn a_grpc_web_status_in_the_headers_is_classified() {
    for (status, attempts, count) in [("14", 3, Counted::Failure), ("5", 1, Counted::Success)] {
        let headers = [("content-type", "application/grpc-web+proto"), ("grpc-status", status)];
        let upstream = Upstream::start(move |_, _| async move { reply(200, &headers) }).await;
        let call = || grpc_web(&upstream.url, "3S");
        built(quick()).send_with(call(), Overrides::new().safe()).await.unwrap();
        assert_eq!(upstream.attempts(), attempts);
        let seen = counted(quick(), async |dependency| {
            client(dependency).send(call()).await.unwrap();
        });
        assert_eq!(seen.await, count);
    }
}

#[tokio::test]
async fn envoys_rate_limit_is_not_a_failure_whatever_its_status() {
    let limited = |_, _| async { reply(503, &[("x-envoy-ratelimited", "true")]) };
    let upstream = Upstream::start(limited).await;
    let seen = counted(quick(), async |dependency| {
        client(dependency).send(get(&upstream.url)).await.unwrap();
    });
    assert_eq!(seen.await, Counted::Neutral);
}

#[tokio::test]
async fn a_proxys_407_gets_one_attempt_and_every_caller_sees_the_cause() {
    let proxy = Upstream::answering(&[407]).await;
    // reqwest uses this connector too.
    let tunnel = Tunnel::new(proxy.url.parse().unwrap(), HttpConnector::new());
    let hyper = Client::builder(TokioExecutor::new()).build(tunnel);
    let breaker = CircuitBreaker::builder().streak(2, ms(0)).build().unwrap();
    let client = quick().breaker(breaker).build().unwrap().http().layer(hyper);
    for call in 1..=5 {
        let request = get("http://shop.test/");
        let error = client.send(request).await.unwrap_err();
        assert_eq!((error.kind(), proxy.attempts()), (ErrorKind::Inner, call));
        let causes = format!("{:#}", anyhow::Error::new(error));
        assert!(causes.contains("proxy authorization required"), "{causes}");
    }
}
