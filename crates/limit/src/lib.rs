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
//! The **adaptive limit** needs no number. It rejects nothing until attempts are timing out in a queue,
//! or are certain to. It judges latency against the time that attempts are allowed, so put it below a
//! `DeadlineLayer`.
//!
//! Once a route's latency has doubled, is still under 75% of the allowed time, and the attempts in flight
//! need all of that time, it *delays*
//! the attempts that would be late. They are sent if the queue shortens, as when capacity is added, and
//! rejected if the limit engages. Any of these *engages* it:
//!
//! - Every attempt has timed out for a second, and the last success before that took over 90% of the
//!   allowed time, or a queue was found shortly before. That is a queue, and not a hang.
//! - A route's latency has doubled and passed 40% of the allowed time, and the attempts that are in flight
//!   or delayed would need 1.5 times the allowed time at the best recent pace.
//! - Attempts are still being delayed after the whole allowed time.
//!
//! It then holds back the [routes](stormbreak_core::Route) that were found in the queue. Each success
//! moves the limit toward the number of attempts in flight at which latency would be a quarter of the
//! allowed time or, once that cut has worked, 60% of it. While every attempt times out, an eighth of the
//! limit is used. The workers of a loop wait instead of being rejected, as they do for the breaker.
//!
//! It lets go when nothing has been rejected and latency has been low for twice the allowed time. It
//! also lets go when a cut to a fifth has not brought latency down, and then ignores the same evidence
//! for 30 times the allowed time: the queue is someone else's, or there is none. A cut that has worked
//! before gets six times as long.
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
