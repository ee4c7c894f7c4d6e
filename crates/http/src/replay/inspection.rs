//! Proof that a connection never took a request out of its queue.
//!
//! A connection must ask whether a body is empty before it sends the request's headers. So if nobody has
//! asked, nothing was sent. But a layer below may wrap the body in one that answers by itself. The
//! silence therefore counts only for a client whose earlier bodies were all inspected before being read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const SEEN: u8 = 1;
const MISSED: u8 = 2;

/// Whether the inspections of one client's bodies reach the recording.
#[derive(Clone, Default)]
pub(crate) struct Inspections(Arc<AtomicU8>);

impl Inspections {
    /// Notes that a body is being read for the first time.
    pub(super) fn first_read(&self, was_inspected: bool) {
        let finding = if was_inspected { SEEN } else { MISSED };
        if self.0.load(Relaxed) & finding == 0 {
            self.0.fetch_or(finding, Relaxed);
        }
    }

    pub(super) fn are_all_seen(&self) -> bool {
        self.0.load(Relaxed) == SEEN
    }
}
