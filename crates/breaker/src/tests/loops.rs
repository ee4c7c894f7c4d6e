//! The workers of a loop wait for the breaker, and nobody else does.

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::*;

/// A breaker that has had 100 calls in flight, and is now open for a minute.
fn open_breaker() -> CircuitBreaker {
    let breaker = with_all_rules().open_for(ms(60_000)).build().unwrap();
    let in_flight: Vec<_> = (0..100).map(|_| start(&breaker).unwrap()).collect();
    in_flight.into_iter().for_each(|attempt| attempt.end(BAD));
    breaker
}

/// Makes a call with 10 s to spare, and says how long it took.
async fn call(breaker: CircuitBreaker) -> (Duration, Result<Outcome, ErrorKind>) {
    let service = layer(&breaker).layer(service_fn(|()| async { Ok::<_, std::io::Error>(GOOD) }));
    let start = Instant::now();
    let result = service.clone().oneshot(()).await;
    (start.elapsed(), result.map_err(|error| error.kind()))
}

async fn find_loop(breaker: &CircuitBreaker) -> (usize, Duration) {
    for refused in 0..1000 {
        let (took, result) = call(breaker.clone()).await;
        assert_eq!(result, Err(ErrorKind::CircuitOpen));
        if !took.is_zero() {
            return (refused, took);
        }
    }
    panic!("no call waited")
}

#[tokio::test(start_paused = true)]
async fn loop_loses_about_as_many_jobs_as_it_has_workers_and_then_waits_most_of_its_time() {
    assert_eq!(find_loop(&open_breaker()).await, (116, ms(9000)));
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_are_bounded_and_go_through_when_the_breaker_closes() {
    let breaker = open_breaker();
    find_loop(&breaker).await;
    // Calls that are dropped give their places back.
    let dropped: JoinSet<_> = (0..1000).map(|_| call(breaker.clone())).collect();
    sleep(ms(1)).await;
    drop(dropped);
    sleep(ms(1)).await;
    let calls: JoinSet<_> = (0..1000).map(|_| call(breaker.clone())).collect();
    sleep(ms(100)).await;
    breaker.reset();
    let results = calls.join_all().await;
    assert!(results.iter().all(|(took, result)| result.is_ok() != took.is_zero()));
    assert!((140..=165).contains(&results.iter().filter(|it| it.1.is_ok()).count()));
}

#[tokio::test(start_paused = true)]
async fn bursts_of_the_usual_size_are_refused_at_once() {
    let breaker = open_breaker();
    for _ in 0..30 {
        let calls: JoinSet<_> = (0..100).map(|_| call(breaker.clone())).collect();
        assert!(calls.join_all().await.iter().all(|(took, _)| took.is_zero()));
        sleep(ms(1000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_breaker_that_is_forced_open() {
    let breaker = open_breaker();
    breaker.force_open();
    for _ in 0..1000 {
        assert_eq!(call(breaker.clone()).await, (ms(0), Err(ErrorKind::CircuitOpen)));
    }
}
