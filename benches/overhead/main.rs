//! What a successful call costs, through our layers and through our peers', in one run.
//!
//! `cargo bench --bench overhead` prints everything. `-- --repeat "ROW" [--yields]` only makes a
//! million calls through one row, and `-- --loopback` only the GETs, for a profiler.

mod contenders;
mod lateness;
mod loopback;
mod timing;
mod waiting;

use contenders::{
    FAILSAFE, KEYS, METRICS, OUR_BREAKER, PRESET, RECLOSER, RESILIENCE, SEATBELT, STACK, TOWER,
};
use timing::{Cell, Row};

fn main() {
    let args: Vec<String> = std::env::args().collect();
    if args.iter().any(|arg| arg == "--loopback") {
        return println!("{}", loopback::compare());
    }
    let runtimes = timing::Runtimes::new();
    let contenders = contenders::all(&runtimes);
    if let Some(at) = args.iter().position(|arg| arg == "--repeat") {
        let row =
            contenders.iter().find(|row| Some(row.name) == args.get(at + 1).map(String::as_str));
        return row
            .expect("no such row")
            .repeat(&runtimes, args.iter().any(|arg| arg == "--yields"));
    }

    let rows = timing::measure(&runtimes, &contenders);
    println!(
        "Nanoseconds and allocations for each call; all cores is {} threads on one handle.\n",
        runtimes.cores
    );
    println!(
        "{:44}{:>8}{:>8}{:>13}{:>13}{:>13}",
        "", "ready", "yields", "all, ready", "all, yields", "allocations"
    );
    for Row { name, nanos: [ready, yields, all_ready, all_yields], allocations } in &rows {
        println!(
            "{name:44}{ready:>8.0}{yields:>8.0}{all_ready:>13.0}{all_yields:>13.0}{allocations:>13.2}"
        );
    }

    println!("\nBytes for each call that is waiting to retry, with its task:");
    let [_, waiting_bytes] = [10_000, 100_000].map(|calls| {
        let bytes = waiting::bytes_per_call(calls);
        println!("  {calls} calls: {bytes:.0}");
        bytes
    });

    lateness::print();

    let loopback = loopback::compare();
    println!("\n{loopback}\n");

    let row = |name| rows.iter().find(|row| row.name == name).expect("a contender's name");
    let time = |name, cell: Cell| row(name).nanos[cell as usize];
    let rounded = |ratio: f64| (ratio * 1000.0).round() / 1000.0;
    let against = |peer, cell| rounded(time(PRESET, cell) / time(peer, cell));
    let breaker =
        |cell| rounded(time(OUR_BREAKER, cell) / time(FAILSAFE, cell).min(time(RECLOSER, cell)));
    let over_preset = |name| rounded(time(name, Cell::Ready) / time(PRESET, Cell::Ready));
    let figures = serde_json::json!({
        "allocations": row(PRESET).allocations,
        "tower_ready": against(TOWER, Cell::Ready),
        "tower_yields": against(TOWER, Cell::Yields),
        "resilience_ready": against(RESILIENCE, Cell::Ready),
        "resilience_yields": against(RESILIENCE, Cell::Yields),
        "seatbelt_ready": against(SEATBELT, Cell::Ready),
        "seatbelt_yields": against(SEATBELT, Cell::Yields),
        "tower_ready_all_cores": against(TOWER, Cell::AllReady),
        "tower_yields_all_cores": against(TOWER, Cell::AllYields),
        "breaker_ready_all_cores": breaker(Cell::AllReady),
        "breaker_yields_all_cores": breaker(Cell::AllYields),
        "metrics_allocations": rounded(row(METRICS).allocations),
        "metrics_over_preset": over_preset(METRICS),
        "keys_over_preset": over_preset(KEYS),
        "stack_over_preset": over_preset(STACK),
        "loopback_rate": rounded(loopback.ratio),
        "waiting_call_bytes": waiting_bytes.round(),
    });
    println!("{figures}");
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
