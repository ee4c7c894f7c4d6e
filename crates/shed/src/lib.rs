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
//! assert_eq!(server.oneshot(http::Request::new(String::new())).await.unwrap().status(), 200);
//! assert_eq!((shed.snapshot().admitted(), shed.snapshot().limit()), (1, None));
//! # }
//! ```
//!
//! The layer goes on an axum, hyper or tonic server. Put it inside `InboundLayer`, so that it knows
//! each request's deadline, and outside `DedupeLayer`, so that a shed request claims no key.
//!
//! # How it works
//!
//! 1. **A limit must pay for itself.** When requests seem to be queueing, the layer lets fewer run at
//!    once. If that costs answers, there was no queue, and the limit is lifted. Otherwise, while the
//!    server is overloaded, it keeps each cut that costs no answers and each raise that gains some.
//!    While nothing at all is answered, it lets in only probes. Waiting for a CPU counts as latency.
//! 2. **A request is refused only if it would be late, or a more important one needs its place.** It
//!    waits for as long as its deadline allows, so a batch is delayed but not refused. Once requests
//!    are being lost anyway, the queue is kept short. Lower priorities are refused first, then
//!    [callers that are over their share](ShedBuilder::fair_by), then retries, then higher cohorts.
//! 3. **A route is limited only on its own evidence.** One that has not slowed down never waits, and
//!    nor does one on which quick requests pass the slow ones.
//!
//! The server counts as overloaded while over a tenth of the limited requests are lost. A request
//! that is not critical then waits 125 ms, or for eight answers if that is longer. The limit is lifted
//! after two seconds in which nothing has had to wait for long.
//!
//! A route is a method and a path without its ids. Up to 1,024 are tracked. Any more are grouped by
//! their first segment, and so are new routes while 64 others have been requested only once.
//!
//! A shed request gets 503 with `retry-after`, or UNAVAILABLE with a pushback over gRPC. Its handler
//! never runs. The layer adds no error of its own and starts no task. Each request takes a short lock
//! at its start and its end, and is in flight until its response's headers are ready.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`name`](ShedBuilder::name) | `default` |
//! | [`max_queue`](ShedBuilder::max_queue) | 10,000 requests |
//! | [`max_wait`](ShedBuilder::max_wait) | the request's deadline |
//! | [`max_drain`](ShedBuilder::max_drain) | 1 MiB |
//! | [`fair_by`](ShedBuilder::fair_by) | all callers are one |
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

mod control;
mod detector;
mod drain;
mod event;
mod future;
mod handle;
mod layer;
mod limit;
mod losses;
mod machine;
mod message;
#[cfg(feature = "metrics")]
mod metrics;
mod order;
mod queue;
mod reading;
mod routes;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;

pub use event::{ShedEvent, ShedReason};
pub use future::ResponseFuture;
pub use layer::{ShedLayer, ShedService};
pub use settings::ShedBuilder;
pub use snapshot::ShedSnapshot;

// Spans of time are `u64` nanoseconds throughout.
const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;

/// The fewest requests that a change is concluded from. Fewer would act sooner, and more often by chance.
const ENOUGH: u32 = 16;
/// The fewest that make a line, and that a moving average covers.
const FEW: u32 = ENOUGH / 2;
/// Latencies that differ by less than this factor are alike.
const SLOW: f64 = 1.5;
/// A queue that takes this long is worth testing, however patient its callers are.
const LONG: f64 = (600 * MILLISECOND) as f64;

/// Moves a moving average toward a new value.
fn smooth(average: f64, value: f64) -> f64 {
    average + (value - average) / f64::from(FEW)
}
