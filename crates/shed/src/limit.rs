//! Finds how many requests the server can work on at once.
//!
//! Above that number, latency is proportional to the limit and the pace of answers is constant. Below
//! it, the pace is proportional to the limit. So every change of the limit is an experiment: a cut
//! stays if it costs no answers, and a raise stays if it gains some.

use stormbreak_core::internal::{Time, in_flight_for};

use crate::detector::Sign;
use crate::message::Ending;
use crate::reading::{Estimate, Reading, SAME};
use crate::{ENOUGH, FEW, LONG, SECOND, SLOW};

/// A cut leaves this share of the limit. A deeper one is easier to judge, and costs more if it is wrong.
const CUT: f64 = 0.4;
/// A raise multiplies the limit by this. It must gain far more answers than a reading can by chance.
const RAISE: f64 = 2.0;
/// The limit is this multiple of the capacity. More wastes latency, and less risks idle workers.
const HEADROOM: f64 = 1.35;
/// A pace that is this share of another is as good. Where that is in doubt, the higher limit is kept.
const NEARLY: f64 = 0.92;
/// The readings between the first two experiments, and between later ones. Fewer would follow a change
/// sooner, and cost more answers.
const FIRST_REST: u32 = 4;
const REST: u32 = 16;
/// The limit is stuck when nothing is answered in this many times its latency, and in a second.
const STUCK: f64 = 10.0;

#[derive(Debug)]
pub(crate) struct Limit {
    value: usize,
    /// The server's capacity.
    pace: Estimate,
    /// The pace at which the limit was last known to be high enough.
    tested_pace: f64,
    /// The time that callers have.
    pub(crate) patience: f64,
    phase: Phase,
    reading: Reading,
    updated: Time,
    /// The last answer, or the end of an idle time if that was later, and the requests lost since then.
    progress: Time,
    lost: u32,
    /// The readings left until the next experiment, and those between it and the one after.
    rest: u32,
    next_rest: u32,
    was_raised: bool,
    has_searched: bool,
    /// A cut has cost no answers, so there is a queue.
    has_paid: bool,
    /// Demand has surged, or a cut has paid. Lifting the limit by mistake would then bury the server.
    is_likely: bool,
    is_second_try: bool,
    was_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Measures the pace that the first cut has to keep.
    Start,
    Hold,
    Cut {
        from: usize,
    },
    Raise {
        from: usize,
    },
    /// Nothing is answered, so only probes are let in. A backlog of abandoned work can then drain.
    Closed {
        since: Time,
        next_probe: Time,
        first_answer: Option<Time>,
    },
}

/// The limit costs answers, so it must be lifted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DoesNotPay;

impl Limit {
    /// Stops the `in_flight` requests that gave `sign` from growing.
    pub(crate) fn new(now: Time, in_flight: usize, sign: Sign) -> Self {
        let value = in_flight.max(1);
        let mut limit = Self {
            value,
            pace: Estimate::guess(value as f64 / sign.wait.max(1.0)),
            tested_pace: 0.0,
            patience: sign.patience,
            phase: Phase::Start,
            reading: Reading::default(),
            updated: now,
            progress: now,
            lost: 0,
            rest: 1,
            next_rest: FIRST_REST,
            was_raised: false,
            has_searched: false,
            has_paid: false,
            is_likely: sign.is_surge,
            is_second_try: false,
            was_closed: false,
        };
        if sign.is_failing {
            limit.close(now);
        } else if sign.is_surge && sign.latency < LONG / 2.0 && value > 4 * ENOUGH as usize {
            // A flood has filled the server too far, while its answers are still quick.
            let share = (RAISE * LONG / sign.wait).clamp(CUT, 1.0);
            limit.value = (share * value as f64).ceil() as usize;
        }
        limit
    }

    pub(crate) fn value(&self) -> usize {
        self.value
    }

    /// How long a request is expected to take under the limit.
    pub(crate) fn latency(&self) -> f64 {
        self.value as f64 * self.spacing()
    }

