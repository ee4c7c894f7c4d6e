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
        assert!((0.92..=1.04).contains(&share), "{probes} probes at gaps of {gap_ms} ms");
        assert_eq!(rig.announced(), [Open]);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_are_jittered_and_do_not_wait_for_earlier_ones() {
    let (rig, mut gaps, mut hung) = (Rig::new().opened().await, HashSet::new(), Vec::new());
    for _ in 0..20 {
        let before = Time::now();
        assert_eq!((rig.start_many(100).len(), rig.state()), (0, Open));
        rig.until_probe().await;
        gaps.insert(Time::now().since(before));
        assert_eq!(rig.state(), HalfOpen);
        hung.push(rig.start(First).unwrap());
    }
    assert_eq!(gaps.len(), 20);
    assert!(gaps.iter().all(|gap| (80_000_000..=120_000_000).contains(gap)), "{gaps:?}");
    rig.end([hung.remove(0)], Success);
    assert_eq!(rig.announced(), [Open, Ramping]);
}

#[tokio::test(start_paused = true)]
async fn probe_is_kept_250_ms_for_a_request_that_has_not_failed_and_is_never_a_retry() {
    for periods in [CircuitBreaker::builder(), CircuitBreaker::builder().probes(1)] {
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
async fn calls_after_a_pause_are_stopped_again_by_ten_failures_of_their_own() {
    let rig = Rig::new().opened().await;
    let mut hung = Vec::new();
    for _ in 0..10 {
        rig.until_probe().await;
        hung.extend(rig.start(First));
    }
    advance(ms(2000)).await;
    assert_eq!(rig.send(Failure, 1), 1);
    rig.end(hung, TimedOut);
    assert_eq!((rig.send(Failure, 500), rig.state()), (9, Open));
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
async fn idle_breaker_closes_a_window_after_the_last_answer() {
    for health in [Failure, Neutral] {
        let rig = Rig::new().opened().await;
        rig.until_probe().await;
        let slow = rig.start(First);
        advance(ms(60_000)).await;
        rig.end(slow, health);
        advance(ms(9999)).await;
        assert_eq!(rig.state(), HalfOpen);
        advance(ms(1)).await;
        assert_eq!((rig.state(), rig.announced()), (Closed, vec![Open, Closed]));
        assert_eq!(rig.send(Failure, 500), 500);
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
    advance(ms(9999)).await;
    assert!(!rig.breaker.circuit().is_forgettable(Time::now()));
    advance(ms(1)).await;
    assert!(rig.breaker.circuit().is_forgettable(Time::now()));
}

#[tokio::test(start_paused = true)]
async fn first_probe_comes_as_soon_as_the_rate_of_the_failed_calls_allows() {
    for (gap, soonest, latest) in [(1, 80, 120), (10, 190, 300), (100, 400, 600)] {
        let rig = Rig::new();
        rig.fail_until_open(gap).await;
        let wait = rig.breaker.circuit().admit(Time::now(), First).unwrap_err().retry_after();
        assert!((ms(soonest)..=ms(latest)).contains(&wait.unwrap()), "{wait:?} at {gap} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_breaker_does_not_count_what_it_sends() {
    let rig = Rig::new();
    let counts_sent = || rig.breaker.circuit().update(Time::now(), |machine| machine.counts_sent());
    let counted = [Success, Failure, Success].map(|health| (rig.send(health, 1), counts_sent()).1);
    assert_eq!(counted, [false, true, false]);
}
