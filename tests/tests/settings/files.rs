use std::time::Duration;

use stormbreak::{
    CircuitBreaker, DependencySettings, Hedging, IdempotencyKeyLayer, JitterBackoff, Pacing,
    RetryBudget, SharedPause,
};
use stormbreak_tests::ms;

use crate::{built, peer, settings};

const EVERY_KEY: &str = r#"# No value here is a default.
deadline = "2s"
attempt_timeout = "750ms"
attempts = 5
max_in_flight = 40
adaptive_limit = false
breaker_per_host = true
external = true
long_streams = true
hedging = { after = "150ms" }
shared_pause = { max_pause = "30s", max_waiting = 7, max_scopes = 8 }
idempotency_keys = { header = "X-Key", quoted = true }
backoff = { base = "10ms", cap = "1.5s", max_hint = "1m 30s" }
budget = { ratio = 0.2, window = "5s", floor = 9, burst = 0.5, max_delay = "300ms" }

[breaker]
never_trip = true
window = "7s"
max_scopes = 12
failure_ratio = 0.75
min_attempts = 20
streak = { failures = 4, lasting = "200ms" }
open_for = "3s"
max_open_for = "9s"
ramp = "6s"
"#;

fn from_file(text: &str) -> String {
    built(peer().settings(settings(text)))
}

#[test]
fn every_key_sets_what_the_builders_method_of_that_name_sets() {
    let backoff = JitterBackoff::builder().base(ms(10)).cap(ms(1500)).max_hint(ms(90_000));
    let budget = RetryBudget::builder().ratio(0.2).window(ms(5000)).floor(9).burst(0.5);
    let breaker = CircuitBreaker::builder().never_trip().window(ms(7000)).max_scopes(12);
    let breaker = breaker.failure_ratio(0.75).min_attempts(20).streak(4, ms(200)).ramp(ms(6000));
    let breaker = breaker.open_for(ms(3000)).max_open_for(ms(9000));
    let pause = SharedPause::builder().max_pause(ms(30_000)).max_waiting(7).max_scopes(8);
    let keys = IdempotencyKeyLayer::builder().header("x-key").quoted();
    let in_code = peer()
        .deadline(ms(2000))
        .attempt_timeout(ms(750))
        .attempts(5)
        .max_in_flight(40)
        .without_adaptive_limit()
        .breaker_per_host()
        .external()
        .long_streams()
        .hedging(Hedging::after(ms(150)))
        .shared_pause(pause.build().unwrap())
        .idempotency_keys_with(keys.build().unwrap())
        .backoff(backoff.build().unwrap())
        .budget(budget.max_delay(ms(300)).build().unwrap())
        .breaker(breaker.build().unwrap());
    assert_eq!(from_file(EVERY_KEY), built(in_code));
}

