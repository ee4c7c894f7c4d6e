use super::{at, congestion, ms};
use crate::detector::Congestion;
use crate::limit::{Limit, Verdict};
use crate::measurement::{Measurement, Sample};

fn success(started: u64, latency: f64) -> Sample {
    Sample { started: at(started), latency: ms(latency), usual: Some(ms(20.0)), backlog: true }
}

fn timeout(started: u64) -> Sample {
    Sample { usual: None, ..success(started, 1000.0) }
}

fn failures(stalled: bool) -> Congestion {
    Congestion { many_failed: true, many_timed_out: stalled, stalled, ..congestion() }
}

/// Drives a limit one measurement at a time.
struct Driver {
    limit: Limit,
    now: u64,
    backlog: bool,
}

impl Driver {
    fn new(value: usize, stalled: bool) -> Self {
        Self {
            limit: Limit::after_failures(at(0), value, failures(stalled)),
            now: 0,
            backlog: true,
        }
    }

    /// A limit that has settled on a server with 10 workers and 20 ms of work, at 500 ms.
    fn settled() -> Self {
        let mut driver = Self::new(80, false);
        let limits = [160.0, 80.0, 40.0, 20.0, 20.0].map(|latency| driver.measure(latency));
        assert_eq!(limits, [40, 20, 10, 5, 13].map(Ok));
        driver
    }

    /// Completes a measurement in 100 ms, and returns the next limit.
    fn measure(&mut self, latency: f64) -> Result<usize, Verdict> {
        let sample = Sample { backlog: self.backlog, ..success(self.now, latency) };
        for _ in 0..2 * self.limit.value() + 12 {
            assert_eq!(self.limit.observe(at(self.now), sample, true), Verdict::Keep);
        }
        self.now += 100;
        match self.limit.observe(at(self.now), sample, true) {
            Verdict::Keep => Ok(self.limit.value()),
            verdict => Err(verdict),
        }
    }

    /// The same with latencies that are `spread` times `mean` either side of it.
    fn measure_spread(&mut self, mean: f64, spread: f64) -> usize {
        for n in 0..self.limit.value() + 400 {
            let sample = success(self.now, mean * [1.0 - spread, 1.0 + spread][n % 2]);
            self.limit.observe(at(self.now), sample, true);
        }
        self.now += 100;
        self.limit.observe(at(self.now), success(self.now, mean), true);
        self.limit.value()
    }

    fn time_out(&mut self, count: usize) -> usize {
        for _ in 0..count {
            self.limit.observe(at(self.now), timeout(self.now), true);
        }
        self.limit.value()
    }
}

#[test]
fn the_search_ends_a_little_above_the_number_of_workers() {
    let limit = Driver::settled().limit;
    assert!(limit.is_proven());
    assert_eq!((limit.throughput() * ms(1000.0)).round(), 500.0);
}

#[test]
fn a_search_keeps_its_limit_once_latency_is_near_a_baseline_that_was_learned_in_calm() {
    for (knows_baseline, latency, expected) in
        [(true, 40.0, 21), (true, 40.1, 10), (false, 40.0, 10)]
    {
        let limit =
            Limit::after_failures(at(0), 40, Congestion { knows_baseline, ..failures(false) });
        let mut driver = Driver { limit, now: 0, backlog: true };
        assert_eq!([80.0, latency].map(|latency| driver.measure(latency)), [20, expected].map(Ok));
    }
}

#[test]
fn a_search_of_widely_spread_latencies_ends_when_throughput_falls_by_a_fifth() {
    for (spread, mean, expected) in [(0.6, 62.0, 10), (0.6, 63.0, 34), (0.4, 63.0, 10)] {
        let mut driver = Driver::new(40, false);
        assert_eq!(driver.measure(100.0), Ok(20));
        assert_eq!(driver.measure_spread(mean, spread), expected, "{spread} {mean}");
    }
}

#[test]
fn a_search_that_demand_does_not_fill_waits_and_lifts_the_limit_once_latency_is_low() {
    let mut driver = Driver::new(80, false);
    assert_eq!(driver.measure(160.0), Ok(40));
    driver.backlog = false;
    assert_eq!(
        [40.1, 40.0].map(|latency| driver.measure(latency)),
        [Ok(40), Err(Verdict::NotNeeded)]
    );
}

