use std::task::{Context, Poll};

use http_body::Frame;
use stormbreak_core::Rejection;
use stormbreak_core::internal::{Time, Timer, deadline_exceeded, went_silent};

/// A body's deadline and idle timeout, and the timer that runs while the body is waiting for data.
pub(crate) struct BodyDeadline {
    pub(crate) at: Time,
    idle_timeout: u64,
    /// When the reader's present wait reaches the idle timeout, or `Time::NEVER`.
    idle_at: Time,
    timer: Timer,
}

impl BodyDeadline {
    #[inline]
    pub(crate) fn new(at: Time) -> Self {
        Self { at, idle_timeout: u64::MAX, idle_at: Time::NEVER, timer: Timer::default() }
    }

    /// Also limits each wait for a frame to this many nanoseconds.
    #[inline]
    pub(crate) fn with_idle_timeout(self, idle_timeout: u64) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The failure of a body that has been [cut](Self::cuts).
    pub(crate) fn rejection(&self) -> Rejection {
        if self.idle_at < self.at { went_silent() } else { deadline_exceeded(false) }
    }

    /// Whether the body that gave `frame` has run out of time. The end of a body is let through
    /// however late it is read, but data is not, even if it is always ready.
    pub(crate) fn cuts<D, E>(
        &mut self,
        frame: &Poll<Option<Result<Frame<D>, E>>>,
        cx: &mut Context<'_>,
    ) -> bool {
        match frame {
            Poll::Pending => {
                if self.idle_timeout != u64::MAX && self.idle_at == Time::NEVER {
                    self.idle_at = Time::now().plus(self.idle_timeout);
                }
                self.timer.poll_until(self.at.min(self.idle_at), cx).is_ready()
            }
            Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                self.idle_at = Time::NEVER;
                self.at != Time::NEVER && Time::now() >= self.at
            }
            Poll::Ready(_) => {
                self.stop();
                false
            }
        }
    }

    /// Frees the timer for reuse, once the body has ended.
    #[inline]
    pub(crate) fn stop(&mut self) {
        self.timer.recycle();
    }
}
