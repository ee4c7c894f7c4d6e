//! Optional values that are cheap to drop and to fill.

use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};

/// An `Option` that costs one comparison to drop when it is `None`. Dropping a plain `Option` of a large
/// type is a function call, and a call has about a dozen of those.
#[derive(Debug)]
pub struct Rare<T>(ManuallyDrop<Option<T>>);

impl<T> Rare<T> {
    /// It has no value.
    #[inline]
    pub fn none() -> Self {
        None.into()
    }

    /// Drops the value, if there is one.
    #[inline]
    pub fn clear(&mut self) {
        #[cold]
        #[inline(never)]
        fn drop_value<T>(value: Option<T>) {
            drop(value);
        }

        if self.0.is_some() {
            drop_value(self.0.take());
        }
    }
}

impl<T> Default for Rare<T> {
    #[inline]
    fn default() -> Self {
        Self::none()
    }
}

impl<T> From<Option<T>> for Rare<T> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for Rare<T> {
    type Target = Option<T>;

    #[inline]
    fn deref(&self) -> &Option<T> {
        &self.0
    }
}

impl<T> DerefMut for Rare<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Option<T> {
        &mut self.0
    }
}

impl<T> Drop for Rare<T> {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}

/// Puts `value` in a slot that is empty. With nothing to drop first, the compiler builds it in place.
#[inline]
pub fn fill<T>(empty: &mut Option<T>, value: T) -> &mut T {
    debug_assert!(empty.is_none());
    mem::forget(empty.replace(value));
    empty.as_mut().expect("it has just been filled")
}
