//! 300 calls a second that take about 20 ms, with a fault for 30 s of a 50 s run.

use std::ops::Range;

use http::StatusCode;
use rand::RngExt;
use stormbreak_workloads::replicas::{Cluster, ERROR, REFUSED, Run, Visit};
use stormbreak_workloads::server::Workers;
use stormbreak_workloads::{Arrivals, Reply, Rng, exponential};

use super::{Servers, at_least, at_most, runs};

const FAULT: Range<f64> = 10.0..40.0;
const RATE: f64 = 300.0;

fn work(rng: &mut Rng) -> f64 {
    0.015 + exponential(rng, 0.005)
}

/// `fault` gives the answer of a replica that is not healthy.
fn cluster(
    replicas: usize,
    fault: impl Fn(Visit) -> Option<Reply> + Clone + Send + 'static,
) -> Cluster<impl Servers> {
    Cluster::new(replicas, Arrivals::poisson(RATE, 50.0), move |visit: Visit, rng: &mut Rng| {
        fault(visit).filter(|_| FAULT.contains(&visit.at)).unwrap_or(Reply::ok(work(rng)))
    })
}

fn one_of_three(reply: Reply) -> Cluster<impl Servers> {
    cluster(3, move |visit| (visit.replica == 0).then_some(reply))
}

/// Also checks that the first of three replicas has its share again 7 s after the fault.
#[track_caller]
fn check(what: &str, cluster: &Cluster<impl Servers>, success: f64) -> [Run; 5] {
    let runs = runs(cluster);
    at_least(what, runs.iter().map(Run::success), success);
    let shares = runs.iter().map(|run| run.share_of(0, FAULT.end + 7.0..FAULT.end + 9.0));
    at_least(&format!("{what}, share afterwards"), shares, 0.25);
    runs
}

#[test]
fn no_write_is_lost_to_a_replica_that_refuses_connections() {
    check("refused", &Cluster { writes: true, ..one_of_three(REFUSED) }, 1.0);
}

#[test]
fn reads_avoid_a_replica_that_answers_503() {
    check("503, reads", &one_of_three(Reply::UNAVAILABLE), 0.9999);
}

#[test]
fn writes_avoid_a_replica_that_answers_500_or_503() {
    check("500, writes", &Cluster { writes: true, ..one_of_three(ERROR) }, 0.998);
    check("503, writes", &Cluster { writes: true, ..one_of_three(Reply::UNAVAILABLE) }, 0.998);
}

#[test]
fn a_hung_replica_is_found_without_an_attempt_timeout() {
    check("hung", &Cluster { deadline: 2.0, ..one_of_three(Reply::HANG) }, 0.998);
}

#[test]
fn fifty_clients_each_find_a_failing_replica() {
    check("500, 50 clients", &Cluster { clients: 50, ..one_of_three(ERROR) }, 0.96);
}

#[test]
fn a_replica_that_fails_half_of_its_requests_is_avoided() {
    let half = cluster(3, |visit| (visit.replica == 0 && visit.luck < 0.5).then_some(ERROR));
    check("500 to half", &half, 0.995);
}

#[test]
fn a_slow_replica_stays_out_of_the_p99() {
    let healthy = cluster(3, |_| None).round_robin(0).p99();
    let runs = check("slow", &one_of_three(Reply::ok(0.4)), 1.0);
    at_most("slow, p99 over the healthy one", runs.iter().map(|run| run.p99() / healthy), 1.5);
}

#[test]
fn reads_find_the_three_good_replicas_of_ten() {
    let most = cluster(10, |visit| (visit.replica < 7).then_some(Reply::UNAVAILABLE));
    at_least("seven of ten", runs(&most).iter().map(Run::success), 0.999);
}

/// Replicas with these numbers of workers, at `load` of their total capacity.
fn queueing(workers: &[usize], load: f64, failing: f64) -> Cluster<impl Servers + use<>> {
    // The clock rounds each wait up to a millisecond, but the workers' own time is exact.
    let rate = load * workers.iter().sum::<usize>() as f64 / 0.02;
    let mut pools: Vec<_> = workers.iter().map(|&count| Workers::new(count)).collect();
    Cluster::new(
        workers.len(),
        Arrivals::poisson(rate, 30.0),
        move |visit: Visit, rng: &mut Rng| {
            let reply = pools[visit.replica].serve(visit.at, work(rng));
            if visit.luck < failing { Reply { after: reply.after, ..ERROR } } else { reply }
        },
    )
}

