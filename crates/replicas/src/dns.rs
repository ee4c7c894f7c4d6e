//! A name that is looked up again and again.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, Stream};
use stormbreak_core::BoxError;
use tokio::time::{sleep, timeout};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// Long enough for the system's resolver to give up on two servers and ask a third.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

type Resolver = dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync;

/// A name to look up, for [`Tier::dns`](crate::Tier::dns). A lookup fails after 30 seconds.
#[derive(Clone)]
#[must_use]
pub struct Dns {
    name: String,
    interval: Duration,
    resolver: Arc<Resolver>,
}

impl Dns {
    /// Asks the system's resolver for `name`, which is a host and a port.
    pub fn new(name: impl Into<String>) -> Self {
        let system = |name| async { Ok(tokio::net::lookup_host(name).await?.collect()) }.boxed();
        let name = name.into().trim().to_owned();
        Self { name, interval: Duration::from_secs(5), resolver: Arc::new(system) }
    }

    /// Sets the wait between lookups. The default is 5 seconds, and the least is 10 ms.
    pub fn every(self, interval: Duration) -> Self {
        Self { interval: interval.max(SHORTEST_INTERVAL), ..self }
    }

    /// Looks the name up with `resolver` in place of the system's.
    pub fn resolver<F>(self, resolver: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        Self { resolver: Arc::new(move |name| resolver(name).boxed()), ..self }
    }

    pub(crate) fn lookups(self) -> impl Stream<Item = Result<Vec<SocketAddr>, BoxError>> + Send {
        stream::unfold((self, true), |(dns, is_first)| async move {
            if !is_first {
                sleep(dns.interval).await;
            }
            let found = match timeout(LOOKUP_TIMEOUT, (dns.resolver)(dns.name.clone())).await {
                Ok(Ok(addresses)) if addresses.is_empty() => Err("it has no address".to_owned()),
                Ok(found) => found.map_err(|error| error.to_string()),
                Err(_) => Err("the resolver did not answer".to_owned()),
            };
            let found = found.map_err(|why| format!("cannot look up {}: {why}", dns.name).into());
            Some((found, (dns, false)))
        })
    }
}

impl From<&str> for Dns {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Dns {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

stormbreak_core::opaque_debug!(Dns);
