//! Reading scenario files, good and bad.

use crate::{ALWAYS_DOWN, Lab, MINIMAL, assert_refused, assert_within, run, scenario};

const EVERY_KEY: &str = include_str!("../fixtures/every-key.toml");

#[test]
fn a_file_with_every_key_opens_and_only_the_removed_ones_get_a_warning() {
    let lab = Lab::with(EVERY_KEY);
    let output = lab.exec("run s.toml");
    let warnings: Vec<_> = output.stderr.lines().collect();
    assert_eq!((output.code, warnings.len()), (0, 2));
    assert!(warnings[0].contains("line 56: hop[2].breaker.probes: has no effect"));
    assert!(warnings[1].contains("hop[2].breaker.probe_lease: has no effect"));
    assert!(output.stdout.starts_with("Every key (20 s"));
    assert_eq!(lab.json("audit s.toml")["worst_case_multiplier"], 10.0);
}

#[test]
fn a_file_with_every_key_for_routes_and_overload_opens_without_a_warning() {
    let output = Lab::with(include_str!("../fixtures/overload-keys.toml")).exec("run s.toml");
    assert_eq!((output.code, output.stderr.as_str()), (0, ""));
    assert!(output.stdout.contains("on route export"));
}

#[test]
fn a_minimal_file_needs_no_other_key() {
    let result = run(MINIMAL);
    assert_eq!(result["scenario"], "s");
    assert_eq!(result["peak_amplification"], 3.0);
    assert_eq!(result["max_attempts_per_request"], 3);
    assert_eq!(result["recovery_seconds"], 0);
    assert_within(&result["success_rate"], 0.805, 0.815);
}

#[test]
fn every_layer_setting_changes_the_run() {
    let faults = [
        "kind = 'stall', at = '3s', duration = '9s'",
        "kind = 'errors', share = 0.3, at = '1s', duration = '1s'",
    ];
    let with = |setting: &str| {
        run(&scenario(
            &[&format!("policy = 'stormbreak', attempt_timeout = '1s'\n{setting}")],
            &faults,
        ))
    };
    let defaults = with("");
    for setting in [
        "attempts = 1",
        "deadline = '1200ms'",
        "instances = 20",
        "backoff.base = '1s'",
        "backoff.cap = '10ms'",
        "budget.ratio = 0.5",
        "budget.window = '200ms'",
        "budget.floor = 100",
        "budget.burst = 1",
        "breaker.failure_ratio = 0.1",
        "breaker.streak = { failures = 1,lasting = '0s' }",
        "breaker.open_for = '3s'",
        "breaker.max_open_for = '1s'",
        "breaker.ramp = '0s'",
        "breaker.never_trip = true",
    ] {
        assert!(with(setting) != defaults, "{setting}");
    }
    let ratio = "breaker.failure_ratio = 0.2";
    assert!(with(&format!("{ratio}\nbreaker.window = '1s'")) != with(ratio));
    let down = |least| {
        run(&scenario(
            &[&format!("policy = 'stormbreak', breaker.min_attempts = {least}")],
            &[ALWAYS_DOWN],
        ))
    };
    assert!(down(5) != down(100));
}

#[test]
fn a_budget_with_no_delay_refuses_the_retries_of_a_blip() {
    let failed = |key: &str| {
        let text = Lab::new().ok("scenarios blip-protected").replace("50ms", "200ms");
        run(&text.replace("attempts = 3", key))["failed_calls"].clone()
    };
    // The blip fails 180 first attempts.
    assert_within(&failed(""), 0.0, 18.0);
    assert_within(&failed("budget.max_delay = '0s'"), 140.0, 165.0);
}

#[test]
fn files_as_windows_saves_them_give_the_same_result() {
    let clean = MINIMAL.replace("gateway", "café");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    let expected = run(&clean);
    for bytes in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(Lab::with(bytes).json("run s.toml"), expected);
    }
    assert_refused(&windows.replace("= 3", "= 0"), "run", "line 8: hop[0].attempts");
}

#[test]
fn letter_case_and_unseen_characters_make_no_difference() {
    let expected = run(MINIMAL);
    for (clean, typed) in [
        ("fixed", "Fixed"),
        ("errors", "ERRORS "),
        ("200ms", "200 MS"),
        (" = ", "\u{a0}= "),
        ("\n", "\r"),
    ] {
        assert_eq!(run(&MINIMAL.replace(clean, typed)), expected, "{typed:?}");
    }
}

#[test]
fn a_legacy_code_page_runs_with_a_warning() {
    let output = Lab::with([b"\n# caf\xe9\n", MINIMAL.as_bytes()].concat()).exec("audit s.toml");
    assert_eq!(output.code, 0);
    assert!(output.stderr.contains("line 2: a character is lost; save the file as UTF-8"));
}

