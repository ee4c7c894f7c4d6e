use super::SECOND;
use crate::time::Time;

/// A run is too long for chance when its probability at the usual failure rate is below this.
const CHANCE: f64 = 1e-6;
/// The least and the most failures that a run needs, whatever the usual rate.
const FAILURES_NEEDED: (u64, u64) = (10, 1000);
/// Anything shorter is a blip, which is left to the retry budget.
const SHORTEST_RUN: u64 = SECOND;
/// How much of the estimate of the usual failure rate is kept at each success.
const MEMORY: f64 = 0.875;

/// The failures of attempts that were sent after the newest one that succeeded.
///
/// Attempts are ordered by when they were sent, and not by when they ended. So a late success from
/// before an outage does not hide the outage, and a late timeout does not look like one.
#[derive(Debug, Default)]
pub struct Run {
    failures: Option<Failures>,
    /// Attempts that were sent before this time are no evidence.
    counts_from: u64,
    successes_seen: u64,
    failures_since_success: u64,
    /// A moving average of how many requests fail for each success.
    failures_per_success: f64,
}

/// The failures in a [`Run`].
#[derive(Clone, Copy, Debug)]
pub struct Failures {
    /// How many different requests failed. One that is tried again counts once.
    pub count: u64,
    /// When the earliest of them was sent.
    pub first_sent: Time,
    /// When the latest of them was sent.
    pub last_sent: Time,
    /// When the first failure came back.
    pub began: Time,
    /// When the last failure came back.
    pub ended: Time,
}

impl Run {
    /// Takes in how many attempts have succeeded so far, which gives the usual failure rate.
    pub fn count_successes(&mut self, so_far: u64) {
        let new = so_far.saturating_sub(self.successes_seen);
        if new > 0 {
            // One real outage must not make the next one much harder to detect.
            let failures = self.failures_since_success.min(4 * self.failures_needed()) as f64;
            let after_first = MEMORY * self.failures_per_success + (1.0 - MEMORY) * failures;
            self.failures_per_success = after_first * MEMORY.powf((new - 1) as f64);
            (self.successes_seen, self.failures_since_success) = (so_far, 0);
        }
    }

    /// Notes that the dependency was up at `time`: an attempt that was sent then has succeeded.
    pub fn was_up_at(&mut self, time: Time) {
        self.counts_from = self.counts_from.max(time.0);
        self.failures.take_if(|failures| time >= failures.first_sent);
    }

    /// Adds the failure of an attempt, and says whether it is part of the run. A request that has
    /// failed before may be at fault itself, so it makes the run last, but not grow.
    pub fn failed(&mut self, sent: Time, is_first: bool, now: Time) -> bool {
        self.failures_since_success += u64::from(is_first);
        if sent.0 < self.counts_from || !is_first && self.failures.is_none() {
            return false;
        }
        let new = Failures { count: 0, first_sent: sent, last_sent: sent, began: now, ended: now };
        let failures = self.failures.get_or_insert(new);
        failures.count += u64::from(is_first);
        failures.first_sent = failures.first_sent.min(sent);
        (failures.last_sent, failures.ended) = (failures.last_sent.max(sent), now);
        true
    }

    /// Starts a new run, without evidence that the dependency was up.
    pub fn restart(&mut self) {
        self.failures = None;
    }

    /// The run's failures, if it has any.
    pub fn failures(&self) -> Option<Failures> {
        self.failures
    }

    /// Whether chance cannot explain the run's length.
    pub fn is_unlikely(&self) -> bool {
        self.failures.is_some_and(|failures| failures.count >= self.failures_needed())
    }

    /// Whether the run is [unlikely](Self::is_unlikely), and has lasted too long to be a blip.
    pub fn is_conclusive(&self) -> bool {
        let lasting =
            |it: Failures| it.last_sent.since(it.first_sent).min(it.ended.since(it.began));
        self.failures.is_some_and(|it| lasting(it) >= SHORTEST_RUN) && self.is_unlikely()
    }

    /// Whether chance cannot explain the failures since the last success, however old they are.
    pub fn has_long_had_no_success(&self) -> bool {
        self.failures_since_success >= self.failures_needed()
    }

    /// How many failures in a row chance cannot explain.
    pub fn failures_needed(&self) -> u64 {
        let failure_rate = self.failures_per_success / (self.failures_per_success + 1.0);
        ((CHANCE.ln() / failure_rate.ln()).ceil() as u64)
            .clamp(FAILURES_NEEDED.0, FAILURES_NEEDED.1)
    }
}
