//! The default reason to open: the dependency is down, and not just failing some of its calls.

use std::time::Duration;

use stormbreak_core::internal::Time;

use super::QUIET;
use crate::OpenReason;
use crate::attempt::{AttemptKind, Failure};
use crate::settings::SECOND;

/// A run of failures shows an outage when its probability at the usual failure rate is below this.
const CHANCE: f64 = 0.0001;
const FEWEST_FAILURES: u64 = 10;
const MOST_FAILURES: u64 = 1000;
/// The attempts of the run must have been sent over at least this long. Shorter failures are blips,
/// which are left to the retry budget.
const SHORTEST_OUTAGE: u64 = SECOND;
/// Errors must also have come back over this long. A server that starts to shed load refuses its whole
/// queue at once, and goes on answering other calls.
const SHORTEST_ERROR_SPAN: u64 = SECOND / 10;
/// The percentage of the attempts sent during the run that must have failed.
const FAILED_PERCENT: u64 = 95;
/// How much of the estimate of the usual failure rate is kept at each success.
const MEMORY: f64 = 0.875;

/// Watches for a run of failures that neither chance nor slow successes can explain.
#[derive(Debug)]
pub(super) struct OutageDetector {
    run: Option<Run>,
    /// Failures since the last success that are no longer part of a run, because they are too old
    /// or have already opened the breaker.
    old_failures: u64,
    failures_since_success: u64,
    /// A moving average of how many first attempts fail for each success.
    failures_per_success: f64,
    last_success_sent: Time,
}

/// Failures with no success between them.
#[derive(Debug)]
struct Run {
    /// Only first attempts are counted. Retries and repeats make the run last, but not grow.
    failures: u64,
    first_sent: Time,
    last_sent: Time,
    first_failed: Time,
    last_failed: Time,
    sent_before_last_failure: u64,
    stretch: Stretch,
}

/// The first attempts of a run since the last pause in traffic. Without the pause, the many
/// failures of an earlier batch would outweigh the pending attempts of the current one.
#[derive(Debug, Default)]
struct Stretch {
    /// The breaker's count of attempts sent, when the stretch began.
    sent_before: u64,
    failed: u64,
    timed_out: u64,
    neutral: u64,
}

impl OutageDetector {
    pub(super) fn new() -> Self {
        Self {
            run: None,
            old_failures: 0,
            failures_since_success: 0,
            failures_per_success: 0.0,
            last_success_sent: Time(0),
        }
    }

    /// Counts `successes`, which all came after the last failure.
    pub(super) fn succeeded(&mut self, successes: u64) {
        // One real outage must not make the next one much harder to detect.
        let failures = self.failures_since_success.min(4 * self.failures_needed()) as f64;
        let after_first = MEMORY * self.failures_per_success + (1.0 - MEMORY) * failures;
        self.failures_per_success = after_first * MEMORY.powf((successes - 1) as f64);
        (self.run, self.old_failures, self.failures_since_success) = (None, 0, 0);
    }

    pub(super) fn note_success_sent(&mut self, sent_at: Time) {
        self.last_success_sent = self.last_success_sent.max(sent_at);
    }

    /// When the most recently sent of the successful attempts was sent, approximately.
    pub(super) fn last_success_sent(&self) -> Time {
        self.last_success_sent
    }

