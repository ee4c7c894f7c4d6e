use std::sync::Barrier;
use std::time::Duration;

use stormbreak_core::internal::{self, Grant, Time};
use tokio::time::advance;
use tower::retry::budget::Budget;

use super::{calls, drain, ms};
use crate::RetryBudget;

fn grant(budget: &RetryBudget) -> Option<Grant> {
    internal::Budget::from(budget.clone()).grant(internal::After::Other, Time::now(), 0)
}

#[tokio::test(start_paused = true)]
async fn granted_share_matches_the_ratio() {
    for (ratio, expected) in
        [(0.0, 0), (0.03, 30), (0.3, 300), (0.6, 600), (1.5, 1500), (7.3, 7300)]
    {
        let budget = RetryBudget::builder().ratio(ratio).strict().build().unwrap();
        let each_call = |_| {
            budget.deposit();
            drain(&budget)
        };
        assert_eq!((0..1000).map(each_call).sum::<usize>(), expected, "ratio {ratio}");
    }
}

#[test]
fn bad_settings_are_named() {
    let builder = RetryBudget::builder;
    for (bad, setting) in [
        (builder().ratio(f64::NAN), "ratio"),
        (builder().ratio(-0.1), "ratio"),
        (builder().ratio(f64::INFINITY), "ratio"),
        (builder().window(Duration::ZERO), "window"),
        (builder().burst(f64::NAN), "burst"),
        (builder().burst(-0.1), "burst"),
        (builder().burst(1.01), "burst"),
    ] {
        assert_eq!(bad.build().unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_keep_working() {
    for ratio in [0.0, f64::MIN_POSITIVE, f64::MAX] {
        for window in [Duration::from_nanos(1), Duration::MAX] {
            for (floor, burst) in [(0, 0.0), (0, 1.0), (u32::MAX, 1.0)] {
                let builder = RetryBudget::builder().ratio(ratio).window(window);
                let budget = builder.floor(floor).burst(burst).build().unwrap();
                advance(Duration::from_secs(86_400)).await;
                calls(&budget, 3);
                assert_eq!(grant(&budget).is_some(), ratio > 1.0 || floor > 0);
                assert_eq!(budget.snapshot().retries(), 0);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_stretch_saves_up_only_the_burst() {
    for (builder, burst) in [
        (RetryBudget::builder(), 45),
        (RetryBudget::builder().burst(0.5), 450),
        (RetryBudget::builder().burst(0.0), 3),
        (RetryBudget::builder().burst(0.0).strict(), 3),
    ] {
        let budget = builder.build().unwrap();
        calls(&budget, 9000);
        assert_eq!(drain(&budget), burst);
    }
}

#[tokio::test(start_paused = true)]
async fn dry_budget_refills_with_healthy_traffic() {
    let budget = RetryBudget::default();
    calls(&budget, 1000);
    assert_eq!(drain(&budget), 5);
    calls(&budget, 9);
    assert_eq!(drain(&budget), 0);
    calls(&budget, 21);
    assert_eq!(drain(&budget), 3);
}

#[tokio::test(start_paused = true)]
async fn floor_lets_one_call_a_minute_retry() {
    let (budget, strict) =
        (RetryBudget::default(), RetryBudget::builder().strict().build().unwrap());
    for _ in 0..30 {
        advance(Duration::from_secs(60)).await;
        calls(&budget, 1);
        calls(&strict, 1);
        assert_eq!((drain(&budget), drain(&strict)), (3, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn floor_returns_only_after_a_whole_window() {
    let budget = RetryBudget::builder().floor(2).window(ms(1000)).build().unwrap();
    assert_eq!(drain(&budget), 2);
    advance(ms(1000)).await;
    assert_eq!(drain(&budget), 0);
    advance(ms(10)).await;
    assert_eq!(drain(&budget), 2);
}

#[tokio::test(start_paused = true)]
async fn retries_under_the_floor_count_against_the_ratio() {
    let budget = RetryBudget::default();
    assert_eq!(drain(&budget), 3);
    calls(&budget, 39);
    assert_eq!(drain(&budget), 0);
    calls(&budget, 1);
    assert_eq!(drain(&budget), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_leave_the_window_by_their_own_age() {
    let budget = RetryBudget::default();
    calls(&budget, 5);
    advance(ms(6000)).await;
    calls(&budget, 7);
    advance(ms(6000)).await;
    assert_eq!(budget.snapshot().calls(), 7);
    advance(ms(6000)).await;
    assert_eq!(budget.snapshot().calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn snapshot_shows_the_share_in_use() {
    let budget = RetryBudget::default();
    assert_eq!((budget.snapshot().allowed(), budget.snapshot().in_use()), (3, 0.0));
    calls(&budget, 1000);
    drain(&budget);
    let seen = budget.snapshot();
    assert_eq!((seen.calls(), seen.retries(), seen.allowed(), seen.in_use()), (1000, 5, 100, 0.05));
}

#[tokio::test(start_paused = true)]
async fn unsent_grant_is_given_back_and_a_sent_one_is_not() {
    let budget = RetryBudget::builder().strict().build().unwrap();
    calls(&budget, 1000);
    drop(grant(&budget).unwrap());
    grant(&budget).unwrap().set_sent(true);
    assert_eq!(budget.snapshot().retries(), 1);
    assert_eq!(drain(&budget), 4);
}

#[tokio::test(start_paused = true)]
async fn refund_older_than_the_window_cancels_no_newer_retry() {
    let budget = RetryBudget::default();
    let old = grant(&budget);
    advance(ms(10_100)).await;
    assert_eq!(drain(&budget), 3);
    drop(old);
    assert_eq!(drain(&budget), 0);
}

#[test]
fn one_of_many_threads_gets_the_last_token() {
    let budget = RetryBudget::builder().strict().window(Duration::MAX).build().unwrap();
    calls(&budget, 10);
    let start = Barrier::new(8);
    let ask = || {
        start.wait();
        budget.withdraw()
    };
    let granted = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(ask)).map(|thread| usize::from(thread.join().unwrap()))
    });
    assert_eq!(granted.iter().sum::<usize>(), 1);
}

#[tokio::test(start_paused = true)]
async fn new_settings_apply_to_the_calls_and_retries_already_counted() {
    let budget = RetryBudget::default();
    calls(&budget, 1000);
    assert_eq!(drain(&budget), 5);
    budget.reconfigure(RetryBudget::builder().ratio(0.0).window(ms(1000))).unwrap();
    let seen = budget.snapshot();
    assert_eq!((seen.calls(), seen.retries(), seen.allowed(), drain(&budget)), (1000, 5, 3, 0));
    advance(ms(1010)).await;
    assert_eq!(drain(&budget), 3);
}

#[test]
fn debug_shows_the_settings_in_effect_and_a_bad_update_changes_none() {
    let budget = RetryBudget::builder().ratio(0.2).build().unwrap();
    let bad = RetryBudget::builder().floor(9).burst(2.0);
    assert_eq!(budget.reconfigure(bad).unwrap_err().setting(), "burst");
    assert_eq!(
        format!("{budget:?}"),
        "RetryBudget { ratio: 0.2, window: 10s, floor: 3, burst: 0.05, max_delay: 2s, .. }"
    );
}
