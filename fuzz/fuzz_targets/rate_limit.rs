#![no_main]

use stormbreak_http::internal::{rate_limit_reset, tightest_quota};

const NAMES: &[&str] = &[
    "ratelimit",
    "ratelimit-remaining",
    "ratelimit-reset",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-rate-limit-remaining",
    "x-rate-limit-reset",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-requests-reset",
    "date",
];

// Letter case and spaces around a value change nothing, and no header hides a used-up quota.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = stormbreak_fuzz::headers(data, NAMES);
    // This keeps the result from depending on the time of day.
    headers.append("date", "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
    let plain = rate_limit_reset(&headers);
    let used_up = tightest_quota(&headers).filter(|(remaining, _)| *remaining == 0);
    assert_eq!(used_up.map(|(_, renews_in)| renews_in), plain);
    for value in headers.values_mut() {
        let upper_case = value.as_bytes().to_ascii_uppercase();
        *value = [b" ", upper_case.as_slice(), b"\t"].concat().try_into().unwrap();
    }
    assert_eq!(rate_limit_reset(&headers), plain);

    headers.append("ratelimit", "hourly;r=0;t=30".parse().unwrap());
    assert!(rate_limit_reset(&headers).is_some_and(|wait| wait.as_secs() >= 30));
});
