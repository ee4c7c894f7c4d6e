use std::time::Duration;

use http::{HeaderMap, HeaderValue};

use super::*;

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| {
            (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        })
        .collect()
}

fn ms(millis: u64) -> Option<Duration> {
    Some(Duration::from_millis(millis))
}

#[test]
fn retry_after_reads_numbers_and_ignores_junk() {
    for (text, wait) in [
        ("2", ms(2000)),
        (" 2 ", ms(2000)),
        ("0.503", ms(503)),
        ("0", ms(0)),
        ("1, 3", ms(3000)),
        ("999999999999999999999999999999", Some(Duration::MAX)),
        ("-1", None),
        ("soon", None),
        ("", None),
        (".", None),
        ("NaN", None),
        ("inf", None),
        ("1e3", None),
        ("２", None),
    ] {
        assert_eq!(retry_after(&headers(&[("retry-after", text)])), wait, "{text:?}");
    }
}

#[test]
fn retry_after_reads_a_date_however_it_is_spelled() {
    for text in [
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Sun Nov 6 08:49:37 1994",
        "sun, 6 nov 1994 08:49:37 gmt",
        "Sun, 06 Nov 1994 08:49:37 UTC",
        " Sun,  06 Nov 1994 08:49:37 GMT ",
        "Sun, 06 Nov 1994 10:49:37 +0200",
        "Sun, 06 Nov 1994 00:49:37 PST",
        "1994-11-06T08:49:37Z",
    ] {
        let response = headers(&[("date", "Sun, 06 Nov 1994 08:49:30 GMT"), ("retry-after", text)]);
        assert_eq!(retry_after(&response), ms(7000), "{text:?}");
    }
}

