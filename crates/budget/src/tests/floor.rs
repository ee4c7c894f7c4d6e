use tokio::time::advance;

use super::*;

fn call_ended(budget: &RetryBudget, succeeded: bool) {
    internal::Budget::from(budget.clone()).0.call_ended(succeeded);
}

fn retries_a_timeout(budget: &RetryBudget) -> bool {
    internal::Budget::from(budget.clone()).grant(After::Timeout, Time::now(), 0).is_some()
}

#[tokio::test(start_paused = true)]
async fn floor_that_did_not_help_returns_with_a_success_and_not_with_time() {
    let budget = RetryBudget::default();
    call_ended(&budget, false);
    advance(ms(3_600_000)).await;
    assert_eq!(drain(&budget), 0);
    calls(&budget, 20);
    assert_eq!(drain(&budget), 2, "the ratio still applies");
    call_ended(&budget, true);
    assert_eq!(drain(&budget), 1);
}

#[tokio::test(start_paused = true)]
async fn frequent_failures_use_up_the_floor_and_calls_or_much_time_bring_it_back() {
    let budget = RetryBudget::default();
    call_ended(&budget, true);
    for (seconds, new_calls, retries) in
        [(0, 0, 3), (11, 0, 3), (11, 0, 0), (11, 8, 1), (120, 0, 1), (3600, 0, 3)]
    {
        advance(ms(1000 * seconds)).await;
        calls(&budget, new_calls);
        assert_eq!(drain(&budget), retries, "after {seconds} s and {new_calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_gets_the_floor_in_a_new_client_and_later_with_the_ratios_probability() {
    let budget = RetryBudget::default();
    assert!((0..100).all(|_| retries_a_timeout(&budget)));
    call_ended(&budget, true);
    let mut granted = 0;
    for _ in 0..2000 {
        advance(ms(11_000)).await;
        granted += u32::from(retries_a_timeout(&budget));
    }
    assert!((160..=240).contains(&granted), "{granted}");
}

#[tokio::test(start_paused = true)]
async fn second_rate_limit_gets_the_floor_only_by_luck_with_or_without_a_host() {
    for has_host in [false, true] {
        let budget = RetryBudget::default();
        call_ended(&budget, true);
        let view = if has_host { budget.for_host(1, false) } else { budget.into() };
        let retries = || {
            let grant = view.clone().grant(After::RateLimit, Time::now(), 0);
            grant.map(|mut grant| grant.set_sent(true)).is_some()
        };
        let mut seconds = 0;
        for _ in 0..500 {
            advance(ms(3_600_000)).await;
            assert!(retries());
            seconds += u32::from(retries());
        }
        assert!((25..=80).contains(&seconds), "{seconds}, with a host: {has_host}");
    }
}

#[test]
fn budget_that_was_spent_in_another_paused_runtime_recovers() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let budget = RetryBudget::default();
    runtime().unwrap().block_on(async {
        advance(ms(3_600_000)).await;
        assert_eq!(drain(&budget), 3);
    });
    runtime().unwrap().block_on(async {
        assert_eq!(drain(&budget), 3);
        advance(ms(11_000)).await;
        assert_eq!(drain(&budget), 3);
    });
}

#[tokio::test(start_paused = true)]
async fn floor_that_the_program_has_raised_always_applies() {
    let budget = RetryBudget::builder().floor(4).build().unwrap();
    call_ended(&budget, false);
    assert!(retries_a_timeout(&budget));
    assert_eq!(drain(&budget), 4);
}
