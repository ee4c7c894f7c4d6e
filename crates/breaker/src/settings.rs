//! A breaker's settings, with times in nanoseconds. A rule that is `None` is off, and the builder
//! turns it on when a program sets any part of it.

use std::fmt::DebugStruct;
use std::time::Duration;

use stormbreak_core::evidence::SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) trips: bool,
    pub(crate) window: u64,
    pub(crate) max_scopes: usize,
    /// One more reason to open.
    pub(crate) ratio: Option<Ratio>,
    /// Replaces the default reason to open.
    pub(crate) streak: Option<Streak>,
    /// Fixed gaps between the probes.
    pub(crate) open_periods: Option<OpenPeriods>,
    /// The length of the ramp.
    pub(crate) ramp: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            trips: true,
            window: 10 * SECOND,
            max_scopes: 1024,
            ratio: None,
            streak: None,
            open_periods: None,
            ramp: None,
        }
    }
}

impl Settings {
    /// Whether the program has chosen a reason to open.
    pub(crate) fn has_thresholds(&self) -> bool {
        self.ratio.is_some() || self.streak.is_some()
    }

    /// A program that sets the open periods or the ramp never wants all its calls let in at once.
    pub(crate) fn may_skip_ramp(&self) -> bool {
        self.open_periods.is_none() && self.ramp.is_none_or(|length| length == 0)
    }

    /// Adds the settings that are in effect to `fields`, under the names of the builder's methods.
    pub(crate) fn describe(&self, fields: &mut DebugStruct<'_, '_>) {
        let time = Duration::from_nanos;
        fields.field("window", &time(self.window)).field("max_scopes", &self.max_scopes);
        if !self.trips {
            fields.field("never_trip", &true);
        }
        if let Some(ratio) = self.ratio {
            fields.field("failure_ratio", &ratio.share).field("min_attempts", &ratio.min_attempts);
        }
        if let Some(streak) = self.streak {
            fields.field("streak", &(streak.failures, time(streak.lasting)));
        }
        if let Some(periods) = self.open_periods {
            fields.field("open_for", &time(periods.first));
            fields.field("max_open_for", &time(periods.longest()));
        }
        if let Some(ramp) = self.ramp {
            fields.field("ramp", &time(ramp));
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ratio {
    pub(crate) share: f64,
    pub(crate) min_attempts: u32,
}

impl Default for Ratio {
    fn default() -> Self {
        Self { share: 0.5, min_attempts: 100 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Streak {
    pub(crate) failures: u32,
    pub(crate) lasting: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenPeriods {
    pub(crate) first: u64,
    pub(crate) max: Option<u64>,
}

impl OpenPeriods {
    pub(crate) fn longest(&self) -> u64 {
        self.max.unwrap_or(self.first.max(5 * SECOND))
    }
}

impl Default for OpenPeriods {
    fn default() -> Self {
        Self { first: SECOND, max: None }
    }
}
