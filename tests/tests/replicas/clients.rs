//! The ready-made clients, on real sockets.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use hyper_util::rt::TokioIo;
use stormbreak::Replicas;
use stormbreak::replicas::{Dns, hyper_client, reqwest_client};
use stormbreak::reqwest::SendThrough;
use stormbreak_tests::{Upstream, refused_url, reply};
use tokio::net::{TcpListener, TcpSocket};
use tower::Layer;

use super::*;

fn address(url: &str) -> SocketAddr {
    url.trim_start_matches("http://").parse().unwrap()
}

/// One name with three addresses: one refuses connections, one answers 503, and one works.
struct Service {
    dns: Dns,
    good: Upstream,
    _bad: (TcpSocket, Upstream),
}

impl Service {
    async fn start() -> Self {
        let (dead, socket) = refused_url();
        let (failing, good) =
            (Upstream::answering(&[503]).await, Upstream::answering(&[200]).await);
        let addresses = [&dead, &failing.url, &good.url].map(|url| address(url));
        let dns =
            Dns::new("orders.test:80").resolver(move |_| async move { Ok(addresses.to_vec()) });
        Self { dns, good, _bad: (socket, failing) }
    }

    /// Makes few enough calls that the budget's floor covers the trials, however slow the machine is.
    async fn check(&self, call: impl AsyncFn() -> StatusCode) {
        for _ in 0..3 {
            assert_eq!(call().await, 200);
        }
        let seen = self.good.seen();
        assert!(seen.len() == 3 && seen.iter().all(|it| it.header("host") == Some("orders.test")));
    }
}

#[tokio::test]
async fn hyper_finds_the_good_address_and_names_the_service() {
    let service = Service::start().await;
    let tier = Tier::dns(service.dns.clone(), hyper_client).await;
    let replicas = Replicas::builder("orders", tier).build().unwrap();
    let client = dependency().build().unwrap().http().layer(replicas);
    service.check(async || client.send(get()).await.unwrap().status()).await;
}

#[tokio::test]
async fn reqwest_finds_the_good_address_and_names_the_service() {
    let service = Service::start().await;
    let connect = reqwest_client("http://orders.test", reqwest::Client::builder);
    let replicas = Replicas::builder("orders", Tier::dns(service.dns.clone(), connect).await);
    let client = dependency().build().unwrap().http().layer(replicas.build().unwrap());
    let requests = reqwest::Client::new();
    let call = async || requests.get("http://orders.test/").send_through(&client).await;
    service.check(async || call().await.unwrap().status()).await;
}

#[tokio::test]
async fn reqwest_middleware_finds_the_good_address_and_names_the_service() {
    let service = Service::start().await;
    let connect = reqwest_client("http://orders.test", reqwest::Client::builder);
    let replicas = Replicas::builder("orders", Tier::dns(service.dns.clone(), connect).await);
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(dependency().build().unwrap().middleware())
        .with(replicas.build().unwrap())
        .build();
    service.check(async || client.get("http://orders.test/").send().await.unwrap().status()).await;
}

#[tokio::test]
async fn the_systems_resolver_is_the_default() {
    let upstream = Upstream::answering(&[200]).await;
    let name = format!("localhost:{}", address(&upstream.url).port());
    let replicas =
        Replicas::builder("orders", Tier::dns(name, hyper_client).await).build().unwrap();
    assert!(is_ok(dependency().build().unwrap().http().layer(replicas).send(post()).await));
}

#[tokio::test]
async fn an_https_request_is_not_sent_in_the_clear() {
    let upstream = Upstream::answering(&[200]).await;
    let replicas = Replicas::builder("orders", Tier::fixed([address(&upstream.url)], hyper_client));
    let client = dependency().build().unwrap().http().layer(replicas.build().unwrap());
    client
        .send(Request::get("https://orders.test").body(String::new()).unwrap())
        .await
        .unwrap_err();
    assert_eq!(upstream.attempts(), 0);
}

#[test]
fn a_client_that_could_not_be_steered_is_refused() {
    let replica = address("127.0.0.1:81");
    for (service, problem) in [("http://127.0.0.1", "host name"), ("http://orders.test:82", "port")]
    {
        let error = reqwest_client(service, reqwest::Client::builder)(&replica).unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    for address in ["orders.test", "http://orders.test:80", "me@orders.test:80", ""] {
        assert!(hyper_client::<_, String>(&address).is_err(), "{address}");
    }
}

#[tokio::test]
async fn a_kept_alive_connection_that_keeps_failing_is_replaced() {
    // A TCP balancer whose first connection reaches a broken server.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let balancer = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for status in std::iter::once(503).chain(std::iter::repeat(200)) {
            let socket = TokioIo::new(listener.accept().await.unwrap().0);
            let answer = move |_| async move { Ok::<_, BoxError>(reply(status, &[])) };
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(socket, hyper::service::service_fn(answer)));
        }
    });
    let replicas =
        Replicas::builder("orders", Tier::fixed([balancer], hyper_client)).build().unwrap();
    let client = dependency().build().unwrap().http().layer(replicas);
    let mut succeeded = 0;
    for _ in 0..300 {
        let response = client.send(get()).await.unwrap();
        succeeded += u32::from(response.status() == 200);
        http_body_util::BodyExt::collect(response.into_body()).await.unwrap();
    }
    println!("{succeeded} of 300 succeeded");
    assert!(succeeded >= 299, "{succeeded}");
}

#[tokio::test(start_paused = true)]
async fn an_outage_causes_few_new_connections() {
    let (fleet, clients) = (Fleet::new(|_| 503), Arc::new(AtomicUsize::new(0)));
    let counter = clients.clone();
    let tier = Tier::fixed(["balancer"], move |name| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(fleet.client(name.to_string()))
    });
    let replicas = Replicas::builder("orders", tier).build().unwrap();
    let client = dependency().build().unwrap().http().layer(replicas);
    for _ in 0..6000 {
        tokio::spawn(client.send(get()));
        sleep(LATENCY).await;
    }
    assert!((3..=10).contains(&clients.load(Ordering::Relaxed)), "{clients:?} in a minute");
}
