//! The adaptive limit's rules, as a state machine that reads no clock and takes no lock.
//!
//! Latencies are judged as shares of the *allowed* time, which is the longest that any recent attempt
//! had. A caller in a hurry therefore cannot lower the limit for the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use stormbreak_core::Route;
use stormbreak_core::evidence::{Peak, RouteTable, Run, SECOND, Totals, WaitingRoom};
use stormbreak_core::internal::{Pace, Time, in_flight_for};

use crate::LimitReason;

/// The limit aims at this latency. A higher one leaves less room for chance, and a lower one refuses
/// more calls that would have been in time.
const TARGET: f64 = 0.6;
/// Latency below this is quick, and latency above `SLOW` is slow.
const QUICK: f64 = 0.25;
const SLOW: f64 = 0.4;
/// A queue delays every attempt, so it takes this many slow successes in a row to show one.
const SLOW_IN_A_ROW: u8 = 5;
/// Latency that has only doubled is weaker evidence.
const DOUBLED_IN_A_ROW: u8 = 15;
/// A queue grows gradually, so the last success before its timeouts took at least this long. Before
/// a hang or a pause, it did not.
const NEARLY_LATE: f64 = 0.9;
/// A call that has waited is sent once it would need only this share of its remaining time.
const IN_TIME: f64 = 0.75;
/// Attempts are certain to time out once those in flight would take this long at the best recent pace.
const HOPELESS: f64 = 1.5;
/// How far each success moves the averages. More follows a change sooner, and less is steadier.
const WEIGHT: f64 = 0.25;
/// The limit lets go when it has not been needed for this many times the allowed time.
const CALM_FOR: f64 = 2.0;
/// A cut to this share must bring latency down.
const DEEP_CUT: f64 = 0.2;
/// Latency that has come down to this share is falling, and not just varying.
const FALLING: f64 = 0.8;
/// After a cut that did not help, the limit stays away for this many times the allowed time.
const AWAY_FOR: f64 = 30.0;
/// How long the allowed time takes to count half as much.
const HALF_LIFE: u64 = 20 * SECOND;

/// An attempt that has succeeded or timed out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) sent: Time,
    /// The nanoseconds that it had.
    pub(crate) time_limit: u64,
    /// The attempts that were in flight when it was sent, itself included.
    pub(crate) in_flight: u64,
}

#[derive(Debug, Default)]
struct RouteRecord {
    /// A moving average of the route's latency since it began to slow down, and its lowest value.
    latency: Option<(f64, f64)>,
    /// The latest successes that took over twice the lowest latency, and those that were also slow.
    doubled_in_a_row: u8,
    slow_in_a_row: u8,
    /// The route has timed out, or has been found in the queue.
    is_held: bool,
}

#[derive(Debug)]
struct Engaged {
    reason: LimitReason,
    since: Time,
    /// When latency first stopped being slow. Until then the limit aims at `QUICK`, which a queue
    /// that others keep full does not reach.
    worked_at: Option<Time>,
    limit: u64,
    /// When an attempt was last refused, or was not quick.
    last_needed: Time,
    last_adjusted: Time,
    /// The share to which the limit has been cut since latency was last at the target.
    cut_to: f64,
    /// The latency, as a share of the allowed time, when `cut_to` was last 1.
    cut_from: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Machine {
    engaged: Option<Engaged>,
    /// Before the limit engages, attempts that would be late are delayed until this time. New capacity
    /// may yet serve them. If they were sent, the dependency would waste its time on them.
    delays_until: Option<Time>,
    /// Each attempt that is being delayed holds a clone.
    pub(crate) delayed: Arc<()>,
    allowed: Peak,
    /// The pace at which attempts end.
    pace: Pace,
    ended_seen: u64,
    /// Moving averages over the successes: their latency, and the attempts in flight when they were sent.
    latency: f64,
    in_flight: f64,
    /// When the newest success was sent, and its latency.
    newest_success: (u64, f64),
    timeouts: Run,
    routes: RouteTable<RouteRecord>,
    /// When a route was last noted in `routes`.
    last_trouble: u64,
    pub(crate) waiting_room: WaitingRoom,
    /// Until when a trigger is ignored, because the cut that it led to did not help.
    away: Option<(LimitReason, Time)>,
    latest: u64,
}

impl Machine {
    /// Takes in the totals, and lets go if the limit has not been needed for a while.
    pub(crate) fn catch_up(&mut self, totals: Totals, now: Time) -> Option<LimitReason> {
        // Each paused runtime has a clock of its own. Times that are kept from another mean nothing.
        if now.0 < std::mem::replace(&mut self.latest, now.0) {
            let old = std::mem::replace(self, Self { latest: now.0, ..Self::default() });
            return old.engaged.map(|_| LimitReason::Idle);
        }
        self.timeouts.count_successes(totals.succeeded);
        self.waiting_room.note_traffic(totals, now);
        let ended = totals.admitted.saturating_sub(totals.in_flight);
        if ended > self.ended_seen {
            self.pace.record_many(ended - std::mem::replace(&mut self.ended_seen, ended), now);
        }

        if !self.is_calm(now) {
            return None;
        }
        self.routes.clear();
        let is_idle = now.since(Time(self.last_trouble)) >= self.span(CALM_FOR);
        self.let_go(if is_idle { LimitReason::Idle } else { LimitReason::Recovered })
    }

