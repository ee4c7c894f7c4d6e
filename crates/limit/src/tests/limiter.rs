use super::{scale_with_baseline, window};
use crate::machine::limiter::{LetGo, Limiter};
use crate::machine::window::Summary;

/// Engaged at time zero. Its burst target applies until 2 s, and trimming starts at 4 s.
fn engaged(limit: f64) -> Limiter {
    Limiter::new(0.0, limit, 0.0, &scale_with_baseline(0.0))
}

fn observe(limiter: &mut Limiter, window: Summary) -> Option<LetGo> {
    limiter.observe(&window, &scale_with_baseline(0.0))
}

fn limit_after(limit: f64, window: Summary) -> f64 {
    let mut limiter = engaged(limit);
    assert_eq!(observe(&mut limiter, window), None);
    limiter.limit()
}

#[test]
fn target_is_nine_tenths_of_the_time_limit_at_first_and_a_little_over_half_later() {
    assert_eq!(limit_after(1000.0, window(1.9, 1000.0, 1.0)), 1800.0);
    assert_eq!(limit_after(1000.0, window(2.0, 1000.0, 1.0)), 1100.0);
    assert_eq!(limit_after(1000.0, window(2.0, 1000.0, 1.375)), 800.0);
}

#[test]
fn slow_dependency_gets_half_of_the_time_above_its_baseline() {
    let mut limiter = engaged(100.0);
    limiter.observe(&window(2.0, 100.0, 1.0), &scale_with_baseline(1.0));
    assert_eq!(limiter.limit(), 150.0);
}

#[test]
fn timeout_counts_as_twice_the_time_limit_and_one_window_at_most_halves_the_limit() {
    let with_timeouts = |timeout_share| Summary { timeout_share, ..window(0.0, 100.0, 1.5) };
    assert_eq!(limit_after(100.0, with_timeouts(0.25)), 90.0);
    assert_eq!(limit_after(100.0, Summary { latency: 2.0, ..with_timeouts(1.0) }), 50.0);
}

#[test]
fn limit_at_most_doubles_what_was_in_flight() {
    let batch = |latency| Summary { most_in_flight: 100.0, ..window(0.0, 50.0, latency) };
    assert_eq!(limit_after(100.0, batch(0.01)), 200.0);
    assert_eq!(limit_after(100.0, batch(0.6)), 150.0);
}

#[test]
fn limit_moves_only_in_the_direction_that_latency_calls_for() {
    assert_eq!(limit_after(100.0, window(2.0, 10.0, 0.5)), 100.0);
    assert_eq!(limit_after(100.0, window(2.0, 1000.0, 1.5)), 100.0);
}

#[test]
fn small_limit_is_right_on_average() {
    // One attempt in flight has a target of 1.4 s, so this asks for a limit of 0.8 each time.
    let mut limiter = engaged(1.0);
    observe(&mut limiter, window(2.0, 1.0, 1.75));
    assert_eq!(limiter.limit(), 1.0);
    observe(&mut limiter, window(2.1, 1.0, 1.75));
    assert_eq!(limiter.limit(), 1.0);
    observe(&mut limiter, window(2.2, 1.0, 1.75));
    assert_eq!(limiter.limit(), 0.0);
}

#[test]
fn limit_of_zero_rises_only_for_a_probe_that_is_clearly_faster_than_the_target() {
    for (latency, limit) in [(1.0, 0.0), (0.9, 1.0), (0.7, 2.0)] {
        assert_eq!(limit_after(0.0, window(2.0, 1.0, latency)), limit, "{latency}");
    }
}

#[test]
fn draining_sets_the_limit_to_zero_and_ends_the_burst() {
    let mut limiter = engaged(100.0);
    limiter.drain(1.0);
    assert_eq!(limiter.limit(), 0.0);
    observe(&mut limiter, window(1.0, 1.0, 1.0));
    assert_eq!(limiter.limit(), 0.0, "the burst target would have raised it");
}

