//! When a retry may use the floor, which is for a quiet client's isolated, quick failures.
//!
//! Every instance has a floor of its own. If it came back with time alone, a large fleet of quiet
//! instances could multiply its load for as long as an outage lasted.

use stormbreak_core::internal::sync::{AtomicU64, Ordering};

/// No call has ended yet.
const NEW: u64 = 0;
const AVAILABLE: u64 = 1;
/// A call has asked for a retry and failed anyway, and none has succeeded since.
const SUSPENDED: u64 = 2;

#[derive(Debug)]
pub(crate) struct Floor(AtomicU64);

impl Floor {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(NEW))
    }

    #[inline]
    pub(crate) fn call_ended(&self, succeeded: bool) {
        let state = if succeeded { AVAILABLE } else { SUSPENDED };
        // Every call comes here, so the state is not written while it stays the same.
        if self.0.load(Ordering::Relaxed) != state {
            self.0.store(state, Ordering::Relaxed);
        }
    }

    /// Whether a retry may use the floor. After an attempt that `may_be_queued` it must be `lucky`,
    /// unless the client is new: a command-line tool makes only one call.
    pub(crate) fn applies(&self, may_be_queued: bool, lucky: impl FnOnce() -> bool) -> bool {
        match self.0.load(Ordering::Relaxed) {
            NEW => true,
            AVAILABLE => !may_be_queued || lucky(),
            _ => false,
        }
    }
}
