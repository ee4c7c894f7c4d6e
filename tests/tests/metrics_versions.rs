//! A program that is still on version 0.24 of `metrics` gets every series.

use std::convert::Infallible;

use http::{Request, Response};
use metrics_exporter_prometheus_018::PrometheusBuilder;
use stormbreak::dedupe::DedupeLayer;
use stormbreak::{Dependency, ShedLayer};
use tower::ServiceBuilder;

#[tokio::test]
async fn client_and_server_series_reach_a_recorder_of_version_0_24() {
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let client = ServiceBuilder::new()
        .layer(Dependency::builder("orders").build().unwrap().http())
        .layer(ShedLayer::new())
        .layer(DedupeLayer::builder().single_caller().build().unwrap())
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    let request = Request::post("/orders").header("idempotency-key", "0123456789abcdef");
    client.send(request.body(String::new()).unwrap()).await.unwrap();

    let page = recorder.render();
    for series in [
        "stormbreak_calls_total{dependency=\"orders\"} 1",
        "stormbreak_calls_in_flight{dependency=\"orders\"} 0",
        "stormbreak_call_duration_seconds_count{dependency=\"orders\"} 1",
        "# HELP stormbreak_calls_total",
        "stormbreak_shed_admitted_total",
        "stormbreak_dedupe_",
    ] {
        assert!(page.contains(series), "{series} is not in:\n{page}");
    }
}
