//! A response's body that goes silent.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use stormbreak::http::is_timeout;
use stormbreak::{ErrorKind, Overrides};
use stormbreak_tests::{Upstream, ms};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, service_fn};

use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A body that has a chunk after each of `gaps`, and then nothing.
fn falls_silent(gaps: &'static [Duration]) -> Body {
    let chunks = stream::iter(gaps).then(|&gap| async move {
        sleep(gap).await;
        Ok::<_, Infallible>("data: hello\n\n")
    });
    Body::from_stream(chunks.chain(stream::pending()))
}

/// The minutes for which such a body lasts, unless that is over a day.
async fn minutes(
    builder: DependencyBuilder,
    overrides: Overrides,
    gaps: &'static [Duration],
) -> Option<u64> {
    let server = service_fn(|_| async { Ok::<_, Infallible>(Response::new(falls_silent(gaps))) });
    let client = builder.build().unwrap().http().layer(server);
    let (response, started) =
        (client.send_with(get("/"), overrides).await.unwrap(), Instant::now());
    let error = timeout(MINUTE * 1440, response.into_body().collect()).await.ok()?.unwrap_err();
    assert!(is_timeout(&error));
    Some(started.elapsed().as_secs() / 60)
}

#[tokio::test]
async fn an_event_stream_that_goes_silent_ends_at_the_idle_timeout_as_a_timeout() {
    let upstream =
        Upstream::start(|_, _| async { Response::new(falls_silent(&[Duration::ZERO])) }).await;
    let client = built(quick().long_streams().idle_timeout(ms(300)));
    let mut body = client.send(get(&upstream.url)).await.unwrap().into_body();
    assert!(body.frame().await.unwrap().is_ok());
    let error = body.frame().await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AttemptTimedOut);
    assert!(error.to_string().contains("idle timeout"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_may_be_silent_for_five_minutes_each_time() {
    const FOUR_MINUTES: Duration = Duration::from_secs(240);
    let none = Overrides::new();
    assert_eq!(minutes(quick().long_streams(), none, &[FOUR_MINUTES; 3]).await, Some(17));
    assert_eq!(minutes(quick(), none.long_stream(), &[]).await, Some(5));
}

#[tokio::test(start_paused = true)]
async fn the_idle_timeout_can_be_set_overridden_and_removed() {
    let (none, long) = (Overrides::new(), || quick().long_streams());
    assert_eq!(minutes(long().idle_timeout(MINUTE), none, &[]).await, Some(1));
    assert_eq!(
        minutes(long().idle_timeout(MINUTE), none.idle_timeout(MINUTE * 9), &[]).await,
        Some(9)
    );
    assert_eq!(minutes(long().idle_timeout(Duration::MAX), none, &[]).await, None);
    assert_eq!(minutes(quick().deadline(MINUTE * 20), none, &[]).await, Some(20));
    assert_eq!(
        minutes(quick().deadline(MINUTE * 20).idle_timeout(MINUTE), none, &[]).await,
        Some(1)
    );
    assert_eq!(quick().idle_timeout(ms(0)).build().unwrap_err().setting(), "idle_timeout");
}

#[tokio::test(start_paused = true)]
async fn time_between_reads_is_not_idle_time() {
    let server =
        service_fn(|_| async { Ok::<_, Infallible>(Response::new(falls_silent(&[MINUTE; 2]))) });
    let client = quick().long_streams().build().unwrap().http().layer(server);
    let mut body = client.send(get("/")).await.unwrap().into_body();
    for _ in 0..2 {
        sleep(MINUTE * 60).await;
        assert!(body.frame().await.unwrap().is_ok());
    }
}
