//! A server for HTTP/1 and HTTP/2 that can be made to go bad. Its health checks go bad with it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Fault {
    /// It drops its connections and refuses new ones.
    Dead,
    /// It answers 500 at once.
    Failing,
    /// It never answers.
    Hung,
    /// It takes 500 ms, and not 15.
    Slow,
}

pub struct Replica {
    pub address: SocketAddr,
    fault: Arc<OnceLock<Fault>>,
    task: JoinHandle<()>,
}

async fn answer(request: Request<Incoming>, fault: Option<Fault>) -> Response<String> {
    let _ = request.into_body().collect().await;
    match fault {
        Some(Fault::Failing) => {
            return Response::builder().status(500).body(String::new()).unwrap();
        }
        Some(Fault::Hung) => std::future::pending().await,
        Some(Fault::Slow) => sleep(Duration::from_millis(500)).await,
        Some(Fault::Dead) | None => sleep(Duration::from_millis(15)).await,
    }
    Response::new(String::new())
}

impl Replica {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, fault) = (listener.local_addr().unwrap(), Arc::new(OnceLock::new()));
        let shared = fault.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let fault = shared.clone();
                let service = service_fn(move |request| {
                    let response = answer(request, fault.get().copied());
                    async { Ok::<_, Infallible>(response.await) }
                });
                connections.spawn(async move {
                    let server = Builder::new(TokioExecutor::new());
                    let _ = server.serve_connection(TokioIo::new(socket), service).await;
                });
            }
        });
        Self { address, fault, task }
    }

    pub fn suffer(&self, fault: Fault) {
        self.fault.get_or_init(|| fault);
        if fault == Fault::Dead {
            self.task.abort();
        }
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.task.abort();
    }
}
