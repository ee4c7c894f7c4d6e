use super::{at, ms};
use crate::detector::Ending::{Failure, Neutral, Success, Timeout};
use crate::detector::{Congestion, Detector, Ending};

/// Feeds a detector one window at a time.
#[derive(Default)]
struct Feed {
    detector: Detector,
    now: u64,
}

impl Feed {
    /// A detector whose baseline is 20 ms.
    fn warm() -> Self {
        let mut feed = Self::default();
        feed.even(20.0);
        feed
    }

    /// The same, after latency has stepped to 100 ms.
    fn slow() -> Self {
        let mut feed = Self::warm();
        assert_eq!([feed.even(100.0), feed.even(100.0)], [None, None]);
        feed
    }

    /// Groups of (count, latency in milliseconds, ending). The last sample comes `length` later.
    fn window(&mut self, length: u64, groups: &[(usize, f64, Ending)]) -> Option<Congestion> {
        let mut samples: Vec<_> =
            groups.iter().flat_map(|&(count, latency, end)| vec![(latency, end); count]).collect();
        let (latency, end) = samples.pop().unwrap();
        for (latency, end) in samples {
            assert_eq!(self.detector.observe(at(self.now), ms(latency), end), None);
        }
        self.now += length;
        self.detector.observe(at(self.now), ms(latency), end)
    }

    fn even(&mut self, latency: f64) -> Option<Congestion> {
        self.window(50, &[(20, latency, Success)])
    }

    /// A window whose latencies are `spread` times `mean` either side of it.
    fn spread(&mut self, mean: f64, spread: f64) -> Option<Congestion> {
        let [low, high] = [1.0 - spread, 1.0 + spread].map(|factor| (10, mean * factor, Success));
        self.window(50, &[low, high])
    }
}

#[test]
fn a_window_needs_ten_samples_and_fifty_milliseconds() {
    for (samples, length, closes) in [(10, 50, true), (9, 50, false), (10, 49, false)] {
        let mut feed = Feed::default();
        feed.window(length, &[(5, 1.0, Neutral), (5, 1.0, Failure), (samples, 20.0, Success)]);
        assert_eq!(feed.detector.baseline(), closes.then_some(ms(20.0)));
    }
}

#[test]
fn slow_means_twice_the_baseline_plus_ten_milliseconds() {
    let detector = Feed::warm().detector;
    assert_eq!([50.0, 50.1].map(|latency| detector.is_slow(ms(latency))), [false, true]);
}

#[test]
fn a_timeout_counts_only_if_the_request_had_more_than_its_usual_time() {
    let detector = Feed::warm().detector;
    assert_eq!([30.0, 30.1].map(|had| detector.discount(ms(had), Timeout)), [Neutral, Timeout]);
    assert_eq!(detector.discount(0.0, Failure), Failure);
}

#[test]
fn the_baseline_falls_quickly_and_rises_slowly() {
    for (length, latency, expected) in [(50, 10.0, 19.0), (300, 120.0, 21.0), (9000, 50.0, 21.0)] {
        let mut feed = Feed::warm();
        feed.window(length, &[(10, latency, Success)]);
        assert!((feed.detector.baseline().unwrap() - ms(expected)).abs() < 1.0, "{latency}");
    }
}

#[test]
fn latency_that_goes_on_rising_by_half_is_congestion() {
    let mut feed = Feed::slow();
    assert_eq!([feed.even(122.0), feed.even(149.0)], [None, None]);
    let found = feed.even(150.0).unwrap();
    let expected = Congestion {
        latency: ms(150.0),
        last_success_latency: ms(150.0),
        concurrency: 60.0,
        time_allowed: 0.0,
        expected_wait: 0.0,
        is_lasting: false,
        knows_baseline: false,
        many_failed: false,
        many_timed_out: false,
        stalled: false,
    };
    assert_eq!(found, expected);
    assert_eq!(feed.even(160.0), None, "the next report needs a further rise");
}

#[test]
fn a_second_jump_is_a_step_unless_latency_was_already_rising() {
    for (before, congested) in
        [([100.0, 100.0], false), ([101.0, 104.0], false), ([103.0, 106.0], true)]
    {
        let mut feed = Feed::slow();
        assert_eq!(before.map(|latency| feed.even(latency)), [None, None]);
        assert_eq!(feed.even(200.0).is_some(), congested, "{before:?}");
    }
    let mut feed = Feed::slow();
    assert_eq!([feed.even(126.0), feed.even(155.0)], [None, None]);
}

#[test]
fn a_report_needs_sixteen_samples_and_three_requests_in_flight() {
    for (samples, length, congested) in [(16, 800, true), (15, 50, false), (16, 801, false)] {
        let mut feed = Feed::slow();
        feed.even(122.0);
        assert_eq!(feed.window(length, &[(samples, 150.0, Success)]).is_some(), congested);
    }
}

#[test]
fn a_slowdown_ends_unless_three_quarters_of_requests_are_slow() {
    for (fast, congested) in [(5, true), (6, false)] {
        let mut feed = Feed::slow();
        feed.window(50, &[(fast, 50.0, Success), (20 - fast, 140.0, Success)]);
        feed.even(130.0);
        assert_eq!(feed.even(150.0).is_some(), congested);
    }
}

