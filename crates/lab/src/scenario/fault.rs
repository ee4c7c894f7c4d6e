//! A `[[fault]]` table: something that goes wrong for a while.

use std::time::Duration;

use serde::Deserialize;

use super::{TextDuration, any_case};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[fault]] table")]
pub struct Fault {
    #[serde(deserialize_with = "any_case")]
    pub kind: FaultKind,
    pub at: TextDuration,
    pub duration: TextDuration,
    /// The name of the only route that is affected.
    pub route: Option<String>,
    /// The number, from 1, of the only replica that is affected.
    pub replica: Option<u32>,
    pub(super) share: Option<f64>,
    #[serde(default, deserialize_with = "any_case")]
    pub error: Option<ErrorKind>,
    pub retry_after: Option<TextDuration>,
    pub(super) factor: Option<f64>,
}

impl Fault {
    pub fn end(&self) -> Duration {
        self.at.0 + self.duration.0
    }

    pub fn covers(&self, time: Duration) -> bool {
        (self.at.0..self.end()).contains(&time)
    }

    /// The share of requests that an `errors` fault fails.
    pub fn share(&self) -> f64 {
        self.share.unwrap_or(1.0)
    }

    pub fn factor(&self) -> f64 {
        self.factor.unwrap_or(1.0)
    }

    pub fn sends_a_response(&self) -> bool {
        matches!(self.error.unwrap_or_default(), ErrorKind::Unavailable | ErrorKind::Throttled)
    }

    /// How fast the dependency as a whole works during this fault. Its usual speed is 1.
    pub fn speed(&self) -> f64 {
        match (self.kind, &self.route) {
            (FaultKind::Stall, None) => 0.0,
            (FaultKind::Slowdown, None) => self.factor().recip(),
            _ => 1.0,
        }
    }

    /// What this fault multiplies the load by.
    pub fn load_factor(&self) -> f64 {
        if self.kind == FaultKind::Surge { self.factor() } else { 1.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Stall,
    Errors,
    Slowdown,
    Surge,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    #[default]
    Unavailable,
    Throttled,
    Reset,
    Refused,
}
