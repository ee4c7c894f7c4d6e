//! The `gateway` example, as real processes.

mod chain;
mod options;
mod overload;
mod partial_failure;
mod proxying;
mod replicas;
mod shed;

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use stormbreak_tests::{Server, hyper_client};

fn gateway(upstream: &str, flags: &[&str]) -> Server {
    Server::start(
        env!("CARGO_BIN_EXE_gateway-example"),
        &[&["--upstream", upstream], flags].concat(),
    )
}

async fn send(request: http::request::Builder, body: impl Into<Body>) -> Response<String> {
    let (head, body) =
        hyper_client().request(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    Response::from_parts(
        head,
        String::from_utf8(body.collect().await.unwrap().to_bytes().to_vec()).unwrap(),
    )
}

async fn get(url: &str) -> Response<String> {
    send(Request::get(url), ()).await
}

/// A gateway with `--metrics`.
struct Watched {
    server: Server,
    metrics_url: String,
}

impl Watched {
    fn start(upstream: &str) -> Self {
        Self::with_flags(upstream, &[])
    }

    fn with_flags(upstream: &str, flags: &[&str]) -> Self {
        let mut server = gateway(upstream, &[&["--metrics", "127.0.0.1:0"], flags].concat());
        Self { metrics_url: server.next_url("metrics on ") + "/metrics", server }
    }

    /// The value of the series that starts with `stormbreak_NAME{` and contains `label`.
    async fn metric(&self, name: &str, label: &str) -> usize {
        let text = get(&self.metrics_url).await.into_body();
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("stormbreak_{name}{{")) && line.contains(label));
        line.and_then(|line| line.rsplit(' ').next())
            .unwrap_or_else(|| panic!("no {name} in\n{text}"))
            .parse()
            .unwrap()
    }
}
