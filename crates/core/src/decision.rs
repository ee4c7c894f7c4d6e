//! What the engine tells logs, metrics and events.

use std::time::Duration;

use crate::{Cause, ErrorKind, StopReason};

/// Something that the engine decided.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Decision {
    /// Attempt `number`, counted from 1, has reached the client.
    AttemptSent { number: u32 },
    /// Retry number `retry`, counted from 1, will be sent after `wait`.
    Retrying { retry: u32, wait: Duration, cause: Cause },
    /// A second attempt will be sent, because the first has gone unanswered for `after`.
    Hedging { after: Duration },
    /// A failure that was worth retrying is not retried.
    RetryRefused { attempts: u32, reason: StopReason, cause: Cause },
    /// An attempt was refused, or time ran out.
    Rejected { kind: ErrorKind },
}

/// Receives the decisions of the calls of a hand-made stack.
pub trait Observer: Send + Sync {
    /// The dependency's name.
    fn name(&self) -> &str;
    /// Is told of each decision.
    fn observe(&self, decision: Decision);
}
