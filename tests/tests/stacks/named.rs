//! Metrics and events of a hand-made stack, and of a dependency that has gone idle.

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak::{
    BreakerState, CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, ErrorKind, Outcome,
    TelemetryLayer,
};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt};

use crate::support::*;

fn named(setup: &Setup) -> TelemetryLayer {
    let builder = TelemetryLayer::builder("backend").budget(&setup.budget).breaker(&setup.breaker);
    builder.limit(&setup.limit).build().unwrap()
}

fn sorted_lines(recorder: &PrometheusRecorder) -> Vec<String> {
    let mut lines: Vec<_> = recorder.handle().render().lines().map(String::from).collect();
    lines.sort();
    lines
}

pub fn value(recorder: &PrometheusRecorder, name: &str, label: &str) -> f64 {
    let series = format!("stormbreak_{name}{{dependency=\"backend\"{label}}} ");
    sorted_lines(recorder)
        .iter()
        .find_map(|line| line.strip_prefix(&series)?.parse().ok())
        .expect(&series)
}

#[tokio::test(start_paused = true)]
async fn named_stack_reports_the_same_metrics_as_the_preset() {
    let mut reports = Vec::new();
    for stack in STACKS {
        let recorder =
            PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0]).unwrap().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        let breaker = CircuitBreaker::builder().streak(5, ms(100)).seed(1).build().unwrap();
        let setup =
            Setup { deadline: ms(400), attempt_timeout: Some(ms(150)), breaker, ..Setup::new(1) };
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let outcomes = [GOOD, BUSY, BUSY, Outcome::failure()];
        let backend = Backend::new(move |_| {
            ([0, 20, HUNG][rng.random_range(0..3)], outcomes[rng.random_range(0..4)])
        });
        let client = match (stack, setup.client(stack, backend)) {
            (Stack::Preset, preset) => preset,
            (_, by_hand) => Client::new(named(&setup).layer(by_hand)),
        };
        for number in 0..300 {
            let _ =
                timeout(ms(if number % 7 == 0 { 30 } else { 1000 }), client.clone().oneshot(()))
                    .await;
            sleep(ms(10)).await;
        }
        sleep(ms(30_000)).await;
        for name in ["deadlines_missed_total", "attempt_timeouts_total", "breaker_rejections_total"]
        {
            assert!(value(&recorder, name, "") > 0.0, "{name}");
        }
        assert_eq!(
            [value(&recorder, "calls_total", ""), value(&recorder, "calls_in_flight", "")],
            [300.0, 0.0]
        );
        reports.push(sorted_lines(&recorder));
    }
    assert_eq!(reports[0], reports[1]);
    assert_eq!(reports[0], reports[2]);
}

#[tokio::test(start_paused = true)]
async fn stack_with_no_retry_loop_is_counted_too() {
    let setup = Setup::new(1);
    let telemetry = named(&setup);
    let client = ServiceBuilder::new()
        .layer(telemetry.clone())
        .layer(DeadlineLayer::new(ms(100)))
        .layer(CircuitBreakerLayer::new(setup.breaker.clone(), SAFE))
        .service(Backend::new(|index| (if index == 0 { 5 } else { HUNG }, GOOD)));
    assert!(client.clone().oneshot(()).await.is_ok() && client.clone().oneshot(()).await.is_err());
    timeout(ms(5), client.clone().oneshot(())).await.unwrap_err();
    setup.breaker.force_open();
    client.oneshot(()).await.unwrap_err();

    let counts = telemetry.snapshot();
    assert_eq!((counts.calls(), counts.attempts(), counts.calls_in_flight()), (4, 3, 0));
    assert_eq!(
        [ErrorKind::DeadlineExceeded, ErrorKind::CircuitOpen].map(|kind| counts.rejections(kind)),
        [1, 1]
    );
    assert_eq!(counts.breaker_transitions(BreakerState::ForcedOpen), 1);
    assert_eq!(TelemetryLayer::builder("two\nlines").build().unwrap_err().setting(), "name");
}

#[tokio::test(start_paused = true)]
async fn gauges_of_an_idle_dependency_return_to_rest_and_the_task_then_ends() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let gauges = || {
        [
            value(&recorder, "budget_in_use_ratio", ""),
            value(&recorder, "breaker_state", ",state=\"closed\""),
        ]
    };

    let setup = Setup::no_waits();
    let client = setup
        .client(Stack::Preset, Backend::new(|index| (0, if index == 0 { GOOD } else { BUSY })));
    ending(&client).await;
    assert_eq!((gauges(), tasks()), ([0.0, 1.0], 0));
    while setup.breaker.state() == BreakerState::Closed {
        ending(&client).await;
        sleep(ms(10)).await;
    }
    assert!(gauges()[0] > 0.9 && gauges()[1] == 0.0 && tasks() == 1, "{:?}", gauges());
    sleep(ms(15_000)).await;
    assert_eq!((gauges(), tasks()), ([0.0, 1.0], 0));
}

#[tokio::test(start_paused = true)]
async fn series_that_the_exporter_has_forgotten_comes_back_within_a_second() {
    let client = Setup::new(1).client(Stack::Preset, Backend::script(&[GOOD]));
    // Each recorder is at the same address, as if the first had forgotten its series.
    let mut recorder;
    for _ in 0..2 {
        recorder = PrometheusBuilder::new().build_recorder();
        let _installed = metrics::set_default_local_recorder(&recorder);
        ending(&client).await;
        assert_eq!(value(&recorder, "calls_total", ""), 1.0);
        sleep(ms(1000)).await;
    }
}
