//! The limit inside a `Dependency`, on the paused clock.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::limit::LimitReason;
use stormbreak::{ErrorKind, Event, StopReason, context};
use stormbreak_tests::{ms, reply};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::util::BoxCloneSyncService;

use crate::*;

type Client = Protected<BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>, Http>;

const SLOW: &str = "http://slow/";
const FAST: &str = "http://fast/";

/// The host `slow` serves one request every 10 ms from an unbounded queue. Any other has no queue.
fn two_hosts(dependency: &Dependency) -> Client {
    let free_at = Arc::new(Mutex::new(Instant::now()));
    let hosts = tower::service_fn(move |request: Request<Body>| {
        let mut served = Instant::now() + ms(10);
        if request.uri().host() == Some("slow") {
            let mut free_at = free_at.lock().unwrap();
            served = served.max(*free_at + ms(10));
            *free_at = served;
        }
        async move {
            sleep_until(served).await;
            Ok(reply(200, &[]))
        }
    });
    ServiceBuilder::new().layer(dependency.http()).service(BoxCloneSyncService::new(hosts))
}

/// Starts `count` calls, at twice the capacity of `slow`, and leaves them running.
async fn offer<F>(count: u32, call: impl Fn(u32) -> F) -> Vec<tokio::task::JoinHandle<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut calls = Vec::new();
    for number in 0..count {
        calls.push(tokio::spawn(call(number)));
        sleep(ms(5)).await;
    }
    calls
}