/// The other tests compare what `Debug` shows, so it must leave nothing out.
#[test]
fn debug_shows_every_setting() {
    let defaults = built(peer());
    let lines: Vec<_> = EVERY_KEY.lines().filter(|line| line.contains(" = ")).collect();
    let (top, breaker) = lines.split_at(lines.iter().position(|it| it.contains("never")).unwrap());
    let breaker = breaker.iter().map(|line| format!("breaker.{line}"));
    for line in top.iter().map(|line| line.to_string()).chain(breaker) {
        assert_ne!(from_file(&line), defaults, "{line}");
    }
    let shown = from_file(EVERY_KEY);
    for part in [
        "deadline: Some(2s), attempt_timeout: Some(750ms)",
        "attempts: 5, base: 10ms, cap: 1.5s, max_hint: 90s",
        "max_in_flight: Some(40), adaptive_limit: false",
        "after: 150ms",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
}

#[test]
fn patience_and_pacing_have_keys() {
    let text = "patient = true\n[pacing]\nrequests = { amount = 500, per = '1m' }\n\
        cost = { amount = 9000, per = '1s' }\nmax_pause = '30s'\nmax_waiting = 7\nmax_scopes = 8";
    let pacing = Pacing::builder().requests(500, ms(60_000)).cost(9000, ms(1000));
    let pacing = pacing.max_pause(ms(30_000)).max_waiting(7).max_scopes(8).build().unwrap();
    assert_eq!(from_file(text), built(peer().patient().pacing(pacing)));
    assert_eq!(from_file("pacing = true"), built(peer().pacing(Pacing::default())));
    assert_ne!(from_file("pacing = true"), from_file("patient = true"));
    assert_eq!(settings(&toml::to_string(&settings(text)).unwrap()), settings(text));
}

#[test]
fn words_and_switches_turn_things_on_and_off() {
    let on = peer().hedging(Hedging::at_p95()).shared_pause(SharedPause::default());
    let on = on.idempotency_keys().retry_once_on_reset().deadline(Duration::MAX);
    let text = "hedging = true\nshared_pause = true\nidempotency_keys = true\n\
        attempts = 'once_on_reset'\ndeadline = 'none'";
    assert_eq!(from_file(text), built(on.clone()));

    let never_trips = CircuitBreaker::builder().never_trip().build().unwrap();
    let on = on.max_in_flight(1).attempt_timeout(ms(1)).external().breaker(never_trips);
    let text = "hedging = false\nshared_pause = false\nidempotency_keys = false\nattempts = 3\n\
        deadline = '10s'\nmax_in_flight = 'none'\nattempt_timeout = 'none'\nexternal = false\n\
        breaker.never_trip = false";
    assert_eq!(built(on.settings(settings(text))), built(peer()));
}

#[test]
fn absent_key_keeps_the_builders_value_and_turns_on_no_rule() {
    assert_eq!(from_file("[breaker]\n[budget]\n[backoff]"), built(peer()));

    let in_code = |budget: stormbreak::budget::RetryBudgetBuilder, window, cap| {
        let breaker = CircuitBreaker::builder().ramp(ms(5)).window(ms(window));
        let backoff = JitterBackoff::builder().attempts(7).base(ms(3)).cap(ms(cap));
        peer()
            .budget(budget.floor(50).build().unwrap())
            .breaker(breaker.build().unwrap())
            .backoff(backoff.build().unwrap())
    };
    let file = settings("budget.burst = 0.5\nbreaker.window = '2s'\nbackoff.cap = '9ms'");
    for budget in [RetryBudget::builder(), RetryBudget::builder().max_delay(ms(2000))] {
        let overridden = built(in_code(budget.clone(), 1000, 4).settings(file.clone()));
        assert_eq!(overridden, built(in_code(budget.burst(0.5), 2000, 9)));
        assert!(!overridden.contains("failure_ratio") && !overridden.contains("open_for"));
    }
}

#[test]
fn file_overrides_the_builder_in_either_order() {
    let expected = built(peer().deadline(ms(5)));
    assert_eq!(built(peer().deadline(ms(1)).settings(settings("deadline = '5ms'"))), expected);
    assert_eq!(built(peer().settings(settings("deadline = '5ms'")).deadline(ms(1))), expected);
}

#[test]
fn file_gives_the_same_settings_however_it_is_saved_or_spelled() {
    let crlf = EVERY_KEY.replace('\n', "\r\n");
    for text in [format!("\u{feff}{EVERY_KEY}"), format!("\u{feff}{crlf}"), crlf] {
        assert_eq!(settings(&text), settings(EVERY_KEY));
    }
    for spelling in ["1500ms", "1.5s", "1s 500ms", " 1500 MS "] {
        assert_eq!(settings(&format!("deadline = '{spelling}'")), settings("deadline = '1.5s'"));
    }
    let typed = "deadline = 'None'\nattempts = '2'\nhedging = 'TRUE'\nbudget.ratio = 1";
    let clean = "deadline = 'none'\nattempts = 2\nhedging = true\nbudget.ratio = 1.0";
    assert_eq!(settings(typed), settings(clean));
}

#[test]
fn settings_survive_being_written_and_read_again() {
    let words = "deadline = 'none'\nattempts = 'once_on_reset'\nmax_in_flight = 'none'\n\
        hedging = true\nshared_pause = false";
    for original in [EVERY_KEY, words, ""].map(settings) {
        assert_eq!(settings(&toml::to_string(&original).unwrap()), original);
        let json = serde_json::to_string(&original).unwrap();
        assert_eq!(serde_json::from_str::<DependencySettings>(&json).unwrap(), original);
    }
    let json = serde_json::to_string(&settings("backoff.base = '0.25s'")).unwrap();
    assert_eq!(json, r#"{"backoff":{"base":"250ms"}}"#);
}

#[test]
fn unknown_key_or_malformed_value_is_named_in_any_format() {
    for (text, expected) in [
        ("dedline = '1s'", "unknown field `dedline`"),
        ("budget.ration = 1", "`budget`: unknown field `ration`"),
        ("breaker.streak.for = 1", "`breaker.streak`: unknown field `for`"),
        ("hedging.delay = '1s'", "`hedging`: unknown field `delay`"),
        ("deadline = 250", "`deadline`: invalid value: integer `250`, expected a duration with"),
        ("deadline = '18446744073709551615s 1000ms'", "`deadline`: invalid value"),
        ("attempt_timeout = '-1s'", "`attempt_timeout`: invalid value"),
        ("attempts = -1", "`attempts`: invalid value"),
        ("attempts = 5000000000", "`attempts`: invalid value"),
        ("max_in_flight = 1.5", "`max_in_flight`: invalid type"),
        ("external = 1", "`external`: invalid type"),
        ("budget = 3", "`budget`: invalid type"),
        ("budget.ratio = '10%'", "`budget.ratio`: invalid type"),
        ("backoff.cap = 'none'", "`backoff.cap`: invalid value"),
        ("breaker.streak.lasting = 'soon'", "`breaker.streak.lasting`: invalid value"),
        ("hedging = 'p95'", "`hedging`: invalid value"),
        ("hedging.after = true", "`hedging.after`: invalid type"),
    ] {
        let error = toml::from_str::<DependencySettings>(&format!("\n\n{text}")).unwrap_err();
        assert!(error.message().contains(expected), "{text}: {error}");
        assert!(error.to_string().contains("line 3"), "{text}: {error}");

        let json = serde_json::to_string(&toml::from_str::<toml::Table>(text).unwrap()).unwrap();
        let error = serde_json::from_str::<DependencySettings>(&json).unwrap_err().to_string();
        assert!(error.contains(expected), "{json}: {error}");
        assert!(error.matches("invalid setting").count() <= 1, "{error}");
    }
    let twice = r#"{"budget": {"floor": 1, "floor": 2}}"#;
    let error = serde_json::from_str::<DependencySettings>(twice).unwrap_err();
    assert!(error.to_string().contains("duplicate field `budget.floor`"), "{error}");
}

#[test]
fn value_out_of_range_is_named_by_its_whole_key() {
    let running = peer().build().unwrap();
    for line in [
        "deadline = '0s'",
        "attempt_timeout = '0s'",
        "attempts = 0",
        "max_in_flight = 0",
        "budget.ratio = nan",
        "budget.window = '0s'",
        "budget.burst = 2",
        "breaker.window = '0s'",
        "breaker.max_scopes = 0",
        "breaker.failure_ratio = 0",
        "breaker.min_attempts = 0",
        "breaker.streak = { failures = 0, lasting = '1s' }",
        "breaker.streak = { failures = 3 }",
        "breaker.open_for = '0s'",
        "breaker.max_open_for = '1ms'",
        "shared_pause.max_pause = '0s'",
        "shared_pause.max_scopes = 0",
        "pacing.requests = { amount = 0, per = '1s' }",
        "pacing.cost = { amount = 5 }",
        "idempotency_keys.header = 'two words'",
    ] {
        let error = peer().settings(settings(line)).build().unwrap_err();
        assert_eq!(error.setting(), line.split(' ').next().unwrap());
        assert_eq!(running.check_settings(&settings(line)), Err(error.clone()));
        assert_eq!(running.reload(&settings(line)), Err(error));
    }
}

#[test]
fn keys_for_slow_apis_set_what_the_builders_methods_set() {
    let file = "idle_timeout = '45s'\nretry_refused_writes = true\nbackoff.rate_limit_wait = '1m'";
    let backoff = JitterBackoff::builder().rate_limit_wait(ms(60_000)).build().unwrap();
    let in_code = peer().idle_timeout(ms(45_000)).retry_refused_writes().backoff(backoff);
    assert_eq!(from_file(file), built(in_code));
    for line in file.lines() {
        assert_ne!(from_file(line), built(peer()), "{line}");
    }
}

/// The fixture is the first release's listing of every key, and is never changed.
#[test]
fn file_of_the_first_release_opens_and_its_values_apply() {
    let file = include_str!("first-release.toml");
    assert_ne!(from_file(file), from_file(&file.replace("attempts = 3", "attempts = 2")));
}
