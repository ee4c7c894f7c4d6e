//! A striped counter.

use crossbeam_utils::CachePadded;

use super::stripe::{ThreadStripe, stripe_count};
use super::sync::{AtomicU64, Ordering};

/// A counter that only grows. Adding is cheap and takes no lock. Reading visits every stripe.
#[derive(Debug)]
pub struct Tally(Box<[CachePadded<Counts>]>);

#[derive(Debug, Default)]
struct Counts {
    /// Written only by the thread that owns the stripe.
    by_owner: AtomicU64,
    by_guests: AtomicU64,
}

impl Counts {
    /// There is one writer, so a plain store is enough. It is much cheaper than `fetch_add`.
    #[inline(always)]
    fn add_as_owner(&self) {
        self.by_owner.store(self.by_owner.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self((0..stripe_count()).map(|_| CachePadded::default()).collect())
    }
}

impl Tally {
    /// Adds one.
    #[inline(always)]
    pub fn add(&self) {
        match self.0.get(ThreadStripe::owned_index()) {
            Some(counts) => counts.add_as_owner(),
            None => self.add_without_stripe(),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_without_stripe(&self) {
        self.add_on(ThreadStripe::current());
    }

    #[inline]
    fn add_on(&self, stripe: ThreadStripe) {
        let counts = &self.0[stripe.index()];
        if stripe.is_owner() {
            counts.add_as_owner();
        } else {
            counts.by_guests.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Adds one as the owner or a guest of stripe `index`, which loom's threads cannot be assigned.
    #[cfg(all(test, stormbreak_loom))]
    pub(crate) fn add_as(&self, index: usize, is_owner: bool) {
        self.add_on(ThreadStripe::new(index, is_owner));
    }

    /// The count so far.
    pub fn sum(&self) -> u64 {
        let counts = self.0.iter().flat_map(|stripe| [&stripe.by_owner, &stripe.by_guests]);
        counts.map(|count| count.load(Ordering::Relaxed)).sum()
    }
}
