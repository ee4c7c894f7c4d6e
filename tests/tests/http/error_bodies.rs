//! A classifier that reads a response's body.

use std::io;

use futures_util::{StreamExt, stream};
use stormbreak::http::ClassifyBodyLayer;
use stormbreak::{Outcome, SharedPause};
use stormbreak_tests::{Upstream, reply};

use crate::*;

fn rules() -> ClassifyBodyLayer {
    ClassifyBodyLayer::new(100, |_, _, body| {
        assert!(body.len() <= 100);
        match String::from_utf8_lossy(body) {
            text if text.contains("no credit") => Some(Outcome::neutral()),
            text if text.contains("try again") => Some(Outcome::transient()),
            _ => None,
        }
    })
}

async fn first_answering(status: u16, text: &str) -> Upstream {
    let text = text.to_owned();
    Upstream::start(move |number, _| {
        let first = reply(status, &[("retry-after", "0.01")]).map(|_| Body::from(text.clone()));
        std::future::ready(if number == 0 { first } else { reply(200, &[]) })
    })
    .await
}

async fn call(builder: DependencyBuilder, rules: ClassifyBodyLayer, url: &str) -> Response<Body> {
    let layers = ServiceBuilder::new().layer(builder.build().unwrap().http()).layer(rules);
    layers.service(hyper_client()).send(get(url)).await.unwrap().map(Body::new)
}

#[tokio::test]
async fn a_429_that_says_there_is_no_credit_is_final_and_the_caller_gets_its_whole_body() {
    let text = format!("no credit{}", ".".repeat(1_000_000));
    let (upstream, pause) = (first_answering(429, &text).await, SharedPause::default());
    let response = call(quick().shared_pause(pause.clone()), rules(), &upstream.url).await;
    assert_eq!((ending(&response), pause.remaining()), ((429, 1, StopReason::Final), None));
    assert!(bytes_of(response.into_body()).await == text);
}

#[tokio::test]
async fn a_400_or_a_200_that_says_to_try_again_is_retried() {
    let too_late = format!("{}try again", ".".repeat(100));
    for (status, text, rules, expected) in [
        (400, "try again", rules(), (200, 2)),
        (400, "malformed", rules(), (400, 1)),
        (400, &too_late, rules(), (400, 1)),
        (503, "busy", rules(), (200, 2)),
        (200, "try again", rules(), (200, 1)),
        (200, "try again", rules().successes_too(), (200, 2)),
    ] {
        let upstream = first_answering(status, text).await;
        let (status, attempts, _) = ending(&call(quick(), rules, &upstream.url).await);
        assert_eq!((status, attempts), expected, "{text}");
    }
}

#[tokio::test]
async fn a_body_that_stalls_holds_back_neither_an_error_nor_an_event_stream() {
    for (status, kind) in [(429, "text/plain"), (200, "Text/Event-Stream; charset=utf-8")] {
        let upstream = Upstream::start(move |_, _| async move {
            let stalls = stream::iter([io::Result::Ok("no credit")]).chain(stream::pending());
            reply(status, &[("content-type", kind)]).map(|_| Body::from_stream(stalls))
        })
        .await;
        let mut response = call(quick(), rules().successes_too(), &upstream.url).await;
        assert_eq!(ending(&response), (status, 1, StopReason::Final));
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "no credit");
    }
}
