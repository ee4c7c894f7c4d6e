//! A loop's workers each take the next job when their last one ends.

use crate::*;

fn looped(keys: &str, hop: &str, faults: &[&str]) -> String {
    scenario(&[hop], faults).replace("rps = 100\n", &format!("{}\n", keys.replace(", ", "\n")))
}

#[test]
fn healthy_loop_runs_at_its_workers_pace_until_its_jobs_are_done() {
    let result = run(&looped("workers = 2, jobs = 500", NONE, &[]));
    assert_eq!((&result["calls"], &result["failed_calls"]), (&500.into(), &0.into()));
    assert_eq!(result["attempts_per_second"][2], 100);
    assert_eq!(result["attempts_per_second"][6], 0);
    assert_eq!(result["peak_amplification"], 1.0);
}

#[test]
fn loop_that_is_held_by_a_stall_sends_nothing_more() {
    let result = run(&looped("workers = 2, jobs = 5000", NONE, &[STALL]));
    assert_eq!(result["attempts_per_second"][3], 0);
    assert_eq!(result["failed_calls"], 0);
}

#[test]
fn loop_keeps_its_input_behind_an_open_breaker() {
    let hop = "policy = 'stormbreak', deadline = '500ms'";
    let result = run(&looped("workers = 20, jobs = 2500", hop, &[STALL]));
    assert_within(&result["hops"][0]["circuit_open"], 1.0, 120.0);
    assert_within(&result["successes_over_no_library"], 0.98, 2.0);
}

#[test]
fn bad_loop_is_refused_and_keys_of_the_other_kind_of_load_get_a_warning() {
    let surge = "kind = 'surge', factor = 2, at = '1s', duration = '1s'";
    assert_refused(&looped("workers = 2", NONE, &[]), "run", "load.jobs: a loop needs");
    assert_refused(&looped("workers = 0, jobs = 1", NONE, &[]), "run", "line 2: load.workers");
    assert_refused(&looped("workers = 1, jobs = 1", NONE, &[surge]), "run", "fault[0].kind");
    for (keys, warning) in [
        ("workers = 1, jobs = 1, rps = 5", "load.rps: has no effect with `workers`"),
        ("rps = 5, jobs = 1", "load.jobs: has no effect without `workers`"),
    ] {
        let output = Lab::with(looped(keys, NONE, &[])).exec("run s.toml");
        assert!(output.code == 0 && output.stderr.contains(warning), "{}", output.stderr);
    }
}
