//! When to send a second attempt beside a slow first one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stormbreak_core::internal::{Hedger, nanos};

/// One call in this many may be hedged, which is 5%.
const CALLS_PER_HEDGE: u32 = 20;
/// The most hedges that can be saved up, since slow answers come in bunches.
const MOST_SAVED: u32 = 20;
/// The percentile is worked out again after this many answers, and first after this many.
const SAMPLES_PER_UPDATE: u32 = 50;
/// When the histogram holds this many answers, its counts are halved, so that old answers fade.
const MOST_SAMPLES: u32 = 2000;
/// Each doubling of latency is split into 2³ buckets, so a bucket is at most 12.5% wide.
const SUB_BITS: u32 = 3;
const BUCKETS: usize = 64 << SUB_BITS;

/// Hedging: a call whose first attempt is slow sends a second attempt, and takes the first answer.
///
/// | request | hedged |
/// |---|---|
/// | HTTP GET, HEAD, OPTIONS and TRACE | yes |
/// | anything that you have marked safe, as with `safe_method`, `Overrides::safe`, `safe_if` or `retry_when` | yes |
/// | HTTP PUT and DELETE | no, since a late copy could undo a newer write |
/// | a write with an idempotency key | no, since the receiver would answer that the key is in use |
/// | a call that is made with `Dependency::start_call` | no |
///
/// A call is hedged at most once, and only beside its first attempt. The hedge counts as one of the
/// call's attempts, and is sent as retry number 1, so the hops below neither retry it nor hedge it.
///
/// If one of the two attempts fails because of the server, the call waits for the other. Any other
/// answer ends the call. The attempt that loses is dropped, and counts as neither a success nor a
/// failure. Over HTTP/1.1, dropping it closes its connection.
///
/// # Limits
///
/// - At most 5% of those calls are hedged. Each earns a twentieth of a hedge, and at most 20 hedges can
///   be saved up. If more than 5% of answers are slow, some of them are not hedged.
/// - Each hedge is paid from the retry budget, so hedges and retries together stay within it.
/// - Nothing is hedged while the breaker holds back the call's route, while the limit is engaged, or
///   while a shared pause holds calls back. Hedges are still sent from the start of an overload until
///   the limit engages.
/// - Nothing is hedged in work that is done for a retry, or when retries are turned off.
///
/// Clones share what has been learned about latency, so use one `Hedging` for each dependency.
#[derive(Clone)]
pub struct Hedging(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The nanoseconds after which to hedge, or `u64::MAX` while that is not known.
    delay: AtomicU64,
    /// `None` if the delay is fixed.
    latencies: Option<Latencies>,
    /// Calls that have been counted and not yet spent on a hedge.
    credit: AtomicU32,
}

impl Hedging {
    /// Hedges an attempt that has taken longer than 95% of the last 1,000 to 2,000 successes, rounded
    /// up by at most an eighth. Nothing is hedged until 50 calls have succeeded.
    pub fn at_p95() -> Self {
        let counts = (0..BUCKETS).map(|_| AtomicU32::new(0)).collect();
        Self::new(u64::MAX, Some(Latencies { counts, samples: AtomicU32::new(0) }))
    }

    /// Hedges an attempt that has taken longer than `delay`.
    pub fn after(delay: Duration) -> Self {
        Self::new(nanos(delay), None)
    }

    fn new(delay: u64, latencies: Option<Latencies>) -> Self {
        Self(Arc::new(Shared { delay: delay.into(), latencies, credit: AtomicU32::new(0) }))
    }

    /// The time after which an attempt is hedged now, unless too few calls have been seen to say.
    pub fn delay(&self) -> Option<Duration> {
        self.0.delay().map(Duration::from_nanos)
    }

    /// The delay that was given to [`after`](Self::after), if this was made by it.
    #[doc(hidden)]
    pub fn fixed_delay(&self) -> Option<Duration> {
        self.0.latencies.is_none().then(|| Duration::from_nanos(self.0.delay.load(Relaxed)))
    }

    #[doc(hidden)]
    pub fn hedger(&self) -> &dyn Hedger {
        &*self.0
    }
}

impl fmt::Debug for Hedging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixed_delay() {
            Some(delay) => f.debug_struct("Hedging").field("after", &delay).finish(),
            None => f.debug_struct("Hedging").field("at_p95", &self.delay()).finish(),
        }
    }
}

impl Hedger for Shared {
    fn delay(&self) -> Option<u64> {
        Some(self.delay.load(Relaxed)).filter(|&delay| delay != u64::MAX)
    }

    fn count_call(&self) {
        let earn = |credit| (credit < MOST_SAVED * CALLS_PER_HEDGE).then_some(credit + 1);
        let _ = self.credit.fetch_update(Relaxed, Relaxed, earn);
    }

    fn take_hedge(&self) -> bool {
        let spend = |credit: u32| credit.checked_sub(CALLS_PER_HEDGE);
        self.credit.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    fn record_latency(&self, latency: u64) {
        if let Some(p95) = self.latencies.as_ref().and_then(|it| it.record(latency)) {
            self.delay.store(p95, Relaxed);
        }
    }
}

/// A histogram that threads add to without a lock. An update that races an addition may miss it.
struct Latencies {
    counts: Box<[AtomicU32]>,
    samples: AtomicU32,
}

impl Latencies {
    /// Adds a latency. Now and then, returns the upper edge of the 95th percentile's bucket.
    fn record(&self, latency: u64) -> Option<u64> {
        self.counts[bucket(latency)].fetch_add(1, Relaxed);
        if !self.samples.fetch_add(1, Relaxed).wrapping_add(1).is_multiple_of(SAMPLES_PER_UPDATE) {
            return None;
        }
        let count = |bucket: usize| u64::from(self.counts[bucket].load(Relaxed));
        let total: u64 = (0..BUCKETS).map(count).sum();
        let mut slower = 0;
        let p95 = (0..BUCKETS).rev().find(|&bucket| {
            slower += count(bucket);
            slower * u64::from(CALLS_PER_HEDGE) > total
        });
        if total >= MOST_SAMPLES.into() {
            for count in &self.counts {
                let _ = count.fetch_update(Relaxed, Relaxed, |count| Some(count / 2));
            }
        }
        p95.map(upper_edge)
    }
}

stormbreak_core::opaque_debug!(Latencies);

/// The bucket of a latency: its highest set bit, and the bits that follow it.
fn bucket(latency: u64) -> usize {
    let latency = latency.max(1 << SUB_BITS);
    let shift = latency.ilog2() - SUB_BITS;
    ((shift as usize) << SUB_BITS) + (latency >> shift) as usize - (1 << SUB_BITS)
}

fn upper_edge(bucket: usize) -> u64 {
    let next_leading_bits = (1 << SUB_BITS) + (bucket as u64 & ((1 << SUB_BITS) - 1)) + 1;
    next_leading_bits.saturating_mul(1 << (bucket >> SUB_BITS))
}
