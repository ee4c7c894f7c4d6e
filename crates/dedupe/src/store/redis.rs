mod connection;
mod eviction;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use redis::aio::{ConnectionLike, ConnectionManager, ConnectionManagerConfig};
use redis::{Client, FromRedisValue, RedisResult, Script};

use crate::{Store, StoreError};
use connection::ReplaceableConnection;

/// Unlike `SET NX GET`, this still returns an existing record when Redis is out of memory.
static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local found = redis.call('GET', KEYS[1])
        if found then return found end
        redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
        return ARGV[1]",
    )
});

static REPLACE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local found = redis.call('GET', KEYS[1])
        if found and found ~= ARGV[1] and found ~= ARGV[2] then return 0 end
        redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
        return 1",
    )
});

static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end")
});

/// Keeps records in Redis. Each is a string named `stormbreak:dedupe:` and its id in hex.
///
/// ```no_run
/// # use stormbreak_dedupe::{DedupeBuilder, RedisStore};
/// # async fn example(dedupe: DedupeBuilder, client: redis::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let dedupe = dedupe.store(RedisStore::connect(&client).await?).build()?;
/// # Ok(()) }
/// ```
///
/// A record that Redis loses lets a repeat run the handler again. The store therefore refuses a
/// server whose `maxmemory-policy` is not `noeviction`, and checks each connection that it opens. Set
/// `appendonly yes` too, so that records survive a restart.
///
/// If the server hides its policy from both `INFO` and `CONFIG`, the store logs a warning and goes on.
/// Redis replicates in the background, so a failover can lose the last records. Set
/// `min-replicas-to-write 1`, so that a primary that has been replaced stops accepting them.
#[derive(Clone)]
pub struct RedisStore<C = ConnectionManager> {
    connection: Arc<ReplaceableConnection<C>>,
}

/// Connects a [`RedisStore`] with settings other than the defaults.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    allows_eviction: bool,
}

impl RedisStore {
    /// Connects to Redis, and connects again whenever that may help: when the connection closes,
    /// stays silent for the layer's `store_timeout`, or returns an error, as a primary does once a
    /// failover has made it a replica.
    ///
    /// So it follows a failover behind one address. An operation that gets `READONLY` is sent again on
    /// the new connection, and its request notices nothing. If the old primary goes silent instead, the
    /// requests of the next `store_timeout` get 503. Errors and silence open at most four connections a
    /// second, and running out of memory opens none.
    ///
    /// # Errors
    /// If Redis cannot be reached, or may evict records.
    pub async fn connect(client: &Client) -> Result<Self, StoreError> {
        Self::builder().connect(client).await
    }

    /// Starts from the defaults.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder { allows_eviction: false }
    }
}

impl RedisStoreBuilder {
    /// Accepts any `maxmemory-policy`. When Redis then runs short of memory and evicts a record, a
    /// repeat of that request runs the handler again.
    pub fn allow_eviction(self) -> Self {
        Self { allows_eviction: true }
    }

    /// As [`RedisStore::connect`].
    pub async fn connect(self, client: &Client) -> Result<RedisStore, StoreError> {
        // The layer sets the timeout for operations.
        let config = ConnectionManagerConfig::new()
            .set_response_timeout(None)
            .set_max_delay(Duration::from_millis(500));
        let client = client.clone();
        self.connect_with(move || {
            ConnectionManager::new_with_config(client.clone(), config.clone())
        })
        .await
    }

    /// As [`RedisStore::connect_with`].
    pub async fn connect_with<C, F>(
        self,
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<RedisStore<C>, StoreError>
    where
        C: ConnectionLike + Clone + Send + Sync + 'static,
        F: Future<Output = RedisResult<C>> + Send + 'static,
    {
        let store = self.connect_lazily(open);
        store.connection.opened().await.map_err(StoreError::new)?;
        Ok(store)
    }

    fn connect_lazily<C, F>(self, open: impl Fn() -> F + Send + Sync + 'static) -> RedisStore<C>
    where
        C: ConnectionLike + Clone + Send + Sync + 'static,
        F: Future<Output = RedisResult<C>> + Send + 'static,
    {
        let open = Arc::new(open);
        let open_and_check = move || {
            let open = open.clone();
            async move {
                let mut connection = open().await?;
                if !self.allows_eviction {
                    eviction::rule_out(&mut connection).await?;
                }
                Ok(connection)
            }
            .boxed()
        };
        RedisStore { connection: Arc::new(ReplaceableConnection::new(Box::new(open_and_check))) }
    }
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> RedisStore<C> {
    /// As [`connect`](RedisStore::connect), but calls `open` for each connection. Use it for Sentinel,
    /// where `open` asks for the current primary, for Cluster, and for credentials that expire. Turn on
    /// the redis crate's `sentinel` or `cluster-async` feature for those. The manual's page on
    /// idempotency keys has an example.
    ///
    /// # Errors
    /// If the first call of `open` fails, or Redis may evict records.
    pub async fn connect_with<F>(
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self, StoreError>
    where
        F: Future<Output = RedisResult<C>> + Send + 'static,
    {
        RedisStore::builder().connect_with(open).await
    }

    /// Shares a connection that reconnects by itself, such as a `ConnectionManager`. For any other,
    /// use [`connect_with`](Self::connect_with).
    ///
    /// The eviction policy is checked at the first operation. Operations fail while it allows eviction.
    pub fn new(connection: C) -> Self {
        RedisStore::builder().connect_lazily(move || std::future::ready(Ok(connection.clone())))
    }

    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        id: &[u8; 32],
        records: &[&[u8]],
        lifetime: Option<Duration>,
    ) -> Result<T, StoreError> {
        let milliseconds =
            lifetime.map(|lifetime| u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX));
        let mut invocation = script.key(format!("stormbreak:dedupe:{}", hex::encode(id)));
        self.connection
            .invoke(invocation.arg(records).arg(milliseconds))
            .await
            .map_err(StoreError::new)
    }
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> Store for RedisStore<C> {
    async fn claim(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        lease: Duration,
    ) -> Result<Bytes, StoreError> {
        let found: Vec<u8> = self.run(&CLAIM, id, &[claim], Some(lease)).await?;
        Ok(found.into())
    }

    async fn replace(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        record: &Bytes,
        lifetime: Duration,
    ) -> Result<bool, StoreError> {
        self.run(&REPLACE, id, &[claim, record], Some(lifetime)).await
    }

    async fn release(&self, id: &[u8; 32], claim: &Bytes) -> Result<(), StoreError> {
        self.run(&RELEASE, id, &[claim], None).await
    }
}

impl<C> fmt::Debug for RedisStore<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").finish_non_exhaustive()
    }
}
