//! The budget as the engine sees it, so that the backoff and budget crates need not know each other.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use crate::time::Time;

/// The kind of failure that a retry follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum After {
    /// A timeout elsewhere, such as a 504, whose work may still be queued.
    Timeout,
    /// A rate limit that gave no hint, which retries may keep in force.
    RateLimit,
    /// Any other failure. A hedge, which follows none, counts as this too.
    #[default]
    Other,
}

/// Something that grants retries.
pub trait Allowance: Debug + RefUnwindSafe + Send + Sync {
    /// Counts one call, which earns a share of a retry.
    fn count_call(&self, now: Time);

    /// Grants one retry, or refuses. The retry may be granted for a later time, at most
    /// `longest_delay` nanoseconds from `now`.
    fn grant(&self, after: After, now: Time, longest_delay: u64) -> Option<Receipt>;

    /// Hears that a call has succeeded, or that one which asked for a retry has failed anyway.
    fn call_ended(&self, _succeeded: bool) {}

    /// Takes back a grant that was not used.
    fn refund(&self, receipt: Receipt);
}

/// A shared [`Allowance`].
#[derive(Clone, Debug)]
pub struct Budget(pub Arc<dyn Allowance>);

/// What an [`Allowance`] needs to undo a grant.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    /// Where in its window the grant was counted.
    pub slot: u64,
    /// What the grant took from its bucket.
    pub cost: u64,
    /// How many nanoseconds the retry must wait, on top of its backoff.
    pub delay: u64,
}

/// One granted retry, which is given back on drop unless it was sent.
#[derive(Debug)]
pub struct Grant {
    budget: Budget,
    receipt: Receipt,
    sent: bool,
}

impl Budget {
    /// Asks for one retry, which can be put off by at most `longest_delay` nanoseconds.
    pub fn grant(self, after: After, now: Time, longest_delay: u64) -> Option<Grant> {
        let receipt = self.0.grant(after, now, longest_delay)?;
        Some(Grant { budget: self, receipt, sent: false })
    }
}

impl Grant {
    /// How many nanoseconds the retry must wait, on top of its backoff.
    pub fn delay(&self) -> u64 {
        self.receipt.delay
    }

    /// Says whether the retry reached the client.
    pub fn set_sent(&mut self, sent: bool) {
        self.sent = sent;
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.sent {
            self.budget.0.refund(self.receipt);
        }
    }
}
