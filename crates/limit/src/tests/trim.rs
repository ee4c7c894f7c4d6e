use super::window;
use crate::machine::trim::Trim;
use crate::machine::window::Summary;

fn observe(trim: &mut Trim, closed: f64, in_flight: f64, latency: f64, successes: f64) -> f64 {
    trim.observe(&Summary { successes, ..window(closed, in_flight, latency) }, 0.0);
    trim.cap().unwrap_or(f64::INFINITY)
}

/// Has measured 400 a second, and cut to 100 in flight. Its next step starts at 1.75 s.
fn after_first_cut() -> Trim {
    let mut trim = Trim::starting_at(0.0);
    assert_eq!(observe(&mut trim, 1.0, 200.0, 0.5, 200.0), 100.0);
    trim
}

#[test]
fn step_needs_two_hundred_successes_and_a_round_trip() {
    assert!(observe(&mut Trim::starting_at(0.0), 1.0, 200.0, 0.5, 199.0).is_infinite());
    assert!(observe(&mut Trim::starting_at(0.0), 0.4, 200.0, 0.5, 200.0).is_infinite());
}

#[test]
fn windows_are_ignored_until_a_cut_has_had_time_to_show() {
    assert_eq!(observe(&mut after_first_cut(), 1.75, 100.0, 1.0, 200.0), 100.0);
    assert_eq!(observe(&mut after_first_cut(), 1.76, 100.0, 1.0, 200.0), 1000.0);
}

#[test]
fn cap_halves_while_throughput_holds_but_not_below_four() {
    let (mut trim, mut cap) = (after_first_cut(), 100.0);
    for (second, expected) in (3..).zip([50.0, 25.0, 12.5, 6.25, 4.0, 4.0]) {
        cap = observe(&mut trim, f64::from(second), cap, cap / 400.0, 200.0);
        assert_eq!(cap, expected);
    }
}

#[test]
fn cap_stays_above_a_known_baseline() {
    let mut trim = Trim::starting_at(0.0);
    trim.observe(&Summary { successes: 200.0, ..window(1.0, 200.0, 0.5) }, 0.125);
    assert_eq!(trim.cap(), Some(125.0));
}

#[test]
fn throughput_has_fallen_only_when_chance_does_not_explain_it() {
    let cases = [
        (1000.0, 0.81, false),
        (1000.0, 0.79, true),
        (25.0, 0.51, false),
        (25.0, 0.49, true),
        (16.0, 0.1, true),
        (15.0, 0.1, false),
    ];
    for (successes, share, has_fallen) in cases {
        let cap = observe(&mut after_first_cut(), 3.0, 100.0, 0.25 / share, successes);
        assert_eq!(cap > 100.0, has_fallen, "{share} over {successes}");
    }
}

#[test]
fn latency_at_a_fall_is_believed_for_five_seconds_and_once_confirmed_for_a_minute() {
    let mut trim = after_first_cut();
    assert_eq!(observe(&mut trim, 3.0, 100.0, 0.5, 200.0), 500.0);
    assert_eq!(observe(&mut trim, 7.9, 500.0, 1.25, 200.0), 500.0);
    assert_eq!(observe(&mut trim, 12.0, 500.0, 1.25, 200.0), 250.0);
    assert_eq!(observe(&mut trim, 15.0, 100.0, 0.5, 200.0), 450.0);
    assert_eq!(observe(&mut trim, 70.0, 500.0, 1.25, 200.0), 500.0);
    assert_eq!(observe(&mut trim, 75.0, 500.0, 1.25, 200.0), 250.0);
}

#[test]
fn fall_that_follows_no_cut_raises_the_cap_for_one_step_only() {
    let mut trim = after_first_cut();
    observe(&mut trim, 3.0, 25.0, 0.125, 200.0);
    assert_eq!(observe(&mut trim, 4.0, 125.0, 0.3125, 200.0), 125.0);
    assert_eq!(observe(&mut trim, 5.0, 125.0, 1.0, 200.0), 800.0);
    assert_eq!(observe(&mut trim, 7.9, 400.0, 1.0, 200.0), 200.0);
}

#[test]
fn postponed_step_forgets_its_successes_but_still_waits_for_a_cut_to_show() {
    let mut trim = Trim::starting_at(0.0);
    observe(&mut trim, 1.0, 200.0, 0.5, 199.0);
    trim.postpone(1.0);
    assert!(observe(&mut trim, 2.0, 200.0, 0.5, 199.0).is_infinite());

    let mut trim = after_first_cut();
    trim.postpone(1.0);
    assert_eq!(observe(&mut trim, 1.75, 100.0, 1.0, 200.0), 100.0);
}

#[test]
fn windows_are_ignored_until_a_raised_cap_has_had_time_to_show() {
    for (closed, expected) in [(3.75, 500.0), (3.76, 1600.0)] {
        let mut trim = after_first_cut();
        assert_eq!(observe(&mut trim, 3.0, 100.0, 0.5, 200.0), 500.0);
        assert_eq!(observe(&mut trim, closed, 100.0, 2.0, 200.0), expected);
    }
}

#[test]
fn latency_above_a_second_is_believed_for_as_many_round_trips() {
    for (closed, expected) in [(12.9, 2000.0), (13.0, 1000.0)] {
        let mut trim = after_first_cut();
        assert_eq!(observe(&mut trim, 3.0, 100.0, 2.0, 200.0), 2000.0);
        assert_eq!(observe(&mut trim, closed, 2000.0, 5.0, 200.0), expected);
    }
}
