//! A control's state for each host or tenant.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::striped::Striped;
use crate::time::Time;

/// Room for the longest host name and a port.
const MAX_NAME_BYTES: usize = 512;
/// Adding a scope copies one shard, so more of them make that cheaper and the empty map larger.
const SHARDS: usize = 64;
/// A full map in which little can be forgotten is searched at most once in this many nanoseconds.
const SWEEP_INTERVAL: u64 = 100_000_000;

/// The `Arc` keeps a copy of a shard from counting as a user of the state.
type Shard<T> = HashMap<Arc<str>, Arc<Striped<T>>>;

/// A bounded map from names to shared state. Finding a name that is there takes no lock.
pub struct Scopes<T> {
    /// Most controls never have a scope.
    shards: OnceLock<Box<[ArcSwap<Shard<T>>]>>,
    hasher: RandomState,
    /// Held by whoever changes a shard.
    room: Mutex<Room>,
}

struct Room {
    len: usize,
    max: usize,
    last_full_sweep: Option<Time>,
}

impl<T> Scopes<T> {
    /// A map that keeps at most `max` scopes.
    pub fn new(max: usize) -> Self {
        let room = Mutex::new(Room { len: 0, max, last_full_sweep: None });
        Self { shards: OnceLock::new(), hasher: RandomState::default(), room }
    }

    /// Changes how many scopes are kept. Any beyond that are forgotten as they become idle.
    pub fn set_max(&self, max: usize) {
        self.room().max = max;
    }

    /// The state of `name`, which `create` makes if there is none. Neither closure may use the map.
    ///
    /// A full map forgets the scopes that nobody holds and that are idle. If there are none, or `name` is
    /// over 512 bytes, the new state is not kept. Such a scope learns nothing from one call to the next,
    /// but it never shares another's trouble.
    pub fn get(
        &self,
        name: &str,
        create: impl FnOnce(Arc<str>) -> T,
        is_idle: impl Fn(&T) -> bool,
    ) -> Striped<T> {
        let shards = self.shards.get_or_init(|| (0..SHARDS).map(|_| ArcSwap::default()).collect());
        let shard = &shards[self.hasher.hash_one(name) as usize % SHARDS];
        let find = || shard.load().get(name).map(|state| Striped::clone(state));
        find().unwrap_or_else(|| {
            let mut room = self.room();
            find().unwrap_or_else(|| {
                let name: Arc<str> = name.into();
                let state = Striped::new(create(name.clone()));
                if name.len() <= MAX_NAME_BYTES && room.make(shards, is_idle) {
                    let mut copy = Shard::clone(&shard.load());
                    copy.insert(name, Arc::new(state.clone()));
                    shard.store(Arc::new(copy));
                    room.len += 1;
                }
                state
            })
        })
    }

    /// Every scope that is kept, including any whose `create` had started.
    pub fn all(&self) -> Vec<Striped<T>> {
        let _no_scope_is_being_added = self.room();
        let shards = self.shards.get().into_iter().flatten().map(ArcSwap::load_full);
        shards.flat_map(|it| it.values().map(|it| Striped::clone(it)).collect::<Vec<_>>()).collect()
    }

    fn room(&self) -> MutexGuard<'_, Room> {
        self.room.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Room {
    /// Whether another scope fits, after forgetting idle ones if that is needed.
    fn make<T>(&mut self, shards: &[ArcSwap<Shard<T>>], is_idle: impl Fn(&T) -> bool) -> bool {
        let now = Time::now();
        let is_recent = |sweep: Time| sweep.0.abs_diff(now.0) < SWEEP_INTERVAL;
        if self.len >= self.max && !self.last_full_sweep.is_some_and(is_recent) {
            self.len = 0;
            for shard in shards {
                let mut copy = Shard::clone(&shard.load());
                copy.retain(|_, state| state.is_shared() || !is_idle(state));
                self.len += copy.len();
                shard.store(Arc::new(copy));
            }
            self.last_full_sweep = (self.len > self.max / 2).then_some(now);
        }
        self.len < self.max
    }
}

crate::opaque_debug!(Scopes<T>);
