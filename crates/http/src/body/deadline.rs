use std::task::{Context, Poll};

use http_body::Frame;
use stormbreak_core::internal::{Time, Timer};

/// A body's deadline, and the timer that runs while the body is waiting for data.
pub(crate) struct BodyDeadline {
    pub(crate) at: Time,
    timer: Timer,
}

impl BodyDeadline {
    #[inline]
    pub(crate) fn new(at: Time) -> Self {
        Self { at, timer: Timer::default() }
    }

    /// Whether the body that gave `frame` has run out of time. The end of a body is let through
    /// however late it is read, but data is not, even if it is always ready.
    pub(crate) fn cuts<D, E>(
        &mut self,
        frame: &Poll<Option<Result<Frame<D>, E>>>,
        cx: &mut Context<'_>,
    ) -> bool {
        match frame {
            _ if self.at == Time::NEVER => false,
            Poll::Pending => self.timer.poll_until(self.at, cx).is_ready(),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => Time::now() >= self.at,
            Poll::Ready(_) => {
                self.stop();
                false
            }
        }
    }

    /// Frees the timer for reuse, once the body has ended.
    #[inline]
    pub(super) fn stop(&mut self) {
        self.timer.recycle();
    }
}