    /// Whether what is known about a queue is out of date.
    pub(crate) fn is_calm(&self, now: Time) -> bool {
        let last_needed =
            self.engaged.as_ref().map_or(Time(self.last_trouble), |it| it.last_needed);
        now.since(last_needed) >= self.span(CALM_FOR)
    }

    /// Until when attempts that would be late are delayed.
    pub(crate) fn delays_until(&self) -> Time {
        self.delays_until.filter(|_| self.engaged.is_none()).unwrap_or(Time(0))
    }

    /// Whether an attempt that has `time` left would be late behind `in_flight` others.
    pub(crate) fn would_be_late(
        &mut self,
        route: Route,
        time: u64,
        in_flight: u64,
        now: Time,
    ) -> bool {
        self.routes.get(route).is_some_and(|record| record.is_held)
            && self.time_to_answer(in_flight as f64, now) > IN_TIME * time as f64
    }

    /// How long the last of `in_flight` attempts takes, by the more hopeful of two estimates.
    fn time_to_answer(&self, in_flight: f64, now: Time) -> f64 {
        self.pace.time_to_answer(now, in_flight).min(self.latency * in_flight / self.in_flight)
    }

    /// Whether there is room for an attempt that has `time` left, beside `in_flight` others.
    pub(crate) fn admit(
        &mut self,
        route: Route,
        time: u64,
        is_waiting: bool,
        in_flight: u64,
        now: Time,
    ) -> bool {
        // The limit was set by callers who wait far less long, and says nothing about this one.
        let is_patient = time > self.span(2.0);
        let is_held = self.routes.get(route).is_some_and(|record| record.is_held);
        let (Some(limit), true, false) = (self.limit(), is_held, is_patient) else { return true };
        let admits = match is_waiting {
            false => in_flight < limit,
            // Holding back a loop's call only loses its job, so it goes as soon as it would be in time.
            true => {
                in_flight
                    < self.while_draining(in_flight_for(
                        IN_TIME * time as f64,
                        self.in_flight,
                        self.latency,
                    ) as u64)
            }
        };
        if let (false, Some(engaged)) = (admits, &mut self.engaged) {
            engaged.last_needed = now;
        }
        admits
    }

