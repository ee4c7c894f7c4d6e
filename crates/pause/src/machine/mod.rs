//! When the next attempt may be sent. It does no I/O and is given the time. Spans are in nanoseconds,
//! and rates in attempts a second.

mod allowance;
mod background;
mod known;
mod learned;
mod meter;
mod release;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Time};
use stormbreak_core::internal::{Jitter, TIMER_TICK, nanos};

use crate::builder::Settings;
use allowance::Allowance;
pub(crate) use known::Rate;
use known::Spacing;
use learned::Learner;
use release::Release;

const SECOND: f64 = 1e9;
/// The pause is lengthened at random by up to this, so that processes do not resume in step.
const JITTER: u64 = 50_000_000;

/// What an attempt takes from the quotas.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    /// The attempts are numbered as they are sent.
    number: u64,
    cost: u32,
    /// The time that it took at the learned rate.
    learned_gap: u64,
}

/// What an attempt in line is waiting to take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    cost: u32,
    /// The time that the release leaves between it and the attempt ahead.
    gap: u64,
}

/// What becomes of an attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer<Wait> {
    Sent(Charge),
    Waits(Wait),
    /// It could have gone after this long.
    Refused(u64),
}

#[derive(Debug)]
pub(crate) struct Machine {
    settings: Settings,
    jitter: Jitter,
    /// When the pause ends, and when sending resumes.
    ends: Time,
    resumes: Time,
    release: Release,
    requests: Spacing,
    cost: Spacing,
    learner: Learner,
    allowance: Allowance,
    sent: u64,
    /// The sums of the needs of the attempts that are waiting.
    waiting_cost: u64,
    waiting_gaps: u64,
}

impl Machine {
    pub(crate) fn new(settings: Settings, jitter: Jitter) -> Self {
        Self {
            settings,
            jitter,
            ends: Time(0),
            resumes: Time(0),
            release: Release::default(),
            requests: Spacing::default(),
            cost: Spacing::default(),
            learner: Learner::default(),
            allowance: Allowance::default(),
            sent: 0,
            waiting_cost: 0,
            waiting_gaps: 0,
        }
    }

    /// The time that the pause has left, or 0 if there is none.
    pub(crate) fn remaining(&self, now: Time) -> u64 {
        self.ends.since(now)
    }

    /// Whether it holds nothing back, and will not until an attempt is throttled.
    pub(crate) fn is_open(&self) -> bool {
        !self.settings.paces && !self.release.is_on
    }

    /// Whether it knows anything about a quota that it was not told.
    pub(crate) fn has_learned(&self) -> bool {
        self.learner.gap() > 0 || self.allowance.is_known()
    }

    /// Until when nothing is sent, on the dependency's word.
    fn closed_until(&self) -> Time {
        self.ends.max(self.allowance.used_up_until())
    }

    /// When the quotas allow the next attempt.
    pub(crate) fn within_quota_at(&self) -> Time {
        let spaced = self.requests.free_at().max(self.cost.free_at()).max(self.learner.free_at());
        spaced.max(self.closed_until())
    }

    /// How long the quotas need for the attempts that are `waiting`.
    fn quota_time_for(&self, waiting: u64) -> u64 {
        let requests = self.settings.requests.map_or(0, |quota| quota.time_for(waiting));
        let cost = self.settings.cost.map_or(0, |quota| quota.time_for(self.waiting_cost));
        requests.max(cost).max(self.learner.gap().saturating_mul(waiting))
    }

    /// Takes in an attempt that may wait `until` then, when so many are `waiting` ahead of it.
    pub(crate) fn arrive(
        &mut self,
        attempt: &AttemptStart,
        until: Time,
        waiting: u64,
    ) -> Answer<Need> {
        let (now, cost) = (attempt.now(), attempt.cost());
        self.release.is_on &= waiting > 0 || now < self.resumes;
        if waiting == 0 && self.within_quota_at().max(self.resumes) <= now {
            return Answer::Sent(self.send(cost, now));
        }
        let opens = self.closed_until().max(now);
        let quota_at = self.within_quota_at().max(now).plus(self.quota_time_for(waiting));
        if opens.plus(TIMER_TICK) < until {
            let gap = self.release.arrive(attempt.is_retry(), now);
            let gap = if waiting == 0 || attempt.is_patient() { 0 } else { gap };
            let turn_at = quota_at.max(opens.plus(self.waiting_gaps + gap));
            let has_room = waiting < self.settings.max_waiting as u64;
            if attempt.is_patient() || has_room && turn_at <= latest_turn(opens, until) {
                self.waiting_cost += u64::from(cost);
                self.waiting_gaps += gap;
                return Answer::Waits(Need { cost, gap });
            }
        }
        // The release is no reason to lose a call that would have been sent had there been no pause.
        if quota_at == now {
            return Answer::Sent(self.send(cost, now));
        }
        Answer::Refused(quota_at.since(now))
    }

