//! Each balancer, as a function that makes one write.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use http::{Request, Response};
use hyper_util::client::legacy;
use stormbreak::replicas::{Tier, hyper_client};
use stormbreak::{BoxError, Dependency, Replicas};
use stormbreak_tests::Proxy;
use tonic::transport::{Channel, Endpoint};
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover, PendingRequestsDiscover};
use tower::{Layer, Service, ServiceExt};

use crate::DEADLINE;
use crate::proxies;

/// Says whether the write was answered with a 200.
type Write = Box<dyn Fn() -> BoxFuture<'static, bool>>;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Balancer {
    Stormbreak,
    TowerPeakEwma,
    TowerPending,
    TonicBalanceList,
    Nginx,
    Haproxy,
}

impl Balancer {
    pub async fn start(self, replicas: Vec<SocketAddr>) -> (Write, Option<Proxy>) {
        let clients = replicas.iter().map(|address| hyper_client(address).unwrap());
        let (list, done) =
            (ServiceList::new(clients.collect::<Vec<_>>()), CompleteOnResponse::default());
        let write = match self {
            Self::Stormbreak => {
                let set = Replicas::builder("bench", Tier::fixed(replicas, hyper_client));
                let dependency = Dependency::builder("bench").deadline(DEADLINE).build().unwrap();
                writing(dependency.http().layer(set.build().unwrap()), 1)
            }
            Self::TowerPeakEwma => {
                // The figures of tower's own example.
                let (first_guess, decay) = (Duration::from_millis(30), Duration::from_secs(10));
                let list = PeakEwmaDiscover::new::<Request<String>>(list, first_guess, decay, done);
                writing(Buffer::new(Balance::new(list), 1024), RECONNECTS)
            }
            Self::TowerPending => {
                let list = PendingRequestsDiscover::new::<Request<String>>(list, done);
                writing(Buffer::new(Balance::new(list), 1024), RECONNECTS)
            }
            Self::TonicBalanceList => {
                let endpoint =
                    |address| Endpoint::from_shared(format!("http://{address}")).unwrap();
                let channel = Channel::balance_list(replicas.into_iter().map(endpoint));
                let boxed = |request: Request<String>| request.map(tonic::body::Body::new);
                writing(channel.map_request(boxed), RECONNECTS)
            }
            Self::Nginx => return through(proxies::nginx(&replicas).await),
            Self::Haproxy => return through(proxies::haproxy(&replicas).await),
        };
        (write, None)
    }
}

fn through(proxy: Proxy) -> (Write, Option<Proxy>) {
    (writing(hyper_client(&proxy.address).unwrap(), 1), Some(proxy))
}

/// tower and tonic leave retrying to their user, so a write that fails to connect is sent up to this
/// many times, as ours is.
const RECONNECTS: u32 = 6;

fn writing<S, B>(service: S, most_sends: u32) -> Write
where
    S: Service<Request<String>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    BoxError: From<S::Error>,
{
    Box::new(move || {
        let service = service.clone();
        async move {
            for _ in 0..most_sends {
                let request = Request::post("http://bench.test/orders").body("{}".into()).unwrap();
                match service.clone().oneshot(request).await.map_err(BoxError::from) {
                    Ok(response) => return response.status() == 200,
                    Err(error) if failed_to_connect(&*error) => {}
                    Err(_) => break,
                }
            }
            false
        }
        .boxed()
    })
}

fn failed_to_connect(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source()).any(|cause| {
        cause.is::<tonic::ConnectError>()
            || cause.downcast_ref().is_some_and(legacy::Error::is_connect)
    })
}