async fn succeeds(client: Client, url: &str) -> bool {
    client.send(get(url)).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn rejection_is_not_retried_costs_no_budget_and_is_neutral_for_the_breaker() {
    let verdict = stormbreak_tests::counted(quick().max_in_flight(1), async |dependency| {
        let client = two_hosts(dependency);
        let mut first = Box::pin(client.send(get(FAST)));
        assert!(futures_util::poll!(&mut first).is_pending());
        assert_eq!(client.send(get(FAST)).await.unwrap_err().kind(), ErrorKind::OverLimit);
    });
    assert_eq!(verdict.await, stormbreak_tests::Counted::Neutral);

    let dependency = quick().max_in_flight(1).build().unwrap();
    let client = two_hosts(&dependency);
    let (first, second) = tokio::join!(client.send(get(FAST)), client.send(get(FAST)));
    let report = second.unwrap_err().report();
    assert_eq!((first.is_ok(), report.attempts(), report.stop()), (true, 0, StopReason::OverLimit));
    assert_eq!(dependency.budget().snapshot().retries(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_place_is_kept_until_the_body_ends_fails_or_is_dropped() {
    let server = tower::service_fn(async |request: Request<Body>| {
        let chunk = async move {
            sleep(ms(if request.uri() == "/stalls" { 60_000 } else { 100 })).await;
            (request.uri() != "/cut").then_some("all").ok_or(std::io::Error::other("cut"))
        };
        Ok::<_, Infallible>(Response::new(Body::from_stream(futures_util::stream::once(chunk))))
    });
    let dependency = quick().max_in_flight(1).build().unwrap();
    let client = ServiceBuilder::new().layer(dependency.http()).service(server);
    for (path, is_read) in [("/", true), ("/cut", true), ("/stalls", true), ("/", false)] {
        let mut body = client.send(get(path)).await.unwrap().into_body();
        assert_eq!(client.send(get("/")).await.unwrap_err().kind(), ErrorKind::OverLimit);
        if is_read {
            while let Some(Ok(_)) = body.frame().await {}
        } else {
            drop(body);
        }
        assert!(client.send(get("/")).await.is_ok(), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_body_that_is_left_unread_keeps_no_place_unless_it_is_a_long_stream() {
    for (builder, length, is_free) in
        [(quick(), "9999", true), (quick(), "10000", false), (quick().long_streams(), "10", false)]
    {
        let answer =
            move |_| async move { Ok::<_, Infallible>(reply(200, &[("content-length", length)])) };
        let layer = builder.max_in_flight(1).build().unwrap().http();
        let client = ServiceBuilder::new().layer(layer).service_fn(answer);
        let _unread = client.send(get("/")).await.unwrap();
        assert_eq!(client.send(get("/")).await.is_ok(), is_free, "{length}");
    }
}

#[tokio::test(start_paused = true)]
async fn overload_shows_in_the_event_the_snapshot_and_the_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let metric = |name: &str| -> f64 {
        let (text, series) = (recorder.handle().render(), format!("stormbreak_{name}{{"));
        let line = text.lines().find(|line| line.starts_with(&series)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let changes = Arc::new(Mutex::new(Vec::new()));
    let heard = changes.clone();
    let hook = move |event: &Event| {
        if let Event::LimitChanged { change, .. } = event {
            heard.lock().unwrap().push(change.clone());
        }
    };
    let dependency = quick().deadline(ms(2000)).on_event(hook).build().unwrap();
    let client = two_hosts(&dependency);
    assert!(succeeds(client.clone(), SLOW).await);
    assert_eq!((metric("limit"), metric("limit_engaged")), (-1.0, 0.0));

    offer(1000, |_| succeeds(client.clone(), SLOW)).await;
    let [change] = &changes.lock().unwrap().clone()[..] else { panic!("{changes:?}") };
    assert_eq!((change.reason(), change.time_limit()), (LimitReason::GrowingQueue, ms(2000)));
    assert!((99..=102).contains(&change.throughput()), "{change:?}");
    assert!(change.in_flight() > 140 && change.latency() > ms(800), "{change:?}");
    let now = dependency.limit().snapshot();
    assert!(now.is_engaged() && now.rejections() > 20, "{now:?}");
    assert_eq!(dependency.snapshot().rejections(ErrorKind::OverLimit), now.rejections());
    assert_eq!(metric("limit_rejections_total"), now.rejections() as f64);
    assert_eq!((metric("limit"), metric("limit_engaged")), (now.limit().unwrap() as f64, 1.0));

    sleep(ms(10_000)).await;
    assert!(succeeds(client.clone(), SLOW).await);
    assert_eq!((metric("limit"), metric("limit_engaged")), (-1.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn overloaded_host_does_not_limit_the_others() {
    let dependency = quick().deadline(ms(2000)).breaker_per_host().build().unwrap();
    let client = two_hosts(&dependency);
    offer(1000, |_| succeeds(client.clone(), SLOW)).await;
    assert!(dependency.limit().scope("slow:80").snapshot().is_engaged());
    let burst = futures_util::future::join_all((0..1000).map(|_| succeeds(client.clone(), FAST)));
    assert_eq!(burst.await, [true; 1000]);
}

#[tokio::test(start_paused = true)]
async fn calls_with_no_deadline_or_with_the_limit_off_are_never_rejected() {
    let switched_off = quick().deadline(ms(2000)).without_adaptive_limit();
    for builder in [quick().deadline(std::time::Duration::MAX), switched_off] {
        let dependency = builder.build().unwrap();
        let client = two_hosts(&dependency);
        offer(6000, |_| succeeds(client.clone(), SLOW)).await;
        assert_eq!(dependency.limit().snapshot().rejections(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_hurry_or_hang_up_do_not_get_the_patient_one_rejected() {
    for hangs_up in [false, true] {
        let client = two_hosts(&quick().build().unwrap());
        let call = move |number, client| async move {
            match (number % 500 == 499, hangs_up) {
                (true, _) => succeeds(client, FAST).await,
                (_, true) => timeout(ms(2), succeeds(client, FAST)).await.unwrap_or(false),
                _ => context::with_deadline(ms(2), succeeds(client, FAST)).await,
            }
        };
        let results = offer(2000, |number| call(number, client.clone())).await;
        let results = futures_util::future::try_join_all(results).await.unwrap();
        assert_eq!(results.iter().filter(|&&succeeded| succeeded).count(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn deadline_that_every_caller_passes_on_is_the_one_that_is_kept() {
    let client = two_hosts(&quick().build().unwrap());
    let call = |client| async { context::with_deadline(ms(1000), succeeds(client, SLOW)).await };
    let mut results = offer(4000, |_| call(client.clone())).await;
    let last_ten_seconds = futures_util::future::try_join_all(results.split_off(2000)).await;
    let successes = last_ten_seconds.unwrap().iter().filter(|&&succeeded| succeeded).count();
    assert!(successes >= 950, "{successes}");
}
