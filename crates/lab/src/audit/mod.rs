//! Calculates how much a chain can multiply its load, without simulating it.

mod findings;

use serde::Serialize;

pub use self::findings::Finding;
use crate::scenario::{Hop, Policy, Scenario};

/// `audit --json` prints this struct, so its names are a contract.
#[derive(Debug, Serialize)]
pub struct Audit {
    pub scenario: String,
    /// The most attempts that one call can cause, if "do not retry" responses are ignored.
    pub worst_case_multiplier: f64,
    /// Load over the base load in a long total outage, if in addition no breaker opens.
    pub sustained_multiplier: f64,
    pub hops: Vec<HopAudit>,
    pub findings: Vec<Finding>,
}

/// The multipliers count from the edge down to what this hop sends.
#[derive(Debug, Serialize)]
pub struct HopAudit {
    pub name: String,
    pub policy: &'static str,
    pub attempts: u32,
    pub worst_case_multiplier: f64,
    pub sustained_multiplier: f64,
}

impl Audit {
    pub fn new(scenario: &Scenario) -> Self {
        let rps = scenario.rps();
        let (mut worst, mut sustained) = (Flow::ONE_CALL, Flow::ONE_CALL);
        let mut hops = Vec::new();
        for hop in &scenario.hops {
            worst = worst.through(hop, f64::INFINITY);
            let allowance =
                (hop.budget_ratio() * sustained.total()).max(hop.lasting_floor_rps() / rps);
            sustained = sustained.through(hop, allowance);
            hops.push(HopAudit {
                name: hop.name.clone(),
                policy: hop.policy.name(),
                attempts: hop.attempts(),
                worst_case_multiplier: worst.total(),
                sustained_multiplier: sustained.total(),
            });
        }
        Self {
            scenario: scenario.name().to_owned(),
            worst_case_multiplier: worst.total(),
            sustained_multiplier: sustained.total(),
            hops,
            findings: findings::find(scenario, sustained.total()),
        }
    }
}

/// The requests between two hops for each outside call. Those that are marked as retries are counted
/// separately, because a stormbreak hop does not retry them.
#[derive(Clone, Copy)]
struct Flow {
    unmarked: f64,
    marked: f64,
}

impl Flow {
    const ONE_CALL: Self = Self { unmarked: 1.0, marked: 0.0 };

    fn total(self) -> f64 {
        self.unmarked + self.marked
    }

    /// What a hop sends when every attempt fails and its budget allows `allowance` retries a call.
    fn through(self, hop: &Hop, allowance: f64) -> Self {
        let attempts = f64::from(hop.attempts());
        if hop.policy != Policy::Stormbreak {
            return Self { unmarked: self.total() * attempts, marked: 0.0 };
        }
        let retries = (self.unmarked * (attempts - 1.0)).min(allowance);
        if hop.sends_signals() {
            Self { marked: self.marked + retries, ..self }
        } else {
            Self { unmarked: self.total() + retries, marked: 0.0 }
        }
    }
}
