//! reqwest's client against real servers on loopback.

mod language_model;
mod middleware;
mod patience;
mod streams;

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use reqwest::Client;
use stormbreak::http::{Http, InboundLayer};
use stormbreak::reqwest::{DirectClient, SendThrough};
use stormbreak::{
    DependencyBuilder, Error, ErrorKind, JitterBackoffLayer, Overrides, Protected, Report,
    StopReason,
};
use stormbreak_tests::{
    Counted, H2Server, Upstream, counted, ms, quick, refused_url, reply, short_waits,
};
use tower::{Layer, ServiceBuilder, ServiceExt};

fn builder() -> reqwest::ClientBuilder {
    Client::builder().no_proxy()
}

fn direct() -> DirectClient {
    DirectClient::new(builder()).unwrap()
}

fn plain() -> Client {
    builder().build().unwrap()
}

fn protect<S>(dependency: DependencyBuilder, client: S) -> Protected<S, Http> {
    ServiceBuilder::new().layer(dependency.build().unwrap().http()).service(client)
}

fn ending(result: Result<reqwest::Response, Error>) -> (u32, StopReason) {
    let report = match result {
        Ok(response) => *response.extensions().get::<Report>().unwrap(),
        Err(error) => error.report(),
    };
    (report.attempts(), report.stop())
}

/// Reads each body whole, fails the first attempt, and echoes the others.
async fn echo_on_retry() -> Upstream {
    Upstream::start(|number, request: Request| async move {
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
        let status = if number == 0 { 503 } else { 200 };
        Response::builder().status(status).body(body.into()).unwrap()
    })
    .await
}

async fn redirecting_to_a_refused_connection() -> (Upstream, tokio::net::TcpSocket) {
    let (elsewhere, port) = refused_url();
    let see_other = move |_, _| std::future::ready(reply(303, &[("location", &elsewhere)]));
    (Upstream::start(see_other).await, port)
}

#[tokio::test]
async fn read_is_retried_and_its_response_keeps_its_url_and_length() {
    let upstream = Upstream::answering(&[503, 502, 200]).await;
    let url = format!("{}/items?page=2", upstream.url);
    let request = direct().get(&url).header("accept", "a").header("accept", "b").bearer_auth("t");
    let response = request.send_through(&protect(quick(), direct())).await.unwrap();

    assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(10)));
    assert_eq!(response.remote_addr().map(|at| format!("http://{at}")), Some(upstream.url.clone()));
    assert_eq!(response.text().await.unwrap(), "status 200");
    for (seen, retry) in upstream.seen().iter().zip([None, Some("1"), Some("2")]) {
        assert_eq!(seen.0.headers.get_all("accept").iter().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(seen.header("authorization"), Some("Bearer t"));
        assert_eq!(seen.header("x-retry-attempt"), retry);
    }
    assert_eq!(upstream.attempts(), 3);
}

#[tokio::test]
async fn write_is_repeated_only_with_a_key_or_an_override() {
    for (dependency, overrides, attempts) in [
        (quick(), Overrides::new(), 1),
        (quick(), Overrides::new().safe(), 3),
        (quick().idempotency_keys(), Overrides::new(), 3),
        (quick().idempotency_keys(), Overrides::new().no_retry(), 1),
    ] {
        let upstream = Upstream::answering(&[503]).await;
        let request = direct().post(&upstream.url).json(&[1, 2]);
        let response = request.send_through_with(&protect(dependency, direct()), overrides).await;
        assert_eq!(response.unwrap().text().await.unwrap(), "status 503");
        let seen = upstream.seen();
        assert_eq!(seen.len(), attempts);
        assert!(
            seen.iter().all(|s| s.header("idempotency-key") == seen[0].header("idempotency-key"))
        );
    }
}

