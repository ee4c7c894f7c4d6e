//! The engine, on cases small enough to calculate.

use serde_json::{Value, json};

use crate::{
    ALWAYS_DOWN, FIXED, Lab, NO_BREAKER, NONE, STALL, STORMBREAK, assert_within, run, scenario,
};

/// One call, at time zero.
fn one_call(hops: &[&str], fault: &str) -> Value {
    let text =
        scenario(hops, &[fault]).replace("rps = 100\nduration = '20s'", "rps = 1\nduration = '1s'");
    let result = run(&text);
    assert_eq!(result["calls"], 1);
    result
}

fn attempts(hops: &[&str], fault: &str) -> u64 {
    one_call(hops, fault)["max_attempts_per_request"].as_u64().unwrap()
}

const HUNG: &str = "kind = 'stall', at = '0s', duration = '1h'";

#[test]
fn a_healthy_chain_passes_its_load_through_unchanged() {
    let result = run(&scenario(&[FIXED, STORMBREAK, NONE], &[]));
    assert_eq!(result["attempts_per_second"], json!(vec![100; 20]));
    assert_eq!(
        result["hops"][1],
        json!({"name": "h1", "calls": 2000, "attempts": 2000, "circuit_open": 0, "over_limit": 0})
    );
    assert_eq!(result["peak_amplification"], 1.0);
    assert_eq!(result["success_rate"], 1.0);
    assert_eq!(result["p99_ms"], 20);
    assert_eq!(result["recovery_seconds"], 0);
}

#[test]
fn four_fixed_hops_make_81_attempts_with_80_delays() {
    let result = one_call(&[FIXED; 4], ALWAYS_DOWN);
    assert_eq!(result["max_attempts_per_request"], 81);
    assert_eq!(result["p99_ms"], 16_000);
    assert_eq!(result["recovery_seconds"], Value::Null);
}

#[test]
fn signals_leave_retrying_to_the_innermost_stormbreak_hop() {
    let result = one_call(&[STORMBREAK; 4], ALWAYS_DOWN);
    let sent: Vec<_> =
        result["hops"].as_array().unwrap().iter().map(|hop| &hop["attempts"]).collect();
    assert_eq!(sent, [1, 1, 1, 3]);
}

#[test]
fn a_naive_hop_drops_signals_both_ways() {
    let inner = "policy = 'stormbreak', budget.floor = 100, breaker.never_trip = true";
    assert_eq!(attempts(&[STORMBREAK, NONE, inner], ALWAYS_DOWN), 9);
    let stopping = "policy = 'none', stop_when_caller_leaves = true";
    assert_eq!(attempts(&[STORMBREAK, stopping, inner], ALWAYS_DOWN), 9);
}

#[test]
fn a_deadline_is_inherited_less_5_ms_unless_the_hop_is_external() {
    assert_eq!(one_call(&[STORMBREAK], HUNG)["p99_ms"], 10_000);
    let outer = "policy = 'stormbreak', deadline = '1s'";
    assert_eq!(one_call(&[outer, STORMBREAK, STORMBREAK], HUNG)["p99_ms"], 990);
    assert_eq!(one_call(&[&format!("{outer}, external = true"), STORMBREAK], HUNG)["p99_ms"], 1000);
}

#[test]
fn a_hop_works_on_after_its_caller_leaves_unless_told_to_stop() {
    let impatient = "policy = 'none', attempt_timeout = '100ms'";
    assert_eq!(attempts(&[impatient, FIXED], ALWAYS_DOWN), 3);
    assert_eq!(
        attempts(&[impatient, &format!("{FIXED}, stop_when_caller_leaves = true")], ALWAYS_DOWN),
        1
    );
}

#[test]
fn a_fixed_hop_grows_its_delay_and_keeps_its_deadline() {
    assert_eq!(one_call(&[&format!("{FIXED}, delay_factor = 3")], ALWAYS_DOWN)["p99_ms"], 800);
    assert_within(
        &one_call(&[&format!("{FIXED}, jitter = true")], ALWAYS_DOWN)["p99_ms"],
        1.0,
        399.0,
    );
    let cut = one_call(&[&format!("{FIXED}, deadline = '300ms'")], ALWAYS_DOWN);
    assert_eq!((&cut["max_attempts_per_request"], &cut["p99_ms"]), (&json!(2), &json!(300)));
}

