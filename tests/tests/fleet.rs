//! Budgets that share one allowance through a real Redis, on the real clock.

#[path = "payments/redis_server.rs"]
mod redis_server;
#[path = "payments/relay.rs"]
mod relay;

use std::time::Duration;

use redis::AsyncTypedCommands;
use redis_server::{OldPrimary, RedisPair, WatchedPair};
use relay::Relay;
use stormbreak::RetryBudget;
use stormbreak::budget::{Fleet, RetryBudgetBuilder};
use stormbreak_tests::{Log, Server, Upstream};
use tokio::time::{Instant, interval_at, sleep};
use tower::retry::budget::Budget;

const SECOND: Duration = Duration::from_secs(1);
/// So that nothing fades or refills during a test, however slow the machine.
const LONG_WINDOW: Duration = Duration::from_hours(1);

fn redis_url() -> String {
    std::env::var("STORMBREAK_REDIS_URL").expect("STORMBREAK_REDIS_URL is not set")
}

/// A fleet with a name of its own, whose key is deleted afterwards.
struct TestFleet(String);

impl TestFleet {
    fn new() -> Self {
        Self(format!("test-{}", uuid::Uuid::new_v4()))
    }

    fn key(&self) -> String {
        format!("stormbreak:fleet:v1:{}", self.0)
    }

    fn member(&self, url: &str) -> RetryBudgetBuilder {
        let fleet = Fleet::new(&self.0, url).sync_every(SECOND / 50);
        RetryBudget::builder().window(LONG_WINDOW).fleet(fleet)
    }

    async fn join(&self) -> RetryBudget {
        let budget = self.member(&redis_url()).build().unwrap();
        until(async || budget.is_in_fleet()).await;
        budget
    }

    async fn field(&self, name: &str) -> Option<f64> {
        redis().await.hget(self.key(), name).await.unwrap().map(|text| text.parse().unwrap())
    }

    /// Asks `budget` until the fleet has nothing left, and counts the grants.
    async fn drain(&self, budget: &RetryBudget) -> usize {
        let (mut granted, mut refused) = (0, 0);
        while refused < 30 || self.field("balance").await >= Some(1.0) {
            if budget.withdraw() {
                (granted, refused) = (granted + 1, 0);
            } else {
                refused += 1;
                sleep(SECOND / 100).await;
            }
        }
        // The last of it may still be on its way.
        sleep(SECOND / 4).await;
        granted + (0..100).filter(|_| budget.withdraw()).count()
    }

    async fn until_balance(&self, holds: impl Fn(f64) -> bool) {
        until(async || self.field("balance").await.is_some_and(&holds)).await;
    }
}

impl Drop for TestFleet {
    fn drop(&mut self) {
        let mut client = redis::Client::open(redis_url()).unwrap();
        let _ = redis::cmd("DEL").arg(self.key()).exec(&mut client);
    }
}

