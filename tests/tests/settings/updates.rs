use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::{io, thread};

use stormbreak::StopReason::{Budget, Disabled, OutOfAttempts};
use stormbreak::{
    BreakerState, CircuitBreaker, Classifier, ErrorKind, Event, Hedging, IdempotencyKeyLayer,
    JitterBackoff, Outcome, RetryBudget, SharedPause,
};
use stormbreak_tests::{ms, quick, short_waits};
use tokio::time::sleep;
use tower::{Layer, service_fn};

use crate::{built, fail, patience, peer, shown};

#[test]
fn update_sets_what_the_builders_method_of_that_name_sets() {
    let backoff = JitterBackoff::builder().base(ms(7)).build().unwrap();
    let (budget, breaker) =
        (RetryBudget::builder().floor(8), CircuitBreaker::builder().min_attempts(9));
    let dependency = peer().build().unwrap();
    let update = dependency.update().deadline(ms(50)).attempt_timeout(ms(20)).retry_once_on_reset();
    let update = update.backoff(backoff.clone()).budget(budget.clone()).breaker(breaker.clone());
    let update = update.max_in_flight(Some(4)).adaptive_limit(false).breaker_per_host(true);
    let update = update.hedging(Some(Hedging::at_p95())).shared_pause(Some(SharedPause::default()));
    let update = update.idempotency_keys(Some(IdempotencyKeyLayer::new()));
    let update = update.idle_timeout(ms(30)).retry_refused_writes(true).patient(true);
    update.external(true).long_streams(true).apply().unwrap();

    let expected = peer()
        .deadline(ms(50))
        .attempt_timeout(ms(20))
        .retry_once_on_reset()
        .backoff(backoff)
        .budget(budget.build().unwrap())
        .breaker(breaker.build().unwrap())
        .max_in_flight(4)
        .without_adaptive_limit()
        .breaker_per_host()
        .hedging(Hedging::at_p95())
        .shared_pause(SharedPause::default())
        .idempotency_keys()
        .idle_timeout(ms(30))
        .retry_refused_writes()
        .patient()
        .external()
        .long_streams();
    assert_eq!(shown(&dependency), built(expected));
}

#[tokio::test(start_paused = true)]
async fn service_made_before_an_update_follows_it() {
    let dependency = quick().build().unwrap();
    let classifier = Classifier::new(|_: &io::Result<()>| Outcome::transient()).always_safe();
    let refusing = service_fn(|()| async { Err(io::ErrorKind::ConnectionRefused.into()) });
    let service = dependency.generic(classifier).layer(refusing);
    for (attempts, stop) in [(1, Disabled), (5, OutOfAttempts)] {
        dependency.clone().update().attempts(attempts).apply().unwrap();
        let report = service.send(()).await.unwrap_err().report();
        assert_eq!((report.attempts(), report.stop()), (attempts, stop));
    }
}

#[tokio::test(start_paused = true)]
async fn update_leaves_the_settings_that_it_does_not_name() {
    let dependency = quick().deadline(ms(700)).build().unwrap();
    dependency.update().never_retry().apply().unwrap();
    dependency.update().backoff(short_waits()).apply().unwrap();
    assert_eq!((fail(&dependency).await.attempts(), patience(&dependency).await), (1, ms(700)));
}

#[tokio::test(start_paused = true)]
async fn call_keeps_the_settings_that_it_began_with() {
    let dependency = quick().deadline(ms(900)).build().unwrap();
    let fail_slowly = async || {
        sleep(ms(100)).await;
        Err::<(), _>(())
    };
    let (retried, waited, ()) = tokio::join!(
        dependency.run(fail_slowly).retry_when(|()| true),
        patience(&dependency),
        async { dependency.update().never_retry().deadline(ms(30)).apply().unwrap() },
    );
    assert_eq!((retried.unwrap_err().report().attempts(), waited), (3, ms(900)));
    assert_eq!((fail(&dependency).await.attempts(), patience(&dependency).await), (1, ms(30)));
}

#[tokio::test(start_paused = true)]
async fn budget_counters_and_hooks_carry_on_after_an_update() {
    let retries = Arc::new(AtomicU32::new(0));
    let heard = retries.clone();
    let hook = move |event: &Event| {
        heard.fetch_add(matches!(event, Event::Retrying { .. }).into(), Relaxed);
    };
    let dependency = peer().backoff(short_waits()).attempts(9).on_event(hook).build().unwrap();
    assert_eq!(fail(&dependency).await.attempts(), 4);

    // The three retries are remembered, so a floor of five leaves two.
    dependency.update().budget(RetryBudget::builder().floor(5)).apply().unwrap();
    let report = fail(&dependency).await;
    assert_eq!((report.attempts(), report.stop()), (3, Budget));
    assert_eq!((dependency.snapshot().attempts(), retries.load(Relaxed)), (7, 5));
}

