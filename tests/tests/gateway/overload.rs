use std::sync::{Arc, Mutex};
use std::time::Duration;

use stormbreak_tests::{Upstream, reply};
use tokio::time::{Instant, sleep_until};

use crate::*;

/// The upstream serves one request at a time, and so 50 a second.
const SERVICE_TIME: Duration = Duration::from_millis(20);

/// An upstream with an unbounded queue. A request keeps its turn even if its caller leaves.
async fn queueing_upstream() -> Upstream {
    let free_at = Arc::new(Mutex::new(Instant::now()));
    Upstream::start(move |_, _| {
        let mut free_at = free_at.lock().unwrap();
        *free_at = Instant::now().max(*free_at) + SERVICE_TIME;
        let served = sleep_until(*free_at);
        async move {
            served.await;
            reply(200, &[])
        }
    })
    .await
}

#[tokio::test]
async fn at_three_times_the_upstreams_capacity_nearly_all_of_it_is_used() {
    tokio::join!(check_goodput("1500"), check_goodput("10000"));
}

async fn check_goodput(deadline_ms: &str) {
    let upstream = queueing_upstream().await;
    let gateway = gateway(&upstream.url, &["--deadline-ms", deadline_ms]);
    let (client, start) = (hyper_client(), Instant::now());

    // Calls are made on schedule for 30 s, however the gateway is doing.
    let mut calls = Vec::new();
    for number in 0..4500 {
        sleep_until(start + SERVICE_TIME * number / 3).await;
        let response = client.request(Request::get(&gateway.url).body(Body::empty()).unwrap());
        calls.push(tokio::spawn(async move {
            let response = response.await.unwrap();
            let status = response.status().as_u16();
            response.collect().await.unwrap();
            (status, start.elapsed().as_secs())
        }));
    }
    let mut settled = Vec::new();
    for call in calls {
        let (status, second) = call.await.unwrap();
        settled.extend((15..30).contains(&second).then_some(status));
    }

    let share_of = |status| settled.iter().filter(|&&it| it == status).count() as f64 / 750.0;
    let (goodput, refused) = (share_of(200), share_of(503));
    println!("{deadline_ms} ms: goodput {goodput:.3}, refused {refused:.3}, of the capacity");
    assert!(goodput >= 0.9, "{goodput}");
    assert!(refused >= 1.7, "the rest is refused, not left to time out: {refused}");
}
