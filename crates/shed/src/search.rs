//! Finds how many requests the server can work on at once.
//!
//! Above that number the pace of answers is constant, and below it the pace is proportional to the
//! limit. So a cut stays if it costs no answers, and a raise stays if it gains some.

use crate::{CLEARLY, ENOUGH, FEW, LONG, SLOW};

/// A pace is read from this many answers. Fewer would make the search quicker, and more often wrong.
const READING: f64 = 48.0;
/// The most readings between two raises. Fewer would find a hidden change sooner, and cost more answers.
const REST: u32 = 48;

/// Readings below this limit are too rough to go by alone.
pub(crate) const FEWEST: f64 = 6.0;

/// Answers, and the time in which they came.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    answers: f64,
    time: f64,
}

impl Tally {
    /// Answers a nanosecond. It is never zero or infinite.
    fn pace(self) -> f64 {
        self.answers.max(1.0) / self.time.max(1.0)
    }

    /// Adds `other` to at most `weight` of these answers.
    fn add(&mut self, other: Self, weight: f64) {
        let kept = (weight / self.answers).min(1.0);
        (self.answers, self.time) =
            (kept * self.answers + other.answers, kept * self.time + other.time);
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Begin,
    Cut {
        from: f64,
    },
    Raise {
        from: f64,
        follows_gain: bool,
    },
    /// The readings left until the next raise, and the pace at the last change.
    Hold {
        rest: u32,
        pace: f64,
    },
}

#[derive(Debug)]
pub(crate) struct Search {
    step: Step,
    reading: Tally,
    /// The pace that a change of the limit is compared with.
    capacity: Tally,
    /// The latency with no queue, unless the work itself may have become slower.
    usual: Option<f64>,
    /// The number that is sought, if a cut has gone below it.
    knee: Option<f64>,
    /// The readings between two raises. It grows with each that gains nothing.
    rest: u32,
}

impl Search {
    pub(crate) fn new(pace: f64, usual: Option<f64>) -> Self {
        let capacity = Tally { answers: ENOUGH.into(), time: f64::from(ENOUGH) / pace };
        Self { step: Step::Begin, reading: Tally::default(), capacity, usual, knee: None, rest: 0 }
    }

    pub(crate) fn pace(&self) -> f64 {
        self.capacity.pace()
    }

    pub(crate) fn has_read(&self) -> bool {
        !matches!(self.step, Step::Begin)
    }

    pub(crate) fn is_raising(&self) -> bool {
        matches!(self.step, Step::Raise { .. })
    }

    /// A raise has gained nothing, so the server is full.
    pub(crate) fn has_found_queue(&self) -> bool {
        self.rest > 0
    }

    /// There has been a raise, and each has gained answers.
    pub(crate) fn has_only_gained(&self) -> bool {
        matches!(self.step, Step::Raise { follows_gain: true, .. }) && !self.has_found_queue()
    }

    /// Multiplies the pace that is expected before the first reading.
    pub(crate) fn expect_more(&mut self, factor: f64) {
        self.capacity.time /= factor;
    }

    /// Drops the reading so far, because it does not show what the limit does.
    pub(crate) fn start_reading(&mut self) {
        self.reading = Tally::default();
        if matches!(self.step, Step::Cut { .. } | Step::Hold { .. }) {
            self.hold(0.0);
        }
    }

    /// Counts a `time` in which the limit was full, and its `answers`.
    pub(crate) fn read(&mut self, time: f64, answers: f64) {
        self.reading.add(Tally { answers, time }, f64::INFINITY);
    }

    /// Follows the mix of routes, by an answer on one that usually takes `usual`.
    pub(crate) fn follow(&mut self, usual: f64) {
        self.usual = self.usual.map(|mean| mean + (usual - mean) / READING);
    }

