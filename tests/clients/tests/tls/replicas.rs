//! HTTPS servers behind one name, which no resolver knows.

use std::convert::Infallible;
use std::net::SocketAddr;

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use stormbreak::Replicas;
use stormbreak::replicas::{ConnectTo, Dns, Tier, reqwest_client, tonic_channel};
use tokio::task::JoinSet;

use super::rolling::{self, Kind, Ledger, Stop};
use super::*;

const URL: &str = "https://orders.test";

/// Serves HTTP/1 until `stop`, and then until its connections have finished their requests.
async fn serve_orders(listener: TcpListener, tls: TlsAcceptor, ledger: Ledger, stop: Stop) {
    let (stop, mut connections) = (stop.shared(), JoinSet::new());
    while let Some(socket) = tokio::select! {
        accepted = listener.accept() => Some(accepted.unwrap().0),
        () = stop.clone() => None,
    } {
        let (tls, ledger, stop) = (tls.clone(), ledger.clone(), stop.clone());
        connections.spawn(async move {
            socket.set_nodelay(true).unwrap();
            let Ok(socket) = tls.accept(socket).await else { return };
            assert_eq!(socket.get_ref().1.server_name(), Some("orders.test"));
            let answer = service_fn(async |request: Request<_>| {
                assert_eq!(request.headers()["host"], "orders.test");
                let key = request.headers().get("idempotency-key");
                let call = request.uri().path()[1..].parse().unwrap();
                ledger.run(call, key.map(|key| key.as_bytes().to_vec())).await;
                Ok::<_, Infallible>(http::Response::new(String::new()))
            });
            let server = hyper::server::conn::http1::Builder::new();
            let mut connection =
                std::pin::pin!(server.serve_connection(TokioIo::new(socket), answer));
            tokio::select! {
                _ = connection.as_mut() => return,
                () = stop => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
    drop(listener);
    connections.join_all().await;
}

fn dns(addresses: Vec<SocketAddr>) -> Dns {
    Dns::new("orders.test:443").resolver(move |_| std::future::ready(Ok(addresses.clone())))
}

fn hyper_tier(addresses: Vec<SocketAddr>, tls: ClientConfig) -> Tier<HttpsClient> {
    let tier = Tier::dns(dns(addresses), move |address| {
        let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls.clone());
        let connector = tls.https_only().enable_http1().wrap_connector(ConnectTo::new(address)?);
        Ok(Client::builder(TokioExecutor::new()).build(connector))
    });
    tier.now_or_never().unwrap()
}

type HttpsClient = Client<hyper_rustls::HttpsConnector<ConnectTo>, String>;

fn reqwest_tier(addresses: Vec<SocketAddr>, tls: ClientConfig) -> Tier<DirectClient> {
    let builder = move || reqwest::Client::builder().tls_backend_preconfigured(tls.clone());
    Tier::dns(dns(addresses), reqwest_client(URL, builder)).now_or_never().unwrap()
}

fn set<S: Send + 'static>(tier: Tier<S>) -> Replicas<S> {
    Replicas::builder("orders", tier).build().unwrap()
}

fn dependency(kind: Kind) -> Dependency {
    let builder = Dependency::builder("orders");
    if kind == Kind::Keyed { builder.idempotency_keys() } else { builder }.build().unwrap()
}

fn request(kind: Kind, call: usize) -> Request<String> {
    let method = if kind == Kind::Safe { "GET" } else { "POST" };
    Request::builder().method(method).uri(format!("{URL}/{call}")).body(String::new()).unwrap()
}

#[tokio::test]
async fn a_rolling_restart_fails_no_safe_or_keyed_call_and_runs_no_write_twice() {
    let trusted = authority("trusted");
    let tls = acceptor(CertificateParams::new(["orders.test".to_owned()]).unwrap(), &trusted);
    let serve = |listener, ledger, stop| serve_orders(listener, tls.clone(), ledger, stop);

    let through_hyper = |addresses, kind| {
        let client = dependency(kind).http().layer(set(hyper_tier(addresses, trusting(&trusted))));
        move |call| {
            let response = client.send(request(kind, call));
            response.map(|result| result.map(drop).map_err(|error| format!("{error:?}")))
        }
    };
    rolling::check(serve, through_hyper).await;

    let through_reqwest = |addresses, kind| {
        let client =
            dependency(kind).http().layer(set(reqwest_tier(addresses, trusting(&trusted))));
        move |call| {
            let response = client.send(reqwest::Request::try_from(request(kind, call)).unwrap());
            response.map(|result| result.map(drop).map_err(|error| format!("{error:?}")))
        }
    };
    rolling::check(serve, through_reqwest).await;
}

#[tokio::test]
async fn a_certificate_for_the_address_and_not_for_the_service_is_refused() {
    let trusted = authority("trusted");
    let (url, _) = serve(Fault::None, &trusted).await;
    let addresses: Vec<SocketAddr> = vec![url["https://".len()..].parse().unwrap()];
    let (orders, get) = (dependency(Kind::Safe), || request(Kind::Safe, 0));

    let hyper = orders.http().layer(set(hyper_tier(addresses.clone(), trusting(&trusted))));
    let reqwest = orders.http().layer(set(reqwest_tier(addresses.clone(), trusting(&trusted))));
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(trusted.pem()));
    let endpoint = Channel::from_static(URL).tls_config(tls).unwrap();
    let tonic = orders.grpc().layer(set(Tier::fixed(addresses, tonic_channel(endpoint))));
    let say = Request::post("/echo.Echo/Say").body(tonic::body::Body::empty()).unwrap();
    let errors: [Box<dyn StdError>; 3] = [
        hyper.send(get()).await.unwrap_err().into(),
        reqwest.send(reqwest::Request::try_from(get()).unwrap()).await.unwrap_err().into(),
        tonic.send(say).await.unwrap_err().into(),
    ];
    for error in errors {
        let mut causes = std::iter::successors(Some(&*error), |&error| error.source());
        let wrong_name = r#"not valid for name "orders.test""#;
        assert!(causes.any(|cause| cause.to_string().contains(wrong_name)), "{error:?}");
    }
}
