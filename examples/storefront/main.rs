//! A small service with two dependencies. It keeps prices in Postgres, and asks an inventory service
//! for stock. While the inventory is unavailable, it answers with the last stock that it saw.
//!
//! ```sh
//! cargo run --example storefront -- --listen 127.0.0.1:4100 \
//!     --settings examples/storefront/settings.toml \
//!     --database postgres://localhost/postgres --inventory http://127.0.0.1:4200
//! curl -X PUT 127.0.0.1:4100/products/7 --json '{"cents": 1200}'
//! curl 127.0.0.1:4100/products/7
//! curl 127.0.0.1:4100/health
//! ```
//!
//! The inventory answers `GET /stock/7` with a number. Send SIGHUP to reload the settings.

mod settings;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use quick_cache::sync::Cache;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgPool;
use stormbreak::http::InboundLayer;
use stormbreak::{CallError, Dependency, Overrides, context};
use stormbreak_examples::serve_until_sigterm;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;

use crate::settings::Settings;

const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS storefront_prices (id bigint PRIMARY KEY, cents bigint NOT NULL)";
const GET_PRICE: &str = "SELECT cents FROM storefront_prices WHERE id = $1";
const SET_PRICE: &str =
    "INSERT INTO storefront_prices VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET cents = $2";

const MAX_REQUEST_TIME: Duration = Duration::from_secs(5);
const FALLBACK_TIME: Duration = Duration::from_millis(100);
const MAX_CACHED_PRODUCTS: usize = 10_000;

/// A storefront that keeps prices in Postgres, and asks an inventory service for stock.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks one
    #[arg(long)]
    listen: SocketAddr,
    /// A TOML file, which is read again on SIGHUP
    #[arg(long)]
    settings: PathBuf,
    /// A postgres:// URL
    #[arg(long)]
    database: String,
    /// The inventory service's URL
    #[arg(long)]
    inventory: reqwest::Url,
}

struct Storefront {
    database: Dependency,
    pool: PgPool,
    inventory: Dependency,
    inventory_url: String,
    client: ClientWithMiddleware,
    last_stock: Cache<i64, u64>,
    /// Why the last reload failed, if it did.
    settings_error: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Price {
    cents: u32,
}

/// Whether a query that failed with `error` might succeed if it were sent again.
fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => true,
        // The codes for a lost connection, too many connections, and a server that is restarting.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            ["08", "53300", "57P0"].iter().any(|prefix| code.starts_with(prefix))
        }),
        _ => false,
    }
}

fn database_status(error: CallError<sqlx::Error>) -> StatusCode {
    tracing::warn!(cause = error.inner().map(tracing::field::display), "{error}");
    if error.is_unavailable() {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }
}

async fn set_price(
    State(store): State<Arc<Storefront>>,
    Path(id): Path<i64>,
    Json(Price { cents }): Json<Price>,
) -> Result<StatusCode, StatusCode> {
    // Setting a price twice has the same effect as setting it once, so this write may be retried.
    let write = || sqlx::query(SET_PRICE).bind(id).bind(i64::from(cents)).execute(&store.pool);
    store.database.run(write).retry_when(is_transient).await.map_err(database_status)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn product(
    State(store): State<Arc<Storefront>>,
    Path(id): Path<i64>,
) -> Result<Json<Value>, StatusCode> {
    // A price must be right, so it has no fallback.
    let read = || sqlx::query_scalar(GET_PRICE).bind(id).fetch_optional(&store.pool);
    let price = store.database.run(read).retry_when(is_transient).await.map_err(database_status)?;
    let cents: i64 = price.ok_or(StatusCode::NOT_FOUND)?;

    let (stock, stale) = match context::reported(fetch_stock(&store, id)).await {
        (Ok(stock), _) => {
            store.last_stock.insert(id, stock);
            (Some(stock), false)
        }
        (Err(_), Some(report)) if report.is_unavailable() => (store.last_stock.get(&id), true),
        (Err(error), _) => {
            tracing::warn!("the inventory gave a bad answer: {error:#}");
            return Err(StatusCode::BAD_GATEWAY);
        }
    };
    Ok(Json(json!({ "id": id, "cents": cents, "stock": stock, "stale": stale })))
}

async fn fetch_stock(store: &Storefront, id: i64) -> anyhow::Result<u64> {
    let request = store.client.get(format!("{}/stock/{id}", store.inventory_url));
    // Give up while there is still time to answer our own caller from the cache.
    let response = request.with_extension(Overrides::new().reserve(FALLBACK_TIME)).send().await?;
    Ok(response.error_for_status()?.json().await?)
}

/// Always answers 200. A dependency's outage affects every instance, so restarting them or taking
/// them out of service would not help.
async fn health(State(store): State<Arc<Storefront>>) -> Json<Value> {
    let state = |it: &Dependency| if it.is_unavailable() { "unavailable" } else { "ok" };
    Json(json!({
        "database": state(&store.database),
        "inventory": state(&store.inventory),
        "settings_error": *store.settings_error.lock().await,
    }))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let Settings { database, inventory } = Settings::read(&args.settings)?;
    let database = Dependency::builder("database").settings(database).build();
    let inventory = Dependency::builder("inventory").settings(inventory).build();
    let (database, inventory) =
        (database.context("in [database]")?, inventory.context("in [inventory]")?);

    let pool = PgPool::connect(&args.database).await?;
    sqlx::query(CREATE_TABLE).execute(&pool).await?;
    // reqwest's own retries can run a write twice. Pings detect a connection that has gone silent.
    let client = reqwest::Client::builder()
        .retry(reqwest::retry::never())
        .http2_keep_alive_interval(Duration::from_secs(10))
        .http2_keep_alive_timeout(Duration::from_secs(5))
        .no_proxy()
        .build()?;
    let client = ClientBuilder::new(client).with(inventory.middleware()).build();
    let store = Arc::new(Storefront {
        database,
        pool,
        inventory,
        inventory_url: args.inventory.as_str().trim_end_matches('/').into(),
        client,
        last_stock: Cache::new(MAX_CACHED_PRODUCTS),
        settings_error: Mutex::default(),
    });
    tokio::spawn(settings::reload_on(signal(SignalKind::hangup())?, args.settings, store.clone()));

    let app = Router::new()
        .route("/products/{id}", get(product).put(set_price))
        .route("/health", get(health))
        .layer(InboundLayer::new(MAX_REQUEST_TIME))
        .with_state(store);
    Ok(serve_until_sigterm(args.listen, app).await?)
}
