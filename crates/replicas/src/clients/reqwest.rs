use std::net::{IpAddr, SocketAddr};

use reqwest::{ClientBuilder, Url};
use stormbreak_core::BoxError;
use stormbreak_http::DirectClient;

/// Gives the function that makes reqwest's client for one replica. Pass it to a [`Tier`](crate::Tier).
///
/// `service` is the URL that your requests start with, such as `https://orders.internal`. `builder`
/// gives your settings. Each client is a `DirectClient` that uses no proxy, since a proxy would choose
/// the address itself. A request for any other host is not steered to a replica.
///
/// reqwest can only be told where a *name* is, and lets a URL's port win over an address's. So making
/// a client fails if the host in `service` is an IP address, or its port is not the replica's. For
/// replicas with different ports, leave the port out of `service` and out of your requests.
pub fn reqwest_client<B: Fn() -> ClientBuilder + Send + Sync>(
    service: &str,
    builder: B,
) -> impl Fn(&SocketAddr) -> Result<DirectClient, BoxError> + Send + Sync + use<B> {
    let service = Url::parse(service);
    move |address| {
        let url = service.as_ref().map_err(|error| format!("the service's URL: {error}"))?;
        let is_name = |host: &&str| !host.starts_with('[') && host.parse::<IpAddr>().is_err();
        let name = url.host_str().filter(is_name).ok_or("the service's URL needs a host name")?;
        if let Some(port) = url.port().filter(|port| *port != address.port()) {
            return Err(format!("reqwest would use the port in the service's URL, {port}").into());
        }
        Ok(DirectClient::new(builder().no_proxy().resolve(name, *address))?)
    }
}

/// Sends the request in place of the chain's own client. Add it last, since no later middleware runs.
#[cfg(feature = "reqwest-middleware")]
#[async_trait::async_trait]
impl<R> reqwest_middleware::Middleware for crate::Replicas<DirectClient, R>
where
    R: crate::Readdress<reqwest::Request> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        request: reqwest::Request,
        _extensions: &mut http::Extensions,
        _next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let response = crate::ResponseFuture::new(self.clone(), request);
        response.await.map_err(reqwest_middleware::Error::middleware)
    }
}
