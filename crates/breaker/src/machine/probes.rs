//! Which calls an open breaker lets through as probes.

use stormbreak_core::evidence::MILLISECOND;
use stormbreak_core::internal::{Jitter, Time, ceiling};

use super::outlasts_failures_after;
use crate::attempt::AttemptKind;
use crate::settings::OpenPeriods;

// Jitter takes up to a quarter off each gap between probes. On average that makes one call in 25 a
// probe, with at least 2 and at most 10 probes a second.
const CALLS_PER_GAP: u64 = 29;
const SHORTEST_GAP: u64 = 115 * MILLISECOND;
pub(super) const LONGEST_GAP: u64 = 500 * MILLISECOND;

/// Probes go out one gap apart, whether or not earlier ones have been answered.
#[derive(Debug)]
pub(super) struct Probes {
    pub(super) due: Time,
    /// Fixed gaps, in place of those that follow the rate of calls.
    periods: Option<OpenPeriods>,
    /// How often the fixed gap has doubled.
    pub(super) doublings: u32,
    last_sent: Time,
    /// The last time that a probe was sent or answered.
    last_active: Time,
    calls_since_probe: u64,
    /// When the first probe was sent since one last ended.
    awaited: Option<Time>,
    /// About the longest that the latest failures took.
    failures_took: u64,
}

impl Probes {
    pub(super) fn new(periods: Option<OpenPeriods>, doublings: u32, took: u64, now: Time) -> Self {
        Self {
            due: now,
            periods,
            doublings,
            last_sent: now,
            last_active: now,
            calls_since_probe: 0,
            awaited: None,
            failures_took: took,
        }
    }

    /// Sets the time of the next probe, for calls that come `call_gap` apart.
    pub(super) fn schedule(&mut self, call_gap: u64, jitter: &Jitter, now: Time) {
        let gap = match self.periods {
            Some(periods) => ceiling(periods.first, self.doublings, periods.longest()),
            None => call_gap.saturating_mul(CALLS_PER_GAP).clamp(SHORTEST_GAP, LONGEST_GAP),
        };
        self.due = now.plus(gap - jitter.up_to(gap / 4));
    }

    /// Whether this call is the next probe.
    pub(super) fn admit(&mut self, kind: AttemptKind, jitter: &Jitter, now: Time) -> bool {
        self.calls_since_probe += 1;
        // A request that has failed before may be at fault itself, so it is used only if no other comes.
        let kept_for = if kind == AttemptKind::First { 0 } else { LONGEST_GAP / 2 };
        if now < self.due.plus(kept_for) {
            return false;
        }
        self.schedule(now.since(self.last_sent) / self.calls_since_probe, jitter, now);
        (self.last_sent, self.last_active, self.calls_since_probe) = (now, now, 0);
        self.awaited.get_or_insert(now);
        true
    }

    /// Notes that a probe has ended without a success, and how long it took if it failed.
    pub(super) fn ended(&mut self, failed_after: Option<u64>, jitter: &Jitter, now: Time) {
        (self.awaited, self.last_active) = (None, now);
        if let Some(took) = failed_after {
            self.failures_took = took.max(self.failures_took / 8 * 7);
        }
        match self.periods {
            Some(_) if failed_after.is_some() => {
                self.doublings = self.doublings.saturating_add(1);
                self.schedule(0, jitter, now);
            }
            // A whole period is too long to wait after a probe that showed nothing.
            Some(_) => self.due = now,
            None => {}
        }
    }

    /// When the awaited probe will have lasted so much longer than the failures that it is taken
    /// for a slow success. A program that has set fixed periods waits for the answer.
    pub(super) fn good_news_at(&self) -> Time {
        let awaited = self.awaited.filter(|_| self.periods.is_none());
        awaited.map_or(Time::NEVER, |sent| sent.plus(outlasts_failures_after(self.failures_took)))
    }

    /// Whether a probe is due, and nothing has been sent or answered for `span`.
    pub(super) fn is_idle_for(&self, span: u64, now: Time) -> bool {
        self.awaited.is_none() && now >= self.due && now.since(self.last_active) >= span
    }
}
