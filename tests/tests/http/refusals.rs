//! A server that turns requests away: how long a retry waits, and which writes are retried.

use std::sync::{Arc, Mutex};

use stormbreak::backoff::JitterBackoffBuilder;
use stormbreak::{Classify, ErrorKind, Event, JitterBackoffLayer, SharedPause};
use stormbreak_tests::{Upstream, ms, reply};
use tokio::sync::Notify;
use tower::{Layer, ServiceExt};

use crate::*;

type Headers = &'static [(&'static str, &'static str)];

/// The wait before the first retry, which is not sat out.
async fn first_wait(builder: DependencyBuilder, status: u16, headers: Headers) -> Option<Duration> {
    let upstream = Upstream::start(move |_, _| async move { reply(status, headers) }).await;
    let seen = Arc::new((Mutex::new(None), Notify::new()));
    let hook = seen.clone();
    let client = built(builder.on_event(move |event| {
        if let Event::Retrying { wait, .. } = event {
            *hook.0.lock().unwrap() = Some(*wait);
            hook.1.notify_one();
        }
    }));
    tokio::select! {
        _ = client.send(get(&upstream.url)) => {}
        () = seen.1.notified() => {}
    }
    *seen.0.lock().unwrap()
}

fn with(backoff: JitterBackoffBuilder) -> DependencyBuilder {
    Dependency::builder("test").deadline(ms(3_600_000)).backoff(backoff.seed(1).build().unwrap())
}

fn assert_wait(wait: Option<Duration>, millis: u64) {
    assert!((ms(millis)..=ms(millis + 250)).contains(&wait.unwrap()), "{wait:?}");
}

#[tokio::test]
async fn retry_waits_for_the_reset_of_the_quota_that_is_used_up() {
    const TOKENS: Headers =
        &[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "6m0s")];
    const BY_DATE: Headers = &[
        ("date", "Sun, 06 Nov 1994 08:49:37 GMT"),
        ("anthropic-ratelimit-requests-remaining", "0"),
        ("anthropic-ratelimit-requests-reset", "1994-11-06T08:50:07Z"),
    ];
    for (headers, millis) in [
        (TOKENS, 360_000),
        (BY_DATE, 30_000),
        (&[("x-ms-retry-after-ms", "7000")], 7000),
        (&[("x-amz-retry-after", "7000")], 7000),
    ] {
        let builder = with(JitterBackoff::builder().max_hint(ms(600_000)));
        assert_wait(first_wait(builder, 429, headers).await, millis);
    }
}

#[tokio::test]
async fn a_429_with_no_hint_waits_longer_than_a_503() {
    let defaults = || with(JitterBackoff::builder());
    assert_wait(first_wait(defaults(), 503, &[]).await, 0);
    assert_wait(first_wait(defaults(), 429, &[]).await, 1000);
    assert_wait(first_wait(defaults(), 429, &[("retry-after", "0")]).await, 0);
}

#[tokio::test]
async fn the_default_wait_after_a_bare_429_fits_the_deadline() {
    let builder = with(JitterBackoff::builder().base(ms(5000))).deadline(ms(10_000));
    assert!(first_wait(builder, 429, &[]).await.unwrap() <= ms(7500));
}

#[tokio::test]
async fn a_set_wait_after_a_bare_429_counts_as_the_servers_hint() {
    let github = || with(JitterBackoff::builder().rate_limit_wait(ms(60_000)));
    assert_wait(first_wait(github(), 429, &[]).await, 60_000);
    assert_wait(first_wait(github(), 429, &[("retry-after", "2")]).await, 2000);

    let pause = SharedPause::default();
    let hurried = github().deadline(ms(10_000)).shared_pause(pause.clone());
    assert_eq!(first_wait(hurried, 429, &[]).await, None);
    assert!(pause.remaining().unwrap() > ms(30_000));

    let too_long = JitterBackoff::builder().rate_limit_wait(ms(61_000)).build();
    assert_eq!(too_long.unwrap_err().setting(), "rate_limit_wait");
}

#[test]
fn outcome_of_a_success_says_what_is_left_of_the_quota() {
    let headers =
        [("x-ratelimit-remaining-requests", "59"), ("x-ratelimit-reset-requests", "1.5s")];
    let quota = Http::new().classify(&Ok::<_, ()>(reply(200, &headers))).quota().unwrap();
    assert_eq!((quota.remaining(), quota.renews_in()), (59, ms(1500)));
}

#[tokio::test]
async fn with_the_switch_a_write_is_retried_after_a_refusal_and_nothing_ambiguous() {
    for status in [408, 429, 502, 503, 504, 529] {
        for is_on in [false, true] {
            let upstream = Upstream::start(move |number, _| async move {
                reply(if number == 0 { status } else { 201 }, &[])
            })
            .await;
            let client = built(if is_on { quick().retry_refused_writes() } else { quick() });
            let response = client.send(request("POST", &upstream.url)).await.unwrap();
            let expected = match status {
                429 | 529 if is_on => (201, 2, StopReason::Final),
                _ => (status, 1, StopReason::Unsafe),
            };
            assert_eq!(ending(&response), expected);
        }
    }
}

#[tokio::test]
async fn a_refused_write_is_retried_in_a_hand_made_stack_until_an_answer_is_ambiguous() {
    let upstream = Upstream::answering(&[429, 502, 201]).await;
    let backoff = short_waits().into_builder().retry_refused_writes(true).build().unwrap();
    let stack = JitterBackoffLayer::new(backoff, Http::new()).layer(hyper_client());
    let response = stack.oneshot(request("POST", &upstream.url)).await.unwrap();
    assert_eq!(ending(&response), (502, 2, StopReason::Unsafe));
}

#[tokio::test]
async fn a_refused_write_starts_the_pause() {
    let upstream = Upstream::start(|_, _| async { reply(429, &[("retry-after", "50")]) }).await;
    let client = built(quick().retry_refused_writes().shared_pause(SharedPause::default()));
    let response = client.send(request("POST", &upstream.url)).await.unwrap();
    assert_eq!(ending(&response), (429, 1, StopReason::Deadline));
    let next = client.send(request("POST", &upstream.url)).await;
    assert_eq!(next.unwrap_err().kind(), ErrorKind::Paused);
}
