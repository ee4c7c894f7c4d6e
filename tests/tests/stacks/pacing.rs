//! Pacing keeps attempts within a quota. How it learns one is tested in `workloads/tests/jobs.rs`.

use std::time::Duration;

use futures_util::future::join_all;
use stormbreak::StopReason::*;
use stormbreak::{
    BreakerState, Dependency, ErrorKind, Outcome, Overrides, Pacing, PacingLayer, SharedPause,
};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};

use crate::support::*;

fn per_second(requests: u64) -> Pacing {
    Pacing::builder().requests(requests, ms(1000)).build().unwrap()
}

fn paced(pacing: &Pacing) -> Dependency {
    Dependency::builder("backend").pacing(pacing.clone()).build().unwrap()
}

/// The pacing in the preset's settings, and as a layer below each of the stacks.
fn clients(requests: u64, backend: &Backend) -> Vec<(Client, stormbreak::CircuitBreaker)> {
    let dependency = paced(&per_second(requests));
    let preset = Client::new(dependency.generic(SAFE).layer(backend.clone()));
    let below = STACKS.map(|stack| {
        let (setup, layer) = (Setup::new(1), PacingLayer::new(per_second(requests), SAFE));
        (setup.client(stack, layer.layer(backend.clone())), setup.breaker)
    });
    below.into_iter().chain([(preset, dependency.breaker().clone())]).collect()
}

#[tokio::test(start_paused = true)]
async fn calls_far_beyond_the_quota_use_all_of_it_and_never_open_the_breaker() {
    let backend = Backend::new(|_| (20, GOOD));
    for (client, breaker) in clients(10, &backend) {
        let (mut calls, start, before) = (Vec::new(), Instant::now(), backend.seen().len());
        for _ in 0..3000 {
            calls.push(tokio::spawn(client.clone().oneshot(())));
            sleep(ms(10)).await;
            assert_eq!(breaker.state(), BreakerState::Closed);
        }
        let results = join_all(calls).await;
        let errors: Vec<_> = results.into_iter().filter_map(|it| it.unwrap().err()).collect();
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Paused));
        let sent = backend.seen().len() - before;
        assert_eq!(sent, 3000 - errors.len());
        let used = sent as f64 / 10.0 / start.elapsed().as_secs_f64();
        assert!((0.95..=1.0).contains(&used), "{used}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_are_paced_too() {
    let backend = Backend::new(|index| (0, if index % 3 == 2 { GOOD } else { BUSY }));
    for (client, _) in clients(1, &backend) {
        let start = Instant::now();
        assert_eq!(ending(&client).await, (3, Final));
        assert!(start.elapsed() >= ms(2000));
    }
}

#[tokio::test(start_paused = true)]
async fn layer_works_alone_and_clones_share_one_quota() {
    let (pacing, start) = (per_second(10), Instant::now());
    let call =
        |_| PacingLayer::new(pacing.clone(), SAFE).layer(Backend::script(&[GOOD])).oneshot(());
    assert!(join_all((0..21).map(call)).await.iter().all(Result::is_ok));
    assert!((ms(2000)..ms(2100)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn corrected_cost_is_what_later_calls_pay_for() {
    for (estimated, actual) in [(100, 100), (10, 100), (400, 100), (0, 100)] {
        let pacing = Pacing::builder().cost(1000, ms(1000)).build().unwrap();
        let service = paced(&pacing).generic(SAFE).layer(Backend::new(|_| (20, GOOD)));
        let start = Instant::now();
        for _ in 0..101 {
            assert_eq!(
                service.send_with((), Overrides::new().cost(estimated)).await.unwrap(),
                GOOD
            );
            pacing.correct(estimated, actual);
        }
        assert!((ms(10_000)..ms(10_700)).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_costs_more_than_the_whole_quota_is_sent_and_then_paid_for() {
    let pacing = Pacing::builder().cost(1000, ms(1000)).build().unwrap();
    let service = paced(&pacing).generic(SAFE).layer(Backend::script(&[GOOD]));
    let start = Instant::now();
    assert_eq!(service.send_with((), Overrides::new().cost(5000)).await.unwrap(), GOOD);
    assert_eq!(start.elapsed(), ms(0));
    assert_eq!(service.send(()).await.unwrap(), GOOD);
    assert!((ms(5000)..ms(5200)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn extreme_quotas_costs_and_hints_cause_no_panic() {
    let limited = Outcome::throttled().retry_after(Duration::MAX);
    for amount in [1, u64::MAX] {
        for per in [Duration::from_nanos(1), Duration::MAX] {
            let builder = Pacing::builder().requests(amount, per).cost(amount, per);
            let pacing = builder.max_pause(Duration::MAX).build().unwrap();
            let backend = Backend::script(&[GOOD, Outcome::throttled(), limited]);
            let service = paced(&pacing).generic(SAFE).layer(backend);
            let call = || service.send_with((), Overrides::new().cost(u32::MAX));
            assert_eq!(call().await.unwrap(), GOOD);
            pacing.correct(0, u32::MAX);
            pacing.correct(u32::MAX, 0);
            assert!(join_all([call(), call()]).await.iter().all(|it| !matches!(it, Ok(GOOD))));
        }
    }
}

#[test]
fn bad_setting_is_named() {
    assert_eq!(Pacing::builder().requests(0, ms(1)).build().unwrap_err().setting(), "requests");
    assert_eq!(Pacing::builder().cost(1, ms(0)).build().unwrap_err().setting(), "cost");
    let both = Dependency::builder("a").pacing(per_second(1)).shared_pause(SharedPause::default());
    assert_eq!(both.build().unwrap_err().setting(), "pacing");
}

#[tokio::test(start_paused = true)]
async fn stray_throttling_does_not_hold_back_later_bursts() {
    let backend =
        Backend::new(|index| (50, if index % 250 == 5 { Outcome::throttled() } else { GOOD }));
    let dependency = Dependency::builder("backend").deadline(ms(2000)).pacing(Pacing::default());
    let client = dependency.build().unwrap().generic(SAFE).layer(backend);
    for burst in 0..10 {
        let results = join_all((0..200).map(|_| client.send(()))).await;
        let done = results.iter().filter(|it| matches!(it, Ok(GOOD))).count();
        assert!(done >= 198, "{done} in burst {burst}");
        sleep(ms(30_000)).await;
    }
}
