//! How busy and how slow a replica is.

use stormbreak_core::internal::Time;

use super::SECOND;
use super::health::LONGEST_REST;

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
        let moved = |usual: f64| usual * (latency / usual).min(4.0).powf(1.0 / 16.0);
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
        self.nanos().map(|usual| usual.saturating_mul(10).max(SECOND / 4))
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

#[derive(Debug)]
pub(super) struct Load {
    in_flight: u32,
    /// Attempts that ended without doing the work. They stay in flight for as long as that would have taken.
    undone: Fading,
    throttles: Fading,
    /// The logarithm of how many times the usual its recent successes have taken.
    slowness: Fading,
    /// Attempts in flight that no later one has overtaken, oldest first, with their routes' latencies.
    waiting: Vec<(Time, Usual)>,
    last_sent: Time,
}

impl Load {
    pub(super) fn new() -> Self {
        Self {
            in_flight: 0,
            undone: Fading::ZERO,
            throttles: Fading::ZERO,
            slowness: Fading::ZERO,
            waiting: Vec::with_capacity(WATCHED),
            last_sent: Time(0),
        }
    }

    pub(super) fn cost(&self, now: Time) -> f64 {
        let oldest =
            self.waiting.first().map_or(1.0, |(sent, usual)| usual.ratio(now.since(*sent)));
        let latency = self.slowness.at(now).exp().max(oldest);
        let penalty =
            (latency / TOLERATED).max(1.0).powi(4) * THROTTLE_FACTOR.powf(self.throttles.at(now));
        // Of two that are otherwise equal, the one with an overdue attempt may be about to hang.
        let overdue = if oldest > 1.0 { 0.5 } else { 0.0 };
        (f64::from(self.in_flight) + overdue + self.undone.at(now) + 1.0) * penalty
    }

    /// When it got its last attempt, if it has any in flight.
    pub(super) fn busy_since(&self) -> Option<Time> {
        (self.in_flight > 0).then_some(self.last_sent)
    }

    /// Whether it has stopped answering. An attempt is `allowed` this many nanoseconds.
    pub(super) fn is_hung(&self, now: Time, allowed: u64) -> bool {
        self.is_stuck(now, |usual| Some(usual.patience().unwrap_or(u64::MAX).min(allowed / 2)))
    }

    /// Whether several attempts have outlasted the `patience` for their usual latency.
    pub(super) fn is_stuck(&self, now: Time, patience: impl Fn(Usual) -> Option<u64>) -> bool {
        let last = self.waiting.get(STUCK_TO_HANG - 1);
        last.is_some_and(|(sent, usual)| patience(*usual).is_some_and(|it| now.since(*sent) > it))
    }

    /// Whether stuck attempts have kept all others away for so long that it may have recovered.
    pub(super) fn is_due_a_trial(&self, now: Time) -> bool {
        let patience = self.waiting.first().and_then(|(_, usual)| usual.patience());
        patience.is_some_and(|patience| now.since(self.last_sent) > patience.max(LONGEST_REST))
    }

    pub(super) fn sent(&mut self, now: Time, usual: Usual) {
        self.in_flight = self.in_flight.saturating_add(1);
        self.last_sent = now;
        if self.waiting.len() < WATCHED {
            self.waiting.push((now, usual));
        }
    }

    pub(super) fn answered(&mut self, sent: Time) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.waiting.retain(|(other, _)| *other > sent);
    }

    pub(super) fn dropped(&mut self, sent: Time, now: Time) {
        self.in_flight = self.in_flight.saturating_sub(1);
        if let Some(place) = self.waiting.iter().position(|(other, _)| *other == sent) {
            let (_, usual) = self.waiting.remove(place);
            // It would have taken at least this long.
            if usual.ratio(now.since(sent)).ln() > self.slowness.at(now) {
                self.succeeded(now.since(sent), usual, now);
            }
        }
    }

    pub(super) fn succeeded(&mut self, latency: u64, usual: Usual, now: Time) {
        let latest = usual.ratio(latency).min(SLOWEST).ln();
        // The first answer for a long time is all that is known.
        let kept = self.slowness.kept(now).min(0.75);
        let value = self.slowness.value * kept + latest * (1.0 - kept);
        self.slowness = Fading { value, since: now, lifetime: FADE };
    }

    pub(super) fn throttled(&mut self, now: Time) {
        let value = (self.throttles.at(now) + 1.0).min(MOST_THROTTLES);
        self.throttles = Fading { value, since: now, lifetime: FADE };
    }

    /// A quick error of any kind must not make the replica look idle, or it would draw all the calls.
    pub(super) fn did_no_work(&mut self, latency: u64, usual: Usual, now: Time) {
        // The usual latency includes the grain, so an answer that takes that long costs nothing.
        self.failed(latency.saturating_add(GRAIN as u64), usual, now);
    }

    pub(super) fn failed(&mut self, latency: u64, usual: Usual, now: Time) {
        let lifetime = usual.nanos().unwrap_or(SECOND / 10).max(1);
        let saved = (1.0 - latency as f64 / lifetime as f64).max(0.0);
        self.undone = Fading { value: self.undone.at(now) + saved, since: now, lifetime };
    }
}