#[test]
fn a_trial_that_shows_a_queue_keeps_its_limit_until_shedding_and_then_starts_the_search() {
    for (latency, expected) in [(239.0, 7), (241.0, 30)] {
        let mut limit = Limit::on_trial(at(0), 90, congestion());
        assert_eq!((limit.value(), limit.latency().round()), (30, ms(300.0)));
        for ended in 1..=135 {
            assert!(limit.is_on_trial() && !limit.is_proven());
            let in_flight = 90usize.saturating_sub(ended).max(29);
            assert_eq!(
                limit.observe_trial(at(10 * ended as u64), super::trial::end(true, in_flight, 0)),
                Verdict::Keep
            );
        }
        let mut driver = Driver { limit, now: 1350, backlog: true };
        assert_eq!((driver.measure(300.0), driver.limit.is_proven()), (Ok(30), true));
        driver.limit.shedding = true;
        assert_eq!(driver.measure(latency), Ok(expected));
    }
}

#[test]
fn there_is_no_new_search_while_nothing_is_shed() {
    let mut driver = Driver::settled();
    driver.now = 9000;
    assert_eq!(driver.measure(26.0), Ok(13));
    driver.limit.shedding = true;
    assert_eq!([26.0, 12.0].map(|latency| driver.measure(latency)), [6, 3].map(Ok));
}

#[test]
fn the_search_stops_at_one() {
    let mut driver = Driver::new(4, false);
    assert_eq!([160.0, 80.0, 40.0].map(|latency| driver.measure(latency)), [2, 1, 2].map(Ok));
}

#[test]
fn halving_helps_only_if_latency_falls_by_a_fifth() {
    for (latency, expected) in [(79.0, Ok(20)), (80.0, Err(Verdict::DoesNotHelp))] {
        let mut driver = Driver::new(80, false);
        driver.now = 1800;
        assert_eq!((driver.measure(100.0), driver.measure(latency)), (Ok(40), expected));
    }
}

#[test]
fn a_first_halving_that_does_not_help_is_repeated_once_if_it_was_short_or_routes_were_added() {
    for start in [1799, 9000] {
        let mut driver = Driver::new(80, false);
        driver.now = start;
        if start == 9000 {
            driver.limit.routes_added(at(start));
        }
        let results = [100.0; 4].map(|latency| driver.measure(latency));
        assert_eq!(results, [Ok(40), Ok(40), Ok(20), Err(Verdict::DoesNotHelp)]);
    }
}

#[test]
fn the_limit_doubles_after_two_readings_with_no_queue() {
    for (latency, expected) in [(21.3, [16, 32, 64]), (21.4, [14, 15, 16])] {
        let mut driver = Driver::settled();
        assert_eq!([latency; 3].map(|latency| driver.measure(latency)), expected.map(Ok));
    }
}

#[test]
fn a_limit_that_demand_does_not_fill_is_left_alone() {
    let mut driver = Driver::settled();
    driver.backlog = false;
    assert_eq!([20.0, 20.0, 500.0].map(|latency| driver.measure(latency)), [13; 3].map(Ok));
}

#[test]
fn a_large_fall_in_throughput_starts_a_new_search() {
    for (second, expected) in [(55.0, 9), (65.0, 5)] {
        let mut driver = Driver::settled();
        assert_eq!([104.0, second].map(|latency| driver.measure(latency)), [10, expected].map(Ok));
    }
}

#[test]
fn the_search_is_repeated_after_thirty_times_its_last_step() {
    let mut driver = Driver::settled();
    (driver.now, driver.limit.shedding) = (3399, true);
    assert_eq!([26.0, 26.0, 20.0].map(|latency| driver.measure(latency)), [13, 6, 13].map(Ok));
}

#[test]
fn a_run_of_timeouts_cuts_the_limit_to_a_quarter_but_not_below_one() {
    let mut driver = Driver::new(100, false);
    assert_eq!([31, 1, 24, 1, 6, 4].map(|count| driver.time_out(count)), [100, 25, 25, 6, 1, 1]);
    assert_eq!([3, 1].map(|count| Driver::new(3, false).time_out(count + 2)), [1, 3]);
}

#[test]
fn a_cut_after_timeouts_has_helped_if_requests_then_take_much_less_time() {
    for (latency, expected) in [(599.0, true), (600.0, false)] {
        let mut driver = Driver::new(100, false);
        driver.time_out(32);
        assert_eq!((driver.measure(latency), driver.limit.is_proven()), (Ok(12), expected));
    }
}

