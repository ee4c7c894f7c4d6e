//! Every interleaving of an old attempt's upload with the retry loop. Run by `scripts/loom`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use loom::thread::spawn;
use stormbreak_core::BoxError;

use super::{ReplayBody, ReplayLimit, SavedBody};

type Upload<E = BoxError> = UnsyncBoxBody<Bytes, E>;

const WHOLE: &[u8] = b"abcd";

fn recorded<E: Send + 'static>(limit: usize) -> (Upload<E>, SavedBody<Upload<E>>) {
    let frames = WHOLE.chunks(2).map(|chunk| Ok(Frame::data(Bytes::from_static(chunk))));
    let mut body = StreamBody::new(stream::iter(frames)).boxed_unsync();
    let saved = body.save(ReplayLimit::new(limit, false));
    (body, saved)
}

/// Everything up to a clean end, or `None` if it ends in an error.
fn read<E>(mut body: Upload<E>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(frame)) => bytes.extend(frame.ok()?.into_data().unwrap()),
            Poll::Ready(None) => return Some(bytes),
            Poll::Pending => panic!("the source never waits"),
        }
    }
}

#[test]
fn retry_is_whole_and_the_old_attempt_is_whole_or_fails() {
    loom::model(|| {
        let (first, saved) = recorded::<BoxError>(WHOLE.len());
        let old = spawn(|| read(first));
        assert_eq!(read(saved.restore().unwrap()).unwrap(), WHOLE);
        assert!(old.join().unwrap().is_none_or(|bytes| bytes == WHOLE));
    });
}

#[test]
fn body_over_the_limit_is_sent_whole_by_exactly_one_attempt() {
    loom::model(|| {
        let (first, saved) = recorded::<BoxError>(WHOLE.len() - 1);
        let old = spawn(|| read(first));
        let retried = saved.restore().and_then(read);
        let sent: Vec<_> = retried.into_iter().chain(old.join().unwrap()).collect();
        assert_eq!(sent, [WHOLE]);
    });
}

#[test]
fn body_that_cannot_fail_is_never_cut_short() {
    loom::model(|| {
        let (first, saved) = recorded::<std::convert::Infallible>(WHOLE.len());
        let old = spawn(|| read(first));
        assert!(saved.restore().and_then(read).is_none_or(|bytes| bytes == WHOLE));
        assert_eq!(old.join().unwrap().unwrap(), WHOLE);
    });
}

#[test]
fn end_of_the_call_does_not_cut_a_replay_short() {
    loom::model(|| {
        let (first, saved) = recorded::<BoxError>(WHOLE.len());
        read(first);
        let second = saved.restore().unwrap();
        let replay = spawn(|| read(second));
        drop(saved);
        assert_eq!(replay.join().unwrap().unwrap(), WHOLE);
    });
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn old_attempt_that_waits_on_the_source_is_woken_by_the_retry() {
    loom::model(|| {
        let mut first: Upload = StreamBody::new(stream::pending()).boxed_unsync();
        let saved = first.save(ReplayLimit::new(WHOLE.len(), false));
        let woken = Arc::new(Woken(AtomicBool::new(false)));
        let waker = Waker::from(woken.clone());
        let old = spawn(move || {
            Pin::new(&mut first).poll_frame(&mut Context::from_waker(&waker)).is_pending()
        });
        assert!(saved.restore().is_some());
        assert_eq!(old.join().unwrap(), woken.0.load(Ordering::Relaxed));
    });
}
