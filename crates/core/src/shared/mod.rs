//! State that many cores use at once without contending for a cache line.
//!
//! A value is split into *stripes*, and each thread writes to its own stripe.

pub(crate) mod line;
pub(crate) mod listeners;
#[cfg(feature = "scopes")]
pub(crate) mod scopes;
mod stripe;
pub(crate) mod striped;
pub mod sync;
pub(crate) mod tally;
