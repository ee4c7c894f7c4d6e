//! A limit pays only if it makes requests quick. Whenever they are not, it is cut on trial. If they stay
//! slow, there is no queue, and it is lifted. While they are quick, the search moves it.

use stormbreak_core::internal::{Time, in_flight_for};

use crate::detector::{Cause, Sign};
use crate::message::Ending;
use crate::sample::Sample;
use crate::search::{FEWEST, Search};
use crate::shortfall::Shortfall;
use crate::{CLEARLY, ENOUGH, FEW, LONG, SLOW, smooth};

/// A trial aims at this share of the latency that is too long. Less is easier to judge, and costs more
/// if there is no queue.
const AIM: f64 = 0.4;
/// A limit that is too low for the requests that the server is seen to work on is raised this far above them.
const ROOM: f64 = 1.2;
/// Few requests take this many deviations longer than the others.
const MARGIN: f64 = 6.0;
/// A queue that has grown gradually drains within this many times its expected wait.
const DRAINS_WITHIN: f64 = 2.5;

#[derive(Debug)]
pub(crate) struct Limit {
    value: usize,
    /// The lowest value that leaves room for the requests that the server is seen to work on.
    least: f64,
    trial: Option<Trial>,
    search: Search,
    sample: Sample,
    /// The last sample was slow. One can be by chance.
    was_slow: bool,
    /// The requests from before the last change that have yet to end.
    earlier: usize,
    updated: Time,
    /// Moving averages of the latency, and of how far single answers are from that.
    recent: f64,
    deviation: f64,
    /// The latency that is too long.
    long: f64,
    /// The requests lost since the last answer.
    lost: u32,
    /// Why it was set. This is `None` once it has made requests quick.
    cause: Option<Cause>,
    /// When a full server would have answered all its requests. It counts until a place comes free.
    drained_by: Time,
    /// It is kept for a server that seems to share its time, until the search takes over.
    shortfall: Option<Shortfall>,
    /// The requests that were in flight when their routes were limited.
    tested: f64,
}

/// What a limit is for at present.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Aim {
    /// It is to come down to the server's capacity. That makes answers quick, and can cost some.
    pub(crate) is_tight: bool,
    /// Answers that take less than this are no reason for another trial, even if they are slow.
    pub(crate) harmless: f64,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    /// The pace of answers when requests were last quick.
    pace: f64,
    /// The latency of the requests from before it, which the cut must clearly lower.
    before: f64,
    /// There is more to go by than high latency, and lifting the limit by mistake would bury the server.
    is_likely: bool,
    is_last_chance: bool,
}

impl Limit {
    /// Tests the queue that `in_flight` requests seem to be in.
    pub(crate) fn new(now: Time, in_flight: usize, sign: Sign) -> Self {
        let mut limit = Self::unproven(now, in_flight, sign);
        limit.begin_trial(sign.wait, sign.usual, sign.cause != Cause::Growth);
        if sign.is_time_shared {
            limit.shortfall = Some(Shortfall::new(now, limit.search.pace()));
        } else if sign.cause == Cause::Growth {
            limit.drained_by = now.plus((DRAINS_WITHIN * sign.wait) as u64);
        }
        limit
    }

    /// Starts with a raise and no trial, for `in_flight` requests that have been under another limit.
    pub(crate) fn raised(now: Time, in_flight: usize, sign: Sign) -> Self {
        let mut limit = Self { cause: None, lost: 0, ..Self::unproven(now, in_flight, sign) };
        limit.set((2.0 * in_flight as f64).max(FEW.into()));
        limit
    }

    fn unproven(now: Time, in_flight: usize, sign: Sign) -> Self {
        let mut limit = Self {
            value: in_flight,
            least: 0.0,
            trial: None,
            search: Search::new(in_flight.max(1) as f64 / sign.wait.max(1.0), sign.usual),
            sample: Sample::default(),
            was_slow: false,
            earlier: 0,
            updated: now,
            recent: 0.0,
            deviation: 0.0,
            long: sign.long,
            lost: if sign.cause == Cause::Outage { ENOUGH } else { 0 },
            cause: Some(sign.cause),
            drained_by: Time::NEVER,
            shortfall: None,
            tested: in_flight as f64,
        };
        limit.fit(sign.patience);
        limit
    }

    /// While nothing is answered, only a few are let in, so that a backlog of abandoned work can drain.
    pub(crate) fn value(&self) -> usize {
        if self.is_buried() { self.value.min(FEW as usize / 2) } else { self.value }
    }

    /// How long a request is expected to take under the limit.
    pub(crate) fn latency(&self) -> f64 {
        self.value as f64 / self.search.pace()
    }

    /// The time that a request needs once it has a place, with a margin of up to `most`.
    pub(crate) fn needs(&self, most: f64) -> f64 {
        match self.trial {
            Some(_) if self.lost > 0 => f64::MAX,
            Some(_) => SLOW * self.long,
            None => self.latency().max(self.recent) + (MARGIN * self.deviation).min(most),
        }
    }

