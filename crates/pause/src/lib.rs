//! Staying within a dependency's rate limit.
//!
//! [`Pacing`] spaces attempts so that they keep to a quota, which it is told or learns. It includes a
//! [`SharedPause`], which can also be used alone: when a dependency reports a rate limit and says how
//! long it lasts, every call to that dependency is held back for that long.
//!
//! Without the pause, each call has to be told about the limit by a 429 of its own, and many APIs lock out a
//! client that keeps sending. Use it when one limit covers everything that you send. If each tenant
//! or route has its own limit, give each a [scope](SharedPauseLayer::scoped).
//!
//! ```
//! use std::time::Duration;
//! use stormbreak_core::{Classifier, ErrorKind, Outcome};
//! use stormbreak_pause::{SharedPause, SharedPauseLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let classifier = Classifier::new(|result: &Result<u16, std::io::Error>| match result {
//!     Ok(429) => Outcome::throttled().retry_after(Duration::from_secs(5)),
//!     _ => Outcome::success(),
//! });
//! let pause = SharedPause::default();
//! let service = ServiceBuilder::new()
//!     .layer(SharedPauseLayer::new(pause.clone(), classifier))
//!     .service_fn(|_request: ()| async { Ok(429) });
//!
//! assert_eq!(service.clone().oneshot(()).await.unwrap(), 429);
//! assert_eq!(pause.remaining(), Some(Duration::from_secs(5)));
//! assert_eq!(service.oneshot(()).await.unwrap_err().kind(), ErrorKind::Paused);
//! # }
//! ```
//!
//! # What starts a pause
//!
//! An attempt that ends with [`Outcome::throttled`] and a [`retry_after`] hint starts a pause, or makes
//! the present one longer. For HTTP that is a 429 or a 403 with a hint, and for gRPC it is
//! `RESOURCE_EXHAUSTED` with a pushback. A 503 starts none, even with a hint, because an overloaded server
//! still serves other calls. Nor does a 409, which is about one request.
//!
//! # What a call does during a pause
//!
//! Under a `Dependency` or a `JitterBackoffLayer`, a call waits if the pause ends before its deadline.
//! Waiting uses no attempt and no retry budget. Any other call fails at once with
//! [`ErrorKind::Paused`], and the error's `retry_after` is the time that the pause has left.
//!
//! When the pause ends, the waiting calls are sent as they arrived, in the same order and 1.1 times as
//! fast, and at most a second apart. New calls join that line until it is empty. A call that would spend
//! over three quarters of its time there is not queued: during the pause it fails, and afterwards it is
//! sent at once. Patient calls are not spaced out in this way.
//!
//! # Defaults
//!
//! | setting | default | meaning |
//! |---|---|---|
//! | [`max_pause`](SharedPauseBuilder::max_pause) | 60 s | the longest pause that one hint can cause |
//! | [`max_waiting`](SharedPauseBuilder::max_waiting) | 10,000 | how many calls may wait |
//! | [`max_scopes`](SharedPauseBuilder::max_scopes) | 1,024 | how many scopes are kept |
//!
//! # Telemetry
//!
//! The start of each pause is logged at the `INFO` level, with its length.
//!
//! [`Outcome::throttled`]: stormbreak_core::Outcome::throttled
//! [`retry_after`]: stormbreak_core::Outcome::retry_after
//! [`ErrorKind::Paused`]: stormbreak_core::ErrorKind::Paused

mod builder;
mod control;
mod handle;
mod layer;
mod machine;
mod pacing;

pub use builder::SharedPauseBuilder;
pub use handle::SharedPause;
pub use layer::{
    PacingLayer, PacingService, ResponseFuture, Scope, SharedPauseLayer, SharedPauseService,
    Unscoped,
};
pub use pacing::{Pacing, PacingBuilder};

/// The items that the `stormbreak` crate needs. This is not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::control::PauseControl;
}
