//! What the consumer hands to the layer, and what it gets back.

use std::fmt;
use std::time::Duration;

/// A message as the broker delivered it. The handler gets only the message, not its count.
#[derive(Clone)]
pub struct Delivery<M> {
    pub(crate) message: M,
    pub(crate) count: u32,
}

impl<M> Delivery<M> {
    /// `count` is the number of this delivery: 1 for a new message, and 0 is taken as 1. After an
    /// [`Action::Redeliver`], it is that action's `count` plus the number of deliveries since then,
    /// including this one.
    ///
    /// The broker must raise the count *before* the handler runs, so that a delivery that crashes
    /// the consumer is counted too.
    ///
    /// There are two ways to keep an action's `count` with its message:
    ///
    /// - If the broker lets you set its own count, as Redis Streams does with `XCLAIM ... RETRYCOUNT`,
    ///   set it.
    /// - Otherwise, publish a delayed copy with `count` in an attribute, and then acknowledge the
    ///   original. Pass the attribute plus the broker's count for the copy.
    pub fn new(message: M, count: u32) -> Self {
        Self { message, count: count.max(1) }
    }
}

stormbreak_core::opaque_debug!(Delivery<M>);

/// What became of one delivery.
#[derive(Debug)]
#[must_use = "the broker has yet to be told"]
pub struct Decision<T, E> {
    pub(crate) action: Action,
    pub(crate) result: Option<Result<T, E>>,
}

impl<T, E> Decision<T, E> {
    /// What to tell the broker.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The handler's result, if it ran.
    pub fn result(&self) -> Option<&Result<T, E>> {
        self.result.as_ref()
    }

    /// Takes the handler's result, if it ran.
    pub fn into_result(self) -> Option<Result<T, E>> {
        self.result
    }
}

/// What to do with a message. For an action that you do not know, leave it with the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// The message has been handled. Remove it from the queue.
    Acknowledge,
    /// Deliver it again.
    #[non_exhaustive]
    Redeliver {
        /// The least time to wait before that.
        after: Duration,
        /// The deliveries that have counted. Keep it with the message, in place of the broker's own
        /// count, which also grows while the message is held.
        count: u32,
    },
    /// Give up, and move it to where someone will look at it, such as a dead-letter queue.
    Park(ParkReason),
}

/// Why a message is parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParkReason {
    /// Something is wrong with the message itself, so trying again cannot help.
    Poison,
    /// Its last allowed delivery failed.
    OutOfDeliveries,
    /// Its last allowed delivery never ended. The message may be what crashes the consumer.
    Unfinished,
    /// The server asked for a longer wait than the longest allowed.
    HintTooLong,
}

impl ParkReason {
    /// The reason in `snake_case`, as it appears in logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poison => "poison",
            Self::OutOfDeliveries => "out_of_deliveries",
            Self::Unfinished => "unfinished",
            Self::HintTooLong => "hint_too_long",
        }
    }
}

impl fmt::Display for ParkReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
