//! Lists that change.

use std::io;
use std::net::SocketAddr;

use stormbreak::replicas::Dns;
use stormbreak::{Protected, Replicas};
use tokio::sync::mpsc;
use tower::Layer;

use super::*;

fn protect(tier: Tier<Client>) -> Protected<Replicas<Client>, Http> {
    let replicas = Replicas::builder("orders", tier).seed(1).build().unwrap();
    dependency().build().unwrap().http().layer(replicas)
}

/// Makes 100 calls a second.
async fn visits(
    fleet: &Fleet,
    client: &Protected<Replicas<Client>, Http>,
    calls: u32,
) -> Vec<String> {
    for _ in 0..calls {
        assert!(is_ok(client.send(get()).await));
    }
    fleet.take_visits()
}

#[tokio::test(start_paused = true)]
async fn a_name_is_looked_up_again_and_a_bad_lookup_keeps_the_last_good_set() {
    let ports = Arc::new(Mutex::new(Some(vec![1])));
    let records = ports.clone();
    let dns = Dns::new("orders.test:80").resolver(move |name| {
        assert_eq!(name, "orders.test:80");
        let ports = records.lock().unwrap().clone().ok_or(io::Error::other("SERVFAIL"));
        let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
        async move { Ok(ports?.into_iter().map(address).collect()) }
    });
    let fleet = Fleet::new(|_| 200);
    let client = protect(Tier::dns(dns, fleet.connect()).await);

    for (records, expected) in [
        (None, &[1][..]),
        (Some(vec![]), &[1]),
        (Some(vec![1, 2, 2, 3]), &[1, 2, 3]),
        (Some(vec![3, 4]), &[3, 4]),
    ] {
        *ports.lock().unwrap() = records;
        visits(&fleet, &client, 700).await;
        let visits = visits(&fleet, &client, 300).await;
        for port in expected {
            let own = visits.iter().filter(|name| **name == format!("127.0.0.1:{port}")).count();
            assert!(own * expected.len() > 240, "{port} got {own}");
        }
        assert_eq!(distinct(visits).len(), expected.len());
    }

    drop(client);
    sleep(LATENCY).await;
    assert_eq!(Arc::strong_count(&ports), 1, "the lookups go on");
}

async fn streamed(fleet: &Fleet) -> (mpsc::UnboundedSender<Vec<&'static str>>, Tier<Client>) {
    let (sender, mut lists) = mpsc::unbounded_channel();
    sender.send(vec!["a"]).unwrap();
    let lists = futures_util::stream::poll_fn(move |cx| {
        lists.poll_recv(cx).map(|list| list.map(Ok::<_, BoxError>))
    });
    (sender, Tier::from_stream(lists, fleet.connect()).await)
}

#[tokio::test(start_paused = true)]
async fn a_removed_replica_finishes_its_calls_and_the_last_list_outlives_its_stream() {
    let fleet = Fleet::new(|_| 200);
    let (lists, tier) = streamed(&fleet).await;
    let client = protect(tier);
    let call = tokio::spawn(client.send(post()));
    sleep(LATENCY / 2).await;
    lists.send(vec!["b"]).unwrap();
    drop(lists);
    assert!(is_ok(call.await.unwrap()));
    assert_eq!(visits(&fleet, &client, 2).await, ["a", "b", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_replica_is_not_flooded() {
    let fleet = Fleet::new(|_| 200);
    let (lists, tier) = streamed(&fleet).await;
    let client = protect(tier);
    lists.send(vec!["a", "new"]).unwrap();
    for (wait, share) in [(1, 1..=10), (1500, 45..=55)] {
        sleep(Duration::from_millis(wait)).await;
        futures_util::future::join_all((0..100).map(|_| client.send(get()))).await;
        let own = fleet.take_visits().iter().filter(|name| *name == "new").count();
        assert!(share.contains(&own), "{own}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_would_be_empty_or_too_large_is_not_built() {
    let problem =
        |tier| Replicas::<Client>::builder("orders", tier).build().unwrap_err().to_string();
    let fleet = Fleet::new(|_| 200);
    assert!(problem(fleet.tier(&[])).contains("no address"));
    assert!(problem(Tier::fixed(0.., fleet.connect::<u32>())).contains("more than 4095"));
    assert!(problem(Tier::fixed(["a"], |_| Err("no roots".into()))).contains("for a: no roots"));
    let silent = Dns::new("orders.test:80").resolver(|_| std::future::pending());
    assert!(problem(Tier::dns(silent, fleet.connect()).await).contains("look up orders.test:80"));
}
