//! Finds a quota from the attempts that it throttles.
//!
//! A throttled attempt cuts the rate. Over one *stretch* the rate climbs back to where it was, and then
//! ever faster. A process that sends more is throttled more often, so those that share a quota even out.

use stormbreak_core::control::Time;

use super::background::Background;
use super::known::{CATCH_UP, Spacing};
use super::meter::Meter;
use super::{SECOND, gap_at};

/// The cut after a 429 with no hint. More evens out processes sooner, and less uses more of the quota.
const CUT: f64 = 0.1;
/// A pause costs more than a cut does. So the cut is this much if the last one was a pause ago, and less
/// the longer the rate has held, within the range.
const CUT_AFTER_ONE_PAUSE: (f64, (f64, f64)) = (0.15, (0.015, 0.2));
/// The range of a stretch, in seconds. A short one follows a rising quota sooner.
const STRETCH: (f64, f64) = (4.0, 120.0);
/// A stretch has time for this many attempts, so that few of them are throttled at any rate.
const ATTEMPTS_PER_STRETCH: f64 = 50.0;
/// A process that others have crowded out has had nothing accepted. It starts at up to this many
/// attempts in a second, or in the length of a pause.
const FAIR_START: f64 = 30.0;
/// While every attempt is throttled, the wait between them doubles up to this.
const LONGEST_HOLD: u64 = 4 * SECOND as u64;
const SLOWEST: f64 = 1.0 / 60.0;

#[derive(Debug, Default)]
pub(super) struct Learner {
    /// The attempts that were sent and not throttled.
    accepted: Meter,
    throttled: f64,
    /// `None` until an attempt has been throttled.
    curve: Option<Curve>,
    spacing: Spacing,
    background: Background,
    /// The last attempt that had been sent when one was last throttled. Those up to it are no news.
    known_until: u64,
    /// How long to wait if the next attempt is throttled too.
    hold: u64,
}

/// The rate since the last cut. Its times are in seconds.
#[derive(Clone, Copy, Debug)]
struct Curve {
    base: f64,
    /// The share that the cut took off, or `None` for a first guess.
    cut: Option<f64>,
    stretch: f64,
    /// How long it has been free to send at this curve's rate. Idle time counts, or one stray 429 would
    /// hold back every later burst.
    age: f64,
}

impl Curve {
    /// A guess may be far too low, so it doubles in about three seconds.
    fn guess(base: f64) -> Self {
        Self { base, cut: None, stretch: (5.0 / base).max(1.0), age: 0.0 }
    }

    fn rate_at(&self, age: f64) -> f64 {
        let stretches = age.max(0.0) / self.stretch;
        let change = match self.cut {
            Some(cut) => cut * (stretches - 1.0 + (stretches - 1.0).max(0.0).powi(3)),
            None => 0.03 * stretches.powi(3),
        };
        self.base * (1.0 + change)
    }

    fn rate(&self) -> f64 {
        self.rate_at(self.age)
    }

    /// The curve after an attempt that `took` so long has been throttled. It starts below `most`.
    fn cut(&self, hint: f64, took: f64, most: f64) -> Self {
        let (after_one, (least, largest)) = CUT_AFTER_ONE_PAUSE;
        let after_pause = (after_one * hint / self.age.max(1e-9)).clamp(least, largest);
        let (cut, delay) = (if hint > 0.0 { after_pause } else { CUT }, hint.max(took));
        // A quota answers late, so the latest rise is undone too.
        let base = (0.99 * self.rate_at(self.age - delay / 2.0).min(most)).max(SLOWEST);
        let stretch = (2.0 * delay / cut).clamp(STRETCH.0, STRETCH.1);
        Self { base, cut: Some(cut), stretch: stretch.max(ATTEMPTS_PER_STRETCH / base), age: 0.0 }
    }
}

impl Learner {
    pub(super) fn free_at(&self) -> Time {
        self.spacing.free_at()
    }

    /// The time between attempts, or 0 if no quota has been met.
    pub(super) fn gap(&self) -> u64 {
        self.curve.map_or(0, |curve| gap_at(curve.rate()))
    }

    /// Returns the time that the attempt takes. It could have been sent `unused` earlier.
    pub(super) fn send(&mut self, unused: u64, now: Time) -> u64 {
        if let Some(curve) = self.curve.as_mut().filter(|_| unused > CATCH_UP) {
            curve.age += unused as f64 / SECOND;
        }
        let gap = self.gap();
        self.accepted.add(1.0, now);
        self.background.count(1.0);
        if let Some(curve) = &mut self.curve {
            curve.age += gap as f64 / SECOND;
            self.spacing.take(gap, now);
        }
        gap
    }

    pub(super) fn unsend(&mut self, gap: u64, now: Time) {
        self.accepted.add(-1.0, now);
        self.background.count(-1.0);
        self.spacing.undo(gap);
        self.curve.iter_mut().for_each(|curve| curve.age -= gap as f64 / SECOND);
    }

    /// Hears that attempt `number`, of the `sent` so far, was throttled after it `took` so long.
    pub(super) fn throttled(&mut self, number: u64, sent: u64, hint: u64, took: u64, now: Time) {
        self.accepted.add(-1.0, now);
        self.throttled += 1.0;
        if self.background.explains_throttle() {
            return;
        }
        let span = hint.max(SECOND as u64);
        let one_per_span = SECOND / span as f64;
        let accepted = self.accepted.rate(span, 5.0, now).max(one_per_span);
        let (offered, fair) = (accepted + self.throttled * one_per_span, FAIR_START * one_per_span);
        let guess = Curve::guess((0.98 * accepted).max(offered.min(fair)));

        let is_old = number <= self.known_until;
        let is_still_refused = number == self.known_until + 1 && self.curve.is_some();
        self.curve = Some(match self.curve {
            None => guess,
            // The guess counted this attempt as accepted.
            Some(curve) if is_old && curve.cut.is_none() => guess,
            Some(_) if is_old => return,
            // A quota that is counted in windows refuses any rate until the next one starts.
            Some(curve) if is_still_refused => curve,
            Some(curve) => {
                // A rate that was not being used has never been tested.
                let most = fair.max(2.0 * accepted);
                let cut = curve.cut(hint as f64 / SECOND, took as f64 / SECOND, most);
                let is_futile = self.background.cut_is_futile(cut.rate(), now);
                if is_futile { Curve::guess(curve.rate()) } else { cut }
            }
        });
        if !is_still_refused {
            self.hold = self.gap();
        }
        if !is_old {
            self.known_until = sent;
        }
        self.spacing.hold_until(now.plus(self.hold.min(LONGEST_HOLD)));
        self.hold = self.hold.saturating_mul(2);
    }
}
