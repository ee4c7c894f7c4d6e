//! Retries beyond the burst are delayed.

use std::time::Duration;

use stormbreak_core::internal::{self, Time, nanos};
use tokio::time::advance;

use super::{calls, drain, grant_all, ms};
use crate::{RetryBudget, RetryBudgetBuilder};

/// A budget that has had 1,000 calls a second for `millis`. It earns a retry each 10 ms.
async fn after_steady_calls(builder: RetryBudgetBuilder, millis: u64) -> RetryBudget {
    let budget = builder.strict().build().unwrap();
    for _ in 0..millis / 10 {
        calls(&budget, 10);
        advance(ms(10)).await;
    }
    budget
}

#[tokio::test(start_paused = true)]
async fn retries_beyond_the_burst_are_spaced_at_the_rate_of_earning_for_2_s() {
    let budget = after_steady_calls(RetryBudget::builder(), 20_050).await;
    assert_eq!(drain(&budget), 49);
    let delays = grant_all(&budget, Duration::MAX);
    assert_eq!(delays.len(), 200);
    assert!(delays.windows(2).all(|pair| pair[1] - pair[0] == ms(10)), "{delays:?}");
}

#[tokio::test(start_paused = true)]
async fn delay_is_bounded_by_the_setting_and_by_the_caller() {
    let builder = RetryBudget::builder;
    for (builder, callers_limit, delayed) in [
        (builder(), ms(500), 50),
        (builder(), ms(0), 0),
        (builder().max_delay(ms(300)), ms(500), 30),
        (builder().burst(0.05), Duration::MAX, 0),
        (builder().burst(0.05).max_delay(ms(300)), Duration::MAX, 30),
    ] {
        let budget = after_steady_calls(builder, 10_000).await;
        drain(&budget);
        assert_eq!(grant_all(&budget, callers_limit).len(), delayed);
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_is_delayed_once_half_of_the_allowance_is_spent() {
    let budget = after_steady_calls(RetryBudget::builder(), 2000).await;
    assert_eq!(grant_all(&budget, Duration::MAX).len(), 100);
}

#[tokio::test(start_paused = true)]
async fn delayed_retries_are_paid_for_before_the_bucket_refills_even_if_unused() {
    let budget = after_steady_calls(RetryBudget::builder(), 10_000).await;
    drain(&budget);
    assert_eq!(grant_all(&budget, ms(100)).len(), 10);
    let retries = budget.snapshot().retries();
    drop(
        internal::Budget::from(budget.clone())
            .grant(internal::After::Other, Time::now(), nanos(ms(500)))
            .unwrap(),
    );
    assert_eq!(budget.snapshot().retries(), retries);
    calls(&budget, 130);
    assert_eq!(drain(&budget), 2);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_delayed_when_calls_have_stopped_and_a_debt_lasts_only_a_window() {
    let budget = after_steady_calls(RetryBudget::builder(), 10_000).await;
    grant_all(&budget, ms(500));
    advance(ms(1100)).await;
    assert_eq!(grant_all(&budget, Duration::MAX), []);
    advance(ms(9000)).await;
    calls(&budget, 20);
    assert_eq!(drain(&budget), 2);
}
