//! Tells from the order of a route's answers whether its requests stand in one line.
//!
//! In a queue, a request is answered after those that were there when it came. One that passes nearly
//! all of them at its usual speed is not in their queue, and must not wait in ours. A server that
//! shares its time among all requests lets some pass too, but most of those are slow.

use crate::{ENOUGH, FEW};

/// A request has passed the line if less than the first share of it ended sooner, and has waited its
/// turn if more than the second did.
const PASSED: f64 = 0.2;
const IN_TURN: f64 = 0.5;
/// The weight of an answer that waited its turn, against one that passed the line.
const IN_TURN_WEIGHT: f64 = 1.0 / 32.0;

/// The requests that were in flight when one started, and the number that had ended by then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    pub(crate) ahead: usize,
    ended: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    ended: u64,
    /// Rises with quick answers that pass the line, falls with others that are out of turn, and fades.
    score: f64,
    /// How many answers in a row came to requests that had found a line.
    in_line: u32,
}

impl Order {
    pub(crate) fn start(&self, ahead: usize) -> Line {
        Line { ahead, ended: self.ended }
    }

    /// Notes a request that ended with no answer.
    pub(crate) fn leave(&mut self) {
        self.score = self.score.max((self.score + IN_TURN_WEIGHT).min(0.0));
        self.ended += 1;
    }

    /// Notes an answer. If it waited its turn in a line, returns how many ended in that time.
    pub(crate) fn answer(&mut self, line: Line, is_slow: bool) -> Option<f64> {
        let before = self.ended.saturating_sub(line.ended) as f64;
        self.ended += 1;
        let share = (line.ahead >= FEW as usize).then(|| before / line.ahead as f64);
        let change = match share {
            Some(..PASSED) if !is_slow => 1.0,
            Some(..PASSED) => -1.0,
            Some(..IN_TURN) => {
                if is_slow {
                    -2.0
                } else {
                    -0.5
                }
            }
            _ => (-self.score).clamp(-IN_TURN_WEIGHT, IN_TURN_WEIGHT),
        };
        self.score = (self.score + change).clamp(-f64::from(ENOUGH), f64::from(FEW / 2));
        self.in_line = share.map_or(0, |_| self.in_line.saturating_add(1));
        share.filter(|&share| share >= IN_TURN).map(|_| before + 1.0)
    }

    /// There have been enough answers from a line to tell whether it is split.
    pub(crate) fn is_known(&self) -> bool {
        self.in_line >= FEW / 2
    }

    /// Some requests are quick while others are slow.
    pub(crate) fn is_split(&self) -> bool {
        self.score > 0.0
    }

    /// That has been seen more than once.
    pub(crate) fn is_surely_split(&self) -> bool {
        self.score > 2.0
    }
}
