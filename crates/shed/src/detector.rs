//! Decides from a route's answers whether its requests seem to be queueing behind the layer.
//!
//! High latency is no sign, since a dependency can be slow without being full. The signs are a line
//! that keeps getting longer, a slowdown that comes with a surge in demand, and the loss of nearly
//! every request. None is proof: the limit that follows has to show that it helps.

use stormbreak_core::internal::{Pace, Time};

use crate::message::Ending;
use crate::order::{Line, Order};
use crate::{ENOUGH, FEW, LONG, MILLISECOND, SECOND, SLOW, smooth};

/// Demand that exceeds the usual by this factor is not there by chance.
const SURGE: f64 = 1.7;
/// A request is slow if it takes [`SLOW`] times the usual, plus this margin for ordinary jitter.
const JITTER: f64 = (10 * MILLISECOND) as f64;
/// What is usual is a mean over the first time. While requests are slow it follows over the second,
/// so that a growing queue does not become usual.
const USUAL_SPAN: f64 = (10 * SECOND) as f64;
const UNUSUAL_SPAN: f64 = (60 * SECOND) as f64;
/// A line is growing once it has twice become longer by this factor. A step in latency does so once.
const RISE: f64 = 1.2;
/// A queue is tested once it takes this share of the callers' time, or [`LONG`]. That early, the
/// requests that a needless test holds back are still answered in time.
const LONG_SHARE: f64 = 0.3;
/// A route is failing while it loses this share of its requests.
const MOST: f64 = 0.8;
/// That must last for this many times the callers' patience, or half as long if answers had slowed down.
const FAILING_FOR: f64 = 5.0;
/// After a needless test, the next waits for this many times its length. That bounds their cost.
const CLEARED_FOR: f64 = 50.0;

/// What a detector has seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sign {
    /// The time that the requests in flight will take, and the time that their callers have.
    pub(crate) wait: f64,
    pub(crate) patience: f64,
    /// How long the latest requests took.
    pub(crate) latency: f64,
    /// Far more requests come than usually do, or than are answered.
    pub(crate) is_surge: bool,
    /// Nearly all requests are being lost already.
    pub(crate) is_failing: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Detector {
    pub(crate) in_flight: usize,
    pub(crate) order: Order,
    /// How fast requests start, and are answered.
    demand: Pace,
    pace: Pace,
    /// The latency and the time between requests when all is calm, and the number of answers behind them.
    usual: f64,
    usual_spacing: f64,
    calm_answers: u32,
    recent: Option<f64>,
    /// The last answer, or the end of an idle time if that was later.
    progress: Option<Time>,
    growth: Option<Growth>,
    /// How long callers have been seen to wait before they give up.
    gave_up: Option<f64>,
    lost_share: f64,
    failing_since: Option<Time>,
    /// Until this time, a test has shown that slowness is no queue.
    cleared_until: Option<Time>,
}

/// A series of answers that have all waited their turn.
#[derive(Clone, Copy, Debug)]
struct Growth {
    first_latency: f64,
    /// The requests in flight at the last rise.
    in_flight: f64,
    rises: u32,
}

impl Detector {
    pub(crate) fn usual(&self) -> f64 {
        self.usual
    }

    pub(crate) fn knows_usual(&self) -> bool {
        self.calm_answers >= ENOUGH
    }

    pub(crate) fn recent(&self) -> f64 {
        self.recent.unwrap_or(0.0)
    }

    pub(crate) fn is_slow(&self, latency: f64) -> bool {
        latency > SLOW * self.usual + JITTER
    }

    /// Whether these requests have themselves slowed down to about `latency`. Where there are too few
    /// to know what is usual, it is enough that they are that slow and the sign `is_widespread`.
    pub(crate) fn shares(&self, now: Time, latency: f64, is_widespread: bool) -> bool {
        let taking = self.recent().max(if self.in_flight > 0 { self.quiet_for(now) } else { 0.0 });
        let has_slowed =
            self.is_slow(taking) && self.recent.is_some() || is_widespread && !self.knows_usual();
        has_slowed && taking >= latency / 2.0 && !self.order.is_split()
    }

    /// A test has shown that `wait` was no queue.
    pub(crate) fn clear(&mut self, now: Time, wait: f64) {
        self.cleared_until = Some(now.plus((CLEARED_FOR * wait.max(LONG)) as u64));
    }

    /// Drops the signs so far, so that another needs fresh evidence.
    pub(crate) fn start_over(&mut self) {
        (self.growth, self.failing_since, self.lost_share) = (None, None, 0.0);
    }

    pub(crate) fn start(&mut self, now: Time) -> Line {
        if self.in_flight == 0 {
            self.progress = Some(now);
        }
        self.in_flight += 1;
        self.demand.record(now);
        self.order.start(self.in_flight - 1)
    }

    /// Notes the end of a request that was under a limit, and so shows nothing about what is usual.
    /// If it was answered in its turn, returns how many ended while it ran.
    pub(crate) fn follow(
        &mut self,
        now: Time,
        line: Line,
        latency: f64,
        end: Ending,
    ) -> Option<f64> {
        self.in_flight -= 1;
        if end != Ending::Answered {
            self.order.leave();
            return None;
        }
        let recent = self.recent.unwrap_or(latency);
        // A rarely used route has only its last answer to go by.
        let weight =
            (self.quiet_for(now) / (latency + recent).max(1.0)).clamp(f64::from(FEW).recip(), 1.0);
        (self.recent, self.progress) = (Some(recent + weight * (latency - recent)), Some(now));
        self.pace.record(now);
        self.order.answer(line, self.is_slow(latency))
    }

