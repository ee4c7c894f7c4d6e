//! What the breaker and the limit both need to know before they refuse an attempt.
//!
//! The types here read no clock. The two controls keep their own copies,
//! because either can be used without the other.

mod loops;
mod peak;
mod routes;
mod run;
mod traffic;

pub use loops::{Waiter, WaitingRoom};
pub use peak::Peak;
pub use routes::RouteTable;
pub use run::{Failures, Run};
pub use traffic::{Totals, Traffic};

/// A millisecond, in nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// A second, in nanoseconds.
pub const SECOND: u64 = 1000 * MILLISECOND;
