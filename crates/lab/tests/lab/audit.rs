use serde_json::Value;

use crate::{ALWAYS_DOWN, FIXED, Lab, NO_BREAKER, NONE, STORMBREAK, assert_within, run, scenario};

fn audit(hops: &[&str]) -> Value {
    Lab::with(scenario(hops, &[])).json("audit s.toml")
}

/// The message of the finding with this code.
fn finding(hops: &[&str], code: &str) -> Option<String> {
    let audit = audit(hops);
    let found =
        audit["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == code);
    found.map(|finding| finding["message"].as_str().unwrap().to_owned())
}

#[test]
fn worst_case_multiplies_without_signals_and_adds_with_them() {
    let external = "policy = 'stormbreak', external = true";
    let chains: [(&[&str], f64); 9] = [
        (&[FIXED; 4], 81.0),
        (&[STORMBREAK; 4], 9.0),
        (&[STORMBREAK, NONE, NONE, NONE], 3.0),
        (&[STORMBREAK, NONE, STORMBREAK], 9.0),
        (&[STORMBREAK, "policy = 'stormbreak', retry = 'never'", STORMBREAK], 5.0),
        (&[STORMBREAK, "policy = 'stormbreak', retry = 'once_on_reset'"], 4.0),
        (&[FIXED, STORMBREAK, STORMBREAK], 15.0),
        (&[external, STORMBREAK], 9.0),
        (&["policy = 'none', attempts = 3"], 1.0),
    ];
    for (hops, worst) in chains {
        assert_eq!(audit(hops)["worst_case_multiplier"], worst, "{hops:?}");
    }
}

#[test]
fn multipliers_are_given_hop_by_hop() {
    let audit = audit(&[FIXED, STORMBREAK, STORMBREAK]);
    for (index, (worst, sustained)) in
        [(3.0, 3.0), (9.0, 3.3), (15.0, 3.63)].into_iter().enumerate()
    {
        assert_eq!(audit["hops"][index]["worst_case_multiplier"], worst);
        assert_within(
            &audit["hops"][index]["sustained_multiplier"],
            sustained - 1e-9,
            sustained + 1e-9,
        );
    }
}

/// This also checks the audit's copies of the layers' defaults.
#[test]
fn sustained_multiplier_is_what_a_long_outage_measures() {
    let fleet = format!("{NO_BREAKER}, instances = 100, budget.floor = 4");
    let generous = format!("{NO_BREAKER}, budget.ratio = 5");
    for hops in [&[NO_BREAKER][..], &[&fleet], &[&generous], &[FIXED, NO_BREAKER], &[FIXED, FIXED]]
    {
        let predicted = audit(hops)["sustained_multiplier"].as_f64().unwrap();
        let outage = scenario(hops, &[ALWAYS_DOWN]).replace("'20s'", "'60s'");
        assert_within(&run(&outage)["mean_amplification"], predicted * 0.97, predicted * 1.01);
    }
}

#[test]
fn the_audit_exits_1_only_above_the_maximum() {
    let lab = Lab::with(scenario(&[FIXED; 2], &[]));
    assert_eq!(lab.exec("audit s.toml --max-multiplier 9").code, 0);
    let over = lab.exec("audit s.toml --json --max-multiplier 8.9");
    assert_eq!(over.code, 1);
    assert!(over.stdout.contains(r#""worst_case_multiplier":9.0"#));
    assert_eq!(lab.exec("audit s.toml --max-multiplier NaN").code, 2);
}

#[test]
fn a_chain_too_large_to_run_can_still_be_audited() {
    assert_eq!(audit(&["policy = 'fixed', attempts = 10"; 12])["worst_case_multiplier"], 1e12);
}

#[test]
fn one_protected_hop_has_no_findings() {
    assert_eq!(audit(&[STORMBREAK, NONE])["findings"], serde_json::json!([]));
}

#[test]
fn naive_retries_lack_jitter_and_a_budget() {
    let hops = [NONE, FIXED, "policy = 'fixed', delay = '1s', jitter = true"];
    assert!(finding(&hops, "no_jitter").unwrap().starts_with("h1: "));
    assert!(finding(&hops, "no_budget").unwrap().starts_with("h1, h2: "));
    assert!(finding(&hops, "over_capacity").unwrap().contains("900 attempts"));
}

#[test]
fn several_retrying_hops_multiply_only_where_signals_break() {
    let said = |hops| finding(hops, "several_hops_retry").unwrap();
    assert!(said(&[STORMBREAK, STORMBREAK]).contains("add up"));
    assert!(said(&[STORMBREAK, NONE, STORMBREAK]).contains("multiply"));
}

#[test]
fn a_fleet_of_floors_is_found() {
    assert!(finding(&["policy = 'stormbreak', instances = 34"], "floor_above_ratio").is_some());
    assert!(finding(&["policy = 'stormbreak', instances = 33"], "floor_above_ratio").is_none());
}

#[test]
fn an_inner_timeout_longer_than_an_outer_one_is_found_unless_it_is_inherited() {
    let said = |hops: &[&str]| finding(hops, "inner_timeout_longer");
    let outer = "policy = 'none', attempt_timeout = '1s'";
    let retrying = format!("{FIXED}, attempt_timeout = '500ms'");
    assert_eq!(
        said(&[outer, NONE, &retrying]).unwrap(),
        "h2: its timeouts allow 1.9 s for a call, but h0 stops waiting after 1 s."
    );
    assert!(said(&[outer, STORMBREAK]).unwrap().contains("allow 10 s"));
    assert_eq!(said(&[outer, outer]), None);
    assert_eq!(said(&["policy = 'stormbreak', deadline = '1s'", STORMBREAK]), None);
}
