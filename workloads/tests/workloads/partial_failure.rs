//! While some calls still succeed, the caller gets at least the successes of a bare client.

use stormbreak_workloads::catalog::{LATENCY, broken_route, random_failures, shedding_server};
use stormbreak_workloads::server::{flaky, healthy, with_outage};
use stormbreak_workloads::{Arrivals, Reply, Workload};

/// Checks, for each of five seeds, our successes divided by a bare client's, and that retries stay
/// within a tenth of the calls plus the floor.
#[track_caller]
fn assert_ratio(name: &str, workload: Workload, at_least: f64) {
    let ratios = [1, 2, 3, 4, 5].map(|seed| {
        let ours = workload.protected(seed);
        let (calls, windows) = (ours.calls_in(..), ours.attempts.last().unwrap() / 10.0 + 1.0);
        let retries = ours.attempts_in(..) - calls;
        assert!(retries <= 0.1 * calls + 3.0 * windows, "{name}: {retries} retries");
        ours.successes_in(..) / workload.bare(seed).successes_in(..)
    });
    println!("{name}: {ratios:.3?}");
    assert!(ratios.iter().all(|&ratio| ratio >= at_least), "{name}: {ratios:.3?}");
}

#[test]
fn random_failures_cost_no_successes() {
    for (share, at_least) in [(0.3, 1.08), (0.6, 0.99), (0.8, 0.99), (0.98, 0.99)] {
        assert_ratio(&format!("{share} fail"), random_failures(share), at_least);
    }
}

#[test]
fn quiet_client_loses_nothing_to_chance_runs_of_failures() {
    for (rate, share) in [(5.0, 0.7), (5.0, 0.9), (1.0, 0.8)] {
        let workload =
            Workload::new(Arrivals::poisson(rate, 10_000.0 / rate), flaky(share, LATENCY));
        assert_ratio(&format!("{share} fail at {rate} a second"), workload, 0.97);
    }
}

#[test]
fn dead_route_does_not_take_the_healthy_routes_with_it() {
    for share in [0.75, 0.95] {
        let workload = broken_route(share, Reply::UNAVAILABLE);
        assert_ratio(&format!("dead route with {share} of the calls"), workload, 0.99);
    }
}

#[test]
fn hung_shards_do_not_take_the_healthy_shard_with_them() {
    assert_ratio(
        "two shards of three hang",
        broken_route(2.0 / 3.0, Reply::HANG).deadline(1.0),
        0.99,
    );
}

#[test]
fn slow_successes_beside_fast_failures_do_not_keep_the_breaker_open() {
    let server = with_outage(30.0..35.0, flaky(0.2, 2.0));
    assert_ratio("slow successes", Workload::new(Arrivals::poisson(1000.0, 120.0), server), 0.9);
}

#[test]
fn server_that_sheds_most_of_its_load_is_still_used_in_full() {
    assert_ratio("shedding server", shedding_server(), 0.97);
}

#[test]
fn batch_that_comes_after_an_outage_goes_through() {
    for (period, batches_lost) in [(60.0, 1.0), (5.0, 2.0), (2.0, 3.0), (1.0, 4.0)] {
        let outage = 1.9 * period..(1.5 + batches_lost) * period;
        let arrivals = Arrivals::batch(500, period).repeat(10);
        let workload = Workload::new(arrivals, with_outage(outage, healthy(0.1)));
        assert_ratio(&format!("outage in batches {period} s apart"), workload, 0.99);
    }
}

#[test]
fn batches_with_random_failures_cost_no_successes() {
    let workload = Workload::new(Arrivals::batch(500, 60.0).repeat(40), flaky(0.4, 0.1));
    assert_ratio("0.4 of each batch fails", workload, 0.99);
}