    /// Notes the end of a request that was `allowed` so much time.
    pub(crate) fn observe(
        &mut self,
        now: Time,
        line: Line,
        latency: f64,
        allowed: f64,
        ending: Ending,
    ) -> Option<Sign> {
        if ending == Ending::Answered {
            self.learn(now, line, latency);
        }
        let ended_meanwhile = self.follow(now, line, latency, ending);
        if ending != Ending::Answered {
            // A caller that leaves before an answer was due says nothing about the server.
            let counts =
                ending == Ending::Lost && self.is_slow(latency) && latency >= self.recent() / 2.0;
            return counts.then(|| self.lost(now, latency))?;
        }
        self.gave_up = self.gave_up.filter(|&gave_up| latency < SLOW * gave_up);
        self.lost_share -= self.lost_share / f64::from(2 * ENOUGH);
        self.failing_since = self.failing_since.filter(|_| self.is_slow(latency));

        let (in_flight, recent) = (self.in_flight as f64, self.recent());
        let has_grown = self.has_grown(ended_meanwhile.is_some(), latency);
        let (demand, pace) = (self.demand.recent(now), self.pace.recent(now));
        let has_surged = self.knows_usual() && demand * self.usual_spacing > SURGE;
        // A surge fills a queue faster than answers can show. It is tested while that is still quick.
        let is_flooded = has_surged
            && self.order.is_known()
            && recent < LONG / 2.0
            && self.is_slow(recent / SLOW);
        let pace = ended_meanwhile
            .filter(|_| has_grown)
            .map(|ended| ended / latency)
            .or(is_flooded.then_some(pace))?;

        let patience = self.gave_up.map_or(allowed, |gave_up| gave_up.min(allowed));
        // With a short deadline, a smaller excess already fills the callers' time.
        let is_swamped =
            demand > SURGE * SURGE * pace || recent < LONG / 2.0 && in_flight / pace > patience;
        let is_surge = has_surged || !self.knows_usual() || is_swamped;
        let sign =
            Sign { wait: in_flight / pace, patience, latency: recent, is_surge, is_failing: false };
        let is_long = sign.wait > (LONG_SHARE * patience).min(LONG) && self.is_slow(recent);
        // A test delays requests, so it is made only while they have time to spare.
        let is_affordable = recent < patience.max(LONG) / 2.0 && !self.is_cleared(now);
        (is_long && is_affordable && self.is_one_line()).then_some(sign)
    }

    fn learn(&mut self, now: Time, line: Line, latency: f64) {
        // This goes by the earlier answers, since passing over slow ones would make the mean too low.
        let has_slowed = self.knows_usual() && self.is_slow(self.recent());
        let is_filling = line.ahead >= FEW as usize && self.in_flight > 2 * line.ahead;
        let is_calm = !has_slowed && !is_filling || self.calm_answers == 0;
        self.calm_answers = self.calm_answers.saturating_add(is_calm.into());
        let (span, least) = if is_calm {
            (USUAL_SPAN, 1.0 / f64::from(self.calm_answers))
        } else {
            (UNUSUAL_SPAN, 0.0)
        };
        let weight = (self.quiet_for(now) / span).min(f64::from(FEW).recip()).max(least);
        self.usual += weight * (latency - self.usual);
        // Averaging the time between requests keeps a few that came together from counting for much.
        let spacing = self.demand.recent(now).recip().min(USUAL_SPAN);
        let usual = if self.calm_answers <= FEW { spacing } else { self.usual_spacing };
        self.usual_spacing = usual + weight * (spacing - usual);
    }

    /// Whether the line has just become longer once more, and slower too.
    fn has_grown(&mut self, is_in_turn: bool, latency: f64) -> bool {
        let (in_flight, recent) = (self.in_flight as f64, self.recent());
        let steady = |it: &Growth| (1.0 / SLOW..SLOW).contains(&(in_flight / it.in_flight));
        let fresh = Growth { first_latency: latency.max(recent), in_flight, rises: 0 };
        self.growth = is_in_turn.then(|| self.growth.filter(steady).unwrap_or(fresh));
        let Some(growth) = self.growth.as_mut().filter(|it| in_flight >= RISE * it.in_flight)
        else {
            return false;
        };
        (growth.in_flight, growth.rises) = (in_flight, growth.rises.saturating_add(1));
        growth.rises >= 2 && latency > RISE * growth.first_latency
    }

    fn lost(&mut self, now: Time, latency: f64) -> Option<Sign> {
        let patience = self.gave_up.map_or(latency, |known| smooth(known, latency));
        self.gave_up = Some(patience);
        self.lost_share += (1.0 - self.lost_share) / f64::from(2 * ENOUGH);
        self.failing_since = (self.lost_share > MOST).then(|| self.failing_since.unwrap_or(now));
        // A queue slows answers down before it stops them. Otherwise this is more likely to pass.
        let is_likely = self.is_slow(self.recent() / 2.0) && !self.is_cleared(now);
        let has_lasted = now.since(self.failing_since?) as f64
            > FAILING_FOR * patience / if is_likely { 2.0 } else { 1.0 };
        // A server that has never answered is assumed to manage a few requests in the callers' time.
        let wait = self.pace.time_to_answer(now, self.in_flight as f64);
        let wait = wait.clamp(patience, patience * (1.0 + self.in_flight as f64 / 4.0));
        (has_lasted && self.is_one_line()).then_some(Sign {
            wait,
            patience,
            latency: patience,
            is_surge: false,
            is_failing: true,
        })
    }

    fn is_one_line(&self) -> bool {
        self.in_flight >= ENOUGH as usize && !self.order.is_split()
    }

    fn is_cleared(&self, now: Time) -> bool {
        self.cleared_until.is_some_and(|until| now < until)
    }

    fn quiet_for(&self, now: Time) -> f64 {
        self.progress.map_or(0.0, |progress| now.since(progress) as f64)
    }
}
