//! Several `--upstream` and `--fallback`.

use http::Request;
use stormbreak_tests::{Upstream, refused_url};

use super::{Watched, gateway, get, send};

#[tokio::test]
async fn writes_pass_a_dead_upstream_and_each_replica_has_its_own_path() {
    let (dead, _port) = refused_url();
    let (a, b) = (Upstream::answering(&[200]).await, Upstream::answering(&[200]).await);
    let (a_url, b_url) = (a.url.clone() + "/a", b.url.replace("//", "//me:secret@") + "/b");
    let gateway = Watched::with_flags(&dead, &["--upstream", &a_url, "--upstream", &b_url]);
    let url = format!("{}/orders?id=1", gateway.server.url);
    for _ in 0..10 {
        let writes = (0..8).map(|_| send(Request::post(&url), "order"));
        assert!(futures_util::future::join_all(writes).await.iter().all(|it| it.status() == 200));
    }
    assert_eq!(a.attempts() + b.attempts(), 80);
    assert_eq!(a.seen()[0].0.uri, "/a/orders?id=1");
    assert_eq!(b.seen()[0].0.uri, "/b/orders?id=1");
    let label = format!(r#"replica="{}/b",result="success""#, b.url);
    assert_eq!(gateway.metric("replica_attempts_total", &label).await, b.attempts());
}

#[tokio::test]
async fn the_fallback_serves_only_what_the_upstream_cannot() {
    let first = Upstream::answering(&[200, 200, 503]).await;
    let second = Upstream::answering(&[200]).await;
    let gateway = gateway(&first.url, &["--fallback", &second.url]);
    for served_by_fallback in [0, 0, 1, 2] {
        assert_eq!(get(&gateway.url).await.status(), 200);
        assert_eq!(second.attempts(), served_by_fallback);
    }
}

#[tokio::test]
async fn the_fallback_gets_callers_credentials_only_if_it_shares_them() {
    for flags in [&[][..], &["--fallback-shares-credentials"]] {
        let (first, second) =
            (Upstream::answering(&[503]).await, Upstream::answering(&[200]).await);
        let fallback = second.url.clone() + "/b";
        let gateway = gateway(&first.url, &[&["--fallback", &fallback], flags].concat());
        let request = Request::get(format!("{}/items?q=color", gateway.url))
            .header("authorization", "Bearer mine")
            .header("accept", "text/plain");
        assert_eq!(send(request, "").await.status(), 200);

        let (at_first, at_second) = (&first.seen()[0].0, &second.seen()[0].0);
        assert_eq!(at_first.headers["authorization"], "Bearer mine");
        assert_eq!(at_second.headers.contains_key("authorization"), !flags.is_empty());
        assert_eq!(at_second.headers["accept"], "text/plain");
        assert_eq!(at_second.uri, "/b/items?q=color");
    }
}

#[tokio::test]
async fn a_key_in_the_query_fails_over_only_if_it_is_known_to_be_data_or_a_credential() {
    for (flags, expected) in [
        (&[][..], None),
        (&["--fallback-keeps", "key"], Some("/items?key=color")),
        (&["--fallback-shares-credentials"], Some("/items?key=color")),
        (&["--fallback-removes", "key"], Some("/items")),
    ] {
        let (first, second) =
            (Upstream::answering(&[503]).await, Upstream::answering(&[200]).await);
        let gateway = gateway(&first.url, &[&["--fallback", &second.url], flags].concat());
        send(Request::get(format!("{}/items?key=color", gateway.url)), "").await;
        let target = second.seen().first().map(|seen| seen.0.uri.to_string());
        assert_eq!(target.as_deref(), expected, "{flags:?}");
    }
}
