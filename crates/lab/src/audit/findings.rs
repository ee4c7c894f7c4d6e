//! Warnings about a chain's retry settings.

use std::time::Duration;

use serde::Serialize;

use crate::scenario::{Hop, Policy, Scenario, TextDuration};

#[derive(Debug, Serialize)]
pub struct Finding {
    /// A stable name for scripts.
    pub code: &'static str,
    pub hops: Vec<String>,
    pub message: String,
}

impl Finding {
    /// A finding about these hops, if there are any.
    fn about<'a>(
        code: &'static str,
        hops: impl Iterator<Item = &'a Hop>,
        text: &str,
    ) -> Option<Self> {
        let hops: Vec<_> = hops.map(|hop| hop.name.clone()).collect();
        let message = format!("{}: {text}", hops.join(", "));
        (!hops.is_empty()).then_some(Self { code, hops, message })
    }
}

pub fn find(scenario: &Scenario, sustained: f64) -> Vec<Finding> {
    let hops = &scenario.hops;
    let retrying = || hops.iter().filter(|hop| hop.attempts() > 1);
    let naive = || retrying().filter(|hop| hop.policy == Policy::Fixed);
    let unjittered =
        naive().filter(|hop| hop.jitter != Some(true) || hop.delay_before(0).is_zero());
    let floored = retrying().filter(|hop| {
        hop.policy == Policy::Stormbreak && hop.floor_rps() > hop.budget_ratio() * scenario.rps()
    });
    let mut findings = vec![
        several_hops_retry(hops),
        Finding::about(
            "no_jitter",
            unjittered,
            "no jitter, so calls that fail together come back together.",
        ),
        Finding::about(
            "no_budget",
            naive(),
            "no retry budget, so an outage multiplies the load by the attempts.",
        ),
        Finding::about(
            "floor_above_ratio",
            floored,
            "at this load the instances' floors allow more retries than the budget's ratio does.",
        ),
    ];
    findings.extend((1..hops.len()).map(|inner| outlasts_caller(&hops[..inner], &hops[inner])));
    findings.push(over_capacity(scenario, sustained));
    findings.into_iter().flatten().collect()
}

fn several_hops_retry(hops: &[Hop]) -> Option<Finding> {
    let retries = |hop: &Hop| hop.attempts() > 1;
    let (first, last) = (hops.iter().position(retries)?, hops.iter().rposition(retries)?);
    if first == last {
        return None;
    }
    let signals_pass =
        hops[first..last].iter().all(Hop::sends_signals) && hops[last].policy == Policy::Stormbreak;
    let text = if signals_pass {
        "several hops retry. Normally only the one nearest the fault does, because it tells its \
         callers not to. If that response header is lost, attempts add up."
    } else {
        "several hops retry, and signals do not pass between them all, so attempts multiply. \
         Retry at one hop."
    };
    Finding::about("several_hops_retry", hops.iter().filter(|hop| retries(hop)), text)
}

fn outlasts_caller(outer: &[Hop], inner: &Hop) -> Option<Finding> {
    let longest = inner.longest_call()?;
    // A stormbreak hop inherits the deadlines of the stormbreak hops directly above it, so it can
    // only work longer than the callers above those.
    let inherited = match inner.policy {
        Policy::Stormbreak => outer.iter().rev().take_while(|hop| hop.sends_signals()).count(),
        _ => 0,
    };
    let (unconnected, connected) = outer.split_at(outer.len() - inherited);
    let longest = connected.iter().filter_map(Hop::longest_attempt).fold(longest, Duration::min);
    let waits = unconnected.iter().rev().filter_map(|hop| Some((hop, hop.longest_attempt()?)));
    let (caller, wait) = waits.min_by_key(|&(_, wait)| wait).filter(|&(_, wait)| wait < longest)?;
    let text = format!(
        "its timeouts allow {} for a call, but {} stops waiting after {}.",
        TextDuration(longest),
        caller.name,
        TextDuration(wait)
    );
    Finding::about("inner_timeout_longer", [inner].into_iter(), &text)
}

fn over_capacity(scenario: &Scenario, sustained: f64) -> Option<Finding> {
    let (load, capacity) = (scenario.rps() * sustained, scenario.mixed_capacity());
    (load > capacity).then(|| Finding {
        code: "over_capacity",
        hops: Vec::new(),
        message: format!(
            "In an outage the dependency gets {load:.0} attempts a second and can serve {capacity:.0}, \
             so the outage can outlast its cause."
        ),
    })
}
