//! A tonic client and server: a safe method is retried, and a slow one ends at the deadline.
//!
//! `cargo run --example grpc`

use std::time::Duration;

use futures_util::stream::Empty;
use stormbreak::http::{Grpc, InboundLayer};
use stormbreak::{BoxError, Dependency, context};
use stormbreak_examples::echo::Note;
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_examples::echo::echo_server::{Echo, EchoServer};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server, Uri};
use tonic::{Request, Response, Status, Streaming};
use tower::ServiceBuilder;

type Reply<T = Note> = Result<Response<T>, Status>;

struct Flaky;

#[tonic::async_trait]
impl Echo for Flaky {
    type ListenStream = Empty<Result<Note, Status>>;
    type ChatStream = Self::ListenStream;

    async fn say(&self, request: Request<Note>) -> Reply {
        let (retry, left) = (context::retry_attempt(), context::remaining().unwrap_or_default());
        println!("  server: retry {retry}, {left:.0?} left");
        match retry {
            0 | 1 => Err(Status::unavailable("warming up")),
            _ => Ok(Response::new(request.into_inner())),
        }
    }

    async fn listen(&self, _: Request<Note>) -> Reply<Self::ListenStream> {
        std::future::pending().await
    }

    async fn collect(&self, _: Request<Streaming<Note>>) -> Reply {
        Err(Status::unavailable("disk full"))
    }

    async fn chat(&self, _: Request<Streaming<Note>>) -> Reply<Self::ChatStream> {
        Err(Status::unimplemented("no chat"))
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url: Uri = format!("http://{}", incoming.local_addr()?).parse()?;
    let server = Server::builder()
        .layer(InboundLayer::new(Duration::from_secs(30)))
        .add_service(EchoServer::new(Flaky));
    tokio::spawn(server.serve_with_incoming(incoming));

    let echo = Dependency::builder("echo").deadline(Duration::from_secs(1)).build()?;
    // Without pings, every retry would reuse a connection that has gone silent.
    let endpoint = Channel::builder(url.clone())
        .http2_keep_alive_interval(Duration::from_secs(10))
        .keep_alive_timeout(Duration::from_secs(5));
    // Listen takes a single message, so it can be resent when the server retires a connection.
    let rules = Grpc::new().safe_method("/echo.Echo/Say").unary_method("/echo.Echo/Listen");
    let channel =
        ServiceBuilder::new().layer(echo.grpc_with(rules)).service(endpoint.connect_lazy());
    let mut client = EchoClient::with_origin(channel, url);
    let note = Note { text: "hello".into() };

    let (reply, report) = context::reported(client.say(note.clone())).await;
    println!("Say, which is safe to repeat: {:?}, {report:?}", reply?.into_inner().text);

    let notes = futures_util::stream::iter([note.clone()]);
    let (reply, report) = context::reported(client.collect(notes)).await;
    println!("Collect, which is not: {:?}, {report:?}", reply.err().map(|status| status.code()));

    let (reply, report) = context::reported(client.listen(note)).await;
    println!("Listen, which hangs: {:?}, {report:?}", reply.err().map(|status| status.code()));
    Ok(())
}
