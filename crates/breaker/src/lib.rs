//! Stops traffic to a dependency that is down, and lets it back in as the dependency recovers.
//!
//! ```
//! use std::time::Duration;
//! use stormbreak_breaker::{BreakerState, CircuitBreaker, CircuitBreakerLayer};
//! use stormbreak_core::{Classifier, ErrorKind, Outcome};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // The default breaker would wait for a second of failures.
//! let breaker = CircuitBreaker::builder().streak(5, Duration::ZERO).build()?;
//! let classifier = Classifier::new(|result: &Result<(), std::io::Error>| match result {
//!     Ok(()) => Outcome::success(),
//!     Err(_) => Outcome::failure(),
//! });
//! let service = ServiceBuilder::new()
//!     .layer(CircuitBreakerLayer::new(breaker.clone(), classifier))
//!     .service_fn(|()| async { Err(std::io::Error::other("down")) });
//!
//! for _ in 0..5 {
//!     assert_eq!(service.clone().oneshot(()).await.unwrap_err().kind(), ErrorKind::Inner);
//! }
//! assert_eq!(breaker.state(), BreakerState::Open);
//! assert_eq!(service.oneshot(()).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
//! # Ok(()) }
//! ```
//!
//! # When it opens
//!
//! Rejecting a call helps only if the call would have failed anyway. So by default the breaker opens
//! only when the dependency is down, and stays closed while some calls still succeed. It opens when
//! all three of these hold:
//!
//! - Too many calls in a row have failed for chance to explain it. That is 10 calls for a dependency
//!   that is usually healthy, about 60 for one that has lately failed 80% of them, and never more
//!   than 1,000. Calls are ordered by when they were sent, and a request counts once, however often
//!   it is retried or redelivered.
//! - The failures have gone on for at least 1 s.
//! - None of the calls that were sent in that time is still pending, or the failures are timeouts.
//!   Errors tend to come back sooner than successes, so a pending attempt is not taken for a failure.
//!
//! One breaker serves every caller, so only the dependency's own faults count. A timeout, or a caller
//! that hangs up, is a failure only if the attempt had at least half the time that the dependency's
//! own settings allow.
//!
//! # While it is open
//!
//! It holds back only the [routes](stormbreak_core::Route) that have failed three times in a row.
//! Calls on other routes go through, and their successes do not close it. After 64 routes have failed,
//! the further ones of each host are treated as one, along with every route that has what they have in
//! common, such as `/users/*/posts`.
//!
//! The route comes from the retry loop above. With no such layer, all calls have one route.
//!
//! Calls that are held back are rejected at once, except for about one in 25, which is sent as a
//! *probe*. There are at least 2 and at most 10 probes a second, and up to 4 more go to failing routes
//! that would otherwise get none. A request that has failed before is used as a probe only if no other
//! comes within 250 ms. Retries are rejected.
//!
//! A loop waits. When rejections come four times faster than calls ever did, or twice as fast as those
//! calls could have failed, they are causing the calls. From then on, about as many calls as were in
//! flight wait for the breaker, each for up to 90% of its time, or 30 s if it has no deadline. While
//! other routes succeed, a call waits only as long as the failures took.
//!
//! If a probe has been due for 500 ms and no call has come, the outage may have ended unseen. All the
//! calls that come next are let through, until one succeeds or they show that the dependency is
//! still down. After a whole window with no calls, the breaker closes.
//!
//! # How it closes
//!
//! The *ramp* starts when a probe succeeds, or has been pending four times as long as the failures
//! took. It admits an eighth of the calls, then a quarter, then a half, for 100 ms each, and then the
//! breaker is closed. Until a call has succeeded, a run of failures opens it again at once.
//!
//! # Settings
//!
//! Each of the first three rows is off until you set one of its values. The other in the same row
//! then has the default shown. With either of the first two, one failure is enough to hold a route back.
//!
//! | settings | defaults | effect |
//! |---|---|---|
//! | [`failure_ratio`](CircuitBreakerBuilder::failure_ratio), [`min_attempts`](CircuitBreakerBuilder::min_attempts) | 0.5, 100 | also opens when that share of attempts fails |
//! | [`streak`](CircuitBreakerBuilder::streak) | | opens on a fixed number of failures in a row, in place of the rule above |
//! | [`open_for`](CircuitBreakerBuilder::open_for), [`max_open_for`](CircuitBreakerBuilder::max_open_for) | 1 s, 5 s | waits a fixed period before each probe |
//! | [`ramp`](CircuitBreakerBuilder::ramp) | 300 ms | the time from a good probe to full traffic |
//! | [`window`](CircuitBreakerBuilder::window) | 10 s | how long failures are remembered |
//! | [`max_scopes`](CircuitBreakerBuilder::max_scopes) | 1,024 | how many scopes are kept |
//!
//! # Telemetry
//!
//! | `tracing` event | level | fields |
//! |---|---|---|
//! | `breaker opened` | warn | `dependency`, `scope`, `from`, `to`, and the evidence as `reason` |
//! | `breaker changed` | info | `dependency`, `scope`, `from`, `to` |
//! | `attempt rejected` | debug | `dependency`, `scope` |

mod attempt;
mod builder;
mod change;
mod circuit;
mod control;
mod handle;
mod layer;
mod machine;
mod settings;
mod state;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;
#[cfg(all(test, stormbreak_loom))]
mod tests_loom;

pub use builder::CircuitBreakerBuilder;
pub use change::{BreakerChange, OpenReason};
pub use handle::CircuitBreaker;
pub use layer::{CircuitBreakerLayer, CircuitBreakerService, ResponseFuture, Scope, Unscoped};
pub use state::BreakerState;

/// The circuit without a service around it, for the `Dependency` preset. Not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::circuit::Circuit;
    pub use crate::control::BreakerControl;
}
