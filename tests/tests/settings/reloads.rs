use stormbreak::{DependencySettings, Hedging, Outcome, RetryBudget};
use stormbreak_tests::{ms, quick};

use crate::{built, fail, fail_with, peer, settings, shown};

const INCIDENT: &str = "deadline = '1s'\nattempts = 1\nmax_in_flight = 2\nadaptive_limit = false\n\
    budget.ratio = 0\nbreaker.open_for = '2s'\nhedging = true\nexternal = true";

#[test]
fn reload_gives_the_same_settings_as_a_restart() {
    let in_code = || quick().deadline(ms(3000)).max_in_flight(9);
    let files = [INCIDENT, "budget.floor = 1\nbreaker.window = '1s'", "attempts = 2", ""];
    for (first, second) in files.iter().flat_map(|first| files.map(|second| (first, second))) {
        let dependency = in_code().settings(settings(first)).build().unwrap();
        dependency.reload(&settings(second)).unwrap();
        let restarted = built(in_code().settings(settings(second)));
        assert_eq!(shown(&dependency), restarted, "{first:?} then {second:?}");
    }
}

#[test]
fn reload_undoes_earlier_updates() {
    let dependency = peer().build().unwrap();
    dependency.update().budget(RetryBudget::builder().strict()).apply().unwrap();
    dependency.update().never_retry().max_in_flight(Some(1)).apply().unwrap();
    dependency.reload(&DependencySettings::default()).unwrap();
    assert_eq!(shown(&dependency), built(peer()));
}

#[tokio::test(start_paused = true)]
async fn bad_reload_and_check_change_nothing() {
    let dependency = quick().build().unwrap();
    dependency.check_settings(&settings(INCIDENT)).unwrap();
    for bad in
        ["attempt_timeout = '0s'", "breaker.min_attempts = 0", "idempotency_keys.header = ''"]
    {
        dependency.reload(&settings(&format!("{INCIDENT}\n{bad}"))).unwrap_err();
    }
    assert_eq!(shown(&dependency), built(quick()));
    assert_eq!(fail(&dependency).await.attempts(), 3);
}

#[test]
fn shared_budget_follows_the_one_dependency_that_has_its_keys() {
    let budget = RetryBudget::default();
    let [owner, other] = [(); 2].map(|()| peer().budget(budget.clone()).build().unwrap());
    owner.reload(&settings("budget.floor = 77")).unwrap();
    other.reload(&settings("attempts = 2")).unwrap();
    assert_eq!(other.budget().snapshot().allowed(), 77);
    owner.reload(&settings("")).unwrap();
    assert_eq!(other.budget().snapshot().allowed(), 3);
}

#[tokio::test(start_paused = true)]
async fn reload_keeps_a_pause_that_is_on_unless_its_settings_change() {
    let file = "attempts = 1\nshared_pause.max_waiting = 5";
    let dependency = peer().settings(settings(file)).build().unwrap();
    fail_with(&dependency, Outcome::throttled().retry_after(ms(5000))).await;
    dependency.reload(&settings(&format!("{file}\ndeadline = '1s'"))).unwrap();
    assert_eq!(dependency.shared_pause().unwrap().remaining(), Some(ms(5000)));
    dependency.reload(&settings("shared_pause.max_waiting = 6")).unwrap();
    assert_eq!(dependency.shared_pause().unwrap().remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn reload_keeps_what_pacing_has_learned() {
    for file in ["patient = true", "pacing.requests = { amount = 5, per = '1s' }"] {
        let dependency = peer().never_retry().settings(settings(file)).build().unwrap();
        fail_with(&dependency, Outcome::throttled().retry_after(ms(5000))).await;
        dependency.reload(&settings(&format!("{file}\ndeadline = '1s'"))).unwrap();
        assert_eq!(dependency.pacing().unwrap().pause().remaining(), Some(ms(5000)), "{file}");
    }
}

#[test]
fn switch_that_is_true_keeps_the_details_that_the_code_gave() {
    let in_code = || peer().hedging(Hedging::after(ms(40)));
    assert_eq!(built(in_code().settings(settings("hedging = true"))), built(in_code()));
}
