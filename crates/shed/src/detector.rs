//! Decides from a route's answers whether its requests seem to be queueing behind the layer.
//!
//! High latency is no sign, since a dependency can be slow without being full. Nor is any sign proof:
//! the limit that follows has to show that it helps.

use stormbreak_core::internal::{Pace, Time};

use crate::message::Ending;
use crate::order::{Line, Order};
use crate::usual::{JITTER, Usual};
use crate::width::Width;
use crate::{CLEARLY, ENOUGH, FEW, LONG, MOST, SLOW, smooth};

/// An outage is the loss of this share of the requests, for some times the callers' patience.
const NEARLY_ALL: f64 = 0.9;
const OUTAGE: f64 = 3.0;
/// After a needless test, the next waits for this many times its length. That bounds their cost.
const CLEARED_FOR: f64 = 80.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// Requests are answered in turn, and their line gets longer and slower.
    Growth,
    /// They slow down just as far more of them come.
    Surge,
    /// Nearly all of them are being lost already.
    Outage,
}

/// What a detector has seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sign {
    pub(crate) cause: Cause,
    /// The time that the requests in flight will take, and the time that their callers have.
    pub(crate) wait: f64,
    pub(crate) patience: f64,
    /// The latency that is too long, and the one with no queue, unless the work may have become slower.
    pub(crate) long: f64,
    pub(crate) usual: Option<f64>,
    /// The server shares its time among all requests, and so answers them in any order.
    pub(crate) is_time_shared: bool,
    pub(crate) is_keyed: bool,
    /// When more than a few requests were last being answered.
    pub(crate) last_answered: Time,
}

/// A request that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub(crate) ending: Ending,
    pub(crate) latency: f64,
    /// Its time, or zero if any queue is too long, as one for the CPU is.
    pub(crate) allowed: f64,
    /// Callers are told apart, so a limit costs a small one nothing, and a late one costs it most.
    pub(crate) is_keyed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Detector {
    pub(crate) in_flight: usize,
    pub(crate) order: Order,
    pub(crate) usual: Usual,
    pub(crate) width: Width,
    /// A moving average of the latency, which is zero before the first answer.
    pub(crate) recent: f64,
    /// How fast requests start, and are answered.
    demand: Pace,
    pace: Pace,
    /// The last answer, or the end of an idle time if that was later.
    progress: Option<Time>,
    /// The answers in a row that came in turn, with the fewest in flight and the lowest latency among them.
    series: Option<(u32, f64, f64)>,
    is_growing: bool,
    /// How long callers have been seen to wait before they give up.
    gave_up: Option<f64>,
    /// The latency when requests last came at their usual pace.
    before_surge: f64,
    slow_share: f64,
    lost_share: f64,
    failing_since: Option<Time>,
    /// When an answer last came with time to spare, and its latency.
    last_quick: Option<(Time, f64)>,
    /// Until this time, a test that had this cause has shown that there is no queue.
    cleared: Option<(Time, Cause)>,
}

impl Detector {
    /// How much longer than usual its requests take.
    pub(crate) fn delay(&self, now: Time) -> f64 {
        let quiet = if self.in_flight > 0 { self.quiet_for(now) } else { 0.0 };
        (self.recent.max(quiet) - self.usual.latency).max(0.0)
    }

    /// Whether it can be in a queue that adds `delay`, and could take less than `long`.
    pub(crate) fn can_share(&self, now: Time, delay: f64, long: f64) -> bool {
        let (own, chance) = (self.delay(now), self.usual.chance());
        let is_alike = own < 2.0 * (delay + chance) && delay < 3.0 * (own + chance);
        is_alike && self.usual.latency < long && !self.order.is_split()
    }

    /// Whether it is delayed by about as much as `delay`, which is more than chance explains.
    pub(crate) fn is_delayed_by(&self, now: Time, delay: f64) -> bool {
        let own = self.delay(now);
        let is_alike = own.min(delay) > self.usual.chance() && (0.4..2.0).contains(&(own / delay));
        is_alike && self.has_slowed() && self.cleared(now).is_none()
    }

    fn has_slowed(&self) -> bool {
        self.usual.has_slowed() || self.is_growing
    }

    fn is_losing(&self) -> bool {
        self.lost_share > MOST
    }

    /// Most of its requests are lost, and none has lately been quick. A limit has nothing to spoil.
    ///
    /// It must be able to share the queue that has been losing all requests `since` then, after their
    /// `patience`. So it has had no answer in that time which took less than that.
    pub(crate) fn is_down(&self, now: Time, since: Time, patience: f64) -> bool {
        let is_over = |(at, latency): (Time, f64)| {
            let is_past = self.gave_up.is_some_and(|own| now.since(at) as f64 > own);
            is_past && (at <= since || latency > patience)
        };
        self.is_losing() && self.last_quick.is_none_or(is_over)
    }

