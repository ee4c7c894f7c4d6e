//! The Postgres store's schema and cleanup.

use std::time::Duration;

use futures_util::future::join_all;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, PgPool};
use stormbreak_dedupe::{PostgresStore, Store};
use uuid::Uuid;

use crate::format::{V1_ID, V1_RESPONSE, assert_is_v1_response};
use crate::support::*;

fn pool_with(settings: &[(&str, &str)]) -> PgPool {
    let options: PgConnectOptions = server_url("STORMBREAK_POSTGRES_URL").parse().unwrap();
    PgPoolOptions::new()
        .max_connections(8)
        .connect_lazy_with(options.options(settings.iter().copied()))
}

pub async fn shared_store() -> PostgresStore {
    PostgresStore::new(pool_with(&[])).await.unwrap()
}

pub async fn serializable_store() -> PostgresStore {
    let pool = pool_with(&[("default_transaction_isolation", "serializable")]);
    PostgresStore::new(pool).await.unwrap()
}

pub async fn store_behind_pgbouncer() -> PostgresStore {
    let options: PgConnectOptions = server_url("STORMBREAK_PGBOUNCER_URL").parse().unwrap();
    let pool = PgPool::connect_lazy_with(options.statement_cache_capacity(0));
    PostgresStore::new(pool).await.unwrap()
}

async fn execute(pool: &PgPool, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.unwrap();
}

async fn in_an_empty_schema(test: impl AsyncFnOnce(PgPool, &str)) {
    let schema = format!("stormbreak_test_{}", Uuid::new_v4().simple());
    let pool = pool_with(&[("search_path", &schema)]);
    execute(&pool, &format!("CREATE SCHEMA {schema}")).await;
    test(pool.clone(), &schema).await;
    execute(&pool, &format!("DROP SCHEMA {schema} CASCADE")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres"]
async fn several_instances_create_the_schema_at_once_at_any_default_isolation() {
    for isolation in ["read committed", "serializable"] {
        in_an_empty_schema(async |_, schema| {
            let pool =
                pool_with(&[("search_path", schema), ("default_transaction_isolation", isolation)]);
            // Connecting first lines the instances up.
            drop(join_all((0..8).map(|_| pool.acquire())).await);
            let instances = (0..8).map(|_| tokio::spawn(PostgresStore::new(pool.clone())));
            for instance in join_all(instances).await {
                instance.unwrap().unwrap();
            }
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_version_1_table_is_replayed_from_and_a_later_schema_is_refused() {
    in_an_empty_schema(async |pool, _| {
        execute(&pool, include_str!("fixtures/v1-schema.sql")).await;
        let row = sqlx::query("INSERT INTO stormbreak_dedupe VALUES ($1, $2, 'infinity')");
        row.bind(V1_ID).bind(V1_RESPONSE).execute(&pool).await.unwrap();
        let app = App::quick(builder().store(PostgresStore::new(pool.clone()).await.unwrap()));
        assert_is_v1_response(app.send(charge("order-1")).await);

        execute(&pool, "INSERT INTO stormbreak_dedupe_schema VALUES (2)").await;
        let error = PostgresStore::new(pool).await.unwrap_err().to_string();
        assert!(error.contains("at version 2"), "{error}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn cleanup_deletes_several_batches_of_expired_records_and_no_live_one() {
    in_an_empty_schema(async |pool, _| {
        execute(&pool, include_str!("fixtures/v1-schema.sql")).await;
        let rows = "INSERT INTO stormbreak_dedupe
            SELECT int4send(n), '', now() + (CASE WHEN n <= 10 THEN 1 ELSE -1 END) * interval '1 hour'
            FROM generate_series(1, 3500) AS n";
        execute(&pool, rows).await;
        let _store = PostgresStore::new(pool.clone()).await.unwrap();

        // Shorter than the time between sweeps, so the first must take every batch.
        let live = tokio::time::timeout(seconds(45), async {
            loop {
                let counts = "SELECT count(*), count(*) FILTER (WHERE expires_at > now()) FROM stormbreak_dedupe";
                let (all, live): (i64, i64) = sqlx::query_as(counts).fetch_one(&pool).await.unwrap();
                if all == live {
                    return live;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        assert_eq!(live.await.unwrap(), 10);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn with_the_statement_cache_off_no_prepared_statement_is_left_behind() {
    let options: PgConnectOptions = server_url("STORMBREAK_POSTGRES_URL").parse().unwrap();
    let pool = PgPoolOptions::new().max_connections(1);
    let pool = pool.connect_lazy_with(options.statement_cache_capacity(0));
    let app = App::quick(builder().store(PostgresStore::new(pool.clone()).await.unwrap()));
    for _ in 0..20 {
        assert_eq!(app.send(charge(&Uuid::new_v4().to_string())).await.status, 200);
    }
    let prepared = sqlx::raw_sql("SELECT FROM pg_prepared_statements").fetch_all(&pool).await;
    assert_eq!(prepared.unwrap().len(), 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_claimed_key_is_renewed_and_stored_while_handlers_hold_the_whole_pool() {
    in_an_empty_schema(async |pool, _| {
        let store = PostgresStore::new(pool.clone()).await.unwrap();
        let (claim, response) = ("claim".into(), "response".into());
        store.claim(V1_ID, &claim, seconds(600)).await.unwrap();

        let held = join_all((0..8).map(|_| pool.acquire())).await;
        for record in [&claim, &response] {
            assert!(store.replace(V1_ID, &claim, record, seconds(600)).await.unwrap());
        }
        assert!(held.into_iter().all(|connection| connection.is_ok()));
        assert_eq!(store.claim(V1_ID, &"repeat".into(), seconds(600)).await.unwrap(), response);
    })
    .await;
}
