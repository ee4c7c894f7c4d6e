//! A shared pointer whose reference count is striped.

use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::stripe::{ThreadStripe, stripe_count};

/// An `Arc<T>` with a reference count for each thread, so that a future can own a share of it
/// without every core writing to one counter.
#[derive(Debug)]
pub struct Striped<T>(Arc<Shares<T>>);

#[derive(Debug)]
struct Shares<T> {
    value: Arc<T>,
    locals: Box<[Local<T>]>,
}

/// One thread's share of a [`Striped`]. It may move to any other thread.
#[derive(Debug)]
pub struct Local<T>(Arc<CachePadded<Arc<T>>>);

impl<T> Striped<T> {
    /// Shares `value`.
    pub fn new(value: impl Into<Arc<T>>) -> Self {
        let value = value.into();
        let locals =
            (0..stripe_count()).map(|_| Local(Arc::new(CachePadded::new(value.clone())))).collect();
        Self(Arc::new(Shares { value, locals }))
    }

    /// A share for a call made on this thread.
    #[inline]
    pub fn local(&self) -> Local<T> {
        let owned = self.0.locals.get(ThreadStripe::owned_index());
        owned.unwrap_or_else(|| self.local_without_stripe()).clone()
    }

    #[cold]
    fn local_without_stripe(&self) -> &Local<T> {
        &self.0.locals[ThreadStripe::current().index()]
    }

    /// Whether any other clone or share of it exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
            || self.0.locals.iter().any(|local| Arc::strong_count(&local.0) > 1)
    }

    /// The value's own `Arc`.
    pub fn arc(&self) -> &Arc<T> {
        &self.0.value
    }
}

impl<T> Clone for Striped<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Local<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Striped<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