#[tokio::test]
async fn max_in_flight_applies_to_send_through() {
    let upstream = Upstream::answering(&[200]).await;
    let client = protect(quick().max_in_flight(3), direct());
    let send = || direct().get(&upstream.url).send_through(&client);

    // Every call is admitted or rejected before the first answer can arrive.
    let results = futures_util::future::join_all((0..10).map(|_| send())).await;
    let rejected = results.iter().filter_map(|result| result.as_ref().err());
    assert_eq!(rejected.map(Error::kind).collect::<Vec<_>>(), [ErrorKind::OverLimit; 7]);
    assert_eq!(upstream.attempts(), 3);
    assert_eq!(send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn bytes_of_any_size_and_streams_up_to_the_cap_are_replayed() {
    let streamed = |size: usize| {
        let chunks = [vec![7; size - 1], vec![7]].map(Ok::<_, Infallible>);
        reqwest::Body::wrap_stream(stream::iter(chunks))
    };
    for (body, size, status) in [
        (vec![7; 1 << 20].into(), 1 << 20, 200),
        (streamed(64 * 1024), 64 * 1024, 200),
        (streamed(64 * 1024 + 1), 64 * 1024 + 1, 503),
    ] {
        let upstream = echo_on_retry().await;
        let request = direct().put(&upstream.url).body::<reqwest::Body>(body);
        let response = request.send_through(&protect(quick(), direct())).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.bytes().await.unwrap(), vec![7; size]);
    }
}

#[tokio::test]
async fn refused_write_is_retried_only_where_no_redirect_can_have_come_first() {
    let (url, _port) = refused_url();
    let through_direct = direct().post(&url).send_through(&protect(quick(), direct())).await;
    assert_eq!(ending(through_direct), (3, StopReason::OutOfAttempts));
    let through_plain = plain().post(&url).send_through(&protect(quick(), plain())).await;
    assert_eq!(ending(through_plain), (1, StopReason::Unsafe));
}

#[tokio::test]
async fn write_answered_303_to_a_refused_connection_is_sent_once() {
    let (upstream, _port) = redirecting_to_a_refused_connection().await;

    let error = plain().post(&upstream.url).send_through(&protect(quick(), plain())).await;
    assert!(error.unwrap_err().downcast_ref::<reqwest::Error>().unwrap().is_connect());
    assert_eq!(upstream.attempts(), 1);

    let response = direct().post(&upstream.url).send_through(&protect(quick(), direct())).await;
    assert_eq!((response.unwrap().status().as_u16(), upstream.attempts()), (303, 2));
}

#[tokio::test]
async fn refused_stream_is_resent_freely_only_if_reqwest_cannot_have_resent_it() {
    let http2 = || builder().http2_prior_knowledge();
    let server = H2Server::resetting(h2::Reason::REFUSED_STREAM).await;
    let client = DirectClient::new(http2()).unwrap();
    let result = client.post(&server.url).body("x").send_through(&protect(quick(), client)).await;
    assert_eq!((ending(result).0, server.attempts()), (3, 8));

    // A plain client's errors do not say whether its own retries are off, so ours use the budget.
    let client = http2().retry(reqwest::retry::never()).build().unwrap();
    for (method, attempts) in [(http::Method::GET, 3), (http::Method::POST, 1)] {
        let server = H2Server::resetting(h2::Reason::REFUSED_STREAM).await;
        let request = client.request(method, &server.url);
        let result = request.send_through(&protect(quick(), client.clone())).await;
        assert_eq!((ending(result).0, server.attempts()), (attempts, attempts as usize));
    }
}

#[tokio::test]
async fn lost_connection_is_retried_only_for_a_read() {
    let client = DirectClient::new(builder().http2_prior_knowledge()).unwrap();
    for (method, attempts) in [(http::Method::GET, 3), (http::Method::POST, 1)] {
        let server = H2Server::hanging_up().await;
        let request = client.request(method, &server.url);
        assert!(request.send_through(&protect(quick(), client.clone())).await.is_err());
        assert_eq!(server.attempts(), attempts);
    }
}

#[tokio::test]
async fn body_that_stalls_is_a_timeout_to_reqwest_and_a_failure_to_the_breaker() {
    let upstream = Upstream::start(|_, _| async {
        let chunks = stream::iter([Ok::<_, Infallible>("start")]).chain(stream::pending());
        Response::new(Body::from_stream(chunks))
    })
    .await;
    let count = counted(quick().deadline(ms(500)), async |dependency| {
        let service = dependency.http().layer(direct());
        let response = direct().get(&upstream.url).send_through(&service).await.unwrap();
        let error = response.json::<u32>().await.unwrap_err();
        assert!(error.is_timeout());
        let kind = Error::new(error).downcast_ref().map(Error::kind);
        assert_eq!(kind, Some(ErrorKind::DeadlineExceeded));
    });
    assert_eq!(count.await, Counted::Failure);
}

#[tokio::test]
async fn body_of_an_error_response_keeps_to_the_deadline_too() {
    let upstream = Upstream::start(|_, _| async {
        let chunks = stream::iter([Ok::<_, Infallible>("start")]).chain(stream::pending());
        Response::builder().status(500).body(Body::from_stream(chunks)).unwrap()
    })
    .await;
    let service = protect(quick().deadline(ms(500)), direct());
    let response = direct().get(&upstream.url).send_through(&service).await.unwrap();
    assert_eq!(response.status(), 500);
    let body = tokio::time::timeout(ms(10_000), response.text()).await.unwrap();
    assert!(body.unwrap_err().is_timeout());
}

#[tokio::test]
async fn write_past_a_goaway_is_resent_by_the_direct_client_with_or_without_a_body() {
    for body in ["", "x"] {
        let server = H2Server::going_away(2).await;
        let client = DirectClient::new(builder().http2_prior_knowledge()).unwrap();
        let request = client.post(&server.url).body(body);
        let response = request.send_through(&protect(quick().never_retry(), client)).await;
        assert_eq!((response.unwrap().status().as_u16(), server.attempts()), (200, 3), "{body:?}");
    }
}

#[tokio::test]
async fn write_keeps_its_url_timeout_and_readable_body_on_every_attempt() {
    let upstream = echo_on_retry().await;
    let url = format!("{}/orders?page=2#top", upstream.url);
    let inspecting = direct().map_request(|request: reqwest::Request| {
        assert_eq!((request.url().as_str(), request.timeout()), (&*url, Some(&ms(9000))));
        assert_eq!(request.body().unwrap().as_bytes().unwrap(), b"a lamp");
        request
    });
    let request = direct().post(&url).timeout(ms(9000)).body("a lamp");
    let response = request.send_through(&protect(quick().idempotency_keys(), inspecting)).await;
    assert_eq!(response.unwrap().text().await.unwrap(), "a lamp");
    assert!(upstream.seen().iter().all(|seen| seen.header("content-length") == Some("6")));
}

#[tokio::test]
async fn reqwests_own_timeout_acts_as_an_attempt_timeout() {
    let upstream = Upstream::start(|_, _| std::future::pending()).await;
    let request = direct().get(&upstream.url).timeout(ms(30));
    let result = request.send_through(&protect(quick(), direct())).await;
    assert_eq!(ending(result), (3, StopReason::OutOfAttempts));
}

#[tokio::test]
async fn bad_request_names_its_cause_and_is_not_the_dependencys_fault() {
    for url in ["not a url", "ftp://127.0.0.1/"] {
        let count = counted(quick(), async |dependency| {
            let service = ServiceBuilder::new().layer(dependency.http()).service(direct());
            let error = direct().get(url).send_through(&service).await.unwrap_err();
            assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_builder());
        });
        assert_eq!(count.await, Counted::Neutral);
    }
}

