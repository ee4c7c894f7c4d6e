//! The same random scripts go through the preset and through hand-made stacks. Everything that can be
//! observed must be the same.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::future::{FutureExt, OptionFuture, maybe_done};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use stormbreak::context::{self, Hop};
use stormbreak::{BoxError, CircuitBreaker, Hedging, Outcome, RetryBudget};
use tokio::time::{Instant, sleep, timeout};
use tower::{Service, ServiceExt, service_fn};

use crate::support::*;

/// What happened, one line for each event, with its time.
#[derive(Clone)]
struct History {
    start: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl History {
    fn add(&self, line: String) {
        self.lines.lock().unwrap().push(format!("{:?}: {line}", self.start.elapsed()));
    }
}

/// Writes a line when an attempt ends or is dropped.
struct Running(History, String);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.add(format!("{} is gone", self.1));
    }
}

fn random_setup(rng: &mut Xoshiro256PlusPlus) -> Setup {
    let seed = rng.random();
    let breaker = CircuitBreaker::builder().seed(seed);
    let breaker = match rng.random_range(0..3) {
        0 => breaker,
        1 => breaker.streak(4, ms(100)),
        _ => breaker.min_attempts(12).open_for(ms(300)).ramp(ms(300)),
    };
    Setup {
        deadline: ms(rng.random_range(50..2000)),
        attempt_timeout: rng.random_bool(0.5).then(|| ms(rng.random_range(20..500))),
        budget: RetryBudget::builder().ratio(rng.random_range(0.0..1.0)).build().unwrap(),
        breaker: breaker.build().unwrap(),
        rules: Rules { safe: rng.random_bool(0.8) },
        hedging: rng.random_bool(0.3).then(|| Hedging::after(ms(rng.random_range(5..60)))),
        ..Setup::new(seed)
    }
}

/// A dependency that answers at random, and sometimes calls `nested` to do so.
fn random_backend(
    name: &'static str,
    seed: u64,
    history: &History,
    nested: Option<Client>,
) -> impl Inner + use<> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let healthy_share = *[0.0, 0.3, 0.7].choose(&mut rng).unwrap();
    let (state, history) = (Arc::new(Mutex::new((rng, 0))), history.clone());
    let failures = [
        Some(BUSY),
        Some(BUSY.do_not_retry()),
        Some(Outcome::throttled().retry_after(ms(300))),
        Some(Outcome::never_sent()),
        Some(Outcome::reset()),
        Some(Outcome::timeout()),
        Some(Outcome::failure()),
        Some(Outcome::neutral()),
        None,
        None,
    ];
    service_fn(move |()| {
        let (rng, count) = &mut *state.lock().unwrap();
        *count += 1;
        let latency = *[0, 0, 7, 90, 400, HUNG].choose(rng).unwrap();
        let answer = if rng.random_bool(healthy_share) {
            Some(GOOD)
        } else {
            *failures.choose(rng).unwrap()
        };
        let (nested, passes_it_on) =
            (nested.clone().filter(|_| rng.random_bool(0.4)), rng.random_bool(0.5));
        let running = Running(history.clone(), format!("{name} attempt {count}"));
        let (retry, left) = (context::retry_attempt(), context::remaining());
        history.add(format!("{} is retry {retry} and has {left:?}", running.1));
        // The nested call is made here in `Service::call`, or later in the future.
        let is_made_in_call = rng.random_bool(0.5);
        let nested = nested.map(|mut nested| match is_made_in_call {
            true => nested.call(()),
            false => nested.oneshot(()).boxed(),
        });
        async move {
            let _running = running;
            if let Some(nested) = nested {
                let result = nested.await;
                if passes_it_on {
                    return Ok(result?);
                }
            }
            if latency > 0 {
                sleep(ms(latency)).await;
            }
            answer.ok_or_else(|| BoxError::from(io::Error::from(io::ErrorKind::BrokenPipe)))
        }
    })
}

