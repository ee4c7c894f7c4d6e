use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Connection, PgConnection, PgPool, Postgres, Row, Transaction};

use crate::{Store, StoreError};

const SCHEMA_VERSION: i32 = 1;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_BATCH: u16 = 1000;
/// How long a claimed key waits for the pool before it uses the spare connection. It is well above
/// the wait in a pool that is merely busy, and well below the store's timeout.
const PATIENCE: Duration = Duration::from_millis(250);

// Postgres's error codes.
const UNDEFINED_TABLE: &str = "42P01";
const SERIALIZATION_FAILURE: &str = "40001";
const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
const UNDEFINED_PREPARED_STATEMENT: &str = "26000";

const READ_VERSION: &str = "SELECT coalesce(max(version), 0) FROM stormbreak_dedupe_schema";

/// If the key has a live record, this only reads it. A claim that loses a race cannot see the
/// winner's row in its snapshot, so the conflict clause writes that row back unchanged in order to
/// return it.
const CLAIM: &str = "
    WITH live AS (
        SELECT record FROM stormbreak_dedupe WHERE id = $1 AND expires_at > now()
    ), written AS (
        INSERT INTO stormbreak_dedupe AS found (id, record, expires_at)
        SELECT $1, $2, now() + make_interval(secs => $3) WHERE NOT EXISTS (SELECT FROM live)
        ON CONFLICT (id) DO UPDATE SET
            record = CASE WHEN found.expires_at > now()
                THEN found.record ELSE excluded.record END,
            expires_at = CASE WHEN found.expires_at > now()
                THEN found.expires_at ELSE excluded.expires_at END
        RETURNING record
    )
    SELECT record FROM live UNION ALL SELECT record FROM written";

const REPLACE: &str = "
    INSERT INTO stormbreak_dedupe AS found (id, record, expires_at)
    VALUES ($1, $3, now() + make_interval(secs => $4))
    ON CONFLICT (id) DO UPDATE SET record = excluded.record, expires_at = excluded.expires_at
    WHERE found.record IN ($2, $3) OR found.expires_at <= now()
    RETURNING true";

const RELEASE: &str = "DELETE FROM stormbreak_dedupe WHERE id = $1 AND record = $2";

/// The row locks keep a record that is being claimed afresh out of the batch, and let several
/// instances sweep at once.
const SWEEP: &str = "
    DELETE FROM stormbreak_dedupe WHERE id = ANY (ARRAY(
        SELECT id FROM stormbreak_dedupe WHERE expires_at <= now()
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
    )) RETURNING true";

/// Keeps records in the Postgres table `stormbreak_dedupe`, in the first schema of the search path.
///
/// ```no_run
/// # use stormbreak_dedupe::{DedupeBuilder, PostgresStore};
/// # async fn example(dedupe: DedupeBuilder, pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let dedupe = dedupe.store(PostgresStore::new(pool).await?).build()?;
/// # Ok(()) }
/// ```
///
/// The pool can be the one that your handlers use. While they hold all of it, the store opens one more
/// connection, so that running requests keep their keys.
///
/// It works at any default isolation level. A statement that loses a race at `repeatable read` or
/// `serializable` is run again at `read committed`.
///
/// Each operation is one round trip. sqlx's pool adds a ping before it, which
/// `test_before_acquire(false)` removes, and one after it, which the request does not wait for.
///
/// # PgBouncer
///
/// Transaction mode needs two settings. This is tested with PgBouncer 1.18.
///
/// | where | setting | why |
/// |---|---|---|
/// | `pgbouncer.ini` | `ignore_startup_parameters = extra_float_digits` | sqlx sends this parameter, and PgBouncer would refuse the connection. |
/// | the pool's URL | `statement-cache-capacity=0` | Prepared statements do not follow a client from one server connection to the next. |
///
/// With the statement cache off, each operation runs in a transaction and takes four round trips.
///
/// # Schema
///
/// The store refuses to start on a schema of a later version than this one:
///
/// ```sql
#[doc = include_str!("schema.sql")]
/// ```
#[derive(Clone, Debug)]
pub struct PostgresStore {
    /// The task that deletes expired records holds a weak reference, so it ends after the last clone.
    database: Arc<Database>,
}

#[derive(Debug)]
struct Database {
    pool: PgPool,
    /// One connection, for when handlers hold the whole pool.
    spare: PgPool,
    caches_statements: bool,
}

type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

impl PostgresStore {
    /// Creates the tables if they are missing, which any number of instances may do at once. If they
    /// exist, the database user needs no right to create anything.
    ///
    /// It also starts a task that deletes expired records every minute, 1,000 at a time.
    pub async fn new(pool: PgPool) -> Result<Self, StoreError> {
        let (version, caches_statements) = ensure_schema(&pool).await.map_err(explain)?;
        if version != SCHEMA_VERSION {
            return Err(StoreError::new(format!(
                "stormbreak_dedupe_schema is at version {version}, and this release of stormbreak \
                 needs version {SCHEMA_VERSION}"
            )));
        }
        let spare = pool.options().clone().min_connections(0).max_connections(1);
        let spare = spare.connect_lazy_with((*pool.connect_options()).clone());
        let database = Arc::new(Database { pool, spare, caches_statements });
        tokio::spawn(keep_sweeping(Arc::downgrade(&database)));
        Ok(Self { database })
    }
}

