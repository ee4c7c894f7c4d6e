use std::any::TypeId;
use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;

pub(crate) mod memory;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
pub(crate) mod redis;

/// Keeps one record for each id, until it expires by the store's own clock.
///
/// Records are opaque bytes. A *claim* is a short record with a random owner token in it, so a
/// store checks ownership by comparing bytes. Each operation must be atomic across all instances
/// that share the store, and must treat an expired record as absent. A store must never drop a live record:
/// when it is full, [`claim`](Self::claim) fails.
///
/// The layer sets the timeout, and may drop an operation's future at any point. The lifetimes that
/// it passes are between 3 ms and 10 years.
///
/// A new key takes two operations, and one more for each renewal of its claim. A replay takes one.
pub trait Store: Send + Sync + 'static {
    /// Writes `claim`, to last for `lease`, if `id` has no record. Returns the record that `id`
    /// then has: `claim` itself if it was written.
    fn claim(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        lease: Duration,
    ) -> impl Future<Output = Result<Bytes, StoreError>> + Send;

    /// Writes `record`, to last for `lifetime`, if `id` has `claim`, `record` or no record. Returns
    /// whether it did.
    ///
    /// The layer uses this to store a response, and to renew a lease, in which case `record` equals
    /// `claim`. Accepting `record` lets it repeat a write whose answer was lost. Accepting no record
    /// lets it finish after its lease has expired, if no other request has taken the key.
    fn replace(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
        record: &Bytes,
        lifetime: Duration,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Removes the record of `id` if it is `claim`.
    fn release(
        &self,
        id: &[u8; 32],
        claim: &Bytes,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Like [`claim`](Self::claim), for a store that limits how much one caller may keep in it.
    /// Returns `None`, and writes nothing, if `id` has no record and the caller is over its limit.
    ///
    /// `caller` is a hash that is the same for all of one caller's requests. The layer uses this
    /// method unless [`limit_callers`](crate::DedupeBuilder::limit_callers) is off. By default
    /// there is no limit.
    fn claim_for_caller(
        &self,
        caller: &[u8; 32],
        id: &[u8; 32],
        claim: &Bytes,
        lease: Duration,
    ) -> impl Future<Output = Result<Option<Bytes>, StoreError>> + Send {
        let _ = caller;
        async move { Store::claim(self, id, claim, lease).await.map(Some) }
    }

    /// How many operations the store can work on at once, such as the size of its connection pool.
    ///
    /// The layer sends no more than this. It queues the rest itself, so that it can finish keys that
    /// are already claimed before it claims new ones. By default there is no limit.
    fn max_concurrency(&self) -> usize {
        usize::MAX
    }
}

/// Why a [`Store`] operation failed. It is logged, and never sent to a caller.
#[derive(Debug)]
pub struct StoreError(Box<dyn Error + Send + Sync>);

impl StoreError {
    /// Wraps a client's error or a message.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

type Operation<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// [`Store`] as a trait object, which keeps the store out of the layer's type.
pub(crate) trait ErasedStore: Send + Sync {
    fn claim<'a>(
        &'a self,
        caller: Option<&'a [u8; 32]>,
        id: &'a [u8; 32],
        claim: &'a Bytes,
        lease: Duration,
    ) -> Operation<'a, Option<Bytes>>;
    fn replace<'a>(
        &'a self,
        id: &'a [u8; 32],
        claim: &'a Bytes,
        record: &'a Bytes,
        lifetime: Duration,
    ) -> Operation<'a, bool>;
    fn release<'a>(&'a self, id: &'a [u8; 32], claim: &'a Bytes) -> Operation<'a, ()>;
    fn max_concurrency(&self) -> usize;
    /// Whether each record that the store returns may take memory of its own.
    fn returns_copies(&self) -> bool;
}

impl<S: Store> ErasedStore for S {
    fn claim<'a>(
        &'a self,
        caller: Option<&'a [u8; 32]>,
        id: &'a [u8; 32],
        claim: &'a Bytes,
        lease: Duration,
    ) -> Operation<'a, Option<Bytes>> {
        match caller {
            Some(caller) => Box::pin(self.claim_for_caller(caller, id, claim, lease)),
            None => Box::pin(async move { Store::claim(self, id, claim, lease).await.map(Some) }),
        }
    }

    fn replace<'a>(
        &'a self,
        id: &'a [u8; 32],
        claim: &'a Bytes,
        record: &'a Bytes,
        lifetime: Duration,
    ) -> Operation<'a, bool> {
        Box::pin(Store::replace(self, id, claim, record, lifetime))
    }

    fn release<'a>(&'a self, id: &'a [u8; 32], claim: &'a Bytes) -> Operation<'a, ()> {
        Box::pin(Store::release(self, id, claim))
    }

    fn max_concurrency(&self) -> usize {
        Store::max_concurrency(self)
    }

    fn returns_copies(&self) -> bool {
        TypeId::of::<S>() != TypeId::of::<memory::MemoryStore>()
    }
}