#[test]
fn a_date_is_measured_from_our_clock_when_the_response_has_none() {
    assert_eq!(retry_after(&headers(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")])), ms(0));
    let far = retry_after(&headers(&[("retry-after", "Fri, 31 Dec 9999 23:59:59 GMT")]));
    assert!(far.unwrap() > Duration::from_secs(86_400 * 365 * 7000));
}

#[test]
fn a_date_in_a_zone_that_we_do_not_know_is_not_guessed() {
    assert_eq!(retry_after(&headers(&[("retry-after", "Fri, 31 Dec 9999 23:59:59 CEST")])), None);
}

#[test]
fn the_precise_hint_wins_unless_it_is_junk() {
    assert_eq!(retry_after(&headers(&[("retry-after", "1"), ("retry-after-ms", "250")])), ms(250));
    assert_eq!(retry_after(&headers(&[("retry-after", "1"), ("retry-after-ms", "x")])), ms(1000));
}

fn timeout_of(method: &str, pairs: &[(&str, &str)]) -> Option<Duration> {
    let mut request = http::Request::builder().method(method).body(()).unwrap();
    *request.headers_mut() = headers(pairs);
    Signals::read(request.headers()).timeout_of(&request)
}

#[test]
fn envoys_timeout_applies_only_to_a_request_that_has_arrived_whole() {
    for (method, header, applies) in [
        ("GET", ("accept", "*/*"), true),
        ("POST", ("content-length", "0"), true),
        ("POST", ("content-length", " 8192 "), true),
        ("POST", ("content-length", "8193"), false),
        ("POST", ("content-type", "application/grpc"), false),
        ("PUT", ("content-length", "junk"), false),
        ("GET", ("transfer-encoding", "chunked"), false),
        ("DELETE", ("expect", "100-continue"), false),
    ] {
        let timeout = timeout_of(method, &[("x-envoy-expected-rq-timeout-ms", "500"), header]);
        assert_eq!(timeout, ms(500).filter(|_| applies), "{method} {header:?}");
    }
}

#[test]
fn content_type_names_the_protocol_however_it_is_spelled() {
    for (content_type, wire) in [
        ("application/grpc", Wire::Grpc),
        (" Application/GRPC+json ", Wire::Grpc),
        ("application/grpc;charset=utf-8", Wire::Grpc),
        ("application/grpc-web", Wire::GrpcWeb),
        ("application/GRPC-Web-Text+proto", Wire::GrpcWeb),
        ("application/grpc-webhook", Wire::Http),
        ("application/json", Wire::Http),
    ] {
        assert_eq!(Wire::of(&headers(&[("content-type", content_type)])), wire, "{content_type}");
    }
}

#[test]
fn the_shortest_timeout_wins() {
    let all = [
        ("X-Request-Timeout-Ms", "900, 700"),
        ("x-request-timeout-ms", " 800 "),
        ("grpc-timeout", "1S"),
        ("x-envoy-expected-rq-timeout-ms", "750"),
    ];
    assert_eq!(timeout_of("GET", &all), ms(700));
    assert_eq!(timeout_of("GET", &all[1..]), ms(750));
    assert_eq!(timeout_of("GET", &[("x-envoy-expected-rq-timeout-ms", "0")]), None);
}

#[test]
fn malformed_signals_are_ignored() {
    for junk in ["", "-5", "+5", "1.5", "soon", "5 ms", "é"] {
        let signals =
            Signals::read(&headers(&[("x-request-timeout-ms", junk), ("x-retry-attempt", junk)]));
        assert_eq!((signals.timeout, signals.retry_attempt), (None, 0), "{junk:?}");
    }
}

#[test]
fn grpc_timeout_follows_its_grammar() {
    for (text, timeout) in [
        ("99999999H", Some(Duration::from_secs(99_999_999 * 3600))),
        ("2M", ms(120_000)),
        ("2m", ms(2)),
        ("3000u", ms(3)),
        ("0n", ms(0)),
        ("123456789m", None),
        ("100", None),
        ("m", None),
        ("-1S", None),
    ] {
        assert_eq!(Signals::read(&headers(&[("grpc-timeout", text)])).timeout, timeout, "{text:?}");
    }
}

#[test]
fn every_spelling_of_the_retry_number_is_read() {
    for (name, value, number) in [
        ("x-retry-attempt", "2", 2),
        ("x-retry-attempt", "99999999999999999999999", u32::MAX),
        ("grpc-previous-rpc-attempts", "1", 1),
        ("x-envoy-attempt-count", "1", 0),
        ("x-envoy-attempt-count", "3", 2),
    ] {
        assert_eq!(
            Signals::read(&headers(&[(name, value)])).retry_attempt,
            number,
            "{name}: {value}"
        );
    }
}

#[test]
fn taking_signals_removes_even_malformed_ones() {
    let mut request =
        headers(&[("x-envoy-attempt-count", "junk"), ("grpc-timeout", "?"), ("accept", "*/*")]);
    Signals::take(&mut request);
    assert_eq!(request, headers(&[("accept", "*/*")]));
}

#[test]
fn each_signal_is_taken_when_it_is_the_only_one() {
    for signal in [
        ("x-request-timeout-ms", "5"),
        ("grpc-timeout", "5m"),
        ("x-envoy-expected-rq-timeout-ms", "5"),
        ("x-retry-attempt", "2"),
        ("grpc-previous-rpc-attempts", "2"),
        ("x-envoy-attempt-count", "2"),
        (stormbreak_core::internal::PRIORITY_HEADER, "low"),
        (stormbreak_core::internal::COHORT_HEADER, "7"),
    ] {
        let mut request = headers(&[("accept", "*/*"), signal]);
        assert_ne!(Signals::take(&mut request), Signals::default(), "{signal:?}");
        assert_eq!(request, headers(&[("accept", "*/*")]));
    }
}

#[test]
fn a_success_waits_for_its_body_unless_it_has_none_or_was_replayed() {
    use stormbreak_core::internal::Health::{Deferred, Replayed, Success};

    let (empty, full) = (("content-length", "0"), ("content-length", "5"));
    for (status, pairs, health) in [
        (200, &[][..], Deferred),
        (200, &[full], Deferred),
        (404, &[full], Deferred),
        (200, &[("date", "today"), empty], Success),
        (200, &[empty, full], Success),
        (200, &[full, empty], Deferred),
        (204, &[], Success),
        (304, &[full], Success),
        (200, &[full, ("idempotent-replayed", "True")], Replayed),
        (200, &[("idempotent-replayed", "false")], Deferred),
    ] {
        let mut response = http::Response::builder().status(status).body(()).unwrap();
        *response.headers_mut() = headers(pairs);
        let outcome = crate::classifier::judge_http(&crate::Http::new(), &Ok(response), false);
        let verdict = stormbreak_core::internal::Verdict::from(outcome);
        assert_eq!(verdict.health, health, "{status} {pairs:?}");
    }
}

#[test]
fn a_stamp_holds_back_a_margin_and_has_at_most_eight_digits() {
    for (left, http, grpc) in [
        (Duration::from_millis(300), "295", "295000u"),
        (Duration::from_millis(4), "2", "2000000n"),
        (Duration::ZERO, "0", "0n"),
        (Duration::MAX, "18446744073709551615", "99999999H"),
    ] {
        let mut plain = HeaderMap::new();
        stamp(&mut plain, false, Some(left), 0);
        assert_eq!(plain, headers(&[("x-request-timeout-ms", http)]));

        let content_type = ("content-type", "Application/GRPC+proto");
        let mut call = headers(&[content_type]);
        let is_grpc = Signals::take(&mut call).is_grpc;
        stamp(&mut call, is_grpc, Some(left), 2);
        assert_eq!(
            call,
            headers(&[content_type, ("grpc-timeout", grpc), ("grpc-previous-rpc-attempts", "2")])
        );
    }
}

#[test]
fn a_full_header_map_goes_unstamped_instead_of_panicking() {
    let mut full = HeaderMap::new();
    for number in 0.. {
        if full
            .try_insert(http::HeaderName::try_from(format!("h{number}")).unwrap(), 0.into())
            .is_err()
        {
            break;
        }
    }
    stamp(&mut full, false, ms(300), 1);
    assert!(!full.contains_key("x-request-timeout-ms"));
}

#[test]
fn a_no_from_the_server_beats_a_yes() {
    assert_eq!(should_retry(&headers(&[("x-should-retry", " FALSE ")])), Some(false));
    assert_eq!(should_retry(&headers(&[("Stripe-Should-Retry", "True")])), Some(true));
    assert_eq!(should_retry(&headers(&[("x-should-retry", "true, false")])), Some(false));
    assert_eq!(
        should_retry(&headers(&[("x-should-retry", "true"), ("x-envoy-overloaded", "true")])),
        Some(false)
    );
    assert_eq!(should_retry(&headers(&[("x-should-retry", "maybe")])), None);
}

#[test]
fn pushback_that_is_not_one_plain_number_means_stop() {
    assert_eq!(pushback(&HeaderMap::new()), None);
    assert_eq!(pushback(&headers(&[("grpc-retry-pushback-ms", " 300")])), Some(ms(300)));
    for stop in ["-1", "junk", "", "1,2", "é"] {
        assert_eq!(pushback(&headers(&[("grpc-retry-pushback-ms", stop)])), Some(None), "{stop:?}");
    }
}

#[test]
fn a_used_up_quota_gives_its_reset_as_seconds_left_or_as_a_unix_time() {
    const DATE: (&str, &str) = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    for prefix in ["X-RateLimit", "x-rate-limit", "ratelimit"] {
        for (remaining, reset, wait) in [
            ("0", "30", ms(30_000)),
            (" 0.0 ", " 1.5 ", ms(1500)),
            ("0", "1700000030", ms(30_000)),
            ("0", "1700000030000", ms(30_000)),
            ("0", "1699999990", ms(0)),
            ("1", "30", None),
            ("", "30", None),
            ("0", "soon", None),
        ] {
            let (remaining_name, reset_name) =
                (format!("{prefix}-remaining"), format!("{prefix}-reset"));
            let response = headers(&[DATE, (&remaining_name, remaining), (&reset_name, reset)]);
            assert_eq!(rate_limit_reset(&response), wait, "{response:?}");
        }
    }
}

#[test]
fn the_ietf_header_gives_the_latest_reset_among_the_used_up_quotas() {
    for (value, wait) in [
        (r#""default";r=0;t=30"#, ms(30_000)),
        ("default; T=30; R=0", ms(30_000)),
        (r#""minute";r=0;t=30, "hour";r=0;t=90, "day";r=5;t=7000"#, ms(90_000)),
        ("limit=100, remaining=0, reset=30", ms(30_000)),
        ("limit=100, remaining=1, reset=30", None),
        (r#""a\",b;r=0;t=9;";r=4;t=30"#, None),
        (r#""default";r=0"#, None),
        (r#""default";r=0;t=-1"#, None),
    ] {
        assert_eq!(rate_limit_reset(&headers(&[("RateLimit", value)])), wait, "{value}");
    }
}

#[test]
fn saved_headers_keep_their_order_their_repeats_and_what_is_sensitive() {
    let mut headers = HeaderMap::new();
    for (name, value) in
        [("x-b", &b"1"[..]), ("accept", b""), ("x-b", b"caf\xe9\t"), ("cookie", b"a=b")]
    {
        let mut value = http::HeaderValue::from_bytes(value).unwrap();
        value.set_sensitive(name == "cookie");
        headers.append(name, value);
    }
    let list = |headers: &HeaderMap| -> Vec<_> {
        headers
            .iter()
            .map(|(name, value)| (name.clone(), value.clone(), value.is_sensitive()))
            .collect()
    };
    let (saved, _) = super::SavedHeaders::new(&headers);
    assert_eq!(list(&saved.restore().unwrap()), list(&headers));
}

#[test]
fn reset_of_the_quota_that_is_used_up_is_the_hint_in_each_apis_form() {
    let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
    for (reset, millis) in [
        ("6m0s", Some(360_000)),
        (" 2M59.56S ", Some(179_560)),
        ("20ms", Some(20)),
        ("1994-11-06T08:50:07Z", Some(30_000)),
        ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30_000)),
        ("18446744073709551615s1000000000ns", None),
        ("soon", None),
    ] {
        for [remaining, resets] in [
            ["x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"],
            ["anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"],
        ] {
            let other =
                [("x-ratelimit-remaining-requests", "9"), ("x-ratelimit-reset-requests", "1h")];
            let response = headers(&[date, (remaining, "0"), (resets, reset), other[0], other[1]]);
            assert_eq!(rate_limit_reset(&response), millis.map(Duration::from_millis), "{reset}");
        }
    }
}

#[test]
fn azures_and_aws_waits_are_in_milliseconds() {
    for name in ["x-ms-retry-after-ms", "x-amz-retry-after"] {
        assert_eq!(retry_after(&headers(&[(name, "1500")])), Some(Duration::from_millis(1500)));
    }
}

#[test]
fn tightest_quota_counts_requests_unless_the_tokens_are_used_up() {
    let with_tokens = |tokens| {
        tightest_quota(&headers(&[
            ("ratelimit", "minute;r=50;t=10, day;r=900;t=9000"),
            ("x-ratelimit-remaining-tokens", tokens),
            ("x-ratelimit-reset-tokens", "5m"),
        ]))
    };
    assert_eq!(with_tokens("1"), Some((900, Duration::from_secs(9000))));
    assert_eq!(with_tokens("0"), Some((0, Duration::from_secs(300))));
}

#[test]
fn content_range_is_read_as_servers_write_it_and_must_lie_inside_its_file() {
    let read = |value| content_range(&headers(&[("Content-Range", value)]));
    for value in ["bytes 5-9/10", " BYTES  5 - 9 / 10 ", "bytes=5-9/10"] {
        assert_eq!(read(value), Some(ContentRange { bytes: 5..10, total: 10 }), "{value}");
    }
    let huge = "bytes 0-99999999999999999999/99999999999999999999";
    for value in
        ["bytes 5-10/10", "bytes 9-5/10", "bytes 5-9/*", "bytes */10", "items 5-9/10", huge]
    {
        assert_eq!(read(value), None, "{value}");
    }
}

#[test]
fn weak_empty_or_disagreeing_etags_are_not_strong() {
    assert_eq!(strong_etag(&headers(&[("etag", " \"a,b\" ")])).unwrap(), "\"a,b\"");
    for tag in ["W/\"a\"", "w/\"a\"", "", "\"\""] {
        assert_eq!(strong_etag(&headers(&[("etag", tag)])), None, "{tag}");
    }
    assert_eq!(strong_etag(&headers(&[("etag", "\"a\""), ("etag", "\"b\"")])), None);
}
