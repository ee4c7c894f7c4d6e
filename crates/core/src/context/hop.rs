use std::time::Duration;

use super::frame::Frame;
use super::inherited::{HopMark, Inherited};
use super::scoped::{Scoped, replace};
use crate::Priority;
use crate::time::{Time, nanos};

/// Says that a hop below has marked a failure "do not retry" after the call itself had ended, as a
/// response's trailers can. Neither an enclosing loop nor the hop above will retry it.
pub fn mark_hop() {
    Frame::with_current(|current| {
        current.heard.inner_calls.already_retried = true;
        current.hop.as_ref().map(HopMark::set)
    });
}

/// One inbound request's context, for the server side of a protocol of your own. The inbound layer
/// does this for HTTP and gRPC.
///
/// ```
/// # use stormbreak_core::context::{self, Hop};
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// // The caller sent `context::remaining()` and `context::retry_attempt()` with its request.
/// let hop = Hop::new(Some(Duration::from_millis(300)), 1);
/// hop.scope(async { assert_eq!(context::retry_attempt(), 1) }).await;
/// // If the handler fails, send this flag in the reply. The caller's classifier turns it into
/// // `Outcome::do_not_retry`.
/// assert!(!hop.is_marked());
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Hop {
    inherited: Inherited,
    mark: HopMark,
}

impl Hop {
    /// Makes the context for a request that has `timeout` left from now. `retry_attempt` is the
    /// caller's retry number, or 0 for an original request. Work done for a retry is not retried.
    pub fn new(timeout: Option<Duration>, retry_attempt: u32) -> Self {
        let deadline = timeout.map_or(Time::NEVER, |timeout| Time::now().plus(nanos(timeout)));
        Self {
            inherited: Inherited { deadline, caller_attempt: retry_attempt, ..Inherited::NOTHING },
            mark: HopMark::default(),
        }
    }

    /// Gives the request a priority, which the calls made for it inherit.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.inherited.priority = priority;
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_cohort(mut self, cohort: Option<u8>) -> Self {
        self.inherited.cohort = cohort;
        self
    }

    /// Runs `handler` in this context and no other. Its calls fail at the deadline; the handler
    /// itself is not stopped.
    pub fn scope<F: Future>(&self, handler: F) -> Scoped<F> {
        Scoped::new(handler, Frame::outside_stack(self.inherited, Some(self.mark.clone())))
    }

    /// Whether a call made in this context failed in a way that the caller must not retry.
    pub fn is_marked(&self) -> bool {
        self.mark.is_set()
    }

    /// Runs `work` in this context, but with `deadline`.
    #[doc(hidden)]
    pub fn enter<R>(&self, deadline: Time, work: impl FnOnce() -> R) -> R {
        let inherited = Inherited { deadline, ..self.inherited };
        replace(&mut Frame::outside_stack(inherited, Some(self.mark.clone())).into(), work)
    }
}
