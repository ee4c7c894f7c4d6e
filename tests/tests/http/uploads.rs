//! Uploads that open their source again for a retry.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::stream;
use stormbreak::http::Reopen;
use stormbreak_tests::{Upstream, file_bytes, reply};
use tokio::io::AsyncReadExt;

use crate::*;

const LENGTH: usize = 8 << 20;

async fn stream_file(path: PathBuf) -> io::Result<Body> {
    let chunks = stream::try_unfold(tokio::fs::File::open(path).await?, async |mut file| {
        let mut chunk = Vec::with_capacity(100_000);
        io::Result::Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, file)))
    });
    Ok(Body::from_stream(chunks))
}

/// A PUT of the file at `first`, whose retries read the file at `again`.
async fn put(url: &str, first: &Path, again: &Path) -> Request<Body> {
    let again = again.to_owned();
    let head = Request::put(url).header("content-length", first.metadata().unwrap().len());
    let head = head.extension(Reopen::new(move || stream_file(again.clone())));
    head.body(stream_file(first.into()).await.unwrap()).unwrap()
}

fn file(length: usize) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, file_bytes(length)).unwrap();
    path
}

/// Answers the first request with a 503, and a later one with a 201 if its body is `length` right bytes.
async fn failing_once(length: usize, reads_first: bool) -> Upstream {
    let expected = file_bytes(length);
    Upstream::start(move |number, request| {
        let expected = expected.clone();
        async move {
            if number == 0 && !reads_first {
                return reply(503, &[]);
            }
            let is_right = request.collect().await.is_ok_and(|body| body.to_bytes() == expected);
            reply(
                if number == 0 {
                    503
                } else if is_right {
                    201
                } else {
                    400
                },
                &[],
            )
        }
    })
    .await
}

#[tokio::test]
async fn a_streamed_put_of_8_mib_is_reopened_and_retried() {
    let path = file(LENGTH);
    for reads_first in [true, false] {
        let upstream = failing_once(LENGTH, reads_first).await;
        let response = built(quick()).send(put(&upstream.url, &path, &path).await).await.unwrap();
        assert_eq!(ending(&response), (201, 2, StopReason::Final));
    }
}

#[tokio::test]
async fn a_retry_is_aborted_if_its_source_is_gone_or_has_another_length() {
    let (first, shorter, longer) = (file(1000), file(999), file(1001));
    for again in [&*shorter, &*longer, &*first.with_extension("gone")] {
        let upstream = failing_once(1000, true).await;
        let error = built(quick()).send(put(&upstream.url, &first, again).await).await.unwrap_err();
        assert_eq!((error.report().attempts(), error.report().stop()), (2, StopReason::Final));
    }
}

#[tokio::test]
async fn a_source_that_can_be_reopened_does_not_make_a_write_safe() {
    let (path, upstream) = (file(1000), failing_once(1000, true).await);
    let mut post = put(&upstream.url, &path, &path).await;
    *post.method_mut() = http::Method::POST;
    assert_eq!(ending(&built(quick()).send(post).await.unwrap()), (503, 1, StopReason::Unsafe));
}