/// Runs the script for `seed`: 80 calls that overlap, of which some inherit a deadline or a retry
/// number, some hang up, and some are shared with a second caller that has little time.
async fn history(stack: Stack, seed: u64) -> Vec<String> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let history = History { start: Instant::now(), lines: Arc::default() };
    let (setup, nested_setup) = (random_setup(&mut rng), random_setup(&mut rng));
    let nested_backend = random_backend("nested", rng.random(), &history, None);
    let nested = nested_setup.client(*STACKS.choose(&mut rng).unwrap(), nested_backend);
    let nested = Some(nested).filter(|_| rng.random_bool(0.5));
    let client = setup.client(stack, random_backend("outer", rng.random(), &history, nested));

    let (setups, client, history) = ([&setup, &nested_setup], &client, &history);
    let span = *[100, 3000, 20_000].choose(&mut rng).unwrap();
    let calls = (0..80).map(|number| {
        let starts = ms(rng.random_range(0..span));
        let inherited = rng.random_bool(0.3).then(|| ms(rng.random_range(1..1000)));
        let patience = ms(if rng.random_bool(0.2) { rng.random_range(0..1000) } else { 60_000 });
        let caller_attempt = rng.random_bool(0.1).into();
        let visit = rng
            .random_bool(0.3)
            .then(|| (ms(rng.random_range(1..200)), ms(rng.random_range(1..50))));
        Box::pin(maybe_done(async move {
            sleep(starts).await;
            let hop = Hop::new(inherited, caller_attempt);
            let call = client
                .clone()
                .oneshot(())
                .map(|it| it.map_err(|error| (error.kind(), error.report())));
            let call = call.shared();
            let visitor = call.downgrade().zip(visit).map(async |(call, (after, time))| {
                sleep(after).await;
                let visit = async { call.upgrade().map(FutureExt::now_or_never) };
                Hop::new(Some(time), 1).scope(visit).await;
            });
            let own = hop.scope(context::reported(timeout(patience, call)));
            let ((result, report), _) = tokio::join!(biased; own, OptionFuture::from(visitor));
            let states = setups.map(|setup| (setup.budget.snapshot(), setup.breaker.state()));
            history.add(format!(
                "call {number}: {result:?} {report:?}, marked: {}, {states:?}",
                hop.is_marked()
            ));
        }))
    });
    // Calls that are due in the same millisecond are polled in the same order in every run.
    let mut calls: Vec<_> = calls.collect();
    let all_done = poll_fn(|cx| {
        let pending =
            calls.iter_mut().filter_map(|call| call.as_mut().poll(cx).is_pending().then_some(()));
        if pending.count() == 0 { Poll::Ready(()) } else { Poll::Pending }
    });
    tokio::task::coop::unconstrained(all_done).await;
    history.lines.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn random_scripts_give_the_same_history_through_every_stack() {
    let mut everything = String::new();
    for seed in 0..120 {
        let preset = history(Stack::Preset, seed).await;
        for stack in [Stack::BudgetAbove, Stack::BudgetBelow] {
            let by_hand = history(stack, seed).await;
            if let Some(at) = preset.iter().zip(&by_hand).position(|(a, b)| a != b) {
                let around = |lines: &[String]| {
                    lines[at.saturating_sub(4)..lines.len().min(at + 4)].join("\n")
                };
                panic!(
                    "seed {seed}\npreset:\n{}\n{stack:?}:\n{}",
                    around(&preset),
                    around(&by_hand)
                );
            }
            assert_eq!(preset.len(), by_hand.len(), "{stack:?}, seed {seed}");
        }
        everything.extend(preset);
    }
    let stops =
        ["Final", "OutOfAttempts", "OtherHop", "Unsafe", "Deadline", "CircuitOpen", "Budget"];
    let errors = ["Inner", "CircuitOpen", "DeadlineExceeded", "AttemptTimedOut"];
    let others = ["Err(Elapsed", "nested attempt", "marked: true", "Ramping"].map(String::from);
    let expected = stops.map(|stop| format!("stop: {stop}")).into_iter();
    for part in expected.chain(errors.map(|kind| format!("Err(({kind}"))).chain(others) {
        assert!(everything.contains(&part), "no script reached `{part}`");
    }
}
