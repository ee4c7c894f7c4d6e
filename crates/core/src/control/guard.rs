//! The part of a service that every control's layer shares.

use super::future::ResponseFuture;
use super::interface::Control;
use crate::Rejection;
use crate::attempt::Attempt;
use crate::context::frame::{Origin, OwnFrame};
use crate::time::{Time, TimeLimit};
use tower_service::Service;

/// A service under a control.
///
/// An attempt that waits is sent later, and needs a service of its own for that. The breaker and the
/// limit wrap services that cannot be cloned too, so a guard finds out that its service can be when it is
/// itself cloned, as every guard under a retry loop is. Until then an attempt that has to wait is
/// refused when its turn comes. That still keeps a loop from running through its input.
#[derive(Debug)]
pub struct Guard<S> {
    /// The service.
    pub inner: S,
    /// The nanoseconds that an attempt is taken to be allowed when no layer above says.
    pub attempt_time: u64,
    /// The layer has said that it is ready without asking the service.
    pub is_unready: bool,
    clone_inner: Option<fn(&S) -> S>,
    cannot_send: Rejection,
}

impl<S> Guard<S> {
    /// An attempt whose turn comes when there is no service to send it through fails with `cannot_send`.
    pub fn new(inner: S, cannot_send: Rejection) -> Self {
        let attempt_time = 10_000_000_000;
        Self { inner, attempt_time, is_unready: false, clone_inner: None, cannot_send }
    }

    /// Lets attempts wait, whether or not the guard has been cloned.
    pub fn allow_cloning(&mut self)
    where
        S: Clone,
    {
        self.clone_inner = Some(S::clone);
    }

    /// Makes an attempt under `control`. It is sent at once if the control allows that.
    #[inline]
    pub fn call<Req, K: Control, C, M>(
        &mut self,
        control: K,
        classifier: C,
        request: Req,
    ) -> ResponseFuture<S, Req, S::Future, K, C, M>
    where
        S: Service<Req>,
    {
        let (origin, mut frame, now) = (Origin::here(), OwnFrame::current(), Time::now());
        frame.terms =
            super::future::terms(&mut frame, origin.is_in_a_call(), self.attempt_time, now);
        frame.limit = TimeLimit::call(now, 0);
        let call = (!self.is_unready).then_some(|request| self.inner.call(request));
        let mut refusal = None;
        let attempt = Attempt::start_in_call(request, frame, &control, now, call, &mut refusal);
        let service =
            match self.clone_inner.filter(|_| !attempt.is_in_flight() && refusal.is_none()) {
                Some(clone) => {
                    // This gives up whatever `poll_ready` has reserved, which the clone will need.
                    self.inner = clone(&self.inner);
                    Ok(Box::new(clone(&self.inner)))
                }
                None => Err(self.cannot_send),
            };
        ResponseFuture::new(
            attempt,
            refusal,
            control,
            classifier,
            service,
            (origin, self.attempt_time),
        )
    }
}

impl<S: Clone> Clone for Guard<S> {
    /// A clone has not been polled ready, whatever this service has.
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), is_unready: false, clone_inner: Some(S::clone), ..*self }
    }
}
