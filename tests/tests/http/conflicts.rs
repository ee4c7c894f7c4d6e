//! A 409, which is how the IETF's draft answers a retry whose first attempt is still running.

use std::time::Instant;

use stormbreak::{IdempotencyKeyLayer, JitterBackoffLayer};
use stormbreak_tests::{Upstream, ms, reply};
use tower::{Layer, ServiceExt};

use crate::*;

type Headers = &'static [(&'static str, &'static str)];

const SOON: (&str, &str) = ("retry-after", "0");

/// Answers `first`, then a 409 with `headers`, and then 201.
async fn conflict_after(first: Option<u16>, headers: Headers) -> Upstream {
    Upstream::start(move |number, _| async move {
        match (number + usize::from(first.is_none()), first) {
            (0, Some(status)) => reply(status, &[]),
            (1, _) => reply(409, headers),
            _ => reply(201, &[]),
        }
    })
    .await
}

async fn keyed_post(upstream: &Upstream) -> (u16, u32, StopReason) {
    ending(&built(quick().idempotency_keys()).send(request("POST", &upstream.url)).await.unwrap())
}

#[tokio::test]
async fn keyed_write_waits_out_a_409_that_has_a_retry_after() {
    let upstream = conflict_after(None, &[("retry-after", "0.2")]).await;
    let started = Instant::now();
    assert_eq!(keyed_post(&upstream).await, (201, 2, StopReason::Final));
    assert!(started.elapsed() >= ms(200));
}

#[tokio::test]
async fn keyed_write_waits_out_a_409_after_an_attempt_that_may_still_be_running() {
    let (upstream, started) = (conflict_after(Some(504), &[]).await, Instant::now());
    assert_eq!(keyed_post(&upstream).await, (201, 3, StopReason::Final));
    assert!(started.elapsed() >= ms(1000));
    let seen = upstream.seen();
    assert_eq!(seen[0].header("idempotency-key"), seen[2].header("idempotency-key"));
}

#[tokio::test]
async fn a_409_is_final_when_no_attempt_can_be_running() {
    assert_eq!(keyed_post(&conflict_after(None, &[]).await).await, (409, 1, StopReason::Final));
    let after_refusal = conflict_after(Some(429), &[]).await;
    assert_eq!(keyed_post(&after_refusal).await, (409, 2, StopReason::Final));
}

#[tokio::test]
async fn a_409_that_is_replayed_or_marked_is_final() {
    for headers in [&[SOON, ("idempotent-replayed", "true")], &[SOON, ("x-should-retry", "false")]]
    {
        let upstream = conflict_after(Some(504), headers).await;
        assert_eq!(keyed_post(&upstream).await, (409, 2, StopReason::Final), "{headers:?}");
    }
}

#[tokio::test]
async fn a_409_is_final_without_a_key() {
    let upstream = conflict_after(Some(504), &[SOON]).await;
    let response = built(quick()).send(request("PUT", &upstream.url)).await.unwrap();
    assert_eq!(ending(&response), (409, 2, StopReason::Final));
}

#[tokio::test]
async fn a_409_is_retried_with_the_callers_own_key_and_in_a_hand_made_stack() {
    let upstream = conflict_after(None, &[SOON]).await;
    let rules = Http::new().safe_with_header("x-order-id".parse().unwrap());
    let client = quick().build().unwrap().http_with(rules).layer(hyper_client());
    let post = Request::post(&upstream.url).header("x-order-id", 7).body(Body::empty()).unwrap();
    assert_eq!(ending(&client.send(post).await.unwrap()), (201, 2, StopReason::Final));

    let upstream = conflict_after(None, &[SOON]).await;
    let stack = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(JitterBackoffLayer::new(short_waits(), Http::new()))
        .service(hyper_client());
    let response = stack.oneshot(request("POST", &upstream.url)).await.unwrap();
    assert_eq!(ending(&response), (201, 2, StopReason::Final));
}
