//! The layer as a `Service`: its responses, its settings, and what happens when futures are dropped.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use stormbreak_core::Priority;
use stormbreak_core::context::{self, Hop};
use stormbreak_shed::{ShedBuilder, ShedEvent, ShedLayer, ShedReason};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

const MS: Duration = Duration::from_millis(1);

/// Sends a request whose handler never answers.
fn send(layer: &ShedLayer, headers: &[(&str, &str)]) -> JoinHandle<Response<String>> {
    let request =
        headers.iter().fold(Request::get("/"), |it, &(name, value)| it.header(name, value));
    let handler = service_fn(|_| pending::<Result<Response<String>, Infallible>>());
    let response = layer.layer(handler).oneshot(request.body(String::new()).unwrap());
    tokio::spawn(async { response.await.unwrap() })
}

/// Makes requests time out until the layer lets only a few in, and takes their places for a second.
async fn full(builder: ShedBuilder) -> ShedLayer {
    let layer = builder.build().unwrap();
    let mut requests = VecDeque::new();
    while layer.snapshot().limit().is_none() {
        requests.push_back(send(&layer, &[]));
        sleep(50 * MS).await;
        if requests.len() == 20 {
            requests.pop_front().unwrap().abort();
            sleep(MS).await;
        }
    }
    requests.iter().for_each(JoinHandle::abort);
    sleep(MS).await;
    for _ in 0..layer.snapshot().limit().unwrap() {
        send(&layer, &[]);
    }
    sleep(MS).await;
    layer
}

#[test]
fn building_needs_no_runtime_and_names_a_bad_setting() {
    fn shareable<T: Clone + Send + Sync>(_: &T) {}
    shareable(&ShedLayer::new());
    assert_eq!(ShedLayer::builder().max_queue(0).build().unwrap_err().setting(), "max_queue");
    let no_wait = ShedLayer::builder().max_wait(Duration::ZERO);
    assert_eq!(no_wait.build().unwrap_err().setting(), "max_wait");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_waited_too_long_gets_503_with_retry_after() {
    let layer = full(ShedLayer::builder().max_wait(100 * MS)).await;
    let start = Instant::now();
    let response = send(&layer, &[]).await.unwrap();
    assert_eq!((response.status().as_u16(), start.elapsed()), (503, 100 * MS));
    assert_eq!(response.headers()["retry-after"], "1");
    assert_eq!(response.extensions().get(), Some(&ShedReason::Overloaded));
}

#[tokio::test(start_paused = true)]
async fn a_shed_grpc_request_gets_unavailable_with_a_pushback() {
    for (sent, answered) in [
        ("application/grpc+proto", "application/grpc"),
        (" Application/GRPC-Web ", "application/grpc-web"),
    ] {
        let layer = full(ShedLayer::builder().max_wait(MS)).await;
        let response = send(&layer, &[("content-type", sent)]).await.unwrap();
        let headers = ["content-type", "grpc-status", "grpc-retry-pushback-ms"]
            .map(|name| response.headers()[name].to_str().unwrap());
        assert_eq!((response.status().as_u16(), headers), (200, [answered, "14", "1000"]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_its_least_important_request_and_reports_it() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let heard = events.clone();
    let builder = ShedLayer::builder()
        .max_queue(1)
        .priority(|head| head.headers.contains_key("paying").then_some(Priority::Critical))
        .on_event(move |event| heard.lock().unwrap().push(*event));
    let layer = full(builder).await;

    let normal = send(&layer, &[]);
    let paying = send(&layer, &[("paying", "yes"), ("x-request-priority", "low")]);
    let low = send(&layer, &[("x-request-priority", " LOW")]);
    for shed in [normal, low] {
        assert_eq!(shed.await.unwrap().extensions().get(), Some(&ShedReason::QueueFull));
    }
    assert!(!paying.is_finished());
    let snapshot = layer.snapshot();
    assert_eq!((snapshot.shed(), snapshot.queued(), snapshot.is_shedding()), (2, 1, false));
    let events = events.lock().unwrap();
    assert!(
        matches!(
            events[..],
            [
                ShedEvent::Limited { .. },
                ShedEvent::Shed { priority: Priority::Normal, .. },
                ShedEvent::Shed { priority: Priority::Low, .. },
            ]
        ),
        "{events:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_does_not_affect_the_request() {
    let layer = full(ShedLayer::builder().max_wait(MS).on_event(|_| panic!("a bug"))).await;
    assert_eq!(send(&layer, &[]).await.unwrap().status(), 503);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_do_not_overflow() {
    let layer = full(ShedLayer::builder().max_wait(Duration::MAX).max_queue(usize::MAX)).await;
    let request = send(&layer, &[]);
    assert!(timeout(900 * MS, request).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_gives_its_place_back() {
    let layer = ShedLayer::new();
    let handler = service_fn(async |_| -> Result<Response<()>, Infallible> { panic!("a bug") });
    assert!(tokio::spawn(layer.layer(handler).oneshot(Request::new(String::new()))).await.is_err());
    assert_eq!((layer.snapshot().admitted(), layer.snapshot().in_flight()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_shed_before_a_first_attempt_and_an_inherited_priority_counts() {
    let handler = service_fn(|_| pending::<Result<Response<String>, Infallible>>());
    let layer = full(ShedLayer::builder().max_queue(1)).await;
    let call = || layer.layer(handler).oneshot(Request::new(String::new()));
    let first = send(&layer, &[]);
    sleep(MS).await;
    assert_eq!(Hop::new(None, 1).scope(call()).await.unwrap().status(), 503);
    assert!(!first.is_finished());
    let _critical = tokio::spawn(context::with_priority(Priority::Critical, call()));
    assert_eq!(first.await.unwrap().extensions().get(), Some(&ShedReason::QueueFull));
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_shed_requests_lets_other_tasks_run() {
    let handler = service_fn(|_| pending::<Result<Response<String>, Infallible>>());
    let layer = full(ShedLayer::builder().max_queue(1)).await;
    let _waiting = send(&layer, &[]);
    sleep(MS).await;
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        let response = layer.layer(handler).oneshot(Request::new(String::new())).await;
        assert_eq!(response.unwrap().status(), 503);
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_from_the_caller_that_has_the_most_waiting() {
    let by_name = ShedLayer::builder().fair_by(|head| head.headers.get("name").cloned());
    let layer = full(by_name.max_queue(3)).await;
    let [first, second, third] = [(); 3].map(|()| send(&layer, &[("name", "many")]));
    let few = send(&layer, &[("name", "few")]);
    assert_eq!(third.await.unwrap().extensions().get(), Some(&ShedReason::QueueFull));
    assert!(![first, second, few].iter().any(JoinHandle::is_finished));
}

#[tokio::test(start_paused = true)]
async fn a_request_is_refused_before_its_deadline_and_never_started_too_late() {
    let handler = service_fn(|_| pending::<Result<Response<String>, Infallible>>());
    let layer = full(ShedLayer::builder()).await;
    let (admitted, request) = (layer.snapshot().admitted(), Request::new(String::new()));
    let response = Hop::new(Some(200 * MS), 0).scope(layer.layer(handler).oneshot(request));
    let response = timeout(201 * MS, response).await.unwrap().unwrap();
    assert_eq!(response.extensions().get(), Some(&ShedReason::Deadline));
    assert_eq!(layer.snapshot().admitted(), admitted);
}
