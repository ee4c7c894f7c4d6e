//! A reverse proxy with one `Dependency`, the inbound layer and optional load shedding.
//!
//! `cargo run --example gateway -- --listen 127.0.0.1:8000 --upstream http://127.0.0.1:8080`
//!
//! Repeat `--upstream` for each replica, and add `--fallback` for those of a second tier.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use clap::Parser;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::budget::Fleet;
use stormbreak::http::{Http, InboundLayer};
use stormbreak::replicas::{Origin, Readdress, Tier};
use stormbreak::{
    BoxError, Dependency, Hedging, Protected, Replicas, RetryBudget, SharedPause, ShedLayer,
};
use stormbreak_examples::{announce_and_serve, serve};
use tokio::net::TcpListener;
use tower::{Service, ServiceBuilder};

/// A reverse proxy that retries without causing an outage.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks one.
    #[arg(long)]
    listen: SocketAddr,
    /// Where requests go, as http://HOST:PORT with an optional path. Repeat it for each replica.
    #[arg(long, value_parser = http_url, required = true, num_args = 1..)]
    upstream: Vec<Arc<str>>,
    /// A replica of the second tier, for the requests that no upstream can serve.
    #[arg(long, value_parser = http_url, num_args = 1..)]
    fallback: Vec<Arc<str>>,
    /// The second tier accepts the first one's credentials, so callers' are passed on to it too.
    #[arg(long)]
    fallback_shares_credentials: bool,
    /// A header or query parameter, such as `key`, that is data and must reach the second tier.
    #[arg(long, value_name = "NAME")]
    fallback_keeps: Vec<String>,
    /// One that is a credential and must not.
    #[arg(long, value_name = "NAME")]
    fallback_removes: Vec<String>,
    /// The time for a whole call.
    #[arg(long, default_value_t = 10_000)]
    deadline_ms: u64,
    /// The time for one attempt.
    #[arg(long)]
    attempt_timeout_ms: Option<u64>,
    /// The upstream honors idempotency keys, so writes get one and may be retried.
    #[arg(long)]
    idempotency_keys: bool,
    /// Serve Prometheus text at /metrics on this address.
    #[arg(long)]
    metrics: Option<SocketAddr>,
    /// Share the retry budget, through this Redis, with every gateway that has the same upstreams.
    #[arg(long, value_name = "REDIS_URL")]
    fleet: Option<String>,
    /// When the upstream is overloaded, refuse the least important requests early.
    #[arg(long)]
    shed: bool,
    /// Send a second attempt beside a read that is slower than 95% of recent ones.
    #[arg(long)]
    hedge: bool,
    /// After a 429 with Retry-After, hold back every request for that long.
    #[arg(long)]
    shared_pause: bool,
}

#[derive(Clone)]
struct Upstream {
    /// The longest of the replicas' URLs. A path that fits after this one fits after all.
    longest_url: Arc<str>,
    client: Protected<Replicas<Replica, ToFallback>, Http>,
}

/// Takes the first tier's credentials out of a request that goes to the second, unless both share them.
struct ToFallback(Option<Origin>);

impl Readdress<Request> for ToFallback {
    fn readdress(&self, request: &mut Request) {
        self.0.iter().for_each(|origin| origin.readdress(request));
    }

    fn accepts(&self, request: &Request) -> bool {
        self.0.iter().all(|origin| origin.accepts(request))
    }
}

/// A client that puts one replica's URL before each request's path.
#[derive(Clone)]
struct Replica {
    url: Arc<str>,
    hyper: Client<HttpConnector, Body>,
}

impl Replica {
    fn connect(url: &Arc<str>) -> Result<Self, BoxError> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // Detects a pooled connection that has gone silent. An HTTP/2 client would need pings too.
        connector.set_keepalive(Some(Duration::from_secs(10)));
        let hyper =
            Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Ok(Self { url: url.clone(), hyper })
    }
}

impl Service<Request> for Replica {
    type Response = <Client<HttpConnector, Body> as Service<Request>>::Response;
    type Error = legacy::Error;
    type Future = legacy::ResponseFuture;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        *request.uri_mut() = join(&self.url, request.uri()).unwrap_or_default();
        self.hyper.request(request)
    }
}

