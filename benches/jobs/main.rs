//! Runs batches through a patient `Dependency`, backon and reqwest-retry, on a paused clock.

mod peers;

use peers::{QUICK, SLOW, with_backon, with_reqwest_retry};
use stormbreak_workloads::jobs::{Batch, Results, catalog};

const SEEDS: [u64; 3] = [1, 2, 3];

type Contender = (&'static str, fn(&Batch, u64) -> Results);

const CONTENDERS: [Contender; 5] = [
    ("stormbreak", Batch::run_patiently),
    ("backon, quick", |batch, seed| with_backon(batch, QUICK, seed)),
    ("backon, slow", |batch, seed| with_backon(batch, SLOW, seed)),
    ("reqwest-retry, quick", |batch, seed| with_reqwest_retry(batch, QUICK, seed)),
    ("reqwest-retry, slow", |batch, seed| with_reqwest_retry(batch, SLOW, seed)),
];

/// The means over the seeds.
#[derive(Clone, Copy, Default)]
struct Score {
    done: f64,
    time: f64,
    failed: f64,
}

fn score(batch: &Batch, (_, run): Contender) -> Score {
    let runs = SEEDS.map(|seed| run(batch, seed));
    let mean = |of: fn(&Results) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
    Score {
        done: mean(|it| it.done() as f64),
        time: mean(Results::time),
        failed: mean(|it| it.failed_requests() as f64),
    }
}

fn print_row(name: &str, scores: &[Score]) {
    let cell =
        |it: &Score| format!("{:.0} done, {:.1} s, {:.0} failed", it.done, it.time, it.failed);
    println!("| {name} | {} |", scores.iter().map(cell).collect::<Vec<_>>().join(" | "));
}

fn main() {
    println!("| batch | {} |", CONTENDERS.map(|(name, _)| name).join(" | "));
    println!("|---|{}", "--:|".repeat(CONTENDERS.len()));
    let (mut totals, mut beaten) = ([Score::default(); CONTENDERS.len()], Vec::new());
    for (name, batch) in catalog() {
        let scores = CONTENDERS.map(|contender| score(&batch, contender));
        print_row(name, &scores);
        let ours = scores[0];
        for ((score, total), (peer, _)) in scores.iter().zip(&mut totals).zip(CONTENDERS) {
            total.done += score.done;
            total.time += score.time;
            total.failed += score.failed;
            if score.time < 0.9 * ours.time && score.failed < 0.9 * ours.failed {
                beaten.push(format!("{name} ({peer})"));
            }
        }
    }
    print_row("all", &totals);

    println!(
        "\nRows in which a peer is over 10% better in both time and failed requests: {beaten:?}"
    );
    let peers = totals.iter().zip(CONTENDERS).skip(1);
    let (quickest, (name, _)) = peers.min_by(|a, b| a.0.time.total_cmp(&b.0.time)).unwrap();
    let (time, failed) = (totals[0].time / quickest.time, totals[0].failed / quickest.failed);
    println!(
        "Beside the quickest peer ({name}): {time:.3}x its time, {failed:.3}x its failed requests"
    );
}
