//! The part of a frame that only the attempt which owns it uses.

use crate::time::Time;

/// How much time an attempt gets. Its call's deadline is in its frame.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Its own time in nanoseconds, which starts when it is sent.
    pub timeout: u64,
    /// The nanoseconds that the settings allow its call.
    pub allowed: u64,
    /// Its caller is prepared to wait for a control.
    pub may_wait: bool,
    /// When its call was made, if that is patient and this is not a hedge.
    pub patient_since: Option<Time>,
    /// It is a patient call's retry, which the budget has yet to grant.
    pub awaits_budget: bool,
    /// It is sent even after the deadline, because its layer has no other result to give.
    pub must_be_sent: bool,
}

impl Terms {
    /// It has all the time that its call has, and does not wait for a control.
    pub const PLAIN: Self = Self {
        timeout: u64::MAX,
        allowed: 0,
        may_wait: false,
        patient_since: None,
        awaits_budget: false,
        must_be_sent: false,
    };
}
