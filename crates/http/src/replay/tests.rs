use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use stormbreak_core::BoxError;
use tokio::sync::mpsc;

use super::{ReplayBody, ReplayLimit, Upload};

type Sender<E> = mpsc::UnboundedSender<Result<Frame<Bytes>, E>>;

fn channel<E: Send + 'static>() -> (Sender<E>, UnsyncBoxBody<Bytes, E>) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    (sender, StreamBody::new(stream::poll_fn(move |cx| frames.poll_recv(cx))).boxed_unsync())
}

fn send<E>(sender: &Sender<E>, data: &'static str) {
    assert!(sender.send(Ok(Frame::data(data.into()))).is_ok());
}

fn limit(bytes: usize) -> ReplayLimit {
    ReplayLimit::new(bytes, false)
}

async fn text<B: Body<Error: std::fmt::Debug>>(body: B) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn a_stream_of_exactly_the_limit_is_replayed_and_a_longer_one_is_sent_whole_once() {
    for (bytes, replayed) in [(6, true), (5, false)] {
        let (sender, mut body) = channel::<BoxError>();
        let saved = body.save(limit(bytes));
        send(&sender, "abc");
        send(&sender, "def");
        drop(sender);
        assert_eq!(text(body).await, "abcdef");
        assert_eq!(saved.can_restore(), replayed);
        if replayed {
            assert_eq!(text(saved.restore().unwrap()).await, "abcdef");
            assert_eq!(text(saved.restore().unwrap()).await, "abcdef");
        }
    }
}

#[tokio::test]
async fn a_replay_has_the_trailers() {
    let (sender, mut body) = channel::<BoxError>();
    let saved = body.save(limit(64));
    let trailers = HeaderMap::from_iter([("digest".parse().unwrap(), 7.into())]);
    send(&sender, "abc");
    sender.send(Ok(Frame::trailers(trailers.clone()))).unwrap();
    assert_eq!(body.collect().await.unwrap().trailers(), Some(&trailers));

    let again = saved.restore().unwrap();
    assert_eq!(again.size_hint().exact(), None);
    assert_eq!(again.collect().await.unwrap().trailers(), Some(&trailers));
}

#[tokio::test]
async fn a_retry_wakes_the_old_attempt_and_ends_its_body_in_an_error() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (sender, mut old) = channel::<BoxError>();
    let saved = old.save(limit(64));
    send(&sender, "abc");
    old.frame().await.unwrap().unwrap();
    let woken = Arc::new(Flag(AtomicBool::new(false)));
    let polled = std::pin::Pin::new(&mut old)
        .poll_frame(&mut Context::from_waker(&Waker::from(woken.clone())));
    assert!(matches!(polled, Poll::Pending));
    assert_eq!(saved.upload(), Upload::Stalled);

    let new = saved.restore().unwrap();
    assert!(woken.0.load(Ordering::SeqCst));
    assert!(!old.is_end_stream());
    assert!(old.frame().await.unwrap().is_err());
    send(&sender, "def");
    drop(sender);
    assert_eq!(text(new).await, "abcdef");
}

#[tokio::test]
async fn a_body_that_cannot_fail_is_retried_only_once_the_old_attempt_is_done_with_it() {
    let (sender, mut old) = channel::<Infallible>();
    let saved = old.save(limit(64));
    send(&sender, "abc");
    old.frame().await.unwrap().unwrap();
    assert!(saved.restore().is_none());
    drop((old, sender));
    assert_eq!(text(saved.restore().unwrap()).await, "abc");
}

#[tokio::test]
async fn a_replay_is_finished_after_the_call_has_let_go_of_the_recording() {
    let (sender, mut old) = channel::<BoxError>();
    let saved = old.save(limit(4));
    send(&sender, "abc");
    old.frame().await.unwrap().unwrap();
    let new = saved.restore().unwrap();
    drop(saved);
    send(&sender, "defghi");
    drop(sender);
    assert_eq!(text(new).await, "abcdefghi");
}

#[tokio::test]
async fn a_body_that_failed_is_not_replayed() {
    let (sender, mut body) = channel::<BoxError>();
    let saved = body.save(limit(64));
    sender.send(Err("disk".into())).unwrap();
    assert_eq!(body.frame().await.unwrap().unwrap_err().to_string(), "disk");
    assert_eq!((saved.can_restore(), saved.upload()), (false, Upload::Failed));
}

#[tokio::test]
async fn a_boxed_body_in_memory_is_shared_whatever_its_size() {
    let bytes = Bytes::from(vec![7; 1000]);
    let mut body = Full::new(bytes.clone()).boxed();
    let saved = body.save(limit(10));
    text(body).await;
    let mut again = saved.restore().unwrap();
    assert_eq!(again.size_hint().exact(), Some(1000));
    assert_eq!(again.frame().await.unwrap().unwrap().into_data().unwrap().as_ptr(), bytes.as_ptr());
    assert!(again.is_end_stream());
}

#[tokio::test]
async fn a_body_declared_too_long_can_be_retried_only_until_it_is_read() {
    let mut body = Full::new(Bytes::from(vec![7; 1000])).boxed();
    let saved = body.save(ReplayLimit::new(10, true));
    drop(body);
    assert_eq!(text(saved.restore().unwrap()).await.len(), 1000);
    assert!(!saved.can_restore());
}

#[tokio::test]
async fn a_stream_is_duplicated_only_once_it_is_wholly_recorded() {
    let (sender, mut first) = channel::<BoxError>();
    let saved = first.save(limit(64));
    send(&sender, "abc");
    first.frame().await.unwrap().unwrap();
    assert!(saved.duplicate().is_none());
    send(&sender, "def");
    drop(sender);
    assert_eq!(text(first).await, "def");

    let in_flight = saved.restore().unwrap();
    let copy = saved.duplicate().unwrap();
    drop(saved);
    assert_eq!((text(copy).await, text(in_flight).await), ("abcdef".into(), "abcdef".into()));
}

#[tokio::test]
async fn only_a_read_from_another_task_counts_as_the_connections() {
    let mut body = Full::new(Bytes::from("abc")).boxed();
    let saved = body.save(limit(64));
    assert!(!saved.was_read_by_connection());
    text(body).await;
    assert!(!saved.was_read_by_connection());
    tokio::spawn(text(saved.restore().unwrap())).await.unwrap();
    assert!(saved.was_read_by_connection());
    let _unread = saved.restore().unwrap();
    assert!(!saved.was_read_by_connection());
}
