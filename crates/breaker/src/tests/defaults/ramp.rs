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
async fn share_doubles_from_an_eighth_every_100_ms_however_slow_the_calls_are() {
    let rig = ramping().await;
    for share in [0.125, 0.25, 0.5] {
        assert_eq!(rig.state(), Ramping);
        assert_share(&flood(&rig, 100).await, 100, share);
    }
    assert_eq!((rig.state(), rig.announced()), (Closed, vec![Open, Ramping, Closed]));
}

#[tokio::test(start_paused = true)]
async fn twenty_calls_a_second_do_not_notice_it_but_retries_wait_for_its_end() {
    let rig = ramping().await;
    for _ in 0..6 {
        assert!(rig.start(First).is_some() && rig.start(Retry).is_none());
        advance(ms(50)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn timed_ramp_is_not_skipped_after_a_long_idle_time() {
    let rig = Rig::with(CircuitBreaker::builder().ramp(ms(30_000))).opened().await;
    advance(ms(3_600_000)).await;
    let admitted = rig.send(Success, 1000);
    assert!((100..=150).contains(&admitted) && rig.state() == Ramping, "{admitted}");
}
