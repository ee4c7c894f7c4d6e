use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use stormbreak::{ErrorKind, Overrides};
use stormbreak_tests::{Upstream, reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use crate::*;

const SECOND: Duration = Duration::from_secs(1);

/// Reads a body of `chunks` chunks, one every `gap`, under a deadline of a second.
async fn read_slow_body(
    chunks: usize,
    gap: Duration,
    overrides: Overrides,
) -> (Result<usize, ErrorKind>, Duration) {
    let dependency = quick().deadline(SECOND).build().unwrap();
    let client =
        ServiceBuilder::new().layer(dependency.http()).service_fn(|_: Request<Body>| async move {
            let chunks = stream::iter(0..chunks).then(move |_| async move {
                sleep(gap).await;
                Ok::<_, Infallible>("x")
            });
            Ok::<_, Infallible>(Response::new(Body::from_stream(chunks)))
        });
    let start = Instant::now();
    let body = client.send_with(get("/"), overrides).await.unwrap().collect().await;
    (body.map(|body| body.to_bytes().len()).map_err(|error| error.kind()), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stalls_or_trickles_fails_at_the_deadline() {
    for gap in [SECOND * 60, SECOND / 10] {
        assert_eq!(
            read_slow_body(100, gap, Overrides::new()).await,
            (Err(ErrorKind::DeadlineExceeded), SECOND)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_outlives_the_deadline() {
    assert_eq!(
        read_slow_body(5, SECOND, Overrides::new().long_stream()).await,
        (Ok(5), SECOND * 5)
    );
}

#[tokio::test(start_paused = true)]
async fn the_body_of_any_response_fails_at_the_deadline() {
    let replayed = [("idempotent-replayed", "true")];
    for (status, headers) in [(200, &[][..]), (200, &replayed), (500, &[]), (503, &[])] {
        for latency in [Duration::ZERO, SECOND / 10] {
            let dependency = quick().deadline(SECOND).build().unwrap();
            let client = ServiceBuilder::new().layer(dependency.http()).service_fn(
                |_: Request<Body>| async move {
                    if !latency.is_zero() {
                        sleep(latency).await;
                    }
                    let stalled = Body::from_stream(stream::pending::<Result<&str, Infallible>>());
                    Ok::<_, Infallible>(reply(status, headers).map(|_| stalled))
                },
            );
            let start = Instant::now();
            let body = client.send(get("/")).await.unwrap().collect();
            let error = tokio::time::timeout(SECOND * 2, body).await.unwrap().unwrap_err();
            assert_eq!((error.kind(), start.elapsed()), (ErrorKind::DeadlineExceeded, SECOND));
        }
    }
}

#[tokio::test]
async fn a_body_that_stalls_on_a_real_socket_fails() {
    let stalled = || {
        Body::from_stream(stream::once(async { Ok::<_, Infallible>("x") }).chain(stream::pending()))
    };
    let upstream = Upstream::start(move |_, _| async move { Response::new(stalled()) }).await;
    let response = built(quick().deadline(SECOND)).send(get(&upstream.url)).await.unwrap();
    assert_eq!(response.collect().await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

/// The `x-request-timeout-ms` of each attempt of a call that hangs, and how long the call took.
async fn stamps(builder: DependencyBuilder, request: Request<Body>) -> (Vec<Option<String>>, u128) {
    let stamps = Arc::new(Mutex::new(Vec::new()));
    let client = ServiceBuilder::new().layer(builder.build().unwrap().http()).service_fn(
        |request: Request<Body>| {
            let stamp = request
                .headers()
                .get("x-request-timeout-ms")
                .map(|value| value.to_str().unwrap().to_owned());
            stamps.lock().unwrap().push(stamp);
            std::future::pending::<Result<Response<Body>, Infallible>>()
        },
    );
    let start = Instant::now();
    assert_eq!(client.send(request).await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    (stamps.lock().unwrap().clone(), start.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_sent_with_the_time_then_left() {
    let builder = quick()
        .backoff(JitterBackoff::builder().base(Duration::ZERO).build().unwrap())
        .deadline(Duration::from_millis(250))
        .attempt_timeout(Duration::from_millis(100));
    assert_eq!(
        stamps(builder, get("/")).await,
        (["95", "95", "45"].map(|ms| Some(ms.into())).to_vec(), 250)
    );
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_deadline_can_only_shorten_the_call() {
    let with_header =
        |ms| Request::get("/").header("x-request-timeout-ms", ms).body(Body::empty()).unwrap();
    assert_eq!(stamps(quick(), with_header("300")).await, (vec![Some("295".into())], 300));
    assert_eq!(stamps(quick(), with_header("60000")).await, (vec![Some("9995".into())], 10_000));
    assert_eq!(stamps(quick(), with_header("0")).await, (vec![], 0));
    let mut overridden = get("/");
    overridden.extensions_mut().insert(Overrides::new().deadline(SECOND));
    assert_eq!(stamps(quick(), overridden).await, (vec![Some("995".into())], 1000));
}

#[tokio::test]
async fn a_long_poll_can_outlast_the_dependencys_deadline_but_not_an_inherited_one() {
    let upstream = Upstream::start(async |_, _| {
        sleep(SECOND / 2).await;
        reply(200, &[])
    })
    .await;
    let client = built(quick().deadline(SECOND / 10));
    let poll =
        || client.send_with(get(&upstream.url), Overrides::new().extend_deadline(SECOND * 30));
    assert_eq!(bytes_of(poll().await.unwrap()).await, "status 200");
    assert_eq!(upstream.seen()[0].header("x-request-timeout-ms"), Some("29995"));

    let inheriting = stormbreak::context::with_deadline(SECOND / 5, poll()).await;
    assert_eq!(inheriting.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_is_sent_no_deadline_but_its_headers_keep_one() {
    assert_eq!(stamps(quick().long_streams(), get("/")).await, (vec![None], 10_000));
}

#[tokio::test]
async fn the_longest_deadline_sends_none() {
    let upstream = Upstream::answering(&[200]).await;
    built(quick().deadline(Duration::MAX).attempt_timeout(Duration::MAX))
        .send(get(&upstream.url))
        .await
        .unwrap();
    assert_eq!(upstream.seen()[0].header("x-request-timeout-ms"), None);
}

#[tokio::test]
async fn an_upgraded_connection_is_outside_the_deadline() {
    let upstream = Upstream::start(|_, mut request| async move {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let mut socket = TokioIo::new(upgrade.await.unwrap());
            sleep(SECOND + SECOND / 5).await;
            socket.write_all(b"late").await.unwrap();
        });
        reply(101, &[("connection", "upgrade"), ("upgrade", "echo")]).map(|_| Body::empty())
    })
    .await;
    let request =
        Request::get(&upstream.url).header("connection", "upgrade").header("upgrade", "echo");
    let response =
        built(quick().deadline(SECOND)).send(request.body(Body::empty()).unwrap()).await.unwrap();
    let mut heard = String::new();
    TokioIo::new(hyper::upgrade::on(response).await.unwrap())
        .read_to_string(&mut heard)
        .await
        .unwrap();
    assert_eq!(heard, "late");
}
