//! What an OpenTelemetry exporter receives for a call.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use stormbreak::http::{Grpc, Http};
use stormbreak::{
    DeadlineLayer, Dependency, JitterBackoff, JitterBackoffLayer, Outcome, Overrides,
    TelemetryLayer,
};
use stormbreak_examples::echo::Note;
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{Upstream, ms, refused_url, reply};
use tonic::transport::Channel;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::layer::SubscriberExt;

/// The spans that `work` makes, in the order in which they end.
async fn spans_of(work: impl Future) -> Vec<SpanData> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let layer = layer
        .with_location(false)
        .with_threads(false)
        .with_tracked_inactivity(false)
        .with_target(false);
    work.with_subscriber(tracing_subscriber::registry().with(layer)).await;
    exporter.get_finished_spans().unwrap()
}

/// A span's name and attributes, on one line.
fn summary(span: &SpanData) -> String {
    let sorted: BTreeMap<_, _> =
        span.attributes.iter().map(|it| (it.key.as_str(), it.value.to_string())).collect();
    let attributes: Vec<_> = sorted.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("{}: {}", span.name, attributes.join(" "))
}

/// Gives each of `statuses` in turn, and then hangs.
fn answering(
    statuses: &'static [u16],
) -> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone {
    let next = Arc::new(AtomicUsize::new(0));
    service_fn(move |_| {
        let status = statuses.get(next.fetch_add(1, Ordering::Relaxed));
        async move {
            match status {
                Some(&status) => Ok(reply(status, &[])),
                None => std::future::pending().await,
            }
        }
    })
}

fn secret_request() -> Request<Body> {
    let request = Request::get("https://user:hunter2@shop.test:8443/hunter2?token=hunter2");
    request.header("authorization", "hunter2").body(Body::from("hunter2")).unwrap()
}

fn catalog() -> Dependency {
    Dependency::builder("catalog").build().unwrap()
}

/// The spans of one call, through the preset and through a hand-made stack.
async fn through_both(statuses: &'static [u16]) -> [Vec<SpanData>; 2] {
    let by_hand = ServiceBuilder::new()
        .layer(TelemetryLayer::builder("catalog").build().unwrap())
        .layer(DeadlineLayer::new(ms(10_000)))
        .layer(JitterBackoffLayer::new(JitterBackoff::default(), Http::new()))
        .service(answering(statuses));
    [
        spans_of(catalog().http().layer(answering(statuses)).send(secret_request())).await,
        spans_of(by_hand.oneshot(secret_request())).await,
    ]
}

#[tokio::test(start_paused = true)]
async fn call_that_fails_twice_gives_one_parent_and_three_children() {
    for spans in through_both(&[503, 502, 200]).await {
        let server = "server.address=shop.test server.port=8443";
        assert_eq!(
            spans.iter().map(summary).collect::<Vec<_>>(),
            [
                format!(
                    "GET: error.type=503 http.request.method=GET http.response.status_code=503 {server} stormbreak.attempt=1"
                ),
                format!(
                    "GET: error.type=502 http.request.method=GET http.request.resend_count=1 http.response.status_code=502 {server} stormbreak.attempt=2"
                ),
                format!(
                    "GET: http.request.method=GET http.request.resend_count=2 http.response.status_code=200 {server} stormbreak.attempt=3"
                ),
                "catalog: dependency=catalog stormbreak.attempts=3 stormbreak.stop_reason=final"
                    .into(),
            ]
        );
        let (call, attempts) = spans.split_last().unwrap();
        for attempt in attempts {
            assert_eq!(
                (attempt.parent_span_id, &attempt.span_kind),
                (call.span_context.span_id(), &SpanKind::Client)
            );
        }
        let failed: Vec<_> =
            spans.iter().map(|span| matches!(span.status, Status::Error { .. })).collect();
        assert_eq!(failed, [true, true, false, false]);

        let cause = |event: &opentelemetry::trace::Event| {
            let cause = event.attributes.iter().find(|it| it.key.as_str() == "cause").unwrap();
            format!("{} after {}", event.name, cause.value)
        };
        assert_eq!(
            call.events.iter().map(cause).collect::<Vec<_>>(),
            ["retrying after 503", "retrying after 502"]
        );
        assert!(!format!("{spans:?}").contains("hunter2"));
    }
}

