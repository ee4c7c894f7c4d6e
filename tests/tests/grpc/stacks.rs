//! The ways that a user puts a client together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use stormbreak::http::{Grpc, SignalLayer};
use stormbreak::{
    BreakerState, CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, Dependency,
    IdempotencyKeyLayer, JitterBackoffLayer, Protected, RetryBudget, RetryBudgetLayer, StopReason,
};
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{ms, quick, refused_url, short_waits};
use tonic::service::InterceptorLayer;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tower::{Layer, ServiceBuilder};

use crate::client::{KINDS, Kind, all_safe, channel, code, note};
use crate::server::{PREVIOUS, Script};

#[tokio::test]
async fn client_is_one_layer_line_and_works_from_a_struct_field_in_a_spawned_task() {
    struct App {
        echo: EchoClient<Protected<Channel, Grpc>>,
    }

    let peer = Script::healthy().serve();
    let echo = Dependency::builder("echo").build().unwrap();
    let protected = ServiceBuilder::new().layer(echo.grpc()).service(channel(&peer.url));
    let app = Arc::new(App { echo: EchoClient::new(protected) });
    for kind in KINDS {
        let app = app.clone();
        let task = tokio::spawn(async move { kind.call(&app.echo).await });
        assert_eq!(task.await.unwrap().unwrap(), "hello");
    }
}

fn counting(name: &'static str) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    let count = Arc::new(AtomicU32::new(0));
    move |mut request| {
        request.metadata_mut().append(name, count.fetch_add(1, Ordering::SeqCst).into());
        Ok(request)
    }
}

#[tokio::test]
async fn interceptor_above_runs_for_each_call_and_below_for_each_attempt() {
    let peer = Script::failing(2, Status::unavailable("")).serve();
    let protected = ServiceBuilder::new()
        .layer(quick().build().unwrap().grpc_with(all_safe()))
        .layer(InterceptorLayer::new(counting("below")))
        .service(channel(&peer.url));
    let mut client = EchoClient::with_interceptor(protected, counting("above"));
    tokio::spawn(async move { client.say(note("")).await }).await.unwrap().unwrap();
    assert_eq!(peer.headers("above"), ["0", "0", "0"]);
    assert_eq!(peer.headers("below"), ["0", "1", "2"]);
}

#[tokio::test]
async fn interceptors_refusal_reaches_the_caller() {
    let peer = Script::healthy().serve();
    let protected = ServiceBuilder::new()
        .layer(quick().build().unwrap().grpc_with(all_safe()))
        .layer(InterceptorLayer::new(|_| Err(Status::unauthenticated("no token"))))
        .service(channel(&peer.url));
    let ending = Kind::Unary.ending(&EchoClient::new(protected)).await;
    assert_eq!((ending, peer.attempts()), ((Code::Unauthenticated, 1, StopReason::Final), 0));
}

#[tokio::test]
async fn error_of_a_layer_below_is_the_source_of_the_status() {
    let peer = Script::healthy().serve();
    let protected = ServiceBuilder::new()
        .layer(quick().build().unwrap().grpc_with(all_safe()))
        .filter(|_| Err::<http::Request<tonic::body::Body>, _>("no signing key"))
        .service(channel(&peer.url));
    let status = Kind::Unary.call(&EchoClient::new(protected)).await.unwrap_err();
    assert!(
        status.code() == Code::Unknown && status.to_string().contains("no signing key"),
        "{status}"
    );
}

#[tokio::test]
async fn backoff_layer_alone_retries() {
    let (refused, _port) = refused_url();
    for kind in KINDS {
        let peer = Script::failing(2, Status::unavailable("")).serve();
        let layer = JitterBackoffLayer::new(short_waits(), all_safe());
        let ending = kind.ending(&EchoClient::new(layer.layer(channel(&peer.url)))).await;
        assert_eq!(ending, (Code::Ok, 3, StopReason::Final));
        let ending = kind.ending(&EchoClient::new(layer.layer(channel(&refused)))).await;
        assert_eq!(ending, (Code::Unavailable, 3, StopReason::OutOfAttempts));
    }
}

#[tokio::test]
async fn budget_layer_alone_counts_calls() {
    let (peer, budget) = (Script::healthy().serve(), RetryBudget::default());
    let mut client =
        EchoClient::new(RetryBudgetLayer::new(budget.clone()).layer(channel(&peer.url)));
    tokio::spawn(async move { client.say(note("")).await }).await.unwrap().unwrap();
    assert_eq!(budget.snapshot().calls(), 1);
}

#[tokio::test]
async fn key_layer_alone_adds_a_key() {
    let peer = Script::healthy().serve();
    let mut client = EchoClient::new(IdempotencyKeyLayer::new().layer(channel(&peer.url)));
    tokio::spawn(async move { client.say(note("")).await }).await.unwrap().unwrap();
    assert_eq!(peer.headers("idempotency-key")[0].len(), 36);
}

#[tokio::test]
async fn deadline_layer_alone_ends_a_call() {
    let peer = Script::hanging().serve();
    let mut client = EchoClient::new(DeadlineLayer::new(ms(20)).layer(channel(&peer.url)));
    let status =
        tokio::spawn(async move { client.say(note("")).await }).await.unwrap().unwrap_err();
    assert!(status.message().contains("deadline exceeded"), "{status}");
}

#[tokio::test]
async fn breaker_layer_alone_opens_on_late_trailers() {
    let peer = Script::down().late().serve();
    let breaker = CircuitBreaker::builder().streak(1, Duration::ZERO).open_for(ms(600_000));
    let breaker = breaker.build().unwrap();
    let layer = CircuitBreakerLayer::new(breaker.clone(), Grpc::new());
    let mut client = EchoClient::new(layer.layer(channel(&peer.url)));
    assert_eq!(code(Kind::ServerStream.call(&client).await), Code::Unavailable);
    assert_eq!(breaker.state(), BreakerState::Open);
    let status =
        tokio::spawn(async move { client.say(note("")).await }).await.unwrap().unwrap_err();
    assert!(status.message().contains("circuit open"), "{status}");
}

#[tokio::test]
async fn hand_made_stack_gives_grpcs_codes_through_status_from() {
    let (peer, breaker) = (Script::hanging().serve(), CircuitBreaker::default());
    let stack = ServiceBuilder::new()
        .map_err(Status::from)
        .layer(IdempotencyKeyLayer::new())
        .layer(DeadlineLayer::new(ms(10_000)))
        .layer(RetryBudgetLayer::new(RetryBudget::default()))
        .layer(JitterBackoffLayer::new(short_waits(), Grpc::new()))
        .layer(CircuitBreakerLayer::new(breaker.clone(), Grpc::new()))
        .layer(DeadlineLayer::per_attempt(ms(300)))
        .layer(SignalLayer::new())
        .service(channel(&peer.url));
    let client = EchoClient::new(stack);

    let ending = Kind::Unary.ending(&client).await;
    assert_eq!(ending, (Code::DeadlineExceeded, 3, StopReason::OutOfAttempts));
    assert_eq!(peer.headers(PREVIOUS).last().unwrap(), "2");
    breaker.force_open();
    assert_eq!(code(Kind::Unary.call(&client).await), Code::Unavailable);
}
