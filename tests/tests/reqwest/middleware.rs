//! reqwest-middleware's client, under `.http()` and with our middleware in its chain.

use std::io;

use futures_util::future::BoxFuture;
use http::Extensions;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Next};
use stormbreak::http::{ReadBodyLayer, is_timeout};

use crate::*;

fn chain(dependency: DependencyBuilder) -> ClientBuilder {
    ClientBuilder::new(plain()).with(dependency.build().unwrap().middleware())
}

fn wrapped() -> Protected<ClientWithMiddleware, Http> {
    protect(quick(), ClientBuilder::new(plain()).build())
}

#[tokio::test]
async fn write_answered_303_to_a_refused_connection_is_handled_once() {
    let (upstream, _port) = redirecting_to_a_refused_connection().await;
    let result = plain().post(&upstream.url).send_through(&wrapped()).await;
    assert_eq!((ending(result), upstream.attempts()), ((1, StopReason::Unsafe), 1));

    let error = chain(quick()).build().post(&upstream.url).send().await.unwrap_err();
    assert_eq!((error.is_connect(), upstream.attempts()), (true, 2));
}

#[tokio::test]
async fn the_clients_own_timeout_acts_as_an_attempt_timeout() {
    let upstream = Upstream::start(|_, _| std::future::pending()).await;
    let request = || plain().get(&upstream.url).timeout(ms(30));
    assert_eq!(ending(request().send_through(&wrapped()).await), (3, StopReason::OutOfAttempts));
    let count = counted(quick(), async |dependency| {
        let client = ClientBuilder::new(plain()).with(dependency.middleware()).build();
        assert!(client.execute(request().build().unwrap()).await.unwrap_err().is_timeout());
    });
    assert_eq!(count.await, Counted::Failure);
}

#[tokio::test]
async fn reads_are_retried_and_writes_only_with_a_key_or_an_override() {
    for (dependency, method, overrides, attempts) in [
        (quick(), "GET", Overrides::new(), 2),
        (quick(), "POST", Overrides::new(), 1),
        (quick(), "POST", Overrides::new().safe(), 2),
        (quick().idempotency_keys(), "POST", Overrides::new(), 2),
    ] {
        let (upstream, client) = (echo_on_retry().await, chain(dependency).build());
        let request = client.request(method.parse().unwrap(), &upstream.url).body("a lamp");
        let response =
            tokio::spawn(request.with_extension(overrides).send()).await.unwrap().unwrap();
        assert_eq!(response.extensions().get().map(Report::attempts), Some(attempts), "{method}");
        assert_eq!(response.text().await.unwrap(), "a lamp");
    }
}

/// Counts its runs in the request's extensions.
fn count_runs<'a>(
    request: reqwest::Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
    *extensions.get_or_insert(0_u32) += 1;
    next.run(request, extensions)
}

#[tokio::test]
async fn later_middleware_runs_for_each_attempt_and_keeps_its_extensions() {
    let upstream = Upstream::answering(&[503, 503, 200]).await;
    let (client, mut extensions) = (chain(quick()).with(count_runs).build(), Extensions::new());
    let request = client.get(&upstream.url).build().unwrap();
    client.execute_with_extensions(request, &mut extensions).await.unwrap();
    assert_eq!(extensions.get(), Some(&3_u32));
}

#[tokio::test]
async fn a_rejection_is_a_middleware_error_that_downcasts_to_ours() {
    let upstream = Upstream::start(|_, _| std::future::pending()).await;
    let error = chain(quick().deadline(ms(50))).build().get(&upstream.url).send().await;
    let Err(reqwest_middleware::Error::Middleware(error)) = error else { panic!("{error:?}") };
    assert_eq!(error.downcast_ref().map(Error::kind), Some(ErrorKind::DeadlineExceeded));
}

#[tokio::test]
async fn a_cut_body_is_retried_when_a_later_middleware_reads_it() {
    let upstream = Upstream::start(async |number, _| {
        let end = stream::once(async move {
            tokio::time::sleep(ms(5)).await;
            if number == 0 { Err(io::Error::other("cut")) } else { Ok("]") }
        });
        Response::new(Body::from_stream(stream::iter([Ok("[1, 2")]).chain(end)))
    })
    .await;
    let client = chain(quick()).with(ReadBodyLayer::new(1024)).build();
    let response = client.get(format!("{}/items", upstream.url)).send().await.unwrap();
    assert_eq!((response.url().path(), upstream.attempts()), ("/items", 2));
    assert_eq!(response.json::<Vec<u8>>().await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn direct_client_at_the_end_of_the_chain_gets_an_unsent_write_retried() {
    let (url, _port) = refused_url();
    let client = chain(quick()).with(direct()).build();
    let (result, report) = stormbreak::context::reported(client.post(url).send()).await;
    assert_eq!((result.unwrap_err().is_connect(), report.unwrap().attempts()), (true, 3));

    let server = H2Server::going_away(2).await;
    let http2 = DirectClient::new(builder().http2_prior_knowledge()).unwrap();
    let response = chain(quick()).with(http2).build().post(&server.url).send().await.unwrap();
    assert_eq!((response.status().as_u16(), server.attempts()), (200, 3));
}

#[tokio::test]
async fn one_question_finds_a_timeout_before_the_headers_and_in_the_body() {
    let hanging = Upstream::start(|_, _| std::future::pending()).await;
    let short = || chain(quick().deadline(ms(50))).build().get(&hanging.url).send();
    assert!(is_timeout(&short().await.unwrap_err()));
    assert!(is_timeout(
        anyhow::Error::from(short().await.unwrap_err()).context("listing").as_ref()
    ));
    let own_timeout = chain(quick()).build().get(&hanging.url).timeout(ms(20)).send();
    assert!(is_timeout(&own_timeout.await.unwrap_err()));

    let silence = || Body::from_stream(stream::pending::<io::Result<String>>());
    let silent = Upstream::start(move |_, _| async move { Response::new(silence()) }).await;
    for dependency in [quick().deadline(ms(1000)), quick().long_streams().idle_timeout(ms(50))] {
        let response = chain(dependency).build().get(&silent.url).send().await.unwrap();
        let error = response.text().await.unwrap_err();
        assert!(is_timeout(&error) && error.is_timeout());
    }

    let (url, _port) = refused_url();
    assert!(!is_timeout(&chain(quick()).build().get(url).send().await.unwrap_err()));
}

#[tokio::test]
async fn a_refused_write_is_retried_unless_the_refusal_followed_a_redirect() {
    let client = chain(quick().retry_refused_writes()).build();
    let upstream = Upstream::answering(&[429, 529, 201]).await;
    assert_eq!(client.post(&upstream.url).body("a lamp").send().await.unwrap().status(), 201);

    let upstream = Upstream::start(async |_, request: Request| match request.uri().path() {
        "/orders" => reply(303, &[("location", "/orders/7")]),
        _ => reply(429, &[]),
    })
    .await;
    let response = client.post(format!("{}/orders", upstream.url)).send().await.unwrap();
    assert_eq!((response.status().as_u16(), upstream.attempts()), (429, 2));
}
