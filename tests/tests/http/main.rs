//! hyper's client under the preset and under each layer, against real servers on loopback.

mod bodies;
mod breaker;
mod conflicts;
mod connections;
mod deadlines;
mod downloads;
mod error_bodies;
mod hedging;
mod hops;
mod idle;
mod layers;
mod limit;
mod neighbors;
mod proxies;
mod refusals;
mod replay;
mod responses;
mod safety;
mod telemetry;
mod tower_http_layers;
mod uploads;
mod waiting;

use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use stormbreak::http::Http;
use stormbreak::{Dependency, DependencyBuilder, JitterBackoff, Protected, Report, StopReason};
use stormbreak_tests::{hyper_client, short_waits};
use tower::ServiceBuilder;

type ProtectedClient = Protected<Client<HttpConnector, Body>, Http>;

fn quick() -> DependencyBuilder {
    Dependency::builder("test").backoff(short_waits())
}

fn client(dependency: &Dependency) -> ProtectedClient {
    ServiceBuilder::new().layer(dependency.http()).service(hyper_client())
}

fn built(builder: DependencyBuilder) -> ProtectedClient {
    client(&builder.build().unwrap())
}

fn request(method: &str, url: &str) -> Request<Body> {
    Request::builder().method(method).uri(url).body(Body::empty()).unwrap()
}

fn get(url: &str) -> Request<Body> {
    request("GET", url)
}

/// The status, the attempts, and why there were no more.
fn ending<B>(response: &Response<B>) -> (u16, u32, StopReason) {
    let report = response.extensions().get::<Report>().unwrap();
    (response.status().as_u16(), report.attempts(), report.stop())
}

async fn bytes_of(body: impl http_body::Body<Error: std::fmt::Debug>) -> bytes::Bytes {
    body.collect().await.unwrap().to_bytes()
}
