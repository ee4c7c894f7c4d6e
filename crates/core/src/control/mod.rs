//! Adding a control of your own.
//!
//! A [`Control`] admits or refuses each attempt, and is told how the attempt ended. The breaker, the
//! limit and the shared pause are controls. [`ControlLayer`] turns any control into a layer.
//!
//! Put that layer below a `Dependency`'s layer or below a `JitterBackoffLayer`. Its refusal then ends
//! the call with [`StopReason::Refused`](crate::StopReason::Refused). The refusal is not retried, is
//! not counted as an attempt, costs no budget, and is neutral for the other controls.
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

mod attempt;
mod future;
pub(crate) mod late;
mod layer;

use std::sync::Arc;

use crate::Rejection;
use crate::time::Time;
pub use attempt::{AttemptEnd, AttemptStart};
pub use future::ResponseFuture;
use late::LateOutcome;
pub use layer::{ControlLayer, ControlService};

/// Something that admits or refuses attempts. See the [module](self).
///
/// Each permit that [`admit`](Self::admit) gives out comes back exactly once, through
/// [`record`](Self::record) or [`release`](Self::release), also when the call is dropped. None of the
/// methods may block.
pub trait Control {
    /// What an admitted attempt holds until it ends.
    type Permit;

    /// Admits an attempt, or refuses it with [`Rejection::by_control`].
    ///
    /// # Errors
    /// Returns the rejection that the call fails with.
    fn admit(&self, attempt: &AttemptStart) -> Result<Self::Permit, Rejection>;

    /// Takes back the permit of an attempt that has ended or that its caller has dropped. By default
    /// this calls [`release`](Self::release).
    #[inline]
    fn record(&self, permit: Self::Permit, _end: &AttemptEnd) {
        self.release(permit);
    }

    /// Takes back the permit of an attempt that was not sent after all, or that lost to its hedge. By
    /// default this drops the permit.
    #[inline]
    fn release(&self, _permit: Self::Permit) {}

    /// Whether a permit is still good after its attempt has waited for the client.
    #[doc(hidden)]
    #[inline]
    fn still_admits(&self, _permit: &Self::Permit) -> bool {
        true
    }

    /// Notes that the attempt has to wait for the client to become ready.
    #[doc(hidden)]
    #[inline]
    fn note_waiting(&self, _permit: &mut Self::Permit, _now: Time) {}

    /// Takes back the permit of an attempt whose outcome is not known until its response's body ends.
    /// A control that wants that outcome returns a `LateOutcome`. Any other counts the headers as the end.
    #[doc(hidden)]
    #[inline]
    fn defer(&self, permit: Self::Permit, end: &AttemptEnd) -> Option<LateOutcome> {
        self.record(permit, end);
        None
    }

    /// Whether this is a breaker that is not closed, in which case no failure is retried.
    #[doc(hidden)]
    #[inline]
    fn blocks_retries(&self) -> bool {
        false
    }

    /// Whether the control is holding traffic back, in which case no attempt is hedged.
    #[doc(hidden)]
    #[inline]
    fn blocks_hedges(&self) -> bool {
        self.blocks_retries()
    }
}

/// Implements [`Control`] for a type by passing every method on to the control that it derefs to.
macro_rules! delegate_control {
    ($pointer:ty) => {
        impl<K: Control> Control for $pointer {
            type Permit = K::Permit;

            #[inline]
            fn admit(&self, attempt: &AttemptStart) -> Result<K::Permit, Rejection> {
                K::admit(self, attempt)
            }

            #[inline]
            fn record(&self, permit: K::Permit, end: &AttemptEnd) {
                K::record(self, permit, end);
            }

            #[inline]
            fn release(&self, permit: K::Permit) {
                K::release(self, permit);
            }

            #[inline]
            fn still_admits(&self, permit: &K::Permit) -> bool {
                K::still_admits(self, permit)
            }

            #[inline]
            fn note_waiting(&self, permit: &mut K::Permit, now: Time) {
                K::note_waiting(self, permit, now);
            }

            #[inline]
            fn defer(&self, permit: K::Permit, end: &AttemptEnd) -> Option<LateOutcome> {
                K::defer(self, permit, end)
            }

            #[inline]
            fn blocks_retries(&self) -> bool {
                K::blocks_retries(self)
            }

            #[inline]
            fn blocks_hedges(&self) -> bool {
                K::blocks_hedges(self)
            }
        }
    };
}

delegate_control!(Arc<K>);
delegate_control!(crate::shared::striped::Local<K>);
