//! One dependency for far more hosts than it keeps a breaker for, as in a crawler or a webhook sender.

use std::sync::{Arc, Mutex};

use http::Request;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use stormbreak::{Dependency, JitterBackoff, SharedPause};
use tokio::{task::JoinSet, time::sleep};
use tower::{Layer, service_fn};

use crate::pause::response;
use crate::support::*;

#[derive(Default)]
struct Counts {
    attempts: u32,
    /// Calls to healthy hosts that failed, after every host has been called once.
    healthy_failed: u32,
    healthy_refused: u32,
}

/// Calls each host in turn, 1,000 a second. One in ten is dead or sends 429, and the others fail 1% of the time.
async fn crawl(hosts: u32, calls: u32) -> Counts {
    let counts = Arc::new(Mutex::new(Counts::default()));
    let (seen, rng) = (counts.clone(), Arc::new(Mutex::new(StdRng::seed_from_u64(1))));
    let server = service_fn(move |request: Request<String>| {
        seen.lock().unwrap().attempts += 1;
        let host: u32 = request.uri().host().unwrap()[1..].parse().unwrap();
        let is_unlucky = rng.lock().unwrap().random_bool(0.01);
        std::future::ready(match host % 20 {
            0 => response::<String>(503, &[]),
            10 => response(429, &[("retry-after", "1")]),
            _ => response(if is_unlucky { 503 } else { 200 }, &[]),
        })
    });
    let dependency = Dependency::builder("crawler")
        .backoff(JitterBackoff::builder().seed(1).build().unwrap())
        .shared_pause(SharedPause::builder().seed(1).build().unwrap())
        .breaker_per_host();
    let client = dependency.build().unwrap().http().layer(server);

    let mut tasks = JoinSet::new();
    for call in 0..calls {
        let host = call % hosts;
        let sent =
            client.send(Request::get(format!("http://h{host}/")).body(String::new()).unwrap());
        let counts = counts.clone();
        tasks.spawn(async move {
            let result = sent.await;
            if !host.is_multiple_of(10) {
                let mut counts = counts.lock().unwrap();
                counts.healthy_refused += u32::from(result.is_err());
                let failed = result.is_ok_and(|response| response.status() != 200);
                counts.healthy_failed += u32::from(failed && call >= hosts);
            }
        });
        if call.is_multiple_of(10) {
            sleep(ms(10)).await;
        }
    }
    tasks.join_all().await;
    std::mem::take(&mut counts.lock().unwrap())
}

#[tokio::test(start_paused = true)]
async fn hosts_that_are_down_neither_pause_healthy_ones_nor_take_their_retries() {
    for (hosts, calls) in [(50_000, 100_000), (200, 20_000)] {
        let counts = crawl(hosts, calls).await;
        assert_eq!(counts.healthy_refused, 0);
        // With no retries it would be 1 in 100, and with one retry each 1 in 10,000.
        let counted = (calls - hosts) * 9 / 10;
        assert!(counts.healthy_failed <= counted / 3000, "{} of {counted}", counts.healthy_failed);
        assert!(counts.attempts <= calls + calls / 9, "{} attempts", counts.attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_clients_dead_host_leaves_the_floor_to_the_others() {
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let seen = attempts.clone();
    let server = service_fn(move |request: Request<String>| {
        let mut seen = seen.lock().unwrap();
        let host = request.uri().host().unwrap().to_owned();
        let recovers = host == "flaky" && seen.contains(&host);
        seen.push(host);
        std::future::ready(response::<String>(if recovers { 200 } else { 503 }, &[]))
    });
    let dependency = Dependency::builder("hooks").breaker_per_host().build().unwrap();
    let client = dependency.http().layer(server);

    for host in ["dead", "dead", "dead", "flaky"] {
        let request = Request::get(format!("http://{host}/")).body(String::new()).unwrap();
        client.send(request).await.unwrap();
    }
    let expected = ["dead", "dead", "dead", "dead", "dead", "flaky", "flaky"];
    assert_eq!(*attempts.lock().unwrap(), expected);
}
