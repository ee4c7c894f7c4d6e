use std::task::Waker;
use std::time::Duration;

use super::end::AttemptEnd;
use super::start::AttemptStart;
use crate::{Rejection, Route};

/// What [`Control::record_headers`] returns in order to hear how a response's body ends.
pub type AfterBody = Box<dyn FnOnce(&AttemptEnd) + Send + Sync>;

/// Something that admits attempts, refuses them or makes them wait. See the [module](super).
///
/// Each permit that [`admit`](Self::admit) gives out comes back exactly once, also when the call is
/// dropped. None of the methods may block.
///
/// An `Arc` or an `Option` of a control is a control. So is a pair, which asks its second control once
/// the first has let the attempt go.
pub trait Control {
    /// What an attempt holds until it ends. For an attempt that waits, it is also the place in line.
    type Permit;

    /// Gives an attempt a permit, or refuses it with [`Rejection::by_control`].
    ///
    /// # Errors
    /// Returns the rejection that the call fails with.
    fn admit(&self, attempt: &AttemptStart) -> Result<Self::Permit, Rejection>;

    /// Says when the attempt that holds `permit` may be sent. By default that is now.
    ///
    /// It is asked straight after [`admit`](Self::admit), and again whenever the call is woken until the
    /// attempt has been sent. That can be after it has answered [`Turn::Now`], if the attempt then had to
    /// wait for another control or for the client. To have it asked again early, wake the `waker` that it
    /// was given last.
    ///
    /// Waiting uses no attempt, no attempt timeout and no retry budget, and is never held against the
    /// dependency. A call that is still waiting at its deadline fails with `DeadlineExceeded`.
    #[inline]
    fn turn(&self, _permit: &mut Self::Permit, _attempt: &AttemptStart, _waker: &Waker) -> Turn {
        Turn::Now
    }

    /// Takes back the permit of an attempt that has ended or that its caller has dropped. By default
    /// this calls [`release`](Self::release).
    #[inline]
    fn record(&self, permit: Self::Permit, _end: &AttemptEnd) {
        self.release(permit);
    }

    /// Takes back the permit of an attempt whose response has good headers, and a body that has yet to
    /// arrive. To hear how the body ends, return a function. By default this calls
    /// [`record`](Self::record), for which the attempt is then a success.
    #[inline]
    fn record_headers(&self, permit: Self::Permit, end: &AttemptEnd) -> Option<AfterBody> {
        self.record(permit, end);
        None
    }

    /// Takes back the permit of an attempt that was not sent after all, or that lost to its hedge. By
    /// default this drops the permit.
    #[inline]
    fn release(&self, _permit: Self::Permit) {}

    /// Whether a failure on `route` should not be retried now, as when a breaker is not closed. The
    /// caller then gets the failure, with [`StopReason::CircuitOpen`](crate::StopReason::CircuitOpen).
    #[inline]
    fn blocks_retries(&self, _route: Route) -> bool {
        false
    }

    /// Whether an attempt on `route` should not be hedged now, because traffic is being held back.
    #[inline]
    fn blocks_hedges(&self, route: Route) -> bool {
        self.blocks_retries(route)
    }
}

/// When an attempt may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It may be sent now.
    Now,
    /// It waits. Ask again after this long, or when the call is woken.
    After(Duration),
    /// It waits. Ask again when the call is woken.
    WhenWoken,
    /// It is refused. Its permit is released.
    Never(Rejection),
}