#[test]
fn the_kind_of_error_decides_what_is_retried() {
    let error = |kind| format!("{ALWAYS_DOWN}, error = '{kind}'");
    let once = ["policy = 'stormbreak', retry = 'once_on_reset'"];
    assert_eq!(attempts(&once, &error("reset")), 2);
    assert_eq!(attempts(&once, &error("unavailable")), 1);
    // A hop in between turns the reset into a 502.
    assert_eq!(attempts(&[once[0], NONE], &error("reset")), 1);
    let write = ["policy = 'stormbreak', safe_to_repeat = false"];
    assert_eq!(attempts(&write, &error("refused")), 3);
    assert_eq!(attempts(&write, &error("reset")), 1);
}

#[test]
fn retry_after_is_never_undercut() {
    let fault = format!("{ALWAYS_DOWN}, error = 'throttled', retry_after = '2s'");
    assert_within(&one_call(&[STORMBREAK], &fault)["p99_ms"], 4000.0, 9000.0);
    assert_eq!(attempts(&["policy = 'stormbreak', backoff.max_hint = '1s'"], &fault), 1);
}

#[test]
fn a_call_that_is_never_answered_fails_after_five_minutes() {
    let result = one_call(&[NONE], HUNG);
    assert_eq!((&result["failed_calls"], &result["p99_ms"]), (&json!(1), &json!(301_000)));
}

#[test]
fn a_stall_queues_requests_and_serves_them_late() {
    let result = run(&scenario(&[FIXED], &[STALL]));
    assert_eq!(result["success_rate"], 1.0);
    assert_eq!(result["peak_amplification"], 1.0);
    assert_within(&result["p99_ms"], 2850.0, 3020.0);
}

#[test]
fn abandoned_requests_still_take_capacity() {
    // 300 queue up and drain at 100 a second, so the wait falls below the timeout after 2 s.
    let result = run(&scenario(&["policy = 'none', attempt_timeout = '600ms'"], &[STALL]));
    assert_eq!(result["recovery_seconds"], 2);
    assert_within(&result["failed_calls"], 475.0, 495.0);
}

#[test]
fn a_full_queue_refuses_at_once() {
    // Of the 300 calls in the stall, 4 hold the workers and 50 wait.
    let result = run(&(scenario(&[NONE], &[STALL]) + "queue = 50"));
    assert_within(&result["failed_calls"], 246.0, 249.0);
    assert_eq!(result["recovery_seconds"], 0);
}

#[test]
fn an_overloaded_dependency_serves_its_capacity() {
    let result = run(&(scenario(&[NONE], &[]).replace("rps = 100", "rps = 500") + "queue = 5"));
    assert_within(&result["success_rate"], 0.4, 0.402);
    assert_eq!(result["recovery_seconds"], Value::Null);
}

#[test]
fn a_slowdown_stretches_latency_and_cuts_capacity() {
    let slowed = |factor| {
        scenario(
            &[NONE],
            &[&format!("kind = 'slowdown', factor = {factor}, at = '0s', duration = '1h'")],
        )
    };
    assert_eq!(run(&slowed(1.5))["p99_ms"], 30);
    assert_within(&run(&(slowed(4.0) + "queue = 5"))["success_rate"], 0.5, 0.51);
}

#[test]
fn a_share_of_errors_fails_that_share() {
    let result = run(&scenario(&[NONE], &[&format!("{ALWAYS_DOWN}, share = 0.3")]));
    assert_within(&result["success_rate"], 0.67, 0.73);
}

#[test]
fn recovery_counts_from_the_last_fault_that_ends() {
    let faults = [
        "kind = 'errors', at = '10s', duration = '2500ms'",
        STALL,
        &format!("{ALWAYS_DOWN}, share = 0.001"),
    ];
    assert_eq!(
        run(&scenario(&["policy = 'none', attempt_timeout = '600ms'"], &faults))["recovery_seconds"],
        0
    );
}