    pub(crate) fn succeeded(
        &mut self,
        sample: Sample,
        route: Route,
        in_flight: u64,
        now: Time,
    ) -> Option<LimitReason> {
        self.allowed.note(sample.time_limit as f64, HALF_LIFE, now);
        let (latency, allowed) = (now.since(sample.sent) as f64, self.allowed.get());
        let (mut is_held, mut is_queued) = (false, false);
        let is_known = self.engaged.is_some() && self.routes.get(route).is_some();
        if is_known || latency > allowed * QUICK / 2.0 {
            let unanswered = in_flight + Arc::strong_count(&self.delayed) as u64 - 1;
            let is_many = unanswered >= self.timeouts.failures_needed();
            // In a small client, chance alone makes the attempts in flight vary by a few times `noise`.
            let (count, noise) = (unanswered as f64, (unanswered as f64).sqrt());
            let backlog = self.time_to_answer(count - noise, now) / allowed;
            // Once answers are nearly late, delays come too late to prevent the timeouts.
            let is_long = backlog > 1.0 && self.latency < allowed * IN_TIME;
            let is_hopeless =
                is_many && self.pace.time_to_answer(now, count - 2.0 * noise) > allowed * HOPELESS;
            let record = self.routes.entry(route);
            let (recent, lowest) = record.latency.get_or_insert((latency, latency));
            *recent += WEIGHT * (latency - *recent);
            *lowest = lowest.min(*recent);
            // A route that has always been slow is not in a queue, however many calls it gets.
            let is_doubled = latency > 2.0 * *lowest;
            let extend = |in_a_row: u8, holds| if holds { in_a_row.saturating_add(1) } else { 0 };
            record.doubled_in_a_row = extend(record.doubled_in_a_row, is_doubled);
            record.slow_in_a_row =
                extend(record.slow_in_a_row, is_doubled && latency > allowed * SLOW);
            is_queued = is_hopeless && record.slow_in_a_row >= SLOW_IN_A_ROW;
            let is_full = is_many && is_long && record.doubled_in_a_row >= DOUBLED_IN_A_ROW;
            record.is_held |= is_queued || is_full;
            if is_full {
                self.delays_until.get_or_insert(now.plus(allowed as u64));
            } else if backlog < SLOW {
                self.delays_until = None;
            }
            (is_held, self.last_trouble) = (record.is_held, now.0);
        }
        if self.engaged.is_some() && !is_held {
            return None;
        }

        self.timeouts.was_up_at(sample.sent);
        if sample.sent.0 >= self.newest_success.0 {
            self.newest_success = (sample.sent.0, latency);
        }
        let weight = if self.in_flight == 0.0 { 1.0 } else { WEIGHT };
        self.latency += weight * (latency - self.latency);
        self.in_flight += weight * (sample.in_flight as f64 - self.in_flight);
        match self.engaged {
            Some(_) => self.adjust(sample.sent, now),
            None => self.engage(is_queued.then_some(LimitReason::GrowingQueue)?, now),
        }
    }

    pub(crate) fn timed_out(
        &mut self,
        sample: Sample,
        route: Route,
        now: Time,
    ) -> Option<LimitReason> {
        self.allowed.note(sample.time_limit as f64, HALF_LIFE, now);
        if now.since(sample.sent) < self.span(0.5) || !self.timeouts.failed(sample.sent, true, now)
        {
            return None;
        }
        (self.routes.entry(route).is_held, self.last_trouble) = (true, now.0);
        if let Some(engaged) = &mut self.engaged {
            engaged.last_needed = now;
            // A cut cannot show in the latency while an old backlog drains.
            if self.timeouts.is_unlikely() {
                engaged.cut_to = 1.0;
            }
            return None;
        }
        // A queue that was found before explains the timeouts too, however suddenly they have come.
        let was_queue = self.newest_success.1 > self.allowed.get() * NEARLY_LATE
            || self.delays_until.is_some()
            || self.away.is_some_and(|(_, until)| now < until);
        self.engage(
            (was_queue && self.timeouts.is_conclusive()).then_some(LimitReason::Timeouts)?,
            now,
        )
    }

    /// Notes that an attempt would still be late when its delay is over, so the queue is a lasting one.
    pub(crate) fn delay_ran_out(&mut self, now: Time) -> Option<LimitReason> {
        let is_new = self.engaged.is_none() && self.delays_until.is_some();
        self.engage(is_new.then_some(LimitReason::GrowingQueue)?, now)
    }

    fn engage(&mut self, reason: LimitReason, now: Time) -> Option<LimitReason> {
        if self.away.is_some_and(|(trigger, until)| trigger == reason && now < until) {
            return None;
        }
        let takes = if reason == LimitReason::Timeouts { self.span(1.0) } else { 0 };
        self.waiting_room.note_failures_take(takes);
        self.engaged = Some(Engaged {
            reason,
            since: now,
            worked_at: None,
            limit: self.limit_for(QUICK, now),
            last_needed: now,
            last_adjusted: now,
            cut_to: 1.0,
            cut_from: 1.0,
        });
        Some(reason)
    }

