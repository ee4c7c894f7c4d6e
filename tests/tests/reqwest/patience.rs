//! Patient calls through each HTTP client.

use futures_util::future::join_all;
use stormbreak::{Dependency, Pacing};
use stormbreak_tests::hyper_client;

use crate::*;

/// Makes 30 calls at once, two in flight, to a server that is down and then throttles.
async fn all_get_through(get: impl AsyncFn(&Dependency, &str) -> u16) {
    let upstream = Upstream::start(|number, _| async move {
        match number {
            0..5 => reply(503, &[]),
            25 => reply(429, &[("retry-after-ms", "20")]),
            _ => reply(200, &[]),
        }
    })
    .await;
    let pacing = Pacing::builder().requests(200, ms(1000)).build().unwrap();
    let builder = Dependency::builder("api").backoff(short_waits()).deadline(ms(120_000));
    let dependency = builder.patient().pacing(pacing).max_in_flight(2).build().unwrap();
    let started = std::time::Instant::now();
    assert_eq!(join_all((0..30).map(|_| get(&dependency, &upstream.url))).await, [200; 30]);
    assert_eq!(upstream.attempts(), 36);
    assert!(started.elapsed() >= ms(150));
}

#[tokio::test]
async fn through_hyper() {
    let client = hyper_client();
    all_get_through(async |dependency, url| {
        let request = http::Request::get(url).body(Body::empty()).unwrap();
        dependency.http().layer(client.clone()).send(request).await.unwrap().status().as_u16()
    })
    .await;
}

#[tokio::test]
async fn through_reqwest() {
    let client = direct();
    all_get_through(async |dependency, url| {
        let protected = dependency.http().layer(client.clone());
        client.get(url).send_through(&protected).await.unwrap().status().as_u16()
    })
    .await;
}

#[tokio::test]
async fn through_reqwest_middleware() {
    let client = plain();
    all_get_through(async |dependency, url| {
        let chain = reqwest_middleware::ClientBuilder::new(client.clone());
        let chain = chain.with(dependency.middleware()).build();
        chain.get(url).send().await.unwrap().status().as_u16()
    })
    .await;
}
