//! Support for reqwest's client, requests and responses.

mod client;
mod extensions;
mod request;
mod response;
mod sent_flag;

pub use client::{DirectClient, DirectError};
