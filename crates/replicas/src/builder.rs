use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use futures_util::stream::{BoxStream, StreamExt};
use stormbreak_core::internal::{Listener, require};
use stormbreak_core::{BuildError, ReplicaId};

use crate::shared::Shared;
use crate::telemetry::Telemetry;
use crate::tier::Listing;
use crate::{NoFallback, ReplicaChange, Replicas, Tier};

/// Builds [`Replicas`].
#[must_use]
pub struct ReplicasBuilder<S, R = NoFallback> {
    tiers: Vec<Tier<S>>,
    fallbacks: Vec<R>,
    settings: Settings,
}

#[derive(Default)]
struct Settings {
    name: String,
    tiers_share_keys: bool,
    seed: Option<u64>,
    listeners: Vec<Arc<Listener<ReplicaChange>>>,
}

impl<S> ReplicasBuilder<S> {
    pub(crate) fn new(name: String, tier: Tier<S>) -> Self {
        let settings = Settings { name, ..Settings::default() };
        Self { tiers: vec![tier], fallbacks: Vec::new(), settings }
    }

    /// Adds a second tier, such as another region or provider, for the calls that the first cannot
    /// serve. `readdress` [changes a request](crate::Readdress) that goes there.
    pub fn fallback<R>(self, tier: Tier<S>, readdress: R) -> ReplicasBuilder<S, R> {
        self.fallbacks([(tier, readdress)])
    }

    /// As [`fallback`](Self::fallback), for any number of tiers in their order of preference. An
    /// `Option` will do.
    pub fn fallbacks<R>(
        self,
        later: impl IntoIterator<Item = (Tier<S>, R)>,
    ) -> ReplicasBuilder<S, R> {
        let mut parts = (self.tiers, Vec::new());
        parts.extend(later);
        ReplicasBuilder { tiers: parts.0, fallbacks: parts.1, settings: self.settings }
    }
}

impl<S, R> ReplicasBuilder<S, R> {
    /// Says that all tiers keep their idempotency keys in one store. Without this, a write with a key
    /// stays in the tier that may have run it.
    pub fn tiers_share_dedupe_store(mut self) -> Self {
        self.settings.tiers_share_keys = true;
        self
    }

    /// Calls `listener` when a replica comes, goes, rests, returns or gets new connections. It must
    /// not block. If it panics, no call fails.
    pub fn on_change(mut self, listener: impl Fn(&ReplicaChange) + Send + Sync + 'static) -> Self {
        self.settings.listeners.push(Arc::new(listener));
        self
    }

    /// Makes the random draws repeatable, for tests.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Makes each replica's client, and starts to follow the tiers that change.
    ///
    /// # Errors
    /// Fails if a tier has no replica or its first lookup has failed, if a client cannot be made, or
    /// if there are more than 8 tiers.
    pub fn build(self) -> Result<Replicas<S, R>, BuildError>
    where
        S: Send + 'static,
    {
        let Self { tiers, fallbacks, settings } = self;
        require(tiers.len() <= ReplicaId::MAX_TIERS, "fallback", "allows at most 8 tiers in all")?;
        let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        let telemetry = Telemetry::new(settings.name.into(), settings.listeners);
        let shared = Arc::new(Shared::new(tiers.len(), settings.tiers_share_keys, seed, telemetry));

        let mut changing = Vec::new();
        for (number, Tier { first, later }) in tiers.into_iter().enumerate() {
            let setting = if number == 0 { "tier" } else { "fallback" };
            let unusable = |error| BuildError::new(setting, format!("cannot be used: {error}"));
            shared.update(number, first).map_err(unusable)?;
            changing.extend(later.map(|later| (number, later)));
        }
        let tasks = changing.into_iter().map(|(number, (lists, runtime))| {
            runtime.spawn(follow(Arc::downgrade(&shared), number, lists)).abort_handle()
        });
        shared.tasks.get_or_init(|| tasks.collect());
        Ok(Replicas { shared, fallbacks: fallbacks.into() })
    }
}

async fn follow<S: Send + 'static>(
    shared: Weak<Shared<S>>,
    tier: usize,
    mut lists: BoxStream<'static, Listing<S>>,
) {
    while let Some(listing) = lists.next().await {
        let Some(shared) = shared.upgrade() else { return };
        if let Err(error) = shared.update(tier, listing) {
            shared.telemetry.kept_old("list of replicas", &error);
        }
        drop(shared);
        // A stream that is always ready must not keep the thread to itself.
        tokio::task::yield_now().await;
    }
}

stormbreak_core::opaque_debug!(ReplicasBuilder<S, R>);
