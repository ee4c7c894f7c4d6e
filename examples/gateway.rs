//! A reverse proxy with one `Dependency`, the inbound layer and optional load shedding.
//!
//! `cargo run --example gateway -- --listen 127.0.0.1:8000 --upstream http://127.0.0.1:8080`

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use clap::Parser;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use metrics_exporter_prometheus::PrometheusBuilder;
use stormbreak::budget::Fleet;
use stormbreak::http::{Http, InboundLayer};
use stormbreak::{BoxError, Dependency, Hedging, Protected, RetryBudget, SharedPause, ShedLayer};
use stormbreak_examples::{announce_and_serve, serve};
use tokio::net::TcpListener;
use tower::ServiceBuilder;

/// A reverse proxy that retries without causing an outage.
#[derive(Parser)]
struct Args {
    /// The address to listen on; port 0 picks one.
    #[arg(long)]
    listen: SocketAddr,
    /// Where requests go, as http://HOST:PORT with an optional path.
    #[arg(long, value_parser = http_url)]
    upstream: String,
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
    /// Share the retry budget, through this Redis, with every gateway that has the same upstream.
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
    url: String,
    client: Protected<Client<HttpConnector, Body>, Http>,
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
        let fleet = Fleet::new(&args.upstream, redis);
        dependency = dependency.budget(RetryBudget::builder().fleet(fleet).build()?);
    }

    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    // Detects a pooled connection that has gone silent. An HTTP/2 client would need pings too.
    connector.set_keepalive(Some(Duration::from_secs(10)));
    let hyper =
        Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let client = ServiceBuilder::new().layer(dependency.build()?.http()).service(hyper);
    let mut app = Router::new().fallback(proxy).with_state(Upstream { url: args.upstream, client });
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
    let path = request.uri().path_and_query().map_or("", |path| path.as_str());
    // A target that does not start with a slash would become part of the upstream's host name.
    let Some(uri) =
        format!("{}{path}", upstream.url).parse().ok().filter(|_| path.starts_with('/'))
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

fn http_url(text: &str) -> Result<String, BoxError> {
    let uri: Uri = text.trim().parse()?;
    match (uri.scheme_str(), uri.authority(), uri.query()) {
        (Some("http"), Some(host), None) => {
            Ok(format!("http://{host}{}", uri.path().trim_end_matches('/')))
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
