//! Patient calls wait where others are refused. The batches themselves are in `workloads/tests/jobs.rs`.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use http::Request;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak::StopReason::*;
use stormbreak::{
    BreakerState, Dependency, DependencyBuilder, ErrorKind, JitterBackoff, Outcome, Overrides,
    Pacing, RetryBudget,
};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

fn ordinary() -> DependencyBuilder {
    let backoff = JitterBackoff::builder().seed(1).build().unwrap();
    Dependency::builder("backend").deadline(ms(60_000)).backoff(backoff)
}

fn patient() -> DependencyBuilder {
    ordinary().patient()
}

fn client(dependency: &Dependency, backend: &Backend) -> Client {
    Client::new(dependency.generic(SAFE).layer(backend.clone()))
}

fn taking(millis: u64) -> Backend {
    Backend::new(move |_| (millis, GOOD))
}

#[tokio::test(start_paused = true)]
async fn one_call_can_be_patient_among_calls_that_are_not() {
    let dependency = ordinary().max_in_flight(1).build().unwrap();
    let (service, start) = (dependency.generic(SAFE).layer(taking(100)), Instant::now());
    let (first, hasty, waiting) = tokio::join!(
        service.send(()),
        service.send(()),
        service.send_with((), Overrides::new().patient())
    );
    assert_eq!((first.unwrap(), hasty.unwrap_err().kind()), (GOOD, ErrorKind::OverLimit));
    assert_eq!((waiting.unwrap(), start.elapsed()), (GOOD, ms(200)));
}

