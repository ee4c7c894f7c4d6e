use std::fmt::Display;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use stormbreak_core::BoxError;
use tower_service::Service;

/// A write can go to another replica only once its connection has failed. This allows for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(10);

/// A connector that goes to one address, whatever the request's URI says.
///
/// The URI is not changed, so `Host`, `:authority` and the name that a TLS connector around this one
/// checks are all still the service's.
#[derive(Clone, Debug)]
pub struct ConnectTo<C = HttpConnector> {
    address: Uri,
    inner: C,
}

impl ConnectTo {
    /// Connects to `address`, which is a host and a port. It sets `TCP_NODELAY`, a keepalive of 10
    /// seconds, and a timeout of 2 seconds for connecting.
    ///
    /// # Errors
    /// Fails if `address` is not a host and a port.
    pub fn new(address: impl Display) -> Result<Self, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self::with_connector(address, tcp)
    }
}

impl<C> ConnectTo<C> {
    /// As [`new`](ConnectTo::new), through a TCP connector of your own.
    ///
    /// # Errors
    /// Fails if `address` is not a host and a port.
    pub fn with_connector(address: impl Display, inner: C) -> Result<Self, BoxError> {
        let authority = address.to_string().trim().parse::<Authority>().ok();
        let authority = authority
            .filter(|it| it.port().is_some() && !it.host().is_empty() && !it.as_str().contains('@'))
            .ok_or("an address must be a host and a port, such as 10.0.0.1:8080")?;
        let address = Uri::builder().scheme("http").authority(authority).path_and_query("/");
        Ok(Self { address: address.build()?, inner })
    }
}

impl<C: Service<Uri>> Service<Uri> for ConnectTo<C> {
    type Response = C::Response;
    type Error = C::Error;
    type Future = C::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, _service: Uri) -> C::Future {
        self.inner.call(self.address.clone())
    }
}

/// [`ConnectTo`] with no TLS around it. It refuses an `https` URI, which it would send in the clear.
#[derive(Clone, Debug)]
pub struct Cleartext(ConnectTo);

impl Service<Uri> for Cleartext {
    type Response = <HttpConnector as Service<Uri>>::Response;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = <HttpConnector as Service<Uri>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, service: Uri) -> Self::Future {
        match service.scheme_str() {
            Some("http") => self.0.call(service),
            // hyper's connector refuses it, with its usual error.
            _ => self.0.inner.call(service),
        }
    }
}

/// Makes hyper's client for one replica of an `http://` service. Pass it to a [`Tier`](crate::Tier).
///
/// For `https://`, build a client whose TLS connector wraps a [`ConnectTo`].
///
/// # Errors
/// Fails if `address` is not a host and a port.
pub fn hyper_client<A: Display, B>(address: &A) -> Result<Client<Cleartext, B>, BoxError>
where
    B: http_body::Body<Data: Send> + Send,
{
    let connector = Cleartext(ConnectTo::new(address)?);
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

/// Gives the function that makes tonic's channel for one replica. Pass it to a [`Tier`](crate::Tier).
///
/// `service` has the service's own URI, and its TLS and HTTP/2 settings. The TCP settings are those of
/// [`ConnectTo::new`].
#[cfg(feature = "grpc")]
pub fn tonic_channel<A: Display>(
    service: tonic::transport::Endpoint,
) -> impl Fn(&A) -> Result<tonic::transport::Channel, BoxError> + Send + Sync + use<A> {
    move |address| {
        // tonic would panic.
        tokio::runtime::Handle::try_current()?;
        Ok(service.connect_with_connector_lazy(ConnectTo::new(address)?))
    }
}