#[tokio::test(start_paused = true)]
async fn span_of_a_call_that_gives_up_says_why() {
    for (statuses, error, ending) in [
        (&[503, 503, 503][..], "503", "attempts=3 stormbreak.stop_reason=out_of_attempts"),
        (&[404], "404", "attempts=1 stormbreak.stop_reason=final"),
        (&[], "timeout", "attempts=1 stormbreak.stop_reason=deadline"),
    ] {
        for spans in through_both(statuses).await {
            let [.., attempt, call] = &spans[..] else { panic!("{spans:?}") };
            assert!(
                summary(attempt).starts_with(&format!("GET: error.type={error} ")),
                "{}",
                summary(attempt)
            );
            assert_eq!(
                summary(call),
                format!("catalog: dependency=catalog error.type={error} stormbreak.{ending}")
            );
        }
    }

    let dependency = catalog();
    dependency.breaker().force_open();
    let spans = spans_of(dependency.http().layer(answering(&[])).send(secret_request())).await;
    assert_eq!(
        spans.iter().map(summary).collect::<Vec<_>>(),
        [
            "catalog: dependency=catalog error.type=circuit_open stormbreak.attempts=0 stormbreak.stop_reason=circuit_open"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn grpc_attempt_has_the_rpc_attributes() {
    let unavailable =
        service_fn(async |_| Ok::<_, Infallible>(reply(200, &[("grpc-status", "14")])));
    let request = Request::post("http://stock.test:50051/shop.Inventory/Reserve");
    let request = request
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::empty())
        .unwrap();
    let spans = spans_of(catalog().grpc_with(Grpc::new()).layer(unavailable).send(request)).await;
    assert_eq!(
        summary(&spans[0]),
        "shop.Inventory/Reserve: error.type=UNAVAILABLE rpc.method=shop.Inventory/Reserve \
         rpc.response.status_code=UNAVAILABLE rpc.system.name=grpc server.address=stock.test \
         server.port=50051 stormbreak.attempt=1"
    );
}

/// Our spans of one gRPC call to `url`, through the preset and through a hand-made stack.
async fn grpc_spans(url: &str) -> [Vec<SpanData>; 2] {
    let origin: http::Uri = url.parse().unwrap();
    let channel = Channel::builder(origin.clone()).connect_lazy();
    let by_hand = ServiceBuilder::new()
        .layer(TelemetryLayer::builder("catalog").build().unwrap())
        .layer(JitterBackoffLayer::new(JitterBackoff::default(), Grpc::new()))
        .service(channel.clone());
    let mut preset = EchoClient::with_origin(catalog().grpc().layer(channel), origin.clone());
    let mut by_hand = EchoClient::with_origin(by_hand, origin);
    [spans_of(preset.say(Note::default())).await, spans_of(by_hand.say(Note::default())).await].map(
        |mut spans| {
            spans.retain(|span| ["echo.Echo/Say", "catalog"].contains(&&*span.name));
            spans
        },
    )
}

#[tokio::test]
async fn span_of_a_grpc_call_has_the_status_in_its_trailers() {
    for (code, name, error) in [(0, "OK", ""), (13, "INTERNAL", "error.type=INTERNAL ")] {
        let server = Upstream::start(move |_, _| async move {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
            let empty_message = Body::from(&[0u8; 5][..]);
            let body = Body::new(empty_message.with_trailers(async { Some(Ok(trailers)) }));
            Response::builder().header("content-type", "application/grpc").body(body).unwrap()
        })
        .await;
        let port = server.url.rsplit(':').next().unwrap();
        for spans in grpc_spans(&server.url).await {
            assert_eq!(
                spans.iter().map(summary).collect::<Vec<_>>(),
                [
                    format!(
                        "echo.Echo/Say: {error}rpc.method=echo.Echo/Say \
                         rpc.response.status_code={name} rpc.system.name=grpc \
                         server.address=127.0.0.1 server.port={port} stormbreak.attempt=1"
                    ),
                    format!(
                        "catalog: dependency=catalog {error}stormbreak.attempts=1 \
                         stormbreak.stop_reason=final"
                    ),
                ]
            );
            for span in spans {
                assert_eq!(matches!(span.status, Status::Error { .. }), code != 0);
            }
        }
    }
}

#[tokio::test]
async fn span_of_a_grpc_call_that_cannot_connect_is_unavailable() {
    let (url, _port) = refused_url();
    for spans in grpc_spans(&url).await {
        let attempt = summary(&spans[0]);
        assert!(attempt.contains("rpc.response.status_code=UNAVAILABLE"), "{attempt}");
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_http_method_is_other() {
    let purge = Request::builder().method("PURGE").body(Body::empty()).unwrap();
    let spans = spans_of(catalog().http().layer(answering(&[200])).send(purge)).await;
    assert_eq!(
        summary(&spans[0]),
        "HTTP: http.request.method=_OTHER http.request.method_original=PURGE \
         http.response.status_code=200 stormbreak.attempt=1"
    );
}

#[tokio::test(start_paused = true)]
async fn work_inside_an_attempt_is_a_child_of_its_span() {
    let dependency = catalog();
    let query = async || tracing::info_span!("query").in_scope(|| Ok::<_, Infallible>(()));
    let by_hand = async {
        let mut call = dependency.start_call(Overrides::new());
        let mut attempt = call.next_attempt().await.unwrap();
        attempt.run(query()).await.unwrap().unwrap();
        attempt.finish(Outcome::success())
    };
    for spans in [spans_of(dependency.run(query).into_future()).await, spans_of(by_hand).await] {
        assert_eq!(
            spans.iter().map(|span| &*span.name).collect::<Vec<_>>(),
            ["query", "attempt", "catalog"]
        );
        for pair in spans.windows(2) {
            assert_eq!(pair[0].parent_span_id, pair[1].span_context.span_id());
        }
    }
}