async fn redis() -> redis::aio::MultiplexedConnection {
    let patient =
        redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(redis_url()).unwrap();
    client.get_multiplexed_async_connection_with_config(&patient).await.unwrap()
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let give_up = Instant::now() + 30 * SECOND;
    while !holds().await {
        assert!(Instant::now() < give_up, "the condition never held");
        sleep(SECOND / 100).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_instance_retries_on_what_another_has_earned() {
    let fleet = TestFleet::new();
    let (busy, quiet) = (fleet.join().await, fleet.join().await);
    (0..10_000).for_each(|_| busy.deposit());
    fleet.until_balance(|balance| balance > 49.0).await;

    // The fleet's burst: 5% of 10% of its calls, less the little that has faded. Alone it gets 3.
    let granted = fleet.drain(&quiet).await;
    assert!((49..=50).contains(&granted), "{granted}");
    assert_eq!(fleet.drain(&busy).await, 0);
    assert_eq!(quiet.snapshot().retries(), granted as u64);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn floor_is_had_once_by_a_fleet_and_not_by_another() {
    let (fleet, other) = (TestFleet::new(), TestFleet::new());
    assert_eq!(fleet.drain(&fleet.join().await).await, 3);
    assert_eq!(fleet.drain(&fleet.join().await).await, 0);
    assert_eq!(other.drain(&other.join().await).await, 3);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn quiet_instances_of_a_healthy_fleet_retry_at_the_first_asking() {
    let fleet = TestFleet::new();
    let busy = fleet.join().await;
    (0..10_000).for_each(|_| busy.deposit());
    fleet.until_balance(|balance| balance > 49.0).await;
    for _ in 0..20 {
        let quiet = fleet.join().await;
        quiet.deposit();
        assert!(quiet.withdraw());
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn key_has_the_documented_layout_and_expires() {
    let fleet = TestFleet::new();
    let _budget = fleet.join().await;
    let mut fields = redis().await.hkeys(fleet.key()).await.unwrap();
    fields.sort();
    assert_eq!(fields, ["at", "balance", "calls", "short_for"]);
    let lifetime = redis().await.ttl(fleet.key()).await.unwrap().raw();
    assert!((3_600..=3_720).contains(&lifetime), "{lifetime}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn extreme_settings_still_sync() {
    for (ratio, window, floor) in
        [(f64::MAX, Duration::MAX, u32::MAX), (0.0, Duration::from_nanos(1), 0)]
    {
        let fleet = TestFleet::new();
        let settings = fleet.member(&redis_url()).ratio(ratio).window(window).floor(floor);
        let budget = settings.burst(1.0).build().unwrap();
        budget.deposit();
        until(async || budget.is_in_fleet()).await;
        assert_eq!(budget.withdraw(), ratio > 0.0);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn instance_falls_back_says_so_once_and_rejoins() {
    let log = Log::capture(tracing::Level::INFO);
    let fleet = TestFleet::new();
    let logged = |text: &str| {
        log.text().lines().filter(|line| line.contains(text) && line.contains(&fleet.0)).count()
    };
    assert_eq!(fleet.drain(&fleet.join().await).await, 3);

    let relay = Relay::before(&redis_url()).await;
    relay.cut().await;
    let budget = fleet.member(&relay.url).build().unwrap();
    for outage in 1..=2 {
        until(async || logged("using the local budget") == outage).await;
        assert!(!budget.is_in_fleet());
        let retried = (0..1_000).filter(|_| (budget.deposit(), budget.withdraw()).1).count();
        assert_eq!(retried, 100);
        sleep(SECOND).await;
        assert_eq!(logged("using the local budget"), outage);

        relay.restore();
        until(async || logged("fleet rejoined") == outage).await;
        assert!(budget.is_in_fleet());
        relay.cut().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn instance_syncs_with_the_new_primary_within_5_s_of_a_failover() {
    let mut redis = RedisPair::start().await;
    let fleet = Fleet::new("failover", redis.address.url.as_str());
    let budget = RetryBudget::builder().fleet(fleet).build().unwrap();
    until(async || budget.is_in_fleet()).await;
    for old_primary in [OldPrimary::BecomesReplica, OldPrimary::GoesSilent] {
        redis.fail_over(old_primary).await;
        let failed_over = Instant::now();
        let last_sync =
            || redis.primary.run::<f64>(&["HGET", "stormbreak:fleet:v1:failover", "at"]);
        let before = last_sync();
        until(async || last_sync() > before && budget.is_in_fleet()).await;
        println!("synced again after {:?}", failed_over.elapsed());
        assert!(failed_over.elapsed() < 5 * SECOND);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn instance_syncs_with_the_primary_that_sentinel_promotes() {
    let mut redis = WatchedPair::start().await;
    let fleet = Fleet::connect_with("sentinel", redis.opener());
    let budget = RetryBudget::builder().fleet(fleet).build().unwrap();
    until(async || budget.is_in_fleet()).await;
    redis.kill_primary().await;
    let last_sync =
        || redis.pair.primary.run::<f64>(&["HGET", "stormbreak:fleet:v1:sentinel", "at"]);
    let before = last_sync();
    until(async || last_sync() > before && budget.is_in_fleet()).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn calls_made_while_redis_is_away_earn_the_fleet_nothing() {
    let fleet = TestFleet::new();
    let relay = Relay::before(&redis_url()).await;
    // So seldom that no sync is under way when the relay comes back.
    let seldom = Fleet::new(&fleet.0, relay.url.as_str()).sync_every(SECOND);
    let budget = RetryBudget::builder().window(LONG_WINDOW).fleet(seldom).build().unwrap();
    until(async || budget.is_in_fleet()).await;
    relay.cut().await;
    until(async || !budget.is_in_fleet()).await;

    (0..10_000).for_each(|_| budget.deposit());
    relay.restore();
    until(async || budget.is_in_fleet()).await;
    assert_eq!(fleet.field("calls").await, Some(0.0));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn budget_that_outlives_its_runtime_works_alone_again() {
    let fleet = TestFleet::new();
    assert_eq!(fleet.drain(&fleet.join().await).await, 3);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let budget = {
        let _inside = runtime.enter();
        fleet.member(&redis_url()).build().unwrap()
    };
    until(async || budget.is_in_fleet()).await;

    runtime.shutdown_background();
    until(async || !budget.is_in_fleet()).await;
    assert_eq!((0..9).filter(|_| budget.withdraw()).count(), 3);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn gateways_with_the_fleet_flag_share_a_floor() {
    let upstream = Upstream::answering(&[503]).await;
    let fleet = TestFleet(format!("{}/{}", upstream.url, uuid::Uuid::new_v4()));
    let arguments = ["--upstream", &fleet.0, "--fleet", &redis_url()];
    let gateway = Server::start(env!("CARGO_BIN_EXE_gateway-example"), &arguments);
    fleet.until_balance(|balance| balance >= 3.0).await;
    // Other instances have run up a debt. Alone, this one's floor would allow its retries.
    redis().await.hset(fleet.key(), "balance", -1_000).await.unwrap();
    fleet.until_balance(|balance| balance > -1_000.0).await;
    let heard_at = fleet.field("at").await;
    until(async || fleet.field("at").await > heard_at).await;

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(client.get(&gateway.url).send().await.unwrap().status(), 503);
    assert_eq!(upstream.attempts(), 1);
    until(async || fleet.field("calls").await > Some(0.0)).await;
}

/// Makes one failing call a second on each budget for `seconds`, `apart` from one budget to the
/// next, and counts each second's retries. A call asks for two retries, as three attempts would.
async fn retries_by_second(budgets: &[RetryBudget], apart: Duration, seconds: usize) -> Vec<u32> {
    let start = Instant::now();
    let instances = budgets.iter().zip(0..).map(async |(budget, number)| {
        let mut clock = interval_at(start + apart * number, SECOND);
        let mut retries = vec![0; seconds];
        for retries in &mut retries {
            clock.tick().await;
            budget.deposit();
            *retries = (0..2).take_while(|_| budget.withdraw()).count() as u32;
        }
        retries
    });
    let instances = futures_util::future::join_all(instances).await;
    (0..seconds).map(|second| instances.iter().map(|retries| retries[second]).sum()).collect()
}

/// With `--nocapture` it prints the figures. `STORMBREAK_FLEET_SECONDS` makes it longer.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn five_hundred_failing_instances_retry_at_most_twelve_percent() {
    let seconds =
        std::env::var("STORMBREAK_FLEET_SECONDS").map_or(20, |text| text.parse().unwrap());
    // In step is the worst case: every instance decides before any has heard of the others.
    for (arrivals, apart) in [("spread", SECOND / 500), ("in step", Duration::ZERO)] {
        let fleet = TestFleet::new();
        let alone: Vec<_> = (0..500).map(|_| RetryBudget::default()).collect();
        let member = RetryBudget::builder().fleet(Fleet::new(&fleet.0, redis_url()));
        let together: Vec<_> = (0..500).map(|_| member.clone().build().unwrap()).collect();
        until(async || together.iter().all(RetryBudget::is_in_fleet)).await;

        let (alone, together) = tokio::join!(
            retries_by_second(&alone, apart, seconds),
            retries_by_second(&together, apart, seconds),
        );
        let percent = |retries: &[u32]| {
            f64::from(retries[10..].iter().sum::<u32>()) / (5 * (seconds - 10)) as f64
        };
        for (name, retries) in [("alone", &alone), ("in a fleet", &together)] {
            println!(
                "{arrivals}, {name}: {:.1}% after the first window; by second {retries:?}",
                percent(retries)
            );
        }
        assert!(percent(&alone) > 24.0);
        assert!((5.0..=12.0).contains(&percent(&together)));
    }
}
