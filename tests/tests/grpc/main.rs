//! A generated tonic client against real servers on loopback.

mod breaker;
mod client;
mod deadlines;
mod hops;
mod inbound;
mod retries;
mod secrets;
mod server;
mod shedding;
mod stacks;
mod streams;
mod throttling;
mod transport;