#[tokio::test(start_paused = true)]
async fn breaker_takes_new_settings_and_stays_open_through_an_update() {
    let dependency = peer().never_retry().build().unwrap();
    let strict = CircuitBreaker::builder().streak(2, ms(0)).open_for(ms(60_000));
    dependency.update().breaker(strict.clone()).apply().unwrap();
    fail(&dependency).await;
    fail(&dependency).await;
    dependency.update().breaker(strict.streak(50, ms(0))).deadline(ms(5)).apply().unwrap();
    assert_eq!(fail(&dependency).await.attempts(), 0);
    assert_eq!(dependency.snapshot().breaker_transitions(BreakerState::Open), 1);
}

#[tokio::test(start_paused = true)]
async fn attempt_in_flight_still_counts_against_the_limit_after_an_update() {
    let dependency = peer().max_in_flight(5).build().unwrap();
    let (_, second) = tokio::join!(patience(&dependency), async {
        dependency.update().max_in_flight(Some(1)).apply().unwrap();
        dependency.run(pending::<Result<(), ()>>).await
    });
    assert_eq!(second.unwrap_err().kind(), ErrorKind::OverLimit);
}

#[tokio::test(start_paused = true)]
async fn hedging_keeps_its_latencies_if_its_setting_is_unchanged() {
    let dependency = quick().hedging(Hedging::at_p95()).build().unwrap();
    let answer_after = async |millis| {
        let answer = async || {
            sleep(ms(millis)).await;
            Ok::<_, ()>(())
        };
        dependency.run(answer).retry_when(|()| true).await.unwrap();
    };
    for _ in 0..100 {
        answer_after(10).await;
    }
    dependency.update().hedging(Some(Hedging::at_p95())).apply().unwrap();
    answer_after(500).await;
    assert_eq!(dependency.snapshot().hedges(), 1);

    dependency.update().hedging(None).apply().unwrap();
    answer_after(500).await;
    assert_eq!(dependency.snapshot().hedges(), 1);
}

#[test]
fn bad_update_names_its_setting_and_changes_nothing() {
    let dependency = peer().build().unwrap();
    let good = || {
        let update = dependency.update().external(true).adaptive_limit(false);
        update
            .budget(RetryBudget::builder().floor(1))
            .breaker(CircuitBreaker::builder().min_attempts(1))
    };
    for (update, setting) in [
        (good().deadline(ms(0)), "deadline"),
        (good().attempt_timeout(ms(0)), "attempt_timeout"),
        (good().attempts(0), "attempts"),
        (good().budget(RetryBudget::builder().ratio(-1.0)), "ratio"),
        (good().breaker(CircuitBreaker::builder().min_attempts(0)), "min_attempts"),
        (good().max_in_flight(Some(0)), "max_in_flight"),
    ] {
        assert_eq!(update.apply().unwrap_err().setting(), setting);
        assert_eq!(shown(&dependency), built(peer()));
    }
    dependency.update().apply().unwrap();
    assert_eq!(shown(&dependency), built(peer()));
}

#[test]
fn concurrent_updates_are_neither_mixed_nor_lost() {
    let (dependency, start) = (peer().build().unwrap(), Barrier::new(3));
    for round in 1..200 {
        let update_to = |number: u32| {
            let update = dependency.update().deadline(ms(number.into())).attempts(number);
            let update = update.budget(RetryBudget::builder().floor(number));
            start.wait();
            update.apply().unwrap();
        };
        thread::scope(|threads| {
            threads.spawn(|| update_to(1));
            threads.spawn(|| update_to(2));
            start.wait();
            dependency
                .update()
                .max_in_flight(Some(round))
                .external(round % 2 == 1)
                .apply()
                .unwrap();
        });
        let winner = dependency.budget().snapshot().allowed() as u32;
        let budget = RetryBudget::builder().floor(winner).build().unwrap();
        let expected = peer().deadline(ms(winner.into())).attempts(winner).budget(budget);
        let expected = if round % 2 == 1 { expected.external() } else { expected };
        assert_eq!(shown(&dependency), built(expected.max_in_flight(round)));
    }
}
