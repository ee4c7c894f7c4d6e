//! A set of replicas under a `Dependency` and in hand-made stacks.

mod attempts;
mod clients;
mod restart;
mod rolling;
mod sources;
mod telemetry;
mod tiers;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use stormbreak::http::Http;
use stormbreak::replicas::Tier;
use stormbreak::{BoxError, Dependency, DependencyBuilder, Outcome};
use tokio::time::sleep;
use tower::service_fn;
use tower::util::BoxCloneSyncService;

/// These two statuses stand for a refused connection and for no answer.
const REFUSES: u16 = 598;
const HANGS: u16 = 599;
const LATENCY: Duration = Duration::from_millis(10);

type Client = BoxCloneSyncService<Request<String>, Response<String>, BoxError>;

/// A replica's name, and the request that it got.
type Visit = (String, Request<String>);

/// Replicas in memory, whose answers are decided by their names.
#[derive(Clone)]
struct Fleet {
    status: fn(&str) -> u16,
    seen: Arc<Mutex<Vec<Visit>>>,
}

impl Fleet {
    fn new(status: fn(&str) -> u16) -> Self {
        Self { status, seen: Arc::default() }
    }

    fn client(&self, name: String) -> Client {
        let Self { status, seen } = self.clone();
        Client::new(service_fn(move |request| {
            seen.lock().unwrap().push((name.clone(), request));
            let status = status(&name);
            async move {
                sleep(if status == HANGS { Duration::MAX } else { LATENCY }).await;
                Ok(Response::builder().status(status).body(String::new())?)
            }
        }))
    }

    fn connect<A: ToString>(&self) -> impl Fn(&A) -> Result<Client, BoxError> + use<A> {
        let fleet = self.clone();
        move |name| Ok(fleet.client(name.to_string()))
    }

    fn tier(&self, names: &[&'static str]) -> Tier<Client> {
        Tier::fixed(names.to_vec(), self.connect())
    }

    /// The replica of each attempt since this was last called.
    fn take_visits(&self) -> Vec<String> {
        self.seen.lock().unwrap().drain(..).map(|(name, _)| name).collect()
    }
}

fn rules() -> Http {
    Http::new().outcome_with(|status, _| (status == REFUSES).then(Outcome::never_sent))
}

fn dependency() -> DependencyBuilder {
    Dependency::builder("orders").without_metrics()
}

fn get() -> Request<String> {
    Request::get("http://orders.test/items").body(String::new()).unwrap()
}

fn post() -> Request<String> {
    Request::post("http://orders.test/items").body(String::new()).unwrap()
}

fn is_ok<B, E>(result: Result<Response<B>, E>) -> bool {
    result.is_ok_and(|response| response.status() == StatusCode::OK)
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names.dedup();
    names
}
