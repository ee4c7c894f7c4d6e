use std::collections::HashSet;

use super::*;

#[tokio::test(start_paused = true)]
async fn one_call_in_25_is_a_probe_but_from_2_to_10_a_second() {
    for (gap_ms, probes_a_second) in [(1, 10.0), (10, 4.0), (50, 2.0)] {
        let (rig, mut probes) = (Rig::new(), 0);
        rig.fail_until_open(gap_ms).await;
        for _ in 0..30_000 / gap_ms {
            advance(ms(gap_ms)).await;
            probes += rig.send(Failure, 1);
        }
        let share = probes as f64 / (30.0 * probes_a_second);
        assert!((0.92..=1.1).contains(&share), "{probes} probes at gaps of {gap_ms} ms");
        assert_eq!(rig.announced(), [Open]);
    }
}

#[tokio::test(start_paused = true)]
async fn probe_is_kept_250_ms_for_a_request_that_has_not_failed_and_is_never_a_retry() {
    for periods in [CircuitBreaker::builder(), CircuitBreaker::builder().open_for(ms(1000))] {
        let rig = Rig::with(periods).opened().await;
        rig.until_probe().await;
        advance(ms(249)).await;
        assert!(rig.start(Repeat).is_none());
        advance(ms(1)).await;
        assert!(rig.start(Retry).is_none());
        assert!(rig.start(Repeat).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn batch_after_a_pause_goes_through_and_its_first_success_closes_the_breaker() {
    for (pause, admitted, state) in [(499, 1, Ramping), (500, 500, Closed)] {
        let rig = Rig::new().opened().await;
        rig.until_probe().await;
        advance(ms(pause)).await;
        let batch = rig.start_many(500);
        assert_eq!(batch.len(), admitted);
        rig.end(batch, Success);
        assert_eq!(rig.announced(), [Open, state]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_after_a_pause_are_not_stopped_while_many_are_pending() {
    let rig = Rig::new().opened().await;
    advance(ms(2000)).await;
    for _ in 0..100 {
        assert_eq!((rig.send(Failure, 1), rig.start_many(1).len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn failed_repeat_reopens_a_breaker_that_closed_with_no_success_unless_it_was_reset() {
    let rig = Rig::new().opened().await;
    advance(ms(3_600_000)).await;
    rig.send_as(Repeat, Failure, 1);
    assert_eq!((rig.state(), rig.last_reason()), (Open, Some(OpenReason::StillDown)));
    rig.breaker.reset();
    rig.send_as(Repeat, Failure, 1);
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn open_scope_is_forgotten_once_it_is_idle() {
    let rig = Rig::new().opened().await;
    rig.until_probe().await;
    advance(ms(9999)).await;
    assert!(!rig.breaker.circuit().is_forgettable());
    advance(ms(1)).await;
    assert!(rig.breaker.circuit().is_forgettable());
}

#[tokio::test(start_paused = true)]
async fn first_probe_comes_as_soon_as_the_rate_of_the_failed_calls_allows() {
    for (gap, soonest, latest) in [(1, 80, 120), (10, 210, 290), (100, 375, 500)] {
        let rig = Rig::new();
        rig.fail_until_open(gap).await;
        let wait = rig.next_probe();
        assert!((ms(soonest)..=ms(latest)).contains(&wait), "{wait:?} at {gap} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn gaps_between_probes_are_jittered() {
    let (rig, mut gaps) = (Rig::new().opened().await, HashSet::new());
    for _ in 0..20 {
        assert_eq!((rig.start_many(100).len(), rig.state()), (0, Open));
        gaps.insert(rig.next_probe());
        rig.until_probe().await;
        assert_eq!((rig.state(), rig.send(Failure, 1)), (HalfOpen, 1));
    }
    assert_eq!(gaps.len(), 20);
    assert!(gaps.iter().all(|gap| (ms(86)..=ms(115)).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn probe_that_outlasts_the_failures_starts_the_ramp() {
    for (failures_take, good_news) in [(0, 50), (40, 210)] {
        let rig = Rig::new().opened().await;
        rig.until_probe().await;
        let failing = rig.start(First);
        advance(ms(failures_take)).await;
        rig.end(failing, Failure);
        rig.until_probe().await;
        let _slow = rig.start(First);
        advance(ms(good_news - 1)).await;
        assert_eq!(rig.announced(), [Open]);
        assert_ne!(rig.state(), Ramping);
        advance(ms(1)).await;
        assert_eq!(rig.state(), Ramping);
        advance(ms(300)).await;
        assert_eq!(rig.state(), Closed);
        assert_eq!((rig.send(Failure, 100), rig.state()), (10, Open), "nothing has succeeded");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_after_a_pause_are_stopped_again_by_ten_failures_of_their_own() {
    let rig = Rig::new().opened().await;
    advance(ms(2000)).await;
    assert_eq!((rig.send(Failure, 500), rig.state()), (10, Open));
}

#[tokio::test(start_paused = true)]
async fn idle_breaker_closes_after_a_window() {
    let rig = Rig::new().opened().await;
    advance(ms(9999)).await;
    assert_eq!(rig.state(), HalfOpen);
    advance(ms(1)).await;
    assert_eq!((rig.state(), rig.announced()), (Closed, vec![Open, Closed]));
}

#[test]
fn breaker_that_was_opened_in_another_paused_runtime_recovers() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let rig = runtime().unwrap().block_on(async {
        advance(ms(3_600_000)).await;
        Rig::new().opened().await
    });
    runtime().unwrap().block_on(async {
        assert_eq!((rig.send(Success, 5), rig.state()), (5, Closed));
        assert_eq!(rig.fail_until_open(100).await, 11);
    });
}