    /// Whether the limit leaves a queue for requests that usually take `usual`.
    pub(crate) fn leaves_queue(&self, usual: f64) -> bool {
        let least = (3.0 * usual).max(self.long / 3.0);
        self.earlier == 0 && self.latency().min(self.recent) > least
    }

    pub(crate) fn recent(&self) -> f64 {
        self.recent
    }

    pub(crate) fn long(&self) -> f64 {
        self.long
    }

    pub(crate) fn unproven_cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Whether the requests that end now have all met the same short queue.
    pub(crate) fn is_steady(&self) -> bool {
        self.trial.is_none() && !self.search.is_raising() && self.earlier == 0
    }

    /// Whether requests take longer than the limit explains.
    pub(crate) fn is_crowded(&self) -> bool {
        self.is_on_trial() || self.recent > CLEARLY * self.latency()
    }

    /// Nothing is being answered, and a queue is the likely reason.
    pub(crate) fn is_buried(&self) -> bool {
        self.trial.is_some_and(|trial| trial.is_likely) && self.lost >= ENOUGH
    }

    pub(crate) fn has_only_gained(&self) -> bool {
        self.search.has_only_gained()
    }

    pub(crate) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Keeps a quick answer well within the time that callers have.
    pub(crate) fn fit(&mut self, patience: f64) {
        self.long = self.long.min(patience.max(LONG / f64::from(FEW)) / 2.0);
    }

    /// Leaves room for the `width` requests that the server is seen to work on at once. Too low a limit
    /// costs answers and too high a one only time, so there is more room until it `is_overloaded`.
    pub(crate) fn keep_above(&mut self, width: f64, is_overloaded: bool) {
        // Requests can overtake a real queue too, as cache hits do, so what a test shows counts for more.
        let is_full = is_overloaded && self.search.has_found_queue() && !self.is_on_trial();
        let room = if is_overloaded || self.is_on_trial() { ROOM } else { SLOW };
        self.least = if is_full { 0.0 } else { room * width };
        if self.least > ROOM * self.value as f64 {
            let earlier = self.earlier;
            self.set(self.least);
            self.earlier = self.earlier.max(earlier);
            self.search.start_reading();
        }
    }

    /// `more` requests have come under the limit, beside the `in_flight` that it had.
    pub(crate) fn take_in(&mut self, in_flight: usize, more: usize) {
        // The first cut was sized for the earlier requests' share of the server.
        if in_flight > self.value && self.cause.is_some_and(|cause| cause != Cause::Outage) {
            let (factor, earlier) = (1.0 + more as f64 / self.tested, self.earlier + more);
            self.search.expect_more(factor);
            self.set(self.value as f64 * factor);
            (self.earlier, self.tested) = (earlier, self.tested + more as f64);
        }
    }

    /// Another route has come under the limit, so what it has shown so far may have been that one's doing.
    pub(crate) fn try_afresh(&mut self) {
        // The first to start from now on may wait behind the newcomers, which can be slow ones.
        self.sample.start_after(self.value);
        if let Some(trial) = &mut self.trial {
            trial.is_likely |= self.cause != Some(Cause::Growth);
            trial.is_last_chance = false;
        }
    }

    /// Notes the start of a request beside `in_flight` others. Returns the sample that it is in.
    pub(crate) fn start(&mut self, now: Time, in_flight: usize) -> Option<u32> {
        self.read(now, in_flight, 0.0);
        self.drained_by = Time::NEVER;
        let is_full = self.sample.has_begun() || in_flight + 1 >= self.value;
        is_full.then(|| self.sample.start(now, self.value))?
    }

    /// Notes the end of one of `in_flight` requests, which may have been in a `sample`.
    pub(crate) fn end(&mut self, now: Time, in_flight: usize, end: End, sample: Option<u32>) {
        let End { ending, latency, usual } = end;
        let (was_buried, is_quick) = (self.is_buried(), latency < self.quick());
        // A request that had too little time left says nothing against the server.
        let is_excused = ending == Ending::Late && is_quick;
        let is_served = ending == Ending::Answered || is_excused;
        self.read(now, in_flight, f64::from(is_served));
        if let Some(shortfall) = self.shortfall.as_mut().filter(|_| is_served) {
            shortfall.answer(now, in_flight >= self.value);
        }
        self.earlier = self.earlier.saturating_sub(1);
        if was_buried {
            self.sample.start_over();
        }
        match ending {
            Ending::Answered => {
                self.sample.count_quick(sample.filter(|_| is_quick));
                if usual > 0.0 {
                    self.search.follow(usual);
                }
                self.answer(latency, was_buried);
            }
            Ending::Neutral => self.sample.leave_out(sample),
            _ if is_excused => self.sample.leave_out(sample),
            _ => self.lose(latency),
        }
    }

