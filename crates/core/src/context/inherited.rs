//! The part of the context that reaches every call made inside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Priority;
use crate::time::Time;

/// What a call inherits from the work that makes it, whichever dependency the call goes to.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// When the caller stops waiting.
    pub deadline: Time,
    /// The retry number of the inbound request that this work is for, or 0 for an original request.
    pub caller_attempt: u32,
    /// An enclosing retry loop is able to retry, so no loop inside it may.
    pub loop_above_retries: bool,
    /// The priority of the inbound request.
    pub priority: Priority,
    /// The cohort of the user's request, from 0 to 127, once a shedding layer has drawn one.
    pub cohort: Option<u8>,
}

impl Inherited {
    /// What work outside any call inherits.
    pub const NOTHING: Self = Self {
        deadline: Time::NEVER,
        caller_attempt: 0,
        loop_above_retries: false,
        priority: Priority::Normal,
        cohort: None,
    };

    /// Whether retrying is the job of another hop or of an enclosing loop.
    pub fn forbids_retries(&self) -> bool {
        self.caller_attempt > 0 || self.loop_above_retries
    }
}

/// The flag by which a handler's outbound calls say that its response must not be retried.
#[derive(Clone, Debug, Default)]
pub struct HopMark(Arc<AtomicBool>);

impl HopMark {
    pub(crate) fn set(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}
