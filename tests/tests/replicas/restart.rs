//! A graceful rolling restart of three tonic servers, under 500 calls a second.

use std::net::SocketAddr;

use futures_util::stream::Empty;
use stormbreak::Replicas;
use stormbreak::http::Grpc;
use stormbreak::replicas::tonic_channel;
use stormbreak_examples::echo::Note;
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_examples::echo::echo_server::{Echo, EchoServer};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Status, Streaming};
use tower::Layer;

use super::*;

use super::rolling::{Kind, Ledger};

type Reply<T = Note> = Result<tonic::Response<T>, Status>;

struct Notes(Ledger);

#[tonic::async_trait]
impl Echo for Notes {
    type ListenStream = Empty<Result<Note, Status>>;
    type ChatStream = Self::ListenStream;

    async fn say(&self, request: tonic::Request<Note>) -> Reply {
        let key = request.metadata().get("idempotency-key").map(|key| key.as_bytes().to_vec());
        self.0.run(request.get_ref().text.parse().unwrap(), key).await;
        Ok(tonic::Response::new(request.into_inner()))
    }

    async fn listen(&self, _: tonic::Request<Note>) -> Reply<Self::ListenStream> {
        Err(Status::unimplemented(""))
    }

    async fn collect(&self, _: tonic::Request<Streaming<Note>>) -> Reply {
        Err(Status::unimplemented(""))
    }

    async fn chat(&self, _: tonic::Request<Streaming<Note>>) -> Reply<Self::ChatStream> {
        Err(Status::unimplemented(""))
    }
}

#[tokio::test]
async fn a_rolling_restart_of_tonic_servers_fails_no_safe_or_keyed_call_and_runs_no_write_twice() {
    let serve = |listener, ledger, stop: rolling::Stop| async move {
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let names_the_service = |request: Request<tonic::body::Body>| {
            assert_eq!(request.uri().authority().unwrap(), "echo.test");
            request
        };
        Server::builder()
            .layer(tower::util::MapRequestLayer::new(names_the_service))
            .add_service(EchoServer::new(Notes(ledger)))
            .serve_with_incoming_shutdown(incoming, stop)
            .await
            .unwrap();
    };
    let connect = |addresses: Vec<SocketAddr>, kind| {
        let tier = Tier::fixed(addresses, tonic_channel(Endpoint::from_static("http://echo.test")));
        let (dependency, rules) = match kind {
            Kind::Safe => (dependency(), Grpc::new().safe_method("/echo.Echo/Say")),
            Kind::Keyed => (dependency().idempotency_keys(), Grpc::new()),
            Kind::Plain => (dependency(), Grpc::new()),
        };
        let replicas = Replicas::builder("echo", tier).build().unwrap();
        let client = EchoClient::new(dependency.build().unwrap().grpc_with(rules).layer(replicas));
        move |call: usize| {
            let mut client = client.clone();
            let note = Note { text: call.to_string() };
            async move { client.say(note).await.map(drop).map_err(|status| format!("{status:?}")) }
        }
    };
    rolling::check(serve, connect).await;
}
