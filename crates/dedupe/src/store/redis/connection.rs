//! Replaces a Redis connection that is open but no longer useful.
//!
//! The redis crate's `ConnectionManager` reconnects only when its socket closes. After a failover
//! the socket often stays open, and leads to a replica or to a host that is gone.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::ConnectionLike;
use redis::{FromRedisValue, RedisResult, ScriptInvocation};
use tokio::time::Instant;

/// The least time between two replacements, so that a lasting error causes no flood of connections.
const REPLACEMENT_INTERVAL: Duration = Duration::from_millis(250);

type Opening<C> = BoxFuture<'static, RedisResult<C>>;

/// Does nothing until its future is polled.
type Open<C> = Box<dyn Fn() -> Opening<C> + Send + Sync>;

pub(super) struct ReplaceableConnection<C> {
    current: Mutex<Arc<Connection<C>>>,
    open: Open<C>,
}

struct Connection<C> {
    /// All operations wait for the same attempt to connect, and share its result.
    inner: Shared<Opening<C>>,
    /// `None` for the first connection.
    replaced_at: Option<Instant>,
    answers: AtomicU64,
}

impl<C: Clone> Connection<C> {
    fn new(opening: Opening<C>, replaced_at: Option<Instant>) -> Arc<Self> {
        Arc::new(Self { inner: opening.shared(), replaced_at, answers: AtomicU64::new(0) })
    }
}

impl<C: Clone> ReplaceableConnection<C> {
    pub(super) fn new(open: Open<C>) -> Self {
        Self { current: Mutex::new(Connection::new(open(), None)), open }
    }

    /// Waits until the current connection is open.
    pub(super) async fn opened(&self) -> RedisResult<()> {
        let opening = self.current().inner.clone();
        opening.await.map(drop)
    }

    fn current(&self) -> MutexGuard<'_, Arc<Connection<C>>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the connection that has taken the place of `failed`, if there is one by now.
    /// Operations that are still in flight on `failed` keep it open until they end.
    fn replace(&self, failed: &Arc<Connection<C>>) -> Option<Arc<Connection<C>>> {
        let mut current = self.current();
        if Arc::ptr_eq(&current, failed) {
            if failed.replaced_at.is_some_and(|at| at.elapsed() < REPLACEMENT_INTERVAL) {
                return None;
            }
            *current = Connection::new((self.open)(), Some(Instant::now()));
        }
        Some(current.clone())
    }
}

impl<C: ConnectionLike + Clone> ReplaceableConnection<C> {
    /// Runs a script that is safe to run twice. If it fails, it is tried once more on a new
    /// connection.
    pub(super) async fn invoke<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        let connection = self.current().clone();
        let error = match self.invoke_on(&connection, script).await {
            // A new connection would not help with a full Redis.
            Err(error) if error.code() != Some("OOM") => error,
            result => return result,
        };
        match self.replace(&connection) {
            Some(replacement) => self.invoke_on(&replacement, script).await,
            None => Err(error),
        }
    }

    async fn invoke_on<T: FromRedisValue>(
        &self,
        connection: &Arc<Connection<C>>,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        let answers_before = connection.answers.load(Ordering::Relaxed);
        let _guard = ReplaceIfSilent { owner: self, connection, answers_before };
        let result = script.invoke_async(&mut connection.inner.clone().await?).await;
        connection.answers.fetch_add(1, Ordering::Relaxed);
        result
    }
}

/// The layer drops an operation when it times out. If no operation at all was answered in that
/// time, the connection is silent and not just slow.
struct ReplaceIfSilent<'a, C: Clone> {
    owner: &'a ReplaceableConnection<C>,
    connection: &'a Arc<Connection<C>>,
    answers_before: u64,
}

impl<C: Clone> Drop for ReplaceIfSilent<'_, C> {
    fn drop(&mut self) {
        if self.connection.answers.load(Ordering::Relaxed) == self.answers_before {
            self.owner.replace(self.connection);
        }
    }
}
