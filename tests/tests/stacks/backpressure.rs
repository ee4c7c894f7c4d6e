//! Calls that wait for a busy client.

use futures_util::future::join_all;
use stormbreak::{BreakerState, DeadlineLayer, ErrorKind};
use tokio::time::sleep;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt};

use crate::support::*;

/// How often the breaker opens in 30 s of 100 calls a second, ten at a time.
async fn trips(backend: Backend) -> u64 {
    let dependency = Setup::new(1).dependency();
    let client = dependency.generic(SAFE).layer(ConcurrencyLimit::new(backend, 10));
    for _ in 0..3000 {
        tokio::spawn(client.send(()));
        sleep(ms(10)).await;
    }
    dependency.snapshot().breaker_transitions(BreakerState::Open)
}

#[tokio::test(start_paused = true)]
async fn queue_for_the_client_is_no_evidence_against_a_dependency_that_keeps_answering() {
    assert_eq!(trips(Backend::new(|index| (if index % 10 == 0 { 1 } else { 500 }, GOOD))).await, 0);
}

#[tokio::test(start_paused = true)]
async fn call_that_expires_in_the_queue_is_never_sent() {
    let backend = Backend::hung();
    let limited = ConcurrencyLimit::new(backend.clone(), 1);
    let client = DeadlineLayer::new(ms(100)).always_ready().layer(limited);
    for result in join_all([(); 3].map(|()| client.clone().oneshot(()))).await {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    }
    assert_eq!(backend.seen().len(), 1);
}
