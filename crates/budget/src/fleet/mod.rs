//! One budget for many instances. Redis keeps the fleet's balance of retries (`sync.lua`). Each
//! instance grants retries from its own [`Share`], which a background task syncs with Redis.

mod share;
mod task;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisResult};
use stormbreak_core::BuildError;
use stormbreak_core::internal::{Time, require};
use tokio::runtime::Handle;

use crate::RetryBudget;
use crate::settings::Settings;
pub(crate) use share::Share;
use task::{Open, Syncer};

const INTERVAL: Duration = Duration::from_millis(250);

/// A group of instances that share one budget through Redis. The budget's floor and burst then
/// apply once to the whole group, and not once to each instance.
///
/// ```no_run
/// use stormbreak_budget::{Fleet, RetryBudget};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let budget = RetryBudget::builder().fleet(Fleet::new("payments", "redis://127.0.0.1")).build()?;
/// # Ok(()) }
/// ```
///
/// A task syncs in the background until the last clone of the budget is dropped. No call waits for
/// it. While Redis is unreachable, the budget works as it would alone.
///
/// # Defaults
///
/// | setting | default |
/// |---|---|
/// | [`sync_every`](Self::sync_every) | 250 ms |
///
/// # Telemetry
///
/// | `tracing` event | level | fields |
/// |---|---|---|
/// | `fleet unreachable; using the local budget`, once for each outage | warn | `fleet`, `error` |
/// | `fleet rejoined` | info | `fleet` |
#[derive(Clone)]
#[must_use]
pub struct Fleet {
    name: String,
    open: Result<Open, String>,
    interval: Duration,
}

impl Fleet {
    /// Budgets with the same `name` on the same Redis share one allowance, and should have the same
    /// settings. `redis` is a URL, or the redis crate's `ConnectionInfo`.
    pub fn new(name: impl Into<String>, redis: impl IntoConnectionInfo) -> Self {
        match Client::open(redis) {
            Ok(client) => Self::connect_with(name, move || connect(client.clone())),
            Err(error) => {
                Self { name: name.into(), open: Err(error.to_string()), interval: INTERVAL }
            }
        }
    }

    /// As [`new`](Self::new), but calls `open` for the first connection, and again after each failed
    /// sync. Use it for Sentinel, where `open` asks for the current primary.
    pub fn connect_with<F>(
        name: impl Into<String>,
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = RedisResult<MultiplexedConnection>> + Send + 'static,
    {
        let open: Open = Arc::new(move || Box::pin(open()));
        Self { name: name.into(), open: Ok(open), interval: INTERVAL }
    }

    /// How often each instance syncs, on average, from 10 ms to 1 s. A longer interval is less work
    /// for Redis, but lets more instances retry before they learn that the budget is spent. The
    /// interval is limited because all the retries earned in it can be spent at once.
    pub fn sync_every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Makes a budget, and starts its task.
    pub(crate) fn join(self, settings: Settings) -> Result<RetryBudget, BuildError> {
        let Self { name, open, interval } = self;
        let invalid = |problem| BuildError::new("fleet", problem);
        require(!name.trim().is_empty(), "fleet", "must have a name")?;
        require(
            (Duration::from_millis(10)..=Duration::from_secs(1)).contains(&interval),
            "sync_every",
            "must be from 10 ms to 1 s",
        )?;
        let open = open.map_err(|error| invalid(format!("has a bad Redis URL: {error}")))?;
        let runtime = Handle::try_current()
            .map_err(|_| invalid("needs a tokio runtime, to sync in the background".into()))?;

        let budget = RetryBudget::new(settings);
        Syncer::start(name.trim(), open, interval, settings, &budget, &runtime);
        Ok(budget)
    }
}

async fn connect(client: Client) -> RedisResult<MultiplexedConnection> {
    // The task sets one timeout for the whole sync.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

impl RetryBudget {
    /// Whether this budget belongs to a [`Fleet`] and its last sync with Redis succeeded.
    ///
    /// Either way, [`snapshot`](Self::snapshot) has this instance's own figures.
    pub fn is_in_fleet(&self) -> bool {
        self.0.share.get().is_some_and(|share| share.lock().is_joined(Time::now()))
    }
}

// The URL may hold a password.
stormbreak_core::opaque_debug!(Fleet);
