//! Tells from the order of a route's answers whether its requests stand in one line.
//!
//! In a queue, a request is answered after those that were there when it came. One that passes nearly
//! all of them at its usual speed is not in their queue, and must not wait in ours. A server that
//! shares its time among all requests lets some pass too, but most of those are slow.

use crate::{ENOUGH, FEW, smooth};

/// A request has passed the line if less than the first share of it ended sooner, and has waited its
/// turn if more than the second did.
const PASSED: f64 = 0.2;
const IN_TURN: f64 = 0.5;
/// The weight of an answer that waited its turn, against one that passed the line.
const FADE: f64 = 0.5 / ENOUGH as f64;
/// Answers are in strict order if they miss their turn by less than a quarter of the line.
const STRICT: f64 = 0.75;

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
    /// How closely the answers have kept to their turn, from 0 to 1.
    strictness: f64,
}

impl Order {
    pub(crate) fn start(&self, ahead: usize) -> Line {
        Line { ahead, ended: self.ended }
    }

    pub(crate) fn ended_since(&self, line: Line) -> f64 {
        self.ended.saturating_sub(line.ended) as f64
    }

    /// How many of the requests that were ahead of one are certainly still running.
    pub(crate) fn overtaken(&self, line: Line) -> f64 {
        (line.ahead as f64 - self.ended_since(line)).max(0.0)
    }

    /// Notes a request that ended with no answer.
    pub(crate) fn leave(&mut self) {
        self.ended += 1;
    }

    /// Notes an answer, and returns whether it waited its turn in a line.
    pub(crate) fn answer(&mut self, line: Line, is_slow: bool, others_are_slow: bool) -> bool {
        let share =
            (line.ahead >= FEW as usize).then(|| self.ended_since(line) / line.ahead as f64);
        let change = match (share, is_slow) {
            (Some(..PASSED), false) if others_are_slow => 1.0,
            // A server that has room lets requests pass too, so this is soon forgotten.
            (Some(..PASSED), false) => (f64::from(FEW) * FADE - self.score).max(0.0),
            (Some(..PASSED), true) => -1.0,
            (Some(..IN_TURN), false) => -0.5,
            (Some(..IN_TURN), true) => -2.0,
            _ => (-self.score).clamp(-FADE, FADE),
        };
        self.score = (self.score + change).clamp(-f64::from(ENOUGH), f64::from(FEW / 2));
        let closeness = share.map_or(IN_TURN, |share| 1.0 - (share - 1.0).abs().min(1.0));
        (self.strictness, self.ended) = (smooth(self.strictness, closeness), self.ended + 1);
        share.is_some_and(|share| share >= IN_TURN)
    }

    /// Forgets the requests that have passed, since there was no line to pass.
    pub(crate) fn forget_passing(&mut self) {
        self.score = self.score.min(0.0);
    }

    /// Answers keep to their turn more closely than latencies that vary by themselves would let them.
    pub(crate) fn is_strict(&self) -> bool {
        self.strictness > STRICT
    }

    /// Many slow answers come out of turn.
    pub(crate) fn is_mixed(&self) -> bool {
        self.score < -f64::from(FEW)
    }

    /// Some requests are quick while others are slow.
    pub(crate) fn is_split(&self) -> bool {
        self.score > 0.0
    }
}
