use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak_core::context;
use stormbreak_core::internal::{attempt_timed_out, deadline_exceeded};
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn opens_when_half_of_at_least_100_attempts_fail() {
    for (successes, failures_to_open) in [(0, 100), (50, 50), (70, 70)] {
        let breaker = with_all_rules().build().unwrap();
        send(&breaker, GOOD, successes);
        assert_eq!(send(&breaker, BAD, 200), failures_to_open);
        assert_eq!(start(&breaker).err().unwrap().kind(), ErrorKind::CircuitOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn ratio_is_over_the_attempts_of_the_last_window_only() {
    let breaker =
        with_all_rules().failure_ratio(0.25).min_attempts(4).window(ms(1000)).build().unwrap();
    send(&breaker, GOOD, 300);
    advance(ms(600)).await;
    send(&breaker, GOOD, 30);
    advance(ms(600)).await;
    assert_eq!(send(&breaker, BAD, 200), 10);
}

#[tokio::test(start_paused = true)]
async fn opens_when_ten_failures_have_run_unbroken_for_a_second() {
    for (before, gap, success_between, state) in
        [(9, 1000, 0, Open), (8, 1000, 0, Closed), (50, 999, 0, Closed), (50, 1000, 1, Closed)]
    {
        let breaker = with_all_rules().build().unwrap();
        send(&breaker, GOOD, 100);
        send(&breaker, BAD, before);
        send(&breaker, GOOD, success_between);
        advance(ms(gap)).await;
        send(&breaker, BAD, 1);
        assert_eq!(breaker.state(), state, "{before} failures, then {gap} ms");
    }
    assert_eq!(send(&with_all_rules().streak(2, ms(0)).build().unwrap(), BAD, 9), 2);
}

#[tokio::test(start_paused = true)]
async fn steady_30_percent_of_failures_never_opens_it() {
    for seed in 0..10 {
        let (breaker, mut rng) =
            (CircuitBreaker::default(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let gap = ms([2, 20, 100, 1000, 60_000][seed as usize % 5]);
        for _ in 0..1500 {
            assert_eq!(send(&breaker, if rng.random_bool(0.3) { BAD } else { GOOD }, 1), 1);
            advance(gap).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_dependencys_own_faults_count() {
    for (outcome, state) in [
        (Outcome::neutral(), Closed),
        (Outcome::throttled(), Closed),
        (Outcome::transient().do_not_retry(), Closed),
        (Outcome::never_sent(), Open),
        (Outcome::timeout(), Open),
    ] {
        let breaker = with_all_rules().build().unwrap();
        send(&breaker, outcome, 100);
        assert_eq!(breaker.state(), state, "{outcome:?}");
    }
}

fn hair_trigger() -> CircuitBreaker {
    with_all_rules().min_attempts(1).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn hanging_up_counts_only_after_half_the_allowed_time() {
    for (allowed, patience, state) in
        [(None, 4999, Closed), (None, 5000, Open), (Some(100), 49, Closed), (Some(100), 50, Open)]
    {
        let breaker = hair_trigger();
        let layer =
            allowed.map_or(layer(&breaker), |allowed| layer(&breaker).attempt_time(ms(allowed)));
        let hung = layer.layer(service_fn(|()| pending::<Result<Outcome, BoxError>>()));
        assert!(timeout(ms(patience), hung.oneshot(())).await.is_err());
        assert_eq!(breaker.state(), state, "{patience} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_counts_only_under_a_deadline_nearly_as_long_as_our_own() {
    for (inherited, state) in [(1, Closed), (4999, Closed), (9000, Open)] {
        let breaker = hair_trigger();
        let timing_out = service_fn(|()| async { Ok::<_, BoxError>(Outcome::timeout()) });
        let call = layer(&breaker).layer(timing_out).oneshot(());
        let _ = context::with_deadline(ms(inherited), call).await.unwrap();
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn rejection_from_below_is_read_without_the_classifier() {
    for (rejection, state) in [(deadline_exceeded(true), Closed), (attempt_timed_out(), Open)] {
        let breaker = hair_trigger();
        let failing = service_fn(|()| async { Err::<Outcome, _>(BoxError::from(rejection)) });
        let error = layer(&breaker).layer(failing).oneshot(()).await.unwrap_err();
        assert_eq!((error.kind(), breaker.state()), (rejection.kind(), state));
    }
}

#[tokio::test(start_paused = true)]
async fn never_trip_stays_closed() {
    let breaker = with_all_rules().never_trip().build().unwrap();
    assert_eq!(send(&breaker, BAD, 200), 200);
}

#[tokio::test(start_paused = true)]
async fn results_from_before_a_change_do_not_count_after_it() {
    let breaker = hair_trigger();
    let [success, failure, late_success] = [(); 3].map(|()| start(&breaker).unwrap());
    send(&breaker, BAD, 1);
    success.end(GOOD);
    assert_eq!(breaker.state(), Open);
    breaker.reset();
    failure.end(BAD);
    assert_eq!(breaker.state(), Closed);
    let [first, second] = [(); 2].map(|()| start(&breaker).unwrap());
    breaker.reset();
    [late_success, first, second].into_iter().for_each(|attempt| attempt.end(GOOD));
    assert_eq!(send(&breaker, BAD, 9), 1);
}

#[tokio::test(start_paused = true)]
async fn deferred_outcome_counts_when_the_body_ends_but_a_probe_does_not_wait() {
    let breaker = hair_trigger();
    let defer = || admit(&breaker, First, Route::default()).unwrap().defer();
    let mut late = defer();
    assert_eq!(breaker.state(), Closed);
    late.report(BAD);
    half_open(&breaker).await;
    let _still_streaming = defer();
    assert_eq!(breaker.state(), Ramping);
}

#[tokio::test(start_paused = true)]
async fn deferred_response_is_handed_to_the_classifier_to_watch() {
    #[derive(Clone)]
    struct FailsLate;

    impl Classify<(), BoxError> for FailsLate {
        fn classify(&self, _result: &Result<(), BoxError>) -> Outcome {
            stormbreak_core::internal::Verdict { health: Health::Deferred, ..GOOD.into() }.into()
        }

        fn watch(&self, (): &mut (), mut late: stormbreak_core::internal::LateOutcome) {
            late.report(BAD);
        }
    }

    let breaker = hair_trigger();
    let layer = CircuitBreakerLayer::new(breaker.clone(), FailsLate);
    layer.layer(service_fn(|()| async { Ok(()) })).oneshot(()).await.unwrap();
    assert_eq!(breaker.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn successes_count_again_after_a_change() {
    let breaker = hair_trigger();
    breaker.reset();
    send(&breaker, GOOD, 5);
    assert_eq!(send(&breaker, BAD, 9), 5);
}
