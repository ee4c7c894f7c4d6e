//! `shed = true`: the real `InboundLayer` and `ShedLayer` in front of the dependency's workers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use http::{HeaderValue, Response, StatusCode, Uri, header::RETRY_AFTER};
use stormbreak::{ShedLayer, http::InboundLayer};
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::{
    message::{Cause, Failure, Reply, Request},
    server::Server,
};
use crate::scenario::{Priority, Scenario};

/// The index of a request's route travels in its extensions.
type HttpRequest = http::Request<String>;

pub struct Shedding {
    service: BoxCloneSyncService<HttpRequest, Reply, Infallible>,
    /// The path and the `x-request-priority` of each route.
    routes: Vec<(Uri, &'static str)>,
}

impl Shedding {
    pub fn new(scenario: &Scenario, server: Arc<Server>, seed: u64) -> Result<Self> {
        let workers = server.clone();
        let service = ServiceBuilder::new()
            .map_response(move |response| read_reply(&response, &server))
            .layer(InboundLayer::new(Duration::MAX).trust_callers())
            .layer(ShedLayer::builder().seed(seed).build()?)
            .service_fn(move |request: HttpRequest| {
                let workers = workers.clone();
                let route = request.extensions().get().copied().unwrap_or_default();
                async move { Ok(to_response(workers.serve(route).await)) }
            });
        let route = |index: usize| {
            // The layer takes a number in a path for an ID, so routes are named by letters.
            let path = format!("/{}", char::from(b'a' + index as u8)).parse()?;
            let priority = match scenario.routes.get(index).and_then(|route| route.priority) {
                Some(Priority::Low) => "low",
                Some(Priority::Critical) => "critical",
                Some(Priority::Normal) | None => "normal",
            };
            Ok((path, priority))
        };
        let routes = (0..scenario.routes.len().max(1)).map(route).collect::<Result<_>>()?;
        Ok(Self { service: BoxCloneSyncService::new(service), routes })
    }

    pub async fn handle(self: Arc<Self>, request: Request) -> Reply {
        let (path, priority) = &self.routes[request.call.route];
        let mut http = HttpRequest::default();
        http.extensions_mut().insert::<usize>(request.call.route);
        *http.uri_mut() = path.clone();
        let headers = http.headers_mut();
        headers.insert("x-request-priority", HeaderValue::from_static(priority));
        if let Some(timeout) = request.timeout {
            headers.insert("x-request-timeout-ms", (timeout.as_millis() as u64).into());
        }
        if request.retry_attempt > 0 {
            headers.insert("x-retry-attempt", request.retry_attempt.into());
        }
        let Ok(reply) = self.service.clone().oneshot(http).await;
        reply
    }
}

/// The layers see only the status. The reply itself travels in the extensions.
fn to_response(reply: Reply) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = match reply.map_err(|failure| failure.cause) {
        Ok(()) => StatusCode::OK,
        Err(Cause::Throttled) => StatusCode::TOO_MANY_REQUESTS,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    response.extensions_mut().insert(reply);
    response
}

/// A response with no reply in it comes from a layer: the request timed out or was shed.
fn read_reply<B>(response: &Response<B>, server: &Server) -> Reply {
    if let Some(&reply) = response.extensions().get() {
        return reply;
    }
    if response.status() == StatusCode::GATEWAY_TIMEOUT {
        return Err(Cause::TimedOut.into());
    }
    server.count_refusal();
    let seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Failure { retry_after: seconds.map(Duration::from_secs), ..Cause::Unavailable.into() })
}
