//! What all the scopes of one limit have in common: the fixed limit, the switch and the listeners.

use std::sync::Arc;

use stormbreak_core::internal::sync::{AtomicU64, Ordering};
use stormbreak_core::internal::{Listener, Listeners, Tally};

use crate::LimitChange;

/// Stands for "no limit" in an atomic.
pub(crate) const UNLIMITED: u64 = u64::MAX;

pub(crate) struct Shared {
    /// 1 or 0.
    is_adaptive: AtomicU64,
    max_in_flight: AtomicU64,
    /// The attempts in flight that were admitted under a fixed limit. A fixed limit must be exact, so
    /// this is one counter for all cores.
    places_taken: AtomicU64,
    pub(crate) rejections: Tally,
    pub(crate) listeners: Listeners<LimitChange>,
}

impl Shared {
    pub(crate) fn new(is_adaptive: bool, listeners: Vec<Arc<Listener<LimitChange>>>) -> Self {
        Self {
            is_adaptive: AtomicU64::new(is_adaptive.into()),
            max_in_flight: AtomicU64::new(UNLIMITED),
            places_taken: AtomicU64::new(0),
            rejections: Tally::default(),
            listeners: Listeners::new(listeners),
        }
    }

    #[inline]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.is_adaptive.load(Ordering::Relaxed) != 0
    }

    pub(crate) fn set_adaptive(&self, is_adaptive: bool) {
        self.is_adaptive.store(is_adaptive.into(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn max_in_flight(&self) -> u64 {
        self.max_in_flight.load(Ordering::Relaxed)
    }

    pub(crate) fn set_max_in_flight(&self, max: u64) {
        self.max_in_flight.store(max, Ordering::Relaxed);
    }

    /// Takes a place under the fixed limit, if fewer than `max` are taken.
    pub(crate) fn take_place(&self, max: u64) -> bool {
        let take = |taken| (taken < max).then(|| taken + 1);
        self.places_taken.fetch_update(Ordering::Acquire, Ordering::Relaxed, take).is_ok()
    }

    pub(crate) fn free_place(&self) {
        self.places_taken.fetch_sub(1, Ordering::Release);
    }

    /// Must be called with no lock held, since a listener may use the limit.
    pub(crate) fn announce(&self, change: &LimitChange) {
        change.log(self.listeners.name());
        self.listeners.announce(change);
    }
}