#[test]
fn the_end_of_the_load_does_not_pass_for_a_recovery() {
    // Were the load to stop, the last calls' retries would find the dependency idle.
    let overloaded =
        scenario(&["policy = 'fixed', delay = '3s'"], &[]).replace("rps = 100", "rps = 250");
    assert_eq!(run(&(overloaded + "queue = 5"))["recovery_seconds"], Value::Null);
}

#[test]
fn arrivals_can_be_random_or_come_in_batches() {
    let with = |key| run(&scenario(&[NONE], &[]).replace("[load]", &format!("[load]\n{key}")));
    let random = with("arrivals = 'random'");
    assert_within(&random["calls"], 1850.0, 2150.0);
    assert_within(&random["peak_amplification"], 1.05, 1.45);
    assert_eq!(with("batch = 200")["attempts_per_second"], json!([200, 0].repeat(10)));
}

#[test]
fn the_breaker_cuts_the_load_in_an_outage() {
    let load = |hop| run(&scenario(&[hop], &[ALWAYS_DOWN]))["mean_amplification"].clone();
    assert_within(&load(STORMBREAK), 0.0, 0.15);
    assert_within(&load(NO_BREAKER), 1.09, 1.11);
}

#[test]
fn a_load_that_is_sparse_or_uneven_is_not_reported_as_amplified() {
    let with = |load| run(&scenario(&[NONE], &[]).replace("rps = 100", load));
    assert_eq!(with("rps = 0.01")["peak_amplification"], 1.0);
    for load in ["rps = 0.01", "rps = 1.5", "rps = 10\nbatch = 50", "rps = 3\narrivals = 'random'"]
    {
        assert_eq!(with(load)["peak_over_offered"], 1.0, "{load}");
    }
    let retried = run(&scenario(&[FIXED], &[ALWAYS_DOWN]).replace("rps = 100", "rps = 0.01"));
    assert_eq!([&retried["peak_amplification"], &retried["peak_over_offered"]], [3.0, 3.0]);
}

#[test]
fn a_surge_multiplies_the_load_while_it_lasts() {
    let result =
        run(&scenario(&[NONE], &["kind = 'surge', factor = 1.5, at = '5s', duration = '2s'"]));
    let expected = [vec![100; 5], vec![150; 2], vec![100; 13]].concat();
    assert_eq!(result["attempts_per_second"], json!(expected));
}

#[test]
fn routes_share_the_calls_by_weight_and_fail_separately() {
    let routes = "[[route]]\nname = 'dead'\nweight = 3\n[[route]]\nname = 'healthy'";
    let result = run(&(scenario(&[NONE], &[&format!("{ALWAYS_DOWN}, route = 'dead'")]) + routes));
    let (dead, healthy) = (&result["routes"][0], &result["routes"][1]);
    assert_within(&dead["calls"], 1450.0, 1550.0);
    assert_eq!(dead["successes"], 0);
    assert_eq!(healthy["successes"], healthy["calls"]);
    assert_eq!(result["failed_calls"], dead["calls"]);
}

#[test]
fn work_for_callers_that_have_left_is_wasted() {
    // At twice the capacity, a call that starts at time t waits t, so those of the first second
    // succeed. The dependency goes on serving 200 a second for all 20 s.
    let text = scenario(&["policy = 'none', deadline = '1020ms'"], &[]);
    let result = run(&text.replace("rps = 100", "rps = 400"));
    assert_within(&result["wasted_work"], 0.895, 0.905);
    assert_within(&result["goodput_per_second"][1], 198.0, 202.0);
    assert_eq!(result["goodput_per_second"][3], 0);
}

#[test]
fn refusals_that_cost_work_leave_less_capacity_for_requests() {
    // With g successes a second, 4 workers = g x 20 ms + (1,000 - g) x 2 ms, so g is 111.
    let text = scenario(&[NONE], &[]).replace("rps = 100", "rps = 1000");
    let result = run(&(text + "queue = 5\nrefusal_cost = '2ms'"));
    assert_within(&result["success_rate"], 0.110, 0.114);
    assert_eq!(result["refusals"], result["failed_calls"]);
}

