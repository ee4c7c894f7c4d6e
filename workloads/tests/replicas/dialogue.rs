//! Seven scenarios from the simulations of Palantir's Dialogue, by its names for them.
//!
//! Dialogue retries a 503 and not a 500, as we do for a read. It has no deadline, so ours is long.

use stormbreak_workloads::replicas::{Cluster, ERROR, Run, Visit};
use stormbreak_workloads::{Arrivals, Reply, Rng};

use super::{Servers, at_least, at_most, runs};

fn scenario(
    replicas: usize,
    rate: f64,
    seconds: f64,
    reply: impl Fn(Visit) -> Reply + Clone + Send + 'static,
) -> Cluster<impl Servers> {
    let servers = move |visit: Visit, _: &mut Rng| reply(visit);
    let cluster = Cluster::new(replicas, Arrivals::even(rate, seconds), servers);
    Cluster { clients: 10, deadline: 30.0, ..cluster }
}

/// A latency that grows with the requests in flight, this one included, and jumps past 60 of them.
fn linear(best: f64, visit: Visit) -> f64 {
    let in_flight = visit.in_flight as f64 + 1.0;
    best * if in_flight <= 60.0 { 1.0 + in_flight / 60.0 } else { 5.0 }
}

fn is_bad(visit: Visit, from: f64, to: f64) -> bool {
    visit.replica == 1 && (from..to).contains(&visit.at)
}

#[track_caller]
fn check(name: &str, cluster: &Cluster<impl Servers>, success: f64, mean: Option<f64>) {
    let runs = runs(cluster);
    at_least(name, runs.iter().map(Run::success), success);
    if let Some(mean) = mean {
        at_most(&format!("{name}, mean"), runs.iter().map(Run::mean), mean);
    }
}

#[test]
fn simplest_possible_case() {
    let cluster = scenario(3, 11.0, 1200.0, |visit| Reply::ok([0.6, 0.8, 1.0][visit.replica]));
    check("simplest_possible_case", &cluster, 1.0, Some(0.795));
}

#[test]
fn slow_503s_then_revert() {
    let cluster = scenario(2, 200.0, 15.0, |visit| match is_bad(visit, 3.0, 10.0) {
        true => Reply { after: linear(1.0, visit), ..Reply::UNAVAILABLE },
        false => Reply::ok(linear(0.06, visit)),
    });
    check("slow_503s_then_revert", &cluster, 1.0, Some(0.095));
}

#[test]
fn fast_503s_then_revert() {
    let cluster = scenario(2, 500.0, 90.0, |visit| match is_bad(visit, 3.0, 60.0) {
        true => Reply::UNAVAILABLE,
        false => Reply::ok(0.12),
    });
    check("fast_503s_then_revert", &cluster, 1.0, Some(0.122));
}

#[test]
fn short_outage_on_one_node() {
    let reply = |visit| if is_bad(visit, 30.0, 50.0) { ERROR } else { Reply::ok(2.0) };
    let cluster = Cluster { clients: 1, ..scenario(2, 20.0, 80.0, reply) };
    check("short_outage_on_one_node", &cluster, 0.994, Some(2.002));
}

#[test]
fn drastic_slowdown() {
    let reply =
        |visit| Reply::ok(linear(if is_bad(visit, 3.0, 10.0) { 10.0 } else { 0.06 }, visit));
    let cluster = Cluster { deadline: 60.0, ..scenario(2, 200.0, 20.0, reply) };
    check("drastic_slowdown", &cluster, 1.0, Some(0.126));
}

#[test]
fn black_hole() {
    let reply =
        |visit| if is_bad(visit, 3.0, f64::INFINITY) { Reply::HANG } else { Reply::ok(0.6) };
    check("black_hole", &scenario(2, 200.0, 10.0, reply), 0.95, None);
}

#[test]
fn one_endpoint_dies_on_each_server() {
    let reply = |visit: Visit| match visit.at >= 3.0 && visit.route == visit.replica {
        true => Reply { after: 0.6, ..ERROR },
        false => Reply::ok(0.6),
    };
    let cluster = Cluster { routes: 2, ..scenario(2, 250.0, 10.0, reply) };
    check("one_endpoint_dies_on_each_server", &cluster, 0.9, None);
}
