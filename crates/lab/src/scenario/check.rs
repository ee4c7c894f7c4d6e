//! The checks that serde cannot make: ranges, and keys that depend on other keys.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use super::{
    Arrivals, Dependency, Fault, FaultKind, Hop, KeyProblem, Load, Policy, Route, Scenario,
    TextDuration, hop::Retry,
};
use crate::limits;

type Checked = Result<(), KeyProblem>;

/// Returns the first error or, if there is none, a warning for each key that has no effect.
///
/// Such keys are not errors, so that trying another policy takes a one-word edit.
pub fn check(scenario: &Scenario) -> Result<Vec<KeyProblem>, KeyProblem> {
    let mut unused = Vec::new();
    scenario.name.as_deref().map_or(Ok(()), check_name)?;
    let load = &scenario.load;
    let message = "missing key `rps`, or `workers` for a loop";
    require(load.rps.is_some() || load.workers.is_some(), "load", message)?;
    check_load(load).map_err(under("load"))?;
    unused.extend(unused_in_load(load).map(under("load")));
    check_count("hop", scenario.hops.len(), 1..=limits::HOPS)?;
    for (index, hop) in scenario.hops.iter().enumerate() {
        let table = format!("hop[{index}]");
        check_hop(hop).map_err(under(&table))?;
        unused.extend(unused_in_hop(hop).map(under(&table)));
        unused.extend(removed_in_hop(hop).map(under(&table)));
    }
    let dependency = &scenario.dependency;
    check_dependency(dependency).map_err(under("dependency"))?;
    unused.extend(unused_in_dependency(dependency).map(under("dependency")));
    check_count("route", scenario.routes.len(), 0..=limits::ROUTES)?;
    for (index, route) in scenario.routes.iter().enumerate() {
        let table = format!("route[{index}]");
        check_route(route, &scenario.routes[..index], dependency).map_err(under(&table))?;
        unused.extend(unused_in_route(route, dependency).map(under(&table)));
    }
    check_count("fault", scenario.faults.len(), 0..=limits::FAULTS)?;
    for (index, fault) in scenario.faults.iter().enumerate() {
        let table = format!("fault[{index}]");
        check_fault(fault, scenario).map_err(under(&table))?;
        unused.extend(unused_in_fault(fault).map(under(&table)));
    }
    let message = format!("during a surge, is over the limit of {}", limits::RPS);
    let peak_rps = load.rps.unwrap_or_default() * scenario.load_clock().top_speed();
    require(peak_rps <= limits::RPS, "load.rps", message)?;
    Ok(unused)
}

fn check_name(name: &str) -> Checked {
    let printable = !name.trim().is_empty() && !name.contains(char::is_control);
    let message = format!("must be 1 to {} printable characters", limits::NAME_CHARS);
    require(printable && name.chars().count() <= limits::NAME_CHARS, "name", message)
}

fn check_load(load: &Load) -> Checked {
    within("rps", load.rps.unwrap_or(1.0), limits::MIN_RPS..=limits::RPS)?;
    within("workers", load.workers.unwrap_or(1), 1..=limits::WORKERS)?;
    within("jobs", load.jobs.unwrap_or(1), 1..=limits::CALLS as u32)?;
    let message = "a loop needs this key, which is the size of its input";
    require(load.workers.is_none() || load.jobs.is_some(), "jobs", message)?;
    require(load.duration.0 >= Duration::from_secs(1), "duration", "must be at least 1 s")?;
    within("batch", load.batch(), 1..=limits::BATCH)
}

fn check_hop(hop: &Hop) -> Checked {
    check_name(&hop.name)?;
    within("instances", hop.instances(), 1..=limits::INSTANCES)?;
    if hop.policy != Policy::None {
        within("attempts", hop.attempts.unwrap_or(1), 1..=limits::ATTEMPTS)?;
    }
    within("delay_factor", hop.delay_factor.unwrap_or(1.0), 1.0..=limits::FACTOR)?;
    above_zero("attempt_timeout", hop.attempt_timeout)?;
    above_zero("deadline", hop.deadline)?;
    if hop.policy == Policy::Stormbreak {
        // The layers' builders check the remaining settings.
        hop.build(0, 0)?;
    }
    Ok(())
}

