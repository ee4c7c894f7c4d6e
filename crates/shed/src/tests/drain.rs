use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Version};
use http_body::Frame;
use http_body_util::StreamBody;
use stormbreak_core::internal::Time;
use tokio::time::Instant;

use crate::MILLISECOND;
use crate::drain::Drain;

#[test]
fn a_body_is_left_unread_if_reading_cannot_save_its_connection() {
    let is_read = |request: http::request::Builder, size| {
        Drain::new(request.body("x".repeat(size)).unwrap(), 100, Time::NEVER).is_some()
    };
    assert_eq!(
        [0, 1, 100, 101].map(|size| is_read(Request::post("/"), size)),
        [false, true, true, false]
    );
    assert!(!is_read(Request::post("/").version(Version::HTTP_2), 1));
    assert!(!is_read(Request::post("/").header("expect", "100-continue"), 1));
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_is_read_only_up_to_the_limit() {
    let mut frames = 0;
    let endless = stream::repeat_with(|| {
        frames += 1;
        Ok::<_, Infallible>(Frame::data(Bytes::from_static(&[0; 10])))
    });
    let mut drain = Drain::new(Request::new(StreamBody::new(endless)), 100, Time::NEVER).unwrap();
    poll_fn(|cx| drain.poll(cx)).await;
    drop(drain);
    assert_eq!(frames, 11);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_is_given_a_second_or_half_of_the_time_left() {
    for (left, expected) in [(60_000, 1000), (400, 200)] {
        let stalled = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
        let (start, deadline) = (Instant::now(), Time::now().plus(left * MILLISECOND));
        let mut drain = Drain::new(Request::new(stalled), 100, deadline).unwrap();
        poll_fn(|cx| drain.poll(cx)).await;
        assert_eq!(start.elapsed(), Duration::from_millis(expected));
    }
}
