//! Controls that are made of other controls.

use std::sync::Arc;
use std::task::Waker;

use super::end::AttemptEnd;
use super::interface::{AfterBody, Control, Turn};
use super::start::AttemptStart;
use crate::rare::fill;
use crate::shared::striped::{Local, Striped};
use crate::{Rejection, Route};

/// Admits everything.
impl Control for () {
    type Permit = ();

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
        Ok(())
    }
}

/// `None` admits everything.
impl<K: Control> Control for Option<K> {
    type Permit = Option<K::Permit>;

    #[inline]
    fn admit(&self, attempt: &AttemptStart) -> Result<Self::Permit, Rejection> {
        self.as_ref().map(|control| control.admit(attempt)).transpose()
    }

    #[inline]
    fn turn(&self, permit: &mut Self::Permit, attempt: &AttemptStart, waker: &Waker) -> Turn {
        let held = self.as_ref().zip(permit.as_mut());
        held.map_or(Turn::Now, |(control, permit)| control.turn(permit, attempt, waker))
    }

    #[inline]
    fn record(&self, permit: Self::Permit, end: &AttemptEnd) {
        if let (Some(control), Some(permit)) = (self, permit) {
            control.record(permit, end);
        }
    }

    #[inline]
    fn record_headers(&self, permit: Self::Permit, end: &AttemptEnd) -> Option<AfterBody> {
        self.as_ref()?.record_headers(permit?, end)
    }

    #[inline]
    fn release(&self, permit: Self::Permit) {
        if let (Some(control), Some(permit)) = (self, permit) {
            control.release(permit);
        }
    }

    #[inline]
    fn blocks_retries(&self, route: Route) -> bool {
        self.as_ref().is_some_and(|control| control.blocks_retries(route))
    }

    #[inline]
    fn blocks_hedges(&self, route: Route) -> bool {
        self.as_ref().is_some_and(|control| control.blocks_hedges(route))
    }
}

/// An attempt that waits for the first control holds no permit of the second.
impl<A: Control, B: Control> Control for (A, B) {
    type Permit = (A::Permit, Option<B::Permit>);

    #[inline]
    fn admit(&self, attempt: &AttemptStart) -> Result<Self::Permit, Rejection> {
        Ok((self.0.admit(attempt)?, None))
    }

    #[inline]
    fn turn(&self, (a, b): &mut Self::Permit, attempt: &AttemptStart, waker: &Waker) -> Turn {
        let turn = self.0.turn(a, attempt, waker);
        if matches!(turn, Turn::Now) {
            return ask(&self.1, b, attempt, waker);
        }
        if let Some(b) = b.take() {
            self.1.release(b);
        }
        turn
    }

    #[inline]
    fn record(&self, (a, b): Self::Permit, end: &AttemptEnd) {
        if let Some(b) = b {
            self.1.record(b, end);
        }
        self.0.record(a, end);
    }

    #[inline]
    fn record_headers(&self, (a, b): Self::Permit, end: &AttemptEnd) -> Option<AfterBody> {
        match (b.and_then(|b| self.1.record_headers(b, end)), self.0.record_headers(a, end)) {
            (Some(b), Some(a)) => Some(Box::new(|end| {
                b(end);
                a(end);
            })),
            (b, a) => b.or(a),
        }
    }

    #[inline]
    fn release(&self, (a, b): Self::Permit) {
        if let Some(b) = b {
            self.1.release(b);
        }
        self.0.release(a);
    }

    #[inline]
    fn blocks_retries(&self, route: Route) -> bool {
        self.0.blocks_retries(route) || self.1.blocks_retries(route)
    }

    #[inline]
    fn blocks_hedges(&self, route: Route) -> bool {
        self.0.blocks_hedges(route) || self.1.blocks_hedges(route)
    }
}

/// Gets a permit from `control` unless one is `held`, and asks for its turn.
#[inline(always)]
pub fn ask<K: Control>(
    control: &K,
    held: &mut Option<K::Permit>,
    attempt: &AttemptStart,
    waker: &Waker,
) -> Turn {
    // Kept out of line, so that the usual case is compiled for a permit that is known to be new.
    #[cold]
    fn ask_again<K: Control>(
        control: &K,
        permit: &mut K::Permit,
        attempt: &AttemptStart,
        waker: &Waker,
    ) -> Turn {
        control.turn(permit, attempt, waker)
    }

    if let Some(permit) = held {
        return ask_again(control, permit, attempt, waker);
    }
    match control.admit(attempt) {
        Ok(permit) => control.turn(fill(held, permit), attempt, waker),
        Err(rejection) => Turn::Never(rejection),
    }
}

/// Implements [`Control`] for pointers, by passing every method on to the control that they point to.
macro_rules! delegate_control {
    ($($pointer:ty),+) => {$(
        impl<K: Control> Control for $pointer {
            type Permit = K::Permit;

            #[inline]
            fn admit(&self, attempt: &AttemptStart) -> Result<K::Permit, Rejection> {
                K::admit(self, attempt)
            }

            #[inline]
            fn turn(&self, permit: &mut K::Permit, attempt: &AttemptStart, waker: &Waker) -> Turn {
                K::turn(self, permit, attempt, waker)
            }

            #[inline]
            fn record(&self, permit: K::Permit, end: &AttemptEnd) {
                K::record(self, permit, end);
            }

            #[inline]
            fn record_headers(&self, permit: K::Permit, end: &AttemptEnd) -> Option<AfterBody> {
                K::record_headers(self, permit, end)
            }

            #[inline]
            fn release(&self, permit: K::Permit) {
                K::release(self, permit);
            }

            #[inline]
            fn blocks_retries(&self, route: Route) -> bool {
                K::blocks_retries(self, route)
            }

            #[inline]
            fn blocks_hedges(&self, route: Route) -> bool {
                K::blocks_hedges(self, route)
            }
        }
    )+};
}

delegate_control!(Arc<K>, Local<K>, Striped<K>);
