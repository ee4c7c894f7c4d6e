//! Which requests count as repeats, and what a repeat gets.

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use http::{HeaderValue, Method, Request, Response};
use http_body::Frame;
use stormbreak_dedupe::{DedupeLayer, MemoryStore};
use tokio::time::sleep;
use tower::ServiceExt;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_repeat_gets_the_stored_response_for_24_hours() {
    let app = App::quick(builder());
    let first = app.send(charge("k")).await;
    sleep(seconds(24 * 3600 - 1)).await;
    app.send(charge("k")).await.assert_replays(&first);
    assert_eq!(app.runs(), 1);

    sleep(seconds(2)).await;
    assert!(!app.send(charge("k")).await.is_replay());
    assert_eq!(app.runs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_while_the_first_runs_is_told_to_retry_by_any_instance() {
    let store = MemoryStore::new();
    let app = App::taking(builder().store(store.clone()), seconds(5));
    let other = App::quick(builder().store(store));
    let first = app.start(charge("k"));
    sleep(seconds(1)).await;
    for instance in [&app, &other] {
        let repeat = instance.send(charge("k")).await;
        repeat.assert_problem(409, "in-progress");
        assert_eq!(repeat.headers["retry-after"], "1");
        assert_eq!(repeat.headers["x-should-retry"], "true");
        let changed = head("k").body("1300".into()).unwrap();
        instance.send(changed).await.assert_problem(422, "mismatch");
    }
    let first = first.await.unwrap();
    other.send(charge("k")).await.assert_replays(&first);
    assert_eq!((app.runs(), other.runs()), (1, 0));
}

#[tokio::test]
async fn callers_and_namespaces_have_separate_records() {
    let store = MemoryStore::new();
    let app = App::quick(builder().store(store.clone()));
    let other_service = App::quick(builder().store(store).namespace("refunds"));
    // Joined without lengths, the last two would be the same bytes.
    for (caller, key) in [("alice", "k"), ("bob", "k"), ("ab", "c"), ("a", "bc")] {
        for service in [&app, &other_service] {
            let mut request = charge(key);
            request.headers_mut().insert("authorization", caller.parse().unwrap());
            let answer = service.send(request).await;
            assert!(answer.status == 200 && !answer.is_replay());
        }
    }
}

#[tokio::test]
async fn a_keyed_request_needs_one_known_caller() {
    let app = App::quick(builder());
    for callers in [&[][..], &[""], &["alice", "bob"]] {
        let mut request = Request::post("/").header("idempotency-key", "k");
        for caller in callers {
            request = request.header("authorization", *caller);
        }
        let answer = app.send(request.body(Body::empty()).unwrap()).await;
        answer.assert_problem(400, "unknown-caller");
    }
    assert_eq!(app.runs(), 0);
}

#[tokio::test]
async fn a_caller_named_by_an_extension_keeps_its_keys_across_a_token_refresh() {
    let by_account =
        DedupeLayer::builder().caller(|request| request.extensions.get::<String>().cloned());
    let app = App::quick(by_account);
    let with_token = |token: &str| {
        let mut request = head("k").extension("account-7".to_owned()).body(Body::empty()).unwrap();
        request.headers_mut().insert("authorization", token.parse().unwrap());
        request
    };
    let first = app.send(with_token("old")).await;
    app.send(with_token("new")).await.assert_replays(&first);
}

#[tokio::test]
async fn a_key_reused_for_another_request_gets_422_and_keeps_its_record() {
    let app = App::quick(builder());
    let first = app.send(charge("k")).await;
    for changed in [
        head("k").body("1300".into()),
        head("k").uri("/refunds?currency=usd").body("1200".into()),
        head("k").uri("/charges?currency=eur").body("1200".into()),
        head("k").method(Method::PUT).body("1200".into()),
    ] {
        app.send(changed.unwrap()).await.assert_problem(422, "mismatch");
    }
    app.send(charge("k")).await.assert_replays(&first);
}

#[tokio::test]
async fn chunking_host_and_other_headers_do_not_make_another_request() {
    let app = App::quick(builder());
    let first = app.send(head("k").body("abab".into()).unwrap()).await;
    let repeat =
        head("k").uri("http://replica/charges?currency=usd").header("x-retry-attempt", "1");
    app.send(repeat.body(chunks(2, "ab")).unwrap()).await.assert_replays(&first);
}

#[tokio::test]
async fn every_spelling_of_a_key_is_the_same_key() {
    let app = App::quick(builder());
    let first = app.send(charge("k 1")).await;
    for spelling in ["\"k 1\"", " k 1\t", " \"k 1\" ", "k 1, k 1", "\"k 1\" ,k 1"] {
        app.send(charge(spelling)).await.assert_replays(&first);
    }
    let twice = head("k 1").header("Idempotency-Key", "\"k 1\"");
    app.send(twice.body("1200".into()).unwrap()).await.assert_replays(&first);
}

#[tokio::test]
async fn the_handler_sees_the_key_without_quotes_or_escapes() {
    let app = App::new(builder(), |request| async move {
        Response::new(key_of(&request).as_str().to_owned().into())
    });
    assert_eq!(app.send(charge(r#""a,\"b\\""#)).await.body, r#"a,"b\"#);
    let longest = "k".repeat(255);
    assert_eq!(app.send(charge(&format!("\"{longest}\""))).await.body, longest);
}

#[tokio::test]
async fn a_bad_key_gets_400_with_its_cause() {
    let app = App::quick(builder());
    let binary = HeaderValue::from_bytes(b"\xff").unwrap();
    for (request, cause) in [
        (head(""), "empty"),
        (head("  "), "empty"),
        (head("\"\""), "empty"),
        (head("k,"), "empty"),
        (head(&"k".repeat(256)), "255 bytes"),
        (head("a").header("idempotency-key", "b"), "two different"),
        (head("a, b"), "two different"),
        (head("\"open"), "badly quoted"),
        (head("\"k\"x"), "badly quoted"),
        (head(r#""\k""#), "badly quoted"),
        (head("k").header("idempotency-key", binary), "ASCII"),
    ] {
        let answer = app.send(request.body(Body::empty()).unwrap()).await;
        let detail = answer.assert_problem(400, "invalid-key");
        assert!(detail.contains(cause), "{detail}");
    }
    assert_eq!(app.runs(), 0);
}

#[tokio::test]
async fn a_required_key_is_required_only_where_a_repeat_could_do_harm() {
    let keyless = |method| Request::builder().method(method).body(Body::empty()).unwrap();
    let strict = App::quick(builder().require_key());
    for method in ["POST", "PATCH"] {
        strict.send(keyless(method)).await.assert_problem(400, "missing-key");
    }
    for method in ["GET", "OPTIONS", "PUT", "DELETE"] {
        assert_eq!(strict.send(keyless(method)).await.status, 200);
    }
    assert_eq!(App::quick(builder()).send(keyless("POST")).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn reads_and_filtered_routes_pass_untouched_even_with_a_key() {
    let app = App::quick(builder().only_if(|request| request.uri.path() != "/stream"));
    for _ in 0..2 {
        app.send(head("k").method("GET").body(Body::empty()).unwrap()).await;
        app.send(head("k").uri("/stream").body(endless()).unwrap()).await;
    }
    assert_eq!(app.runs(), 4);
}

#[tokio::test]
async fn the_key_can_have_another_header() {
    let app = App::quick(builder().header("X-Request-Key"));
    let request = |ignored| head(ignored).header("x-request-key", "k").body(Body::empty()).unwrap();
    let first = app.send(request("a")).await;
    app.send(request("b")).await.assert_replays(&first);
}

#[tokio::test]
async fn a_replay_keeps_headers_but_not_cookies_or_hop_signals() {
    const DROPPED: [&str; 5] =
        ["set-cookie", "authorization", "x-should-retry", "grpc-retry-pushback-ms", "connection"];
    let app = App::new(builder(), |_| async {
        let mut response =
            Response::builder().status(201).header("link", "</a>").header("link", "</b>");
        for name in DROPPED {
            response = response.header(name, "x");
        }
        response.body("done".into()).unwrap()
    });
    let mut first = app.send(charge("k")).await;
    let mut repeat = app.send(charge("k")).await;
    repeat.assert_replays(&first);
    for name in DROPPED {
        assert!(first.headers.remove(name).is_some(), "the first caller gets {name}");
    }
    repeat.headers.remove("idempotent-replayed");
    assert_eq!(repeat.headers, first.headers);
}

#[tokio::test]
async fn a_request_body_of_exactly_the_limit_reaches_the_handler_and_one_more_byte_gets_413() {
    let echo = |request: Inbound| async { Response::new(Body::new(request.into_body())) };
    let app = App::new(builder().max_request_bytes(4), echo);
    for body in [Body::from("abcde"), chunks(5, "a")] {
        let answer = app.send(head("k").body(body).unwrap()).await;
        assert!(answer.assert_problem(413, "request-too-large").contains("4 bytes"));
    }
    assert_eq!(app.send(head("k").body(chunks(2, "ab")).unwrap()).await.body, "abab");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_breaks_off_or_never_ends_does_not_spend_its_key() {
    let app = App::quick(builder());
    let broken = streamed([Ok(Frame::data("12".into())), Err("reset")]);
    app.send(head("k").body(broken).unwrap()).await.assert_problem(400, "request-incomplete");
    app.send(head("k").body(endless()).unwrap()).await.assert_problem(408, "request-timed-out");
    assert_eq!(app.send(charge("k")).await.status, 200);
    assert_eq!(app.runs(), 1);
}

fn ignoring_the_timestamp() -> stormbreak_dedupe::DedupeBuilder {
    builder().fingerprint(|_, body| {
        let mut document: serde_json::Value = serde_json::from_slice(body).ok()?;
        document.as_object_mut()?.remove("sent_at");
        Some(document.to_string())
    })
}

#[tokio::test]
async fn a_fingerprint_hook_can_leave_a_timestamp_out_but_not_the_method_or_path() {
    let echo = |request: Inbound| async { Response::new(Body::new(request.into_body())) };
    let app = App::new(ignoring_the_timestamp(), echo);
    let body = |amount, at| Body::from(format!(r#"{{"amount":{amount},"sent_at":{at}}}"#));
    let first = app.send(head("k").body(body(1200, 1)).unwrap()).await;
    assert_eq!(first.body, r#"{"amount":1200,"sent_at":1}"#);
    app.send(head("k").body(body(1200, 2)).unwrap()).await.assert_replays(&first);
    for changed in [
        head("k").body(body(1300, 1)),
        head("k").uri("/refunds?currency=usd").body(body(1200, 1)),
        head("k").method(Method::PUT).body(body(1200, 1)),
    ] {
        app.send(changed.unwrap()).await.assert_problem(422, "mismatch");
    }
}

#[tokio::test]
async fn a_request_that_the_fingerprint_hook_passes_over_keeps_the_default_fingerprint() {
    let store = MemoryStore::new();
    let first = App::quick(builder().store(store.clone())).send(charge("k")).await;
    let app = App::quick(ignoring_the_timestamp().store(store));
    app.send(charge("k")).await.assert_replays(&first);
    app.send(head("k").body("1300".into()).unwrap()).await.assert_problem(422, "mismatch");
}

#[tokio::test]
async fn a_key_reused_under_another_nested_router_gets_422_and_not_the_other_response() {
    let layer = builder().build().unwrap();
    let nested = |answer: &'static str| {
        Router::new().route("/7", post(move || async move { answer })).layer(layer.clone())
    };
    let app =
        Router::new().nest("/charges", nested("charged")).nest("/refunds", nested("refunded"));
    let send = async |path| {
        let request = head("order-7").uri(path).body(Body::empty()).unwrap();
        Answer::read(app.clone().oneshot(request).await.unwrap()).await
    };
    let first = send("/charges/7").await;
    send("/refunds/7").await.assert_problem(422, "mismatch");
    send("/charges/7").await.assert_replays(&first);
}
