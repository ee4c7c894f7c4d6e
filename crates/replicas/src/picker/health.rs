//! Whether a replica, or one of its routes, rests.

use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::Time;

use super::Fault;
use super::share::Share;

/// A run of failures that is less likely than this is taken to be the replica's own fault.
const UNLIKELY: f64 = 0.01;
/// A run counts as no longer than this, so that an outage everywhere soon explains every run.
const LONGEST_RUN: u32 = 16;
/// A tier is left only after this many failures in a row, since its fallback is the worse choice.
const RUN_TO_LEAVE_TIER: u32 = 3;
const SHORTEST_REST: u64 = SECOND / 10;
/// A longer rest would lose fewer calls to trials, and notice a recovery later.
const LONGEST_REST: u64 = 5 * SECOND;
/// A call that cannot be repeated waits this much longer to be a trial, so that any other call goes first.
const HEAD_START: u64 = SECOND;
/// A replica that rests misses at least this many of its turns.
const TURNS_PER_TRIAL: u64 = 4;
/// No more than one call in this many is a replica's trial, so the default budget can retry each.
const CALLS_PER_TRIAL: u64 = 10;
/// How long a new replica takes to reach its full share.
const RAMP: u64 = 3 * SECOND / 2;
/// The same for one that returns, which is warm already.
const LONGEST_RETURN: u64 = 3 * SECOND / 4;
/// This many successes in a row halve the next rest. A replica that fails often keeps its long rests.
const SUCCESSES_TO_FORGIVE: u32 = 16;

/// The longest that a bad replica goes without a trial, counted from its last attempt.
pub(super) fn longest_gap(is_safe: bool) -> u64 {
    if is_safe { LONGEST_REST } else { LONGEST_REST + HEAD_START }
}

/// How the rest of the set is doing. A share of failures is 1 if there is nowhere else.
#[derive(Clone, Copy, Debug)]
pub(super) struct Elsewhere {
    pub(super) in_tier: f64,
    pub(super) in_other_tiers: f64,
    /// How many attempts the set has sent.
    pub(super) attempts: u64,
    /// Nothing else has failed in the tier for a long time.
    pub(super) was_calm: bool,
}

impl Elsewhere {
    /// Whether nothing has failed there for hundreds of attempts, so that bad luck is no explanation.
    fn is_flawless(self) -> bool {
        self.in_tier.min(self.in_other_tiers) < UNLIKELY / 10.0
    }

