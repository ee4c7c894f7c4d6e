//! Certificates that a client cannot accept, through hyper, reqwest and tonic.

mod replicas;
#[path = "../../../tests/replicas/rolling.rs"]
mod rolling;

use std::error::Error as StdError;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{
    ClientConfig, ConfigBuilder, ConfigSide, RootCertStore, ServerConfig, WantsVerifier,
    WantsVersions,
};
use stormbreak::http::Http;
use stormbreak::redelivery::{Action, Delivery};
use stormbreak::reqwest::{DirectClient, SendThrough};
use stormbreak::{BreakerState, CircuitBreaker, Dependency, RedeliveryLayer, RetryBudget};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tower::{Layer, ServiceExt};

const CALLS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Untrusted,
    Expired,
    WrongName,
    /// The server hangs up during the handshake, which another attempt might not meet.
    HangsUp,
}

#[allow(deprecated, reason = "the provider that rustls recommends is much slower to build")]
fn tls_builder<Side: ConfigSide>(
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    start(Arc::new(ring::default_provider())).with_safe_default_protocol_versions().unwrap()
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn acceptor(params: CertificateParams, issuer: &Authority) -> TlsAcceptor {
    let key = KeyPair::generate().unwrap();
    let chain = vec![params.signed_by(&key, issuer).unwrap().der().clone()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let config = tls_builder(ServerConfig::builder_with_provider)
        .with_no_client_auth()
        .with_single_cert(chain, key);
    TlsAcceptor::from(Arc::new(config.unwrap()))
}

/// Returns the server's URL and its count of connections.
async fn serve(fault: Fault, trusted: &Authority) -> (String, Arc<AtomicUsize>) {
    let name = if fault == Fault::WrongName { "other.example" } else { "127.0.0.1" };
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    if fault == Fault::Expired {
        params.not_after = date_time_ymd(2001, 1, 1);
    }
    let stranger = authority("stranger");
    let acceptor = acceptor(params, if fault == Fault::Untrusted { &stranger } else { trusted });

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            counter.fetch_add(1, Ordering::SeqCst);
            if fault != Fault::HangsUp {
                tokio::spawn(acceptor.accept(socket));
            }
        }
    });
    (url, connections)
}

fn trusting(authority: &Authority) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    tls_builder(ClientConfig::builder_with_provider)
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// Runs `call`, which must fail, against a server with each fault.
async fn check<E: StdError + 'static>(call: impl AsyncFn(&Dependency, &str, &Authority) -> E) {
    let trusted = authority("trusted");
    for (fault, cause) in [
        (Fault::Untrusted, "UnknownIssuer"),
        (Fault::Expired, "expired"),
        (Fault::WrongName, "not valid for name"),
    ] {
        let (url, connections) = serve(fault, &trusted).await;
        let opens_at_once = CircuitBreaker::builder().min_attempts(1).build().unwrap();
        let dependency = Dependency::builder("peer").breaker(opens_at_once).build().unwrap();
        for _ in 0..CALLS {
            let error = call(&dependency, &url, &trusted).await;
            let mut causes = std::iter::successors(Some(&error as &dyn StdError), |&e| e.source());
            assert!(causes.any(|error| error.to_string().contains(cause)), "{error:?}");
        }
        assert_eq!(connections.load(Ordering::SeqCst), CALLS, "{fault:?}");
        assert_eq!(dependency.breaker().state(), BreakerState::Closed, "{fault:?}");
    }
    let (url, connections) = serve(Fault::HangsUp, &trusted).await;
    call(&Dependency::builder("peer").build().unwrap(), &url, &trusted).await;
    assert_eq!(connections.load(Ordering::SeqCst), 3);
}

#[tokio::test]
async fn hyper_makes_one_attempt_at_a_bad_certificate_and_every_caller_sees_why() {
    check(async |dependency, url, trusted| {
        let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(trusting(trusted));
        let connector = tls.https_only().enable_http1().build();
        let client =
            dependency.http().layer(Client::builder(TokioExecutor::new()).build(connector));
        client.send(Request::get(url).body(String::new()).unwrap()).await.unwrap_err()
    })
    .await;
}

#[tokio::test]
async fn reqwest_makes_one_attempt_at_a_bad_certificate_and_every_caller_sees_why() {
    check(async |dependency, url, trusted| {
        let builder = reqwest::Client::builder().no_proxy();
        let client =
            DirectClient::new(builder.tls_backend_preconfigured(trusting(trusted))).unwrap();
        client.get(url).send_through(&dependency.http().layer(client)).await.unwrap_err()
    })
    .await;
}

#[tokio::test]
async fn tonic_makes_one_attempt_at_a_bad_certificate_and_every_caller_sees_why() {
    check(async |dependency, url, trusted| {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(trusted.pem()));
        let channel = Channel::from_shared(url.to_owned()).unwrap().tls_config(tls).unwrap();
        let request = Request::post("/echo.Echo/Say").body(tonic::body::Body::empty()).unwrap();
        let client = dependency.grpc().layer(channel.connect_lazy());
        let status = client.send(request).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::Unavailable, "{status:?}");
        status
    })
    .await;
}

#[tokio::test]
async fn expired_certificate_parks_no_message() {
    let trusted = authority("trusted");
    let (url, _) = serve(Fault::Expired, &trusted).await;
    let tls = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(trusting(&trusted));
    let connector = tls.https_only().enable_http1().build();
    let layer = RedeliveryLayer::builder(RetryBudget::default(), Http::new()).build().unwrap();
    let consumer = layer.layer(Client::builder(TokioExecutor::new()).build(connector));
    for delivery in [5, 1] {
        let request = Request::post(&url).body(String::new()).unwrap();
        let decision = consumer.clone().oneshot(Delivery::new(request, delivery)).await.unwrap();
        assert!(format!("{:?}", decision.result()).contains("Expired"), "{decision:?}");
        assert!(matches!(decision.action(), Action::Redeliver { .. }), "{decision:?}");
    }
}
