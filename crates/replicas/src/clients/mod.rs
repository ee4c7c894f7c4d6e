//! Clients that connect to one replica's address, and still speak to the service by its name.

mod connector;
mod credentials;
mod origin;
#[cfg(feature = "reqwest")]
mod reqwest;

#[cfg(feature = "reqwest")]
pub use self::reqwest::reqwest_client;
#[cfg(feature = "grpc")]
pub use connector::tonic_channel;
pub use connector::{Cleartext, ConnectTo, hyper_client};
pub use origin::Origin;
