//! The simulation: calls pass through a chain of hops to a dependency, on tokio's paused clock.

mod chain;
mod load;
mod message;
mod naive;
mod protected;
mod record;
mod server;
mod shedding;

use std::{io, sync::Arc, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};
use rand::SeedableRng;
use tokio::{runtime::Runtime, time::sleep};

use self::{
    chain::{Handler, HopCounters, HopServer, Link, Links},
    load::Generator,
    naive::Naive,
    protected::Protected,
    record::Recorder,
    server::Server,
    shedding::Shedding,
};
pub use self::{
    protected::{Breaker, Sample},
    record::{Counts, TICK, TICKS_PER_SECOND, Tick, ticks_in},
};
use crate::{
    audit::Audit,
    limits,
    scenario::{KeyProblem, Policy, Scenario},
};

/// A named algorithm, because rand's `SmallRng` differs between platforms.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The most times that budgets and breakers are read in one run.
const MAX_SAMPLES: usize = 1200;

pub struct Run {
    pub seed: u64,
    pub counts: Counts,
    pub hops: Vec<HopRun>,
}

#[derive(Default)]
pub struct HopRun {
    pub calls: u64,
    pub attempts: u64,
    pub circuit_open: u64,
    pub over_limit: u64,
    /// Empty unless the hop uses stormbreak.
    pub samples: Vec<Sample>,
}

/// Refuses a scenario that could take too much time or memory, before any of it runs.
pub fn check_size(scenario: &Scenario, audit: &Audit) -> Result<(), KeyProblem> {
    const SCALE_DOWN: &str = "shorten `duration`, or scale `rps` and `capacity_rps` down together";
    let check = |key: &str, total: f64, limit: f64, what: &str, advice: &str| {
        let [total_text, limit_text] = [total, limit].map(|count| HumanCount(count as u64));
        let message = format!(
            "the total work is {total_text} {what}, over the limit of {limit_text}; {advice}"
        );
        if total > limit { Err(KeyProblem::new(key, message)) } else { Ok(()) }
    };
    let calls = scenario.calls();
    let (key, advice) = match scenario.load.workers {
        Some(_) => ("load.jobs", "use fewer `jobs`"),
        None => ("load.rps", SCALE_DOWN),
    };
    check(key, calls, limits::CALLS, "calls", advice)?;
    let attempts = calls * audit.hops.iter().map(|hop| hop.sustained_multiplier).sum::<f64>();
    check(key, attempts, limits::TOTAL_ATTEMPTS, "attempts in an outage", advice)?;

    // An instance is created when it gets its first call.
    let (mut instances, mut received) = (0.0, calls);
    for (index, (hop, audited)) in scenario.hops.iter().zip(&audit.hops).enumerate() {
        if hop.policy == Policy::Stormbreak {
            let is_last = index + 1 == scenario.hops.len();
            let replicas = if is_last { scenario.dependency.replicas() } else { 1 };
            instances += received.min(hop.instances().into()) * f64::from(replicas);
            let key = format!("hop[{index}].instances");
            let advice = "scale `instances`, `rps` and `capacity_rps` down together";
            check(&key, instances, limits::INSTANCES_IN_USE, "instances in use", advice)?;
        }
        received = calls * audited.worst_case_multiplier;
    }
    Ok(())
}

/// Simulates the scenario. Returns `None` if it came to hold more than [`limits::IN_FLIGHT`] calls.
pub fn run(scenario: &Scenario, seed: u64, progress: &ProgressBar) -> Result<Option<Run>> {
    paused_runtime()?.block_on(simulate(scenario, seed, progress))
}

fn paused_runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()
}

async fn simulate(scenario: &Scenario, seed: u64, progress: &ProgressBar) -> Result<Option<Run>> {
    let recorder = Arc::new(Recorder::new(scenario));
    // Each part has a random generator of its own, so a change of policy leaves the calls the same.
    let mut random = Random::seed_from_u64(seed);
    let arrivals = Random::from_rng(&mut random);
    let servers = connect(scenario, &recorder, &mut random, seed)?;
    let load = Generator::new(scenario, arrivals, Random::from_rng(&mut random))?;
    tokio::spawn(load.run(Link::Hop(servers[0].clone()), recorder.clone()));

    let ticks = ticks_in(scenario.load.duration.0);
    let mut hops: Vec<_> = servers.iter().map(|_| HopRun::default()).collect();
    progress.set_length(ticks as u64);
    for tick in 0..ticks + ticks_in(limits::TAIL) {
        if tick < ticks && tick % ticks.div_ceil(MAX_SAMPLES) == 0 {
            for (hop, server) in hops.iter_mut().zip(&servers) {
                if let Handler::Protected(protected) = &server.handler {
                    hop.samples.push(protected.sample(recorder.elapsed()));
                }
            }
        } else if tick >= ticks && recorder.all_calls_finished() {
            break;
        }
        sleep(TICK).await;
        progress.set_position(tick.min(ticks) as u64);
        if recorder.has_overflowed() {
            return Ok(None);
        }
    }

    for (hop, server) in hops.iter_mut().zip(&servers) {
        hop.calls = server.counters.calls.load(Relaxed);
        hop.attempts = server.counters.attempts.load(Relaxed);
        hop.circuit_open = server.counters.circuit_open.load(Relaxed);
        hop.over_limit = server.counters.over_limit.load(Relaxed);
    }
    Ok(Some(Run { seed, counts: recorder.finish(), hops }))
}

/// Builds the chain from the dependency outward, and returns its hops outermost first.
fn connect(
    scenario: &Scenario,
    recorder: &Arc<Recorder>,
    random: &mut Random,
    seed: u64,
) -> Result<Vec<Arc<HopServer>>> {
    let replica = |number| {
        let scenario = &scenario.of_replica(number);
        let server = Server::start(scenario, recorder.clone(), Random::from_rng(random));
        let seed = seed.wrapping_add(u64::from(number - 1));
        Ok(match scenario.dependency.shed {
            true => Link::Shedding(Arc::new(Shedding::new(scenario, server, seed)?)),
            false => Link::Dependency(server),
        })
    };
    let replicas = (1..=scenario.dependency.replicas()).map(replica).collect::<Result<_>>()?;
    let mut next = Links::new(replicas);
    let mut servers = Vec::new();
    for hop in scenario.hops.iter().rev() {
        let (counters, random) = (Arc::<HopCounters>::default(), Random::from_rng(random));
        let handler = match hop.policy {
            Policy::None | Policy::Fixed => {
                Handler::Naive(Arc::new(Naive::new(hop, next, counters.clone(), random)))
            }
            Policy::Stormbreak => {
                Handler::Protected(Arc::new(Protected::new(hop, next, counters.clone(), random)))
            }
        };
        let stop_when_caller_leaves = hop.stop_when_caller_leaves;
        let server = Arc::new(HopServer { handler, counters, stop_when_caller_leaves });
        next = Links::new(vec![Link::Hop(server.clone())]);
        servers.insert(0, server);
    }
    Ok(servers)
}
