//! Downloads a list of URLs, and finishes the job through outages, rate limits and broken connections.
//!
//! `cargo run --example fetch -- --out files urls.txt`
//!
//! For `https` URLs, turn on one of reqwest's TLS features.

mod list;
mod save;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use futures_util::{StreamExt, stream};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use stormbreak::http::Http;
use stormbreak::{Dependency, Outcome, Protected};
use tower::Layer;

use save::Saver;

/// Saves the URL on line n of FILE as DIR/n. A file of that name is always whole.
#[derive(Parser)]
struct Args {
    /// The directory to save in. It is created if need be.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many URLs to fetch at once.
    #[arg(long, value_name = "N", default_value = "8")]
    concurrency: NonZeroUsize,
    /// The time for each URL until its response's headers, with all waits and retries.
    #[arg(long, value_name = "N", default_value_t = 60_000)]
    deadline_ms: u64,
    /// How long a body may be silent before the rest of it is asked for.
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    idle_ms: u64,
    /// The URLs, one to a line.
    file: PathBuf,
}

fn client(args: &Args) -> Result<Protected<reqwest::Client, Http>> {
    let files = Dependency::builder("files")
        .external()
        .patient()
        .breaker_per_host()
        .deadline(Duration::from_millis(args.deadline_ms))
        .idle_timeout(Duration::from_millis(args.idle_ms))
        .build()?;
    // Object stores use 500 for faults that pass.
    let http =
        Http::new().outcome_with(|status, _| (status == 500).then_some(Outcome::transient()));
    let reqwest = reqwest::Client::builder().retry(reqwest::retry::never()).build()?;
    Ok(files.http_with(http).layer(reqwest))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let (client, lines) = (client(&args)?, list::read(&args.file)?);
    std::fs::create_dir_all(&args.out).with_context(|| format!("cannot create {:?}", args.out))?;

    // The bars are drawn only if standard error is a terminal.
    let bars = MultiProgress::new();
    let files = bars.add(ProgressBar::new(lines.len() as u64));
    let style = ProgressStyle::with_template("{bytes} at {bytes_per_sec}, {elapsed}")?;
    let bytes = bars.add(ProgressBar::no_length().with_style(style));
    files.tick();
    bytes.enable_steady_tick(Duration::from_millis(500));

    // One outage cuts every download that is running. More restarts than that and a tenth would be a storm.
    let restarts = args.concurrency.get().max(lines.len() / 10);
    let saver = Saver { client, directory: args.out, bytes, restarts_left: restarts.into() };
    let mut results = stream::iter(&lines)
        .map(async |line| (line, saver.save(line).await))
        .buffer_unordered(args.concurrency.get());

    let mut status = ExitCode::SUCCESS;
    while let Some((line, result)) = results.next().await {
        files.inc(1);
        if let Err(error) = result {
            bars.suspend(|| eprintln!("line {}: {}: {error:#}", line.number, line.text));
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