#[test]
fn a_mistake_names_its_key_and_line() {
    for (right, wrong, message) in [
        ("attempts =", "atempts =", "line 8: hop[0].atempts: unknown key `atempts`, expected"),
        ("[[fault]]", "[[faults]]", "line 16: faults: unknown key"),
        ("rps = 90\n", "\n", "line 1: load: missing key `rps`"),
        ("rps = 90", "rps = 0", "line 2: load.rps: must be from 0.01 to 1000000, not 0"),
        ("rps = 90", "rps = nan", "line 2: load.rps: must be from"),
        (
            "rps = 90",
            "rps = '90'",
            "line 2: load.rps: invalid type: string \"90\", expected a number",
        ),
        ("[[hop]]", "[hop]", "line 5: hop: invalid type: map, expected tables in double brackets"),
        ("\"40s\"", "40", "line 3: load.duration: invalid type: integer `40`, expected a duration"),
        ("\"40s\"", "'40'", "line 3: load.duration: \"40\" is not a duration"),
        ("\"40s\"", "40s", "line 3: `duration = 40s`"),
        ("\"40s\"", "'2 days'", "line 3: load.duration: \"2 days\" is over the limit of 24 h"),
        ("\"fixed\"", "'naive'", "line 7: hop[0].policy: unknown value `naive`"),
        ("\"gateway\"", r#""\u001b[2J""#, "line 6: hop[0].name: must be 1 to 80 printable"),
        ("= 3", "= -3", "line 8: hop[0].attempts: invalid value"),
        ("= 3", "= 3\nattempts = 4", "line 9: `attempts = 4`: duplicate key"),
        ("\"1s\"", "'0s'", "line 10: hop[0].attempt_timeout: must be longer than zero"),
        ("= 150", "= inf", "line 13: dependency.capacity_rps: must be from"),
        ("\"20s\"", "'40s'", "line 18: fault[0].at: must be before the load ends, at 40 s"),
        ("\"errors\"", "'slowdown'", "line 16: fault[0].factor: a slowdown needs this key"),
        ("\"errors\"", "'errors'\nshare = 30", "line 18: fault[0].share: must be from 0 to 1"),
    ] {
        assert_refused(&MINIMAL.replace(right, wrong), "audit", &format!("s.toml, {message}"));
    }
}

#[test]
fn a_setting_that_the_layers_refuse_names_its_key_and_line() {
    assert_refused(
        &EVERY_KEY.replace("instances = 2", "max_in_flight = 0"),
        "audit",
        "line 30: hop[2].max_in_flight: ",
    );
    assert_refused(
        &EVERY_KEY.replace("ratio = 0.2", "ratio = -1"),
        "audit",
        "line 44: hop[2].budget.ratio: ",
    );
    assert_refused(
        &EVERY_KEY.replace("probes = 2", "probes = -1"),
        "run",
        "line 56: hop[2].breaker.probes: ",
    );
    assert_refused(
        &EVERY_KEY.replace("burst", "bursts"),
        "run",
        "line 47: hop[2].budget.bursts: unknown key",
    );
}

#[test]
fn a_key_of_another_policy_is_a_warning() {
    let output = Lab::with(MINIMAL.replace("fixed", "stormbreak")).exec("audit s.toml");
    assert_eq!(output.code, 0);
    assert_eq!(
        output.stderr,
        "warning: s.toml, line 9: hop[0].delay: has no effect with this `policy`\n"
    );
}

#[test]
fn a_missing_file_points_to_the_built_in_scenarios() {
    assert_refused(MINIMAL, "run incident", "cannot read incident: no such file, nor one of");
}

#[test]
fn a_mistake_in_a_route_names_its_key_and_line() {
    let text = format!(
        "{MINIMAL}route = 'a'\n[[route]]\nname = 'a'\n[[route]]\nname = 'b'\nlatency = '1s'"
    );
    for (right, wrong, message) in [
        ("route = 'a'", "route = 'c'", "line 20: fault[0].route: no [[route]] has the name \"c\""),
        ("'b'", "'a'", "line 24: route[1].name: an earlier route has the same name"),
        ("'b'", "'b'\nweight = 0", "line 25: route[1].weight: must be from"),
        ("\"20ms\"", "'0s'", "line 25: route[1].latency: needs a `latency` above zero in"),
        ("\"errors\"", "'surge'", "line 16: fault[0].factor: a surge needs this key"),
        ("= 150", "= 150\nhalf_speed_at = 0", "line 14: dependency.half_speed_at: must be from 1"),
    ] {
        assert_refused(&text.replace(right, wrong), "audit", &format!("s.toml, {message}"));
    }
}
