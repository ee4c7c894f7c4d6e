//! Carries out the engine's decisions for a Tower service: polls the attempts and the timer. The layer
//! and the `Dependency` preset both use it. It decides nothing itself.

mod log;
mod messages;
mod poll;
mod spans;

pub use log::log_decision;
pub use messages::Messages;
pub use poll::{Driver, Placement};
pub use spans::CallSpans;
