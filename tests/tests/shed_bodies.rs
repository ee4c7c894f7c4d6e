//! What a refusal does to the HTTP/1 connection of a request that has a body.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http::Request;
use stormbreak::{Priority, ShedLayer};
use stormbreak_tests::{Upstream, ms};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

const MAX_DRAIN: usize = 1 << 20;

/// A server whose handlers hang, and whose layer has found that out and lets only a few in.
async fn shedding_server() -> (Upstream, TcpStream) {
    let shed = ShedLayer::builder()
        .max_queue(1)
        .priority(|head| head.headers.contains_key("resident").then_some(Priority::Critical))
        .build()
        .unwrap();
    let app = Router::new().fallback(std::future::pending::<()>).layer(shed.clone());
    let request = || Request::post("/").header("resident", "yes").body(Body::empty()).unwrap();
    let hung = || app.clone().oneshot(request());
    // On the paused clock, callers can wait so long that no place comes free during a test.
    tokio::time::pause();
    while shed.snapshot().limit().is_none() {
        tokio::spawn(timeout(Duration::from_secs(100), hung()));
        sleep(ms(5001)).await;
    }
    // Take every place and fill the queue, so that every later request is refused at once.
    while shed.snapshot().queued() == 0 {
        tokio::spawn(hung());
        sleep(ms(10)).await;
    }
    tokio::time::resume();
    let server = Upstream::serving(app).await;
    let address = server.url.trim_start_matches("http://").trim_end_matches('/');
    let connection = TcpStream::connect(address).await.unwrap();
    (server, connection)
}

async fn send_head(connection: &mut TcpStream, headers: &str) {
    let head = format!("POST / HTTP/1.1\r\nhost: test\r\n{headers}\r\n\r\n");
    connection.write_all(head.as_bytes()).await.unwrap();
}

async fn assert_refused(connection: &mut TcpStream) {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(timeout(ms(20_000), connection.read_u8()).await.unwrap().unwrap());
    }
    assert!(head.starts_with(b"HTTP/1.1 503"), "{}", String::from_utf8_lossy(&head));
}

#[tokio::test]
async fn shed_uploads_up_to_the_limit_keep_their_connection() {
    let (_server, mut connection) = shedding_server().await;
    for size in [10, 200_000, MAX_DRAIN, 10] {
        send_head(&mut connection, &format!("content-length: {size}")).await;
        sleep(ms(20)).await;
        connection.write_all(&vec![b'x'; size]).await.unwrap();
        assert_refused(&mut connection).await;

        send_head(&mut connection, "transfer-encoding: chunked").await;
        let chunked = format!("{size:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(size));
        connection.write_all(chunked.as_bytes()).await.unwrap();
        assert_refused(&mut connection).await;
    }
}

#[tokio::test]
async fn a_body_that_is_too_large_or_stalls_or_was_not_asked_for_does_not_hold_up_the_refusal() {
    let too_large = format!("content-length: {}", MAX_DRAIN + 1);
    for headers in [&too_large, "content-length: 10", "content-length: 10\r\nexpect: 100-continue"]
    {
        let (_server, mut connection) = shedding_server().await;
        send_head(&mut connection, headers).await;
        assert_refused(&mut connection).await;
    }
}
