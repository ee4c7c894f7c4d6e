//! Sets whose size, load and faults are all drawn at random, against plain round robin.
//!
//! Set `WORKLOAD_CASES` to try more of them than the suite does.

use rand::{RngExt, SeedableRng};
use stormbreak_workloads::replicas::{Cluster, ERROR, REFUSED, Visit};
use stormbreak_workloads::server::Workers;
use stormbreak_workloads::{Arrivals, Reply, Rng, exponential};

const CALLS: f64 = 3000.0;

fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

#[test]
fn no_fault_in_any_replicas_loses_successes_or_exceeds_the_budget() {
    let cases = std::env::var("WORKLOAD_CASES").map_or(60, |cases| cases.parse().unwrap());
    let (mut harmed, mut worst) = (Vec::new(), f64::INFINITY);
    for seed in 0..cases {
        let rng = &mut Rng::seed_from_u64(seed);
        let (rate, latency) = (log_uniform(rng, 1.0, 1000.0), log_uniform(rng, 0.002, 1.0));
        let (replicas, seconds) = (rng.random_range(1..=8), CALLS / rate);
        let (bad, failing) = (rng.random_range(1..=replicas), rng.random_range(0.0..1.2f64));
        // When all replicas fail all requests, the breaker's own workloads apply.
        let failing = failing.min(if bad == replicas { 0.9 } else { 1.0 });
        let slow_error = Reply { after: latency, ..Reply::UNAVAILABLE };
        let faults =
            [REFUSED, ERROR, Reply::UNAVAILABLE, slow_error, Reply::HANG, Reply::ok(5.0 * latency)];
        let (fault, from) = (faults[rng.random_range(0..6)], rng.random_range(0.0..seconds / 2.0));
        let during = from..from + rng.random_range(0.1..1.0) * seconds;
        // The replicas that are left may not have room for all calls.
        let load = rng.random_range(0.05..0.8);
        let workers = (rate * latency / load / replicas as f64).ceil() as usize;
        let mut pools = vec![Workers::new(workers); replicas];
        let case = format!(
            "seed {seed}: {rate:.0} a second of {latency:.3} s on {replicas} x {workers} workers, \
             {bad} give {fault:.3?} to {failing:.2} during {during:.1?}"
        );

        let servers = move |visit: Visit, rng: &mut Rng| {
            if visit.replica < bad && visit.luck < failing && during.contains(&visit.at) {
                return fault;
            }
            pools[visit.replica].serve(visit.at, 0.75 * latency + exponential(rng, latency / 4.0))
        };
        let pattern = if rng.random() { Arrivals::even } else { Arrivals::poisson };
        let cluster = Cluster {
            clients: [1, 1, 10][rng.random_range(0..3)],
            routes: rng.random_range(1..=4),
            writes: rng.random(),
            deadline: log_uniform(rng, (8.0 * latency).max(0.5), 10.0),
            ..Cluster::new(replicas, pattern(rate, seconds), servers)
        };
        let (ours, bare) = (cluster.protected(seed), cluster.round_robin(seed));

        let windows = (seconds + cluster.deadline) / 10.0 + 1.0;
        let allowed = 1.1 * ours.record.calls_in(..) + 3.0 * windows * cluster.clients as f64;
        assert!(ours.record.attempts_in(..) <= allowed, "{case}");
        let ratio = ours.success() / bare.success();
        worst = worst.min(ratio);
        if ratio < 0.99 {
            let Cluster { clients, routes, writes, deadline, .. } = cluster;
            harmed
                .push(format!("{ratio:.3} for {case}, {:?}", (clients, routes, writes, deadline)));
        }
    }
    println!("the worst of {cases} cases had {worst:.3} of round robin's successes");
    assert!(harmed.is_empty(), "{}", harmed.join("\n"));
}
