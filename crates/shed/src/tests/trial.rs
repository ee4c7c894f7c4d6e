use super::{at, congestion, ms};
use crate::detector::Congestion;
use crate::trial::{Ended, Finding, Trial};

pub(super) fn end(succeeded: bool, in_flight: usize, queued: usize) -> Ended {
    Ended { succeeded, in_flight, queued }
}

/// A trial of 90 requests that are expected to take 800 ms. They end one every 10 ms, and the last `timeouts`
/// of the first 60 time out. So the limit of 30 is reached at 600 ms.
fn drained(timeouts: usize) -> Trial {
    let mut trial = Trial::new(at(0), 90, congestion());
    for ended in 1..=60 {
        let succeeded = ended <= 60 - timeouts;
        assert_eq!(trial.observe(at(10 * ended as u64), end(succeeded, 90 - ended, 0)), None);
    }
    trial
}

#[test]
fn the_limit_is_a_third_of_what_was_in_flight_and_never_zero() {
    assert_eq!(
        [0, 1, 4, 90].map(|count| Trial::new(
            at(0),
            count,
            Congestion { expected_wait: 0.0, ..congestion() }
        )
        .limit()),
        [1, 1, 2, 30]
    );
}

#[test]
fn two_and_a_half_turnovers_of_successes_show_a_queue_and_its_throughput() {
    let mut trial = drained(0);
    assert_eq!(trial.observe(at(700), end(false, 29, 0)), None);
    assert_eq!((0..74).find_map(|_| trial.observe(at(700), end(true, 29, 0))), None);
    let throughput = 75.0 / ms(750.0);
    assert_eq!(trial.observe(at(1350), end(true, 29, 0)), Some(Finding::Queue { throughput }));
}

#[test]
fn a_small_limit_needs_twenty_four_successes() {
    let mut trial = Trial::new(at(0), 3, Congestion { expected_wait: 0.0, ..congestion() });
    assert_eq!(
        [2, 1].map(|in_flight| trial.observe(at(10), end(true, in_flight, 0))),
        [None, None]
    );
    assert_eq!((1..).find(|_| trial.observe(at(20), end(true, 0, 0)).is_some()), Some(24));
}

#[test]
fn a_trial_fails_once_throughput_cannot_reach_55_percent_of_what_it_was() {
    // At 55 a second, 75 successes take 1,364 ms. Each timeout adds the time of one more.
    for (timeouts, fails_at) in [(0, 1964), (12, 2182)] {
        let trial = drained(timeouts);
        assert_eq!((0..).find(|&now| at(now) >= trial.fails_at()), Some(fails_at));
    }
}

#[test]
fn a_trial_fails_if_no_request_ends_for_a_second_or_one_latency_before_it_has_drained() {
    for (latency, fails_at) in [(100.0, 1300), (4000.0, 4300)] {
        let mut trial = Trial::new(at(0), 90, Congestion { latency: ms(latency), ..congestion() });
        trial.observe(at(300), end(true, 89, 0));
        assert_eq!(trial.fails_at(), at(fails_at));
    }
}

#[test]
fn a_trial_ends_early_if_the_requests_in_flight_need_much_less_time_than_expected() {
    for (first_third_took, queued, expected) in
        [(166, 30, Some(Finding::NoQueue)), (166, 31, None), (167, 0, None)]
    {
        let mut trial = Trial::new(at(0), 90, congestion());
        assert_eq!((1..30).find_map(|ended| trial.observe(at(1), end(true, 90 - ended, 0))), None);
        assert_eq!(trial.observe(at(first_third_took), end(true, 60, queued)), expected);
    }
}

#[test]
fn timeouts_count_toward_the_first_third_but_not_toward_its_throughput() {
    let mut trial = Trial::new(at(0), 90, congestion());
    assert_eq!((1..30).find_map(|ended| trial.observe(at(1), end(ended > 9, 90 - ended, 0))), None);
    assert_eq!(trial.observe(at(116), end(true, 60, 0)), Some(Finding::NoQueue));
}
