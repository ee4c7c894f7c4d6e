//! Our client interfaces and our peers', each set up as its own docs show, with 3 attempts and 10 s.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use stormbreak::replicas::Tier;
use stormbreak::{BoxError, Dependency, DependencyBuilder, Pacing, Replicas};
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::messages::{Template, URL, read, transport, yield_once};
use crate::timing::Row;

pub const HTTP: &str = ".http()";
pub const PER_HOST: &str = ".http(), per host";
pub const MIDDLEWARE: &str = "the middleware";
pub const RUN: &str = "run";
pub const TOWER: &str = "tower: timeout, retry, budget";
pub const SEATBELT: &str = "seatbelt: retry, breaker, timeout";
pub const REQWEST_RETRY: &str = "reqwest-retry";
pub const BACKON: &str = "backon inside tokio's timeout";
pub const BARE_HTTP: &str = "bare http";

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub type Put = Request<Full<Bytes>>;
type Answer = Response<Full<Bytes>>;

fn builder() -> DependencyBuilder {
    Dependency::builder("bench").without_metrics()
}

pub fn rows() -> Vec<Row> {
    let (ours, over_http) = (|| builder().build().unwrap(), Some(BARE_HTTP));
    let http = |builder: DependencyBuilder| {
        builder.build().unwrap().http().layer(service_fn(transport::<Put>))
    };
    let tower =
        ServiceBuilder::new().timeout(TIMEOUT).retry(Budgeted::new()).service_fn(transport::<Put>);
    let reqwest =
        service_fn(async |request: reqwest::Request| transport(request).await.map(into_reqwest));
    let retry = RetryTransientMiddleware::new_with_policy(
        ExponentialBackoff::builder().build_with_max_retries(2),
    );
    let chain = || ClientBuilder::new(reqwest::Client::new());
    let grpc_rules = stormbreak::http::Grpc::new().all_unary();
    // No call has to wait for this quota.
    let quota = Pacing::builder().requests(100_000_000, Duration::from_secs(1)).build().unwrap();
    let tier = Tier::fixed(["a:443", "b:443", "c:443"], |_| Ok(service_fn(transport::<Put>)));
    let replicas = Replicas::builder("bench", tier).build().unwrap();
    vec![
        Row::new(BARE_HTTP, None, service_fn(transport::<Put>), put),
        Row::new(HTTP, over_http, http(builder()), put),
        Row::new(PER_HOST, over_http, http(builder().breaker_per_host()), put),
        Row::new(".http(), patient", over_http, http(builder().patient()), put),
        Row::new(".http(), paced", over_http, http(builder().pacing(quota)), put),
        Row::new(".http(), 3 replicas", over_http, ours().http().layer(replicas), put),
        Row::new(TOWER, over_http, tower, put),
        Row::new(SEATBELT, over_http, seatbelt(), put),
        Row::new("bare reqwest", None, reqwest, put_reqwest),
        Row::new(
            ".http(), reqwest",
            Some("bare reqwest"),
            ours().http().layer(reqwest),
            put_reqwest,
        ),
        Row::new("bare chain", None, chain().with(Transport).build(), put_chain),
        Row::new(
            MIDDLEWARE,
            Some("bare chain"),
            chain().with(ours().middleware()).with(Transport).build(),
            put_chain,
        ),
        Row::new(
            "the middleware, a POST",
            Some("bare chain"),
            chain().with(ours().middleware()).with(Transport).build(),
            post_chain,
        ),
        Row::new(
            REQWEST_RETRY,
            Some("bare chain"),
            chain().with(retry).with(Transport).build(),
            put_chain,
        ),
        Row::new("bare gRPC", None, service_fn(grpc_transport), call_grpc),
        Row::new(
            ".grpc()",
            Some("bare gRPC"),
            ours().grpc_with(grpc_rules).layer(service_fn(grpc_transport)),
            call_grpc,
        ),
        Row::new("bare function", None, (), |_, template| async move {
            function(&template).await.unwrap()
        }),
        Row::new(RUN, Some("bare function"), ours(), |dependency, template| async move {
            dependency.run(|| function(&template)).retry_when(|_| true).await.unwrap();
        }),
        Row::new(BACKON, Some("bare function"), (), |_, template| async move {
            let backoff = backon::ExponentialBuilder::default().with_max_times(2).with_jitter();
            let call = (|| function(&template)).retry(backoff);
            tokio::time::timeout(TIMEOUT, call).await.unwrap().unwrap();
        }),
    ]
}

/// Clones the client for each call, as a handler that shares one does.
pub async fn put<S, B>(client: Arc<S>, template: Arc<Template>)
where
    S: Service<Put, Response = Response<B>, Error: Debug> + Clone,
    B: Body<Error: Debug>,
{
    let response = S::clone(&client).oneshot(template.request(Method::PUT, URL)).await.unwrap();
    read(response).await;
}

