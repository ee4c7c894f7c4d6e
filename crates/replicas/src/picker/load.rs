//! How busy and how slow a replica is.

use std::f64::consts::E;

use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::Time;

use super::health::longest_gap;

/// Differences in latency that are smaller than this are noise.
const GRAIN: f64 = 1e6;
/// A replica is not penalized until its latency is this many times the usual.
const TOLERATED: f64 = 1.5;
/// A latency counts as at most this many times the usual, so that it fades within a few seconds.
const SLOWEST: f64 = 32.0;
/// The time in which an old latency fades by a factor of e, on a logarithmic scale.
const FADE: u64 = 2 * SECOND;
/// Each recent rate limit multiplies the cost by this, so that a few outweigh any advantage in latency.
const THROTTLE_FACTOR: f64 = 8.0;
/// The cost must stay finite.
const MOST_THROTTLES: f64 = 100.0;
/// For this long after a rate limit, a replica gets no more than an even share, however quick it is.
const QUOTA_REMEMBERED: u64 = 60 * SECOND;
/// This long without an attempt is more than a first rest, or a wait behind a few others.
const LEFT_OUT: u64 = 3 * SECOND / 20;
/// The most attempts whose ages are watched.
const WATCHED: usize = 16;
/// One slow request does not make a replica hung. This many do, if nothing has overtaken them.
const STUCK_TO_HANG: usize = 3;

/// The usual latency of a tier's successes. It is a geometric mean, which a few slow ones barely move.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usual(Option<f64>);

impl Usual {
    pub(super) fn add(&mut self, latency: u64) {
        let latency = latency as f64 + GRAIN;
        // Each result moves it a sixteenth of the way. Four square roots are quicker than one power.
        let moved = |usual: f64| usual * (latency / usual).min(4.0).sqrt().sqrt().sqrt().sqrt();
        self.0 = Some(self.0.map_or(latency, moved));
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    pub(super) fn nanos(self) -> Option<u64> {
        self.0.map(|usual| usual as u64)
    }

    /// How many times the usual `latency` is.
    fn ratio(self, latency: u64) -> f64 {
        self.0.map_or(1.0, |usual| (latency as f64 + GRAIN) / usual)
    }

    /// After this long, an attempt that nothing has overtaken is stuck.
    pub(super) fn patience(self) -> Option<u64> {
        self.times(10)
    }

    /// A multiple of it that is too long to be a pause of the machine.
    fn times(self, factor: u64) -> Option<u64> {
        self.nanos().map(|usual| usual.saturating_mul(factor).max(SECOND / 4))
    }
}

/// A quantity that shrinks by a factor of e in each `lifetime`.
#[derive(Clone, Copy, Debug)]
struct Fading {
    value: f64,
    since: Time,
    lifetime: u64,
}

impl Fading {
    const ZERO: Self = Self { value: 0.0, since: Time(0), lifetime: 1 };

    fn kept(&self, now: Time) -> f64 {
        (-(now.since(self.since) as f64) / self.lifetime as f64).exp()
    }

    /// It ends at exactly zero, or it would decide every tie for good.
    fn at(&self, now: Time) -> f64 {
        if self.value < 0.05 {
            return 0.0;
        }
        Some(self.value * self.kept(now)).filter(|value| *value >= 0.05).unwrap_or(0.0)
    }
}

/// Whether `time` is too long for an attempt, and long enough between two trials.
fn outlasts_a_gap(time: u64, usual: Usual, is_safe: bool) -> bool {
    usual.patience().is_some_and(|patience| time > patience.max(longest_gap(is_safe)))
}

/// The exponent is zero for a healthy replica, and `powf` takes its time over that too.
fn power(base: f64, exponent: f64) -> f64 {
    if exponent == 0.0 { 1.0 } else { base.powf(exponent) }
}

#[derive(Debug)]
pub(super) struct Load {
    in_flight: u32,
    /// How many of those were lost in a hang that is over, and when the attempt was sent that showed it.
    lost: (u32, Time),
    /// Attempts that ended without doing the work. They stay in flight for as long as that would have taken.
    undone: Fading,
    throttles: Fading,
    /// The logarithm of how many times the usual its recent successes have taken.
    slowness: Fading,
    /// Attempts in flight that no later one has overtaken, oldest first, with their routes' latencies.
    waiting: Vec<(Time, Usual)>,
    last_sent: Time,
    /// When the replica was last recalled. If that attempt is answered, the earlier ones were lost.
    pub(super) recalled_at: Option<Time>,
}

impl Load {
    pub(super) fn new() -> Self {
        Self {
            in_flight: 0,
            lost: (0, Time(0)),
            undone: Fading::ZERO,
            throttles: Fading::ZERO,
            slowness: Fading::ZERO,
            waiting: Vec::with_capacity(WATCHED),
            last_sent: Time(0),
            recalled_at: None,
        }
    }

    /// How many times the usual its oldest attempt has taken, and its latency as a whole.
    fn ratios(&self, now: Time) -> (f64, f64) {
        let oldest =
            self.waiting.first().map_or(1.0, |(sent, usual)| usual.ratio(now.since(*sent)));
        (oldest, power(E, self.slowness.at(now)).max(oldest))
    }

    pub(super) fn is_slow(&self, now: Time) -> bool {
        self.ratios(now).1 > TOLERATED
    }

    pub(super) fn is_left_out(&self, now: Time) -> bool {
        now.since(self.last_sent) > LEFT_OUT
    }

