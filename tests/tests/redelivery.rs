//! `RedeliveryLayer` with the built-in classifiers, over real sockets.

use std::collections::VecDeque;
use std::fmt::Debug;

use axum::body::{Body, Bytes};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use stormbreak::http::{Grpc, Http};
use stormbreak::redelivery::{Action, Delivery, ParkReason};
use stormbreak::{BoxError, Classify, Dependency, Outcome, RedeliveryLayer, RetryBudget};
use stormbreak_tests::{Upstream, hyper_client, refused_url, reply};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::{Layer, ServiceExt, service_fn};

const ACKNOWLEDGED: Option<Action> = Some(Action::Acknowledge);
const POISON: Option<Action> = Some(Action::Park(ParkReason::Poison));
const OUT_OF_DELIVERIES: Option<Action> = Some(Action::Park(ParkReason::OutOfDeliveries));
const STILL_QUEUED: Option<Action> = None;

fn layer<C>(classifier: C) -> RedeliveryLayer<C> {
    let budget = RetryBudget::builder().floor(u32::MAX).build().unwrap();
    RedeliveryLayer::builder(budget, classifier).build().unwrap()
}

/// Plays a broker that skips the waits, and says what has become of each message after ten rounds.
async fn consume<C, T, E: Debug + 'static>(
    classifier: C,
    messages: &[u16],
    handler: impl AsyncFn(u16) -> Result<T, E>,
) -> Vec<Option<Action>>
where
    C: Classify<T, E> + Clone,
{
    let consumer = layer(classifier).layer(service_fn(|message| handler(message)));
    let mut ends = vec![STILL_QUEUED; messages.len()];
    let mut queue: VecDeque<_> = (0..messages.len()).map(|id| (id, 0)).collect();
    for _ in 0..10 * messages.len() {
        let Some((id, counted)) = queue.pop_front() else { break };
        let delivery = Delivery::new(messages[id], counted + 1);
        match consumer.clone().oneshot(delivery).await.unwrap().action() {
            Action::Redeliver { count, .. } => queue.push_back((id, count)),
            end => ends[id] = Some(end),
        }
    }
    ends
}

fn number_in(request: &Request<Body>) -> u16 {
    request.uri().path().rsplit('/').next().unwrap().parse().unwrap()
}

/// Posts messages to a server that answers each with the status that it names.
async fn post(
    http: Http,
    headers: &'static [(&str, &str)],
    statuses: &[u16],
) -> Vec<Option<Action>> {
    let server =
        Upstream::start(move |_, request| async move { reply(number_in(&request), headers) });
    let (server, client) = (server.await, hyper_client());
    consume(http, statuses, async |status| {
        let request = Request::post(format!("{}/{status}", server.url)).body(Body::empty());
        client.request(request.unwrap()).await
    })
    .await
}

#[tokio::test]
async fn only_a_2xx_is_acknowledged() {
    for headers in [&[][..], &[("idempotent-replayed", "true")]] {
        assert_eq!(post(Http::new(), headers, &[200, 201, 202, 204]).await, [ACKNOWLEDGED; 4]);
        let others: Vec<_> = (300..=308).chain(400..=431).chain(500..=530).collect();
        assert!(!post(Http::new(), headers, &others).await.contains(&ACKNOWLEDGED));
    }
}

#[tokio::test]
async fn status_that_every_message_gets_parks_nothing() {
    for status in [301, 401, 403, 404, 407, 409, 429, 500, 501, 503, 525] {
        assert_eq!(post(Http::new(), &[], &[status; 3]).await, [STILL_QUEUED; 3], "{status}");
    }
}

#[tokio::test]
async fn status_that_one_message_gets_parks_it_unless_the_dependency_is_to_blame() {
    for (statuses, end) in [
        (&[400, 410, 413, 415, 422][..], POISON),
        (&[301, 403, 404, 409, 500, 503], OUT_OF_DELIVERIES),
        (&[401, 407, 525], STILL_QUEUED),
    ] {
        for &status in statuses {
            let ends = post(Http::new(), &[], &[200, status, 200]).await;
            assert_eq!(ends, [ACKNOWLEDGED, end, ACKNOWLEDGED], "{status}");
        }
    }
}

#[tokio::test]
async fn run_of_malformed_messages_is_no_outage() {
    assert_eq!(post(Http::new(), &[], &[422; 20]).await, [POISON; 20]);
}

