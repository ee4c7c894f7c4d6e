use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A source of random waits. Clones of a seeded one draw from one sequence, so they never repeat
/// each other.
#[derive(Clone, Debug, Default)]
pub struct Jitter(Option<Arc<Mutex<Xoshiro256PlusPlus>>>);

impl Jitter {
    /// The same sequence for the same seed; without one, a different sequence every time.
    pub fn new(seed: Option<u64>) -> Self {
        Self(seed.map(|seed| Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)))))
    }

    /// Uniform over `0..=most`.
    pub fn up_to(&self, most: u64) -> u64 {
        match &self.0 {
            Some(seeded) => {
                seeded.lock().unwrap_or_else(PoisonError::into_inner).random_range(0..=most)
            }
            // `rand`'s thread generator panics at thread exit, when a dropped call can still open a breaker.
            None => Xoshiro256PlusPlus::seed_from_u64(RandomState::new().hash_one(()))
                .random_range(0..=most),
        }
    }
}

/// `base`, doubled `doublings` times, and at most `cap`.
pub fn ceiling(base: u64, doublings: u32, cap: u64) -> u64 {
    base.saturating_mul(2u64.saturating_pow(doublings)).min(cap)
}