#[test]
fn emptied_queue_brings_the_burst_target_back() {
    for (limit, in_flight, expected) in [(80.0, 9.0, 180.0), (80.0, 10.0, 110.0), (7.0, 0.0, 110.0)]
    {
        let mut limiter = engaged(limit);
        limiter.note_in_flight(10.0, in_flight, &scale_with_baseline(0.0));
        observe(&mut limiter, window(11.9, 100.0, 1.0));
        assert_eq!(limiter.limit(), expected, "{in_flight} of {limit}");
    }
}

#[test]
fn backlog_is_given_three_times_its_length() {
    let limiter = Limiter::new(1.0, 10.0, 2.0, &scale_with_baseline(0.0));
    assert!(limiter.has_backlog(6.9) && !limiter.has_backlog(7.0));
}

#[test]
fn it_lets_go_after_three_quiet_seconds_at_low_latency() {
    let quiet = |closed, latency, successes| Summary {
        had_rejections: false,
        successes,
        ..window(closed, 10.0, latency)
    };
    let cases = [
        (quiet(3.1, 0.49, 50.0), true),
        (quiet(3.0, 0.49, 50.0), false),
        (quiet(3.1, 0.5, 50.0), false),
        (quiet(3.1, 0.49, 49.0), false),
        (quiet(60.0, 1.0, 1.0), false),
        (quiet(60.1, 1.0, 1.0), true),
        (Summary { had_rejections: true, ..quiet(61.0, 0.1, 50.0) }, false),
        (Summary { timeout_share: 0.1, ..quiet(61.0, 0.1, 50.0) }, false),
    ];
    for (window, lets_go) in cases {
        let expected = lets_go.then_some(LetGo::Recovered);
        assert_eq!(observe(&mut engaged(100.0), window), expected, "{window:?}");
    }
}

fn has_no_effect(mut limiter: Limiter, windows: &[Summary]) -> bool {
    windows.iter().any(|&window| observe(&mut limiter, window) == Some(LetGo::NoEffect))
}

#[test]
fn it_lets_go_when_a_cut_of_three_tenths_leaves_latency_where_it_was() {
    let after = |before, later| has_no_effect(engaged(100.0), &[window(2.0, before, 1.5), later]);
    assert!(after(100.0, window(3.6, 70.0, 1.5)));
    assert!(!after(100.0, window(3.6, 71.0, 1.5)), "too small a cut");
    assert!(!after(100.0, window(3.5, 70.0, 1.5)), "too soon");
    assert!(after(10.0, window(3.6, 5.0, 1.5)) && !after(10.0, window(3.6, 6.0, 1.5)));
    for (latency, is_same) in [(1.34, false), (1.36, true), (1.64, true), (1.66, false)] {
        assert_eq!(after(100.0, window(3.9, 70.0, latency)), is_same, "{latency}");
    }
    for (successes, is_same) in [(3.0, true), (4.0, false)] {
        assert_eq!(after(100.0, Summary { successes, ..window(3.9, 70.0, 1.79) }), is_same);
    }
}

#[test]
fn once_limiting_has_worked_only_a_much_deeper_cut_disproves_it() {
    for (worked_at, cut_to, lets_go) in [(2.0, 26.0, false), (2.0, 25.0, true), (1.0, 70.0, true)] {
        let windows =
            [window(worked_at, 100.0, 1.0), window(2.1, 100.0, 1.5), window(3.7, cut_to, 1.5)];
        assert_eq!(has_no_effect(engaged(100.0), &windows), lets_go, "{cut_to}");
    }
}