#[test]
fn a_success_offsets_three_timeouts() {
    let mut driver = Driver::new(100, false);
    driver.time_out(31);
    driver.limit.observe(at(0), success(0, 900.0), true);
    assert_eq!([3, 1].map(|count| driver.time_out(count)), [100, 25]);
}

#[test]
fn an_outage_is_probed_ten_times_a_second_and_ends_with_a_fast_success() {
    let mut limit = Driver::new(8, true).limit;
    assert_eq!([0, 99, 100].map(|now| limit.take_probe(at(now))), [true, false, true]);
    assert_eq!(limit.observe(at(300), timeout(0), false), Verdict::Keep);
    assert_eq!(limit.observe(at(300), success(0, 300.0), true), Verdict::Keep);
    assert_eq!(limit.observe(at(300), success(280, 20.0), false), Verdict::NotNeeded);
    assert!(!Driver::new(8, false).limit.take_probe(at(999)));

    let mut slow = Limit::after_failures(
        at(0),
        8,
        Congestion { last_success_latency: ms(300.0), ..failures(true) },
    );
    assert_eq!([0, 599, 600].map(|now| slow.take_probe(at(now))), [true, false, true]);
}

/// The number of samples, one every `gap` milliseconds, that a measurement takes.
fn samples_needed(mut measurement: Measurement, gap: u64, latency: impl Fn(u64) -> f64) -> u64 {
    (1..).find(|&n| measurement.add(at(n * gap), success(0, latency(n))).is_some()).unwrap()
}

#[test]
fn a_measurement_skips_one_turnover_and_then_runs_until_it_is_precise() {
    let new = |limit, min_spread| Measurement::new(at(0), limit, 0.08, min_spread);
    let even = |_| 20.0;
    assert_eq!(samples_needed(new(5, 0.0), 10, even), 5 + 12);
    assert_eq!(samples_needed(new(5, 0.0), 1, even), 5 + 50);
    assert_eq!(samples_needed(new(70, 0.0), 1, even), 70 + 70);
    assert_eq!(samples_needed(new(70, 0.0), 10, even), 70 + 25);
    // A spread of one half needs (0.5 / 0.08)² samples.
    assert_eq!(samples_needed(new(4, 0.5), 10, even), 4 + 40);
    assert_eq!(samples_needed(new(4, 0.0), 10, |n| [10.0, 30.0][n as usize % 2]), 4 + 39);
    assert_eq!(samples_needed(new(4, 9.0), 10, even), 4 + 100);
}

#[test]
fn a_measurement_ignores_the_previous_limit_and_charges_timeouts_to_the_successes() {
    let mut measurement = Measurement::new(at(100), 1, 9.0, 0.0);
    for sample in [success(99, 900.0), timeout(99), timeout(100)] {
        assert!(measurement.add(at(100), sample).is_none());
    }
    assert_eq!(measurement.excess_timeouts(), 1);

    measurement.add(at(100), Sample { latency: ms(240.0), ..timeout(100) });
    let sample = |n| Sample { backlog: n < 6, ..success(100, 20.0) };
    let reading = (0..12).find_map(|n| measurement.add(at(200), sample(n))).unwrap();
    assert_eq!((reading.slowness, reading.latency, reading.backlog), (2.0, ms(40.0), false));
}

#[test]
fn a_search_keeps_its_limit_once_latencies_are_no_longer_evened_out_by_a_queue() {
    for (first, second, expected) in [(0.44, 0.66, 21), (0.46, 0.66, 10), (0.44, 0.64, 10)] {
        let mut driver = Driver::new(80, false);
        assert_eq!(driver.measure(400.0), Ok(40));
        assert_eq!(driver.measure_spread(200.0, first), 20);
        assert_eq!(driver.measure_spread(100.0, second), expected, "{first} {second}");
    }
}

#[test]
fn a_limit_knows_when_it_was_proven_and_whether_it_has_settled() {
    let mut driver = Driver::new(80, false);
    assert!(!driver.limit.is_on_trial() && !driver.limit.was_proven_at(at(9999)));
    assert_eq!([160.0, 80.0].map(|latency| driver.measure(latency)), [40, 20].map(Ok));
    assert_eq!([199, 200].map(|started| driver.limit.was_proven_at(at(started))), [false, true]);
    assert!(!driver.limit.has_settled() && Driver::settled().limit.has_settled());
}
