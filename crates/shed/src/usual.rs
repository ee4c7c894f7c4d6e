//! Learns a route's latency and demand while all is calm.

use stormbreak_core::internal::Time;

use crate::{ENOUGH, FEW, LONG, MILLISECOND, SECOND, SLOW};

/// A margin on every latency, for ordinary jitter.
pub(crate) const JITTER: f64 = (10 * MILLISECOND) as f64;
/// What is usual is a mean over this time. While requests are slow it follows [`FEW`] times more slowly,
/// so that a growing queue does not become usual.
const SPAN: f64 = (10 * SECOND) as f64;

#[derive(Debug, Default)]
pub(crate) struct Usual {
    pub(crate) latency: f64,
    deviation: f64,
    /// The time from one request to the next.
    pub(crate) spacing: f64,
    /// The calm answers, and when the first and the last of them came.
    answers: u32,
    span: Option<(Time, Time)>,
    /// The answers in a row that were slower than chance explains.
    unusual: u32,
}

impl Usual {
    /// The first answers are the quickest, so it takes some time to know their mean.
    pub(crate) fn known(&self) -> Option<f64> {
        let (first, last) = self.span.filter(|_| self.answers >= FEW)?;
        (last.since(first) as f64 > (f64::from(FEW) * self.latency).max(LONG))
            .then_some(self.latency)
    }

    /// How far chance takes a latency from the mean.
    pub(crate) fn chance(&self) -> f64 {
        self.deviation + JITTER
    }

    pub(crate) fn is_slow(&self, latency: f64) -> bool {
        latency > SLOW * self.latency + JITTER
    }

    pub(crate) fn has_slowed(&self) -> bool {
        self.unusual > 2
    }

    /// Notes an answer that came `gap` after the last, while requests came at the pace `demand`.
    pub(crate) fn learn(&mut self, now: Time, latency: f64, gap: f64, demand: f64, is_calm: bool) {
        let is_unusual = self.answers > 1 && latency > self.latency + 3.0 * self.deviation + JITTER;
        self.unusual = if is_unusual { self.unusual.saturating_add(1) } else { 0 };
        let mut weight = (gap / SPAN).min(f64::from(FEW).recip());
        if is_calm && !self.has_slowed() || self.answers == 0 {
            self.answers = self.answers.saturating_add(1);
            self.span = Some((self.span.map_or(now, |(first, _)| first), now));
            weight = weight.max(f64::from(self.answers).recip());
        } else {
            weight /= f64::from(FEW);
        }
        self.latency += weight * (latency - self.latency);
        self.deviation += weight * ((latency - self.latency).abs() - self.deviation);
        // Averaging the time between requests keeps a few that came together from counting for much.
        let weight = if self.answers <= ENOUGH { 1.0 } else { weight };
        self.spacing += weight * (demand.recip().min(SPAN) - self.spacing);
    }
}
