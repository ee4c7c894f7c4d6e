//! Servers, clients and processes for the tests.

mod dependencies;
mod docs;
mod file_server;
mod h2_server;
mod log;
mod process;
mod proxy;
mod upstream;

pub use dependencies::{Counted, counted, ms, quick, short_waits};
pub use docs::DOC_PAGES;
pub use file_server::{ETAG, Part, file_bytes};
pub use h2_server::{Connection, H2Server};
pub use log::Log;
pub use process::Server;
pub use proxy::Proxy;
pub use upstream::{Seen, Upstream, hyper_client, refused_url, reply};
