//! Limits the attempts in flight to a dependency, so that its queue stays short enough for answers to
//! arrive before their deadlines.
//!
//! ```
//! use stormbreak_core::{Classifier, ErrorKind, Outcome};
//! use stormbreak_limit::{InFlightLimit, InFlightLimitLayer};
//! use tower::{Service, ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limit = InFlightLimit::builder().max_in_flight(1).build()?;
//! let classifier = Classifier::new(|_: &Result<u32, std::io::Error>| Outcome::success());
//! let mut service = ServiceBuilder::new()
//!     .layer(InFlightLimitLayer::new(limit.clone(), classifier))
//!     .service_fn(|n: u32| async move { Ok(n) });
//!
//! let first = service.ready().await?.call(1);
//! let second = service.ready().await?.call(2);
//! assert_eq!(second.await.unwrap_err().kind(), ErrorKind::OverLimit);
//! assert_eq!(first.await?, 1);
//! assert_eq!(limit.snapshot().rejections(), 1);
//! # Ok(()) }
//! ```
//!
//! There are two limits, and an attempt must pass both. One that does not is rejected at once, with
//! `ErrorKind::OverLimit`.
//!
//! The **adaptive limit** needs no number. It rejects nothing until there is evidence that attempts
//! are about to time out in a queue: latency has grown in step with the attempts in flight, or every
//! attempt times out. It is then *engaged*, and admits about as many attempts as the dependency can
//! serve, retries last. It lets go when the overload ends, or when limiting does not lower latency.
//! It judges latency against the attempts' deadline, so put it below a `DeadlineLayer`.
//!
//! The **fixed limit**, [`max_in_flight`](InFlightLimitBuilder::max_in_flight), always applies.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`adaptive`](InFlightLimitBuilder::adaptive) | on |
//! | [`max_in_flight`](InFlightLimitBuilder::max_in_flight) | none |
//! | [`max_scopes`](InFlightLimitBuilder::max_scopes) | 1,024 |
//!
//! # Telemetry
//!
//! | `tracing` event | level | fields |
//! |---|---|---|
//! | `limit engaged` | warn | `dependency`, `scope`, `reason`, `limit`, `in_flight`, `latency_ms`, `time_limit_ms`, `throughput` |
//! | `limit released` | info | `dependency`, `scope`, `reason` |
//! | `attempt over the limit` | debug | `dependency`, `scope` |

mod change;
mod gate;
mod handle;
mod layer;
mod machine;
mod settings;
mod shared;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;
#[cfg(all(test, stormbreak_loom))]
mod tests_loom;

pub use change::{LimitChange, LimitReason};
pub use handle::{InFlightLimit, LimitSnapshot};
pub use layer::{InFlightLimitLayer, InFlightLimitService, ResponseFuture};
pub use settings::InFlightLimitBuilder;

/// The limit without a service around it, for the `Dependency` preset. Not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::gate::{Gate, Permit};
}