#[test]
fn a_small_replica_gets_no_more_than_it_can_serve() {
    let uneven = Cluster { deadline: 2.0, ..queueing(&[1, 4, 4, 4], 0.8, 0.0) };
    println!("uneven, round robin: {:.3}", uneven.round_robin(0).success());
    at_least("uneven", runs(&uneven).iter().map(Run::success), 0.999);
}

#[test]
fn random_failures_near_capacity_cost_no_successes_and_no_latency() {
    let busy = Cluster { writes: true, ..queueing(&[2; 5], 0.85, 0.05) };
    let pairs: Vec<_> = (0..5).map(|seed| (busy.protected(seed), busy.round_robin(seed))).collect();
    let over_round_robin =
        |figure: fn(&Run) -> f64| pairs.iter().map(move |(ours, bare)| figure(ours) / figure(bare));
    at_least("5% everywhere, successes over round robin", over_round_robin(Run::success), 0.99);
    at_most("5% everywhere, p99 over round robin", over_round_robin(Run::p99), 1.0);
}

#[test]
fn failures_everywhere_cause_no_refusals_and_no_storm() {
    for writes in [false, true] {
        let half = cluster(3, |visit| (visit.luck < 0.5).then_some(Reply::UNAVAILABLE));
        let half = Cluster { writes, arrivals: Arrivals::even(RATE, 50.0), ..half };
        let (runs, bare) = (runs(&half), |seed| half.round_robin(seed).success());
        let ratios = runs.iter().zip(0..).map(|(run, seed)| run.success() / bare(seed));
        at_least("half everywhere, successes over round robin", ratios, 0.99);
        let loads = runs.iter().map(|run| run.record.busiest_second() / RATE);
        at_most("half everywhere, load", loads, 1.15);
    }
}

#[test]
fn a_replica_that_is_slow_now_and_then_like_the_others_keeps_its_share() {
    let heavy_tail =
        |_: Visit, rng: &mut Rng| Reply::ok(if rng.random_bool(0.1) { 1.0 } else { 0.01 });
    let runs = runs(&Cluster::new(3, Arrivals::poisson(RATE, 10.0), heavy_tail));
    let shares = runs.iter().flat_map(|run| (0..3).map(|replica| run.share_of(replica, 0.0..10.0)));
    at_least("heavy tail, smallest share", shares, 0.25);
}

/// 100 writes a second for 20 s.
fn writes<S: Servers>(servers: S) -> Cluster<S> {
    Cluster { writes: true, ..Cluster::new(3, Arrivals::poisson(100.0, 20.0), servers) }
}

#[test]
fn a_replica_that_answers_404_quickly_gets_no_more_than_its_share() {
    let runs = runs(&writes(|visit: Visit, rng: &mut Rng| match visit.replica {
        0 => Reply { status: StatusCode::NOT_FOUND, after: 0.001 },
        _ => Reply::ok(work(rng)),
    }));
    at_most("quick 404, share", runs.iter().map(|run| run.share_of(0, 0.0..20.0)), 0.34);
}

#[test]
fn a_near_replica_that_dies_is_left_for_far_ones() {
    let runs = runs(&writes(|visit: Visit, _: &mut Rng| match visit.replica {
        0 if visit.at > 2.0 => ERROR,
        0 => Reply::ok(0.005),
        _ => Reply::ok(0.4),
    }));
    at_least("near one dies", runs.iter().map(Run::success), 0.98);
}

#[test]
fn the_quickest_replica_is_not_sent_far_more_than_its_quota() {
    let mut buckets = [(10.0f64, 0.0f64); 3];
    let runs = runs(&writes(move |visit: Visit, _: &mut Rng| {
        let (tokens, filled_at) = &mut buckets[visit.replica];
        (*tokens, *filled_at) = ((*tokens + 40.0 * (visit.at - *filled_at)).min(10.0), visit.at);
        if *tokens < 1.0 {
            return Reply { status: StatusCode::TOO_MANY_REQUESTS, after: 0.001 };
        }
        *tokens -= 1.0;
        Reply::ok([0.005, 0.05, 0.1][visit.replica])
    }));
    at_least("a quota for each", runs.iter().map(Run::success), 0.93);
}
