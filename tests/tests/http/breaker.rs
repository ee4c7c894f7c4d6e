use std::io;

use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioExecutor;
use stormbreak::{BreakerState, CircuitBreaker, ErrorKind};
use stormbreak_tests::{Upstream, refused_url, reply};

use crate::*;

/// Opens on its first failure, and stays open.
fn touchy() -> DependencyBuilder {
    let breaker = CircuitBreaker::builder()
        .min_attempts(1)
        .open_for(Duration::from_secs(600))
        .build()
        .unwrap();
    quick().breaker(breaker)
}

#[tokio::test]
async fn only_the_dependencys_own_faults_open_it() {
    let cases = [
        (500, &[][..], true),
        (503, &[], true),
        (504, &[], true),
        (404, &[], false),
        (408, &[], false),
        (429, &[], false),
        (409, &[("x-should-retry", "true")], false),
        (503, &[("x-should-retry", "false")], false),
        (500, &[("idempotent-replayed", "true")], false),
    ];
    for (status, headers, opens) in cases {
        let upstream = Upstream::start(move |_, _| async move { reply(status, headers) }).await;
        let dependency = touchy().build().unwrap();
        assert_eq!(client(&dependency).send(get(&upstream.url)).await.unwrap().status(), status);
        assert_eq!(
            dependency.breaker().state() == BreakerState::Open,
            opens,
            "{status} {headers:?}"
        );
    }
}

#[tokio::test]
async fn a_504_to_a_caller_that_left_little_time_does_not_open_it() {
    let upstream = Upstream::answering(&[504]).await;
    let dependency = touchy().never_retry().build().unwrap();
    let hurried =
        Request::get(&upstream.url).header("x-request-timeout-ms", "4000").body(Body::empty());
    assert_eq!(client(&dependency).send(hurried.unwrap()).await.unwrap().status(), 504);
    assert_eq!(dependency.breaker().state(), BreakerState::Closed);
}

#[tokio::test]
async fn the_callers_own_body_failing_or_stalling_does_not_open_it() {
    let upstream = Upstream::start(|_, request| async {
        let whole = request.into_body().collect().await.is_ok();
        reply(if whole { 200 } else { 500 }, &[])
    })
    .await;
    for http2 in [false, true] {
        let dependency = touchy().deadline(Duration::from_millis(500)).build().unwrap();
        let hyper = Client::builder(TokioExecutor::new()).http2_only(http2).build_http();
        let client = ServiceBuilder::new().layer(dependency.http()).service(hyper);
        let start = || stream::iter([Ok::<_, io::Error>("abc")]);
        let failing = Body::from_stream(
            start().chain(stream::iter([Err(io::ErrorKind::ConnectionReset.into())])),
        );
        let stalling = Body::from_stream(start().chain(stream::pending()));
        for body in [failing, stalling] {
            let error =
                client.send(Request::put(&upstream.url).body(body).unwrap()).await.unwrap_err();
            assert_eq!(
                (error.report().attempts(), dependency.breaker().state()),
                (1, BreakerState::Closed),
                "{error:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_request_that_the_client_refuses_does_not_open_it() {
    let dependency = touchy().build().unwrap();
    let error = client(&dependency).send(get("/no-host")).await.unwrap_err();
    assert_eq!(
        (error.report().attempts(), dependency.breaker().state()),
        (1, BreakerState::Closed)
    );
}

#[tokio::test]
async fn with_per_host_scope_only_the_host_that_is_down_is_cut_off() {
    let (healthy, (down, _port)) = (Upstream::answering(&[200]).await, refused_url());
    let dependency = touchy().breaker_per_host().build().unwrap();
    let client = client(&dependency);
    assert_eq!(client.send(get(&down)).await.unwrap_err().kind(), ErrorKind::Inner);
    let with_credentials = down.replace("//", "//user:secret@");
    assert_eq!(
        client.send(get(&with_credentials)).await.unwrap_err().kind(),
        ErrorKind::CircuitOpen
    );
    assert_eq!(client.send(get(&healthy.url)).await.unwrap().status(), 200);
    assert_eq!(
        dependency.breaker().scope(down.trim_start_matches("http://")).state(),
        BreakerState::Open
    );
}

#[test]
fn a_host_is_one_scope_however_it_is_spelled() {
    let host = |url| stormbreak::http::host(&get(url));
    assert_eq!(host("https://API.Example.com/x").as_deref(), Some("api.example.com:443"));
    assert_eq!(host("https://me:pw@api.example.com:443").as_deref(), Some("api.example.com:443"));
    assert_eq!(host("http://me@api.example.com/").as_deref(), Some("api.example.com:80"));
    assert_eq!(host("http://api.example.com:0081/").as_deref(), Some("api.example.com:81"));
    assert_eq!(host("https://[::1]/").as_deref(), Some("[::1]:443"));
    assert_eq!(host("/relative"), None);
}

#[test]
fn the_route_of_a_request_is_the_one_made_from_its_host_method_and_path() {
    use stormbreak::{Replay, Route};

    for url in ["http://shop:81/orders/17?a=b", "http://me:secret@shop:81/orders/18"] {
        let request = http::Request::get(url).body(String::new()).unwrap();
        let route = stormbreak::http::Http::new().route(&request);
        assert_eq!(route, Route::http("shop:81", "GET", "/orders/1"), "{url}");
    }
}