    /// Acts on what has been measured. Returns whether the limit still pays.
    pub(crate) fn review(
        &mut self,
        now: Time,
        in_flight: usize,
        last_answered: Time,
        aim: Aim,
    ) -> bool {
        self.read(now, in_flight, 0.0);
        let is_overdue = last_answered > self.drained_by && in_flight >= self.value;
        if is_overdue || self.shortfall.is_some_and(|it| it.is_clear()) {
            return false;
        }
        let Some(is_quick) = self.sample.is_quick(now, self.quick()) else { return true };
        // A limit that has passed its trial stays as it is until there is evidence against it.
        if self.trial.is_none() && self.sample.says_nothing() {
            self.sample.start_over();
            self.search.start_reading();
            return true;
        }
        let was_slow = std::mem::replace(&mut self.was_slow, !is_quick);
        let was_close = self.sample.has_quick();
        let is_harmless = self.lost == 0 && self.recent < aim.harmless;
        self.sample.start_over();
        match self.trial {
            _ if self.is_buried() => {}
            Some(_) if is_quick => {
                (self.trial, self.cause) = (None, None);
                // Readings at a very low limit take long, and all that time it may be too low.
                self.set((2.0 * self.value as f64).min(FEWEST).max(self.value as f64));
            }
            Some(trial) => return self.try_again(trial, was_close),
            None if is_quick || is_harmless || self.search.is_raising() => {
                if let Some(value) = self.search.next(self.value as f64, aim.is_tight) {
                    self.shortfall = None;
                    self.set(value);
                }
            }
            // The last cut has had no time to pay. Latency that swings by itself would pass one after another.
            None if was_slow && !self.search.has_read() => return false,
            None if was_slow => {
                self.begin_trial(self.recent.max(self.long), None, self.search.has_found_queue());
            }
            None => {}
        }
        true
    }

    fn answer(&mut self, latency: f64, was_buried: bool) {
        (self.lost, self.recent) = (0, smooth(self.recent, latency));
        if self.earlier == 0 {
            self.deviation +=
                ((latency - self.recent).abs() - self.deviation) / f64::from(2 * ENOUGH);
        }
        let Some(trial) = &mut self.trial else { return };
        if self.earlier > 0 || !self.sample.has_begun() {
            trial.before = trial.before.max(self.recent);
        }
        // An outage may have ended by itself, and then every moment under the limit costs answers.
        if was_buried && self.cause == Some(Cause::Outage) {
            (trial.is_likely, trial.is_last_chance) = (false, true);
        }
    }

    fn lose(&mut self, latency: f64) {
        self.lost = self.lost.saturating_add(1);
        if let Some(trial) = self.trial.as_mut().filter(|_| self.lost >= FEW) {
            trial.before = f64::MAX;
        }
        if self.lost == ENOUGH && self.is_buried() {
            self.fit(latency);
            self.set((AIM * self.long * self.search.pace()).min(self.value as f64));
        }
    }

    fn begin_trial(&mut self, latency: f64, usual: Option<f64>, is_likely: bool) {
        let (pace, value) = (self.search.pace(), self.value as f64);
        self.trial = Some(Trial { pace, before: 0.0, is_likely, is_last_chance: false });
        self.search = Search::new(value / latency.max(1.0), usual);
        self.set(in_flight_for(AIM * self.long, value, latency).min(value / 2.0));
    }

    /// A second trial is worth its cost if a queue is likely, or if the first was close or held nothing for long.
    fn try_again(&mut self, trial: Trial, was_close: bool) -> bool {
        let is_cheap = self.long <= LONG && (was_close || CLEARLY * trial.before < self.long);
        if trial.is_last_chance || !trial.is_likely && !is_cheap {
            return false;
        }
        let mut trial = Trial { is_likely: false, is_last_chance: true, ..trial };
        if self.cause.is_some() {
            self.set(self.value as f64 / 2.0);
        } else {
            // The requests may have become slower and need more places, and still be in a queue.
            (self.long, trial.before) = (2.0 * self.long, f64::MAX);
            self.set((AIM * self.long * trial.pace).max(f64::from(2 * ENOUGH)));
        }
        self.trial = Some(trial);
        true
    }

    fn quick(&self) -> f64 {
        self.trial.map_or(self.long, |trial| self.long.min(trial.before) / CLEARLY)
    }

    /// Only a limit that is full shows what it does.
    fn read(&mut self, now: Time, in_flight: usize, answers: f64) {
        if in_flight >= self.value && self.earlier == 0 && self.trial.is_none() {
            self.search.read(now.since(self.updated) as f64, answers);
        }
        self.updated = self.updated.max(now);
    }

    /// The second place keeps a server that has a single worker busy between requests.
    fn set(&mut self, value: f64) {
        let value = (value.max(self.least).round() as usize).max(2);
        self.earlier = if value == self.value { 0 } else { self.value };
        self.value = value;
        self.sample.start_over();
    }
}

/// How a request ended, how long it ran, and how long its route usually takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub(crate) ending: Ending,
    pub(crate) latency: f64,
    pub(crate) usual: f64,
}
