use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// An `Option<Box<T>>` for something that most calls do not have.
///
/// Dropping an empty one is a single test. With a plain `Option<Box<T>>` it is a function call, because
/// the code that drops `T` is too large to inline, and a call's future has several such fields.
#[derive(Debug)]
pub struct Rare<T>(ManuallyDrop<Option<Box<T>>>);

impl<T> Rare<T> {
    /// Holds nothing.
    pub const NONE: Self = Self(ManuallyDrop::new(None));
}

impl<T> From<Option<Box<T>>> for Rare<T> {
    #[inline]
    fn from(value: Option<Box<T>>) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for Rare<T> {
    type Target = Option<Box<T>>;

    #[inline]
    fn deref(&self) -> &Option<Box<T>> {
        &self.0
    }
}

impl<T> DerefMut for Rare<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Option<Box<T>> {
        &mut self.0
    }
}

impl<T> Drop for Rare<T> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn drop_out_of_line<V>(_value: V) {}

        if let Some(value) = self.0.take() {
            drop_out_of_line(value);
        }
    }
}
