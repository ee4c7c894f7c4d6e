//! A slow attempt gets a second one beside it.

use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak::StopReason::*;
use stormbreak::context::Hop;
use stormbreak::{BreakerState, CircuitBreaker, Hedging, JitterBackoff, Outcome, RetryBudget};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::support::*;

/// A call earns a twentieth of a hedge, so after this many the next call can be hedged.
const EARNING_CALLS: usize = 19;

fn hedged() -> Setup {
    Setup { hedging: Some(Hedging::after(ms(50))), ..Setup::new(1) }
}

/// A client that has earned one hedge, and whose next attempts get `answers`.
async fn warmed_up(setup: &Setup, stack: Stack, answers: &[(u64, Outcome)]) -> (Client, Backend) {
    let answers = answers.to_vec();
    let backend = Backend::new(move |index| {
        index.checked_sub(EARNING_CALLS).map_or((0, GOOD), |at| answers[at])
    });
    let client = setup.client(stack, backend.clone());
    for _ in 0..EARNING_CALLS {
        ending(&client).await;
    }
    (client, backend)
}

#[tokio::test(start_paused = true)]
async fn first_answer_that_is_not_a_failure_of_the_server_wins() {
    for stack in STACKS {
        for (answers, expected, took) in [
            (&[(49, GOOD)][..], (1, Final), 49),
            (&[(HUNG, GOOD), (10, GOOD)], (2, Final), 60),
            (&[(70, GOOD), (HUNG, GOOD)], (2, Final), 70),
            (&[(70, BUSY), (100, GOOD)], (2, Final), 150),
            (&[(200, GOOD), (10, BUSY)], (2, Final), 200),
            (&[(70, Outcome::failure()), (100, GOOD)], (2, Final), 150),
            (&[(200, GOOD), (10, Outcome::failure())], (2, Final), 200),
            (&[(70, Outcome::neutral()), (HUNG, GOOD)], (2, Final), 70),
            (&[(70, BUSY), (100, BUSY), (5, BUSY)], (3, OutOfAttempts), 155),
            (&[(HUNG, GOOD), (HUNG, GOOD)], (2, Deadline), 10_000),
            (&[(70, BUSY.do_not_retry()), (100, BUSY)], (2, OtherHop), 150),
            (&[(70, BUSY.retry_after(ms(1000))), (100, BUSY), (5, GOOD)], (3, Final), 1075),
        ] {
            let setup = Setup { backoff: Setup::no_waits().backoff, ..hedged() };
            let ((client, backend), start) =
                (warmed_up(&setup, stack, answers).await, Instant::now());
            assert_eq!(
                (ending(&client).await, start.elapsed()),
                (expected, ms(took)),
                "{stack:?}, {answers:?}"
            );
            assert_eq!(
                (backend.running(), setup.budget.snapshot().retries()),
                (0, u64::from(expected.0) - 1)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_hedge_when_unsafe_unbudgeted_disabled_recovering_or_for_a_retry() {
    let backoff = |builder: stormbreak::backoff::JitterBackoffBuilder| builder.build().unwrap();
    for stack in STACKS {
        let cases = [
            (hedged(), 0, 2),
            (hedged(), 1, 1),
            (Setup { rules: Rules { safe: false }, ..hedged() }, 0, 1),
            (
                Setup {
                    budget: RetryBudget::builder().ratio(0.0).strict().build().unwrap(),
                    ..hedged()
                },
                0,
                1,
            ),
            (Setup { backoff: backoff(JitterBackoff::builder().never_retry()), ..hedged() }, 0, 1),
            (
                Setup {
                    backoff: backoff(JitterBackoff::builder().retry_once_on_reset()),
                    ..hedged()
                },
                0,
                1,
            ),
        ];
        for (case, (setup, caller_attempt, attempts)) in cases.into_iter().enumerate() {
            let (client, _) = warmed_up(&setup, stack, &[(500, GOOD); 2]).await;
            assert_eq!(
                Hop::new(None, caller_attempt).scope(ending(&client)).await.0,
                attempts,
                "{stack:?}, case {case}"
            );
        }

        let breaker = CircuitBreaker::builder().streak(1, ms(0)).open_for(ms(100)).build().unwrap();
        let setup = Setup { breaker, ..hedged() };
        let (client, _) = warmed_up(&setup, stack, &[(0, BUSY), (500, GOOD)]).await;
        ending(&client).await;
        sleep(ms(100)).await;
        assert_eq!(setup.breaker.state(), BreakerState::HalfOpen);
        assert_eq!(ending(&client).await, (1, Final), "{stack:?}");
    }
}

/// Makes 3,000 calls, one every `gap`. Returns the 99th percentile of their times, and the attempts for
/// each call.
async fn tail(setup: &Setup, gap: u64, backend: Backend) -> (Duration, f64) {
    const CALLS: u64 = 3000;
    let client = setup.client(Stack::Preset, backend.clone());
    let calls = (0..CALLS).map(|number| {
        let client = client.clone();
        tokio::spawn(async move {
            sleep(ms(number * gap)).await;
            let start = Instant::now();
            ending(&client).await;
            start.elapsed()
        })
    });
    let mut times: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    times.sort();
    (times[times.len() * 99 / 100], backend.seen().len() as f64 / CALLS as f64)
}

#[tokio::test(start_paused = true)]
async fn hedging_at_the_p95_cuts_the_tail_for_at_most_5_percent_more_attempts() {
    for (seed, (usual, spread, stuck_share, gap)) in
        [(20, 0, 0.03, 5), (20, 10, 0.03, 2), (3, 2, 0.02, 1), (150, 100, 0.025, 20)]
            .into_iter()
            .enumerate()
    {
        let backend = || {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed as u64);
            Backend::new(move |_| {
                (
                    if rng.random_bool(stuck_share) {
                        1000
                    } else {
                        usual + rng.random_range(0..=spread)
                    },
                    GOOD,
                )
            })
        };
        assert_eq!(tail(&Setup::new(1), gap, backend()).await, (ms(1000), 1.0));
        let setup = Setup { hedging: Some(Hedging::at_p95()), ..Setup::new(1) };
        let (p99, attempts) = tail(&setup, gap, backend()).await;
        assert!(
            p99 <= ms((usual + spread) * 9 / 4 + 2) && attempts <= 1.05,
            "{usual} ms: {p99:?}, {attempts}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn hedges_and_retries_together_stay_within_the_budget() {
    for (latency, outcome, least, most) in [(100, GOOD, 1.049, 1.05), (100, BUSY, 1.09, 1.101)] {
        let breaker = CircuitBreaker::builder().never_trip().build().unwrap();
        let (_, attempts) =
            tail(&Setup { breaker, ..hedged() }, 2, Backend::new(move |_| (latency, outcome)))
                .await;
        assert!((least..=most).contains(&attempts), "{outcome:?}: {attempts}");
    }
}

#[tokio::test(start_paused = true)]
async fn learned_delay_follows_the_latency_down_and_up() {
    let hedging = Hedging::at_p95();
    let setup = Setup { hedging: Some(hedging.clone()), ..Setup::new(1) };
    assert_eq!(hedging.delay(), None);
    for latency in [100, 8, 300] {
        for _ in 0..2 {
            tail(&setup, 10, Backend::new(move |_| (latency, GOOD))).await;
        }
        let delay = hedging.delay().unwrap();
        assert!(delay > ms(latency) && delay <= ms(latency) * 9 / 8, "{latency} ms: {delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hedge_is_called_off_if_the_first_attempt_fails_before_it_is_sent() {
    for stack in STACKS {
        let backend = Backend::new(|index| match index {
            EARNING_CALLS => (50, BUSY),
            _ => (10, GOOD),
        });
        // Each answer takes one more poll, so the failure arrives just after the hedge is decided on.
        let late = ServiceExt::<()>::map_future(backend.clone(), |answer| async {
            let answer = answer.await;
            tokio::task::yield_now().await;
            answer
        });
        let setup = hedged();
        let client = setup.client(stack, late);
        for _ in 0..EARNING_CALLS {
            ending(&client).await;
        }
        assert_eq!(ending(&client).await, (2, Final), "{stack:?}");
        assert_eq!(setup.budget.snapshot().retries(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn client_that_fails_readiness_for_the_hedge_leaves_the_first_attempt_alone() {
    /// It has an error for whoever asks while one of its attempts is running.
    #[derive(Clone)]
    struct OneAtATime(Backend);

    impl tower::Service<()> for OneAtATime {
        type Response = Outcome;
        type Error = std::io::Error;
        type Future = <Backend as tower::Service<()>>::Future;

        fn poll_ready(
            &mut self,
            cx: &mut std::task::Context<'_>,
        ) -> std::task::Poll<std::io::Result<()>> {
            match self.0.running() {
                0 => self.0.poll_ready(cx),
                _ => std::task::Poll::Ready(Err(std::io::Error::other("busy"))),
            }
        }

        fn call(&mut self, (): ()) -> Self::Future {
            self.0.call(())
        }
    }

    for stack in STACKS {
        let setup = hedged();
        let client = setup.client(stack, OneAtATime(Backend::new(|_| (100, GOOD))));
        for _ in 0..=EARNING_CALLS {
            assert_eq!(tower::ServiceExt::oneshot(client.clone(), ()).await.unwrap(), GOOD);
        }
        assert_eq!(setup.budget.snapshot().retries(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_driven_by_hand_earn_no_hedges() {
    let dependency = hedged().dependency();
    for _ in 0..2 * EARNING_CALLS {
        let mut call = dependency.start_call(stormbreak::Overrides::new().safe());
        assert!(call.next_attempt().await.unwrap().finish(GOOD).is_some());
    }
    let layer = dependency.generic(SAFE);
    let client = tower::Layer::layer(&layer, Backend::new(|_| (100, GOOD)));
    assert_eq!(client.oneshot(()).await.unwrap(), GOOD);
    assert_eq!(dependency.snapshot().attempts(), 2 * EARNING_CALLS as u64 + 1);
}
