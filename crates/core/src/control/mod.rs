//! Adding a control of your own.
//!
//! A [`Control`] admits each attempt, refuses it or makes it wait, and is told how it ended. The
//! breaker, the limit and the shared pause are controls. [`ControlLayer`] turns any control into a layer.
//!
//! Put that layer below a `Dependency`'s layer or below a `JitterBackoffLayer`. Its refusal then ends
//! the call with [`StopReason::Refused`](crate::StopReason::Refused). The refusal is not retried, is
//! not counted as an attempt, costs no budget, and is neutral for the other controls. A refused retry
//! gives the caller the refusal in place of the earlier failure, and a refused hedge leaves the first
//! attempt alone. The error's `control()` is the name that you gave, and `is_unavailable()` is false. As
//! an axum response it is a 503, and as a tonic status it is `RESOURCE_EXHAUSTED`.
//!
//! ```
//! use std::sync::Arc;
//! use std::sync::atomic::{AtomicBool, Ordering};
//! use stormbreak_core::control::{AttemptStart, Control, ControlLayer};
//! use stormbreak_core::{Classifier, Outcome, Rejection};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! /// Refuses every attempt during a maintenance window.
//! struct Maintenance(AtomicBool);
//!
//! impl Control for Maintenance {
//!     type Permit = ();
//!
//!     fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
//!         match self.0.load(Ordering::Relaxed) {
//!             true => Err(Rejection::by_control("maintenance")),
//!             false => Ok(()),
//!         }
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let maintenance = Arc::new(Maintenance(AtomicBool::new(true)));
//! let classifier = Classifier::new(|_: &Result<u32, std::io::Error>| Outcome::success());
//! let service = ServiceBuilder::new()
//!     .layer(ControlLayer::new(classifier, move |_request: &u32| maintenance.clone()))
//!     .service_fn(|n: u32| async move { Ok(n) });
//!
//! let error = service.oneshot(1).await.unwrap_err();
//! assert_eq!(error.to_string(), "refused by maintenance; nothing was sent");
//! # }
//! ```

pub(crate) mod combine;
pub(crate) mod end;
mod future;
pub(crate) mod guard;
mod interface;
pub(crate) mod late;
mod layer;
pub(crate) mod start;

pub use crate::outcome::Health;
pub use crate::quota::Quota;
pub use crate::time::Time;
pub use end::AttemptEnd;
pub use future::ResponseFuture;
pub use interface::{AfterBody, Control, Turn};
pub use layer::{ControlLayer, ControlService};
pub use start::AttemptStart;
