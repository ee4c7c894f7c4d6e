//! The background task that syncs a budget with its fleet. Nothing else talks to Redis.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Script};
use stormbreak_core::internal::sync::Mutex;
use stormbreak_core::internal::{Jitter, Time, ceiling, nanos};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::share::{Share, Terms, Usage};
use crate::RetryBudget;
use crate::handle::Shared;
use crate::settings::{Settings, TOKEN};

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));

/// The time allowed for one sync, including any connecting.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);
/// The wait after a failed sync doubles each time, up to this.
const LONGEST_RECONNECT: Duration = Duration::from_secs(4);
/// The key expires one window plus this long after the last sync. It is longer than any interval.
const KEY_GRACE_MS: u64 = 120_000;

type Opening = Pin<Box<dyn Future<Output = RedisResult<MultiplexedConnection>> + Send>>;
pub(super) type Open = Arc<dyn Fn() -> Opening + Send + Sync>;

pub(super) struct Syncer {
    name: String,
    open: Open,
    connection: Option<MultiplexedConnection>,
    interval: u64,
    budget: Weak<Shared>,
    wake: Arc<Notify>,
}

impl Syncer {
    pub(super) fn start(
        name: &str,
        open: Open,
        interval: Duration,
        settings: Settings,
        budget: &RetryBudget,
        runtime: &Handle,
    ) {
        let wake = Arc::new(Notify::new());
        budget.0.share.get_or_init(|| Mutex::new(Share::new(settings.window, wake.clone())));
        let budget = Arc::downgrade(&budget.0);
        let (name, interval) = (name.to_owned(), nanos(interval));
        runtime.spawn(Self { name, open, connection: None, interval, budget, wake }.run());
    }

    /// Syncs until the budget has been dropped, and then returns `None`.
    async fn run(mut self) -> Option<()> {
        let valid_for = 2 * (self.interval + nanos(SYNC_TIMEOUT));
        let mut failures = 0u32;
        loop {
            let (usage, own_calls) = self.take_usage()?;
            // Usage from an outage is dropped. Reported all at once, it would give the fleet a large
            // surplus or debt.
            let usage = if failures > 0 { Usage::default() } else { usage };
            let settings = self.budget.upgrade()?.settings();
            let answer = timeout(SYNC_TIMEOUT, self.sync(settings, &usage, own_calls)).await;
            let pause = match answer.unwrap_or_else(|late| Err(io::Error::from(late).into())) {
                Ok(terms) => {
                    self.update(|share, now| share.accept(terms, now, valid_for))?;
                    if std::mem::take(&mut failures) > 0 {
                        tracing::info!(fleet = self.name, "fleet rejoined");
                    }
                    self.interval
                }
                Err(error) => {
                    // After a failover, the connection may still be open but lead to a replica or
                    // to a host that is gone.
                    self.connection = None;
                    self.update(|share, _| share.leave())?;
                    if failures == 0 {
                        tracing::warn!(fleet = self.name, %error, "fleet unreachable; using the local budget");
                    }
                    failures = failures.saturating_add(1);
                    ceiling(self.interval, failures, nanos(LONGEST_RECONNECT))
                }
            };
            wait(pause, self.interval, &Jitter::default(), &self.wake).await;
        }
    }

    /// Returns the usage since the last sync, and this instance's calls in the last window.
    fn take_usage(&self) -> Option<(Usage, u64)> {
        let budget = RetryBudget(self.budget.upgrade()?);
        let calls_so_far = budget.0.calls.sum();
        let usage = self.update(|share, now| share.take_usage(calls_so_far, now))?;
        Some((usage, budget.snapshot().calls()))
    }

    fn update<R>(&self, change: impl FnOnce(&mut Share, Time) -> R) -> Option<R> {
        Some(change(&mut self.budget.upgrade()?.share.get()?.lock(), Time::now()))
    }

    async fn sync(
        &mut self,
        settings: Settings,
        usage: &Usage,
        own_calls: u64,
    ) -> RedisResult<Terms> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert((self.open)().await?),
        };
        let Settings { ratio, window, floor, burst, .. } = settings;
        let share = |billionths: u128| billionths as f64 / TOKEN as f64;
        let window_ms = window.div_ceil(1_000_000);
        let (prepaid, credit) = SYNC
            .key(format!("stormbreak:fleet:v1:{}", self.name))
            .arg((share(ratio), window_ms, floor, share(burst), window_ms + KEY_GRACE_MS))
            .arg((usage.calls, usage.owed, usage.returned, usage.wanted, own_calls))
            .invoke_async(connection)
            .await?;
        Ok(Terms { prepaid, credit })
    }
}

/// Waits for about `pause`, or until woken, but never less than a tenth of `interval`. The wait is
/// random, so that instances that start together do not keep syncing at the same moment.
pub(super) async fn wait(pause: u64, interval: u64, jitter: &Jitter, wake: &Notify) {
    let least = interval / 10;
    let rest = pause / 4 * 3 + jitter.up_to(pause / 2) - least;
    sleep(Duration::from_nanos(least)).await;
    let _ = timeout(Duration::from_nanos(rest), wake.notified()).await;
}
