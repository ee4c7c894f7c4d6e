//! What a remote caller learns when a handler passes on our error with `?`.

use std::error::Error as _;

use axum::Router;
use stormbreak::reqwest::{DirectClient, SendThrough};
use stormbreak::{Dependency, Error};
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{Upstream, quick, refused_url};
use tonic::{Code, Status};
use tower::Layer;

use crate::client::{Kind, all_safe, channel, client};
use crate::server::Script;

fn vendor() -> Dependency {
    Dependency::builder("secret-vendor").never_retry().build().unwrap()
}

/// The error of a call whose URL has a key in it.
async fn failed_call(vendor: Dependency) -> Error {
    let (url, _port) = refused_url();
    let reqwest = DirectClient::new(reqwest::Client::builder().no_proxy()).unwrap();
    let request = reqwest.get(format!("{url}/rates?api_key=secret"));
    request.send_through(&vendor.http().layer(reqwest)).await.unwrap_err()
}

/// The code and message that a handler's caller gets for `status`, which must be all that it gets.
async fn seen_remotely(status: Status) -> (Code, String) {
    let peer = Script::failing(1, status).serve();
    let seen = Kind::Unary.call(&EchoClient::new(channel(&peer.url))).await.unwrap_err();
    assert!(!format!("{seen:?}").contains("secret"), "{seen:?}");
    (seen.code(), seen.message().into())
}

#[tokio::test]
async fn status_has_a_fixed_message_and_keeps_the_detail_in_its_source() {
    let status = Status::from(failed_call(vendor()).await);
    let error: &Error = status.source().unwrap().downcast_ref().unwrap();
    let cause: &reqwest::Error = error.downcast_ref().unwrap();
    assert_eq!(cause.url().unwrap().query(), Some("api_key=secret"));
    assert_eq!(seen_remotely(status).await, (Code::Unknown, "upstream failed".into()));
}

#[tokio::test]
async fn rejection_does_not_name_the_dependency() {
    let vendor = vendor();
    vendor.breaker().force_open();
    let of_grpc_client = Kind::Unary.call(&client(&vendor, all_safe(), &refused_url().0)).await;
    for status in [failed_call(vendor).await.into(), of_grpc_client.unwrap_err()] {
        assert_eq!(seen_remotely(status).await, (Code::Unavailable, "circuit open".into()));
    }
}

#[tokio::test]
async fn inner_status_is_passed_on_only_if_it_was_written_for_callers() {
    let through_run = async |status: Status| {
        let error = quick().build().unwrap().run(async || Err::<(), _>(status.clone())).await;
        seen_remotely(Error::from(error.unwrap_err()).into()).await
    };
    let answer = Status::not_found("no such rate");
    assert_eq!(through_run(answer).await, (Code::NotFound, "no such rate".into()));
    let wrapped = Status::from_error("cannot reach /rates?api_key=secret".into());
    assert_eq!(through_run(wrapped).await, (Code::Unknown, "upstream failed".into()));
}

#[tokio::test]
async fn axum_response_has_a_fixed_body() {
    let server =
        Upstream::serving(Router::new().fallback(async || failed_call(vendor()).await)).await;
    let reqwest = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = reqwest.get(&server.url).send().await.unwrap();
    assert!(!format!("{response:?}").contains("secret"));
    assert_eq!(response.text().await.unwrap(), "upstream failed\n");
}