    /// Counts a failure. `sent` is the breaker's count of first attempts sent.
    pub(super) fn failed(&mut self, failure: Failure, sent: u64, now: Time) {
        let Failure { ticket, sent_at, timed_out } = failure;
        let is_first = ticket.kind == AttemptKind::First;
        self.failures_since_success += u64::from(is_first);
        // An attempt that was sent later has succeeded, so the dependency was up. This happens when
        // one shard hangs, and its timeouts arrive after the other shards' answers.
        if sent_at < self.last_success_sent || !is_first && self.run.is_none() {
            return;
        }
        let run = self.run.get_or_insert(Run {
            failures: 0,
            first_sent: sent_at,
            last_sent: sent_at,
            first_failed: now,
            last_failed: now,
            sent_before_last_failure: sent,
            stretch: Stretch { sent_before: sent, ..Stretch::default() },
        });
        if sent_at.since(run.last_sent) >= QUIET {
            run.stretch =
                Stretch { sent_before: run.sent_before_last_failure, ..Stretch::default() };
        }
        (run.first_sent, run.last_sent) = (run.first_sent.min(sent_at), run.last_sent.max(sent_at));
        (run.last_failed, run.sent_before_last_failure) = (now, sent);
        if is_first {
            run.failures += 1;
            run.stretch.failed += 1;
            run.stretch.timed_out += u64::from(timed_out);
        }
    }

    /// Counts a first attempt that is no longer pending, but neither failed nor succeeded.
    pub(super) fn ended_neutral(&mut self) {
        if let Some(run) = &mut self.run {
            run.stretch.neutral += 1;
        }
    }

    /// The evidence that the dependency is down, if there is enough.
    pub(super) fn reason_to_open(&self, sent: u64) -> Option<OpenReason> {
        let run = self.run.as_ref()?;
        let lasting = run.last_sent.since(run.first_sent);
        let came_over_time = run.last_failed.since(run.first_failed) >= SHORTEST_ERROR_SPAN
            || run.stretch.timed_out > 0;
        (lasting >= SHORTEST_OUTAGE && came_over_time && self.is_conclusive(run.failures, sent))
            .then(|| OpenReason::Streak {
                failures: run.failures,
                lasting: Duration::from_nanos(lasting),
            })
    }

    /// Whether `failures` in a row are too many for chance, with too few attempts still pending for
    /// slow successes to explain them.
    pub(super) fn is_conclusive(&self, failures: u64, sent: u64) -> bool {
        let needed = self.failures_needed();
        // Errors usually come back sooner than successes, so a pending attempt may well succeed.
        // A timeout comes back later than any success, so timeouts need no such check.
        let nearly_all_failed = self.run.as_ref().is_none_or(|Run { stretch, .. }| {
            let sent = (sent - stretch.sent_before).saturating_sub(stretch.neutral);
            stretch.failed * 100 >= sent * FAILED_PERCENT || stretch.timed_out >= needed
        });
        failures >= needed && nearly_all_failed
    }

    /// Whether there would be enough failures for an outage if the old ones still counted.
    pub(super) fn suspects_outage(&self) -> bool {
        let current = self.run.as_ref().map_or(0, |run| run.failures);
        self.old_failures > 0 && self.old_failures + current >= self.failures_needed()
    }

    fn failures_needed(&self) -> u64 {
        let failure_rate = self.failures_per_success / (self.failures_per_success + 1.0);
        ((CHANCE.ln() / failure_rate.ln()).ceil() as u64).clamp(FEWEST_FAILURES, MOST_FAILURES)
    }

    /// Ends the run if its last failure came a whole `window` before the next failing attempt was
    /// sent. The time that this attempt was pending does not count, since a hang can outlast the
    /// window.
    pub(super) fn expire(&mut self, window: u64, sent_at: Time) {
        if let Some(run) = self.run.take_if(|run| sent_at.since(run.last_failed) >= window) {
            self.old_failures += run.failures;
        }
    }

    /// Ends the run because the breaker is open. The outage is suspected until a success.
    pub(super) fn confirm_outage(&mut self) {
        (self.run, self.old_failures) = (None, MOST_FAILURES);
    }

    pub(super) fn has_run(&self) -> bool {
        self.run.is_some()
    }

    /// The calls of the current run, and the time over which they were sent.
    pub(super) fn traffic(&self) -> (u64, u64) {
        self.run.as_ref().map_or((0, 0), |run| (run.failures, run.last_sent.since(run.first_sent)))
    }
}