    /// The limit that follows `limit`, once a reading is complete. One near the capacity can cost
    /// answers, so it is sought only if the aim `is_tight`.
    pub(crate) fn next(&mut self, limit: f64, is_tight: bool) -> Option<f64> {
        let Tally { answers, time } = self.reading;
        let missing = time * self.pace() - answers;
        let gain = self.reading.pace() / self.pace();
        // A change that only just counts may be chance, so it is read for longer.
        let is_close = matches!(self.step, Step::Cut { .. } | Step::Raise { .. })
            && (CLEARLY..SLOW).contains(&gain.max(gain.recip()));
        let length = if is_close { 2.5 } else { 1.0 };
        let is_complete = answers.max(2.0 * missing) >= READING.max(limit)
            && time > length * LONG / 2.0
            || answers >= ENOUGH.into() && time > 4.0 * LONG;
        let reading = is_complete.then(|| std::mem::take(&mut self.reading))?;
        if matches!(self.step, Step::Begin) {
            // The pace before the limit was only a guess. If it has fallen far, so has the limit.
            self.capacity = reading;
            self.step = Step::Raise { from: limit, follows_gain: false };
            return Some(limit * gain.recip().clamp(2.0, FEWEST));
        }
        match self.step {
            // A limit that is a little too low must not lower the pace that the next has to keep.
            Step::Cut { .. } if gain < 1.0 => {}
            Step::Raise { .. } if gain > CLEARLY => self.capacity = reading,
            _ if !(0.5..2.0).contains(&gain) => self.capacity = reading,
            Step::Cut { .. } => self.capacity.add(reading, READING),
            _ => self.capacity.add(reading, 3.0 * READING),
        }
        let is_trusted = self.usual.is_some();
        let can_cut = is_tight && SLOW * self.enough() < limit;
        Some(match self.step {
            Step::Cut { from } if gain * CLEARLY < 1.0 => {
                // Too high a limit costs less than too low a one, so a short reading counts as high.
                let doubt = 1.0 + answers.max(1.0).sqrt().recip();
                self.knee = Some(from.min(doubt * limit / gain));
                self.hold(self.enough())
            }
            Step::Raise { .. } if gain > CLEARLY => {
                self.knee = None;
                self.raise(limit)
            }
            Step::Raise { from, .. } => {
                self.rest = (4 * self.rest).clamp(FEW, REST);
                let gained = if gain > CLEARLY.sqrt() && !is_trusted { gain * from } else { from };
                self.hold(gained.max(self.enough().min(limit)))
            }
            Step::Hold { rest, pace }
                if rest == 0 || !(pace / CLEARLY..pace * CLEARLY).contains(&self.pace()) =>
            {
                self.raise(limit)
            }
            _ if can_cut => {
                self.step = Step::Cut { from: limit };
                self.enough().max(limit / 2.0)
            }
            Step::Hold { rest, pace } => {
                self.step = Step::Hold { rest: rest - 1, pace };
                if is_trusted && self.enough() > CLEARLY * limit { self.enough() } else { limit }
            }
            // A small loss does not show, so the last cut may have gone just below the capacity.
            Step::Cut { .. } if is_tight && !is_trusted => {
                self.knee = Some(limit);
                self.hold(self.enough())
            }
            Step::Cut { .. } if is_tight => self.hold(self.enough().min(CLEARLY * limit)),
            Step::Cut { .. } | Step::Begin => self.hold(limit),
        })
    }

    fn raise(&mut self, from: f64) -> f64 {
        self.step = Step::Raise { from, follows_gain: self.is_raising() };
        2.0 * from
    }

    /// The next raise must be compared with the pace at this limit, so the earlier one counts for little.
    fn hold(&mut self, limit: f64) -> f64 {
        self.capacity.add(Tally::default(), ENOUGH.into());
        self.step = Step::Hold { rest: self.rest, pace: self.pace() };
        limit
    }

    /// The limit that keeps the server busy.
    fn enough(&self) -> f64 {
        let knee = self.knee.unwrap_or(self.usual.unwrap_or(0.0) * self.pace());
        (CLEARLY * knee + 1.0).max(if self.usual.is_some() { 2.0 } else { FEWEST })
    }
}