    /// Follows the averages, and lets go if a deep cut has not brought latency down. The queue is
    /// then someone else's, or there is none.
    fn adjust(&mut self, sent: Time, now: Time) -> Option<LimitReason> {
        // Other clients of the same queue need time to see that their cuts have worked too.
        let worked_at = self.engaged.as_ref()?.worked_at;
        let is_settled = worked_at.is_some_and(|at| now.since(at) >= self.span(CALM_FOR));
        let target = if is_settled { TARGET } else { QUICK };
        let away_until = now.plus(self.span(AWAY_FOR));
        let (limit, share) = (self.limit_for(target, now), self.latency / self.allowed.get());
        let engaged = self.engaged.as_mut()?;
        let elapsed = now.since(std::mem::replace(&mut engaged.last_adjusted, now));
        engaged.limit = limit;
        if share > QUICK {
            engaged.last_needed = now;
        }
        if sent < engaged.since {
            return None;
        }
        if share <= if worked_at.is_some() { TARGET } else { SLOW } {
            (engaged.worked_at, engaged.cut_to) = (worked_at.or(Some(now)), 1.0);
            return None;
        }
        // While latency keeps falling, the cut is working.
        if engaged.cut_to == 1.0 || share < FALLING * engaged.cut_from {
            (engaged.cut_to, engaged.cut_from) = (1.0, share);
        }
        // A small client's average lags far behind a queue that is draining.
        let share = share.min(now.since(sent) as f64 / self.allowed.get());
        if share <= SLOW {
            return None;
        }
        // Each round trip cuts by the same factor. The limit itself is too noisy in a small client.
        engaged.cut_to *= (target / share).min(1.0).powf((elapsed as f64 / self.latency).min(0.5));
        // A cut that has worked before gets far longer. With many clients, latency settles a little above
        // the target, and each one that lets go spoils the cuts of the others.
        if engaged.cut_to > DEEP_CUT.powi(if worked_at.is_some() { 6 } else { 1 }) {
            return None;
        }
        self.away = Some((engaged.reason, away_until));
        self.let_go(LimitReason::NoEffect)
    }

    /// The attempts in flight at which latency would be at `target`, if it is caused by a queue.
    fn limit_for(&self, target: f64, now: Time) -> u64 {
        let exact = in_flight_for(self.allowed.get() * target, self.in_flight, self.latency);
        // Rounding at random makes many small clients right on average.
        let seed = (self.latency.to_bits(), now.since(Time(self.newest_success.0)));
        let chance = BuildHasherDefault::<DefaultHasher>::default().hash_one(seed) as f64;
        ((exact + chance / u64::MAX as f64) as u64).max(1)
    }

    pub(crate) fn let_go(&mut self, reason: LimitReason) -> Option<LimitReason> {
        if reason != LimitReason::NoEffect {
            self.delays_until = None;
        }
        self.engaged.take()?;
        self.routes.clear();
        Some(reason)
    }

    /// The limit, if it is engaged.
    pub(crate) fn limit(&self) -> Option<u64> {
        self.engaged.as_ref().map(|engaged| self.while_draining(engaged.limit))
    }

    /// While every attempt times out, a small part of `limit` is used, so that the backlog drains.
    fn while_draining(&self, limit: u64) -> u64 {
        if self.timeouts.is_unlikely() { limit.div_ceil(8) } else { limit }
    }

    /// The successes in each second, by Little's law.
    pub(crate) fn throughput(&self) -> u64 {
        in_flight_for(SECOND as f64, self.in_flight, self.latency).round() as u64
    }

    /// The recent successes' latency, in nanoseconds.
    pub(crate) fn latency(&self) -> u64 {
        self.latency as u64
    }

    /// `share` of the allowed time, in nanoseconds.
    pub(crate) fn span(&self, share: f64) -> u64 {
        (self.allowed.get() * share) as u64
    }
}
