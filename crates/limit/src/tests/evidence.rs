use super::{TIME_LIMIT, success, timeout, window};
use crate::machine::growth::Growth;
use crate::machine::timeouts::Timeouts;
use crate::machine::window::{Summary, Totals, Window};

/// Three windows that each multiply the attempts in flight and the latency by these factors.
fn after_three_steps(in_flight: f64, latency: f64, share_below_mark: f64) -> Growth {
    let mut growth = Growth::default();
    for step in 0..3 {
        let window = window(0.0, 100.0 * in_flight.powi(step), 0.1 * latency.powi(step));
        assert_eq!(growth.observe(Summary { share_below_mark, ..window }), None);
    }
    growth
}

fn is_queue(in_flight: f64, latency: f64, share_below_mark: f64) -> bool {
    let fourth = window(0.0, 100.0 * in_flight.powi(3), 0.1 * latency.powi(3));
    let mut growth = after_three_steps(in_flight, latency, share_below_mark);
    growth.observe(Summary { share_below_mark, ..fourth }).is_some()
}

#[test]
fn three_rises_of_both_latency_and_attempts_in_flight_are_a_queue() {
    assert!(is_queue(1.11, 1.16, 0.25));
    assert!(!is_queue(1.11, 1.14, 0.25), "latency rises too little");
    assert!(!is_queue(1.09, 1.16, 0.25), "the attempts in flight rise too little");
    assert!(!is_queue(1.11, 1.16, 0.26), "too many attempts are still fast");
}

#[test]
fn latency_that_outruns_the_attempts_in_flight_is_not_a_queue() {
    assert!(is_queue(1.2, 2.39, 0.0));
    assert!(!is_queue(1.2, 2.41, 0.0));
}

#[test]
fn steady_window_keeps_the_rises_and_any_other_starts_again() {
    for (latency, is_kept) in [(0.79, false), (0.81, true), (1.49, true), (1.51, false)] {
        let mut growth = after_three_steps(2.0, 2.0, 0.0);
        growth.observe(window(0.0, 400.0, 0.4 * latency));
        assert_eq!(growth.observe(window(0.0, 1000.0, 1.0)).is_some(), is_kept, "{latency}");
    }
}

#[test]
fn throughput_is_the_highest_of_its_estimates() {
    let throughput = |window| after_three_steps(2.0, 2.0, 0.0).observe(window);
    assert_eq!(throughput(window(0.0, 1200.0, 1.0)), Some(1200.0));
    assert_eq!(throughput(window(0.0, 800.0, 1.0)), Some(1000.0), "the window before");
    let counted = Summary { successes: 3000.0, length: 2.0, ..window(0.0, 800.0, 1.0) };
    assert_eq!(throughput(counted), Some(1500.0));
}

fn run_of(timeouts: &mut Timeouts, length: u32, span: f64) {
    (0..length).for_each(|n| timeouts.add(&timeout(span * f64::from(n) / f64::from(length - 1))));
}

#[test]
fn run_of_timeouts_needs_ten_of_them_sent_over_an_eighth_of_the_time_limit() {
    for (length, span, counts) in [(10, 0.25, true), (9, 0.25, false), (1000, 0.24, false)] {
        let mut timeouts = Timeouts::default();
        run_of(&mut timeouts, length, span);
        assert_eq!(timeouts.has_reached(0.0, TIME_LIMIT), counts, "{length} over {span}");
    }
}

#[test]
fn two_hundred_timeouts_always_count() {
    for (length, counts) in [(199, false), (200, true)] {
        let mut timeouts = Timeouts::default();
        run_of(&mut timeouts, length, 1.0);
        assert_eq!(timeouts.has_reached(1000.0, TIME_LIMIT), counts);
    }
}

#[test]
fn timeouts_between_successes_raise_the_length_that_is_unlikely() {
    // One outage counts for no more than the length that was unlikely before it.
    for (length, unlikely) in [(4, 15.0), (500, 22.5)] {
        let mut timeouts = Timeouts::default();
        run_of(&mut timeouts, length, 1.0);
        timeouts.end_run();
        assert_eq!(timeouts.unlikely_run(), unlikely);
        assert!(!timeouts.has_reached(0.0, TIME_LIMIT));
    }
}

#[test]
fn window_lasts_one_round_trip_at_most_and_reports_its_means() {
    let mut window = Window::new(10.0, Totals { in_flight: 0, successes: 5, rejections: 7 });
    window.add(&success(9.0, 20.0, 1.0), 1.5);
    window.add(&timeout(9.0), 1.5);
    assert!(window.is_complete(11.5, 2.0, 9.0) && window.is_complete(10.5, 2.0, 0.5));
    assert!(!window.is_complete(11.4, 2.0, 9.0) && !window.is_complete(11.5, 3.0, 9.0));

    let it = window.close(12.0, Totals { in_flight: 0, successes: 8, rejections: 7 });
    assert_eq!((it.in_flight, it.most_in_flight, it.latency), (60.0, 100.0, 1.5));
    assert_eq!((it.timeout_share, it.share_below_mark), (0.5, 0.5));
    assert_eq!((it.length, it.successes, it.had_rejections), (2.0, 3.0, false));
}

#[test]
fn mark_is_the_latency_of_the_last_rise() {
    assert_eq!(after_three_steps(2.0, 2.0, 0.0).mark(), 0.4);
}

#[test]
fn span_of_a_run_is_measured_from_its_own_start_and_short_runs_lower_the_usual_length() {
    let mut timeouts = Timeouts::default();
    (0..10).for_each(|_| timeouts.add(&timeout(100.0)));
    assert!(!timeouts.has_reached(0.0, TIME_LIMIT));
    timeouts.end_run();
    timeouts.end_run();
    assert_eq!(timeouts.unlikely_run(), 10.0 * (1.0 + 1.25 * 0.875));
}

#[test]
fn window_has_had_rejections_if_their_total_has_grown() {
    let mut window = Window::new(0.0, Totals { rejections: 7, ..Totals::default() });
    window.add(&success(0.0, 1.0, 1.0), 0.0);
    assert!(window.close(1.0, Totals { rejections: 8, ..Totals::default() }).had_rejections);
}