#[test]
fn it_lets_go_when_probes_alone_stay_slow_for_three_round_trips() {
    let until = |end| has_no_effect(engaged(0.0), &[window(2.0, 1.0, 1.5), window(end, 1.0, 1.5)]);
    assert!(until(6.6) && !until(6.5));
    let far_apart = Summary { length: 2.0, ..window(8.0, 1.0, 1.5) };
    assert!(!has_no_effect(engaged(0.0), &[window(2.0, 1.0, 1.5), far_apart]));

    let once_proven = |end| {
        let windows = [window(2.0, 1.0, 1.4), window(3.0, 1.0, 1.5), window(end, 1.0, 1.5)];
        has_no_effect(engaged(0.0), &windows)
    };
    assert!(once_proven(15.1) && !once_proven(15.0));
}

#[test]
fn timeouts_of_a_backlog_do_not_disprove_limiting() {
    let windows = |timeout_share| {
        [(2.0, 100.0), (4.0, 50.0)].map(|(at, n)| Summary { timeout_share, ..window(at, n, 1.9) })
    };
    let with_backlog = || Limiter::new(0.0, 100.0, 5.0, &scale_with_baseline(0.0));
    assert!(has_no_effect(engaged(100.0), &windows(0.5)));
    assert!(has_no_effect(with_backlog(), &windows(0.0)));
    assert!(!has_no_effect(with_backlog(), &windows(0.5)));
    assert!(!has_no_effect(engaged(100.0), &windows(1.0)));
}

#[test]
fn trimming_starts_after_two_time_limits_of_rejections() {
    let full = |closed| Summary { successes: 200.0, ..window(closed, 500.0, 1.1) };
    assert_eq!(limit_after(500.0, full(5.0)), 500.0);
    assert_eq!(limit_after(500.0, full(5.2)), 250.0);
    assert_eq!(limit_after(500.0, Summary { had_rejections: false, ..full(5.2) }), 500.0);
}

#[test]
fn limit_that_is_still_growing_is_not_trimmed() {
    let full = |latency| Summary { successes: 200.0, ..window(5.2, 100.0, latency) };
    assert_eq!(limit_after(1000.0, full(0.88)), 1000.0);
    assert_eq!(limit_after(1000.0, full(0.89)), 50.0);
}

#[test]
fn limit_grows_from_the_trimmed_value_when_the_trim_ends() {
    let mut limiter = engaged(1000.0);
    observe(&mut limiter, Summary { successes: 200.0, ..window(5.2, 100.0, 1.0) });
    assert_eq!(limiter.limit(), 50.0);
    limiter.note_in_flight(6.0, 0.0, &scale_with_baseline(0.0));
    assert_eq!(limiter.limit(), 100.0);
}

#[test]
fn burst_target_comes_back_for_one_time_limit_only() {
    let mut limiter = engaged(80.0);
    limiter.note_in_flight(10.0, 0.0, &scale_with_baseline(0.0));
    observe(&mut limiter, window(12.0, 100.0, 1.0));
    assert_eq!(limiter.limit(), 110.0);
}

#[test]
fn trim_ends_when_most_attempts_time_out_and_starts_again_a_time_limit_later() {
    let full = |closed| Summary { successes: 200.0, ..window(closed, 100.0, 1.0) };
    for (closed, is_trimmed) in [(9.0, false), (10.0, true)] {
        let mut limiter = engaged(1000.0);
        observe(&mut limiter, full(5.2));
        observe(&mut limiter, Summary { timeout_share: 0.6, ..window(7.0, 1000.0, 1.0) });
        assert_eq!(limiter.limit(), 100.0);
        observe(&mut limiter, full(closed));
        assert_eq!(limiter.limit() == 50.0, is_trimmed, "{closed}");
    }
}

#[test]
fn trim_goes_on_while_its_cap_is_what_keeps_latency_low() {
    let mut limiter = engaged(1000.0);
    observe(&mut limiter, Summary { successes: 200.0, ..window(5.2, 100.0, 1.0) });
    observe(&mut limiter, Summary { successes: 200.0, ..window(8.0, 50.0, 0.5) });
    assert_eq!(limiter.limit(), 25.0);
}
