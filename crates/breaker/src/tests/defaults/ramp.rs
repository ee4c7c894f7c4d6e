use super::*;

async fn ramping() -> Rig {
    let rig = Rig::new().opened().await;
    rig.until_probe().await;
    rig.send(Success, 1);
    rig
}

/// Offers 40 calls each millisecond, and gives those that were admitted.
async fn flood(rig: &Rig, millis: u64) -> Vec<Pending> {
    let mut admitted = Vec::new();
    for _ in 0..millis {
        admitted.extend(rig.start_many(40));
        advance(ms(1)).await;
    }
    admitted
}

#[track_caller]
fn assert_share(admitted: &[Pending], millis: u64, expected: f64) {
    let share = admitted.len() as f64 / (40 * millis) as f64;
    assert!((share / expected - 1.0).abs() < 0.1, "{share} is not {expected}");
}

#[tokio::test(start_paused = true)]
async fn share_doubles_from_an_eighth_at_most_every_100_ms() {
    let rig = ramping().await;
    for share in [0.125, 0.25, 0.5] {
        assert_eq!(rig.state(), Ramping);
        rig.end(flood(&rig, 1).await, Success);
        assert_share(&flood(&rig, 99).await, 99, share);
    }
    assert_eq!((rig.state(), rig.announced()), (Closed, vec![Open, Ramping, Closed]));
}

#[tokio::test(start_paused = true)]
async fn share_grows_only_when_a_call_of_the_current_step_has_succeeded() {
    let rig = ramping().await;
    let mut first_step = flood(&rig, 500).await;
    assert_share(&first_step, 500, 0.125);
    rig.end(first_step.pop(), Success);
    rig.state();
    rig.end(first_step, Success);
    assert_share(&flood(&rig, 500).await, 500, 0.25);
}

#[tokio::test(start_paused = true)]
async fn twenty_calls_a_second_do_not_notice_it_but_retries_wait_for_its_end() {
    let rig = ramping().await;
    for _ in 0..40 {
        assert!(rig.start(First).is_some() && rig.start(Retry).is_none());
        advance(ms(50)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pause_of_100_ms_in_the_calls_ends_it() {
    let rig = ramping().await;
    advance(ms(99)).await;
    assert_eq!(rig.state(), Ramping);
    advance(ms(1)).await;
    assert_eq!(rig.start_many(500).len(), 500);
}

#[tokio::test(start_paused = true)]
async fn another_outage_reopens_it_after_a_second() {
    let rig = ramping().await;
    for millis in 0..=1000 {
        assert_eq!(rig.state(), Ramping, "after {millis} ms");
        rig.send(Failure, 100);
        advance(ms(1)).await;
    }
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn ramp_does_not_wait_for_long_bodies() {
    let (rig, mut streaming) = (ramping().await, Vec::new());
    for _ in 0..400 {
        streaming.extend(rig.start_many(40).into_iter().map(|attempt| rig.defer(attempt)));
        advance(ms(1)).await;
    }
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn timed_ramp_is_not_skipped_after_a_long_idle_time() {
    let rig = Rig::with(CircuitBreaker::builder().ramp(ms(30_000))).opened().await;
    advance(ms(3_600_000)).await;
    let admitted = rig.send(Success, 1000);
    assert!((100..=102).contains(&admitted) && rig.state() == Ramping, "{admitted}");
}

#[tokio::test(start_paused = true)]
async fn every_success_counts_for_its_step_however_soon_after_another_it_was_sent() {
    let rig = ramping().await;
    advance(ms(10)).await;
    // The first success of a step may have been sent just after the last one that was noted.
    rig.end(flood(&rig, 90).await, Success);
    rig.state();
    rig.end(flood(&rig, 1).await.pop(), Success);
    flood(&rig, 99).await;
    assert_share(&flood(&rig, 99).await, 99, 0.5);
}