    /// The expected time from one answer to the next.
    pub(crate) fn spacing(&self) -> f64 {
        self.pace.get().recip()
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed { .. })
    }

    /// Whether it has yet to show that there is a queue.
    pub(crate) fn is_on_trial(&self) -> bool {
        !self.has_paid
    }

    pub(crate) fn is_likely(&self) -> bool {
        self.is_likely
    }

    pub(crate) fn has_searched(&self) -> bool {
        self.has_searched
    }

    pub(crate) fn has_room(&self, now: Time, in_flight: usize) -> bool {
        match self.phase {
            Phase::Closed { next_probe, .. } => now >= next_probe,
            _ => in_flight < self.value,
        }
    }

    /// A route that has `in_flight` requests has come under the limit.
    pub(crate) fn cover(&mut self, in_flight: usize) {
        if in_flight > self.value / FEW as usize && !self.is_closed() {
            self.set((self.value + in_flight) as f64, Phase::Start);
        }
    }

    /// Admits a request beside `in_flight` others.
    pub(crate) fn admit(&mut self, now: Time, in_flight: usize) {
        self.update(now, in_flight);
        let interval = (self.latency() / STUCK).max(STUCK / 2.0 * self.spacing());
        if let Phase::Closed { next_probe, .. } = &mut self.phase {
            *next_probe = now.plus(interval as u64);
        }
    }

    /// Notes the end of one of `in_flight` requests, whose route usually takes `usual`.
    pub(crate) fn end(
        &mut self,
        now: Time,
        in_flight: usize,
        started: Time,
        ending: Ending,
        usual: f64,
    ) {
        self.update(now, in_flight);
        if in_flight >= self.value {
            self.reading.end(ending, usual);
        }
        self.lost = self.lost.saturating_add((ending == Ending::Lost).into());
        if ending != Ending::Answered {
            return;
        }
        (self.progress, self.lost) = (now, 0);
        if let Phase::Closed { since, first_answer, .. } = &mut self.phase
            && started >= *since
        {
            first_answer.get_or_insert(now);
            if (now.since(started) as f64) < (self.patience / 2.0).max(HEADROOM * usual) {
                (self.phase, self.reading) = (Phase::Start, Reading::after(self.value));
            }
        }
    }

    /// Acts on what has been measured. Experiments can cost answers, so after the first they wait
    /// until the server `is_overloaded`.
    pub(crate) fn review(
        &mut self,
        now: Time,
        in_flight: usize,
        is_overloaded: bool,
    ) -> Result<(), DoesNotPay> {
        self.update(now, in_flight);
        if let Phase::Closed { since, first_answer, .. } = self.phase {
            // Behind a backlog, the probes soon get quicker once one has been answered.
            let stays_slow =
                first_answer.is_some_and(|at| now.since(at) as f64 > LONG.max(self.patience / 2.0));
            let is_hopeless = now.since(since) as f64 > 2.0 * STUCK * self.latency().max(LONG);
            return if stays_slow || is_hopeless { Err(DoesNotPay) } else { Ok(()) };
        }
        let is_stuck =
            now.since(self.progress) as f64 > (STUCK * self.latency()).max(SECOND as f64);
        if is_stuck || self.lost >= ENOUGH || self.reading.is_behind() && self.lost >= FEW / 2 {
            // With no answers, closing can cost none. But if it has just been tried, it was no cure.
            if self.was_closed || !self.is_likely {
                return Err(DoesNotPay);
            }
            self.close(now);
            return Ok(());
        }
        let is_over = match self.phase {
            Phase::Start => self.reading.has(self.value / 2),
            Phase::Raise { .. } if self.reading.is_ahead() => true,
            _ => self.reading.has(self.value) || self.reading.is_behind(),
        };
        if is_over { self.judge(self.reading, is_overloaded) } else { Ok(()) }
    }

    fn judge(&mut self, reading: Reading, is_overloaded: bool) -> Result<(), DoesNotPay> {
        let (value, gain) = (self.value as f64, reading.pace() * self.spacing());
        let has_fallen = reading.is_behind() || gain < self.pace.margin();
        // Quick requests give quick readings, which soon correct a limit that is too low.
        let long = self.long().max(RAISE * reading.usual());
        match self.phase {
            Phase::Start
                if self.was_closed
                    && gain < self.pace.margin()
                    && value / reading.pace() > long.max(LONG) =>
            {
                return Err(DoesNotPay);
            }
            Phase::Start | Phase::Closed { .. } => {
                self.pace = Estimate::of(reading);
                if !self.cut(reading) {
                    self.raise();
                }
            }
            Phase::Cut { from } if has_fallen && !self.has_paid => return self.try_again(from),
            Phase::Cut { from } if has_fallen => {
                // By Little's law, the capacity is the full pace times the latency with no queue.
                let capacity = if reading.is_telling() {
                    (value / gain).max(value).min(from as f64)
                } else {
                    from as f64
                };
                let to = capacity / self.pace.margin() + 1.0;
                self.set(to, Phase::Raise { from: to.round() as usize });
            }
            Phase::Cut { from } => self.keep_cut(reading, from, is_overloaded),
            Phase::Raise { .. } if reading.is_ahead() || gain * self.pace.margin() > 1.0 => {
                if !self.has_paid || self.latency() > RAISE * long {
                    return Err(DoesNotPay);
                }
                self.pace = Estimate::guess(self.pace.get() / self.pace.margin());
                self.raise();
            }
            Phase::Raise { from } if gain * NEARLY > 1.0 => {
                // After a clear gain, there may be more to have.
                if gain * SAME > 1.0 {
                    self.tested_pace = f64::INFINITY;
                }
                self.set(value.min(gain * from as f64), Phase::Hold)
            }
            Phase::Raise { from } => self.set(from as f64, Phase::Hold),
            Phase::Hold if has_fallen => {
                self.pace = Estimate::guess(self.pace.get() * self.pace.margin());
                if self.latency() > long {
                    return self.try_again(self.value);
                }
                (self.rest, self.was_raised) = (0, false);
                self.set(value, Phase::Hold);
            }
            Phase::Hold => self.hold(reading, is_overloaded),
        }
        Ok(())
    }

    /// A reading can be wrong by chance, so a limit that is likely to be needed gets a second trial.
    fn try_again(&mut self, value: usize) -> Result<(), DoesNotPay> {
        if !self.is_likely || self.is_second_try {
            return Err(DoesNotPay);
        }
        (self.is_second_try, self.has_paid) = (true, false);
        self.set(value as f64, Phase::Start);
        Ok(())
    }

    fn keep_cut(&mut self, reading: Reading, from: usize, is_overloaded: bool) {
        let has_cost_nothing = reading.pace() * self.spacing() > NEARLY;
        (self.has_paid, self.is_likely, self.was_closed) = (true, true, false);
        self.has_searched |= is_overloaded;
        self.pace.add(reading);
        self.tested_pace = self.pace.get();
        let goes_on = is_overloaded || self.latency() > self.long();
        if goes_on && self.cut(reading) {
            return;
        }
        // The usual latency is known more exactly than this one, but it may be out of date.
        let latency = self.value as f64 / reading.pace();
        let unloaded = if goes_on && has_cost_nothing && latency < RAISE * reading.usual() {
            reading.usual()
        } else {
            latency
        };
        self.set(self.enough_for(unloaded.max(reading.usual())).min(from as f64), Phase::Hold);
    }

    /// Tries a raise and a cut in turn, and rests between them.
    fn hold(&mut self, reading: Reading, is_overloaded: bool) {
        self.pace.add(reading);
        if is_overloaded && !std::mem::replace(&mut self.has_searched, true) && self.cut(reading) {
            return;
        }
        // Requests that have become slower may need more places, and only a raise can show that.
        if self.pace.get() < SAME * self.tested_pace && RAISE * self.latency() < self.patience {
            self.pace = Estimate::of(reading);
            return self.raise();
        }
        if self.rest > 0 || !is_overloaded {
            self.rest = self.rest.saturating_sub(1);
            let needed = self.enough_for(reading.usual());
            let is_too_low = needed > HEADROOM * self.value as f64;
            return self.set(if is_too_low { needed } else { self.value as f64 }, Phase::Hold);
        }
        self.rest = std::mem::replace(&mut self.next_rest, REST);
        self.is_second_try = false;
        let wants_cut = self.was_raised || RAISE * self.latency() > self.long();
        self.was_raised = !(wants_cut && self.cut(reading));
        if self.was_raised && RAISE * SLOW * self.latency() < self.patience {
            self.raise();
        } else if self.was_raised {
            // The raise would make answers late.
            self.set(self.value as f64, Phase::Hold);
        }
    }

    /// Cuts no lower than the routes' usual latency needs. Returns whether that is deep enough to judge.
    fn cut(&mut self, reading: Reading) -> bool {
        let share = self.after_cut(self.patience.max(LONG));
        let (from, to) = (self.value, share.max(self.enough_for(reading.usual())));
        let is_deep = SLOW * to.round() < from as f64;
        if is_deep {
            self.set(to, Phase::Cut { from });
        }
        is_deep
    }

    fn raise(&mut self) {
        self.tested_pace = self.pace.get();
        self.set(RAISE * self.value as f64, Phase::Raise { from: self.value });
    }

    fn close(&mut self, now: Time) {
        let phase = Phase::Closed { since: now, next_probe: now, first_answer: None };
        self.set(self.after_cut(self.patience).max(FEW.into()), phase);
        (self.pace, self.was_closed, self.has_paid) =
            (Estimate::guess(self.pace.get()), true, false);
    }

    /// A share of the limit, or of as much of it as can be answered in `time`.
    fn after_cut(&self, time: f64) -> f64 {
        let value = self.value as f64;
        CUT * in_flight_for(time, value, self.latency()).min(value)
    }

    /// The limit for requests that take `latency` with no queue. The extra place keeps a server that
    /// has a single worker busy between requests.
    fn enough_for(&self, latency: f64) -> f64 {
        HEADROOM * latency * self.pace.get() + 1.0
    }

    fn long(&self) -> f64 {
        LONG.min(CUT * self.patience)
    }

    fn update(&mut self, now: Time, in_flight: usize) {
        if in_flight >= self.value {
            self.reading.pass(now.since(self.updated) as f64, self.pace);
        }
        if in_flight == 0 {
            self.progress = now;
        }
        self.updated = self.updated.max(now);
    }

    fn set(&mut self, value: f64, phase: Phase) {
        let value = (value.round() as usize).max(1);
        self.reading = Reading::after(if value < self.value { self.value } else { 0 });
        (self.value, self.phase) = (value, phase);
    }
}
