//! Runs the same calls against a modelled server twice, once with no library and once through a
//! default `Dependency`, so that a test can compare the two.
//!
//! A [`Workload`] is a pattern of [`Arrivals`] or a [`Loop`], a [`Server`] and a deadline. Each run has
//! its own runtime with a paused clock, and takes all of its randomness from one seed. All times are
//! in seconds, counted from the start of the run.

mod arrivals;
mod caller;
pub mod catalog;
pub mod jobs;
mod loops;
mod record;
pub mod replicas;
pub mod server;
mod workload;

pub use arrivals::Arrivals;
pub use caller::Hurry;
pub use loops::Loop;
pub use record::{Call, Record};
pub use server::{Attempt, Reply, Server};
pub use workload::{Backend, Workload, default_dependency};

/// The seeded generator of random numbers that a run uses.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Draws from the exponential distribution with the given mean.
pub fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rand::RngExt::random::<f64>(rng)).ln()
}
