//! Reads a shed request's body to its end.
//!
//! An HTTP/1 server closes a connection that has an unread body on it. A caller that is still sending
//! then sees a reset in place of the refusal, and must connect again to a server that is overloaded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use http::header::EXPECT;
use http::{Request, Version};
use http_body::Body;
use stormbreak_core::internal::{Time, Timer};
use tokio::task::coop;

use crate::SECOND;

/// The longest that a slow body delays its refusal.
const LONGEST: u64 = SECOND;

pub(crate) struct Drain<B> {
    body: Pin<Box<B>>,
    bytes_left: usize,
    until: Time,
    timer: Timer,
}

impl<B: Body> Drain<B> {
    /// Reads at most `most` bytes. Returns `None` if reading would be of no use.
    pub(crate) fn new(request: Request<B>, most: usize, deadline: Time) -> Option<Self> {
        // Later versions end one stream and keep the connection. A caller that expects "100 Continue"
        // has not sent its body, and reading would ask for it.
        let is_useful = request.version() <= Version::HTTP_11
            && !request.headers().contains_key(EXPECT)
            && !request.body().is_end_stream()
            && request.body().size_hint().lower() <= most as u64;
        is_useful.then(|| {
            let now = Time::now();
            let until = now.plus(LONGEST.min(deadline.since(now) / 2));
            let body = Box::pin(request.into_body());
            Self { body, bytes_left: most, until, timer: Timer::default() }
        })
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.timer.poll_until(self.until, cx).is_pending() {
            let budget = ready!(coop::poll_proceed(cx));
            let Some(Ok(frame)) = ready!(self.body.as_mut().poll_frame(cx)) else { break };
            budget.made_progress();
            let bytes = frame.data_ref().map_or(0, Buf::remaining);
            let Some(left) = self.bytes_left.checked_sub(bytes) else { break };
            self.bytes_left = left;
        }
        Poll::Ready(())
    }
}
