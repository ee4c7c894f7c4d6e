//! Async functions under a dependency, and attempts that the user drives.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use stormbreak::StopReason::*;
use stormbreak::{
    BoxError, BreakerState, CircuitBreaker, Error, ErrorKind, Outcome, Overrides, Rejection,
    context,
};
use tokio::time::Instant;

use crate::support::*;

/// It implements none of the traits that errors usually have.
#[derive(Debug, PartialEq)]
enum Own<'a> {
    Busy(&'a str),
    NotFound,
}

#[tokio::test(start_paused = true)]
async fn function_may_borrow_and_its_error_comes_back_by_type() {
    let (name, calls) = (String::from("borrowed"), Cell::new(0));
    let dependency = Setup::new(1).dependency();
    let operation = async || {
        calls.set(calls.get() + 1);
        Err::<(), _>(Own::Busy(&name))
    };
    let error =
        dependency.run(operation).retry_when(|error| *error != Own::NotFound).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.dependency(), error.is_unavailable()),
        (ErrorKind::Inner, Some("backend"), true)
    );
    assert_eq!(
        (error.report().attempts(), error.report().stop(), calls.get()),
        (3, OutOfAttempts, 3)
    );
    assert_eq!(error.into_inner().unwrap(), Own::Busy("borrowed"));
}

#[tokio::test(start_paused = true)]
async fn error_that_is_not_worth_retrying_is_final_and_neutral() {
    let breaker = CircuitBreaker::builder().min_attempts(1).build().unwrap();
    let dependency = Setup { breaker, ..Setup::new(1) }.dependency();
    let missing = async || Err::<(), _>(Own::NotFound);
    let unclassified = dependency.run(missing).await;
    for result in
        [unclassified, dependency.run(missing).retry_when(|error| *error != Own::NotFound).await]
    {
        let error = result.unwrap_err();
        assert_eq!((error.inner(), error.report().attempts()), (Some(&Own::NotFound), 1));
        assert!(!error.is_unavailable());
    }
    assert_eq!(dependency.breaker().state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn write_is_repeated_only_if_it_was_never_sent_or_is_marked_safe() {
    for (outcome, overrides, attempts) in [
        (BUSY, Overrides::new(), 1),
        (Outcome::never_sent(), Overrides::new(), 3),
        (BUSY, Overrides::new().safe(), 3),
    ] {
        let dependency = Setup::new(1).dependency();
        let write = dependency.run(async || Err::<(), _>(outcome)).classify(|outcome| *outcome);
        assert_eq!(write.overrides(overrides).await.unwrap_err().report().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn function_is_stopped_by_the_deadline_and_the_breaker() {
    let dependency = Setup::new(1).dependency();
    let hung = || pending::<Result<(), io::Error>>();
    let (start, error) = (Instant::now(), dependency.run(hung).await.unwrap_err());
    assert_eq!((error.inner().is_none(), start.elapsed()), (true, ms(10_000)));
    assert_eq!(error.to_string(), "backend: deadline exceeded; gave up after 1 attempt");

    dependency.breaker().force_open();
    let error = Error::from(dependency.run(hung).await.unwrap_err());
    assert_eq!((error.kind(), error.dependency()), (ErrorKind::CircuitOpen, Some("backend")));
    let boxed = dependency.run(pending::<Result<(), BoxError>>).keep_error().await.unwrap_err();
    assert_eq!(boxed.downcast::<Rejection>().unwrap().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn call_of_a_function_can_be_spawned() {
    async fn length(text: &str) -> io::Result<usize> {
        Ok(text.len())
    }

    let (dependency, text) = (Setup::new(1).dependency(), String::from("four"));
    let spawned = tokio::spawn(async move {
        dependency
            .run(|| length(&text))
            .retry_when(|error| error.kind() == io::ErrorKind::TimedOut)
            .await
    });
    assert_eq!(spawned.await.unwrap().unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn attempts_driven_by_hand_match_the_presets() {
    let answers = [(5, BUSY), (HUNG, GOOD), (7, GOOD)];
    let setup = || Setup { attempt_timeout: Some(ms(100)), ..Setup::new(1) };
    let (backend, start) = (Backend::new(move |index| answers[index]), Instant::now());
    let expected = (
        ending(&setup().client(Stack::Preset, backend.clone())).await,
        start.elapsed(),
        backend.seen(),
    );

    let (dependency, start, mut seen) = (setup().dependency(), Instant::now(), Vec::new());
    let mut call = dependency.start_call(Overrides::new().safe());
    let report = loop {
        let mut attempt = call.next_attempt().await.unwrap();
        let ((latency, outcome), left) =
            (answers[attempt.retry_number() as usize], attempt.remaining());
        let work = attempt.run(async {
            assert_eq!(context::remaining(), left);
            seen.push(Seen { retry: context::retry_attempt(), left });
            tokio::time::sleep(ms(latency)).await;
        });
        let outcome = work.await.map_or(Outcome::timeout(), |()| outcome);
        if let Some(report) = attempt.finish(outcome) {
            break report;
        }
    };
    assert_eq!(((report.attempts(), report.stop()), start.elapsed(), seen), expected);
    assert_eq!(call.next_attempt().await.unwrap_err().report(), report);
    assert_eq!((dependency.snapshot().attempts(), dependency.snapshot().calls_in_flight()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn attempt_that_is_dropped_ends_its_call_and_a_refused_one_is_an_error() {
    let dependency = Setup::new(1).dependency();
    let mut call = dependency.start_call(Overrides::new().safe());
    drop(call.next_attempt().await.unwrap());
    assert_eq!(dependency.snapshot().calls_in_flight(), 0);
    assert!(call.next_attempt().await.is_err());

    dependency.breaker().force_open();
    let error = dependency.start_call(Overrides::new()).next_attempt().await.unwrap_err();
    assert_eq!(error.to_string(), "backend: circuit open; nothing was sent");
}

#[tokio::test(start_paused = true)]
async fn panic_inside_an_attempt_leaves_it_its_time_and_is_not_the_dependencys_fault() {
    let breaker = CircuitBreaker::builder().min_attempts(1).build().unwrap();
    let dependency = Setup { breaker, ..Setup::new(1) }.dependency();
    let mut call = dependency.start_call(Overrides::new());
    let mut attempt = call.next_attempt().await.unwrap();
    let work = AssertUnwindSafe(attempt.run(async { panic!("a caller's bug") }));
    assert!(work.catch_unwind().await.is_err());
    let left = attempt.remaining();
    drop(attempt);
    assert_eq!((left, dependency.breaker().state()), (Some(ms(10_000)), BreakerState::Closed));
}
