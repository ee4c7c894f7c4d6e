//! Redis failovers and settings, on servers that each test starts for itself.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use redis::cluster::ClusterClient;
use stormbreak::dedupe::{RedisStore, Store, StoreError};
use stormbreak_tests::Log;
use tokio::time::{Instant, sleep, timeout};

use crate::redis_server::{OldPrimary, RedisPair, RedisServer, WatchedPair, wait_until};
use crate::{Answer, charge, charges_made, fresh_key, payments, settled};

async fn serves_again_within_5_s_and_charges_no_key_twice(old_primary: OldPrimary) {
    let mut redis = RedisPair::start().await;
    let server = payments(&["--store", &redis.address.url]);
    let mut charges = 0;
    for _ in 0..2 {
        let (finished_key, running_key) = (fresh_key(), fresh_key());
        let finished = settled(&server, &finished_key, 0).await;
        let keys_before: u64 = redis.primary.run(&["DBSIZE"]);
        let running = tokio::spawn(charge(&server, Some(&running_key), 1000));
        while redis.primary.run::<u64>(&["DBSIZE"]) == keys_before {
            sleep(Duration::from_millis(5)).await;
        }

        redis.fail_over(old_primary).await;
        let failed_over = Instant::now();
        let mut load = Vec::new();
        while failed_over.elapsed() < Duration::from_secs(5) {
            let (sent, answer) = (failed_over.elapsed(), charge(&server, Some(&fresh_key()), 0));
            let answer = async move { (sent, answer.await.unwrap().status, failed_over.elapsed()) };
            load.push(tokio::spawn(answer));
            sleep(Duration::from_millis(50)).await;
        }
        let load: Vec<_> = join_all(load).await.into_iter().map(Result::unwrap).collect();
        let served = || load.iter().filter(|(_, status, _)| *status == 201);
        let first_served = served().map(|(_, _, answered)| answered).min().unwrap();
        let last_refused = load.iter().rfind(|(_, status, _)| *status != 201).map(|load| load.0);
        println!("first served after {first_served:?}; last refused was sent at {last_refused:?}");
        assert!(*first_served < Duration::from_secs(5));
        match old_primary {
            OldPrimary::BecomesReplica => assert_eq!(last_refused, None),
            OldPrimary::GoesSilent => assert!(last_refused < Some(Duration::from_millis(4500))),
        }

        let running = running.await.unwrap().unwrap();
        for (key, delay_ms, first) in [(finished_key, 0, finished), (running_key, 1000, running)] {
            assert_eq!(settled(&server, &key, delay_ms).await, Answer { replayed: true, ..first });
        }
        charges += 2 + served().count() as u64;
        assert_eq!(charges_made(&server).await, charges);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn payments_refuses_nothing_when_the_primary_becomes_a_replica() {
    serves_again_within_5_s_and_charges_no_key_twice(OldPrimary::BecomesReplica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn payments_serves_again_within_5_s_when_the_primary_goes_silent() {
    serves_again_within_5_s_and_charges_no_key_twice(OldPrimary::GoesSilent).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_lasting_error_causes_at_most_four_new_connections_a_second() {
    // With no replica to write to, this server refuses every write.
    let redis = RedisServer::start(&["--min-replicas-to-write", "1"]);
    let server = payments(&["--store", &redis.url()]);
    let connections = || {
        let stats: redis::InfoDict = redis.run(&["INFO", "stats"]);
        stats.get::<u128>("total_connections_received").unwrap()
    };
    let (started, before) = (Instant::now(), connections());
    for _ in 0..200 {
        assert_eq!(charge(&server, Some(&fresh_key()), 0).await.unwrap().status, 503);
    }
    // One of them is this test's own.
    let opened = connections() - before - 1;
    assert!((1..=1 + started.elapsed().as_millis() / 250).contains(&opened), "{opened}");
}

fn client_of(redis: &RedisServer) -> redis::Client {
    redis::Client::open(redis.url()).unwrap()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_evicting_policy_is_refused_by_name_unless_the_user_allows_it() {
    for policy in ["allkeys-lru", "volatile-ttl"] {
        for hidden in ["CONFIG", "INFO"] {
            let redis =
                RedisServer::start(&["--maxmemory-policy", policy, "--rename-command", hidden, ""]);
            let error = RedisStore::connect(&client_of(&redis)).await.unwrap_err().to_string();
            assert!(error.contains(&format!("maxmemory-policy is {policy}")), "{error}");

            let store = RedisStore::builder().allow_eviction().connect(&client_of(&redis)).await;
            assert_eq!(claim(&store.unwrap(), 1, "first").await.unwrap(), "first");
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_server_that_hides_its_policy_is_used_with_a_warning() {
    let log = Log::capture(tracing::Level::WARN);
    let hidden = ["--rename-command", "INFO", "", "--rename-command", "CONFIG", ""];
    RedisStore::connect(&client_of(&RedisServer::start(&hidden))).await.unwrap();
    assert_eq!(log.text().matches("maxmemory-policy").count(), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_policy_is_checked_on_a_users_own_connection_and_after_a_failover() {
    let mut redis = RedisPair::start().await;
    let address = redis::Client::open(redis.address.url.as_str()).unwrap();
    let follows = RedisStore::connect(&address).await.unwrap();
    redis.fail_over(OldPrimary::BecomesReplica).await;
    redis.primary.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let own = RedisStore::new(address.get_connection_manager().await.unwrap());
    for store in [&follows, &own] {
        let error = claim(store, 1, "first").await.unwrap_err().to_string();
        assert!(error.contains("maxmemory-policy is allkeys-lru"), "{error}");
    }
    redis.primary.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    for store in [&follows, &own] {
        assert_eq!(claim_eventually(store, 1, "first").await, "first");
    }
}

async fn claim(store: &impl Store, id: u8, record: &'static str) -> Result<Bytes, StoreError> {
    store.claim(&[id; 32], &record.into(), Duration::from_secs(600)).await
}

/// Tries as the layer and its callers would, with a timeout for each operation.
async fn claim_eventually(store: &impl Store, id: u8, record: &'static str) -> Bytes {
    let started = Instant::now();
    loop {
        match timeout(Duration::from_secs(3), claim(store, id, record)).await {
            Ok(Ok(found)) => return found,
            failure => assert!(started.elapsed() < Duration::from_secs(60), "{failure:?}"),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn the_store_follows_a_sentinel_failover_and_keeps_its_records() {
    let mut redis = WatchedPair::start().await;
    let store = RedisStore::connect_with(redis.opener()).await.unwrap();
    assert_eq!(claim_eventually(&store, 1, "before").await, "before");

    // Requests keep coming while there is no primary.
    let (store_clone, started) = (store.clone(), Instant::now());
    let traffic = tokio::spawn(async move {
        while claim(&store_clone, 1, "repeat").await.is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
        claim_eventually(&store_clone, 2, "after").await
    });
    redis.kill_primary().await;
    let promoted = started.elapsed();
    assert_eq!(traffic.await.unwrap(), "after");
    println!("promoted after {promoted:?}, and served after {:?}", started.elapsed());
    assert_eq!(claim_eventually(&store, 1, "repeat").await, "before");
}

/// Three primaries, and then a replica of the first.
async fn start_cluster() -> Vec<RedisServer> {
    let settings = ["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"];
    let nodes = Vec::from([(); 4].map(|()| RedisServer::start(&settings)));
    for (node, slots) in nodes.iter().zip([["0", "5460"], ["5461", "10921"], ["10922", "16383"]]) {
        node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]);
    }
    for node in &nodes[1..] {
        let [port, bus] = ["port", "cluster-port"]
            .map(|setting| node.run::<(String, String)>(&["CONFIG", "GET", setting]).1);
        nodes[0].run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
    }
    let all_say = |command: &str, text: &str| {
        nodes.iter().all(|node| node.run::<String>(&["CLUSTER", command]).contains(text))
    };
    wait_until("the cluster has formed", || all_say("INFO", "cluster_state:ok")).await;
    nodes[3].run::<()>(&["CLUSTER", "REPLICATE", &nodes[0].run::<String>(&["CLUSTER", "MYID"])]);
    wait_until("every node knows the replica", || all_say("NODES", "slave")).await;
    nodes
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn the_store_checks_every_primary_of_a_cluster_and_follows_its_failover() {
    let mut nodes = start_cluster().await;
    let cluster = ClusterClient::new(nodes.iter().map(RedisServer::url)).unwrap();
    let open = move || {
        let cluster = cluster.clone();
        async move { cluster.get_async_connection().await }
    };
    nodes[2].run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let error = RedisStore::connect_with(open.clone()).await.unwrap_err().to_string();
    assert!(error.contains("maxmemory-policy is allkeys-lru"), "{error}");
    nodes[2].run::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);

    let store = RedisStore::connect_with(open).await.unwrap();
    for id in 0..30 {
        assert_eq!(claim_eventually(&store, id, "before").await, "before");
    }
    let records: u64 = nodes[0].run(&["DBSIZE"]);
    assert!(records > 0);
    wait_until("the replica has caught up", || nodes[3].run::<u64>(&["DBSIZE"]) == records).await;

    drop(nodes.remove(0));
    let killed = Instant::now();
    for id in 0..30 {
        assert_eq!(claim_eventually(&store, id, "repeat").await, "before");
        assert_eq!(claim_eventually(&store, 100 + id, "after").await, "after");
    }
    println!("every slot was served {:?} after the kill", killed.elapsed());
}
