//! Downloads, uploads and error bodies, through reqwest and through the middleware.

use std::io;

use reqwest_middleware::ClientBuilder;
use stormbreak::Outcome;
use stormbreak::http::{ClassifyBodyLayer, Reopen};
use stormbreak_tests::{Part, file_bytes};

use crate::*;

#[tokio::test]
async fn a_download_resumes_and_keeps_its_url_and_length() {
    let file = file_bytes(3000);
    let upstream = Upstream::start(move |_, request| {
        std::future::ready(Part::asked_for(&file, request.headers()).cut_after(1000))
    })
    .await;
    let url = format!("{}/disk.img", upstream.url);
    let middleware = quick().build().unwrap().middleware().resume_downloads(plain());
    let chain = ClientBuilder::new(plain()).with(middleware).build();
    for response in [
        protect(quick(), direct()).download(direct().get(&url).build().unwrap()).await.unwrap(),
        tokio::spawn(chain.get(&url).send()).await.unwrap().unwrap(),
    ] {
        assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(3000)));
        assert!(response.bytes().await.unwrap() == file_bytes(3000));
    }
    assert_eq!(upstream.attempts(), 6);
}

#[tokio::test]
async fn a_download_is_not_resumed_from_another_file_behind_the_same_redirect() {
    let upstream = Upstream::start(async |number, request: Request| match request.uri().path() {
        "/latest" => reply(302, &[("location", &format!("/version-{number}"))]),
        _ => Part::asked_for(&file_bytes(2000), request.headers()).cut_after(1000),
    })
    .await;
    let request = plain().get(format!("{}/latest", upstream.url)).build().unwrap();
    let error =
        protect(quick(), plain()).download(request).await.unwrap().bytes().await.unwrap_err();
    assert!(format!("{:#}", anyhow::Error::from(error)).contains("the file has changed"));
}

#[tokio::test]
async fn a_long_upload_is_reopened_for_its_retry() {
    let stream = || {
        reqwest::Body::wrap_stream(stream::repeat(file_bytes(1 << 16)).take(16).map(io::Result::Ok))
    };
    let reopen = Reopen::new(move || async move { io::Result::Ok(stream()) });
    let expected = file_bytes(1 << 16).repeat(16);

    let upstream = echo_on_retry().await;
    let mut request = direct().put(&upstream.url).body(stream()).build().unwrap();
    reopen.clone().attach_to(&mut request);
    let response = protect(quick(), direct()).send(request).await.unwrap();
    assert!(response.status() == 200 && response.bytes().await.unwrap() == expected);

    let upstream = echo_on_retry().await;
    let chain = ClientBuilder::new(plain()).with(quick().build().unwrap().middleware()).build();
    let response =
        chain.put(&upstream.url).body(stream()).with_extension(reopen).send().await.unwrap();
    assert!(response.status() == 200 && response.bytes().await.unwrap() == expected);
}

#[tokio::test]
async fn a_classifier_reads_an_error_body_that_the_caller_gets_too() {
    let rules = ClassifyBodyLayer::new(100, |_, _, body| {
        (body == b"status 429").then_some(Outcome::neutral())
    });
    let upstream = Upstream::answering(&[429]).await;
    let chain = ClientBuilder::new(plain()).with(quick().build().unwrap().middleware());
    let layered = protect(quick(), rules.layer(direct()));
    for response in [
        chain.with(rules).build().get(&upstream.url).send().await.unwrap(),
        direct().get(&upstream.url).send_through(&layered).await.unwrap(),
    ] {
        assert_eq!(response.text().await.unwrap(), "status 429");
    }
    assert_eq!(upstream.attempts(), 2);
}
