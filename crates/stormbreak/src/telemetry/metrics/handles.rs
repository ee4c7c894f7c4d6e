//! The handles that a successful call writes to, and how each thread keeps them.
//!
//! Looking a series up costs more than a whole call. A thread gets new handles only when the recorder
//! has changed, and once a second, because an exporter may forget a series that has been idle.

use std::cell::RefCell;
use std::sync::Arc;

use stormbreak_core::internal::{Counter, Gauge, Histogram, Recorders, Time};

/// The most references that a thread keeps for reuse. It drops any more.
const MAX_SPARES: usize = 256;

pub(in crate::telemetry) struct Handles {
    pub(super) recorder: Recorders,
    pub(super) expires: Time,
    pub(super) calls: Counter,
    pub(super) attempts: Counter,
    pub(super) first_attempts: Counter,
    pub(super) in_flight: Gauge,
    pub(super) duration: Histogram,
}

impl Handles {
    #[inline]
    pub(super) fn count_first_attempt(&self) {
        self.attempts.increment(1);
        self.first_attempts.increment(1);
    }
}

/// One thread's handles. The alignment keeps those of two threads out of one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct ThreadHandles(RefCell<Kept>);

#[derive(Default)]
struct Kept {
    current: Option<Arc<Handles>>,
    /// References to `current` from calls that have ended. Reusing one saves two atomic operations.
    spares: Vec<Arc<Handles>>,
}

impl ThreadHandles {
    /// The handles, if they belong to `recorder` and have not expired.
    #[inline]
    pub(super) fn get(&self, recorder: Recorders, now: Time) -> Option<Arc<Handles>> {
        let Kept { current, spares } = &mut *self.0.borrow_mut();
        let fresh = current.as_ref().filter(|it| it.recorder == recorder && now < it.expires)?;
        Some(spares.pop().unwrap_or_else(|| fresh.clone()))
    }

    /// Keeps `handles` for another call, if they are still this thread's.
    #[inline]
    pub(super) fn give_back(&self, handles: Arc<Handles>) {
        let Kept { current, spares } = &mut *self.0.borrow_mut();
        if current.as_ref().is_some_and(|it| Arc::ptr_eq(it, &handles)) && spares.len() < MAX_SPARES
        {
            spares.push(handles);
        }
    }

    /// Keeps `handles` from now on, and returns the ones before.
    pub(super) fn replace(&self, handles: Arc<Handles>) -> Option<Arc<Handles>> {
        let mut kept = self.0.borrow_mut();
        kept.spares.clear();
        kept.current.replace(handles)
    }
}
