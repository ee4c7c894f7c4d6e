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
//!    once. If that does not make them quick, there was no queue, and the limit is lifted. Otherwise it
//!    keeps each raise that gains answers and, while the queue is kept short, each cut that costs none.
//!    Until a raise has found the queue, it leaves room for as many as are seen to be overtaken.
//!    While nothing at all is answered, it lets in only a few. Waiting for a CPU counts as latency.
//! 2. **A request is refused only if it would be late, or a more important one needs its place.** It
//!    waits for as long as its deadline allows, so a batch is delayed but not refused. Once many
//!    requests are being lost anyway, the queue is kept short. Lower priorities are refused first, then
//!    [callers that are over their share](ShedBuilder::fair_by), then retries, then higher cohorts.
//! 3. **A route is limited only on its own evidence.** One that has not slowed down never waits, and
//!    nor does one on which quick requests pass the slow ones. Routes that are delayed alike share a
//!    limit and a queue, and one whose delay comes to differ is let go. If it has a backlog, it first gets
//!    a rising limit of its own. Two limits that become slow together merge. There are up to 16 limits.
//!
//! A queue is tested once it takes half a second or a quarter of the deadline, and four times the usual
//! latency, if most requests are waiting their turn. A test that would hold requests for over a second also
//! needs a deadline that is near, or more answers than usual. A queue that grows past the deadline untested
//! is limited once nearly all requests have been lost for one deadline, and any other outage after three to
//! twelve. The server counts as overloaded while over a tenth of the limited requests are lost.
//!
//! The queue is kept short when a third are lost, and the overload has lasted for 1.5 s. With a deadline
//! over 2 s it must last longer, up to 16 deadlines. A request that is not critical then waits 125 ms,
//! or for eight answers if that is longer. That stops if refusals only make callers send more. The limit
//! is lifted after two seconds in which nothing has had to wait for long.
//!
//! A route is a method and a path without its ids. Up to 1,024 are tracked, each from its second
//! request. Any others are grouped by their first segment.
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
mod gate;
mod handle;
mod layer;
mod limit;
mod losses;
mod machine;
mod message;
#[cfg(feature = "metrics")]
mod metrics;
mod order;
mod places;
mod queue;
mod routes;
mod sample;
mod search;
mod settings;
mod shortfall;
mod snapshot;
#[cfg(test)]
mod tests;
mod usual;
mod width;

pub use event::{ShedEvent, ShedReason};
pub use future::ResponseFuture;
pub use layer::{ShedLayer, ShedService};
pub use settings::ShedBuilder;
pub use snapshot::ShedSnapshot;

use stormbreak_core::evidence::{MILLISECOND, SECOND};

// Spans of time are nanoseconds throughout.

/// The fewest requests that a change is concluded from. Fewer would act sooner, and more often by chance.
const ENOUGH: u32 = 16;
/// The fewest that make a line, and that a moving average covers.
const FEW: u32 = ENOUGH / 2;
/// Latencies, or lengths of a line, that differ by less than this factor are alike.
const SLOW: f64 = 1.5;
/// A change of pace, or of latency under a limit, must be by this factor to count.
const CLEARLY: f64 = 1.3;
/// The share that makes most of some requests.
const MOST: f64 = 0.6;
/// A queue that takes this long is worth testing, however patient its callers are.
const LONG: f64 = (SECOND / 2) as f64;

/// Moves a moving average toward a new value.
fn smooth(average: f64, value: f64) -> f64 {
    average + (value - average) / f64::from(FEW)
}