#[tokio::test]
async fn user_can_say_that_a_conflict_means_done() {
    let http = Http::new().outcome_with(|status, _| (status == 409).then_some(Outcome::success()));
    assert_eq!(post(http, &[], &[409]).await, [ACKNOWLEDGED]);
}

#[tokio::test]
async fn dependency_that_cannot_be_reached_parks_not_even_a_lone_message() {
    let (url, _socket) = refused_url();
    let dependency = Dependency::builder("upstream").build().unwrap();
    let client = dependency.http().layer(hyper_client());
    let handler = async |_| client.send(Request::post(&url).body(Body::empty()).unwrap()).await;
    assert_eq!(consume(Http::new(), &[0], handler).await, [STILL_QUEUED]);
}

#[tokio::test]
async fn failure_to_get_a_token_parks_nothing() {
    let handler = async |_| Err::<Response<Body>, _>(BoxError::from("no token"));
    assert_eq!(consume(Http::new(), &[0; 3], handler).await, [STILL_QUEUED; 3]);
}

/// An empty gRPC message.
const MESSAGE: Bytes = Bytes::from_static(&[0; 5]);

/// A gRPC server whose methods are named for the status that they end with.
async fn grpc_server(in_trailers: bool, messages: Bytes) -> (Upstream, Channel) {
    let server = Upstream::start(move |_, request| {
        let code = number_in(&request);
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        let mut response = Response::new(Body::empty());
        if in_trailers || code == 0 {
            let body = Full::new(messages.clone()).with_trailers(async { Some(Ok(status)) });
            *response.body_mut() = Body::new(body);
        } else {
            *response.headers_mut() = status;
        }
        response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
        async { response }
    })
    .await;
    let channel = Channel::from_shared(server.url.clone()).unwrap().connect_lazy();
    (server, channel)
}

fn grpc_request(code: u16) -> Request<tonic::body::Body> {
    Request::post(format!("/test.Jobs/{code}")).body(tonic::body::Body::empty()).unwrap()
}

#[tokio::test]
async fn only_grpc_ok_is_acknowledged_wherever_the_status_comes() {
    for in_trailers in [false, true] {
        let (_server, channel) = grpc_server(in_trailers, MESSAGE).await;
        let channel = Dependency::builder("jobs").build().unwrap().grpc().layer(channel);
        let raw = async |code| channel.clone().oneshot(grpc_request(code)).await;
        let generated = async |code: u16| -> Result<tonic::Response<()>, Status> {
            let mut client = tonic::client::Grpc::new(channel.clone());
            client.ready().await.unwrap();
            let path = format!("/test.Jobs/{code}").parse().unwrap();
            client.unary(tonic::Request::new(()), path, tonic_prost::ProstCodec::default()).await
        };
        for code in 1..=16 {
            let end = match Code::from_i32(code.into()) {
                Code::InvalidArgument | Code::OutOfRange | Code::AlreadyExists => POISON,
                Code::Unauthenticated => STILL_QUEUED,
                _ => OUT_OF_DELIVERIES,
            };
            assert_eq!(consume(Grpc::new(), &[code, 0], &raw).await, [end, ACKNOWLEDGED], "{code}");
            let ends = consume(Grpc::new(), &[code, 0], &generated).await;
            assert_eq!(ends, [end, ACKNOWLEDGED], "{code}");
        }
    }
}

#[tokio::test]
async fn grpc_response_is_still_whole_after_its_status_was_read_or_says_that_it_is_not() {
    for (length, is_kept) in [(1 << 20, true), (5 << 20, false)] {
        let messages = Bytes::from(vec![7; length]);
        let (_server, channel) = grpc_server(true, messages.clone()).await;
        let delivery = Delivery::new(grpc_request(0), 1);
        let decision = layer(Grpc::new()).layer(channel).oneshot(delivery).await.unwrap();
        assert_eq!(decision.action(), Action::Acknowledge);
        let body = decision.into_result().unwrap().unwrap().into_body().collect().await;
        if is_kept {
            let body = body.unwrap();
            assert_eq!(body.trailers().unwrap()["grpc-status"], "0");
            assert_eq!(body.to_bytes(), messages);
        } else {
            assert_eq!(body.unwrap_err().code(), Code::OutOfRange);
        }
    }
}
