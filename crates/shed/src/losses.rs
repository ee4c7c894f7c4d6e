//! Decides when to stop letting requests wait for as long as they can, and to keep the queue short.
//!
//! A short queue answers as many requests a second, and tells the others sooner. But it gives up the
//! backlog that could be answered once the overload is over, so it waits until the overload has lasted.

use stormbreak_core::internal::Time;

use crate::{CLEARLY, ENOUGH, SECOND, SLOW, smooth};

/// The server is overloaded while it loses more than the first share of the requests, and its queue is
/// kept short from the second.
const SOME: f64 = 0.1;
const MANY: f64 = 0.33;

#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// The counts since the first of a series of losses, and the share that the last counts lost.
    tally: Option<Tally>,
    share: f64,
    overloaded_since: Option<Time>,
    /// When shedding began, and the requests a nanosecond that came until then.
    shedding: Option<(Time, f64)>,
    /// How often in a row shedding has soon stopped. Each time doubles the wait for the next.
    mistakes: i32,
    /// When the last request was lost, and how long the most patient of them had been here.
    patience: Option<(Time, u64)>,
}

#[derive(Clone, Copy, Debug)]
struct Tally {
    began: Time,
    arrivals: u64,
    lost: u64,
}

impl Losses {
    pub(crate) fn is_shedding(&self) -> bool {
        self.shedding.is_some()
    }

    /// The share of the requests that have lately been lost.
    pub(crate) fn share(&self) -> f64 {
        self.share
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        self.share > SOME
    }

    /// How long callers have lately waited before they were lost.
    pub(crate) fn patience(&self, now: Time) -> Option<u64> {
        self.patience.filter(|&(at, patience)| now.since(at) < patience).map(|(_, it)| it)
    }

    pub(crate) fn arrive(&mut self) {
        if let Some(tally) = &mut self.tally {
            tally.arrivals += 1;
        }
    }

    /// Counts a request that was refused or given up `age` after it arrived.
    pub(crate) fn lose(&mut self, now: Time, age: u64) {
        self.tally.get_or_insert(Tally { began: now, arrivals: 0, lost: 0 }).lost += 1;
        if !self.is_shedding() {
            let patience = self
                .patience(now)
                .map_or(age, |known| age.max(smooth(known as f64, age as f64) as u64));
            self.patience = Some((now, patience));
        }
    }

    /// Judges the tally once it is long enough to tell an overload from the tail of a burst.
    pub(crate) fn review(&mut self, now: Time, may_shed: bool) {
        if !may_shed {
            self.tally = None;
        }
        let Some((tally, (_, patience))) = self.tally.zip(self.patience) else { return };
        let (length, arrivals) = (now.since(tally.began), tally.arrivals as f64);
        // Callers that answer a refusal with their next request would lose far more to a short queue.
        let is_feeding_itself = self.shedding.is_some_and(|(_, demand)| {
            let expected = demand * length as f64;
            arrivals > CLEARLY * expected + 4.0 * expected.sqrt() + f64::from(ENOUGH)
        });
        if length < SECOND && !is_feeding_itself {
            return;
        }
        self.share = if is_feeding_itself { 0.0 } else { tally.lost as f64 / arrivals.max(1.0) };
        self.overloaded_since =
            self.is_overloaded().then(|| self.overloaded_since.unwrap_or(tally.began));
        self.tally = self.is_overloaded().then_some(Tally { began: now, arrivals: 0, lost: 0 });
        // The more patient the callers, the longer the backlog, and the less they need a quick refusal.
        let times = (patience as f64 / (2.1 * SECOND as f64)).powi(4).min(ENOUGH.into());
        let due = (patience as f64 * times).max(SLOW * SECOND as f64) * 2.0_f64.powi(self.mistakes);
        if !self.is_overloaded() {
            let Some((began, _)) = self.shedding.take() else { return };
            let was_short = now.since(began) / 4 < patience.max(SECOND);
            self.mistakes = if was_short { self.mistakes + 1 } else { 0 };
        } else if self.share > MANY
            && self.overloaded_since.is_some_and(|since| now.since(since) as f64 >= due)
        {
            self.shedding.get_or_insert((now, arrivals / length as f64));
        }
    }
}
