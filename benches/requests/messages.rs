//! The requests, the answers, and the stand-in for a transport.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;

use crate::timing::Shape;

pub const URL: &str = "https://orders.example.com/v2/accounts/48213/orders/9f1c2e77";

const USUAL_HEADERS: [(&str, &str); 8] = [
    ("content-type", "application/json"),
    ("accept", "application/json"),
    ("accept-encoding", "gzip, br"),
    ("user-agent", "checkout/4.12.0 (linux; x86_64)"),
    ("authorization", "Bearer 0123456789abcdef0123456789abcdef0123456789abcdef"),
    ("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
    ("x-request-id", "7d444840-9dc0-11d1-b245-5ffdce74fad2"),
    ("x-tenant", "acme-production"),
];

/// What each request is built from. Its header values are made afresh for each, as a program's are.
pub struct Template {
    pub shape: Shape,
    headers: Vec<(HeaderName, &'static str)>,
    pub body: Bytes,
}

impl Template {
    pub fn new(shape: Shape) -> Self {
        let header = |index: usize| {
            let (name, value) = USUAL_HEADERS[index % 8];
            let name = if index < 8 { name.to_owned() } else { format!("x-extra-{index}") };
            (name.parse().unwrap(), value)
        };
        let headers = (0..shape.headers).map(header).collect();
        Self { shape, headers, body: vec![b'x'; shape.body].into() }
    }

    fn add_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            headers.append(name, HeaderValue::from_str(value).unwrap());
        }
    }

    pub fn request(&self, method: Method, url: &str) -> Request<Full<Bytes>> {
        let request = Request::builder().method(method).uri(url);
        let mut request = request.body(Full::new(self.body.clone())).unwrap();
        self.add_headers(request.headers_mut());
        request
    }

    pub fn reqwest_request(&self) -> reqwest::Request {
        let mut request = reqwest::Request::new(Method::PUT, URL.parse().unwrap());
        self.add_headers(request.headers_mut());
        *request.body_mut() = Some(self.body.clone().into());
        request
    }
}

/// Lets every other task run once, as waiting for a socket would.
pub async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

pub async fn transport<Req>(request: Req) -> Result<Response<Full<Bytes>>, Infallible> {
    yield_once().await;
    drop(black_box(request));
    let response = Response::builder()
        .header("content-type", HeaderValue::from_static("application/json"))
        .header("date", HeaderValue::from_static("Thu, 31 Dec 2026 23:00:00 GMT"))
        .header("server", HeaderValue::from_static("envoy"));
    Ok(response.body(Full::from(r#"{"status": "accepted"}"#)).unwrap())
}

/// Reads a response to its end.
pub async fn read<B: Body<Error: Debug>>(response: Response<B>) {
    assert!(response.status().is_success());
    let mut body = pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        black_box(frame.unwrap());
    }
}
