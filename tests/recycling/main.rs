//! Writes to healthy servers that retire their HTTP/2 connections all the time.
//!
//! `scripts/check-recycling` runs this at full size, and through nginx. `cargo test` runs a
//! smaller version without nginx.

mod load;
mod nginx;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use load::{Client, Tally};
use server::Server;

#[derive(Parser)]
struct Args {
    /// The nginx program. With it, nginx retires the connections in place of the test's server.
    #[arg(long)]
    nginx: Option<PathBuf>,
    /// The number of calls in each run.
    #[arg(long, default_value_t = 200_000)]
    calls: usize,
    /// Run only these clients.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Client>,
    /// Also run each client without stormbreak, for comparison.
    #[arg(long)]
    bare: bool,
}

/// Each client, and the number of requests after which its connections are retired.
const RUNS: [(Client, usize); 7] = [
    (Client::Hyper, 50),
    (Client::Reqwest, 50),
    (Client::Middleware, 50),
    (Client::DirectMiddleware, 50),
    (Client::GrpcStream, 30),
    (Client::GrpcStream, 500),
    (Client::GrpcUnary, 500),
];

async fn run(
    (client, retire_after): (Client, usize),
    protected: bool,
    calls: usize,
    nginx: Option<&PathBuf>,
) -> Tally {
    let server = Server::start(calls, nginx.is_none().then_some(retire_after)).await;
    let nginx = match nginx {
        Some(program) => Some(nginx::start(program, server.address, retire_after).await),
        None => None,
    };
    let address = nginx.as_ref().map_or(server.address, |nginx| nginx.address);
    let failed = client.send(protected, &format!("http://{address}"), calls).await;
    Tally { failed, ran_twice: server.ran_twice(), connections: server.connections() }
}

#[tokio::main(worker_threads = 4)]
async fn main() -> ExitCode {
    let Args { nginx, calls, only, bare } = Args::parse();
    let mut passed = true;
    for case @ (client, retire_after) in RUNS {
        if !only.is_empty() && !only.contains(&client) {
            continue;
        }
        let title = format!("{client:?}, {calls} calls, GOAWAY every {retire_after}");
        let ours = run(case, true, calls, nginx.as_ref()).await;
        println!("{title}, with stormbreak: {ours}");
        // A call fails when nothing proves that it was not processed. A unary call has that proof.
        passed &= ours.ran_twice == 0 && (client != Client::GrpcUnary || ours.failed == 0);
        if bare {
            let alone = run(case, false, calls, nginx.as_ref()).await;
            println!("{title}, alone: {alone}");
            passed &= client != Client::GrpcStream || ours.failed < alone.failed;
        }
    }
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_call_that_starts_on_its_headers_runs_twice() {
    for case in RUNS.into_iter().filter(|&(_, retire_after)| retire_after <= 50) {
        let tally = run(case, true, 4000, None).await;
        assert!(tally.connections >= 20, "{case:?}: {}", tally.connections);
        assert_eq!(tally.ran_twice, 0, "{case:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn undeclared_grpc_calls_fail_less_often_than_with_tonic_alone() {
    let case = (Client::GrpcStream, 30);
    let (ours, alone) = (run(case, true, 3000, None).await, run(case, false, 3000, None).await);
    assert!(ours.failed < alone.failed / 2, "{ours}; alone, {alone}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_grpc_call_that_is_declared_unary_fails_or_runs_twice() {
    let tally = run((Client::GrpcUnary, 500), true, 6000, None).await;
    assert!(tally.connections >= 6, "{}", tally.connections);
    assert_eq!((tally.failed, tally.ran_twice), (0, 0));
}
