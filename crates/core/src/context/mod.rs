//! What a call inherits from the work that makes it.
//!
//! A handler behind the inbound layer runs in a context that holds its caller's deadline,
//! priority and retry number. Every call that it awaits inherits them, with no argument passed. A
//! spawned task starts with no context, unless you [`carry`] it there.
//!
//! ```
//! # use stormbreak_core::context;
//! # use std::time::Duration;
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! context::with_deadline(Duration::from_secs(2), async {
//!     let carried = tokio::spawn(context::carry(async { context::remaining() }));
//!     assert!(carried.await.unwrap().is_some());
//!
//!     // An audit record is written however little time the caller has left.
//!     context::detach(async { assert!(context::remaining().is_none()) }).await;
//! })
//! .await;
//! # }
//! ```

pub(crate) mod below;
pub(crate) mod frame;
pub(crate) mod heard;
pub(crate) mod hop;
pub(crate) mod inherited;
mod reported;
pub(crate) mod scoped;
pub(crate) mod stack;
pub(crate) mod terms;

use std::time::Duration;

use crate::Priority;
use crate::time::{Time, nanos};
use frame::Frame;
pub use hop::Hop;
use inherited::Inherited;
pub use reported::Reported;
use scoped::Adjustment;
pub use scoped::Scoped;

/// The time left until the current deadline, if there is one.
///
/// Beneath a retry loop this is the current attempt's time, which is what a protocol of your own
/// should send to its server.
pub fn remaining() -> Option<Duration> {
    Inherited::current().deadline.left(Time::now())
}

/// The retry number of the current work. It is 0 for original work, 1 on a first retry or on work
/// done for a caller's first retry, and so on.
pub fn retry_attempt() -> u32 {
    Frame::with_current(|current| current.retry_attempt()).unwrap_or(0)
}

/// Makes `future` run in the current context wherever it is polled, in a spawned task for example.
pub fn carry<F: Future>(future: F) -> Scoped<F> {
    let Frame { inherited, hop, .. } = Frame::current();
    Scoped::new(future, Frame::outside_stack(inherited, hop))
}

/// As [`carry`], but leaves the deadline behind: for work that must finish once it has started.
pub fn without_deadline<F: Future>(future: F) -> Scoped<F> {
    let Frame { inherited, hop, .. } = Frame::current();
    Scoped::new(future, Frame::outside_stack(Inherited { deadline: Time::NEVER, ..inherited }, hop))
}

/// Runs `future` with no context: its calls inherit no deadline, retry by their own settings, and
/// do not mark the handler's response "do not retry".
pub fn detach<F: Future>(future: F) -> Scoped<F> {
    Scoped::new(future, Frame::EMPTY)
}

/// Gives the calls in `future` one deadline, `limit` from now, unless they inherit an earlier one.
///
/// The calls fail at the deadline; `future` itself is not stopped.
pub fn with_deadline<F: Future>(limit: Duration, future: F) -> Scoped<F> {
    Adjustment::Deadline(Time::now().plus(nanos(limit))).scope(future)
}

/// The priority of the request that this work is for.
pub fn priority() -> Priority {
    Inherited::current().priority
}

/// Gives the calls in `future` a priority, in place of the one that they would inherit.
pub fn with_priority<F: Future>(priority: Priority, future: F) -> Scoped<F> {
    Adjustment::Priority(priority).scope(future)
}

/// Runs `future`, and adds the [`Report`](crate::Report) of the last call that it made.
pub fn reported<F: Future>(future: F) -> Reported<F> {
    Reported::new(future)
}
