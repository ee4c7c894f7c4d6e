//! Downloads that resume: the right bytes or an error, and never a mixture.

use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use hyper_util::rt::TokioExecutor;
use stormbreak::http::{DownloadBody, DownloadError, is_timeout};
use stormbreak::{BreakerState, RetryBudget};
use stormbreak_tests::{ETAG, Part, Upstream, file_bytes, ms, reply};
use tower::Layer;

use crate::*;

const KIB: usize = 1024;

/// Serves a file. `answer` is given each request's number, the file, and the right answer.
async fn serving(
    length: usize,
    answer: impl Fn(usize, &Bytes, Part) -> Response<Body> + Send + Sync + 'static,
) -> Upstream {
    let file = file_bytes(length);
    Upstream::start(move |number, request| {
        std::future::ready(answer(number, &file, Part::asked_for(&file, request.headers())))
    })
    .await
}

/// The bytes that arrive, and the error that follows them.
async fn read(mut body: DownloadBody) -> (Vec<u8>, Option<DownloadError>) {
    let mut bytes = Vec::new();
    loop {
        match body.frame().await.transpose() {
            Ok(Some(frame)) => bytes.extend(frame.into_data().unwrap()),
            ended => return (bytes, ended.err()),
        }
    }
}

async fn download(builder: DependencyBuilder, url: &str) -> (Vec<u8>, Option<DownloadError>) {
    read(built(builder).download(get(url)).await.unwrap().into_body()).await
}

async fn assert_whole(builder: DependencyBuilder, upstream: &Upstream, length: usize) {
    let (bytes, error) = download(builder, &upstream.url).await;
    assert!(error.is_none(), "{error:?}");
    assert!(bytes == file_bytes(length));
}

/// Checks that the download gives a true start of the file, and then an error that says `cause`.
async fn assert_fails(
    builder: DependencyBuilder,
    upstream: &Upstream,
    cause: &str,
) -> DownloadError {
    let (bytes, error) = download(builder, &upstream.url).await;
    assert!(bytes == file_bytes(bytes.len()), "{cause}");
    let error = error.expect(cause);
    assert!(error.to_string().contains(cause), "{error}");
    error
}

#[tokio::test]
async fn a_download_that_is_cut_ten_times_is_one_call_and_fetches_each_byte_once() {
    let upstream = serving(1100 * KIB, |_, _, part| part.cut_after(100 * KIB)).await;
    let dependency = quick().build().unwrap();
    let download = tokio::spawn(client(&dependency).download(get(&upstream.url)));
    let (bytes, error) = read(download.await.unwrap().unwrap().into_body()).await;
    assert!(error.is_none() && bytes == file_bytes(1100 * KIB), "{error:?}");

    let seen = upstream.seen();
    assert_eq!(seen.len(), 11);
    for (number, request) in seen.iter().enumerate().skip(1) {
        assert_eq!(request.header("range").unwrap(), format!("bytes={}-", number * 100 * KIB));
        assert_eq!(request.header("if-range"), Some(ETAG));
    }
    assert_eq!((dependency.snapshot().calls(), dependency.snapshot().attempts()), (1, 11));
    assert_eq!(dependency.breaker().state(), BreakerState::Closed);
}

#[tokio::test]
async fn a_download_resumes_over_http2() {
    let upstream = serving(300 * KIB, |_, _, part| part.cut_after(128 * KIB)).await;
    let hyper = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let client = stormbreak_tests::quick().build().unwrap().http().layer(hyper);
    let body = client.download(get(&upstream.url)).await.unwrap().into_body();
    assert!(bytes_of(body).await == file_bytes(300 * KIB));
}

#[tokio::test]
async fn a_download_that_goes_silent_is_resumed() {
    let upstream = serving(2000, |_, _, part| part.stall_after(1000)).await;
    assert_whole(quick().idle_timeout(ms(300)), &upstream, 2000).await;
    let (_, error) = download(quick().idle_timeout(ms(300)).never_retry(), &upstream.url).await;
    assert!(is_timeout(&error.unwrap()));
}

#[tokio::test]
async fn a_failed_request_for_the_rest_is_retried() {
    let upstream = serving(2000, |number, _, part| match number {
        1 => reply(503, &[]),
        _ => part.cut_after(1000),
    })
    .await;
    assert_whole(quick(), &upstream, 2000).await;
    assert_eq!(upstream.attempts(), 3);
}

#[tokio::test]
async fn a_download_that_makes_no_progress_stops() {
    let upstream =
        serving(2000, |number, _, part| part.cut_after(if number == 0 { 1000 } else { 0 })).await;
    let error = assert_fails(stormbreak_tests::quick(), &upstream, "no progress").await;
    assert!(!error.is_worth_restarting());
    assert_eq!(upstream.attempts(), 3);
}

#[tokio::test]
async fn a_download_that_only_trickles_stops_at_the_budget() {
    let upstream = serving(2000, |_, _, part| part.cut_after(1)).await;
    let budget = RetryBudget::builder().floor(2).window(ms(600_000)).build().unwrap();
    assert_fails(quick().budget(budget), &upstream, "budget").await;
    assert!(upstream.attempts() <= 4, "{}", upstream.attempts());
}

#[tokio::test]
async fn a_short_206_is_followed_by_a_request_for_the_rest() {
    let upstream = serving(3000, |number, file, part| match number {
        0 => part.cut_after(1000),
        1 => Part::range(file, 1000, 1499).send(),
        _ => part.send(),
    })
    .await;
    assert_whole(quick(), &upstream, 3000).await;
    assert_eq!(upstream.seen()[2].header("range"), Some("bytes=1500-"));
}