#[test]
fn widely_spread_latencies_must_triple_while_throughput_stays_level() {
    for (spread, congested) in [(0.32, true), (0.34, false)] {
        let mut feed = Feed::slow();
        feed.even(122.0);
        assert_eq!(feed.spread(151.0, spread).is_some(), congested);
    }
    // The onset is 20 successes a window, at a mean of 110 ms.
    for (mean, each, congested) in [(331.0, 14, true), (329.0, 14, false), (331.0, 15, false)] {
        let mut feed = Feed::slow();
        feed.even(130.0);
        let groups = [(each, 0.5 * mean, Success), (each, 1.5 * mean, Success)];
        assert_eq!(feed.window(50, &groups).is_some(), congested, "{mean} {each}");
    }
}

#[test]
fn requests_that_pile_up_after_demand_has_risen_are_congestion() {
    // The baseline is 20 successes in 50 ms.
    for (calm, started, slow, length, congested) in [
        (3, 44, 10, 61, true),
        (2, 44, 10, 55, false),
        (3, 43, 10, 55, false),
        (3, 44, 9, 55, false),
        (3, 44, 10, 62, false),
    ] {
        let mut feed = Feed::warm();
        (0..calm).for_each(|_| _ = feed.even(20.0));
        feed.detector.observe(at(feed.now), 0.0, Neutral);
        (0..started).for_each(|_| feed.detector.start(0.0));
        let groups = [(1, 1.0, Failure), (slow, 99.0, Success), (20 - slow, 20.0, Success)];
        assert_eq!(feed.window(length, &groups).is_some(), congested, "{started} {slow} {length}");
    }
}

#[test]
fn steady_high_latency_is_congestion_once_enough_requests_fail() {
    for (failures, high, congested) in
        [(6, 100.0, true), (5, 100.0, false), (54, 300.0, true), (53, 300.0, false)]
    {
        let groups = [(failures, 1.0, Failure), (9, 60.0, Success), (9, high, Success)];
        assert_eq!(Feed::slow().window(50, &groups).is_some(), congested, "{failures}");
    }
}

#[test]
fn one_narrow_window_among_wide_ones_does_not_make_failures_congestion() {
    let mut feed = Feed::slow();
    feed.spread(100.0, 0.4);
    let reports = [(); 2].map(|()| feed.window(50, &[(9, 1.0, Failure), (18, 100.0, Success)]));
    assert_eq!(reports.map(|report| report.is_some()), [false, true]);
}

#[test]
fn a_report_says_whether_a_quarter_of_requests_timed_out() {
    for (timeouts, many) in [(5, true), (4, false)] {
        let groups = [(9, 1.0, Failure), (timeouts, 100.0, Timeout), (15, 100.0, Success)];
        assert_eq!(Feed::slow().window(50, &groups).unwrap().many_timed_out, many);
    }
}

#[test]
fn timeouts_beside_fast_successes_and_plain_errors_are_not_congestion() {
    let mut feed = Feed::warm();
    for _ in 0..5 {
        assert_eq!(feed.window(50, &[(90, 1000.0, Timeout), (1, 20.0, Success)]), None);
    }
    assert_eq!(feed.window(50, &[(90, 1000.0, Failure)]), None);
}

#[test]
fn nothing_but_timeouts_is_an_outage_if_the_last_success_was_much_faster() {
    for (timeout, stalled) in [(201.0, true), (200.0, false)] {
        let found = Feed::slow().window(50, &[(16, timeout, Timeout)]).unwrap();
        assert_eq!((found.many_timed_out, found.stalled), (true, stalled));
    }
}

#[test]
fn a_queue_is_remembered_until_it_drains_or_requests_are_quick_or_it_is_forgotten() {
    let ends: [fn(&mut Feed); 3] = [
        |feed| _ = feed.detector.long_queue(at(feed.now), 2),
        |feed| _ = feed.even(20.0),
        |feed| feed.detector.forget_queue(),
    ];
    for end in ends {
        let mut feed = Feed::slow();
        [3200.0, 0.0].into_iter().for_each(|allowed| feed.detector.start(ms(allowed)));
        feed.even(122.0);
        assert_eq!(feed.detector.long_queue(at(feed.now), 9000), None);
        assert!(feed.even(150.0).is_some() && feed.even(151.0).is_none());
        assert_eq!(feed.detector.long_queue(at(feed.now), 3), None);
        let found = feed.detector.long_queue(at(feed.now), 9000).unwrap();
        assert_eq!((found.latency, found.time_allowed), (ms(151.0), ms(3100.0)));
        end(&mut feed);
        assert_eq!(feed.detector.long_queue(at(feed.now), 9000), None);
    }
}

#[test]
fn timeouts_that_take_over_three_times_as_long_as_slow_successes_are_not_congestion() {
    for (timeout, congested) in [(300.0, true), (301.0, false)] {
        let groups = [(10, timeout, Timeout), (10, 100.0, Success)];
        assert_eq!(Feed::slow().window(50, &groups).is_some(), congested);
    }
}
