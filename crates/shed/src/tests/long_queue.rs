use super::{congestion, ms};
use crate::detector::Congestion;
use crate::long_queue::{LongQueue, Progress};

fn progress(successes: f64, millis: f64) -> Progress {
    Progress { successes, time: ms(millis) }
}

/// A queue that has had these windows, of which only the first was evidence.
fn after(windows: &[(f64, f64)]) -> LongQueue {
    let mut queue = LongQueue::default();
    for (index, &(successes, millis)) in windows.iter().enumerate() {
        queue.add_window(progress(successes, millis), congestion(), index == 0);
    }
    queue
}

/// The fewest requests in flight that make the queue long.
fn long_from(queue: &LongQueue, open: Progress) -> Option<usize> {
    (0..10_000).find(|&in_flight| queue.check(in_flight, open).is_some())
}

#[test]
fn slow_windows_without_evidence_are_never_a_long_queue() {
    let mut queue = LongQueue::default();
    queue.add_window(progress(10.0, 100.0), congestion(), false);
    assert_eq!(long_from(&queue, Progress::default()), None);
}

#[test]
fn a_queue_is_long_at_four_fifths_of_the_time_and_sooner_once_it_has_lasted() {
    // 100 requests are served in the time allowed. 90 - √90 is 80.5, and 79 - √79 is 70.1.
    assert_eq!(long_from(&after(&[(100.0, 1000.0); 2]), Progress::default()), Some(90));
    assert_eq!(long_from(&after(&[(100.1, 1001.0); 2]), Progress::default()), Some(79));
}

#[test]
fn the_rate_is_the_last_windows_or_the_recent_average_if_that_is_higher() {
    let open = Progress::default();
    assert_eq!(long_from(&after(&[(1.0, 100.0), (10.0, 100.0)]), open), Some(90));
    // (2/3 * 24 + 4) successes in (2/3 * 150 + 100) ms.
    assert_eq!(long_from(&after(&[(24.0, 150.0), (4.0, 100.0)]), open), Some(90));
}

#[test]
fn a_collapse_of_throughput_counts_before_its_window_closes_but_a_pause_in_traffic_does_not() {
    let queue = after(&[(50.0, 50.0)]);
    assert_eq!(long_from(&queue, progress(5.0, 500.0)), Some(90));
    assert_eq!(long_from(&queue, progress(55.0, 1000.0)), Some(90));
    assert_eq!(long_from(&queue, progress(55.0, 1001.0)), None);
}

#[test]
fn a_queue_of_one_second_is_long_while_that_is_less_than_a_third_of_the_time_allowed() {
    let mut queue = LongQueue::default();
    let patient = Congestion { time_allowed: ms(9000.0), ..congestion() };
    queue.add_window(progress(10.0, 100.0), patient, true);
    let waits = [110, 111, 317, 318, 747, 748].map(|in_flight| {
        queue.check(in_flight, Progress::default()).map(|it| (it.expected_wait / ms(1.0)).round())
    });
    assert_eq!(waits, [None, Some(1000.0), Some(1000.0), None, None, Some(7200.0)]);
}

#[test]
fn a_long_queue_says_whether_it_has_lasted() {
    for (window, is_lasting) in [(1000.0, false), (1001.0, true)] {
        let found = after(&[(100.0, window); 2]).check(500, Progress::default());
        assert_eq!(found.unwrap().is_lasting, is_lasting);
    }
}
