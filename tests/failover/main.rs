//! Sends writes to three replicas, one of which goes bad, through several balancers.
//!
//! Run it with `scripts/compare-failover`, which finds nginx and HAProxy.

mod balancers;
mod proxies;
mod replica;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use futures_util::future::join_all;
use tokio::time::{Instant, interval, timeout};

use balancers::Balancer;
use replica::{Fault, Replica};

const RATE: u32 = 200;
const WARM_UP_SECONDS: u32 = 2;
const DEADLINE: Duration = Duration::from_secs(2);

/// Counts the writes that fail while one of three replicas is bad.
#[derive(Parser)]
struct Args {
    /// Run only these faults.
    #[arg(long, num_args = 1.., default_values = ["dead", "failing", "hung", "slow"])]
    faults: Vec<Fault>,
    /// How long each fault lasts.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

/// Returns how many of the writes that were made during the fault failed, and their p99 latency.
async fn measure(balancer: Balancer, fault: Fault, seconds: u32) -> (usize, Duration) {
    let replicas = join_all([(); 3].map(|()| Replica::start())).await;
    let (write, _proxy) = balancer.start(replicas.iter().map(|it| it.address).collect()).await;
    let (mut ticks, mut calls) = (interval(Duration::from_secs(1) / RATE), Vec::new());
    for call in 0..(WARM_UP_SECONDS + seconds) * RATE {
        ticks.tick().await;
        if call == WARM_UP_SECONDS * RATE {
            replicas[0].suffer(fault);
        }
        let (start, written) = (Instant::now(), timeout(DEADLINE, write()));
        calls.push(tokio::spawn(async move { (written.await == Ok(true), start.elapsed()) }));
    }
    let calls: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    let (warm_up, calls) = calls.split_at((WARM_UP_SECONDS * RATE) as usize);
    assert!(warm_up[..RATE as usize].iter().all(|call| call.0), "{balancer:?} fails with no fault");

    let mut latencies: Vec<_> = calls.iter().map(|call| call.1).collect();
    latencies.sort();
    (calls.iter().filter(|call| !call.0).count(), latencies[latencies.len() * 99 / 100])
}

#[tokio::main]
async fn main() {
    let Args { faults, seconds } = Args::parse();
    println!("Failed writes of {}, and their p99 latency", seconds * RATE);
    for &balancer in Balancer::value_variants() {
        // The slow replica has the machine to itself, since only there does latency matter.
        let (slow, others): (Vec<_>, Vec<_>) = faults.iter().partition(|it| **it == Fault::Slow);
        let (mut line, mut total) = (format!("{:<20}", format!("{balancer:?}")), 0);
        for together in [others, slow] {
            let runs = join_all(together.iter().map(|&fault| measure(balancer, fault, seconds)));
            for (fault, (failed, p99)) in together.iter().zip(runs.await) {
                line += &format!("{fault:?} {failed:>4} ({:>6.1} ms)   ", p99.as_secs_f64() * 1e3);
                total += failed;
            }
        }
        println!("{line}in all {total:>4}");
    }
}
