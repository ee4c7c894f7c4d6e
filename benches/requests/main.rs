//! The time that each interface adds to a realistic request, beside our peers', in one run.
//!
//! `cargo bench --bench requests` prints the comparison, and then every interface at other sizes and
//! numbers of calls in flight. `-- --peers` prints only the comparison, and `-- --repeat "ROW" CALLS` only
//! makes calls through one row, for a profiler.

mod clients;
mod messages;
mod servers;
mod timing;

use clients::{BACKON, HTTP, MIDDLEWARE, PER_HOST, REQWEST_RETRY, RUN, SEATBELT, TOWER};
use timing::{Row, Shape, added_nanos};

const USUAL: Shape = Shape { headers: 8, body: 500, in_flight: 200, has_mixed_deadlines: false };

/// Our row, the peer's, and their ratio's name in the last line.
const COMPARISONS: [(&str, &str, &str); 5] = [
    (HTTP, TOWER, "http_over_tower"),
    (HTTP, SEATBELT, "http_over_seatbelt"),
    (PER_HOST, SEATBELT, "per_host_over_seatbelt"),
    (MIDDLEWARE, REQWEST_RETRY, "middleware_over_reqwest_retry"),
    (RUN, BACKON, "run_over_backon"),
];

const OTHER_SHAPES: [(&str, Shape); 6] = [
    ("1", Shape { in_flight: 1, ..USUAL }),
    ("100", Shape { in_flight: 100, ..USUAL }),
    ("10,000", Shape { in_flight: 10_000, ..USUAL }),
    ("empty", Shape { headers: 0, body: 0, ..USUAL }),
    ("large", Shape { headers: 40, body: 1 << 20, ..USUAL }),
    ("deadlines", Shape { has_mixed_deadlines: true, ..USUAL }),
];

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let rows: Vec<Row> = clients::rows().into_iter().chain(servers::rows()).collect();
    if let Some([name, calls, ..]) = args.split(|arg| arg == "--repeat").nth(1) {
        let row = rows.iter().find(|row| row.name == name).expect("no such row");
        return println!("{:.0} ns", row.time(&runtime, USUAL, calls.parse().expect("a count")));
    }

    let compared = |row: &&Row| COMPARISONS.iter().any(|it| [it.0, it.1].contains(&row.name));
    let added = added_nanos(&runtime, &rows, rows.iter().filter(compared), USUAL, 41);
    let mut ratios = serde_json::Map::new();
    println!("Nanoseconds added to a PUT with 8 headers and 500 bytes, with 200 in flight.\n");
    for (ours, peer, key) in COMPARISONS {
        let ratio = added[ours] / added[peer];
        println!("{ours:24}{:>6.0}   {peer:32}{:>6.0}{ratio:>8.2}", added[ours], added[peer]);
        ratios.insert(key.into(), ((ratio * 1000.0).round() / 1000.0).into());
    }

    if !args.iter().any(|arg| arg == "--peers") {
        println!(
            "\nThe same with other numbers in flight; with no headers or body; with 40 headers and"
        );
        println!("1 MiB; and with deadlines of 1 to 10 s.\n");
        let timed = || rows.iter().filter(|row| row.bare.is_some());
        let columns =
            OTHER_SHAPES.map(|(_, shape)| added_nanos(&runtime, &rows, timed(), shape, 5));
        println!("{:32}{}", "", OTHER_SHAPES.map(|(name, _)| format!("{name:>10}")).concat());
        for row in timed() {
            let cells = columns.each_ref().map(|added| format!("{:>10.0}", added[row.name]));
            println!("{:32}{}", row.name, cells.concat());
        }
    }
    println!("{}", serde_json::Value::Object(ratios));
}
