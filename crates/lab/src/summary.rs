//! The figures of a run. `run --json` prints this struct, so its names are a contract.

use serde::Serialize;

use crate::{
    engine::{Run, TICKS_PER_SECOND, Tick, ticks_in},
    scenario::Scenario,
};

/// The share of a second's calls that must succeed for that second to be healthy.
const HEALTHY: f64 = 0.95;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub scenario: String,
    pub seed: u64,
    pub peak_amplification: f64,
    pub peak_over_offered: f64,
    pub mean_amplification: f64,
    pub max_attempts_per_request: u64,
    pub peak_retries_per_100ms: u64,
    pub recovery_seconds: Option<u64>,
    pub success_rate: f64,
    pub p50_ms: u32,
    pub p99_ms: u32,
    pub calls: u64,
    pub failed_calls: u64,
    pub wasted_work: f64,
    pub refusals: u64,
    pub hops: Vec<HopSummary>,
    pub routes: Vec<RouteSummary>,
    pub attempts_per_second: Vec<u64>,
    pub successes_per_second: Vec<u64>,
    pub goodput_per_second: Vec<u64>,
}

#[derive(Debug, Serialize)]
pub struct HopSummary {
    pub name: String,
    pub calls: u64,
    pub attempts: u64,
    pub circuit_open: u64,
    pub over_limit: u64,
}

#[derive(Debug, Serialize)]
pub struct RouteSummary {
    pub name: String,
    pub calls: u64,
    pub successes: u64,
}

impl Summary {
    pub fn new(scenario: &Scenario, run: &Run) -> Self {
        let ticks = &run.counts.ticks;
        let per_second = |count: fn(&Tick) -> u64| -> Vec<u64> {
            ticks.chunks(TICKS_PER_SECOND).map(|second| total(second, count)).collect()
        };
        let attempts_per_second = per_second(|tick| tick.attempts);
        let peak = attempts_per_second.iter().copied().max().unwrap_or(0);
        // Never zero: the first call arrives at time zero.
        let calls = total(ticks, |tick| tick.calls);
        let peak_calls = per_second(|tick| tick.calls).into_iter().max().unwrap_or(1);
        let successes = total(ticks, |tick| tick.successes);
        let [p50_ms, p99_ms] = percentiles(ticks).unwrap_or_default();
        let served = total(ticks, |tick| tick.served);
        let wasted = served.saturating_sub(total(ticks, |tick| tick.goodput));
        let routes = scenario.routes.iter().zip(&run.counts.routes);
        let hops = scenario.hops.iter().zip(&run.hops);
        Self {
            scenario: scenario.name().to_owned(),
            seed: run.seed,
            // A second cannot hold part of a call: at 0.01 a second, one attempt is 1x, not 100x.
            peak_amplification: peak as f64 / scenario.rps().max(1.0),
            peak_over_offered: peak as f64 / peak_calls as f64,
            mean_amplification: total(ticks, |tick| tick.attempts) as f64 / calls as f64,
            max_attempts_per_request: run.counts.max_attempts_per_call,
            peak_retries_per_100ms: ticks.iter().map(|tick| tick.retries).max().unwrap_or(0),
            recovery_seconds: recovery(scenario, ticks),
            success_rate: successes as f64 / calls as f64,
            p50_ms,
            p99_ms,
            calls,
            failed_calls: calls - successes,
            wasted_work: wasted as f64 / served.max(1) as f64,
            refusals: run.counts.refusals,
            hops: hops
                .map(|(hop, run)| HopSummary {
                    name: hop.name.clone(),
                    calls: run.calls,
                    attempts: run.attempts,
                    circuit_open: run.circuit_open,
                    over_limit: run.over_limit,
                })
                .collect(),
            routes: routes
                .map(|(route, counts)| RouteSummary {
                    name: route.name.clone(),
                    calls: counts.calls,
                    successes: counts.successes,
                })
                .collect(),
            attempts_per_second,
            successes_per_second: per_second(|tick| tick.successes),
            goodput_per_second: per_second(|tick| tick.goodput),
        }
    }

    pub fn successes(&self) -> u64 {
        self.calls - self.failed_calls
    }
}

pub fn total(ticks: &[Tick], count: impl Fn(&Tick) -> u64) -> u64 {
    ticks.iter().map(count).sum()
}

/// The median and 99th-percentile latency of the calls that started in these ticks.
pub fn percentiles(ticks: &[Tick]) -> Option<[u32; 2]> {
    let mut all: Vec<u32> = ticks.iter().flat_map(|tick| &tick.latencies_ms).copied().collect();
    let count = all.len();
    (count > 0).then(|| {
        [50, 99].map(|percent| *all.select_nth_unstable((count * percent).div_ceil(100) - 1).1)
    })
}

/// Whole seconds from the last fault's end until every later second is healthy.
fn recovery(scenario: &Scenario, ticks: &[Tick]) -> Option<u64> {
    // A fault that outlasts the load is ignored here, so that recovery from the others is shown.
    let ends = scenario.faults.iter().map(|fault| ticks_in(fault.end()));
    let start = match ends.filter(|&end| end < ticks.len()).max() {
        Some(end) => end,
        None if scenario.faults.is_empty() => 0,
        None => return None,
    };
    let (mut unhealthy_until, mut healthy) = (0, false);
    for (second, ticks) in (0..).zip(ticks[start..].chunks(TICKS_PER_SECOND)) {
        let calls = total(ticks, |tick| tick.calls);
        if calls > 0 {
            healthy = total(ticks, |tick| tick.successes) as f64 >= HEALTHY * calls as f64;
            if !healthy {
                unhealthy_until = second + 1;
            }
        }
    }
    healthy.then_some(unhealthy_until)
}