async fn function(template: &Template) -> Result<(), std::io::Error> {
    let Ok(response) = transport(template.request(Method::PUT, URL)).await;
    read(response).await;
    Ok(())
}

fn into_reqwest(response: Answer) -> reqwest::Response {
    response.map(reqwest::Body::wrap).into()
}

async fn read_reqwest(mut response: reqwest::Response) {
    assert!(response.status().is_success());
    while response.chunk().await.unwrap().is_some() {}
}

async fn put_reqwest<S>(client: Arc<S>, template: Arc<Template>)
where
    S: Service<reqwest::Request, Response = reqwest::Response, Error: Debug> + Clone,
{
    let response = S::clone(&client).oneshot(template.reqwest_request()).await.unwrap();
    read_reqwest(response).await;
}

async fn put_chain(client: Arc<ClientWithMiddleware>, template: Arc<Template>) {
    read_reqwest(client.execute(template.reqwest_request()).await.unwrap()).await;
}

async fn post_chain(client: Arc<ClientWithMiddleware>, template: Arc<Template>) {
    let mut request = template.reqwest_request();
    *request.method_mut() = Method::POST;
    read_reqwest(client.execute(request).await.unwrap()).await;
}

/// Ends a middleware chain in place of the client.
struct Transport;

#[async_trait::async_trait]
impl Middleware for Transport {
    async fn handle(
        &self,
        request: reqwest::Request,
        _extensions: &mut Extensions,
        _next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let Ok(response) = transport(request).await;
        Ok(into_reqwest(response))
    }
}

async fn call_grpc<S>(client: Arc<S>, template: Arc<Template>)
where
    S: Service<Request<tonic::body::Body>, Response = Response<tonic::body::Body>, Error: Debug>
        + Clone,
{
    let mut request =
        template.request(Method::POST, "https://orders.example.com/shop.v1.Orders/Put");
    request.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    let response = S::clone(&client).oneshot(request.map(tonic::body::Body::new)).await.unwrap();
    read(response).await;
}

async fn grpc_transport(
    mut request: Request<tonic::body::Body>,
) -> Result<Response<tonic::body::Body>, Infallible> {
    while request.frame().await.is_some() {}
    yield_once().await;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    let body = Full::<Bytes>::from("\0\0\0\0\0").with_trailers(future::ready(Some(Ok(trailers))));
    let response =
        Response::builder().header("content-type", HeaderValue::from_static("application/grpc"));
    Ok(response.body(tonic::body::Body::new(body)).unwrap())
}

/// The policy in tower's docs for `Budget`, with a cap on attempts.
#[derive(Clone)]
struct Budgeted {
    budget: Arc<TpsBudget>,
    retries_left: u32,
}

impl Budgeted {
    fn new() -> Self {
        Self { budget: Arc::new(TpsBudget::new(Duration::from_secs(10), 1, 0.1)), retries_left: 2 }
    }
}

fn has_succeeded<E>(result: &Result<Answer, E>) -> bool {
    result.as_ref().is_ok_and(|response| !response.status().is_server_error())
}

impl<E> tower::retry::Policy<Put, Answer, E> for Budgeted {
    type Future = future::Ready<()>;

    fn retry(&mut self, _: &mut Put, result: &mut Result<Answer, E>) -> Option<Self::Future> {
        if has_succeeded(result) {
            self.budget.deposit();
            return None;
        }
        self.retries_left = self.retries_left.checked_sub(1)?;
        self.budget.withdraw().then(|| future::ready(()))
    }

    fn clone_request(&mut self, request: &Put) -> Option<Put> {
        Some(request.clone())
    }
}

fn seatbelt()
-> impl Service<Put, Response = Answer, Error = BoxError, Future: Send> + Clone + Send + Sync {
    use seatbelt::{
        RecoveryInfo, ResilienceContext, breaker::Breaker, retry::Retry, timeout::Timeout,
    };

    let recovery = |result: &Result<Answer, BoxError>| {
        if has_succeeded(result) { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    };
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let retry = Retry::layer("retry", &context).max_retry_attempts(2).clone_input();
    let breaker =
        Breaker::layer("breaker", &context).recovery_with(move |result, _| recovery(result));
    ServiceBuilder::new()
        .layer(retry.recovery_with(move |result, _| recovery(result)))
        .layer(breaker.rejected_input_error(|_, _| "open".into()))
        .layer(
            Timeout::layer("timeout", &context).timeout(TIMEOUT).timeout_error(|_| "late".into()),
        )
        .map_err(BoxError::from)
        .service_fn(transport::<Put>)
}
