use std::convert::Infallible;

use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak_tests::reply;
use tower::Service;

use crate::*;

/// Answers with the status in the path, or hangs.
fn by_path(
    dependency: &Dependency,
) -> Protected<
    impl Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone + use<>,
    Http,
> {
    ServiceBuilder::new().layer(dependency.http()).service_fn(async |request: Request<Body>| {
        match request.uri().path()[1..].parse() {
            Ok(status) => Ok(reply(status, &[])),
            Err(_) => std::future::pending().await,
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_recorder_installed_late_gets_every_metric_from_then_on() {
    let dependency = quick().build().unwrap();
    let client = by_path(&dependency);
    client.send(get("/200")).await.unwrap();
    let mut begun_before = Box::pin(client.send(get("/hang")));
    assert!(futures_util::poll!(&mut begun_before).is_pending());

    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    drop(begun_before);
    client.send(get("/503")).await.unwrap();
    client.send(get("/200")).await.unwrap();
    client.send(get("/503")).await.unwrap();
    client.send(get("/hang")).await.unwrap_err();
    dependency.breaker().force_open();
    client.send(get("/200")).await.unwrap_err();

    let text = recorder.handle().render();
    for (name, label, value) in [
        ("calls_total", "", 5),
        ("attempts_total", "", 7),
        ("attempts_by_number_total", ",number=\"1\"", 4),
        ("attempts_by_number_total", ",number=\"3\"", 1),
        ("retries_refused_total", ",reason=\"out_of_attempts\"", 1),
        ("retries_refused_total", ",reason=\"budget\"", 1),
        ("calls_in_flight", "", 0),
        ("call_duration_seconds_count", "", 5),
        ("deadlines_missed_total", "", 1),
        ("attempt_timeouts_total", "", 0),
        ("budget_in_use_ratio", "", 1),
        ("breaker_state", ",state=\"forced_open\"", 1),
        ("breaker_state", ",state=\"closed\"", 0),
        ("breaker_transitions_total", ",to=\"forced_open\"", 1),
        ("breaker_rejections_total", "", 1),
    ] {
        let line = format!("stormbreak_{name}{{dependency=\"test\"{label}}} {value}");
        assert!(text.lines().any(|actual| actual == line), "no {line} in\n{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dependency_can_opt_out_and_its_name_stays_text() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    by_path(&quick().without_metrics().build().unwrap()).send(get("/200")).await.unwrap();
    assert_eq!(recorder.handle().render().trim(), "");
    by_path(&Dependency::builder("a\"} 9").build().unwrap()).send(get("/200")).await.unwrap();
    assert!(
        recorder.handle().render().contains(r#"stormbreak_calls_total{dependency="a\"} 9"} 1"#)
    );
}
