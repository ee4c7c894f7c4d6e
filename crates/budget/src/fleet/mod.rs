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
/// A task syncs in the background until the last clone of the budget is dropped. No call waits for it.
/// A budget in a fleet grants a retry at once or refuses it, so its `max_delay` has no effect.
///
/// # How retries are shared
///
/// Redis keeps one balance of retries, and measures time by its own clock. Each call adds the ratio to
/// the balance, up to the burst. An instance draws on it in one of two ways:
///
/// | when the fleet | an instance retries |
/// |---|---|
/// | has retries to spare | On credit: it retries at once, and reports that at the next sync. Its credit is in proportion to its share of the calls, and is at least one retry. It syncs early when the credit is used up. |
/// | has run out within the last window | Only with prepaid retries, which Redis has already taken from the balance. It asks for as many as it recently needed, and returns the unused ones once it has received no new ones for a window. |
///
/// Credit lets a quiet instance in a healthy fleet retry its rare failure. But when everything fails at
/// once, each instance can use its credit before it hears about the others. The balance then goes
/// negative, by at most about one retry for each instance plus the burst, and later calls make up for
/// that before any more retries are granted. For one window after the balance has run out, a quiet
/// instance's first failure is not retried.
///
/// # When Redis is unreachable
///
/// Before the first sync, and whenever a sync fails or takes 2 s, the budget works as it would alone,
/// with its own floor. The calls and retries of that time are never reported. The task drops its
/// connection and tries a new one, at most 5 s apart, so it follows a failover behind one address. For
/// Sentinel, use [`connect_with`](Self::connect_with).
///
/// # In Redis
///
/// Each budget has one connection, and runs one script for each sync, which makes about 2,000 a second
/// for 500 instances. Redis Cluster is not supported. For `rediss://`, turn on a TLS feature of the
/// redis crate.
///
/// A fleet is one hash, `stormbreak:fleet:v1:NAME`, which expires one window plus two minutes after the
/// last sync. Losing it only resets the balance to the floor.
///
/// | field | meaning |
/// |---|---|
/// | `at` | the last sync, in milliseconds since 1970 |
/// | `calls` | the fleet's recent calls, as a sum that decays exponentially over one window |
/// | `balance` | the retries left; negative when more credit was used than there was |
/// | `short_for` | the milliseconds until credit is given again |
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
