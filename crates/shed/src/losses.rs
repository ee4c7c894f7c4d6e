//! Decides when to stop letting requests wait for as long as they can, and to keep the queue short.
//!
//! A short queue answers the same number of requests, and tells the others sooner. But it would ruin a
//! batch that was going to get through, so it waits until requests are really being lost.

use stormbreak_core::internal::Time;

use crate::{SECOND, smooth};

/// The server is overloaded while it loses more than one request in this many.
const ONE_IN: u64 = 10;
/// An overload that ends within this many times the callers' patience was a burst.
const BURST: u64 = 4;
/// After a short queue has proved a mistake, it is not tried for this many times their patience.
const REMEMBERED: u64 = 32;

#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// The counts since the first of a series of losses.
    tally: Option<Tally>,
    /// When shedding began.
    shedding: Option<Time>,
    /// When the last request was lost, and how long such requests had been here.
    patience: Option<(Time, u64)>,
    is_overloaded: bool,
    patient_until: Option<Time>,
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

    pub(crate) fn is_overloaded(&self) -> bool {
        self.is_overloaded
    }

    /// The limit has been lifted.
    pub(crate) fn reset(&mut self, now: Time) {
        self.stop_shedding(now);
        *self = Self { patient_until: self.patient_until, ..Self::default() };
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
            let patience =
                self.patience(now).map_or(age, |known| smooth(known as f64, age as f64) as u64);
            self.patience = Some((now, patience));
        }
    }

    /// Judges the tally once it is long enough to tell an overload from the tail of a burst.
    pub(crate) fn review(&mut self, now: Time) {
        let Some((tally, (_, patience))) = self.tally.zip(self.patience) else { return };
        let length = now.since(tally.began);
        let needed =
            if self.is_shedding() { 2 * SECOND } else { patience.clamp(SECOND / 10, SECOND) };
        if length < needed {
            return;
        }
        self.is_overloaded = tally.lost * ONE_IN > tally.arrivals;
        if !self.is_overloaded {
            self.stop_shedding(tally.began);
        } else if !self.is_shedding() && Some(now) > self.patient_until {
            self.shedding = Some(now);
        }
        self.tally = self.is_overloaded.then_some(Tally { began: now, arrivals: 0, lost: 0 });
    }

    /// If shedding was needed only until so soon, the refused requests could have been served.
    fn stop_shedding(&mut self, needed_until: Time) {
        if let Some((began, (_, patience))) = self.shedding.take().zip(self.patience)
            && needed_until.since(began) < patience.saturating_mul(BURST)
        {
            self.patient_until = Some(needed_until.plus(patience.saturating_mul(REMEMBERED)));
        }
    }
}
