//! What stormbreak's layers share: outcomes and classifiers, errors, the call [`context`], and the
//! interface of a [`control`].
//!
//! Most programs depend on `stormbreak`, which re-exports all of this.

mod attempt;
mod budget;
mod call_error;
mod cause;
mod classify;
mod contain_panic;
pub mod context;
pub mod control;
#[cfg(any(feature = "axum", feature = "grpc"))]
mod convert;
mod cooperate;
mod decision;
mod dependency_name;
mod engine;
mod error;
mod error_mode;
mod estimate;
#[doc(hidden)]
pub mod evidence;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "jitter")]
mod jitter;
mod macros;
#[cfg(feature = "metrics")]
mod metrics;
mod outcome;
mod overrides;
mod priority;
mod priority_headers;
mod quota;
mod rare;
mod rejection;
mod replica;
mod report;
mod route;
mod shared;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;
#[cfg(all(test, stormbreak_loom))]
mod tests_loom;
mod time;

pub use call_error::CallError;
pub use cause::Cause;
pub use classify::{Classifier, Classify, Replay, Routed};
pub use error::{BoxError, BuildError, Error, ErrorKind};
pub use error_mode::{ErrorMode, KeepError, WrapError};
pub use outcome::{Blame, Outcome};
pub use overrides::Overrides;
pub use priority::Priority;
pub use rejection::Rejection;
pub use replica::{ReplicaId, Tried};
pub use report::{Report, StopReason};
pub use route::Route;
