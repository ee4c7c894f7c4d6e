use std::fmt;

use stormbreak_core::Priority;

/// Why a request was shed. The response to a shed request has one in its extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShedReason {
    /// The server has more work than it can do, and other requests came first.
    Overloaded,
    /// The request had to wait, and had less time left than a request takes.
    Deadline,
    /// The queue held [`max_queue`](crate::ShedBuilder::max_queue) requests.
    QueueFull,
}

impl ShedReason {
    /// The reason as it appears in logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Overloaded => "overloaded",
            Self::Deadline => "deadline",
            Self::QueueFull => "queue_full",
        }
    }
}

impl fmt::Display for ShedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Something that the layer did. See [`ShedBuilder::on_event`](crate::ShedBuilder::on_event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShedEvent {
    /// It saw signs of a queue, and began to limit the requests in flight.
    #[non_exhaustive]
    Limited {
        /// The first limit. It is adjusted from then on.
        limit: usize,
    },
    /// It removed the limit, which was no longer needed or did not help.
    LimitLifted,
    /// More requests were waiting than could be served in time, so it began to refuse the excess.
    SheddingStarted,
    /// It no longer refuses requests to keep its queue short.
    SheddingStopped,
    /// It refused one request.
    #[non_exhaustive]
    Shed {
        /// The request's priority.
        priority: Priority,
        /// Why it was refused.
        reason: ShedReason,
    },
}

impl ShedEvent {
    pub(crate) fn log(self, server: &str) {
        match self {
            Self::Limited { limit } => tracing::info!(server, limit, "concurrency limited"),
            Self::LimitLifted => tracing::info!(server, "concurrency limit lifted"),
            Self::SheddingStarted => tracing::warn!(server, "shedding started"),
            Self::SheddingStopped => tracing::info!(server, "shedding stopped"),
            Self::Shed { priority, reason } => {
                tracing::debug!(server, %priority, %reason, "request shed");
            }
        }
    }
}
