//! The built-in scenarios show what they say that they show.

use serde_json::Value;

use crate::{Lab, assert_within};

const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios");

fn built_in(name: &str) -> Value {
    Lab::new().json(&format!("run {name}"))
}

#[test]
fn every_listed_scenario_prints_as_a_file_that_opens_cleanly() {
    let lab = Lab::new();
    let listing = lab.ok("scenarios");
    for entry in std::fs::read_dir(SCENARIOS).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(listing.contains(name), "{name}");
        lab.write(&format!("{name}.toml"), lab.ok(&format!("scenarios {name}")));
        let printed = lab.exec(&format!("audit {name}.toml"));
        assert_eq!(
            (printed.stdout, printed.stderr),
            (lab.ok(&format!("audit {name}")), String::new())
        );
    }
}

/// A scenario's name, and its figures at seed 1: the peak load, the seconds to recover, the calls
/// that succeeded, and those that succeeded with no library. `docs/lab.md` shows the same runs.
type Figures = (&'static str, f64, Option<u64>, u64, u64);

const FIGURES: &[Figures] = &[
    ("incident-before", 81.0, None, 360, 1_844),
    ("incident-after", 1.12, Some(2), 99_401, 92_195),
    ("incident-all-hops", 1.1, Some(2), 99_414, 92_195),
    ("wave-before", 3.0, Some(0), 600, 400),
    ("wave-after", 1.0, Some(0), 600, 400),
    ("ramp-off", 1.14, Some(1), 21_867, 21_401),
    ("ramp-on", 1.14, Some(0), 22_326, 21_401),
    ("ramp-default", 1.14, Some(1), 21_655, 21_401),
    ("blip-naive", 1.05, Some(0), 18_000, 17_955),
    ("blip-protected", 1.06, Some(0), 18_000, 17_955),
    ("checkout-naive", 3.0, None, 796, 2_228),
    ("checkout-protected", 1.07, Some(2), 3_339, 2_228),
    ("partial-failure", 1.1, Some(0), 16_758, 16_151),
    ("dead-route", 1.1, Some(0), 13_758, 13_757),
    ("bad-replica", 1.0, Some(0), 15_078, 11_602),
    ("batches", 1.1, Some(0), 2_500, 2_500),
    ("job-loop", 1.0, Some(0), 9_834, 9_900),
    ("overload-limit", 0.77, Some(0), 26_538, 4_301),
    ("overload-shed", 1.09, Some(0), 25_805, 4_301),
    ("crowding-limit", 0.82, Some(1), 16_462, 3_309),
    ("crowding-shed", 1.09, Some(0), 25_263, 3_309),
    ("mixed-routes", 1.0, Some(0), 24_232, 24_232),
];

/// The share by which a figure may differ from the table.
const TOLERANCE: f64 = 0.02;

fn measure(name: &'static str) -> Figures {
    let result = if name == "incident-before" { small_incident() } else { built_in(name) };
    let successes =
        |run: &Value| run["calls"].as_u64().unwrap() - run["failed_calls"].as_u64().unwrap();
    let peak = result["peak_over_offered"].as_f64().unwrap();
    let recovery = result["recovery_seconds"].as_u64();
    (
        name,
        (peak * 100.0).round() / 100.0,
        recovery,
        successes(&result),
        successes(&result["no_library"]),
    )
}

/// The incident at a fiftieth of its load and capacity. A debug build takes minutes over all of it.
fn small_incident() -> Value {
    let text = Lab::new().ok("scenarios incident-before");
    crate::run(&text.replace("rps = 900", "rps = 18").replace("rps = 1500", "rps = 30"))
}

#[test]
fn every_scenario_gives_its_documented_figures() {
    let close = |a: f64, b: f64| (a - b).abs() <= TOLERANCE * b;
    let mut changed = String::new();
    for &(name, peak, recovery, successes, bare) in FIGURES {
        let now = measure(name);
        if !(close(now.1, peak)
            && now.2 == recovery
            && close(now.3 as f64, successes as f64)
            && now.4 == bare)
        {
            changed += &format!("    {now:?},\n");
        }
    }
    assert!(
        changed.is_empty(),
        "if this is intended, update the table and docs/lab.md:\n{changed}"
    );
    let files = std::fs::read_dir(SCENARIOS).unwrap();
    assert_eq!(files.count(), FIGURES.len(), "every scenario needs a row in the table");
}

#[test]
fn the_incident_makes_81_attempts_and_outlasts_its_stall() {
    let result = small_incident();
    assert_eq!(result["max_attempts_per_request"], 81);
    let after_stall = &result["successes_per_second"].as_array().unwrap()[28..];
    assert!(after_stall.len() >= 80 && after_stall.iter().all(|successes| successes == 0));
}

#[test]
fn jitter_breaks_up_the_wave() {
    assert_eq!(built_in("wave-before")["peak_retries_per_100ms"], 200);
    assert_within(&built_in("wave-after")["peak_retries_per_100ms"], 108.0, 114.0);
}

#[test]
fn retries_hide_a_blip_with_or_without_a_budget() {
    for result in ["blip-naive", "blip-protected"].map(built_in) {
        assert_eq!([&result["failed_calls"], &result["no_library"]["failed_calls"]], [0, 45]);
    }
}

#[test]
fn a_dead_route_costs_the_healthy_one_nothing() {
    let healthy = &built_in("dead-route")["routes"][1];
    assert_eq!(healthy["successes"], healthy["calls"]);
}

#[test]
fn a_mix_of_fast_and_slow_routes_is_not_taken_for_overload() {
    let result = built_in("mixed-routes");
    assert_eq!([&result["failed_calls"], &result["refusals"]], [0, 0]);
}
