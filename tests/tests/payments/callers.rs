//! The set-up that the guide to idempotency keys shows, with a client that signs each attempt.

use axum::extract::Request;
use axum::middleware::map_request;
use axum::{Router, routing::post};
use stormbreak::dedupe::DedupeLayer;
use stormbreak_tests::Upstream;

use crate::{CLIENT, fresh_key};

#[derive(Clone)]
struct Account {
    tenant: u64,
    id: u64,
}

/// Reads credentials of the form `TENANT ID SIGNATURE`.
async fn authenticate(mut request: Request) -> Request {
    let mut words = request.headers()["authorization"].to_str().unwrap().split(' ');
    let [tenant, id] = [(); 2].map(|()| words.next().unwrap().parse().unwrap());
    request.extensions_mut().insert(Account { tenant, id });
    request
}

#[tokio::test]
async fn a_client_that_signs_each_attempt_is_charged_once_and_tenants_are_kept_apart() {
    let dedupe = DedupeLayer::builder().caller(|request| {
        let Account { tenant, id } = request.extensions.get()?;
        Some(format!("{tenant}/{id}"))
    });
    let app = Router::new()
        .route("/", post(async || fresh_key()))
        .layer(dedupe.build().unwrap())
        .layer(map_request(authenticate));
    let server = Upstream::serving(app).await;
    let charge = async |credentials: &str| {
        let request = CLIENT.post(&server.url).header("authorization", credentials);
        let response = request.header("idempotency-key", "order-1").send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    };
    let first = charge("1 7 signed-at-noon").await;
    assert_eq!(charge("1 7 signed-later").await, first);
    assert_ne!(charge("2 7 signed-at-noon").await, first);
}