    fn explains(self, run: u32) -> bool {
        let other_tiers = if run >= RUN_TO_LEAVE_TIER { self.in_other_tiers } else { 1.0 };
        // Where every replica fails now and then, a run's first failure is no evidence.
        let evidence = run.saturating_sub(1).clamp(1, LONGEST_RUN);
        self.in_tier.min(other_tiers).powf(evidence.into()) >= UNLIKELY
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Health {
    pub(super) share: Share,
    /// Failures in a row.
    pub(super) run: u32,
    successes: u32,
    /// When the first of them was sent.
    failure_sent: Time,
    /// Attempts that were sent before its latest rest or recovery say nothing new.
    counts_from: Time,
    /// How many attempts the set had sent when its latest rest began.
    attempts_at_rest: u64,
    /// The tier's usual latency before these rests began, or 0 if that was not known.
    round_trip: u64,
    /// The length of the latest rest, less what has been forgiven.
    rest: u64,
    /// While it rests: when it may have a trial.
    trial_at: Option<Time>,
    is_on_trial: bool,
    /// The latest trial was a call that is safe to repeat.
    trial_was_safe: bool,
    /// It is most likely broken, so a call that cannot be repeated would be lost as its trial.
    spares_writes: bool,
    last_sent: Time,
    /// When its newest success was sent.
    success_sent: Time,
    /// When its share began to grow, and for how long it grows.
    ramp: (Time, u64),
}

impl Health {
    pub(super) fn new() -> Self {
        Self {
            share: Share::default(),
            run: 0,
            successes: 0,
            failure_sent: Time(0),
            counts_from: Time(0),
            attempts_at_rest: 0,
            round_trip: 0,
            rest: 0,
            trial_at: None,
            is_on_trial: false,
            trial_was_safe: true,
            spares_writes: false,
            last_sent: Time(0),
            success_sent: Time(0),
            ramp: (Time(0), 1),
        }
    }

    pub(super) fn ramping_from(now: Time) -> Self {
        Self { ramp: (now, RAMP), ..Self::new() }
    }

    /// The part of a full share that it should get.
    pub(super) fn weight(&self, now: Time) -> f64 {
        (now.since(self.ramp.0) as f64 / self.ramp.1 as f64).clamp(0.1, 1.0)
    }

    pub(super) fn is_resting(&self) -> bool {
        self.trial_at.is_some()
    }

    /// While it rests: when a call of this kind may be its trial.
    pub(super) fn trial_at(&self, is_safe: bool) -> Option<Time> {
        let gap = if self.spares_writes && !is_safe { longest_gap(is_safe) } else { 0 };
        self.trial_at.map(|at| at.max(self.last_sent.plus(gap)))
    }

    /// Whether the others have had enough calls since it began to rest. A client with few calls would
    /// otherwise spend them all on trials. Calls count when they are sent, since the others may not answer.
    pub(super) fn has_missed_turns(&self, attempts: u64, replicas: u64) -> bool {
        attempts.abs_diff(self.attempts_at_rest)
            >= (TURNS_PER_TRIAL * replicas).max(CALLS_PER_TRIAL)
    }

    /// Whether the others lack the room to do without it, because their latency has grown to `round_trip`.
    /// The longer it rests, the more growth that takes.
    pub(super) fn is_needed(&self, round_trip: u64, allowed: u64) -> bool {
        let growth = round_trip.saturating_sub(self.round_trip);
        // One that serves nothing adds no room. Its failures only keep the other calls from timing out.
        let is_dead = self.run >= LONGEST_RUN;
        let worth_a_failure =
            if is_dead { allowed / 8 } else { (self.rest / 20).min(allowed / 32) };
        self.round_trip > 0 && growth > worth_a_failure.max(self.round_trip / 4)
    }

    /// Notes an attempt. If that is the trial, the next is due when this one ends or seems lost.
    pub(super) fn sent(&mut self, now: Time, round_trip: u64, is_safe: bool) {
        self.last_sent = now;
        if self.trial_at.is_some_and(|at| at <= now) {
            self.trial_at = Some(self.latest_trial(round_trip));
            (self.is_on_trial, self.trial_was_safe) = (true, is_safe);
        }
    }

    fn latest_trial(&self, round_trip: u64) -> Time {
        self.last_sent.plus(LONGEST_REST.max(round_trip.saturating_mul(2)))
    }

    /// Whether a success that was `sent` then is the first for a long time.
    pub(super) fn was_away(&self, sent: Time) -> bool {
        sent.since(self.success_sent) >= LONGEST_REST
    }

    /// Whether a failure that was `sent` then is the first since a success.
    pub(super) fn was_working(&self, sent: Time) -> bool {
        self.run == 0 && sent >= self.counts_from
    }

    pub(super) fn succeeded(&mut self, sent: Time, was_recalled: bool, now: Time) {
        // Successes are slower than failures, so they keep coming for a while after a replica breaks.
        if sent < self.failure_sent || sent < self.counts_from {
            return;
        }
        // If it is back from a hang, the attempts that were lost in that may have yet to time out.
        if was_recalled || self.was_away(sent) {
            self.counts_from = sent;
        }
        self.success_sent = self.success_sent.max(sent);
        if self.is_resting() {
            self.ramp = (now, self.rest.clamp(1, LONGEST_RETURN));
        }
        (self.run, self.trial_at, self.is_on_trial) = (0, None, false);
        self.successes = (self.successes + 1) % SUCCESSES_TO_FORGIVE;
        if self.successes == 0 {
            self.rest /= 2;
        }
    }

    pub(super) fn failed(
        &mut self,
        fault: Fault,
        sent: Time,
        now: Time,
        round_trip: u64,
        elsewhere: Elsewhere,
    ) {
        if sent < self.counts_from {
            return;
        }
        self.last_sent = self.last_sent.max(sent);
        (self.run, self.successes) = (self.run.saturating_add(1), 0);
        if self.run == 1 {
            self.failure_sent = self.failure_sent.max(sent);
        }
        if elsewhere.explains(self.run) {
            (self.trial_at, self.is_on_trial) = (None, false);
        } else if self.is_on_trial || !self.is_resting() {
            if self.rest < SHORTEST_REST || self.round_trip == 0 {
                self.round_trip = round_trip;
            }
            self.attempts_at_rest = elsewhere.attempts;
            // Where failures come now and then, a first one is likely to stay alone. A request that is
            // throttled may be welcome a moment later, and one that is never sent is not lost.
            self.spares_writes = fault == Fault::Failed
                && elsewhere.is_flawless()
                && (self.is_on_trial || elsewhere.was_calm);
            let has_lost_trial = self.spares_writes && self.is_on_trial && !self.trial_was_safe;
            let longer = if has_lost_trial { LONGEST_REST } else { 2 * self.rest };
            let least = round_trip.max(now.since(sent));
            self.rest = longer.max(least).clamp(SHORTEST_REST, LONGEST_REST);
            self.counts_from = now;
            self.trial_at = Some(now.plus(self.rest).min(self.latest_trial(round_trip)));
            self.is_on_trial = false;
        }
    }

    /// Notes an attempt that says nothing about the replica. If it was the trial, another is due.
    pub(super) fn proved_nothing(&mut self, sent: Time, now: Time) {
        if self.is_on_trial && sent >= self.counts_from {
            (self.trial_at, self.is_on_trial, self.spares_writes) = (Some(now), false, false);
        }
    }
}
