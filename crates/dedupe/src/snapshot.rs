use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// What a [`DedupeLayer`](crate::DedupeLayer) has done since it was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DedupeSnapshot {
    runs: u64,
    hits: u64,
    in_progress: u64,
    mismatches: u64,
    invalid: u64,
    unavailable: u64,
    store_errors: u64,
    leases_lost: u64,
    handlers_stopped: u64,
    in_flight: usize,
}

impl DedupeSnapshot {
    /// Keyed requests whose handler was started.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Repeats answered from the store.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// Repeats that came while the first request ran (409).
    pub fn in_progress(&self) -> u64 {
        self.in_progress
    }

    /// Keys that came again with a different request (422).
    pub fn mismatches(&self) -> u64 {
        self.mismatches
    }

    /// Requests rejected for their key, caller or body (400, 408, 413).
    pub fn invalid(&self) -> u64 {
        self.invalid
    }

    /// Requests rejected because the store failed or a limit was reached (503).
    pub fn unavailable(&self) -> u64 {
        self.unavailable
    }

    /// Store operations that failed or timed out.
    pub fn store_errors(&self) -> u64 {
        self.store_errors
    }

    /// Handlers whose key another request took over. Each may have taken effect twice.
    pub fn leases_lost(&self) -> u64 {
        self.leases_lost
    }

    /// Handlers that were stopped to make room, after their callers had left. See
    /// [`abandoned_handler_timeout`](crate::DedupeBuilder::abandoned_handler_timeout).
    pub fn handlers_stopped(&self) -> u64 {
        self.handlers_stopped
    }

    /// Keyed requests now arriving, running or waiting to be stored.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Run,
    Hit,
    InProgress,
    Mismatch,
    Invalid,
    Unavailable,
    StoreError,
    HandlerStopped,
    LeaseLost,
}

#[derive(Default)]
pub(crate) struct Counters([AtomicU64; Event::LeaseLost as usize + 1]);

impl Counters {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn count(&self, event: Event, namespace: &Arc<str>) {
        self.0[event as usize].fetch_add(1, Ordering::Relaxed);
        #[cfg(feature = "metrics")]
        publish(event, namespace);
    }

    pub(crate) fn snapshot(&self, in_flight: usize) -> DedupeSnapshot {
        let total = |event: Event| self.0[event as usize].load(Ordering::Relaxed);
        DedupeSnapshot {
            runs: total(Event::Run),
            hits: total(Event::Hit),
            in_progress: total(Event::InProgress),
            mismatches: total(Event::Mismatch),
            invalid: total(Event::Invalid),
            unavailable: total(Event::Unavailable),
            store_errors: total(Event::StoreError),
            leases_lost: total(Event::LeaseLost),
            handlers_stopped: total(Event::HandlerStopped),
            in_flight,
        }
    }
}

/// Looks the counter up each time, so that a recorder installed after the layer was built is used.
#[cfg(feature = "metrics")]
fn publish(event: Event, namespace: &Arc<str>) {
    let (name, reason) = match event {
        Event::Run => ("stormbreak_dedupe_runs_total", None),
        Event::Hit => ("stormbreak_dedupe_hits_total", None),
        Event::InProgress => ("stormbreak_dedupe_conflicts_total", Some("in_progress")),
        Event::Mismatch => ("stormbreak_dedupe_conflicts_total", Some("mismatch")),
        Event::Invalid => ("stormbreak_dedupe_rejections_total", Some("invalid")),
        Event::Unavailable => ("stormbreak_dedupe_rejections_total", Some("unavailable")),
        Event::StoreError => ("stormbreak_dedupe_store_errors_total", None),
        Event::HandlerStopped => ("stormbreak_dedupe_handlers_stopped_total", None),
        Event::LeaseLost => ("stormbreak_dedupe_leases_lost_total", None),
    };
    let reason = reason.map(|reason| ("reason", reason));
    let labels: Vec<_> = [("namespace", &**namespace)].into_iter().chain(reason).collect();
    stormbreak_core::internal::Counter::new(name, &labels).increment(1);
}