    /// Whether it is slow and in a line, as far as it has had the requests to tell.
    pub(crate) fn may_be_queueing(&self) -> bool {
        self.is_line() && (self.usual.known().is_none() || self.usual.is_slow(self.recent))
    }

    /// Whether most of its requests are waiting their turn, if there are enough to tell.
    fn is_line(&self) -> bool {
        self.in_flight < ENOUGH as usize || self.in_flight as f64 > 2.0 * self.width.most()
    }

    /// The cause of a recent test that was needless.
    pub(crate) fn cleared(&self, now: Time) -> Option<Cause> {
        self.cleared.filter(|&(until, _)| now < until).map(|(_, cause)| cause)
    }

    /// Forgets the losses so far, and remembers the cause of a test that was `needless`.
    pub(crate) fn start_over(&mut self, now: Time, needless: Option<Cause>) {
        (self.failing_since, self.lost_share) = (None, 0.0);
        if let Some(cause) = needless {
            let until = now.plus((CLEARED_FOR * self.recent.max(LONG)) as u64);
            (self.cleared, self.series) = (Some((until, cause)), None);
        }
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
    /// Returns whether it was answered in its turn.
    pub(crate) fn follow(&mut self, now: Time, line: Line, latency: f64, ending: Ending) -> bool {
        self.in_flight -= 1;
        if ending != Ending::Answered {
            self.order.leave();
            return false;
        }
        // A rarely used route has only its last answer to go by.
        let weight = self.quiet_for(now) / (latency + self.recent).max(1.0);
        self.recent += weight.clamp(f64::from(FEW).recip(), 1.0) * (latency - self.recent);
        self.progress = Some(now);
        self.pace.record(now);
        self.width.record(self.order.overtaken(line));
        let others_are_slow = self.usual.is_slow(self.recent) || self.is_losing();
        self.order.answer(line, self.usual.is_slow(latency), others_are_slow)
    }

    pub(crate) fn observe(&mut self, now: Time, line: Line, request: Observation) -> Option<Sign> {
        let Observation { ending, latency, .. } = request;
        if ending == Ending::Answered {
            // This goes by the earlier answers, since passing over slow ones would make the mean too low.
            let has_slowed = self.usual.known().is_some() && self.usual.is_slow(self.recent);
            let is_filling = line.ahead >= FEW as usize && self.in_flight > 2 * line.ahead;
            let (gap, demand) = (self.quiet_for(now), self.demand.recent(now));
            self.usual.learn(now, latency, gap, demand, !has_slowed && !is_filling);
        }
        let is_in_turn = self.follow(now, line, latency, ending);
        let sign = match ending {
            Ending::Answered => self.answered(now, line, request, is_in_turn),
            // A caller that leaves before an answer was due says nothing about the server.
            Ending::Lost if self.usual.is_slow(latency) && latency >= self.recent / 2.0 => {
                self.lost(now, latency)
            }
            _ => None,
        };
        sign.filter(|_| self.in_flight >= ENOUGH as usize && !self.order.is_split())
    }

    fn answered(
        &mut self,
        now: Time,
        line: Line,
        it: Observation,
        is_in_turn: bool,
    ) -> Option<Sign> {
        let (latency, is_slow) = (it.latency, self.usual.is_slow(it.latency));
        self.gave_up = self.gave_up.filter(|&gave_up| latency < SLOW * gave_up);
        let patience = self.gave_up.map_or(it.allowed, |gave_up| gave_up.min(it.allowed));
        if !is_slow || latency < patience / 2.0 {
            (self.failing_since, self.last_quick) = (None, Some((now, latency)));
        }
        self.lost_share -= self.lost_share / f64::from(2 * ENOUGH);
        self.slow_share += (f64::from(is_slow) - self.slow_share) / f64::from(ENOUGH);

        // What came and went while this request ran.
        let (in_flight, ended) = (self.in_flight as f64, self.order.ended_since(line));
        let (came, expected) =
            (in_flight + ended - line.ahead as f64, latency / self.usual.spacing);
        let usual = self.usual.known();
        let has_surged = usual.is_some() && came > SLOW * expected + 2.5 * expected.sqrt() + 4.0;
        self.is_growing = self.has_grown(is_in_turn, latency);
        let has_grown = self.is_growing && is_slow;
        let is_flood = it.is_keyed
            && has_surged
            && in_flight > 2.0 * ended.max(ENOUGH.into())
            && latency > 2.0 * self.usual.latency + JITTER;
        // A runtime reads requests in batches, so a queue for the CPU shows no steady growth.
        let is_flood = is_flood || it.allowed == 0.0 && ended >= FEW.into();
        // A surge does not explain latency that was high before it.
        if self.demand.recent(now) * self.usual.spacing < CLEARLY {
            self.before_surge = self.recent;
        }
        let is_time_shared = self.recent > SLOW * self.before_surge
            && has_surged
            && self.slow_share > MOST
            && self.order.is_mixed();
        let pace = match (has_grown || is_flood, is_time_shared) {
            (true, _) => ended / latency,
            (false, true) => self.pace.recent(now),
            (false, false) => return None,
        };
        let (wait, long) = (in_flight / pace, self.long(patience));
        // A test delays requests, so it is made only while they have time to spare.
        let is_early = self.recent < LONG && self.lost_share < 1.0 - NEARLY_ALL;
        let is_cold_flood = usual.is_none() && latency < LONG && wait > 2.5 * latency;
        // Holding them for seconds needs more answers than usual, or a deadline that is not just the server's cap.
        let is_within = |times: f64| long < 2.0 * LONG || patience < times * long;
        let is_informed = match usual.map(|_| pace * self.usual.spacing > 1.0) {
            Some(true) => true,
            // Just after work has become slower there are few answers, and the expected wait is far too high.
            Some(false) => is_within(8.0) && latency > 0.7 * long,
            None => is_within(4.0),
        };
        let is_affordable =
            latency < LONG || is_informed && wait < (2.0 * long).min(patience / 2.0);
        let cause = if has_surged && is_early || is_flood || is_cold_flood {
            Cause::Surge
        } else {
            (has_grown && is_affordable && self.order.is_strict()).then_some(Cause::Growth)?
        };
        let has_time = it.allowed == 0.0 || long < MOST * patience.max(LONG / 2.0);
        // Unless more are answered than used to come, the queue comes from slower work.
        let usual = usual.filter(|_| has_surged || pace * self.usual.spacing > CLEARLY);
        let is_line = || is_time_shared || it.allowed == 0.0 || self.is_line();
        (wait > long && has_time && self.cleared(now).is_none() && is_line()).then_some(Sign {
            cause,
            wait,
            patience,
            long,
            usual,
            is_time_shared,
            is_keyed: it.is_keyed,
            last_answered: now,
        })
    }

    /// Whether the line has become longer and slower since an answer last came out of turn.
    fn has_grown(&mut self, is_in_turn: bool, latency: f64) -> bool {
        let (in_flight, rise) = (self.in_flight as f64, SLOW.sqrt());
        let (answers, fewest, lowest) = self.series.unwrap_or((0, f64::MAX, f64::MAX));
        let (fewest, lowest) = (fewest.min(in_flight), lowest.min(latency.max(self.recent)));
        self.series = is_in_turn.then_some((answers.saturating_add(1), fewest, lowest));
        is_in_turn && answers >= FEW / 2 && in_flight > rise * fewest && latency > rise * lowest
    }

    fn lost(&mut self, now: Time, latency: f64) -> Option<Sign> {
        let patience = self.gave_up.map_or(latency, |known| smooth(known, latency));
        self.gave_up = Some(patience);
        self.lost_share += (1.0 - self.lost_share) / f64::from(2 * ENOUGH);
        self.failing_since =
            (self.lost_share > NEARLY_ALL).then(|| self.failing_since.unwrap_or(now));
        // A queue slows answers down before it stops them. Any other outage is more likely to pass.
        let has_collapsed =
            self.order.is_strict() && self.recent > (patience / 2.0).max(4.0 * self.usual.latency);
        let doubt = match self.cleared(now) {
            Some(Cause::Outage) => 4.0,
            None if has_collapsed => OUTAGE.recip(),
            _ if self.usual.is_slow(self.recent / 2.0) => 1.0,
            _ => 2.0,
        };
        let last_answered = self.failing_since?;
        let has_lasted = now.since(last_answered) as f64 > doubt * OUTAGE * patience;
        // A server that has never answered is assumed to manage a few requests in the callers' time.
        let wait = self.pace.time_to_answer(now, self.in_flight as f64);
        let wait = wait.clamp(patience, patience * (1.0 + self.in_flight as f64 / 4.0));
        let (cause, long) = (Cause::Outage, patience / 2.0);
        has_lasted.then_some(Sign {
            cause,
            wait,
            patience,
            long,
            usual: None,
            is_time_shared: false,
            is_keyed: false,
            last_answered,
        })
    }

    /// The latency at which a queue is tested. That early, the requests that a needless test holds back
    /// are still answered in time.
    fn long(&self, patience: f64) -> f64 {
        LONG.min(patience / 4.0).max(4.0 * self.usual.latency)
    }

    fn quiet_for(&self, now: Time) -> f64 {
        self.progress.map_or(0.0, |progress| now.since(progress) as f64)
    }
}
