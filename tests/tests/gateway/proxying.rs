use std::time::Duration;

use stormbreak_tests::{Upstream, refused_url, reply};
use tokio::time::timeout;

use crate::*;

#[tokio::test]
async fn it_passes_the_method_path_query_headers_and_body_both_ways() {
    let upstream = Upstream::start(|_, request| async {
        reply(207, &[("x-answer", "42")]).map(|_| request.into_body())
    })
    .await;
    let gateway = gateway(&format!("{}/base/", upstream.url), &[]);
    let request = Request::patch(format!("{}/a%20b?c=d", gateway.url))
        .header("x-question", "why")
        .header("Connection", "X-Private")
        .header("x-private", "this connection only");
    let body = "y".repeat(1 << 20);
    let response = send(request, body.clone()).await;

    assert_eq!((response.status().as_u16(), &response.headers()["x-answer"]), (207, &42.into()));
    assert!(*response.body() == body);
    let seen = &upstream.seen()[0];
    assert_eq!(
        (seen.0.method.as_str(), seen.0.uri.to_string().as_str()),
        ("PATCH", "/base/a%20b?c=d")
    );
    assert_eq!((seen.header("x-question"), seen.header("x-private")), (Some("why"), None));
}

#[tokio::test]
async fn its_own_failures_are_502_503_and_504() {
    let (down, _port) = refused_url();
    let gateway_to_nowhere = gateway(&down, &[]);
    assert_eq!(get(&gateway_to_nowhere.url).await.status(), 502);
    // The breaker opens after a time and not a count. Only the first refusals are sure to be seen,
    // because it then makes a loop like this one wait for the probes.
    let first_refusal = async {
        loop {
            let response = get(&gateway_to_nowhere.url).await;
            if response.status() != 502 {
                break response;
            }
        }
    };
    let refusal = timeout(Duration::from_secs(60), first_refusal).await.expect("it never refused");
    assert_eq!((refusal.status().as_u16(), &refusal.headers()["retry-after"]), (503, &1.into()));

    let hanging = Upstream::start(|_, _| std::future::pending()).await;
    for flag in ["--deadline-ms", "--attempt-timeout-ms"] {
        assert_eq!(get(&gateway(&hanging.url, &[flag, "50"]).url).await.status(), 504);
    }
}

#[tokio::test]
async fn it_retries_a_write_only_with_keys() {
    for (flags, status) in [(&[][..], 503), (&["--idempotency-keys"], 201)] {
        let upstream = Upstream::answering(&[503, 201]).await;
        assert_eq!(
            send(Request::post(&gateway(&upstream.url, flags).url), "{}").await.status(),
            status
        );
    }
}

#[test]
fn it_stops_on_sigterm() {
    assert!(gateway("http://127.0.0.1:1", &[]).terminate().success());
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, named) in [
        (["--upstream", "127.0.0.1:1", "--deadline-ms", "5"], "--upstream"),
        (["--upstream", "http://127.0.0.1:1", "--deadline-ms", "0"], "deadline"),
    ] {
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_gateway-example"))
            .args(["--listen", "127.0.0.1:0"])
            .args(flags)
            .output()
            .unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(named)
        );
    }
}
