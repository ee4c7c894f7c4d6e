#![no_main]

use stormbreak_core::Classify;
use stormbreak_http::{Grpc, Http};

const NAMES: &[&str] = &[
    "x-should-retry",
    "stripe-should-retry",
    "x-envoy-overloaded",
    "idempotent-replayed",
    "retry-after",
    "ratelimit",
    "content-type",
    "grpc-status",
    "grpc-status-details-bin",
    "x-envoy-ratelimited",
    "grpc-retry-pushback-ms",
];

// No header gets a success retried, or overrules a "do not retry".
libfuzzer_sys::fuzz_target!(|input: (u16, &[u8])| {
    let (status, data) = input;
    let mut response = http::Response::new(tonic::body::Body::empty());
    *response.status_mut() = (100 + status % 900).try_into().unwrap();
    *response.headers_mut() = stormbreak_fuzz::headers(data, NAMES);
    let succeeded =
        response.status().is_success() && !response.headers().contains_key("grpc-status");

    let mut result = Ok::<_, std::io::Error>(response);
    assert!(!(succeeded && Http::new().classify(&result).is_worth_retrying()));
    let _ = Grpc::new().classify(&result);
    result.as_mut().unwrap().headers_mut().append("x-should-retry", "false".parse().unwrap());
    assert!(!Http::new().classify(&result).is_worth_retrying());
    assert!(!Grpc::new().classify(&result).is_worth_retrying());
});
