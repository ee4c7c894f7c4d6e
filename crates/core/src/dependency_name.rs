use std::fmt;

use crate::shared::striped::{Local, Striped};

/// The name of a `Dependency`, as its errors carry it. Each thread has its own reference count, so
/// that cores which are all being rejected do not slow each other down.
#[derive(Clone, Debug)]
pub struct DependencyName(Striped<Box<str>>);

impl DependencyName {
    /// Copies `name`.
    pub fn new(name: &str) -> Self {
        Self(Striped::new(Box::<str>::from(name)))
    }

    #[inline]
    pub(crate) fn share(&self) -> NameShare {
        NameShare(self.0.local())
    }
}

/// One error's share of a [`DependencyName`].
pub(crate) struct NameShare(Local<Box<str>>);

impl std::ops::Deref for NameShare {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for NameShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        str::fmt(self, f)
    }
}