fn check_dependency(dependency: &Dependency) -> Checked {
    let slots = limits::DEPENDENCY_SLOTS;
    within("capacity_rps", dependency.capacity_rps, limits::MIN_RPS..=limits::CAPACITY_RPS)?;
    within("replicas", dependency.replicas(), 1..=limits::REPLICAS)?;
    within("queue", dependency.queue.unwrap_or(0), 0..=slots)?;
    within("half_speed_at", dependency.half_speed_at.unwrap_or(1), 1..=slots)?;
    let message = format!("times the latency, is over the limit of {slots} requests at once");
    require(dependency.workers() <= f64::from(slots), "capacity_rps", message)
}

fn check_route(route: &Route, earlier: &[Route], dependency: &Dependency) -> Checked {
    check_name(&route.name)?;
    let is_new = earlier.iter().all(|other| other.name != route.name);
    require(is_new, "name", "an earlier route has the same name")?;
    within("weight", route.weight(), limits::MIN_WEIGHT..=limits::WEIGHT)?;
    above_zero("latency", route.latency)?;
    let message = "needs a `latency` above zero in [dependency], which sets the number of workers";
    require(route.latency.is_none() || !dependency.latency.0.is_zero(), "latency", message)
}

fn check_fault(fault: &Fault, scenario: &Scenario) -> Checked {
    let duration = scenario.load.duration;
    let message = format!("must be before the load ends, at {duration}");
    require(fault.at.0 < duration.0, "at", message)?;
    above_zero("duration", Some(fault.duration))?;
    within("share", fault.share(), 0.0..=1.0)?;
    within("factor", fault.factor(), 1.0..=limits::FACTOR)?;
    within("replica", fault.replica.unwrap_or(1), 1..=scenario.dependency.replicas())?;
    if let Some(name) = &fault.route {
        let exists = scenario.routes.iter().any(|route| route.name == *name);
        require(exists, "route", format!("no [[route]] has the name {name:?}"))?;
    }
    let message = "a loop has no surge, since it sends a call only when one has ended";
    require(fault.kind != FaultKind::Surge || scenario.load.workers.is_none(), "kind", message)?;
    let message = match fault.kind {
        FaultKind::Slowdown => {
            "a slowdown needs this key; `factor = 4` makes it four times as slow"
        }
        FaultKind::Surge => "a surge needs this key; `factor = 4` brings four times the load",
        FaultKind::Stall | FaultKind::Errors => return Ok(()),
    };
    require(fault.factor.is_some(), "factor", message)
}

fn unused_in_load(load: &Load) -> impl Iterator<Item = KeyProblem> {
    let is_loop = load.workers.is_some();
    let open = [
        ("rps", load.rps.is_some(), !is_loop),
        ("arrivals", matches!(load.arrivals, Arrivals::Random), !is_loop),
        ("batch", load.batch.is_some(), !is_loop),
    ];
    let closed = [("jobs", load.jobs.is_some(), is_loop)];
    unused(open, "with `workers`").chain(unused(closed, "without `workers`"))
}

fn removed_in_hop(hop: &Hop) -> impl Iterator<Item = KeyProblem> {
    let breaker = hop.breaker.unwrap_or_default();
    let keys = [
        ("breaker.probes", breaker.probes.is_some(), false),
        ("breaker.probe_lease", breaker.probe_lease.is_some(), false),
    ];
    unused(keys, "any more, since the breaker sends one probe at a time")
}

