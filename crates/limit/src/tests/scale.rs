use super::{scale_with_baseline, window};
use crate::machine::scale::Scale;

#[test]
fn longest_time_limit_is_remembered_for_ten_to_twenty_seconds() {
    let mut scale = Scale::default();
    let steps =
        [(0.0, 5.0, 5.0), (9.9, 1.0, 5.0), (10.0, 1.0, 5.0), (19.9, 1.0, 5.0), (20.0, 0.5, 1.0)];
    for (now, time_limit, longest) in steps {
        scale.note_time_limit(now, time_limit);
        assert_eq!(scale.time_limit(), longest, "at {now}");
    }
    scale.note_time_limit(40.0, 0.1);
    assert_eq!(scale.time_limit(), 0.1, "a long gap clears both periods");
}

#[test]
fn shares_are_measured_from_the_baseline_to_the_time_limit() {
    assert_eq!(scale_with_baseline(0.5).between(0.5), 1.25);
}

#[test]
fn first_window_is_the_baseline() {
    let mut scale = Scale::default();
    scale.learn_baseline(&window(1.0, 10.0, 0.3));
    assert_eq!(scale.baseline(), 0.3);
}

#[test]
fn baseline_follows_nearby_latencies_slowly_and_far_lower_ones_at_once() {
    for (latency, baseline) in [(1.25, 1.0), (1.24, 1.008), (0.7, 0.99), (0.49, 0.49)] {
        let mut scale = scale_with_baseline(1.0);
        scale.learn_baseline(&window(1.0, 10.0, latency));
        assert!((scale.baseline() - baseline).abs() < 1e-9, "{latency}: {}", scale.baseline());
    }
}

#[test]
fn higher_latency_becomes_the_baseline_after_a_minute() {
    let mut scale = scale_with_baseline(0.1);
    scale.learn_baseline(&window(60.0, 10.0, 1.0));
    assert_eq!(scale.baseline(), 0.1);
    scale.learn_baseline(&window(60.1, 10.0, 1.0));
    assert_eq!(scale.baseline(), 1.0);
}

#[test]
fn ages_are_measured_from_the_last_change_and_not_from_time_zero() {
    let mut scale = Scale::default();
    scale.set_baseline(100.0, 0.1);
    scale.learn_baseline(&window(101.0, 10.0, 1.0));
    assert_eq!(scale.baseline(), 0.1);
    scale.note_time_limit(100.0, 5.0);
    scale.note_time_limit(119.9, 1.0);
    assert_eq!(scale.time_limit(), 5.0);
}
