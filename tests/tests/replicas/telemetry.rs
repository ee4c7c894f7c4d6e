use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::Replicas;
use stormbreak::replicas::ChangeKind;
use tower::Layer;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_listener_hears_which_replica_rests_and_may_panic() {
    let (fleet, heard) =
        (Fleet::new(|name| if name == "a" { REFUSES } else { 200 }), Arc::default());
    let log: Arc<Mutex<Vec<_>>> = Arc::clone(&heard);
    let replicas =
        Replicas::builder("orders", fleet.tier(&["a", "b"])).seed(1).on_change(move |it| {
            log.lock().unwrap().push((it.replica().to_owned(), it.tier(), it.kind()));
            panic!("a listener's own bug");
        });
    let client = dependency().build().unwrap().http_with(rules()).layer(replicas.build().unwrap());
    for _ in 0..100 {
        assert!(is_ok(client.send(post()).await));
    }
    assert_eq!(*heard.lock().unwrap(), [("a".to_owned(), 0, ChangeKind::Resting)]);
}

#[tokio::test(start_paused = true)]
async fn metrics_name_at_most_64_replicas_and_count_every_attempt() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let fleet = Fleet::new(|name| if name == "0" { 500 } else { 200 });
    let replicas = Replicas::builder("orders", Tier::fixed(0..100, fleet.connect::<u32>())).seed(1);
    let client = dependency().build().unwrap().http().layer(replicas.build().unwrap());
    for _ in 0..1500 {
        client.send(get()).await.unwrap();
    }
    let text = recorder.handle().render();
    let series = text.lines().filter(|line| line.starts_with("stormbreak_replica_attempts_total"));
    let counts: Vec<u32> =
        series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (65, 1500));
    let rest =
        r#"changes_total{dependency="orders",tier="0",replica="0",change="route_resting"} 1"#;
    assert!(text.contains(rest), "{text}");
}

#[tokio::test(start_paused = true)]
async fn an_attempts_span_names_its_replica() {
    use tracing_subscriber::fmt::format::FmtSpan;

    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(Arc::new(file.reopen().unwrap()));
    // With one subscriber, tracing lets the threads of other tests decide which spans are wanted.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _installed = tracing::subscriber::set_default(subscriber.finish());
    let replicas =
        Replicas::builder("orders", Fleet::new(|_| 200).tier(&["pod-7"])).build().unwrap();
    dependency().build().unwrap().http().layer(replicas).send(get()).await.unwrap();
    let log = std::fs::read_to_string(file.path()).unwrap();
    assert!(log.contains(r#"stormbreak.replica="pod-7""#), "{log}");
}
