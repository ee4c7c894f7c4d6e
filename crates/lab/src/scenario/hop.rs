//! A `[[hop]]` table: one service, and how it calls the next.

use std::time::Duration;

use serde::Deserialize;

use super::{
    TextDuration, any_case,
    layers::{Backoff, Breaker, Budget},
};
use crate::limits;

// The audit needs the layers' defaults. Tests check these copies against the layers' behavior.
const ATTEMPTS: u32 = 3;
const DEADLINE: Duration = Duration::from_secs(10);
const BUDGET_RATIO: f64 = 0.1;
const BUDGET_FLOOR: u32 = 3;
const BUDGET_WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[hop]] table")]
pub struct Hop {
    pub name: String,
    #[serde(deserialize_with = "any_case")]
    pub policy: Policy,
    pub(super) attempts: Option<u32>,
    pub attempt_timeout: Option<TextDuration>,
    pub deadline: Option<TextDuration>,
    instances: Option<u32>,
    #[serde(default)]
    pub stop_when_caller_leaves: bool,

    pub(super) delay: Option<TextDuration>,
    pub(super) delay_factor: Option<f64>,
    pub jitter: Option<bool>,

    #[serde(default, deserialize_with = "any_case")]
    pub(super) retry: Option<Retry>,
    pub safe_to_repeat: Option<bool>,
    pub(super) external: Option<bool>,
    pub(super) adaptive_limit: Option<bool>,
    pub(super) max_in_flight: Option<u32>,
    pub(super) backoff: Option<Backoff>,
    pub(super) budget: Option<Budget>,
    pub(super) breaker: Option<Breaker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    None,
    Fixed,
    Stormbreak,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Fixed => "fixed",
            Self::Stormbreak => "stormbreak",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retry {
    Transient,
    OnceOnReset,
    Never,
}

impl Hop {
    pub fn instances(&self) -> u32 {
        self.instances.unwrap_or(1)
    }

    pub(super) fn retry(&self) -> Retry {
        self.retry.unwrap_or(Retry::Transient)
    }

    /// The same hop with no library and no retries. It keeps its timeouts.
    pub(super) fn with_one_attempt(&self) -> Self {
        let deadline = self.effective_deadline().map(TextDuration);
        Self { policy: Policy::None, deadline, ..self.clone() }
    }

    /// The most attempts that the hop makes for one call.
    pub fn attempts(&self) -> u32 {
        match (self.policy, self.retry()) {
            (Policy::None, _) | (Policy::Stormbreak, Retry::Never) => 1,
            (Policy::Stormbreak, Retry::OnceOnReset) => 2,
            _ => self.attempts.unwrap_or(ATTEMPTS),
        }
    }

    /// A fixed hop's delay before retry number `retry`, counted from 0, without jitter.
    pub fn delay_before(&self, retry: u32) -> Duration {
        let growth = self.delay_factor.unwrap_or(1.0).powi(retry as i32);
        let seconds = self.delay.unwrap_or_default().0.as_secs_f64() * growth;
        Duration::from_secs_f64(seconds.min(limits::DURATION.as_secs_f64()))
    }

    /// Whether the hop tells the next one its deadline and which attempts are retries.
    pub fn sends_signals(&self) -> bool {
        self.policy == Policy::Stormbreak && self.external != Some(true)
    }

    pub fn budget_ratio(&self) -> f64 {
        self.budget.and_then(|budget| budget.ratio).unwrap_or(BUDGET_RATIO)
    }

    /// The retries a second that the floors of all the instances allow together.
    pub fn floor_rps(&self) -> f64 {
        let budget = self.budget.unwrap_or_default();
        let window = budget.window.map_or(BUDGET_WINDOW, |time| time.0);
        f64::from(budget.floor.unwrap_or(BUDGET_FLOOR)) * f64::from(self.instances())
            / window.as_secs_f64()
    }

    /// The same in a long outage, which suspends a floor unless it is above the default.
    pub fn lasting_floor_rps(&self) -> f64 {
        let floor = self.budget.and_then(|budget| budget.floor);
        if floor > Some(BUDGET_FLOOR) { self.floor_rps() } else { 0.0 }
    }

    /// How long the hop waits for one attempt, if anything limits that.
    pub fn longest_attempt(&self) -> Option<Duration> {
        self.attempt_timeout.map(|time| time.0).into_iter().chain(self.effective_deadline()).min()
    }

    /// How long the hop's timeouts let it work on one call, if they limit that.
    /// A stormbreak hop's waits are left out, since they may be zero.
    pub fn longest_call(&self) -> Option<Duration> {
        let delayed = if self.policy == Policy::Fixed { self.attempts() - 1 } else { 0 };
        let delays: Duration = (0..delayed).map(|retry| self.delay_before(retry)).sum();
        let attempts = self.attempt_timeout.map(|time| time.0 * self.attempts() + delays);
        attempts.into_iter().chain(self.effective_deadline()).min()
    }

    fn effective_deadline(&self) -> Option<Duration> {
        self.deadline.map(|time| time.0).or((self.policy == Policy::Stormbreak).then_some(DEADLINE))
    }
}
