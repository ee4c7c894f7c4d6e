//! The stored format. The fixtures are what the first release wrote, and deployed stores hold such
//! bytes. So a fixture is never changed: a new format gets new fixtures beside the old.

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use stormbreak_dedupe::{MemoryStore, Store};
use tower::ServiceExt;

use crate::support::*;

/// All three are of `charge("order-1")` in the default namespace.
pub const V1_ID: &[u8; 32] = include_bytes!("fixtures/v1-id.bin");
const V1_CLAIM: &[u8] = include_bytes!("fixtures/v1-claim.bin");
pub const V1_RESPONSE: &[u8] = include_bytes!("fixtures/v1-response.bin");

async fn repeat_after(record: &[u8]) -> Answer {
    let store = MemoryStore::new();
    store.claim(V1_ID, &Bytes::copy_from_slice(record), seconds(600)).await.unwrap();
    let app = App::quick(builder().store(store));
    let answer = app.send(charge("order-1")).await;
    assert_eq!(app.runs(), 0);
    answer
}

#[tokio::test]
async fn version_1_records_are_read() {
    repeat_after(V1_CLAIM).await.assert_problem(409, "in-progress");

    assert_is_v1_response(repeat_after(V1_RESPONSE).await);
}

#[tokio::test]
async fn a_record_that_has_only_the_nested_end_of_its_path_is_replayed() {
    let store = MemoryStore::new();
    store.claim(V1_ID, &V1_RESPONSE.into(), seconds(600)).await.unwrap();
    let layer = builder().store(store).build().unwrap();
    let app = Router::new().nest("/v1", Router::new().route("/charges", post(())).layer(layer));
    let request = head("order-1").uri("/v1/charges?currency=usd").body("1200".to_owned());
    assert_is_v1_response(Answer::read(app.oneshot(request.unwrap()).await.unwrap()).await);
}

pub fn assert_is_v1_response(replay: Answer) {
    assert!(replay.status == 201 && replay.is_replay(), "{replay:?}");
    assert_eq!(Vec::from_iter(replay.headers.get_all("link")), ["</a>", "</b>"]);
    assert_eq!(replay.body, &b"charged\xff"[..]);
    assert_eq!(replay.trailers.unwrap()["x-sum"], "7");
}

#[tokio::test]
async fn a_response_is_written_as_version_1_without_caller_key_or_cookie() {
    let store = MemoryStore::new();
    let app = App::new(builder().store(store.clone()), |_| async {
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        let data = Bytes::from_static(b"charged\xff");
        Response::builder()
            .status(201)
            .header("link", "</a>")
            .header("link", "</b>")
            .header("set-cookie", "session=1")
            .body(streamed([Ok(Frame::data(data)), Ok(Frame::trailers(trailers))]))
            .unwrap()
    });
    app.send(charge("order-1")).await;
    assert_eq!(store.claim(V1_ID, &"probe".into(), seconds(1)).await.unwrap(), V1_RESPONSE);
}

#[tokio::test]
async fn a_derived_key_never_changes() {
    let app = App::new(builder(), |request| async move {
        Response::new(key_of(&request).derive("ledger").into())
    });
    assert_eq!(app.send(charge("order-1")).await.body, "abae6f13-625a-8b79-a9e9-50c6da1b8c25");
}

#[tokio::test]
async fn a_cut_short_or_later_record_gives_503_and_runs_nothing() {
    for fixture in [V1_CLAIM, V1_RESPONSE] {
        let cut_short = (0..fixture.len()).map(|length| fixture[..length].to_vec());
        let later_version = [&[2], &fixture[1..]].concat();
        let longer = [fixture, &[0]].concat();
        for record in cut_short.chain([later_version, longer]) {
            repeat_after(&record).await.assert_problem(503, "unavailable");
        }
    }
}

#[tokio::test]
async fn no_damaged_byte_causes_a_panic_or_a_rerun() {
    for position in 0..V1_RESPONSE.len() {
        let mut record = V1_RESPONSE.to_vec();
        record[position] ^= 0xff;
        let answer = repeat_after(&record).await;
        assert!(answer.is_replay() || [422, 503].contains(&answer.status.as_u16()), "{answer:?}");
    }
}
