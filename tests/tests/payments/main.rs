//! The `payments` example as real processes, on real stores.

mod callers;
mod limits;
mod postgres_setups;
mod redis_failures;
mod redis_server;
mod relay;
mod senders;
mod stores;

use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};
use stormbreak_tests::Server;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    // A pooled connection belongs to the runtime of the test that opened it.
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
});

fn payments(args: &[&str]) -> Server {
    Server::start(env!("CARGO_BIN_EXE_payments-example"), args)
}

#[derive(Clone, Debug, PartialEq)]
struct Answer {
    status: u16,
    replayed: bool,
    body: String,
}

fn charge(
    server: &Server,
    key: Option<&str>,
    delay_ms: u64,
) -> impl Future<Output = reqwest::Result<Answer>> + use<> {
    let mut request = CLIENT
        .post(format!("{}/charges", server.url))
        .header("authorization", "alice")
        .json(&json!({ "amount": 1200, "delay_ms": delay_ms }));
    if let Some(key) = key {
        request = request.header("idempotency-key", key);
    }
    async {
        let response = request.send().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            replayed: response.headers().contains_key("idempotent-replayed"),
            body: response.text().await?,
        })
    }
}

async fn charges_made(server: &Server) -> u64 {
    let response = CLIENT.get(format!("{}/charges", server.url)).send().await.unwrap();
    response.json::<Value>().await.unwrap()["count"].as_u64().unwrap()
}

/// Keys are random because the store, and its records, may outlive the test.
fn fresh_key() -> String {
    Uuid::new_v4().to_string()
}

/// Repeats the request until the answer is neither 409 nor 503.
async fn settled(server: &Server, key: &str, delay_ms: u64) -> Answer {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let answer = charge(server, Some(key), delay_ms).await.unwrap();
        if ![409, 503].contains(&answer.status) {
            return answer;
        }
        assert!(Instant::now() < deadline, "still {answer:?}");
        sleep(Duration::from_millis(50)).await;
    }
}

fn server_url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

#[tokio::test]
async fn payments_charges_once_for_a_key_and_stops_on_sigterm() {
    let server = payments(&["--store", "memory"]);
    let first = charge(&server, Some("k"), 0).await.unwrap();
    let document: Value = serde_json::from_str(&first.body).unwrap();
    assert_eq!((first.status, &document["amount"]), (201, &json!(1200)));
    assert_eq!(
        charge(&server, Some("k"), 0).await.unwrap(),
        Answer { replayed: true, ..first.clone() }
    );
    assert_ne!(charge(&server, None, 0).await.unwrap().body, first.body);
    assert_eq!(charges_made(&server).await, 2);
    assert!(server.terminate().success());
}
