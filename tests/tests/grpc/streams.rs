//! Streams that stay open. They are retried until their headers arrive, and end at the deadline.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::IntoResponse;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use stormbreak::Overrides;
use stormbreak::http::InboundLayer;
use stormbreak_examples::echo::Note;
use stormbreak_tests::{Upstream, ms, quick};
use tokio::sync::mpsc;
use tonic::{Code, Request, Status};

use crate::client::{Kind, code, note, reader};
use crate::server::Script;

fn live_chat() -> (mpsc::UnboundedSender<Note>, Request<impl Stream<Item = Note>>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let mut request = Request::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    request.metadata_mut().insert("live", "1".parse().unwrap());
    (sender, request)
}

#[tokio::test]
async fn two_way_stream_that_opens_before_it_sends_is_retried() {
    let peer = Script::failing(2, Status::unavailable("")).serve();
    let (sender, request) = live_chat();
    let mut replies = reader(quick(), &peer.url).chat(request).await.unwrap().into_inner();
    assert_eq!(peer.attempts(), 3);

    // Past the replay cap, which no longer matters.
    let long = note(&"x".repeat(1 << 20));
    for _ in 0..6 {
        sender.send(long.clone()).unwrap();
        assert!(replies.message().await.unwrap().unwrap() == long);
    }
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
}

#[tokio::test]
async fn retried_open_stream_replays_what_was_sent_and_goes_on() {
    let peer = Script::failing(2, Status::unavailable("")).serve();
    let (sender, request) = live_chat();
    sender.send(note("before")).unwrap();
    let mut replies = reader(quick(), &peer.url).chat(request).await.unwrap().into_inner();
    sender.send(note("after")).unwrap();
    drop(sender);
    for expected in [Some(note("before")), Some(note("after")), None] {
        assert_eq!(replies.message().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn upload_that_a_retry_takes_over_ends_in_an_error_at_the_server() {
    let uploads = Arc::new(Mutex::new(Vec::new()));
    let kept = uploads.clone();
    let server = Upstream::start(move |_, request| {
        kept.lock().unwrap().push(tokio::spawn(request.into_body().collect()));
        async { Status::unavailable("").into_http::<String>().into_response() }
    })
    .await;
    let (sender, request) = live_chat();
    sender.send(note("part")).unwrap();
    let mut client = reader(quick().attempts(2), &server.url);
    assert_eq!(code(client.collect(request).await), Code::Unavailable);

    let first = uploads.lock().unwrap().remove(0);
    assert!(first.await.unwrap().is_err());
}

#[tokio::test]
async fn stream_ends_at_the_deadline() {
    let peer = Script::healthy().serve();
    let (_sender, request) = live_chat();
    let mut client = reader(quick().deadline(ms(500)), &peer.url);
    let mut replies = client.chat(request).await.unwrap().into_inner();
    assert_eq!(code(replies.message().await), Code::DeadlineExceeded);
}

#[tokio::test]
async fn long_stream_outlives_the_deadlines_of_client_and_server() {
    let peer = Script::healthy().serve_behind(InboundLayer::new(ms(500)));
    let (sender, mut request) = live_chat();
    request.extensions_mut().insert(Overrides::new().long_stream());
    let mut client = reader(quick().deadline(ms(500)), &peer.url);
    let mut replies = client.chat(request).await.unwrap().into_inner();

    tokio::time::sleep(ms(600)).await;
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
    assert_eq!(peer.seen()[0].timeout(), None);
}

#[tokio::test]
async fn long_stream_must_still_open_in_time() {
    let peer = Script::hanging().serve();
    let client = reader(quick().deadline(ms(50)).long_streams(), &peer.url);
    assert_eq!(code(Kind::ServerStream.call(&client).await), Code::DeadlineExceeded);
}

#[tokio::test]
async fn long_stream_that_its_server_cancels_is_cancelled() {
    let script = Script::new(|_| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Err(Status::cancelled("shutting down"))
    });
    let peer = script.late().serve();
    let client = reader(quick().deadline(ms(500)).long_streams(), &peer.url);
    assert_eq!(code(Kind::ServerStream.call(&client).await), Code::Cancelled);
}

#[tokio::test]
async fn long_stream_that_goes_silent_ends_at_the_idle_timeout() {
    let peer = Script::healthy().serve();
    let (_sender, request) = live_chat();
    let mut client = reader(quick().long_streams().idle_timeout(ms(100)), &peer.url);
    let status = client.chat(request).await.unwrap().into_inner().message().await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert!(stormbreak::http::is_timeout(&status));
}

#[tokio::test]
async fn open_stream_keeps_its_place_under_max_in_flight() {
    let peer = Script::healthy().serve();
    let (sender, request) = live_chat();
    let mut client = reader(quick().long_streams().max_in_flight(1), &peer.url);
    let mut replies = client.chat(request).await.unwrap().into_inner();
    assert_eq!(Kind::Unary.ending(&client).await.2, stormbreak::StopReason::OverLimit);
    drop(sender);
    while replies.message().await.unwrap().is_some() {}
    assert_eq!(code(Kind::Unary.call(&client).await), Code::Ok);
}
