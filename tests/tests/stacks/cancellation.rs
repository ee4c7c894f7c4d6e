//! Calls dropped at random points leak nothing.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak::{BreakerState, CircuitBreaker, Dependency, Outcome, RetryBudget};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt};

use crate::support::*;

const PERMITS: usize = 4;

/// A client, the permits under it, and the dependency whose counts it keeps if it is the preset.
fn limited(setup: &Setup, stack: Stack, backend: Backend) -> (Client, Arc<Semaphore>, Dependency) {
    let (permits, dependency) = (Arc::new(Semaphore::new(PERMITS)), setup.dependency());
    let inner = ConcurrencyLimit::with_semaphore(backend, permits.clone());
    let client = match stack {
        Stack::Preset => Client::new(dependency.generic(SAFE).layer(inner)),
        _ => setup.client(stack, inner),
    };
    (client, permits, dependency)
}

/// Makes overlapping calls, each dropped after a random time or number of polls unless it ends
/// first. Returns how many were dropped.
async fn storm(client: &Client, rng: &mut Xoshiro256PlusPlus) -> usize {
    let calls = (0..100).map(|_| {
        let (starts, patience) = (ms(rng.random_range(0..2000)), ms(rng.random_range(0..400)));
        let (mut polls_left, mut call) =
            (rng.random_range(0..10), Box::pin(client.clone().oneshot(())));
        let call = poll_fn(move |cx| {
            polls_left -= 1;
            if polls_left < 0 { Poll::Ready(false) } else { call.as_mut().poll(cx).map(|_| true) }
        });
        tokio::spawn(async move {
            sleep(starts).await;
            timeout(patience, call).await == Ok(true)
        })
    });
    join_all(calls).await.into_iter().filter(|ended| !ended.as_ref().unwrap()).count()
}

#[tokio::test(start_paused = true)]
async fn no_grant_permit_or_in_flight_count_leaks() {
    let (mut dropped, mut retried) = (0, 0);
    for (seed, stack) in (0..60).flat_map(|seed| STACKS.map(|stack| (seed, stack))) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let breaker = CircuitBreaker::builder().min_attempts(20).open_for(ms(100)).ramp(ms(100));
        let setup = Setup {
            deadline: ms(300),
            attempt_timeout: (seed % 2 == 0).then_some(ms(80)),
            budget: RetryBudget::builder().ratio(0.5).window(ms(HUNG)).build().unwrap(),
            breaker: breaker.seed(seed).build().unwrap(),
            ..Setup::new(seed)
        };
        let mut answers = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let backend = Backend::new(move |_| {
            (
                [0, 5, 40, HUNG][answers.random_range(0..4)],
                if answers.random_bool(0.6) { GOOD } else { BUSY },
            )
        });
        let (client, permits, dependency) = limited(&setup, stack, backend.clone());
        dropped += storm(&client, &mut rng).await;

        let retries = backend.retry_numbers().into_iter().filter(|&retry| retry > 0).count() as u64;
        let counts = dependency.snapshot();
        assert_eq!(setup.budget.snapshot().retries(), retries, "{stack:?}, seed {seed}");
        assert_eq!(
            (permits.available_permits(), backend.running(), counts.calls_in_flight()),
            (PERMITS, 0, 0)
        );
        if stack == Stack::Preset {
            assert_eq!(counts.attempts(), backend.seen().len() as u64);
        }
        retried += retries;
    }
    assert!(dropped > 1000 && retried > 500, "{dropped} dropped, {retried} retried");
}

#[tokio::test(start_paused = true)]
async fn no_probe_leaks() {
    for (seed, stack) in (0..20).flat_map(|seed| STACKS.map(|stack| (seed, stack))) {
        // A probe that ends is replaced at once, and one that leaked would be only after an hour.
        let breaker = CircuitBreaker::builder().min_attempts(1).open_for(ms(3_600_000));
        let setup = Setup { breaker: breaker.build().unwrap(), ..Setup::new(seed) };
        ending(&setup.client(stack, Backend::script(&[BUSY]))).await;
        sleep(ms(3_600_000)).await;
        let backend = Backend::new(|index| ([0, 40, HUNG][index % 3], Outcome::neutral()));
        let (client, ..) = limited(&setup, stack, backend);
        assert!(storm(&client, &mut Xoshiro256PlusPlus::seed_from_u64(seed)).await > 0);

        let hung = Backend::hung();
        let mut probes: Vec<_> =
            (0..9).map(|_| setup.client(stack, hung.clone()).oneshot(())).collect();
        let rejected = probes.iter_mut().filter_map(|probe| probe.now_or_never()).count();
        assert_eq!((setup.breaker.state(), hung.running(), rejected), (BreakerState::Open, 1, 8));
    }
}
