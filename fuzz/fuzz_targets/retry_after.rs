#![no_main]

use stormbreak_http::internal::retry_after;

// Spaces around a value change nothing.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let names =
        ["retry-after", "retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after", "date"];
    let mut headers = stormbreak_fuzz::headers(data, &names);
    // So that no reading depends on the time of day.
    headers.append("date", "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
    let plain = retry_after(&headers);
    for value in headers.values_mut() {
        *value = [b" ", value.as_bytes(), b"\t"].concat().try_into().unwrap();
    }
    assert_eq!(retry_after(&headers), plain);
});
