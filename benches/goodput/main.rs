//! How many requests succeed within their deadline, on real sockets and the real clock.
//!
//! ```sh
//! cargo bench --bench goodput                 # every workload, and the CPU-bound handler
//! cargo bench --bench goodput -- burst cpu    # only those whose names contain these words
//! cargo bench --bench goodput -- --gateway target/release/examples/gateway
//! ```

mod backend;
mod contenders;
mod cpu;
mod gateway;
mod load;
mod workloads;

use contenders::{Contender, Kind};
use workloads::Workload;

/// Two results this close are a tie. Repeated runs differ by about this much.
const TIE: f64 = 0.02;

fn main() {
    // Over HTTP/1, every request that is waiting for an answer holds two sockets.
    rlimit::increase_nofile_limit(u64::MAX).expect("the limit on open files can be read");
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [flag, binary] = &args[..]
        && flag == "--gateway"
    {
        return gateway::run(binary);
    }
    let chosen = |name: &str| args.is_empty() || args.iter().any(|word| name.contains(word));
    for workload in workloads::all().into_iter().filter(|workload| chosen(workload.name)) {
        runtime().block_on(compare(workload));
    }
    if chosen("cpu") {
        cpu::run();
    }
}

/// Each run has a runtime of its own, so that the work it leaves behind ends with it.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Runtime::new().expect("a runtime can be started")
}

/// Runs every contender at once, each with its own server and the same arrivals.
async fn compare(workload: Workload) {
    let mut runs = Vec::new();
    for Contender { name, kind, app, client } in contenders::all(&workload) {
        let url = backend::serve_http2(app).await;
        runs.push((name, kind, tokio::spawn(load::offer(workload.load, url, client))));
    }

    let mut results = Vec::new();
    println!("\n{}: {}\n", workload.name, workload.description);
    println!("| contender | successes a second | p99 of successes | p99 of all answers |");
    println!("|---|--:|--:|--:|");
    for (name, kind, run) in runs {
        let answers = run.await.expect("the load generator does not panic");
        let [successes, all] = [answers.only(|answer| answer.succeeded).p99(), answers.p99()]
            .map(|p99| p99.map_or("none".into(), |p99| format!("{} ms", p99.as_millis())));
        println!("| {name} | {:.1} | {successes} | {all} |", answers.goodput());
        results.push((kind, answers.goodput()));
    }

    let best = |wanted| {
        results.iter().filter(|(kind, _)| *kind == wanted).map(|row| row.1).fold(0.0, f64::max)
    };
    let (ceiling, peer) = (best(Kind::HandTuned), best(Kind::AdaptivePeer));
    println!();
    for (name, kind) in [("ShedLayer", Kind::OurServer), ("Dependency", Kind::OurClient)] {
        let (of_ceiling, of_peer) = (best(kind) / ceiling, best(kind) / peer);
        let verdict = if of_ceiling < 0.95 || of_peer < 1.0 - TIE { "LOST" } else { "ok" };
        println!(
            "{name}: {of_ceiling:.3} of the ceiling, {of_peer:.3} of the best peer: {verdict}"
        );
    }
}
