//! Rate limits and waits, as Envoy and Google's APIs report them.

use std::convert::Infallible;
use std::time::Instant;

use stormbreak::http::Grpc;
use stormbreak::{Classify, Outcome, StopReason};
use stormbreak_tests::{Counted, counted, ms, quick};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::client::{Kind, all_safe, client, reader, writer};
use crate::server::{PUSHBACK, Script};

fn with_retry_info(code: Code, millis: u64) -> Status {
    let mut details = ErrorDetails::with_help_link("quotas", "https://example.com");
    details.set_retry_info(Some(ms(millis)));
    Status::with_error_details(code, "later", details)
}

fn with_headers(mut status: Status, headers: &[(&'static str, &str)]) -> Status {
    for &(name, value) in headers {
        status.metadata_mut().insert(name, value.parse().unwrap());
    }
    status
}

async fn ending_after(status: Status) -> (Code, u32, StopReason) {
    let peer = Script::failing(1, status).serve();
    Kind::Unary.ending(&reader(quick(), &peer.url)).await
}

#[tokio::test]
async fn envoys_rate_limit_is_retried_and_not_counted_by_the_breaker() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let limited = with_headers(Status::new(code, ""), &[("x-envoy-ratelimited", "true")]);
        assert_eq!(ending_after(limited.clone()).await, (Code::Ok, 2, StopReason::Final));

        let peer = Script::failing(1, limited.clone()).serve();
        let count = counted(quick(), async |dependency| {
            Kind::Unary.call(&client(dependency, all_safe(), &peer.url)).await.unwrap_err();
        });
        assert_eq!(count.await, Counted::Neutral, "{code:?}");

        let quota = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "3600")];
        let ending = ending_after(with_headers(limited, &quota)).await;
        assert_eq!(ending, (code, 1, StopReason::HintTooLong));
    }
}

#[tokio::test]
async fn retry_info_is_the_hint() {
    for code in [Code::Unavailable, Code::ResourceExhausted, Code::Aborted] {
        let started = Instant::now();
        assert_eq!(
            ending_after(with_retry_info(code, 150)).await,
            (Code::Ok, 2, StopReason::Final)
        );
        assert!(started.elapsed() >= ms(150), "{code:?}");
        let ending = ending_after(with_retry_info(code, u64::MAX)).await;
        assert_eq!(ending, (code, 1, StopReason::HintTooLong));
    }
}

#[tokio::test]
async fn retry_info_overrules_neither_a_final_status_nor_a_negative_pushback() {
    let invalid = with_retry_info(Code::InvalidArgument, 1);
    assert_eq!(ending_after(invalid).await, (Code::InvalidArgument, 1, StopReason::Final));
    let marked = with_headers(with_retry_info(Code::Unavailable, 1), &[(PUSHBACK, "-1")]);
    assert_eq!(ending_after(marked).await, (Code::Unavailable, 1, StopReason::OtherHop));
}

#[test]
fn malformed_details_are_ignored() {
    for details in ["", "not base64!", "/////w"] {
        let response = http::Response::builder()
            .header("grpc-status", "14")
            .header("grpc-status-details-bin", details)
            .body(tonic::body::Body::empty());
        let outcome = Grpc::new().classify(&Ok::<_, Infallible>(response.unwrap()));
        assert_eq!(outcome, Outcome::transient(), "{details}");
    }
}

#[tokio::test]
async fn with_the_switch_a_write_is_retried_after_a_rate_limit_and_not_after_unavailable() {
    for (code, expected) in [
        (Code::ResourceExhausted, (Code::Ok, 2, StopReason::Final)),
        (Code::Unavailable, (Code::Unavailable, 1, StopReason::Unsafe)),
    ] {
        let peer = Script::failing(1, with_retry_info(code, 1)).serve();
        let client = writer(quick().retry_refused_writes(), &peer.url);
        assert_eq!(Kind::Unary.ending(&client).await, expected);
    }
}

#[tokio::test]
async fn patient_calls_wait_for_the_limit_and_outlast_an_outage_and_a_rate_limit() {
    let peer = Script::new(|number| async move {
        match number {
            0..5 => Err(Status::unavailable("down")),
            25 => Err(with_retry_info(Code::ResourceExhausted, 20)),
            _ => Ok(()),
        }
    })
    .serve();
    let client = reader(quick().patient().deadline(ms(120_000)).max_in_flight(2), &peer.url);
    let calls = (0..30).map(|_| Kind::Unary.ending(&client));
    let endings = futures_util::future::join_all(calls).await;
    assert!(endings.iter().all(|ending| ending.0 == Code::Ok), "{endings:?}");
    assert_eq!(endings.iter().map(|ending| ending.1).sum::<u32>(), 36);
}
