use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use stormbreak_core::internal::Local;
use stormbreak_core::{Classify, ErrorMode, control};

use crate::circuit::Circuit;
use crate::control::BreakerControl;

/// The future of [`CircuitBreakerService`](crate::CircuitBreakerService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, C, M> {
    #[pin]
    pub(crate) attempt: control::ResponseFuture<F, BreakerControl<Local<Circuit>>, C, M>,
}

impl<F, C, M, Res, E> Future for ResponseFuture<F, C, M>
where
    F: Future<Output = Result<Res, E>>,
    C: Classify<Res, E>,
    M: ErrorMode<E>,
    E: 'static,
{
    type Output = Result<Res, M::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().attempt.poll(cx)
    }
}

stormbreak_core::opaque_debug!(ResponseFuture<F, C, M>);
