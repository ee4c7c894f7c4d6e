//! Measures the pace of answers at one value of the limit, in answers a nanosecond.

use crate::message::Ending;
use crate::{ENOUGH, FEW, MILLISECOND, SLOW};

/// A reading lasts at least this long, so that a fast server's is more exact.
const SHORTEST: f64 = (250 * MILLISECOND) as f64;
/// A pace has changed if it is below this share of a well-known one, or as far above it.
pub(crate) const SAME: f64 = 0.75;
/// An estimate rests on at most this many answers, so that it follows a slow change.
const MEMORY: f64 = 128.0;

/// Only the time in which the limit is full counts, since only that shows what the limit does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// Requests from before a cut that have yet to end. Their latency is that of the old limit.
    earlier: usize,
    length: f64,
    endings: usize,
    answers: f64,
    /// The sum of the answered requests' usual latencies.
    usual: f64,
    /// The answers by which the pace has lately fallen behind the lowest that is expected, or run ahead
    /// of the highest. These show a clear change long before the reading is over.
    behind: f64,
    ahead: f64,
    /// The answers that a pause of the shortest reading would cost. Bursts can explain that many.
    burst: f64,
}

impl Reading {
    pub(crate) fn after(earlier: usize) -> Self {
        Self { earlier, ..Self::default() }
    }

    pub(crate) fn pass(&mut self, time: f64, expected: Estimate) {
        let (answers, margin) = (time * expected.get(), expected.margin());
        self.burst = SHORTEST * expected.get();
        self.behind += answers * margin;
        self.ahead = (self.ahead - answers / margin).max(0.0);
        if self.earlier == 0 {
            self.length += time;
        }
    }

    /// Notes the end of a request whose route usually takes `usual`.
    pub(crate) fn end(&mut self, ending: Ending, usual: f64) {
        let answers = f64::from(ending == Ending::Answered);
        self.behind = (self.behind - answers).max(0.0);
        self.ahead += answers;
        if self.earlier > 0 {
            self.earlier -= 1;
        } else if ending != Ending::Neutral {
            self.endings += 1;
            self.answers += answers;
            self.usual += answers * usual;
        }
    }

    /// Whether it is complete, and so many requests have ended in it.
    pub(crate) fn has(&self, endings: usize) -> bool {
        self.endings >= endings.max(2 * ENOUGH as usize) && self.length > SHORTEST
    }

    /// Whether its pace means something, although it may have been cut short.
    pub(crate) fn is_telling(&self) -> bool {
        self.endings >= FEW as usize
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.behind > self.burst.max(ENOUGH.into())
    }

    pub(crate) fn is_ahead(&self) -> bool {
        self.ahead > self.burst.max(ENOUGH.into())
    }

    /// It is never zero or infinite.
    pub(crate) fn pace(&self) -> f64 {
        self.answers.max(1.0) / self.length.max(1.0)
    }

    pub(crate) fn usual(&self) -> f64 {
        self.usual / self.answers.max(1.0)
    }
}

/// A pace, and the number of requests that it rests on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pace: f64,
    weight: f64,
}

impl Estimate {
    pub(crate) fn guess(pace: f64) -> Self {
        Self { pace, weight: ENOUGH.into() }
    }

    pub(crate) fn of(reading: Reading) -> Self {
        Self { pace: reading.pace(), weight: reading.endings as f64 }
    }

    pub(crate) fn get(self) -> f64 {
        self.pace
    }

    /// The lowest share of this pace that is no change. The fewer requests it rests on, the lower.
    pub(crate) fn margin(self) -> f64 {
        SAME / (1.0 + SLOW / self.weight.sqrt())
    }

    pub(crate) fn add(&mut self, reading: Reading) {
        let new = Self::of(reading);
        if new.pace * self.margin() > self.pace {
            *self = new;
        } else {
            let weight = self.weight + new.weight;
            self.pace = weight / (self.weight / self.pace + new.weight / new.pace);
            self.weight = weight.min(MEMORY);
        }
    }
}
