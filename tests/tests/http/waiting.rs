//! Waits are tested on the paused clock, so these have a stand-in for the client.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use stormbreak::RetryBudget;
use stormbreak_tests::{Upstream, reply};
use tokio::time::Instant;

use crate::*;

/// Makes `calls` calls at once, each answered 503 with `hint` and then 200. Gives how each ended, and when.
async fn hinted(calls: usize, hint: &'static str) -> Vec<((u16, u32, StopReason), Duration)> {
    let dependency = Dependency::builder("test")
        .backoff(JitterBackoff::builder().seed(7).build().unwrap())
        .budget(RetryBudget::builder().floor(1000).build().unwrap());
    let client = ServiceBuilder::new().layer(dependency.build().unwrap().http()).service_fn(
        move |request: Request<Body>| async move {
            let first = !request.headers().contains_key("x-retry-attempt");
            Ok::<_, Infallible>(if first {
                reply(429, &[("retry-after", hint)])
            } else {
                reply(200, &[])
            })
        },
    );
    let start = Instant::now();
    let call = || async { (ending(&client.send(get("/")).await.unwrap()), start.elapsed()) };
    futures_util::future::join_all((0..calls).map(|_| call())).await
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_never_undercut_and_its_callers_do_not_return_together() {
    let calls = hinted(200, "2").await;
    assert!(
        calls
            .iter()
            .all(|(ending, took)| ending.0 == 200 && (2000..=2251).contains(&took.as_millis()))
    );
    assert!(calls.iter().map(|(_, took)| took).collect::<HashSet<_>>().len() > 100);
}

#[tokio::test(start_paused = true)]
async fn a_hint_too_long_to_wait_for_brings_the_response_back_at_once() {
    for (hint, stop) in [
        ("86400", StopReason::HintTooLong),
        ("123456789012345678901234567890", StopReason::HintTooLong),
        ("30", StopReason::Deadline),
    ] {
        assert_eq!(hinted(1, hint).await, [((429, 1, stop), Duration::ZERO)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_junk_hint_is_no_hint_and_a_past_date_leaves_only_the_jitter() {
    for (hint, least) in
        [("-1", 1000), ("soon", 1000), ("", 1000), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)]
    {
        let (ending, took) = hinted(1, hint).await[0];
        assert!(ending.1 == 2 && (least..=least + 251).contains(&took.as_millis()), "{hint:?}");
    }
}

#[tokio::test]
async fn the_last_response_comes_back_intact_whatever_stops_the_retries() {
    let upstream = Upstream::start(|_, _| async {
        reply(503, &[("x-detail", "busy"), ("retry-after-ms", "1")])
    })
    .await;
    let late = Upstream::start(|_, _| async {
        reply(503, &[("x-detail", "busy"), ("retry-after", "20")])
    })
    .await;
    let no_budget = RetryBudget::builder().ratio(0.0).strict().build().unwrap();
    for (builder, url, stop) in [
        (quick(), &upstream.url, StopReason::OutOfAttempts),
        (quick().budget(no_budget), &upstream.url, StopReason::Budget),
        (quick(), &late.url, StopReason::Deadline),
    ] {
        let response = built(builder).send(get(url)).await.unwrap();
        assert_eq!(
            (ending(&response).2, &response.headers()["x-detail"]),
            (stop, &"busy".parse().unwrap())
        );
        assert_eq!(bytes_of(response).await, "status 503");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_to_retry_gives_its_connection_back() {
    // The pool's one connection is held for as long as a response's body is.
    let pool = Arc::new(tokio::sync::Semaphore::new(1));
    let served = Arc::new(Mutex::new(Vec::new()));
    let start = Instant::now();
    let client = ServiceBuilder::new().layer(quick().build().unwrap().http()).service_fn(
        |request: Request<Body>| {
            let (pool, served) = (pool.clone(), served.clone());
            async move {
                let connection = pool.acquire_owned().await.unwrap();
                served.lock().unwrap().push((request.uri().to_string(), start.elapsed().as_secs()));
                let response = if request.uri() == "/busy" {
                    reply(503, &[("retry-after", "3")])
                } else {
                    reply(200, &[])
                };
                Ok::<_, Infallible>(response.map(|body| {
                    body.map_err(move |error| {
                        let _held = &connection;
                        error
                    })
                }))
            }
        },
    );
    tokio::join!(async { drop(client.send(get("/busy")).await) }, async {
        drop(client.send(get("/other")).await)
    });
    assert_eq!(
        served.lock().unwrap()[..3],
        [("/busy".into(), 0), ("/other".into(), 0), ("/busy".into(), 3)]
    );
}
