//! The shedding layer in front of modelled servers, on the paused clock.

mod changes;
mod fairness;
mod harmless;
mod layer;
mod lookalikes;
mod model;
mod overload;
mod random;
mod shortfalls;
