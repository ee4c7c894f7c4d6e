//! The clients, each sending numbered calls that are not safe to repeat.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::Empty;
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::ClientBuilder;
use stormbreak::http::Grpc;
use stormbreak::reqwest::{DirectClient, SendThrough};
use stormbreak::{Dependency, Error, RetryBudget, StopReason};
use stormbreak_examples::echo::Note;
use stormbreak_examples::echo::echo_client::EchoClient;
use tokio::task::JoinSet;
use tonic::transport::Channel;
use tower::Layer;

use crate::server::CALL_NUMBER;

const AT_A_TIME: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Client {
    Hyper,
    Reqwest,
    /// reqwest-middleware, over a client with `retry::never()`.
    Middleware,
    /// reqwest-middleware, with a `DirectClient` at the end of its chain.
    DirectMiddleware,
    /// A unary method that is declared to be one.
    GrpcUnary,
    /// A client-streaming method, about which nothing is declared.
    GrpcStream,
}

pub struct Tally {
    pub failed: usize,
    pub ran_twice: usize,
    /// The connections that the test's server accepted.
    #[cfg_attr(not(test), expect(dead_code))]
    pub connections: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed, {} ran twice", self.failed, self.ran_twice)
    }
}

/// Makes the call with the given number, and says whether it succeeded.
type Call = Arc<dyn Fn(usize) -> BoxFuture<'static, bool> + Send + Sync>;

impl Client {
    /// Makes `calls` calls, and returns how many failed.
    pub async fn send(self, protected: bool, url: &str, calls: usize) -> usize {
        let call = match self {
            Self::Hyper => hyper(protected, url.to_owned()),
            Self::Reqwest => reqwest(protected, url.to_owned()),
            Self::Middleware => middleware(protected, url.to_owned(), false),
            Self::DirectMiddleware => middleware(protected, url.to_owned(), true),
            Self::GrpcUnary => tonic(protected, url.to_owned(), true),
            Self::GrpcStream => tonic(protected, url.to_owned(), false),
        };
        let (next, mut senders) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        for _ in 0..AT_A_TIME {
            let (call, next) = (call.clone(), next.clone());
            senders.spawn(async move {
                let mut failed = 0;
                while let number = next.fetch_add(1, Ordering::Relaxed)
                    && number < calls
                {
                    failed += usize::from(!call(number).await);
                }
                failed
            });
        }
        senders.join_all().await.into_iter().sum()
    }
}

/// Its budget refuses nothing, so that it cannot hide a retry that should not be made.
fn eager_to_retry() -> Dependency {
    let budget = RetryBudget::builder().floor(1_000_000).build().unwrap();
    Dependency::builder("peer").budget(budget).build().unwrap()
}

/// The only acceptable failure is the client's own error, for a POST that may have been processed.
fn answered<T>(result: Result<T, Error>) -> Option<T> {
    result
        .inspect_err(|error| assert_eq!(error.report().stop(), StopReason::Unsafe, "{error}"))
        .ok()
}

fn hyper(protected: bool, url: String) -> Call {
    let mut connector = hyper_util::client::legacy::connect::HttpConnector::new();
    connector.set_nodelay(true);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let bare = builder.http2_only(true).build(connector);
    let client = eager_to_retry().http().layer(bare.clone());
    Arc::new(move |number| {
        let request = http::Request::post(&url).header(CALL_NUMBER, number);
        let request = request.body(Empty::<Bytes>::new()).unwrap();
        match protected {
            true => client
                .send(request)
                .map(|sent| answered(sent).is_some_and(|r| r.status() == 200))
                .boxed(),
            false => {
                bare.request(request).map(|sent| sent.is_ok_and(|r| r.status() == 200)).boxed()
            }
        }
    })
}

fn reqwest_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().http2_prior_knowledge()
}

fn reqwest(protected: bool, url: String) -> Call {
    let bare = reqwest_builder().build().unwrap();
    let client = eager_to_retry().http().layer(DirectClient::new(reqwest_builder()).unwrap());
    Arc::new(move |number| {
        let request = bare.post(&url).header(CALL_NUMBER, number);
        let is_ok = |response: reqwest::Response| response.status() == 200;
        match protected {
            true => request
                .send_through(&client)
                .map(move |sent| answered(sent).is_some_and(is_ok))
                .boxed(),
            false => request.send().map(move |sent| sent.is_ok_and(is_ok)).boxed(),
        }
    })
}

fn middleware(protected: bool, url: String, is_direct: bool) -> Call {
    let never = reqwest_builder().retry(reqwest::retry::never()).build().unwrap();
    let chain = ClientBuilder::new(never).with(eager_to_retry().middleware());
    let client = match (protected, is_direct) {
        (true, true) => chain.with(DirectClient::new(reqwest_builder()).unwrap()).build(),
        (true, false) => chain.build(),
        (false, _) => reqwest_builder().build().unwrap().into(),
    };
    Arc::new(move |number| {
        let sent = client.post(&url).header(CALL_NUMBER, number).send();
        sent.map(|sent| sent.is_ok_and(|response| response.status() == 200)).boxed()
    })
}

fn tonic(protected: bool, url: String, is_unary: bool) -> Call {
    let channel = Channel::from_shared(url).unwrap().connect_lazy();
    let bare = EchoClient::new(channel.clone());
    // All defaults: recycling must not depend on a generous budget.
    let dependency = Dependency::builder("peer").build().unwrap();
    let rules = Grpc::new().unary_method("/echo.Echo/Say");
    let client = EchoClient::new(dependency.grpc_with(rules).layer(channel));
    Arc::new(move |number| {
        let mut one = tonic::Request::new(Note { text: "hello".into() });
        one.metadata_mut().insert(CALL_NUMBER, number.into());
        let stream = |note| futures_util::stream::iter([note]);
        let (mut bare, mut client) = (bare.clone(), client.clone());
        async move {
            match (protected, is_unary) {
                (true, true) => client.say(one).await.inspect_err(|status| eprintln!("{status:?}")),
                (true, false) => client.collect(one.map(stream)).await,
                (false, true) => bare.say(one).await,
                (false, false) => bare.collect(one.map(stream)).await,
            }
            .is_ok()
        }
        .boxed()
    })
}