    /// Answers the first in line, which `arrived` and may wait `until` then. It may be told when to ask again.
    pub(crate) fn answer_first(
        &mut self,
        need: Need,
        (arrived, until): (Time, Time),
        now: Time,
    ) -> Answer<Time> {
        let (quota_at, released_at) = (self.within_quota_at(), self.release.turn_at(need.gap));
        let latest = latest_turn(quota_at.max(arrived), until);
        // It would have been throttled had there been no pause, so it is no reason to send faster.
        if arrived < self.ends && released_at > latest.max(now) {
            return Answer::Refused(released_at.since(now));
        }
        let free_at = self.resumes.max(released_at).min(latest.minus(TIMER_TICK)).max(quota_at);
        if free_at > now {
            return Answer::Waits(free_at);
        }
        self.leave(need);
        self.release.send(need.gap, now);
        Answer::Sent(self.send(need.cost, now))
    }

    /// Hears that an attempt has left the line.
    pub(crate) fn leave(&mut self, need: Need) {
        self.waiting_cost -= u64::from(need.cost);
        self.waiting_gaps -= need.gap;
    }

    fn send(&mut self, cost: u32, now: Time) -> Charge {
        let unused = now.since(self.within_quota_at().max(self.resumes));
        self.sent += 1;
        if let Some(quota) = self.settings.requests {
            self.requests.take_with_burst(quota.time_for(1), quota.burst(), now);
        }
        if let Some(quota) = self.settings.cost {
            self.cost.take_with_burst(quota.time_for(cost.into()), quota.burst(), now);
        }
        self.allowance.take(now);
        let learned_gap = if self.settings.paces { self.learner.send(unused, now) } else { 0 };
        Charge { number: self.sent, cost, learned_gap }
    }

    /// Takes back the charge of an attempt that was not sent after all.
    pub(crate) fn unsend(&mut self, charge: Charge, now: Time) {
        self.sent -= u64::from(self.sent == charge.number);
        self.settings.requests.inspect(|quota| self.requests.undo(quota.time_for(1)));
        self.settings.cost.inspect(|quota| self.cost.undo(quota.time_for(charge.cost.into())));
        self.allowance.undo();
        if self.settings.paces {
            self.learner.unsend(charge.learned_gap, now);
        }
    }

    /// Corrects the cost that an attempt was charged.
    pub(crate) fn correct(&mut self, estimated: u32, actual: u32, now: Time) {
        let Some(quota) = self.settings.cost else { return };
        let difference = quota.time_for(estimated.abs_diff(actual).into());
        if actual > estimated {
            self.cost.take_with_burst(difference, quota.burst(), now);
        } else {
            self.cost.refund(difference, quota.period / 2, now);
        }
    }

    /// Learns from what the dependency has said about its rate limit.
    pub(crate) fn record(&mut self, charge: Option<Charge>, end: &AttemptEnd, now: Time) {
        let longest = self.settings.max_pause;
        let hint = end.rate_limited_for().map(|hint| nanos(hint).min(longest));
        if let Some(hint) = hint.filter(|hint| *hint > 0) {
            self.pause(hint, now);
        }
        let Some(Charge { number, .. }) = charge.filter(|_| self.settings.paces) else { return };
        if let Some(quota) = end.quota() {
            let renews_in = nanos(quota.renews_in()).min(longest);
            self.allowance.hear(number, self.sent, quota.remaining(), renews_in, now);
        }
        if let Some(hint) = hint {
            self.learner.throttled(number, self.sent, hint, now.since(end.sent_at()), now);
        }
    }

    /// Pauses for `hint`, unless the present pause lasts longer.
    fn pause(&mut self, hint: u64, now: Time) {
        if now.plus(hint) > self.ends {
            self.ends = now.plus(hint);
            self.resumes = self.ends.plus(self.jitter.up_to(JITTER.min(hint / 50)));
            self.release.is_on = true;
        }
    }
}

/// A call that waits must be left some of its time for its attempt.
fn latest_turn(from: Time, until: Time) -> Time {
    from.plus(until.since(from) / 4 * 3)
}

/// The time between attempts at `rate`.
fn gap_at(rate: f64) -> u64 {
    (SECOND / rate) as u64
}
