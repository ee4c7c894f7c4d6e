//! Retries a call with full jitter, when the outcome is worth retrying and the request is safe to
//! repeat. Put a `RetryBudgetLayer` in the same stack to bound retries across calls.
//!
//! ```
//! use std::io::{Error, ErrorKind};
//! use stormbreak_backoff::{JitterBackoff, JitterBackoffLayer};
//! use stormbreak_core::{Classifier, Outcome, StopReason, context};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let classifier = Classifier::new(|result: &Result<u64, Error>| match result {
//!     Ok(_) => Outcome::success(),
//!     Err(_) => Outcome::transient(),
//! });
//! let backoff = JitterBackoff::builder().attempts(4).build()?;
//! let service = ServiceBuilder::new()
//!     .layer(JitterBackoffLayer::new(backoff, classifier.always_safe()))
//!     .service_fn(|_query: &str| async { Err(Error::from(ErrorKind::ConnectionReset)) });
//!
//! let (result, report) = context::reported(service.oneshot("SELECT 1")).await;
//! assert_eq!(result.unwrap_err().kind(), ErrorKind::ConnectionReset);
//! assert_eq!(report.map(|r| (r.attempts(), r.stop())), Some((4, StopReason::OutOfAttempts)));
//! # Ok(()) }
//! ```
//!
//! The wait before retry `n` (from 0) is the server's hint, if it gave one, plus a uniform draw from
//! `[0, min(cap, base × 2ⁿ)]`. That range shrinks to half the time left before the deadline. When the
//! loop stops, the caller gets the last real response or error. If a control refuses a retry, that
//! is the control's rejection.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`attempts`](JitterBackoffBuilder::attempts) | 3, the first included |
//! | [`base`](JitterBackoffBuilder::base) | 250 ms |
//! | [`cap`](JitterBackoffBuilder::cap) | 20 s |
//! | [`max_hint`](JitterBackoffBuilder::max_hint) | 60 s |
//! | [`rate_limit_wait`](JitterBackoffBuilder::rate_limit_wait) | four times `base` |
//! | [`retry_refused_writes`](JitterBackoffBuilder::retry_refused_writes) | off |
//! | [`hedging`](JitterBackoffLayer::hedging) | off |
//!
//! # Telemetry
//!
//! A `cause` is the `Display` of a [`Cause`](stormbreak_core::Cause).
//!
//! | `tracing` event | level | fields |
//! |---|---|---|
//! | `retrying` | debug | `dependency`, `retry`, `wait`, `cause` |
//! | `hedging` | debug | `dependency`, `after` |
//! | `retry refused` | debug | `dependency`, `attempts`, `reason`, `cause` |
//!
//! Each call has a span named `call`, and each attempt a child span named `attempt`, at the debug level
//! and with the target `stormbreak`. They are not made unless a subscriber wants them.
//! tracing-opentelemetry exports an attempt as a client span.
//!
//! | span | attribute | value |
//! |---|---|---|
//! | call | `dependency` | the name, which is also the exported span's name |
//! | call | `stormbreak.attempts`, `stormbreak.stop_reason` | the call's report |
//! | both | `error.type` | the cause, if it failed or had an error status |
//! | attempt | `stormbreak.attempt` | 1 for the first send, 2 for the next, and so on |
//! | attempt | `stormbreak.replica` | the replica that a set has picked for it |
//! | attempt | `server.address`, `server.port` | from the request's URI. A tonic client has them only if it is made with `with_origin` |
//! | HTTP attempt | `http.request.method`, `http.response.status_code` | a method that is not a standard one is `_OTHER`, and is given in `http.request.method_original` |
//! | HTTP attempt | `http.request.resend_count` | 1 for the first resend; absent on the first send |
//! | gRPC attempt | `rpc.system.name`, `rpc.method` | `grpc`, and `package.Service/Method` |
//! | gRPC attempt | `rpc.response.status_code` | the status, from the headers or the trailers; `CANCELLED` if the caller leaves before it |
//!
//! An HTTP call's spans end at the response's headers, and a gRPC call's at its status. `url.full` is
//! left out, because some APIs put a credential in the path as well as in the query.

mod driver;
mod future;
mod hedging;
mod layer;
mod settings;
mod stack;
#[cfg(test)]
mod tests;
#[cfg(feature = "tower")]
mod tower_backoff;

pub use future::ResponseFuture;
pub use hedging::Hedging;
pub use layer::{JitterBackoffLayer, JitterBackoffService};
pub use settings::{JitterBackoff, JitterBackoffBuilder};
#[cfg(feature = "tower")]
pub use tower_backoff::BackoffSequence;

/// The driver, for the `Dependency` preset. This is not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::driver::{CallSpans, Driver, Messages, Placement, log_decision};
}