#[test]
fn throughput_falls_as_more_requests_wait() {
    let text = scenario(&[NONE], &[]).replace("rps = 100", "rps = 1000") + "half_speed_at = 50\n";
    for (queue, rps) in [(5, 200.0 / 1.1), (50, 100.0), (150, 50.0)] {
        let result = run(&format!("{text}queue = {queue}"));
        assert_within(&result["goodput_per_second"][15], rps - 4.0, rps + 4.0);
    }
}

#[test]
fn random_latency_is_exponential_around_the_same_mean() {
    let text = scenario(&[NONE], &[]).replace("= 200", "= 1e5").replace("'20ms'", "'1s'");
    let result = run(&(text + "random_latency = true"));
    // The median is ln 2 times the mean, and the 99th percentile ln 100 times.
    assert_within(&result["p50_ms"], 640.0, 750.0);
    assert_within(&result["p99_ms"], 4150.0, 5050.0);
}

#[test]
fn a_fixed_limit_rejects_the_calls_beyond_it() {
    let text = scenario(&["policy = 'stormbreak', max_in_flight = 3"], &[]);
    let result = run(&text.replace("[load]", "[load]\nbatch = 10"));
    assert_eq!([&result["failed_calls"], &result["hops"][0]["over_limit"]], [1400, 1400]);
    assert_eq!(result["no_library"]["failed_calls"], 0);
}

#[test]
fn the_adaptive_limit_is_on_unless_it_is_switched_off() {
    let rejected = |key: &str| {
        let hop = format!("policy = 'stormbreak', deadline = '2s'\n{key}");
        let surge = "kind = 'surge', factor = 6, at = '5s', duration = '10s'";
        run(&scenario(&[&hop], &[surge]))["hops"][0]["over_limit"].as_u64().unwrap()
    };
    // The surge brings 4,000 calls more than the dependency can serve.
    assert!(rejected("") > 3000);
    assert_eq!(rejected("adaptive_limit = false"), 0);
}

#[test]
fn a_shedding_dependency_passes_on_the_replies_of_its_workers() {
    for error in ["unavailable", "throttled", "reset", "refused"] {
        let fault = format!("{ALWAYS_DOWN}, share = 0.2, error = '{error}'");
        let text = scenario(&["policy = 'stormbreak', safe_to_repeat = false"], &[&fault]);
        let [plain, shedding] = ["", "shed = true"].map(|key| run(&(text.clone() + key)));
        assert_eq!(plain, shedding, "{error}");
    }
}

#[test]
fn a_shedding_dependency_refuses_low_priority_routes_first() {
    let hop = "policy = 'stormbreak', deadline = '1s', retry = 'never', adaptive_limit = false";
    let surge = "kind = 'surge', factor = 4, at = '5s', duration = '1h'";
    let keys = "shed = true
        [[route]]\nname = 'a'\npriority = 'critical'
        [[route]]\nname = 'b'
        [[route]]\nname = 'c'\npriority = 'low'";
    let text = scenario(&[hop], &[surge]) + keys;
    // A shorter run with the same seed is the start of a longer one, so subtracting its counts leaves
    // those of the seconds in between.
    let counts = |seconds: u32, seed: u32| {
        let lab = Lab::with(text.replace("'20s'", &format!("'{seconds}s'")));
        let result = lab.json(&format!("run s.toml --seed {seed}"));
        [0, 1, 2].map(|route| {
            ["successes", "calls"].map(|field| result["routes"][route][field].as_f64().unwrap())
        })
    };
    for seed in 1..=5 {
        let [onset, settled, whole] = [7, 10, 20].map(|seconds| counts(seconds, seed));
        let settled_share = |route: usize| {
            json!((whole[route][0] - settled[route][0]) / (whole[route][1] - settled[route][1]))
        };
        // Of the 200 a second that can be served, 133 go to the first route and the rest to the second.
        assert_within(&settled_share(0), 0.999, 1.0);
        assert_within(&settled_share(1), 0.45, 0.55);
        // Until the limit is set, about a second into the surge, all routes are treated alike.
        assert_within(&json!(whole[0][0] / whole[0][1]), 0.96, 1.0);
        assert_within(&json!(whole[2][0] - onset[2][0]), 0.0, 0.0);
    }
    assert_eq!(run(&text), run(&text), "the same seed gives the same result");
}
