//! The scenario file. It is a stored format: keys may be added, but never
//! renamed, removed or given another meaning or default.

pub mod built_in;
mod check;
mod duration;
mod fault;
mod hop;
mod layers;
mod source;

use serde::{Deserialize, Deserializer, de::Error};

pub use self::{
    duration::TextDuration,
    fault::{ErrorKind, Fault, FaultKind},
    hop::{Hop, Policy},
    source::{KeyProblem, Source},
};
use crate::scaled_clock::ScaledClock;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    name: Option<String>,
    pub load: Load,
    /// Empty if all calls are alike.
    #[serde(rename = "route", default)]
    pub routes: Vec<Route>,
    /// Outermost first.
    #[serde(rename = "hop")]
    pub hops: Vec<Hop>,
    pub dependency: Dependency,
    #[serde(rename = "fault", default)]
    pub faults: Vec<Fault>,
}

impl Scenario {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// The clock on which calls arrive at `rps`. It runs fast during a surge.
    pub fn load_clock(&self) -> ScaledClock {
        ScaledClock::new(&self.faults, Fault::load_factor)
    }

    /// The calls in a second while all is well. For a loop that follows from the dependency's speed.
    pub fn rps(&self) -> f64 {
        let Some(workers) = self.load.workers else { return self.load.rps.unwrap_or_default() };
        self.mixed_capacity() * (f64::from(workers) / self.dependency.workers()).min(1.0)
    }

    /// How many measured calls a run is expected to make.
    pub fn calls(&self) -> f64 {
        if self.load.workers.is_some() {
            return self.load.jobs.unwrap_or_default().into();
        }
        let seconds = self.load_clock().reading_at(self.load.duration.0.as_secs_f64());
        (self.rps() * seconds).max(self.load.batch().into())
    }

    /// The requests that the healthy dependency can serve in a second, given the mix of routes.
    pub fn mixed_capacity(&self) -> f64 {
        let dependency = &self.dependency;
        let weights: f64 = self.routes.iter().map(Route::weight).sum();
        let work: f64 =
            self.routes.iter().map(|route| route.weight() * route.cost(dependency)).sum();
        if self.routes.is_empty() {
            dependency.capacity_rps
        } else {
            dependency.capacity_rps * weights / work
        }
    }

    /// The scenario as the replica with this number sees it: its part of the capacity, and its faults.
    pub fn of_replica(&self, number: u32) -> Self {
        let mut own = self.clone();
        own.dependency.capacity_rps /= f64::from(self.dependency.replicas());
        own.faults.retain(|fault| fault.replica.is_none_or(|only| only == number));
        own
    }

    /// The same scenario with one attempt at every hop, the same timeouts, and no shedding.
    pub fn without_library(&self) -> Self {
        Self {
            hops: self.hops.iter().map(Hop::with_one_attempt).collect(),
            dependency: Dependency { shed: false, ..self.dependency.clone() },
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [load] table")]
pub struct Load {
    rps: Option<f64>,
    /// The workers of a closed loop, each of which takes the next of `jobs` when its last one ends.
    pub workers: Option<u32>,
    pub jobs: Option<u32>,
    pub duration: TextDuration,
    #[serde(default, deserialize_with = "any_case")]
    pub arrivals: Arrivals,
    batch: Option<u32>,
}

impl Load {
    /// How many calls arrive at the same instant.
    pub fn batch(&self) -> u32 {
        self.batch.unwrap_or(1)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    #[default]
    Even,
    Random,
}

/// One kind of call. All routes share the hops and the dependency's workers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[route]] table")]
pub struct Route {
    pub name: String,
    weight: Option<f64>,
    pub latency: Option<TextDuration>,
    #[serde(default, deserialize_with = "any_case")]
    pub priority: Option<Priority>,
}

impl Route {
    /// The route's share of the calls is its weight divided by the sum of all weights.
    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    /// The work that one request takes, where a request with the dependency's usual latency is 1.
    pub fn cost(&self, dependency: &Dependency) -> f64 {
        self.latency.map_or(1.0, |own| own.0.div_duration_f64(dependency.latency.0))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Low,
    Normal,
    Critical,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [dependency] table")]
pub struct Dependency {
    pub capacity_rps: f64,
    pub latency: TextDuration,
    #[serde(default)]
    pub random_latency: bool,
    pub queue: Option<u32>,
    pub retry_after: Option<TextDuration>,
    pub refusal_cost: Option<TextDuration>,
    /// The number of waiting requests at which the dependency works at half its speed.
    pub half_speed_at: Option<u32>,
    #[serde(default)]
    pub shed: bool,
    replicas: Option<u32>,
}

impl Dependency {
    /// How many servers share the capacity evenly.
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    /// How many requests it serves at once, by Little's law.
    pub fn workers(&self) -> f64 {
        (self.capacity_rps * self.latency.0.as_secs_f64()).round().max(1.0)
    }
}

/// Reads one of a fixed set of words, in any letter case.
fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let word = toml::Value::String(String::deserialize(deserializer)?.trim().to_lowercase());
    T::deserialize(word).map_err(|error| D::Error::custom(error.message()))
}
