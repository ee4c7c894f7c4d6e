//! A Redis server that belongs to one test, which may therefore reconfigure it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::sentinel::{SentinelClient, SentinelServerType};

use crate::relay::Relay;

pub struct RedisServer {
    child: Child,
    port: u16,
    directory: std::path::PathBuf,
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub async fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl RedisServer {
    pub fn start(args: &[&str]) -> Self {
        // Redis cannot pick its own port, and another process may take a free one before it does.
        (0..5).find_map(|_| Self::try_start(args)).expect("redis-server did not start")
    }

    fn try_start(args: &[&str]) -> Option<Self> {
        let port = free_port();
        let directory = std::env::temp_dir().join(format!("stormbreak-{}", uuid::Uuid::new_v4()));
        std::fs::create_dir(&directory).unwrap();
        // Sentinel needs a file in which to keep its state.
        std::fs::write(directory.join("redis.conf"), "").unwrap();
        let child = Command::new("redis-server")
            .arg("redis.conf")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(["--repl-diskless-sync-delay", "0", "--cluster-port", &free_port().to_string()])
            .args(args)
            .current_dir(&directory)
            .stdout(Stdio::piped())
            .spawn()
            .expect("redis-server is missing: run scripts/test");
        let mut server = Self { child, port, directory };
        let mut log = BufReader::new(server.child.stdout.as_mut().unwrap()).lines();
        let is_ready =
            |line: String| line.contains("Ready to accept") || line.contains("Sentinel ID");
        log.any(|line| is_ready(line.unwrap())).then_some(server)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn run<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        let mut client = redis::Client::open(self.url()).unwrap();
        let mut send = || redis::cmd(command[0]).arg(&command[1..]).query(&mut client);
        // Sentinel closes the connections of a server that it promotes.
        send().or_else(|error| if error.is_io_error() { send() } else { Err(error) }).unwrap()
    }

    fn follow(&self, primary: &Self) {
        self.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    }

    fn replication(&self, field: &str) -> Option<String> {
        self.run::<redis::InfoDict>(&["INFO", "replication"]).get(field)
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

/// What becomes of the connections to the old primary in a failover. In both cases they stay open.
#[derive(Clone, Copy)]
pub enum OldPrimary {
    BecomesReplica,
    GoesSilent,
}

/// A primary and its replica behind one address, as a managed service provides them.
pub struct RedisPair {
    pub address: Relay,
    pub primary: RedisServer,
    replica: RedisServer,
}

impl RedisPair {
    pub async fn start() -> Self {
        let (primary, replica) = (RedisServer::start(&[]), RedisServer::start(&[]));
        replica.follow(&primary);
        let pair = Self { address: Relay::before(&primary.url()).await, primary, replica };
        pair.replicate().await;
        pair
    }

    /// Waits until the replica has everything that has been written so far.
    async fn replicate(&self) {
        let marker = uuid::Uuid::new_v4().to_string();
        self.primary.run::<()>(&["SET", "marker", &marker]);
        wait_until("the replica has caught up", || {
            self.replica.replication("master_link_status").as_deref() == Some("up")
                && self.replica.run::<Option<String>>(&["GET", "marker"]).as_ref() == Some(&marker)
        })
        .await;
    }

    /// Promotes the replica, and points the address at it.
    pub async fn fail_over(&mut self, old_primary: OldPrimary) {
        self.replicate().await;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.primary.run::<()>(&["REPLICAOF", "NO", "ONE"]);
        self.address.redirect(&self.primary.url());
        self.replica.follow(&self.primary);
        if let OldPrimary::GoesSilent = old_primary {
            self.address.silence_open_connections();
        }
    }
}

/// A primary and its replica, watched by a real Sentinel.
pub struct WatchedPair {
    pub pair: RedisPair,
    sentinel: RedisServer,
}

impl WatchedPair {
    pub async fn start() -> Self {
        let (pair, sentinel) = (RedisPair::start().await, RedisServer::start(&["--sentinel"]));
        let port = pair.primary.port.to_string();
        sentinel.run::<()>(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"]);
        for (setting, value) in [("down-after-milliseconds", "2000"), ("failover-timeout", "5000")]
        {
            sentinel.run::<()>(&["SENTINEL", "SET", "main", setting, value]);
        }
        wait_until("Sentinel has heard from the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.run(&["SENTINEL", "REPLICAS", "main"]);
            replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
        })
        .await;
        Self { pair, sentinel }
    }

    /// Asks Sentinel for the primary, as the guide to idempotency keys does.
    pub fn opener(
        &self,
    ) -> impl Fn() -> BoxFuture<'static, redis::RedisResult<MultiplexedConnection>> + use<> {
        let sentinels = vec![self.sentinel.url()];
        move || {
            let primary = SentinelServerType::Master;
            let client = SentinelClient::build(sentinels.clone(), "main".into(), None, primary);
            Box::pin(async { client?.get_async_connection().await })
        }
    }

    /// Kills the primary, and waits until Sentinel has promoted the replica.
    pub async fn kill_primary(&mut self) {
        let pair = &mut self.pair;
        pair.replicate().await;
        pair.primary.child.kill().unwrap();
        std::mem::swap(&mut pair.primary, &mut pair.replica);
        let is_promoted = || pair.primary.replication("role").as_deref() == Some("master");
        wait_until("the replica is promoted", is_promoted).await;
    }
}
