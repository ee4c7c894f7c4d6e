//! The default reason to open: the dependency is down, and not just failing some of its calls.

use std::time::Duration;

use stormbreak_core::evidence::{Run, SECOND};
use stormbreak_core::internal::Time;

use super::{Ended, FAILING, outlasts_failures_after};
use crate::OpenReason;
use crate::attempt::AttemptKind;

/// Watches for a run of failures that neither chance nor slow successes can explain.
///
/// Errors tend to come back sooner than successes. So the attempts that are sent during a run are
/// its *witnesses*, and the run shows an outage only when none of them is still pending.
#[derive(Debug, Default)]
pub(super) struct OutageDetector {
    pub(super) run: Run,
    /// Numbers the runs, so that a witness of an earlier one is not taken for one of this.
    pub(super) run_number: u64,
    pending_witnesses: u64,
    /// When the run had become long enough. Attempts that are sent later are no witnesses.
    complete_at: Option<Time>,
    timeouts: u64,
    /// The time that the run's requests took to fail, in all.
    time_failing: u64,
    /// The longest that a witness took to fail.
    pub(super) failures_took: u64,
}

impl OutageDetector {
    /// Whether an attempt that is sent now is a witness. Rare failures have none, which keeps
    /// attempts away from the lock.
    pub(super) fn wants_witnesses(&self) -> bool {
        self.complete_at.is_none() && self.run.failures().is_some_and(|it| it.count >= FAILING)
    }

    /// Notes that an attempt is sent. Returns the run that it is a witness of, or 0.
    pub(super) fn sent(&mut self) -> u64 {
        if !self.wants_witnesses() {
            return 0;
        }
        self.pending_witnesses += 1;
        self.run_number
    }

    /// Notes that an attempt is no longer pending, however it ended.
    pub(super) fn ended(&mut self, witness_of: u64) {
        if self.is_witness(witness_of) {
            self.pending_witnesses -= 1;
        }
    }

    fn is_witness(&self, witness_of: u64) -> bool {
        witness_of == self.run_number && witness_of != 0 && self.pending_witnesses > 0
    }

    /// Adds a failure. `was_down` says that nothing has succeeded since the breaker last opened, in
    /// which case the run need not last any time. Returns the evidence of an outage, if it is enough.
    pub(super) fn failed(
        &mut self,
        attempt: &Ended,
        was_down: bool,
        window: u64,
        now: Time,
    ) -> Option<OpenReason> {
        // The time that this attempt was pending does not count, since a hang can outlast the window.
        let is_stale = self.run.failures().is_some_and(|it| attempt.sent.since(it.ended) >= window);
        let hopeful_after = outlasts_failures_after(self.failures_took);
        let has_hope = self.pending_witnesses > 0
            && self.complete_at.is_some_and(|at| now.since(at) >= hopeful_after);
        if is_stale || has_hope {
            self.run.restart();
        }
        if self.run.failures().is_none() {
            let (run, run_number) = (std::mem::take(&mut self.run), self.run_number + 1);
            *self = Self { run, run_number, ..Self::default() };
        }

        let is_first = attempt.ticket.kind == AttemptKind::First;
        if !self.run.failed(attempt.sent, is_first, now) {
            return None;
        }
        let failures = self.run.failures()?;
        if attempt.sent >= failures.began {
            self.failures_took = self.failures_took.max(now.since(attempt.sent));
        }
        if is_first {
            self.time_failing = self.time_failing.saturating_add(now.since(attempt.sent));
        }
        self.timeouts += u64::from(is_first && attempt.used_its_time);
        if !(self.run.is_conclusive() || was_down && self.run.is_unlikely()) {
            return None;
        }
        self.complete_at.get_or_insert(now);
        // A timeout comes back later than any success, so a run of timeouts needs no witnesses.
        let is_proven = self.pending_witnesses == 0 || self.timeouts >= self.run.failures_needed();
        let lasting = Duration::from_nanos(failures.last_sent.since(failures.first_sent));
        is_proven.then_some(OpenReason::Streak { failures: failures.count, lasting })
    }

    /// The mean time that the calls of the run took to fail.
    pub(super) fn mean_time_to_fail(&self) -> u64 {
        self.run.failures().map_or(0, |it| self.time_failing / it.count.max(1))
    }

    /// The mean time between the calls of the run.
    pub(super) fn gap_between_calls(&self) -> u64 {
        let gap = self.run.failures().map(|it| it.last_sent.since(it.first_sent) / it.count.max(1));
        gap.unwrap_or(SECOND)
    }
}
