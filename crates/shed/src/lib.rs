//! Keeps an overloaded server useful by refusing its least important requests early.
//!
//! ```
//! use std::convert::Infallible;
//! use stormbreak_shed::ShedLayer;
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let shed = ShedLayer::new();
//! let server = ServiceBuilder::new().layer(shed.clone()).service_fn(|_request| async {
//!     Ok::<_, Infallible>(http::Response::new(String::from("hello")))
//! });
//!
//! assert_eq!(server.oneshot(http::Request::new(())).await.unwrap().status(), 200);
//! assert_eq!((shed.snapshot().admitted(), shed.snapshot().limit()), (1, None));
//! # }
//! ```
//!
//! The layer goes on an axum, hyper or tonic server. Put it inside `InboundLayer`, so that it knows
//! each request's deadline, and outside `DedupeLayer`, so that a shed request claims no key.
//!
//! # How it works
//!
//! 1. There is no limit until a route's latency is well above its usual value and still rising, and
//!    either the queue has become long or requests are failing. Time spent waiting for a CPU counts as
//!    latency.
//! 2. The layer then limits how many requests run at once on the affected routes. If that lowers
//!    throughput and not latency, there was no queue, and the limit is lifted.
//! 3. Requests over the limit wait in a queue, so a burst is delayed but not refused.
//! 4. Once the queue is longer than callers can wait, the layer sheds. It keeps only a short queue,
//!    and refuses lower priorities first, then retries, then higher cohorts. It also lowers the limit
//!    for as long as that lowers latency.
//!
//! A shed request gets 503 with `retry-after`, or UNAVAILABLE with a pushback over gRPC. Its handler
//! never runs. The layer adds no error of its own and starts no task.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`name`](ShedBuilder::name) | `default` |
//! | [`max_queue`](ShedBuilder::max_queue) | 10,000 requests |
//! | [`max_wait`](ShedBuilder::max_wait) | 10 s |
//! | [`priority`](ShedBuilder::priority) | `normal`, or `low` if the caller says so |
//! | [`trust_callers`](ShedBuilder::trust_callers) | off |
//!
//! # Telemetry
//!
//! With the `metrics` feature, each series has a `server` label that holds the layer's name.
//! [`ShedLayer::snapshot`] has the same figures without the feature.
//!
//! | metric | meaning |
//! |---|---|
//! | `stormbreak_shed_admitted_total` | requests passed to the handler |
//! | `stormbreak_shed_rejections_total` | requests shed, by `priority` and [`reason`](ShedReason) |
//! | `stormbreak_shed_limit` | the current limit, or 0 if there is none |
//! | `stormbreak_shed_queued` | requests waiting in the queue |
//!
//! | `tracing` event | level | fields |
//! |---|---|---|
//! | `concurrency limited` | info | `server`, `limit` |
//! | `concurrency limit lifted` | info | `server` |
//! | `shedding started` | warn | `server` |
//! | `shedding stopped` | info | `server` |
//! | `request shed` | debug | `server`, `priority`, `reason` |
//!
//! [`ShedBuilder::on_event`] passes the same events to your own code.

mod backlog;
mod detector;
mod event;
mod future;
mod handle;
mod layer;
mod limit;
mod limiting;
mod long_queue;
mod machine;
mod measurement;
mod message;
#[cfg(feature = "metrics")]
mod metrics;
mod queue;
mod route_key;
mod routes;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod trial;

pub use event::{ShedEvent, ShedReason};
pub use future::ResponseFuture;
pub use layer::{ShedLayer, ShedService};
pub use settings::ShedBuilder;
pub use snapshot::ShedSnapshot;

// Spans of time are `u64` nanoseconds throughout.
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;
