//! Prints the share of calls that succeed with no library, with stormbreak, and with the default
//! breakers of two other libraries.
//!
//! `cargo run -p stormbreak-workloads --example comparison`
//!
//! The other libraries do not follow tokio's paused clock, so every run is on the real clock. The
//! runs of one workload go side by side, and the whole table takes about three minutes.

use std::convert::Infallible;
use std::thread;

use http::{Request, Response};
use seatbelt::{RecoveryInfo, ResilienceContext};
use stormbreak::{CircuitBreaker, CircuitBreakerLayer, http::Http};
use stormbreak_workloads::catalog::{
    LATENCY, OUTAGE_AT, broken_route, outage, random_failures, shedding_server,
};
use stormbreak_workloads::{Backend, Record, Reply, Workload};
use tower::{Layer, ServiceExt};

const SEED: u64 = 1;

fn main() {
    println!(
        "| workload | no library | stormbreak | its breaker alone | tower-resilience | seatbelt |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    print_row("30% of attempts fail", random_failures(0.3));
    print_row("60% of attempts fail", random_failures(0.6));
    print_row("a dead route gets 3 calls in 4", broken_route(0.75, Reply::UNAVAILABLE));
    print_row("the server sheds 3 calls in 4", shedding_server());
    print_row("a 200 ms blip in 22 s", outage(500.0, LATENCY, 0.2));
    let records = print_row("an 8 s outage in 30 s", outage(500.0, LATENCY, 8.0));
    let down = OUTAGE_AT + 2.5..OUTAGE_AT + 8.0;
    let load = |record: &Record| record.attempts_in(down.clone()) / record.calls_in(down.clone());
    print_shares("load on the server in that outage, after 2.5 s", records.each_ref().map(load));
}

fn print_row(name: &str, workload: Workload) -> [Record; 5] {
    let clients: [fn(&Workload) -> Record; 5] = [
        |workload| workload.bare(SEED),
        |workload| workload.protected(SEED),
        our_breaker,
        tower_resilience_breaker,
        seatbelt_breaker,
    ];
    let runs = clients.map(|client| {
        let workload = workload.clone().real_clock();
        thread::spawn(move || client(&workload))
    });
    let records = runs.map(|run| run.join().unwrap());
    let successes = |record: &Record| record.successes_in(..) / record.calls_in(..);
    print_shares(name, records.each_ref().map(successes));
    records
}

fn print_shares(name: &str, shares: [f64; 5]) {
    let cells = shares.map(|share| format!("{:.1}%", 100.0 * share));
    println!("| {name} | {} |", cells.join(" | "));
}

fn is_failure<E>(result: &Result<Response<String>, E>) -> bool {
    !result.as_ref().is_ok_and(|response| response.status().is_success())
}

fn our_breaker(workload: &Workload) -> Record {
    workload.through(SEED, |backend, _| {
        CircuitBreakerLayer::new(CircuitBreaker::default(), Http::new()).layer(backend)
    })
}

fn tower_resilience_breaker(workload: &Workload) -> Record {
    workload.through(SEED, |backend, _| {
        let builder = tower_resilience::circuitbreaker::CircuitBreakerLayer::builder();
        builder.failure_classifier(is_failure::<Infallible>).build().unwrap().layer(backend)
    })
}

fn seatbelt_breaker(workload: &Workload) -> Record {
    workload.through(SEED, |backend: Backend, _| {
        let context = ResilienceContext::new(tick::Clock::new_tokio());
        seatbelt::breaker::Breaker::layer("breaker", &context)
            .recovery_with(|result, _| {
                if is_failure(result) { RecoveryInfo::retry() } else { RecoveryInfo::never() }
            })
            .rejected_input_error(|_: Request<String>, _| "the breaker is open")
            .layer(backend.map_err(|never| -> &str { match never {} }))
    })
}
