//! Every limit on what the lab accepts. `docs/lab-reference.md` lists the same values.

use std::time::Duration;

pub const FILE_BYTES: u64 = 1 << 20;
pub const SCENARIOS: usize = 8;
pub const NAME_CHARS: usize = 80;
pub const HOPS: usize = 16;
pub const ROUTES: usize = 16;
pub const REPLICAS: u32 = 100;
pub const MIN_WEIGHT: f64 = 0.000_001;
pub const WEIGHT: f64 = 1e9;
pub const FAULTS: usize = 100;
/// For each hop.
pub const INSTANCES: u32 = 10_000;
/// Instances that get a call, at all stormbreak hops together. Each has its own layers, so this
/// bounds memory. An instance of the last hop counts once for each replica.
pub const INSTANCES_IN_USE: f64 = 40_000.0;
pub const ATTEMPTS: u32 = 100;
pub const BATCH: u32 = 100_000;
/// Of a closed loop.
pub const WORKERS: u32 = 100_000;
pub const MIN_RPS: f64 = 0.01;
pub const RPS: f64 = 1e6;
pub const CAPACITY_RPS: f64 = 1e9;
/// Bounds both the dependency's workers and its queue.
pub const DEPENDENCY_SLOTS: u32 = 10_000_000;
pub const FACTOR: f64 = 1000.0;
/// Bounds every duration in a file.
pub const DURATION: Duration = Duration::from_secs(24 * 3600);
/// Each call's latency is kept, so this bounds memory.
pub const CALLS: f64 = 20e6;
/// Attempts at all hops together, so this bounds the time that a run takes.
pub const TOTAL_ATTEMPTS: f64 = 200e6;
/// Calls being worked on at once, at all hops together. Also the requests that a dependency with
/// `half_speed_at` holds.
pub const IN_FLIGHT: usize = 2_000_000;
/// How long past the load's end a call may take before it counts as failed.
pub const TAIL: Duration = Duration::from_secs(300);
pub const CLIENTS: u32 = 1000;