fn join(url: &str, target: &Uri) -> Option<Uri> {
    // A target that does not start with a slash would become part of the upstream's host name.
    let path = target.path_and_query().filter(|path| path.as_str().starts_with('/'))?;
    format!("{url}{path}").parse().ok()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    let deadline = Duration::from_millis(args.deadline_ms);

    let mut dependency = Dependency::builder("upstream").deadline(deadline);
    if let Some(timeout) = args.attempt_timeout_ms {
        dependency = dependency.attempt_timeout(Duration::from_millis(timeout));
    }
    if args.idempotency_keys {
        dependency = dependency.idempotency_keys();
    }
    if args.hedge {
        dependency = dependency.hedging(Hedging::at_p95());
    }
    if args.shared_pause {
        dependency = dependency.shared_pause(SharedPause::default());
    }
    if let Some(redis) = args.fleet {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let mut urls = args.upstream.clone();
        urls.sort();
        let fleet = Fleet::new(urls.join(" "), redis);
        dependency = dependency.budget(RetryBudget::builder().fleet(fleet).build()?);
    }

    let urls = args.upstream.iter().chain(&args.fallback);
    let longest_url = urls.max_by_key(|url| url.len()).cloned().unwrap_or_default();
    // Each replica puts its own host in place of this one.
    let origin = Origin::new("http://fallback")?;
    let origin = args.fallback_keeps.iter().fold(origin, |origin, name| origin.keep(name));
    let origin = args.fallback_removes.iter().fold(origin, |origin, name| origin.remove(name));
    let to_fallback = ToFallback((!args.fallback_shares_credentials).then_some(origin));
    let fallback =
        (!args.fallback.is_empty()).then(|| Tier::fixed(args.fallback, Replica::connect));
    let replicas = Replicas::builder("upstream", Tier::fixed(args.upstream, Replica::connect))
        .fallbacks(fallback.map(|tier| (tier, to_fallback)));
    let client = ServiceBuilder::new().layer(dependency.build()?.http()).service(replicas.build()?);
    let mut app = Router::new().fallback(proxy).with_state(Upstream { longest_url, client });
    if args.shed {
        app = app.layer(ShedLayer::builder().name("gateway").build()?);
    }
    // The layer added last is the outermost. The shedding layer needs the deadline that this reads.
    // Leave `trust_callers` out if strangers can reach the gateway: it lets them claim `critical`.
    let app = app.layer(InboundLayer::new(deadline).trust_callers());

    let metrics = match args.metrics {
        Some(address) => format!("metrics on {}\n", serve_metrics(address).await?),
        None => String::new(),
    };
    Ok(announce_and_serve(TcpListener::bind(args.listen).await?, app, &metrics).await?)
}

async fn proxy(State(upstream): State<Upstream>, mut request: Request) -> Response {
    // Only the path and the query are kept. Each replica adds its own URL.
    let Some(uri) =
        join(&upstream.longest_url, request.uri()).and_then(|_| join("", request.uri()))
    else {
        return (StatusCode::BAD_REQUEST, "the request's target is not a usable path\n")
            .into_response();
    };
    *request.uri_mut() = uri;
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().remove(header::HOST);
    remove_connection_headers(request.headers_mut());

    match upstream.client.send(request).await {
        Ok(mut response) => {
            *response.version_mut() = Version::HTTP_11;
            remove_connection_headers(response.headers_mut());
            response.map(Body::new)
        }
        Err(error) => error.into_response(),
    }
}

/// Removes the headers that describe one connection and not the message (RFC 9110, section 7.6.1).
/// `transfer-encoding` can stay, because hyper sets it afresh for each body.
fn remove_connection_headers(headers: &mut HeaderMap) {
    let listed: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    let listed =
        listed.iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    for name in listed.chain(["connection", "keep-alive", "proxy-connection", "upgrade"]) {
        headers.remove(name.trim());
    }
}

fn http_url(text: &str) -> Result<Arc<str>, BoxError> {
    let uri: Uri = text.trim().parse()?;
    match (uri.scheme_str(), uri.authority(), uri.query()) {
        (Some("http"), Some(host), None) => {
            // The URL names its replica in metrics, and hyper would not send a password anyway.
            let host = host.as_str().rsplit('@').next().unwrap_or_default();
            Ok(format!("http://{host}{}", uri.path().trim_end_matches('/')).into())
        }
        _ => Err("expected http://HOST:PORT, with an optional path and no query".into()),
    }
}

async fn serve_metrics(address: SocketAddr) -> Result<SocketAddr, BoxError> {
    let seconds = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
    let prometheus = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    let upkeep = prometheus.clone();
    tokio::spawn(async move {
        // Without this, durations pile up in memory until the next scrape.
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
        }
    });
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    tokio::spawn(serve(
        listener,
        Router::new().route("/metrics", get(async move || prometheus.render())),
    ));
    Ok(address)
}
