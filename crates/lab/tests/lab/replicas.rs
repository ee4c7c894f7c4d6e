//! A dependency with `replicas`.

use serde_json::Value;

use crate::{
    ALWAYS_DOWN, FIXED, Lab, NONE, STORMBREAK, assert_refused, assert_within, run, scenario,
};

/// Four replicas, each of which serves 50 calls a second.
fn four(hops: &[&str], faults: &[&str]) -> String {
    scenario(hops, faults) + "replicas = 4\n"
}

fn with_one_down(hops: &[&str], error: &str) -> Value {
    run(&four(hops, &[&format!("{ALWAYS_DOWN}, replica = 2, error = '{error}'")]))
}

#[test]
fn other_policies_take_the_replicas_in_turn() {
    assert_eq!(with_one_down(&[NONE], "unavailable")["failed_calls"], 500);
    assert_within(&with_one_down(&[FIXED], "unavailable")["mean_amplification"], 1.25, 1.4);
}

#[test]
fn the_last_hop_avoids_a_bad_replica_if_it_uses_stormbreak() {
    let writes = format!("{STORMBREAK}, safe_to_repeat = false");
    let result = with_one_down(&[NONE, &writes], "unavailable");
    assert_within(&result["failed_calls"], 1.0, 10.0);
    assert_eq!(result["no_library"]["failed_calls"], 500);
    assert_eq!(with_one_down(&[&writes], "refused")["failed_calls"], 0);
    assert_eq!(with_one_down(&[&writes, NONE], "unavailable")["failed_calls"], 500);
}

#[test]
fn replicas_share_the_capacity_and_a_fault_is_at_all_unless_it_names_one() {
    // At a quarter of its speed, a replica serves half of the 25 calls that it gets in a second.
    let slow = "kind = 'slowdown', factor = 4, at = '0s', duration = '1h'";
    let hop = "policy = 'none', deadline = '200ms'";
    let one = run(&four(&[hop], &[&format!("{slow}, replica = 4")]));
    assert_within(&one["success_rate"], 0.75, 0.76);
    assert_within(&run(&four(&[hop], &[slow]))["success_rate"], 0.0, 0.02);
}

#[test]
fn replicas_that_do_not_exist_or_would_not_fit_in_memory_are_refused() {
    let fifth = format!("{ALWAYS_DOWN}, replica = 5");
    assert_refused(&four(&[NONE], &[&fifth]), "run", "must be from 1 to 4, not 5");
    for count in [0, 101] {
        let text = scenario(&[NONE], &[]) + &format!("replicas = {count}");
        assert_refused(&text, "audit", "dependency.replicas");
    }
    let fleet = scenario(&[&format!("{STORMBREAK}, instances = 500")], &[]) + "replicas = 100";
    assert_refused(&fleet, "run", "50,000 instances in use");
}

#[test]
fn a_surge_has_no_replica() {
    let surge = "kind = 'surge', factor = 2, at = '1s', duration = '1s', replica = 1";
    let warning = Lab::with(four(&[NONE], &[surge])).exec("audit s.toml").stderr;
    assert!(warning.contains("fault[0].replica") && warning.contains("no effect"), "{warning}");
}
