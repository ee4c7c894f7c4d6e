#![no_main]

use stormbreak_http::internal::{Signals, stamp};

const NAMES: &[&str] = &[
    "x-request-timeout-ms",
    "grpc-timeout",
    "x-envoy-expected-rq-timeout-ms",
    "x-retry-attempt",
    "grpc-previous-rpc-attempts",
    "x-envoy-attempt-count",
    "content-type",
];

// What a hop passes on is readable, and never has more time or a lower number than it came with.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = stormbreak_fuzz::headers(data, NAMES);
    let received = Signals::take(&mut headers);
    assert!(headers.keys().all(|name| name == "content-type"));
    stamp(&mut headers, received.is_grpc, received.timeout, received.retry_attempt);
    let passed_on = Signals::read(&headers);
    assert_eq!(passed_on.timeout.is_some(), received.timeout.is_some());
    assert!(passed_on.timeout <= received.timeout);
    assert_eq!(passed_on.retry_attempt, received.retry_attempt);
});