fn unused_in_dependency(dependency: &Dependency) -> impl Iterator<Item = KeyProblem> {
    let has_queue = dependency.queue.is_some();
    let hint = [("retry_after", dependency.retry_after.is_some(), has_queue)];
    let cost = [("refusal_cost", dependency.refusal_cost.is_some(), has_queue || dependency.shed)];
    unused(hint, "without `queue`").chain(unused(cost, "without `queue` or `shed`"))
}

fn unused_in_route(route: &Route, dependency: &Dependency) -> impl Iterator<Item = KeyProblem> {
    let keys = [("priority", route.priority.is_some(), dependency.shed)];
    unused(keys, "without `shed = true` in [dependency]")
}

fn unused_in_hop(hop: &Hop) -> impl Iterator<Item = KeyProblem> {
    let (fixed, stormbreak) = (hop.policy == Policy::Fixed, hop.policy == Policy::Stormbreak);
    let loops = fixed || stormbreak && hop.retry() == Retry::Transient;
    let reason = match hop.policy {
        Policy::Stormbreak if !loops => "with this `policy` and `retry`",
        _ => "with this `policy`",
    };
    let keys = [
        ("attempts", hop.attempts.is_some_and(|attempts| attempts != hop.attempts()), loops),
        ("delay", hop.delay.is_some(), fixed),
        ("delay_factor", hop.delay_factor.is_some(), fixed),
        ("jitter", hop.jitter.is_some(), fixed),
        ("retry", hop.retry.is_some(), stormbreak),
        ("safe_to_repeat", hop.safe_to_repeat.is_some(), stormbreak),
        ("external", hop.external.is_some(), stormbreak),
        ("adaptive_limit", hop.adaptive_limit.is_some(), stormbreak),
        ("max_in_flight", hop.max_in_flight.is_some(), stormbreak),
        ("backoff", hop.backoff.is_some(), stormbreak && loops),
        ("budget", hop.budget.is_some(), stormbreak),
        ("breaker", hop.breaker.is_some(), stormbreak),
    ];
    unused(keys, reason)
}

fn unused_in_fault(fault: &Fault) -> impl Iterator<Item = KeyProblem> {
    let errors = fault.kind == FaultKind::Errors;
    let keys = [
        ("share", fault.share.is_some(), errors),
        ("error", fault.error.is_some(), errors),
        ("retry_after", fault.retry_after.is_some(), errors && fault.sends_a_response()),
        (
            "factor",
            fault.factor.is_some(),
            matches!(fault.kind, FaultKind::Slowdown | FaultKind::Surge),
        ),
        ("route", fault.route.is_some(), fault.kind != FaultKind::Surge),
        ("replica", fault.replica.is_some(), fault.kind != FaultKind::Surge),
    ];
    unused(keys, "in this kind of fault")
}

/// Each entry is a key, whether the file gives it, and whether it would have an effect.
fn unused<const N: usize>(
    keys: [(&str, bool, bool); N],
    reason: &str,
) -> impl Iterator<Item = KeyProblem> {
    keys.into_iter()
        .filter(|&(_, given, applies)| given && !applies)
        .map(move |(key, ..)| KeyProblem::new(key, format!("has no effect {reason}")))
}

fn require(holds: bool, key: &str, message: impl Into<String>) -> Checked {
    if holds { Ok(()) } else { Err(KeyProblem::new(key, message)) }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Checked {
    let message = format!("must be from {} to {}, not {value}", range.start(), range.end());
    require(range.contains(&value), key, message)
}

fn above_zero(key: &str, time: Option<TextDuration>) -> Checked {
    require(time.is_none_or(|time| !time.0.is_zero()), key, "must be longer than zero")
}

fn check_count(table: &str, count: usize, range: RangeInclusive<usize>) -> Checked {
    within(table, count, range).map_err(|problem| {
        KeyProblem::new(table, format!("the number of these tables {}", problem.message))
    })
}

fn under(table: &str) -> impl Fn(KeyProblem) -> KeyProblem {
    move |problem| KeyProblem { key: format!("{table}.{}", problem.key), ..problem }
}
