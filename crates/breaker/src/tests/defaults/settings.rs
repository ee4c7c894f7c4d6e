//! A program that sets one value gets that rule, and the defaults for the rest.

use super::*;

fn builder() -> CircuitBreakerBuilder {
    CircuitBreaker::builder()
}

#[tokio::test(start_paused = true)]
async fn either_half_of_the_ratio_turns_it_on() {
    for (builder, failures) in [(builder().failure_ratio(0.2), 40), (builder().min_attempts(1), 60)]
    {
        let rig = Rig::with(builder);
        rig.send(Success, 60);
        assert_eq!(rig.send(Failure, 500) as u64, failures);
        assert_eq!(
            rig.last_reason(),
            Some(OpenReason::Ratio { failures, attempts: 60 + failures })
        );
    }
    assert_eq!(Rig::with(builder().min_attempts(5000)).fail_until_open(100).await, 11);
}

#[tokio::test(start_paused = true)]
async fn streak_replaces_the_default_rule_and_counts_retries() {
    assert_eq!(Rig::with(builder().streak(50, ms(0))).fail_until_open(200).await, 50);
    let rig = Rig::with(builder().streak(3, ms(0)));
    assert_eq!(rig.send_as(Retry, Failure, 9), 3);
    assert_eq!(rig.last_reason(), Some(OpenReason::Streak { failures: 3, lasting: ms(0) }));
    advance(ms(2000)).await;
    assert_eq!(rig.send(Failure, 9), 3, "it also stops the calls that come after a pause");
}

#[tokio::test(start_paused = true)]
async fn either_setting_of_the_open_periods_turns_them_on() {
    for (builder, period) in
        [(builder().open_for(ms(60_000)), 60_000), (builder().max_open_for(ms(9000)), 1000)]
    {
        let rig = Rig::with(builder).opened().await;
        advance(ms(period * 3 / 4 - 1)).await;
        assert_eq!((rig.start_many(9).len(), rig.state()), (0, Open));
        advance(ms(3_600_000)).await;
        assert_eq!((rig.send(Failure, 100), rig.announced()), (1, vec![Open]));
    }
}

#[tokio::test(start_paused = true)]
async fn timed_ramp_takes_its_time_even_after_a_pause() {
    let rig = Rig::with(builder().ramp(ms(3000))).opened().await;
    advance(ms(2000)).await;
    let probes = rig.start_many(100);
    assert_eq!(probes.len(), 1);
    rig.end(probes, Success);
    advance(ms(2999)).await;
    assert_eq!(rig.state(), Ramping);
    advance(ms(1)).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_the_evidence_and_the_state_and_reach_every_scope() {
    let rig = Rig::new();
    let old_scope = rig.breaker.scope("old");
    rig.send(Failure, 4);
    rig.breaker.reconfigure(builder().min_attempts(5).window(ms(500))).unwrap();
    assert_eq!(rig.send(Failure, 9), 1);
    assert_eq!(send(&old_scope, BAD, 9) + send(&rig.breaker.scope("new"), BAD, 9), 10);
    rig.breaker.reconfigure(builder()).unwrap();
    assert_eq!((rig.state(), rig.announced()), (Open, vec![Open; 3]));
}

#[test]
fn debug_shows_the_settings_in_effect_and_a_bad_update_changes_none() {
    let breaker = builder().open_for(ms(200)).ramp(ms(0)).build().unwrap();
    assert_eq!(breaker.reconfigure(builder().window(ms(0))).unwrap_err().setting(), "window");
    assert_eq!(
        format!("{breaker:?}"),
        "CircuitBreaker { window: 10s, max_scopes: 1024, open_for: 200ms, max_open_for: 5s, \
         ramp: 0ns, .. }"
    );
}

#[tokio::test(start_paused = true)]
async fn breaker_that_never_trips_keeps_that_and_its_other_settings_in_a_new_builder() {
    let first = CircuitBreaker::builder().streak(1, ms(0)).never_trip().build().unwrap();
    for (builder, state) in [(first.to_builder(), Closed), (first.to_builder().trips(true), Open)] {
        let rig = Rig::with(builder);
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state);
    }
    assert!(
        first.to_builder().check().is_ok() && first.to_builder().window(ms(0)).check().is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn new_window_decides_how_long_the_old_failures_count() {
    for (window, state) in [(1000, Closed), (60_000, Open)] {
        let rig = Rig::with(CircuitBreaker::builder().failure_ratio(0.5).min_attempts(4));
        rig.send(Failure, 3);
        rig.breaker.reconfigure(rig.breaker.to_builder().window(ms(window))).unwrap();
        advance(ms(if state == Open { 30_000 } else { 2000 })).await;
        rig.send(Failure, 1);
        assert_eq!(rig.state(), state);
    }
}