impl Database {
    async fn connection(&self) -> Result<PoolConnection<Postgres>, StoreError> {
        self.pool.acquire().await.map_err(explain)
    }

    /// A connection for a key that is already claimed, whose lease would run out during a long wait.
    async fn urgent_connection(&self) -> Result<PoolConnection<Postgres>, StoreError> {
        if self.pool.is_closed() {
            return self.connection().await;
        }
        let spare = async {
            tokio::time::sleep(PATIENCE).await;
            // The pool's password may have been changed.
            self.spare.set_connect_options((*self.pool.connect_options()).clone());
            self.spare.acquire().await
        };
        let either = select_ok([self.pool.acquire().boxed(), spare.boxed()]).await;
        either.map(|(connection, _)| connection).map_err(explain)
    }

    /// Runs one statement with the result that it would have at `READ COMMITTED`.
    ///
    /// It is normally sent alone, which takes one round trip. It needs a transaction in two cases:
    ///
    /// - The default isolation level is stricter, and the statement lost a race and was rolled back.
    /// - The statement cache is off. sqlx then prepares and executes in separate exchanges, and only
    ///   a transaction keeps a pooler from sending them to different server connections.
    async fn run<'q>(
        &self,
        mut connection: PoolConnection<Postgres>,
        query: impl Fn() -> Query<'q>,
    ) -> Result<Vec<PgRow>, StoreError> {
        if self.caches_statements {
            match query().fetch_all(&mut *connection).await {
                Err(error) if has_code(&error, SERIALIZATION_FAILURE) => {}
                result => return result.map_err(explain),
            }
        }
        let in_transaction = async {
            let mut transaction = begin_read_committed(&mut connection).await?;
            let rows = query().fetch_all(&mut *transaction).await?;
            transaction.commit().await.map(|()| rows)
        };
        in_transaction.await.map_err(explain)
    }
}

async fn begin_read_committed(
    connection: &mut PgConnection,
) -> sqlx::Result<Transaction<'_, Postgres>> {
    connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await
}

fn has_code(error: &sqlx::Error, code: &str) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|found| found == code)
}

fn explain(error: sqlx::Error) -> StoreError {
    if has_code(&error, DUPLICATE_PREPARED_STATEMENT)
        || has_code(&error, UNDEFINED_PREPARED_STATEMENT)
    {
        return StoreError::new(format!(
            "{error}; behind a pooler such as PgBouncer, add statement-cache-capacity=0 to the URL"
        ));
    }
    StoreError::new(error)
}

/// Returns the schema's version, and whether the pool's connections cache prepared statements.
async fn ensure_schema(pool: &PgPool) -> sqlx::Result<(i32, bool)> {
    let inspect = || async {
        let mut connection = pool.acquire().await?;
        let mut transaction = begin_read_committed(&mut connection).await?;
        let version = sqlx::query_scalar(READ_VERSION).fetch_one(&mut *transaction).await?;
        let caches_statements = transaction.cached_statements_size() > 0;
        transaction.commit().await.map(|()| (version, caches_statements))
    };
    match inspect().await {
        Err(error) if has_code(&error, UNDEFINED_TABLE) => {
            // At a stricter level, this would not see what an instance that came first has written.
            let mut connection = pool.acquire().await?;
            let mut transaction = begin_read_committed(&mut connection).await?;
            sqlx::Executor::execute(&mut *transaction, include_str!("schema.sql")).await?;
            transaction.commit().await?;
            drop(connection);
            inspect().await
        }
        found => found,
    }
}

async fn keep_sweeping(database: Weak<Database>) {
    while let Some(database) = database.upgrade().filter(|database| !database.pool.is_closed()) {
        let query = || sqlx::query(SWEEP).bind(i64::from(SWEEP_BATCH));
        match async { database.run(database.connection().await?, query).await }.await {
            Ok(deleted) if deleted.len() == usize::from(SWEEP_BATCH) => continue,
            Ok(_) => {}
            Err(error) => tracing::warn!(%error, "expired dedupe records could not be deleted"),
        }
        drop(database);
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

impl Store for PostgresStore {
    async fn claim(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        lease: Duration,
    ) -> Result<Bytes, StoreError> {
        let query = || sqlx::query(CLAIM).bind(id).bind(&claim[..]).bind(lease.as_secs_f64());
        let rows = self.database.run(self.database.connection().await?, query).await?;
        let row = rows.first().ok_or_else(|| StoreError::new("the claim returned no row"))?;
        row.try_get::<Vec<u8>, _>(0).map(Bytes::from).map_err(StoreError::new)
    }

    async fn replace(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        record: &Bytes,
        lifetime: Duration,
    ) -> Result<bool, StoreError> {
        let seconds = lifetime.as_secs_f64();
        let query =
            || sqlx::query(REPLACE).bind(id).bind(&claim[..]).bind(&record[..]).bind(seconds);
        let connection = self.database.urgent_connection().await?;
        Ok(!self.database.run(connection, query).await?.is_empty())
    }

    async fn release(&self, id: &[u8; 32], claim: &Bytes) -> Result<(), StoreError> {
        let query = || sqlx::query(RELEASE).bind(id).bind(&claim[..]);
        self.database.run(self.database.urgent_connection().await?, query).await.map(drop)
    }

    fn max_concurrency(&self) -> usize {
        self.database.pool.options().get_max_connections() as usize
    }
}