#[tokio::test]
async fn axum_handler_passes_its_deadline_and_marks_through_reqwest() {
    type Catalog = (Protected<DirectClient, Http>, String);
    async fn handler(State((catalog, url)): State<Catalog>) -> Result<http::StatusCode, Error> {
        Ok(catalog.get_ref().get(url).send_through(&catalog).await?.status())
    }
    let upstream = Upstream::answering(&[503]).await;
    let app = Router::new()
        .route("/", get(handler))
        .with_state((protect(quick(), direct()), upstream.url.clone()))
        .layer(InboundLayer::new(ms(30_000)));
    let front = Upstream::serving(app).await;

    let request = direct().get(&front.url).header("x-request-timeout-ms", 3000);
    let result = tokio::spawn(request.send_through(&protect(quick(), direct()))).await.unwrap();
    assert_eq!((ending(result), upstream.attempts()), ((1, StopReason::OtherHop), 3));
    let sent: u64 = upstream.seen()[0].header("x-request-timeout-ms").unwrap().parse().unwrap();
    assert!(sent < 3000, "{sent}");
}

#[tokio::test]
async fn backoff_layer_alone_goes_onto_the_client() {
    let upstream = Upstream::answering(&[503, 200]).await;
    let service = ServiceBuilder::new()
        .layer(JitterBackoffLayer::new(short_waits(), Http::new()))
        .service(plain());
    let response = service.oneshot(plain().get(&upstream.url).build().unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);
}