#[tokio::test]
async fn an_answer_that_does_not_continue_the_same_file_is_an_error() {
    type Answer = fn(&Bytes, Part) -> Response<Body>;
    let answers: [(&str, Answer); 11] = [
        ("does not send ranges", |file, _| Part::whole(file).send()),
        ("has changed", |file, _| Part::whole(file).with("etag", "\"v2\"").send()),
        ("another range", |file, _| Part::range(file, 0, 2999).send()),
        ("another range", |file, _| Part::range(file, 1001, 2999).send()),
        ("has changed", |_, part| part.with("etag", "\"v2\"").send()),
        ("has changed", |_, part| part.with("etag", "W/\"v1\"").send()),
        ("has changed", |_, part| part.with("etag", "").send()),
        ("has changed", |_, part| part.with("content-range", "bytes 1000-2999/4000").send()),
        ("has changed", |_, part| part.with("content-encoding", "gzip").send()),
        ("length that it states", |_, part| {
            part.with("content-range", "bytes 1000-1999/3000").send()
        }),
        ("416", |_, _| reply(416, &[])),
    ];
    for (cause, answer) in answers {
        let upstream = serving(3000, move |number, file, part| match number {
            0 => part.cut_after(1000),
            _ => answer(file, part),
        })
        .await;
        assert!(assert_fails(quick(), &upstream, cause).await.is_worth_restarting());
        assert_eq!(upstream.attempts(), 2, "{cause}");
    }
}

#[tokio::test]
async fn a_body_without_a_strong_etag_or_a_length_is_not_resumed() {
    for (name, value, cause) in [
        ("etag", "W/\"v1\"", "no strong ETag"),
        ("etag", "", "no strong ETag"),
        ("content-length", "", "length is not known"),
    ] {
        let upstream = serving(2000, move |number, _, part| {
            part.with(name, value).cut_after(if number == 0 { 1000 } else { 2000 })
        })
        .await;
        assert!(assert_fails(quick(), &upstream, cause).await.is_worth_restarting());
        assert_eq!(upstream.attempts(), 1);
        assert_whole(quick(), &upstream, 2000).await;
    }
}

#[tokio::test]
async fn a_compressed_body_is_resumed_by_the_bytes_that_were_sent() {
    let upstream =
        serving(2000, |_, _, part| part.with("content-encoding", "gzip").cut_after(1000)).await;
    let request = Request::get(&upstream.url).header("accept-encoding", "gzip");
    let response = built(quick()).download(request.body(Body::empty()).unwrap()).await.unwrap();
    assert!(bytes_of(response.into_body()).await == file_bytes(2000));
    assert_eq!(upstream.seen()[1].header("accept-encoding"), Some("gzip"));
}

#[tokio::test]
async fn a_body_that_the_client_has_decompressed_is_not_resumed() {
    let gzip =
        tower_http::compression::CompressionLayer::new().layer(tower::service_fn(|_| async {
            Ok::<_, std::io::Error>(Response::new(Body::from(file_bytes(100 * KIB))))
        }));
    let request = Request::get("/").header("accept-encoding", "gzip").body(()).unwrap();
    let packed =
        bytes_of(tower::ServiceExt::oneshot(gzip, request).await.unwrap().into_body()).await;
    let upstream = Upstream::start(move |_, _| {
        std::future::ready(
            Part::whole(&packed).with("content-encoding", "gzip").cut_after(packed.len() / 2),
        )
    })
    .await;
    let unpacking = tower_http::decompression::DecompressionLayer::new().layer(hyper_client());
    let client = quick().build().unwrap().http().layer(unpacking);
    let (_, error) = read(client.download(get(&upstream.url)).await.unwrap().into_body()).await;
    assert!(error.unwrap().to_string().contains("decompressed"));
    assert_eq!(upstream.attempts(), 1);
    assert_eq!(upstream.seen()[0].header("accept-encoding"), Some("identity"));
}

#[tokio::test]
async fn the_callers_own_range_is_kept_to() {
    let upstream = serving(3000, |_, _, part| part.cut_after(600)).await;
    let request = Request::get(&upstream.url).header("range", "bytes=500-1499");
    let response = built(quick()).download(request.body(Body::empty()).unwrap()).await.unwrap();
    assert!(bytes_of(response.into_body()).await == file_bytes(3000).slice(500..1500));
    assert_eq!(upstream.seen()[1].header("range"), Some("bytes=1100-1499"));
}

#[tokio::test]
async fn only_a_get_is_resumed() {
    let upstream = serving(2000, |_, _, part| part.cut_after(1000)).await;
    let response = built(quick()).download(request("POST", &upstream.url)).await.unwrap();
    let (_, error) = read(response.into_body()).await;
    assert!(error.unwrap().to_string().contains("not a GET"));
    assert_eq!(upstream.attempts(), 1);
}

#[tokio::test]
async fn thirty_patient_downloads_run_four_at_a_time_until_each_body_ends() {
    let upstream = serving(200 * KIB, |_, _, part| part.cut_after(100 * KIB)).await;
    let client = built(quick().patient().max_in_flight(4).deadline(ms(600_000)));
    let bodies = (0..30).map(|_| client.download(get(&upstream.url)));
    let mut bodies: FuturesUnordered<_> = bodies.collect();

    let mut open = Vec::new();
    for _ in 0..4 {
        open.push(bodies.next().await.unwrap().unwrap());
    }
    assert!(tokio::time::timeout(ms(200), bodies.next()).await.is_err());
    assert_eq!(upstream.attempts(), 4);

    let all = stream::iter(open).chain(bodies.map(Result::unwrap));
    all.for_each_concurrent(None, async |response| {
        assert!(bytes_of(response.into_body()).await == file_bytes(200 * KIB));
    })
    .await;
    assert_eq!(upstream.attempts(), 60);
}