#[tokio::test(start_paused = true)]
async fn patient_calls_and_a_loop_that_is_not_share_the_limit() {
    for (builder, workers) in [(ordinary(), 1), (ordinary(), 4), (ordinary().breaker_per_host(), 4)]
    {
        let server = service_fn(|_: Request<String>| async {
            sleep(ms(100)).await;
            Ok::<_, Infallible>(stormbreak_tests::reply(200, &[("content-length", "0")]))
        });
        let dependency = builder.max_in_flight(workers).build().unwrap();
        let (client, start) = (dependency.http().layer(server), Instant::now());
        let get = |overrides| {
            let request = Request::get("http://a/").body(String::new()).unwrap();
            client.send_with(request, overrides).map(|result| result.is_ok())
        };
        let worker = |number| async move {
            sleep(ms(7 * number as u64)).await;
            for _ in 0..200 {
                assert!(get(Overrides::new()).await, "a worker was refused");
            }
        };
        let batch = async {
            sleep(ms(250)).await;
            assert_eq!(
                join_all((0..20).map(|_| get(Overrides::new().patient()))).await,
                [true; 20]
            );
            assert!(start.elapsed() <= ms(6000), "{workers} workers: {:?}", start.elapsed());
        };
        tokio::join!(join_all((0..workers).map(worker)), batch);
        assert_eq!(dependency.limit().snapshot().rejections(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn function_waits_for_a_database_that_starts_late() {
    let (dependency, start) = (patient().build().unwrap(), Instant::now());
    let connect = || async {
        let is_up = start.elapsed() >= ms(30_000);
        is_up.then_some(()).ok_or(io::Error::from(io::ErrorKind::ConnectionRefused))
    };
    dependency.run(connect).retry_when(|_| true).await.unwrap();
    assert!(start.elapsed() <= ms(32_000));
}

#[tokio::test(start_paused = true)]
async fn attempts_driven_by_hand_wait_for_a_place() {
    let (dependency, start) = (patient().max_in_flight(1).build().unwrap(), Instant::now());
    let call = || async {
        let mut call = dependency.start_call(Overrides::new());
        let attempt = call.next_attempt().await.unwrap();
        sleep(ms(100)).await;
        (attempt.finish(GOOD).unwrap().attempts(), start.elapsed())
    };
    assert_eq!(join_all([call(), call(), call()]).await, [100, 200, 300].map(|at| (1, ms(at))));
}

#[tokio::test(start_paused = true)]
async fn lone_call_that_always_fails_ends_with_its_last_failure_by_its_deadline() {
    let (backend, start) = (Backend::script(&[BUSY]), Instant::now());
    let result = client(&patient().build().unwrap(), &backend).oneshot(()).await;
    assert_eq!(result.unwrap(), BUSY);
    assert!((ms(59_000)..ms(60_000)).contains(&start.elapsed()));
    assert!((30..=90).contains(&backend.seen().len()), "{}", backend.seen().len());
}

#[tokio::test(start_paused = true)]
async fn patience_repeats_nothing_that_is_unsafe_or_final_or_when_retries_are_off() {
    for (builder, safe, outcome, stop) in [
        (patient(), false, BUSY, Unsafe),
        (patient(), true, Outcome::failure(), Final),
        (patient().never_retry(), true, BUSY, Disabled),
    ] {
        let layer = builder.build().unwrap().generic(Rules { safe });
        assert_eq!(ending(&Client::new(layer.layer(Backend::script(&[outcome])))).await, (1, stop));
    }
}

#[tokio::test(start_paused = true)]
async fn call_waits_for_a_spent_budget_and_for_a_long_hint() {
    let no_budget = RetryBudget::builder().ratio(0.0).strict().build().unwrap();
    let backend = Backend::script(&[BUSY, GOOD]);
    let dependency = patient().budget(no_budget).build().unwrap();
    assert_eq!(ending(&client(&dependency, &backend)).await, (2, Final));

    let backend = Backend::script(&[Outcome::throttled().retry_after(ms(600_000)), GOOD]);
    let (dependency, start) = (patient().deadline(ms(700_000)).build().unwrap(), Instant::now());
    assert_eq!(ending(&client(&dependency, &backend)).await, (2, Final));
    assert!(start.elapsed() >= ms(600_000));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_until_their_deadline_send_nothing_and_are_no_evidence() {
    let dependency = patient().deadline(ms(2000)).max_in_flight(1).build().unwrap();
    let mut holder = dependency.start_call(Overrides::new());
    let place = holder.next_attempt().await.unwrap();
    let backend = taking(10);
    let client = client(&dependency, &backend);
    let calls = (0..200).map(|index| {
        let client = &client;
        async move {
            sleep(ms(index * 20)).await;
            ending(client).await
        }
    });
    assert_eq!(join_all(calls).await, [(0, Deadline); 200]);
    assert_eq!((backend.seen().len(), dependency.breaker().state()), (0, BreakerState::Closed));
    assert!(place.finish(GOOD).is_some());
    assert_eq!(ending(&client).await, (1, Final));
}

#[tokio::test(start_paused = true)]
async fn call_waits_for_a_breaker_that_is_forced_open() {
    let (dependency, backend) = (patient().build().unwrap(), taking(10));
    let client = client(&dependency, &backend);
    dependency.breaker().force_open();
    let (ended, ()) = tokio::join!(ending(&client), async {
        sleep(ms(20_000)).await;
        assert_eq!(backend.seen().len(), 0);
        dependency.breaker().reset();
    });
    assert_eq!(ended, (1, Final));
}

/// A limit and a quota that each let one call of 100 ms go in about that time.
fn bottlenecks() -> [DependencyBuilder; 2] {
    let quota = Pacing::builder().requests(10, ms(1000)).build().unwrap();
    [patient().max_in_flight(1), patient().pacing(quota)]
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_never_stall_the_line() {
    for (builder, seed) in (0..10).flat_map(|seed| bottlenecks().map(|it| (it, seed))) {
        let (mut rng, start) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
        let backend = taking(100);
        let client = client(&builder.build().unwrap(), &backend);
        let calls = (0..100).map(|index| {
            // Many leave at the very moment at which their turn comes.
            let stays = if index % 2 == 0 { 100 * rng.random_range(0..index + 1) } else { HUNG };
            tokio::spawn(timeout(ms(stays), client.clone().oneshot(())))
        });
        let results = join_all(calls).await;
        assert!(results.iter().skip(1).step_by(2).all(|it| matches!(it, Ok(Ok(Ok(GOOD))))));
        assert!(start.elapsed() <= ms(103) * backend.seen().len() as u32, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_no_longer_polled_are_passed_over_and_get_their_places_back() {
    for builder in bottlenecks() {
        let (client, start) = (client(&builder.build().unwrap(), &taking(100)), Instant::now());
        let [mut first, mut second, mut third] = [(); 3].map(|()| Box::pin(ending(&client)));
        for call in [&mut first, &mut second, &mut third] {
            assert_eq!(call.now_or_never(), None);
        }
        assert_eq!((first.await, ending(&client).await), ((1, Final), (1, Final)));
        assert!(start.elapsed() <= ms(3000));
        assert_eq!(tokio::join!(second, third), ((1, Final), (1, Final)));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_keeps_its_calls_place_in_line() {
    let backend = Backend::new(|index| (100, if index == 5 { BUSY } else { GOOD }));
    let client = client(&patient().max_in_flight(1).build().unwrap(), &backend);
    let mut calls = Vec::new();
    for _ in 0..100 {
        calls.push(tokio::spawn(client.clone().oneshot(())));
        sleep(ms(1)).await;
    }
    join_all(calls).await;
    assert!(backend.retry_numbers().iter().position(|retry| *retry == 1).unwrap() <= 10);
}

#[tokio::test(start_paused = true)]
async fn line_is_bounded() {
    let dependency = patient().max_in_flight(1).build().unwrap();
    let mut calls: Vec<_> = (0..100_002).map(|_| dependency.start_call(Overrides::new())).collect();
    let mut asking: Vec<_> = calls
        .iter_mut()
        .map(|call| Box::pin(tokio::task::unconstrained(call.next_attempt())))
        .collect();
    let answers: Vec<_> = asking.iter_mut().filter_map(FutureExt::now_or_never).collect();
    let [Ok(_), Err(refusal)] = &answers[..] else { panic!("{} answers", answers.len()) };
    assert_eq!(refusal.kind(), ErrorKind::OverLimit);
}

#[tokio::test(start_paused = true)]
async fn dead_route_or_host_holds_up_no_other() {
    for (builder, dead) in
        [(patient(), "http://a/dead"), (patient().breaker_per_host(), "http://b/")]
    {
        let server = service_fn(move |request: Request<String>| async move {
            sleep(ms(10)).await;
            let status = if request.uri() == dead { 503 } else { 200 };
            Ok::<_, Infallible>(stormbreak_tests::reply(status, &[]))
        });
        let client = builder.max_in_flight(4).build().unwrap().http().layer(server);
        let get = |url| client.send(Request::get(url).body(String::new()).unwrap());
        (0..100).for_each(|_| drop(tokio::spawn(get(dead))));
        sleep(ms(5000)).await;

        let start = Instant::now();
        let statuses = (0..40).map(|_| get("http://a/").map(|it| it.unwrap().status().as_u16()));
        assert_eq!(join_all(statuses).await, [200; 40]);
        assert!(start.elapsed() <= ms(500), "{dead}: {:?}", start.elapsed());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_wait_and_leave_keep_to_the_limit_and_all_get_through() {
    let dependency = patient().deadline(ms(600_000)).max_in_flight(3).build().unwrap();
    let running = Arc::new(());
    let most = Arc::new(AtomicUsize::new(0));
    let calls: Vec<_> = (0..2000)
        .map(|_| {
            let (dependency, running, most) =
                (dependency.clone(), Arc::downgrade(&running), most.clone());
            tokio::spawn(async move {
                let work = || async {
                    let held = running.upgrade().unwrap();
                    most.fetch_max(Arc::strong_count(&held) - 1, Ordering::Relaxed);
                    tokio::task::yield_now().await;
                    Ok::<_, io::Error>(())
                };
                dependency.run(work).await.is_ok()
            })
        })
        .collect();
    calls.iter().step_by(3).for_each(|call| call.abort());
    for (index, result) in join_all(calls).await.into_iter().enumerate() {
        assert!(result.unwrap_or(index % 3 == 0));
    }
    assert!(most.load(Ordering::Relaxed) <= 3);
}

#[tokio::test(start_paused = true)]
async fn reader_of_a_stream_of_calls_does_not_wait_behind_them() {
    let quota = Pacing::builder().requests(10, ms(1000)).build().unwrap();
    let client = client(&patient().pacing(quota).build().unwrap(), &taking(50));
    let mut items = stream::iter(0..50).map(|_| ending(&client)).buffer_unordered(16);
    let start = Instant::now();
    while let Some(item) = items.next().await {
        assert_eq!((item, ending(&client).await), ((1, Final), (1, Final)));
    }
    assert!(start.elapsed() <= ms(25_000), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn line_that_is_longer_than_the_deadline_still_gets_work_done() {
    let dependency = patient().deadline(ms(5000)).max_in_flight(4).build().unwrap();
    let (client, mut calls) = (client(&dependency, &taking(200)), Vec::new());
    for _ in 0..1200 {
        calls.push(tokio::spawn(client.clone().oneshot(())));
        sleep(ms(25)).await;
    }
    let done = join_all(calls).await.iter().filter(|it| matches!(it, Ok(Ok(GOOD)))).count();
    assert!(done >= 600, "{done}");
}

#[tokio::test(start_paused = true)]
async fn bad_items_that_occupy_every_worker_do_not_stay_until_their_deadline() {
    let (dependency, start) = (patient().deadline(ms(600_000)).build().unwrap(), Instant::now());
    let job = |index: u32| {
        // Two of them overlap.
        let is_bad = [10, 30, 50, 54, 80].contains(&(index % 100));
        let work = move || async move {
            sleep(ms(if is_bad { 5 } else { 200 })).await;
            if is_bad { Err(io::Error::other("bad item")) } else { Ok(()) }
        };
        dependency.run(work).retry_when(|_| true).into_future()
    };
    let results: Vec<_> = stream::iter(0..500).map(job).buffer_unordered(2).collect().await;
    assert_eq!(results.iter().flatten().count(), 475);
    assert!(start.elapsed() <= ms(120_000), "{:?}", start.elapsed());
}
