//! A throwaway nginx in front of the test's server.

use std::net::SocketAddr;
use std::path::Path;

use stormbreak_tests::Proxy;

/// Starts an nginx that retires each client connection after `requests_per_connection`.
pub async fn start(program: &Path, upstream: SocketAddr, requests_per_connection: usize) -> Proxy {
    // `grpc_pass` forwards any request over HTTP/2.
    Proxy::nginx(program, |address| {
        format!(
            "upstream peer {{ server {upstream}; keepalive 128; }}
             server {{
                 listen {address} http2;
                 keepalive_requests {requests_per_connection};
                 location / {{ grpc_pass grpc://peer; grpc_next_upstream off; }}
             }}"
        )
    })
    .await
}
