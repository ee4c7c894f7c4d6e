#![no_main]

use stormbreak_http::internal::{content_range, strong_etag};

// A range lies inside its file, a weak tag is never taken, and spaces around a value change nothing.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut headers = stormbreak_fuzz::headers(data, &["content-range", "etag"]);
    let (range, tag) = (content_range(&headers), strong_etag(&headers));
    assert!(range.iter().all(|range| !range.bytes.is_empty() && range.bytes.end <= range.total));
    assert!(tag.iter().all(|tag| !tag.as_bytes().to_ascii_uppercase().starts_with(b"W/")));
    for value in headers.values_mut() {
        *value = [b" ", value.as_bytes(), b"\t"].concat().try_into().unwrap();
    }
    assert_eq!((content_range(&headers), strong_etag(&headers)), (range, tag));
});
