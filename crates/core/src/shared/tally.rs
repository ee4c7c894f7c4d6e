//! A striped counter.

use crossbeam_utils::CachePadded;

use super::stripe::{ThreadStripe, stripe_count};
use super::sync::{AtomicU64, Ordering};

/// `N` counters that only grow. Adding is cheap and takes no lock. Reading visits every stripe.
///
/// Counters that the same call adds to belong in one tally, where they share a cache line.
#[derive(Debug)]
pub struct Tally<const N: usize = 1>(Box<[CachePadded<[Counts; N]>]>);

#[derive(Debug, Default)]
struct Counts {
    /// Written only by the thread that owns the stripe.
    by_owner: AtomicU64,
    by_guests: AtomicU64,
}

impl Counts {
    /// There is one writer, so a plain store is enough. It is much cheaper than `fetch_add`.
    #[inline]
    fn add_as_owner(&self) {
        self.by_owner.store(self.by_owner.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

impl<const N: usize> Default for Tally<N> {
    fn default() -> Self {
        let stripe = |_| CachePadded::new(std::array::from_fn(|_| Counts::default()));
        Self((0..stripe_count()).map(stripe).collect())
    }
}

impl<const N: usize> Tally<N> {
    /// Adds one to the counter with this index.
    #[inline]
    pub fn add_to(&self, counter: usize) {
        match self.0.get(ThreadStripe::owned_index()) {
            Some(stripe) => stripe[counter].add_as_owner(),
            None => self.add_without_stripe(counter),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_without_stripe(&self, counter: usize) {
        self.add_on(ThreadStripe::current(), counter);
    }

    #[inline]
    fn add_on(&self, stripe: ThreadStripe, counter: usize) {
        let counts = &self.0[stripe.index()][counter];
        if stripe.is_owner() {
            counts.add_as_owner();
        } else {
            counts.by_guests.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The count so far of the counter with this index.
    pub fn sum_of(&self, counter: usize) -> u64 {
        let stripes = self.0.iter().map(|stripe| &stripe[counter]);
        let counts = stripes.flat_map(|counts| [&counts.by_owner, &counts.by_guests]);
        counts.map(|count| count.load(Ordering::Relaxed)).sum()
    }
}

impl Tally {
    /// Adds one.
    #[inline]
    pub fn add(&self) {
        self.add_to(0);
    }

    /// Adds one as the owner or a guest of stripe `index`, which loom's threads cannot be assigned.
    #[cfg(all(test, stormbreak_loom))]
    pub(crate) fn add_as(&self, index: usize, is_owner: bool) {
        self.add_on(ThreadStripe::new(index, is_owner), 0);
    }

    /// The count so far.
    pub fn sum(&self) -> u64 {
        self.sum_of(0)
    }
}
