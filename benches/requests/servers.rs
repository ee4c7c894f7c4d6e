//! The server layers, around the same stand-in.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::Full;
use hyper::body::Body;
use stormbreak::ShedLayer;
use stormbreak::http::InboundLayer;
use stormbreak_dedupe::{DedupeLayer, MemoryStore};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::clients::TIMEOUT;
use crate::messages::{Template, read, transport};
use crate::timing::Row;

const BARE: &str = "bare server";

pub fn rows() -> Vec<Row> {
    // Records expire at once, so that the store does not fill.
    let store = MemoryStore::with_limits(usize::MAX, usize::MAX);
    let dedupe = DedupeLayer::builder()
        .store(store)
        .single_caller()
        .max_in_flight(20_000)
        .retention(std::time::Duration::from_millis(100))
        .build()
        .unwrap();
    vec![
        Row::new(BARE, None, service_fn(transport), post),
        Row::new(
            "InboundLayer",
            Some(BARE),
            InboundLayer::new(TIMEOUT).layer(service_fn(transport)),
            post,
        ),
        Row::new("ShedLayer", Some(BARE), ShedLayer::new().layer(service_fn(transport)), post),
        Row::new("DedupeLayer, in memory", Some(BARE), dedupe.layer(service_fn(transport)), post),
    ]
}

/// A write as one of our clients sends it, with its time left and a new key.
async fn post<S, B>(server: Arc<S>, template: Arc<Template>)
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Debug> + Clone,
    B: Body<Error: Debug>,
{
    static KEYS: AtomicU64 = AtomicU64::new(1 << 60);

    let mut request = template.request(Method::POST, "/v2/accounts/48213/orders");
    let headers = request.headers_mut();
    headers.insert("x-request-timeout-ms", HeaderValue::from_static("9990"));
    headers.insert("idempotency-key", KEYS.fetch_add(1, Ordering::Relaxed).into());
    let response = S::clone(&server).oneshot(request).await.unwrap();
    read(response).await;
}
