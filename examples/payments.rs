//! A payment service that charges once for each idempotency key.
//!
//! ```sh
//! cargo run --example payments -- --listen 127.0.0.1:4000 --store memory
//! curl -i 127.0.0.1:4000/charges -H 'authorization: alice' -H 'idempotency-key: order-1' \
//!     --json '{"amount": 1200}'
//! ```

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use clap::Parser;
use serde::Deserialize;
use serde_json::{Value, json};
use stormbreak::BoxError;
use stormbreak::dedupe::{DedupeBuilder, DedupeLayer, PostgresStore, RedisStore};
use stormbreak_examples::serve_until_sigterm;
use uuid::Uuid;

/// A payment service that charges once for each idempotency key.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks one
    #[arg(long)]
    listen: SocketAddr,
    /// "memory", a postgres:// URL or a redis:// URL
    #[arg(long, default_value = "memory")]
    store: String,
    /// How long the keys of a crashed process stay claimed
    #[arg(long, default_value_t = 30_000)]
    lease_ms: u64,
}

#[derive(Deserialize)]
struct Charge {
    amount: u64,
    #[serde(default)]
    delay_ms: u64,
}

type Count = Arc<AtomicU64>;

async fn charge(
    State(count): State<Count>,
    Json(charge): Json<Charge>,
) -> (StatusCode, Json<Value>) {
    tokio::time::sleep(Duration::from_millis(charge.delay_ms)).await;
    count.fetch_add(1, Ordering::Relaxed);
    let id = Uuid::new_v4().to_string();
    (StatusCode::CREATED, Json(json!({ "id": id, "amount": charge.amount })))
}

async fn count(State(count): State<Count>) -> Json<Value> {
    Json(json!({ "count": count.load(Ordering::Relaxed) }))
}

async fn with_store(dedupe: DedupeBuilder, store: &str) -> Result<DedupeBuilder, BoxError> {
    Ok(match store.split_once("://") {
        None if store == "memory" => dedupe,
        Some(("postgres" | "postgresql", _)) => {
            let pool = sqlx::PgPool::connect(store).await?;
            dedupe.store(PostgresStore::new(pool).await?)
        }
        Some(("redis", _)) => {
            dedupe.store(RedisStore::connect(&redis::Client::open(store)?).await?)
        }
        _ => return Err("--store must be memory, a postgres:// URL or a redis:// URL".into()),
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let dedupe = DedupeLayer::builder()
        .namespace("payments")
        .lease(Duration::from_millis(args.lease_ms))
        // This demo has no accounts, so the `authorization` header stands in for one. Do not copy
        // that: a token can be refreshed or signed anew for each attempt, and a retry would then
        // be charged again. A real server authenticates first, refuses a request with no
        // credentials, and returns the tenant and the account id here, as docs/idempotency.md shows.
        .caller(|request| {
            let credentials = request.headers.get("authorization");
            Some(credentials.map_or(Vec::new(), |value| value.as_bytes().to_vec()))
        });
    let dedupe = with_store(dedupe, &args.store).await?.build()?;
    let app = Router::new()
        .route("/charges", post(charge).get(count))
        .layer(dedupe.clone())
        .with_state(Count::default());

    serve_until_sigterm(args.listen, app).await?;
    // Give running charges time to store their responses, even if their callers have left.
    let _ = tokio::time::timeout(Duration::from_secs(5), dedupe.idle()).await;
    Ok(())
}
