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
//!   that is usually healthy, about 40 for one that has lately failed 80% of them, and never more
//!   than 1,000. A request counts once, however often it is retried or redelivered.
//! - The failed attempts were sent over at least 1 s, and did not all come back as errors at once.
//! - At least 95% of the calls that were sent in that time have failed, or the failures are timeouts.
//!   Errors tend to come back sooner than successes, so a pending attempt is not taken for a failure.
//!
//! One breaker serves every caller, so only the dependency's own faults count. A timeout, or a caller
//! that hangs up, is a failure only if the attempt had at least half the time that the dependency's
//! own settings allow.
//!
//! # While it is open
//!
//! Calls are rejected at once, except for about one in 25, which is sent as a *probe*. There are at
//! least 2 and at most 10 probes a second, on average. A request that has failed before is used as a
//! probe only if no other comes within 250 ms. Retries are rejected until the breaker is closed.
//!
//! If a probe has been due for 500 ms and no call has come, the outage may have ended unseen. All the
//! calls that come next are let through, until one succeeds or they show that the dependency is
//! still down. After a whole window with no calls, the breaker closes.
//!
//! # How it closes
//!
//! A successful probe starts the *ramp*, which admits an eighth of the calls, then a quarter, then a
//! half, and then closes the breaker. Each step lasts until one of its calls has succeeded, and at
//! least 100 ms. Twenty calls a second are always admitted, and a pause of 100 ms in the calls ends
//! the ramp.
//!
//! # Settings
//!
//! Each of the first four rows is off until you set one of its values. The others in the same row
//! then have the defaults shown.
//!
//! | settings | defaults | effect |
//! |---|---|---|
//! | [`failure_ratio`](CircuitBreakerBuilder::failure_ratio), [`min_attempts`](CircuitBreakerBuilder::min_attempts) | 0.5, 100 | also opens when that share of attempts fails |
//! | [`streak`](CircuitBreakerBuilder::streak) | | opens on a fixed number of failures in a row, in place of the rule above |
//! | [`open_for`](CircuitBreakerBuilder::open_for), [`max_open_for`](CircuitBreakerBuilder::max_open_for), [`probes`](CircuitBreakerBuilder::probes), [`probe_lease`](CircuitBreakerBuilder::probe_lease) | 1 s, 5 s, 3, 2 s | stays open for fixed periods, in place of steady probes |
//! | [`ramp`](CircuitBreakerBuilder::ramp) | | takes a fixed time from a successful probe to full traffic |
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
