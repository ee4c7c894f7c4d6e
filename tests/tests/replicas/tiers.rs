//! Fallback tiers.

use futures_util::{FutureExt, TryFutureExt};
use http::header::AUTHORIZATION;
use stormbreak::replicas::{Origin, Readdress, ReplicasBuilder};
use stormbreak::{Overrides, Replicas};
use tokio::time::Instant;
use tower::Layer;

use super::*;

fn tiers(fleet: &Fleet, first: &[&'static str]) -> ReplicasBuilder<Client, Origin> {
    let origin = Origin::new("https://backup.test/v2/").unwrap();
    let origin = origin.header(AUTHORIZATION, "Bearer second".parse().unwrap());
    Replicas::builder("orders", fleet.tier(first)).fallback(fleet.tier(&["backup"]), origin).seed(1)
}

fn unless_backup(name: &str, status: u16) -> u16 {
    if name == "backup" { 200 } else { status }
}

#[tokio::test(start_paused = true)]
async fn the_fallback_gets_nothing_while_the_first_tier_has_a_good_replica() {
    let fleet = Fleet::new(|name| if name == "a" { 503 } else { 200 });
    let client =
        dependency().build().unwrap().http().layer(tiers(&fleet, &["a", "b"]).build().unwrap());
    for _ in 0..300 {
        assert!(is_ok(client.send(get()).await));
    }
    assert_eq!(distinct(fleet.take_visits()), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_client_leaves_a_provider_that_answers_500() {
    let fleet = Fleet::new(|name| unless_backup(name, 500));
    let client = dependency().build().unwrap().http().layer(tiers(&fleet, &["a"]).build().unwrap());
    let mut succeeded = 0;
    for _ in 0..300 {
        succeeded += u32::from(is_ok(client.send(post()).await));
        sleep(Duration::from_secs(1)).await;
    }
    println!("{succeeded} of 300 succeeded");
    // Every five seconds, one call is a trial.
    assert!(succeeded >= 230, "{succeeded}");
}

#[tokio::test(start_paused = true)]
async fn a_whole_tier_that_fails_is_left_and_a_calls_last_attempt_goes_to_the_next() {
    let fleet = Fleet::new(|name| unless_backup(name, 503));
    let replicas = tiers(&fleet, &["a", "b", "c", "d"]).build().unwrap();
    let client = dependency().build().unwrap().http().layer(replicas);
    assert!(is_ok(client.send(get()).await));
    assert_eq!(fleet.take_visits().len(), 3);
    let mut failed = 0;
    for _ in 0..1000 {
        failed += u32::from(!is_ok(client.send(post()).await));
    }
    assert!(failed < 50, "{failed}");
}

#[tokio::test(start_paused = true)]
async fn a_hung_first_tier_leaves_half_of_the_time_for_the_second() {
    let fleet = Fleet::new(|name| unless_backup(name, HANGS));
    for hedging in [None, Some(stormbreak::Hedging::after(LATENCY))] {
        let builder = dependency().deadline(Duration::from_secs(4));
        let builder = hedging.into_iter().fold(builder, DependencyBuilder::hedging);
        let client =
            builder.build().unwrap().http().layer(tiers(&fleet, &["a", "b"]).build().unwrap());
        let start = Instant::now();
        assert!(is_ok(client.send(get()).await));
        assert_eq!(start.elapsed(), Duration::from_secs(2) + LATENCY);

        fleet.take_visits();
        client.send(post()).await.unwrap_err();
        client.send_with(get(), Overrides::new().no_retry()).await.unwrap_err();
        assert_eq!(fleet.take_visits().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_client_leaves_a_hung_tier_long_before_its_first_timeout() {
    static IS_HUNG: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    let relaxed = std::sync::atomic::Ordering::Relaxed;
    let fleet = Fleet::new(|name| {
        let is_hung = IS_HUNG.load(std::sync::atomic::Ordering::Relaxed);
        unless_backup(name, if is_hung { HANGS } else { 200 })
    });
    let client = dependency().build().unwrap().http().layer(tiers(&fleet, &["a"]).build().unwrap());
    let mut calls = Vec::new();
    for call in 0..3000 {
        IS_HUNG.store((100..2000).contains(&call), relaxed);
        calls.push(tokio::spawn(client.send(post()).map_ok(drop)));
        sleep(LATENCY).await;
    }
    let results = futures_util::future::join_all(calls).await;
    let errors = results.into_iter().map(|result| result.unwrap().err().map(|error| error.kind()));
    let failed: Vec<_> = errors.enumerate().filter_map(|(call, it)| Some((call, it?))).collect();
    assert!(failed.len() <= 35, "{failed:?}");
    assert_eq!(fleet.take_visits().last().unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_key_makes_a_write_safe_in_another_tier_only_if_the_store_is_shared() {
    let failing =
        [Fleet::new(|it| unless_backup(it, 503)), Fleet::new(|it| unless_backup(it, HANGS))];
    let keyed = || dependency().idempotency_keys().build().unwrap().http_with(rules());
    for fleet in failing {
        assert!(!is_ok(keyed().layer(tiers(&fleet, &["a"]).build().unwrap()).send(post()).await));
        assert_eq!(distinct(fleet.take_visits()), ["a"]);

        let shared = tiers(&fleet, &["a"]).tiers_share_dedupe_store().build().unwrap();
        assert!(is_ok(keyed().layer(shared).send(post()).await));
        let seen = fleet.seen.lock().unwrap();
        assert_eq!(seen[0].1.headers()["idempotency-key"], seen[1].1.headers()["idempotency-key"]);
    }
    let fleet = Fleet::new(|name| unless_backup(name, REFUSES));
    assert!(is_ok(keyed().layer(tiers(&fleet, &["a"]).build().unwrap()).send(post()).await));
}

#[tokio::test(start_paused = true)]
async fn run_fails_over_unless_it_is_marked_as_keyed() {
    for (overrides, fails_over) in [(Overrides::new(), true), (Overrides::new().keyed(), false)] {
        let tier = |name| Tier::fixed([name], |name: &&'static str| Ok(*name));
        let replicas = Replicas::builder("db", tier("main")).fallback(tier("backup"), ());
        let (db, replicas) = (dependency().build().unwrap(), replicas.build().unwrap());
        let write = async |name| if name == "backup" { Ok(()) } else { Err(std::fmt::Error) };
        let call = db.run(|| replicas.run(write)).retry_when(|_| true).overrides(overrides);
        assert_eq!(call.await.is_ok(), fails_over);
    }
}

#[tokio::test(start_paused = true)]
async fn each_tier_gets_only_its_own_credentials() {
    let fleet = Fleet::new(|_| 503);
    let client = dependency().build().unwrap().http().layer(tiers(&fleet, &["a"]).build().unwrap());
    let mut private = http::HeaderValue::from_static("first");
    private.set_sensitive(true);
    let request = Request::get("http://me:first@orders.test/items?API_KEY=first&page_token=7&q=a")
        .header("Authorization", "Bearer first")
        .header("Cookie", "session=first")
        .header("X-Goog-Api-Key", "first")
        .header("x-private", private)
        .header("host", "first.test")
        .header("accept", "text/plain");
    client.send(request.body(String::new()).unwrap()).await.unwrap();

    let seen = fleet.seen.lock().unwrap();
    assert_eq!(seen.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "backup", "a"]);
    let text = |attempt: usize| {
        let values = seen[attempt].1.headers().values().map(|value| value.to_str().unwrap());
        values.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(seen[1].1.uri(), "https://backup.test/v2/items?page_token=7&q=a");
    assert!(text(1).contains("Bearer second") && text(1).contains("text/plain"), "{}", text(1));
    assert!(!text(1).contains("first") && !text(2).contains("second"));
    assert!(text(2).contains("Bearer first"));
}

#[test]
fn credentials_are_known_however_their_names_are_written() {
    let secret = "apiKey authToken clientSecret x-authtoken X-Amz-Security-Token X-Session-Id sig \
                  appKey subscriptionKey JSESSIONID PHPSESSID passwd \
                  AWSAccessKeyId Ocp-Apim-Subscription-Key __Secure-next-auth.session-token";
    let harmless = "author pageToken next_token sort_key Idempotency-Key max_tokens keyword design";
    let origin = Origin::new("https://backup.test").unwrap();
    for (names, is_kept) in [(secret, false), (harmless, true)] {
        for name in names.split_whitespace() {
            let mut request =
                Request::get(format!("/?{name}=1")).header(name, "1").body(()).unwrap();
            assert!(origin.accepts(&request), "{name}");
            origin.readdress(&mut request);
            let kept = (request.uri().query().is_some(), request.headers().contains_key(name));
            assert_eq!(kept, (is_kept, is_kept), "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_be_a_credential_or_data_is_neither_leaked_nor_dropped() {
    let in_query = |pair: &str| Request::get(format!("http://orders.test/?q=a&{pair}"));
    let in_header = |name| Request::get("http://orders.test/?q=a").header(name, "hunter");
    let uuid = "3f2b8c1e-7a4d-4e9b-a1c6-0d5e8f7a2b94";
    let requests = |value| {
        let names = ["key", "rowKey", "filter%5Bkey%5D", "token", "session", "APPID"];
        names.map(|name| (name, value, in_query(&format!("{name}={value}"))))
    };
    let headers = ["x-functions-key", "x-object-key"].map(|it| (it, "hunter", in_header(it)));
    for (name, value, request) in
        requests("hunter").into_iter().chain(requests(uuid)).chain(headers)
    {
        let request = request.body(String::new()).unwrap();
        let origin = Origin::new("https://backup.test").unwrap();
        let cases = [
            (origin.clone(), None),
            (origin.clone().keep(name), Some(true)),
            (origin.remove(name), Some(false)),
        ];
        for (origin, fallback_gets_value) in cases {
            let fleet = Fleet::new(|name| unless_backup(name, 503));
            let replicas = Replicas::builder("orders", fleet.tier(&["a"]));
            let replicas = replicas.fallback(fleet.tier(&["backup"]), origin).build().unwrap();
            let client = dependency().build().unwrap().http().layer(replicas);
            for _ in 0..5 {
                assert_eq!(
                    is_ok(client.send(request.clone()).await),
                    fallback_gets_value.is_some(),
                    "{name}"
                );
            }
            let seen = fleet.seen.lock().unwrap();
            let got = seen.iter().find(|(replica, _)| replica == "backup").map(|(_, it)| {
                it.uri().to_string().contains(value) || it.headers().contains_key(name)
            });
            assert_eq!(got, fallback_gets_value, "{name}={value}");
        }
    }
}

#[test]
fn a_key_header_that_is_sensitive_or_that_the_fallback_replaces_is_a_credential() {
    let name = http::HeaderName::from_static("x-functions-key");
    let mut request = Request::get("/").header(&name, "first").body(()).unwrap();
    let origin = Origin::new("https://backup.test").unwrap();
    assert!(origin.clone().header(name.clone(), "second".parse().unwrap()).accepts(&request));
    request.headers_mut().get_mut(&name).unwrap().set_sensitive(true);
    assert!(origin.accepts(&request));
    origin.readdress(&mut request);
    assert!(request.headers().is_empty());
}

#[test]
fn an_origin_takes_exceptions_and_changes_reqwests_requests_too() {
    let origin =
        Origin::new(" http://backup.test:81 ").unwrap().keep("Authorization").remove("Tenant");
    let client = reqwest::Client::new();
    let request = client.get("https://orders.test/a%20b?tenant=1&api_key=2").bearer_auth("both");
    let mut request = request.header("tenant", "1").build().unwrap();
    origin.readdress(&mut request);
    assert_eq!(request.url().as_str(), "http://backup.test:81/a%20b");
    assert_eq!(request.headers().keys().collect::<Vec<_>>(), [AUTHORIZATION]);

    for url in
        ["", "backup.test", "ftp://backup.test", "http://me:pw@backup.test", "http://b.test?a"]
    {
        assert!(Origin::new(url).unwrap_err().to_string().contains("origin"), "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_tier_that_mostly_works_is_not_left_for_a_fallback_that_does_not() {
    static ATTEMPTS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    fn flaky(name: &str, backup: u16) -> u16 {
        let is_unlucky = || ATTEMPTS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 40 >= 36;
        match name {
            "backup" => backup,
            _ if is_unlucky() => 500,
            _ => 200,
        }
    }
    for fleet in [Fleet::new(|it| flaky(it, 401)), Fleet::new(|it| flaky(it, HANGS))] {
        let replicas = tiers(&fleet, &["a"]).build().unwrap();
        let client = dependency().build().unwrap().http().layer(replicas);
        let mut calls = Vec::new();
        for _ in 0..2000 {
            calls.push(tokio::spawn(client.send(post()).map(is_ok)));
            sleep(LATENCY).await;
        }
        let results = futures_util::future::join_all(calls).await;
        let succeeded = results.into_iter().flatten().filter(|it| *it).count();
        println!("{succeeded} succeeded, and 1800 would without the fallback");
        assert!(succeeded >= 1740, "{succeeded}");
    }
}