    /// Whether the usual latency has grown by a quarter, and by `growth`, since it stopped answering.
    pub(super) fn is_missed(&self, usual: Usual, growth: u64) -> bool {
        let before = self.waiting.first().and_then(|(_, before)| before.nanos());
        before
            .zip(usual.nanos())
            .is_some_and(|(before, it)| it.saturating_sub(before) > growth.max(before / 4))
    }

    pub(super) fn has_quota(&self, now: Time) -> bool {
        self.throttles.value > 0.0 && now.since(self.throttles.since) < QUOTA_REMEMBERED
    }

    pub(super) fn cost(&self, now: Time) -> f64 {
        let (oldest, latency) = self.ratios(now);
        let penalty =
            (latency / TOLERATED).max(1.0).powi(4) * power(THROTTLE_FACTOR, self.throttles.at(now));
        // Of two that are otherwise equal, the one with an overdue attempt may be about to hang.
        let overdue = if oldest > 1.0 { 0.5 } else { 0.0 };
        (f64::from(self.at_work()) + overdue + self.undone.at(now) + 1.0) * penalty
    }

    /// When it got its last attempt, if it has any in flight.
    pub(super) fn busy_since(&self) -> Option<Time> {
        (self.at_work() > 0).then_some(self.last_sent)
    }

    fn at_work(&self) -> u32 {
        self.in_flight.saturating_sub(self.lost.0)
    }

    /// Whether it has stopped answering. An attempt is `allowed` this many nanoseconds.
    pub(super) fn is_hung(&self, now: Time, allowed: u64) -> bool {
        self.is_stuck(now, |usual| Some(usual.patience().unwrap_or(u64::MAX).min(allowed / 2)))
    }

    /// Whether it may be about to hang.
    pub(super) fn is_stalling(&self, now: Time) -> bool {
        self.is_stuck(now, |usual| usual.times(2))
    }

    /// Whether several attempts have outlasted the `patience` for their usual latency.
    pub(super) fn is_stuck(&self, now: Time, patience: impl Fn(Usual) -> Option<u64>) -> bool {
        let last = self.waiting.get(STUCK_TO_HANG - 1);
        last.is_some_and(|(sent, usual)| patience(*usual).is_some_and(|it| now.since(*sent) > it))
    }

    /// Whether stuck attempts have kept all others away for so long that it may have recovered.
    pub(super) fn is_due_a_trial(&self, is_safe: bool, now: Time) -> bool {
        let silence = now.since(self.last_sent);
        self.waiting.first().is_some_and(|(_, usual)| outlasts_a_gap(silence, *usual, is_safe))
    }

    pub(super) fn sent(&mut self, now: Time, usual: Usual) {
        self.in_flight = self.in_flight.saturating_add(1);
        self.last_sent = now;
        if self.waiting.len() < WATCHED {
            self.waiting.push((now, usual));
        }
    }

    fn ended(&mut self, sent: Time) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.lost.0 = self.lost.0.saturating_sub((sent < self.lost.1).into());
    }

    pub(super) fn answered(&mut self, sent: Time) {
        self.ended(sent);
        let is_lost = |(other, usual): &&(Time, Usual)| {
            self.recalled_at == Some(sent) && *other < sent
                || outlasts_a_gap(sent.since(*other), *usual, true)
        };
        if let count @ 1.. = self.waiting.iter().take_while(is_lost).count() {
            self.lost = (self.lost.0.saturating_add(count as u32), sent);
        }
        self.waiting.retain(|(other, _)| *other > sent);
    }

    pub(super) fn dropped(&mut self, sent: Time, now: Time) {
        self.ended(sent);
        if let Some(place) = self.waiting.iter().position(|(other, _)| *other == sent) {
            let (_, usual) = self.waiting.remove(place);
            self.would_take_at_least(now.since(sent), usual, now);
        }
    }

    fn would_take_at_least(&mut self, latency: u64, usual: Usual, now: Time) {
        if usual.ratio(latency).ln() > self.slowness.at(now) {
            self.succeeded(latency, usual, now);
        }
    }

    pub(super) fn succeeded(&mut self, latency: u64, usual: Usual, now: Time) {
        let latest = usual.ratio(latency).min(SLOWEST).ln();
        // The first answer for a long time is all that is known.
        let kept = self.slowness.kept(now).min(0.75);
        let value = self.slowness.value * kept + latest * (1.0 - kept);
        self.slowness = Fading { value, since: now, lifetime: FADE };
    }

    pub(super) fn forget_latency(&mut self) {
        self.slowness = Fading::ZERO;
    }

    pub(super) fn throttled(&mut self, now: Time) {
        let value = (self.throttles.at(now) + 1.0).min(MOST_THROTTLES);
        self.throttles = Fading { value, since: now, lifetime: FADE };
    }

    /// A quick error of any kind must not make the replica look idle, or it would draw all the calls.
    pub(super) fn did_no_work(&mut self, latency: u64, usual: Usual, now: Time) {
        self.would_take_at_least(latency, usual, now);
        // The usual latency includes the grain, so an answer that takes that long costs nothing.
        self.failed(latency.saturating_add(GRAIN as u64), usual, now);
    }

    pub(super) fn failed(&mut self, latency: u64, usual: Usual, now: Time) {
        let lifetime = usual.nanos().unwrap_or(SECOND / 10).max(1);
        let saved = (1.0 - latency as f64 / lifetime as f64).max(0.0);
        self.undone = Fading { value: self.undone.at(now) + saved, since: now, lifetime };
    }
}
