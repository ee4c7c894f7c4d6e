use crate::estimate::{Pace, in_flight_for};
use crate::time::Time;

const SECOND: u64 = 1_000_000_000;

fn answer(pace: &mut Pace, now: &mut Time, per_second: u64, seconds: u64) {
    for _ in 0..per_second * seconds {
        *now = now.plus(SECOND / per_second);
        pace.record(*now);
    }
}

fn per_second(pace: f64) -> f64 {
    (pace * SECOND as f64).round()
}

#[test]
fn the_best_pace_outlasts_a_silence_and_fades_when_answers_stay_slow() {
    let (mut pace, mut now) = (Pace::default(), Time(0));
    assert_eq!(pace.time_to_answer(now, 1.0), f64::INFINITY);
    answer(&mut pace, &mut now, 200, 2);
    assert_eq!(per_second(pace.best(now.plus(60 * SECOND))), 200.0);
    assert_eq!(pace.time_to_answer(now, 400.0).round(), 2e9);

    answer(&mut pace, &mut now, 50, 2);
    assert_eq!(per_second(pace.recent(now)), 50.0);
    assert!(per_second(pace.best(now)) > 150.0);
    answer(&mut pace, &mut now, 50, 30);
    assert_eq!(per_second(pace.best(now)), 50.0);
}

#[test]
fn half_the_latency_needs_half_the_requests_and_no_latency_is_no_error() {
    assert_eq!(in_flight_for(1e9, 100.0, 2e9), 50.0);
    assert!(in_flight_for(1e9, 100.0, 0.0).is_finite());
}
