//! The recipe in docs/apis.md, against a model that throttles, stalls and cuts its stream.

mod recipe;

use stormbreak::BoxError;
use stormbreak::http::is_timeout;
use stormbreak_tests::Part;
use tokio::time::Instant;

use crate::*;

const FIRST: &str = "data: A lamp\n\n";
const ANSWER: &str = "data: A lamp\n\ndata: gives light.\n\n";

fn events() -> Part {
    let events = Part::whole(&ANSWER.into()).with("content-type", "text/event-stream");
    events.with("etag", "").with("content-length", "")
}

async fn ask(
    model: &recipe::Model,
    mock: &Upstream,
    mut on_chunk: impl FnMut(),
) -> (String, Result<(), BoxError>) {
    let (mut text, prompt) = (String::new(), serde_json::json!({"input": "What is a lamp?"}));
    let result = recipe::ask(model, &mock.url, &prompt, |chunk| {
        text += str::from_utf8(chunk).unwrap();
        on_chunk();
    });
    let result = result.await;
    (text, result)
}

#[test]
fn the_page_shows_this_recipe() {
    assert!(include_str!("../../../../docs/apis.md").contains(include_str!("recipe.rs")));
}

#[tokio::test]
async fn refusals_are_waited_out_and_a_stream_that_is_cut_or_stalls_ends_with_an_error() {
    let mock = Upstream::start(async |number, _| match number {
        0..=2 => reply(
            429,
            &[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "200ms")],
        ),
        3 => reply(529, &[]),
        4 => events().send(),
        5 => events().cut_after(FIRST.len()),
        6 => reply(502, &[]),
        _ => events().stall_after(FIRST.len()),
    })
    .await;
    let (model, started) = (recipe::connect(builder()).unwrap(), Instant::now());

    let (text, result) = ask(&model, &mock, || {}).await;
    assert!(text == ANSWER && result.is_ok(), "{result:?}");
    assert!(mock.attempts() == 5 && started.elapsed() >= ms(600));

    // The model may have done the work in each of these, so none is sent again.
    let (text, result) = ask(&model, &mock, || {}).await;
    assert!(text == FIRST && !is_timeout(&*result.unwrap_err()));
    assert!(ask(&model, &mock, || {}).await.1.unwrap_err().to_string().contains("502"));

    // Nothing follows the first event, so from there the clock may skip ahead.
    let started = Instant::now();
    let (text, result) = ask(&model, &mock, tokio::time::pause).await;
    assert!(text == FIRST && is_timeout(&*result.unwrap_err()));
    assert!((60..300).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
    assert_eq!(mock.attempts(), 8);
}
