//! Each way of protecting the server.
//!
//! The adaptive peers keep their defaults, except where their docs ask for a value that suits the
//! service. A latency target is half the deadline, and limits may range from 1 to 1,000.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use little_loadshedder::{LoadShedLayer, LoadShedResponse};
use stormbreak::http::InboundLayer;
use stormbreak::{BoxError, Dependency, ShedLayer};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_acc::ConcurrencyLimitLayer;
use tower_resilience_adaptive::{self as resilience, AdaptiveLimiterLayer};

use crate::backend::handler;
use crate::load::Client;
use crate::workloads::Workload;

const MAX_LIMIT: usize = 1000;
/// The size of the buffer in tower-acc's example of a server that sheds load.
const BUFFER: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Unprotected,
    HandTuned,
    AdaptivePeer,
    OurServer,
    OurClient,
}

pub struct Contender {
    pub name: String,
    pub kind: Kind,
    pub app: Router,
    pub client: Client,
}

/// Adds both of our server layers to `app`.
pub fn shedding(app: Router, deadline: f64) -> Router {
    app.layer(ShedLayer::new())
        .layer(InboundLayer::new(Duration::from_secs_f64(deadline)).trust_callers())
}

pub fn all(workload: &Workload) -> Vec<Contender> {
    let deadline = Duration::from_secs_f64(workload.load.deadline);
    let server = || handler(workload.model);
    let contender = |name: &str, kind, app| Contender {
        name: name.to_owned(),
        kind,
        app,
        client: Client::http2(None),
    };
    let peer = |name, app| contender(name, Kind::AdaptivePeer, app);

    let dependency = Dependency::builder("server").deadline(deadline).build().unwrap();
    let mut all = vec![
        contender("no protection", Kind::Unprotected, app(server())),
        contender(
            "stormbreak `ShedLayer`",
            Kind::OurServer,
            shedding(app(server()), workload.load.deadline),
        ),
        Contender {
            client: Client::http2(Some(dependency)),
            ..contender("stormbreak `Dependency`, in the client", Kind::OurClient, app(server()))
        },
    ];
    for limit in workload.hand_tuned {
        let tuned = ServiceBuilder::new().load_shed().concurrency_limit(limit).service(server());
        all.push(contender(&format!("tower, fixed at {limit}"), Kind::HandTuned, app(tuned)));
    }

    let aimd = || {
        let aimd = resilience::Aimd::builder().max_limit(MAX_LIMIT).latency_threshold(deadline / 2);
        AdaptiveLimiterLayer::new(aimd.build().unwrap()).layer(server())
    };
    let vegas = resilience::Vegas::builder().max_limit(MAX_LIMIT).build().unwrap();
    let gradient = resilience::Gradient2::builder().max_limit(MAX_LIMIT).build().unwrap();
    all.extend([
        // Its docs show it alone, where it makes requests wait. The other rows add a way to refuse.
        peer("tower-resilience AIMD, alone", app(aimd())),
        peer("tower-resilience AIMD", refusing(aimd())),
        peer("tower-resilience Vegas", refusing(AdaptiveLimiterLayer::new(vegas).layer(server()))),
        peer(
            "tower-resilience Gradient2",
            refusing(AdaptiveLimiterLayer::new(gradient).layer(server())),
        ),
    ]);

    let aimd = tower_acc::Aimd::builder().min_limit(1).max_limit(MAX_LIMIT).timeout(deadline / 2);
    let vegas = tower_acc::Vegas::builder().max_limit(MAX_LIMIT);
    let gradient = tower_acc::Gradient2::builder().min_limit(1).max_limit(MAX_LIMIT);
    all.extend([
        peer("tower-acc AIMD", refusing(ConcurrencyLimitLayer::new(aimd.build()).layer(server()))),
        peer(
            "tower-acc Vegas",
            refusing(ConcurrencyLimitLayer::new(vegas.build()).layer(server())),
        ),
        peer(
            "tower-acc Gradient2",
            refusing(ConcurrencyLimitLayer::new(gradient.build()).layer(server())),
        ),
    ]);

    let little = LoadShedLayer::new(0.01, deadline / 2).layer(server());
    let little = little.map_response(|response| match response {
        LoadShedResponse::Inner(response) => response,
        LoadShedResponse::Overload => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    });
    all.push(peer("little-loadshedder", app(little)));
    all
}

/// Puts a short buffer in front of a limiter, and refuses requests when the buffer is full.
fn refusing<S>(limiter: S) -> Router
where
    S: Service<Request, Response = Response, Future: Send> + Send + 'static,
    S::Error: Into<BoxError> + Send + Sync,
{
    app(ServiceBuilder::new().load_shed().buffer(BUFFER).service(limiter))
}

/// Sends every path to one shared `service`, and answers its errors with 503.
fn app<S>(service: S) -> Router
where
    S: Service<Request, Response = Response, Future: Send> + Clone + Send + Sync + 'static,
{
    Router::new().fallback_service(tower::service_fn(move |request| {
        let response = service.clone().oneshot(request);
        async {
            let refusal = |_| StatusCode::SERVICE_UNAVAILABLE.into_response();
            Ok::<_, Infallible>(response.await.unwrap_or_else(refusal))
        }
    }))
}
