//! The shedding layer on a tonic server.

use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::ShedLayer;
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_examples::echo::echo_server::EchoServer;
use stormbreak_tests::ms;
use tokio::time::{sleep, timeout};
use tonic::Code;
use tonic::transport::Server;

use crate::client::{channel, note};
use crate::server::{PUSHBACK, Script};

#[tokio::test]
async fn shed_call_gets_unavailable_with_a_pushback_and_shows_in_the_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let shed = ShedLayer::builder().name("echo").max_wait(ms(20)).build().unwrap();
    let script = Script::hanging();
    let router = Server::builder().layer(shed.clone()).add_service(EchoServer::new(script.clone()));
    let peer = script.spawn(|incoming| router.serve_with_incoming(incoming));

    // Callers give up after 200 ms, until the layer limits the hung handlers and refuses a call.
    let (client, (refused, mut refusals)) =
        (EchoClient::new(channel(&peer.url)), tokio::sync::mpsc::unbounded_channel());
    let status = loop {
        let (mut client, refused) = (client.clone(), refused.clone());
        tokio::spawn(async move {
            if let Ok(Err(status)) = timeout(ms(200), client.say(note("hello"))).await {
                let _ = refused.send(status);
            }
        });
        sleep(ms(5)).await;
        if let Ok(status) = refusals.try_recv() {
            break status;
        }
        assert!(peer.attempts() < 2000, "nothing was shed");
    };
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.metadata().get(PUSHBACK).unwrap(), "1000");

    while shed.snapshot().in_flight() + shed.snapshot().queued() > 0 {
        sleep(ms(10)).await;
    }
    let (totals, page) = (shed.snapshot(), recorder.handle().render());
    assert!(peer.attempts() as u64 <= totals.admitted(), "a shed call reached the handler");
    let labels = r#"server="echo",priority="normal",reason="overloaded""#;
    for line in [
        format!(r#"stormbreak_shed_admitted_total{{server="echo"}} {}"#, totals.admitted()),
        format!(r#"stormbreak_shed_rejections_total{{{labels}}} {}"#, totals.shed()),
        format!(r#"stormbreak_shed_limit{{server="echo"}} {}"#, totals.limit().unwrap_or(0)),
        r#"stormbreak_shed_queued{server="echo"} 0"#.to_owned(),
    ] {
        assert!(page.lines().any(|it| it == line), "{line} is not in {page}");
    }
}
