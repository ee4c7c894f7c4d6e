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

/// Replicas with these numbers of workers, at `load` of their total capacity. A share of their answers
/// is `failing`, `from` a time on.
fn queueing(
    workers: &[usize],
    load: f64,
    failing: f64,
    from: f64,
) -> Cluster<impl Servers + use<>> {
    // The clock rounds each wait up to a millisecond, but the workers' own time is exact.
    let rate = load * workers.iter().sum::<usize>() as f64 / 0.02;
    let mut pools: Vec<_> = workers.iter().map(|&count| Workers::new(count)).collect();
    Cluster::new(
        workers.len(),
        Arrivals::poisson(rate, 30.0),
        move |visit: Visit, rng: &mut Rng| {
            let reply = pools[visit.replica].serve(visit.at, work(rng));
            if visit.luck < failing && visit.at >= from {
                Reply { after: reply.after, ..ERROR }
            } else {
                reply
            }
        },
    )
}

#[test]
fn a_small_replica_gets_no_more_than_it_can_serve() {
    let uneven = Cluster { deadline: 2.0, ..queueing(&[1, 4, 4, 4], 0.8, 0.0, 0.0) };
    println!("uneven, round robin: {:.3}", uneven.round_robin(0).success());
    at_least("uneven", runs(&uneven).iter().map(Run::success), 0.999);
}

#[test]
fn random_failures_near_capacity_cost_no_successes_and_no_latency() {
    // Failures that begin later rest a few replicas before they are known to be everywhere.
    for (from, p99) in [(0.0, 1.0), (10.0, 1.15)] {
        let busy = Cluster { writes: true, ..queueing(&[2; 5], 0.85, 0.05, from) };
        let pairs: Vec<_> =
            (0..5).map(|seed| (busy.protected(seed), busy.round_robin(seed))).collect();
        let over_round_robin = |figure: fn(&Run) -> f64| {
            pairs.iter().map(move |(ours, bare)| figure(ours) / figure(bare))
        };
        let what = |figure| format!("5% everywhere from {from} s, {figure} over round robin");
        at_least(&what("successes"), over_round_robin(Run::success), 0.99);
        at_most(&what("p99"), over_round_robin(Run::p99), p99);
    }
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
fn replicas_with_a_quota_each_serve_as_much_as_in_round_robin() {
    for quotas in [[40.0; 3], [35.0; 3], [20.0, 60.0, 60.0], [1000.0, 10.0, 1000.0]] {
        let mut buckets = [(10.0f64, 0.0f64); 3];
        let cluster = writes(move |Visit { replica, at, .. }, _: &mut Rng| {
            let (tokens, filled_at) = &mut buckets[replica];
            (*tokens, *filled_at) = ((*tokens + quotas[replica] * (at - *filled_at)).min(10.0), at);
            if *tokens < 1.0 {
                return Reply { status: StatusCode::TOO_MANY_REQUESTS, after: 0.001 };
            }
            *tokens -= 1.0;
            Reply::ok([0.005, 0.05, 0.1][replica])
        });
        let ratio = |seed| cluster.protected(seed).success() / cluster.round_robin(seed).success();
        at_least(&format!("quotas of {quotas:?}, over round robin"), (0..5).map(ratio), 0.99);
    }
}

#[test]
fn a_slow_or_hung_replica_is_avoided_where_every_answer_is_a_redirect_or_a_404() {
    for (status, bad) in [(StatusCode::FOUND, 0.4), (StatusCode::NOT_FOUND, f64::INFINITY)] {
        let runs = runs(&writes(move |visit: Visit, rng: &mut Rng| Reply {
            status,
            after: if visit.replica == 0 && visit.at > 2.0 { bad } else { work(rng) },
        }));
        let attempts = |run: &Run| run.share_of(0, 2.0..20.0) * run.record.attempts_in(2.0..20.0);
        at_most(
            &format!("only {status}, attempts at the bad one"),
            runs.iter().map(attempts),
            12.0,
        );
    }
}

/// A write is the only way to find out here, and each trial that fails is a write lost.
#[test]
fn a_fault_of_any_length_costs_a_write_in_six_seconds_and_is_over_seven_after_its_end() {
    for (name, reply, to_notice) in [("500", ERROR, 1.0), ("hung", Reply::HANG, 2.0)] {
        for (length, deadline) in
            [(0.5, 2.0), (0.5, 10.0), (6.1, 2.0), (10.0, 2.0), (12.2, 10.0), (60.0, 2.0)]
        {
            let (fault, end) = (2.0..2.0 + length, 2.0 + length);
            let servers = move |visit: Visit, _: &mut Rng| match visit.replica {
                0 if fault.contains(&visit.at) => reply,
                _ => Reply::ok(0.035),
            };
            let cluster = Cluster::new(3, Arrivals::even(100.0, end + 12.0), servers);
            let run = Cluster { writes: true, deadline, ..cluster }.protected(0);
            let (what, record) = (format!("{name} for {length} s"), &run.record);
            let lost = record.calls_in(..) - record.successes_in(..);
            at_most(&format!("{what}, writes lost"), [lost], to_notice + (length / 6.0).floor());
            let seconds = (7..12).map(|second| end + f64::from(second));
            let shares = seconds.map(|from| run.share_of(0, from..from + 1.0));
            at_least(&format!("{what}, share afterwards"), shares, 0.25);
        }
    }
}

/// While one is away the others refuse what they have no room for, so each moment that it is avoided for
/// too long costs writes.
#[test]
fn replicas_that_are_needed_come_back_soon_after_failing_in_turn() {
    for (name, fault) in [("500", ERROR), ("hung", Reply::HANG), ("refused", REFUSED)] {
        for (replicas, length, every, faults) in [
            (3, 0.3, 1.0, 3),
            (3, 1.0, 8.0, 2),
            (3, 2.0, 3.0, 3),
            (5, 1.0, 2.0, 6),
            (5, 2.0, 3.0, 5),
        ] {
            let mut pools = vec![Workers::new(2); replicas];
            let servers = move |Visit { replica, at, .. }, rng: &mut Rng| {
                let is_down = |turn| (0.0..length).contains(&(at - 5.0 - every * turn as f64));
                if (replica..faults).step_by(replicas).any(is_down) {
                    fault
                } else if pools[replica].wait(at) > 0.2 {
                    Reply::UNAVAILABLE
                } else {
                    pools[replica].serve(at, 2.5 * work(rng))
                }
            };
            let (capacity, seconds) = (40.0 * replicas as f64, 10.0 + every * faults as f64);
            let cluster =
                Cluster::new(replicas, Arrivals::poisson(0.8 * capacity, seconds), servers);
            let cluster = Cluster { writes: true, deadline: 2.0, ..cluster };
            let ratio =
                |seed| cluster.protected(seed).success() / cluster.round_robin(seed).success();
            let what =
                format!("{replicas} replicas, {name} for {length} s in turn, over round robin");
            at_least(&what, (0..3).map(ratio), 0.99);
        }
    }
}

#[test]
fn flaky_replicas_send_few_writes_to_one_that_stays_broken() {
    let flaky = cluster(3, |visit| (visit.replica == 0 || visit.luck < 0.05).then_some(ERROR));
    let runs = runs(&Cluster { writes: true, ..flaky });
    at_most("broken beside flaky, share", runs.iter().map(|run| run.share_of(0, FAULT)), 0.01);
}
