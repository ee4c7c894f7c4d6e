//! An HTTP/2 server that counts how often each numbered call runs.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Body;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub const CALL_NUMBER: &str = "x-call-number";

pub struct Server {
    pub address: SocketAddr,
    counts: Arc<Counts>,
    _task: JoinSet<()>,
}

struct Counts {
    runs: Vec<AtomicUsize>,
    connections: AtomicUsize,
}

impl Server {
    /// Sends a graceful GOAWAY on each connection after `retire_after` requests, if that is given.
    pub async fn start(calls: usize, retire_after: Option<usize>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let runs = (0..calls).map(|_| AtomicUsize::new(0)).collect();
        let counts = Arc::new(Counts { runs, connections: AtomicUsize::new(0) });
        let (shared, mut task) = (counts.clone(), JoinSet::new());
        task.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                shared.connections.fetch_add(1, Relaxed);
                tokio::spawn(serve(socket, shared.clone(), retire_after));
            }
        });
        Self { address, counts, _task: task }
    }

    pub fn ran_twice(&self) -> usize {
        self.counts.runs.iter().filter(|runs| runs.load(Relaxed) > 1).count()
    }

    pub fn connections(&self) -> usize {
        self.counts.connections.load(Relaxed)
    }
}

async fn serve(mut socket: TcpStream, counts: Arc<Counts>, retire_after: Option<usize>) {
    let _ = socket.set_nodelay(true);
    serve_until_retired(&mut socket, counts, retire_after).await;
    // Like nginx, read on until the client closes. Closing first would reset the connection if more
    // requests are on their way, and the client might then never read the GOAWAY.
    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

async fn serve_until_retired(
    socket: &mut TcpStream,
    counts: Arc<Counts>,
    retire_after: Option<usize>,
) {
    let (requests, retire) = (AtomicUsize::new(0), Notify::new());
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        if Some(requests.fetch_add(1, Relaxed) + 1) == retire_after {
            retire.notify_one();
        }
        answer(request, counts.clone())
    });
    let builder = http2::Builder::new(TokioExecutor::new());
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = &mut connection => return,
        () = retire.notified() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// As in tonic's server, a unary gRPC call runs once its message has arrived. Any other call runs as
/// soon as its headers have.
fn answer(
    request: Request<Incoming>,
    counts: Arc<Counts>,
) -> impl Future<Output = hyper::Result<Response<Body>>> {
    let number: usize = request.headers()[CALL_NUMBER].to_str().unwrap().parse().unwrap();
    let is_grpc = request.headers().contains_key("content-type");
    let is_unary = request.uri().path().ends_with("/Say");
    counts.runs[number].fetch_add(usize::from(!is_unary), Relaxed);
    async move {
        let message = request.collect().await?.to_bytes();
        if !is_grpc {
            return Ok(Response::new(Body::empty()));
        }
        counts.runs[number].fetch_add(usize::from(is_unary && !message.is_empty()), Relaxed);
        let ok = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let echo = Body::new(Full::new(message).with_trailers(async { Some(Ok(ok)) }));
        Ok(Response::builder().header("content-type", "application/grpc").body(echo).unwrap())
    }
}
