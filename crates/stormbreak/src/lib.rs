//! Tower layers that let a service retry without causing an outage.
//!
//! A [`Dependency`] holds one configuration for one thing that you call. Its retries are budgeted,
//! jittered, bounded by one deadline, stopped by a breaker, and made only when the request is safe
//! to repeat.
//!
//! ```no_run
//! # #[cfg(feature = "http")]
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use std::time::Duration;
//! use http_body_util::Full;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use stormbreak::Dependency;
//! use tower::ServiceBuilder;
//!
//! let payments = Dependency::builder("payments")
//!     .deadline(Duration::from_secs(2))
//!     .idempotency_keys() // This receiver honors keys, so writes may be retried.
//!     .build()?;
//!
//! let hyper = Client::builder(TokioExecutor::new()).build_http();
//! let client = ServiceBuilder::new().layer(payments.http()).service(hyper);
//!
//! let charge = http::Request::post("http://127.0.0.1:8080/charges");
//! let response = client.send(charge.body(Full::<bytes::Bytes>::from("{}"))?).await?;
//! # Ok(()) }
//! # #[cfg(not(feature = "http"))] fn main() {}
//! ```
//!
//! # The layers
//!
//! Each is also a crate of its own, and works alone around any `Service`. Outermost first:
//!
//! | layer | what it does |
//! |---|---|
//! | [`IdempotencyKeyLayer`] | makes a retried write take effect only once |
//! | [`DeadlineLayer`] | limits the time of the whole call |
//! | [`RetryBudgetLayer`] | keeps retries to a share of all calls |
//! | [`JitterBackoffLayer`] | retries after a random wait, and can hedge a slow attempt |
//! | [`SharedPauseLayer`] | holds back every call after a rate limit |
//! | [`PacingLayer`] | keeps to a quota, and includes that pause |
//! | [`CircuitBreakerLayer`] | stops traffic to a dependency that is down |
//! | [`InFlightLimitLayer`] | keeps an overloaded dependency's queue short |
//!
//! [`Dependency::run`] protects any async function. [`control`] and [`attempts`] are for adding a control
//! of your own and for driving attempts by hand. A queue consumer puts [`RedeliveryLayer`] around its
//! handler.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `http` (default) | `Dependency::http` for hyper's client |
//! | `inbound` (part of `http`) | `http::InboundLayer`, for servers |
//! | `tower` (default) | tower's `Budget` and `MakeBackoff` for [`RetryBudget`] and [`JitterBackoff`] |
//! | `axum` | retries of axum's `Body`, and [`Error`] as a response |
//! | `grpc` | `Dependency::grpc` for tonic |
//! | `reqwest` | `Dependency::http` around reqwest's client |
//! | `reqwest-middleware` | `Dependency::middleware` for a reqwest-middleware client |
//! | `replicas` (part of `http`) | `Replicas`, which picks a replica for each attempt and fails over |
//! | `shed` (part of `http`) | `ShedLayer`, which sheds load in a server |
//! | `metrics` | reports through the `metrics` facade |
//! | `dedupe`, `postgres`, `redis` | the receiver's side of idempotency keys, and its stores |
//! | `fleet` | one budget for many instances, through Redis |
//! | `serde` | `DependencySettings`, for settings from a file |
//! | `fault` | a layer for tests that adds errors, latency and hangs |

pub mod attempts;
mod builder;
mod dependency;
mod patience;
mod preset;
mod protocol;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod run;
#[cfg(feature = "serde")]
mod settings;
mod telemetry;
mod update;

pub use builder::DependencyBuilder;
pub use dependency::Dependency;
#[cfg(feature = "http")]
pub use preset::DownloadFuture;
pub use preset::{DependencyLayer, Protected, ResponseFuture};
pub use protocol::Generic;
pub use run::Run;
#[cfg(feature = "serde")]
pub use settings::DependencySettings;
pub use telemetry::{
    Event, Snapshot, TelemetryBuilder, TelemetryFuture, TelemetryLayer, TelemetryService,
};
pub use update::Update;

pub use stormbreak_backoff::{self as backoff, Hedging, JitterBackoff, JitterBackoffLayer};
pub use stormbreak_breaker::{self as breaker, BreakerState, CircuitBreaker, CircuitBreakerLayer};
pub use stormbreak_budget::{self as budget, RetryBudget, RetryBudgetLayer};
pub use stormbreak_core::{
    Blame, BoxError, BuildError, CallError, Cause, Classifier, Classify, Error, ErrorKind,
    ErrorMode, KeepError, Outcome, Overrides, Priority, Rejection, Replay, ReplicaId, Report,
    Route, Routed, StopReason, Tried, WrapError, context, control,
};
pub use stormbreak_deadline::{self as deadline, DeadlineLayer};
#[cfg(feature = "dedupe")]
pub use stormbreak_dedupe as dedupe;
#[cfg(feature = "fault")]
pub use stormbreak_fault as fault;
#[cfg(feature = "inbound")]
pub use stormbreak_http as http;
pub use stormbreak_idempotency::{self as idempotency, IdempotencyKeyLayer};
pub use stormbreak_limit::{self as limit, InFlightLimit, InFlightLimitLayer};
pub use stormbreak_pause::{self as pause, Pacing, PacingLayer, SharedPause, SharedPauseLayer};
pub use stormbreak_redelivery::{self as redelivery, RedeliveryLayer};
#[cfg(feature = "replicas")]
pub use stormbreak_replicas::{self as replicas, Replicas};
#[cfg(feature = "shed")]
pub use stormbreak_shed::{self as shed, ShedLayer};
