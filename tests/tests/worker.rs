//! The `worker` example as a process, on a real Redis.

use std::collections::{BTreeMap, HashMap};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::FromRedisValue;
use stormbreak_tests::{Upstream, reply};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};
use url::Url;

const SECOND: Duration = Duration::from_secs(1);

fn redis_url() -> String {
    std::env::var("STORMBREAK_REDIS_URL").expect("STORMBREAK_REDIS_URL is not set")
}

fn query<T: FromRedisValue>(words: &[&str]) -> T {
    let mut client = redis::Client::open(redis_url()).unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut client).unwrap()
}

async fn until(holds: impl Fn() -> bool) {
    let give_up = Instant::now() + 90 * SECOND;
    while !holds() {
        assert!(Instant::now() < give_up, "the condition never held");
        sleep(SECOND / 50).await;
    }
}

/// A stream with a name of its own, whose keys are deleted afterwards.
struct Stream(String);

impl Stream {
    fn of<'a>(bodies: impl IntoIterator<Item = &'a str>) -> Self {
        let stream = Self(format!("stormbreak-test:{}", uuid::Uuid::new_v4()));
        query::<()>(&["XGROUP", "CREATE", &stream.0, "workers", "0", "MKSTREAM"]);
        for body in bodies {
            query::<()>(&["XADD", &stream.0, "*", "body", body]);
        }
        stream
    }

    /// Whether every entry has been delivered, and none is pending.
    fn is_settled(&self) -> bool {
        let [group]: [HashMap<String, redis::Value>; 1] = query(&["XINFO", "GROUPS", &self.0]);
        ["lag", "pending"].iter().all(|field| group[*field] == redis::Value::Int(0))
    }

    /// Each parked body, with the reason.
    fn parked(&self) -> Vec<(String, String)> {
        let entries: Vec<Vec<(String, HashMap<String, String>)>> =
            query(&["XRANGE", &format!("{}:parked", self.0), "-", "+"]);
        let entries = entries.into_iter().flatten();
        let mut parked: Vec<_> =
            entries.map(|(_, entry)| (entry["body"].clone(), entry["reason"].clone())).collect();
        parked.sort();
        parked
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        query::<()>(&["DEL", &self.0, &format!("{}:due", self.0), &format!("{}:parked", self.0)]);
    }
}

/// Dropping it is `kill -9`.
struct Worker(Child);

impl Worker {
    fn start(redis: &str, stream: &Stream, backend: &Backend) -> Self {
        let child = Command::new(env!("CARGO_BIN_EXE_worker-example"))
            .args(["--redis", redis, "--stream", &stream.0, "--upstream", &backend.server.url])
            .args(["--base-ms", "100", "--lease-ms", "2000"])
            .stderr(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Answers 503 while it is down. Otherwise a body says how it is answered.
struct Backend {
    server: Upstream,
    state: Arc<BackendState>,
}

#[derive(Default)]
struct BackendState {
    is_down: AtomicBool,
    refuses_token: AtomicBool,
    /// The key of each body that was accepted.
    accepted: Mutex<BTreeMap<String, String>>,
}

impl Backend {
    async fn start() -> Self {
        let state = Arc::new(BackendState::default());
        let shared = state.clone();
        let server = Upstream::start(move |number, request| {
            let state = shared.clone();
            async move {
                let key = request.headers()["idempotency-key"].to_str().unwrap().to_owned();
                let body =
                    axum::body::to_bytes(request.into_body(), 1_024).await.unwrap_or_default();
                match str::from_utf8(&body).unwrap() {
                    _ if state.is_down.load(SeqCst) => reply(503, &[]),
                    _ if state.refuses_token.load(SeqCst) => reply(401, &[]),
                    "\"refused\"" => reply(422, &[]),
                    "\"unavailable\"" => reply(500, &[]),
                    "\"slowly unavailable\"" => {
                        sleep(SECOND / 10).await;
                        reply(500, &[])
                    }
                    "\"hangs\"" => std::future::pending().await,
                    "\"throttled\"" if number == 0 => reply(429, &[("retry-after", "3")]),
                    body => {
                        state.accepted.lock().unwrap().insert(key, body.into());
                        reply(201, &[])
                    }
                }
            }
        });
        Self { server: server.await, state }
    }

    fn accepted(&self) -> Vec<String> {
        let mut bodies: Vec<_> = self.state.accepted.lock().unwrap().values().cloned().collect();
        bodies.sort();
        bodies
    }
}

/// A URL for Redis by way of a relay, and the count of commands that have passed it.
async fn counting_relay() -> (String, Arc<AtomicUsize>) {
    let mut url = Url::parse(&redis_url()).unwrap();
    let server = url.socket_addrs(|| Some(6379)).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let commands = Arc::new(AtomicUsize::new(0));
    let counter = commands.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&server[..]).await.unwrap();
            tokio::spawn(count_commands(client, server, counter.clone()));
        }
    });
    (url.into(), commands)
}

async fn count_commands(
    client: TcpStream,
    server: TcpStream,
    count: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
    let (mut requests, mut line) = (BufReader::new(requests), Vec::new());
    while requests.read_until(b'\n', &mut line).await? > 0 {
        // A command starts with `*` and its length.
        count.fetch_add(usize::from(matches!(line[..], [b'*', b'1'..=b'9', ..])), SeqCst);
        to_server.write_all(&std::mem::take(&mut line)).await?;
    }
    Ok(())
}

fn good_bodies() -> Vec<String> {
    (1_000..1_200).map(|number| number.to_string()).collect()
}

fn parked(body: &str, reason: &str) -> (String, String) {
    (body.into(), reason.into())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_message_is_acknowledged_or_parked_through_an_outage_and_kills() {
    let good = good_bodies();
    let bodies = good
        .chunks(20)
        .flat_map(|good| good.iter().map(String::as_str).chain(["not json", "\"refused\""]));
    let (stream, backend) = (Stream::of(bodies), Backend::start().await);
    let (redis, commands) = counting_relay().await;
    backend.state.is_down.store(true, SeqCst);

    let worker = Worker::start(&redis, &stream, &backend);
    until(|| backend.server.attempts() >= 30).await;
    drop(worker);
    let attempts_at_kill = backend.server.attempts();
    let worker = Worker::start(&redis, &stream, &backend);
    let load = || (commands.load(SeqCst), backend.server.attempts());
    until(|| backend.server.attempts() >= attempts_at_kill + 10).await;
    // By then its breaker has opened.
    sleep(3 * SECOND).await;

    let (since, before) = (Instant::now(), load());
    sleep(8 * SECOND).await;
    let (commands, attempts) = (load().0 - before.0, load().1 - before.1);
    let seconds = since.elapsed().as_secs_f64();
    println!("{seconds:.1} s of outage: {commands} commands, {attempts} attempts");
    assert!(before.0 > 0 && commands as f64 <= 10.0 * seconds, "{commands}");
    assert!(attempts as f64 <= 2.0 * seconds, "{attempts}");

    backend.state.is_down.store(false, SeqCst);
    until(|| backend.accepted().len() >= 50).await;
    drop(worker);
    let _workers = [(); 2].map(|()| Worker::start(&redis, &stream, &backend));
    until(|| stream.is_settled()).await;

    assert_eq!(backend.accepted(), good);
    let poison = ["\"refused\"", "not json"].map(|body| vec![parked(body, "poison"); 10]);
    assert_eq!(stream.parked(), poison.concat());
    assert_eq!(query::<u32>(&["ZCARD", &format!("{}:due", stream.0)]), 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn message_that_always_fails_is_parked_after_five_attempts() {
    let (stream, backend) = (Stream::of(["\"unavailable\""]), Backend::start().await);
    let _worker = Worker::start(&redis_url(), &stream, &backend);
    until(|| stream.is_settled()).await;
    assert_eq!(stream.parked(), [parked("\"unavailable\"", "out_of_deliveries")]);
    assert_eq!(backend.server.attempts(), 5);
}

/// Checks that 200 good messages behind 20 of `poison` are delivered, and the 20 are then parked.
async fn gets_past_poison(poison: &str) {
    let good = good_bodies();
    let stream = Stream::of([poison; 20].into_iter().chain(good.iter().map(String::as_str)));
    let (backend, since) = (Backend::start().await, Instant::now());
    let _worker = Worker::start(&redis_url(), &stream, &backend);
    until(|| backend.accepted() == good).await;
    let delivered = since.elapsed();
    until(|| stream.is_settled()).await;
    println!("{poison}: delivered in {delivered:.1?}, parked in {:.1?}", since.elapsed());
    assert_eq!(stream.parked(), vec![parked(poison, "out_of_deliveries"); 20]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn good_messages_behind_a_run_of_poison_are_delivered_and_the_poison_is_parked() {
    gets_past_poison("\"unavailable\"").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn poison_that_fails_slowly_enough_to_open_the_breaker_does_not_keep_it_open() {
    gets_past_poison("\"slowly unavailable\"").await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn deliveries_that_end_in_a_kill_count_toward_the_cap() {
    let (stream, backend) = (Stream::of(["\"hangs\""]), Backend::start().await);
    for delivery in 1..=5 {
        let _worker = Worker::start(&redis_url(), &stream, &backend);
        until(|| backend.server.attempts() >= delivery).await;
    }
    let _worker = Worker::start(&redis_url(), &stream, &backend);
    until(|| stream.is_settled()).await;
    assert_eq!(stream.parked(), [parked("\"hangs\"", "unfinished")]);
    assert_eq!(backend.server.attempts(), 5);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn worker_waits_out_a_hint_longer_than_its_lease_without_spinning() {
    let (stream, backend) = (Stream::of(["\"throttled\""]), Backend::start().await);
    let (redis, commands) = counting_relay().await;
    let since = Instant::now();
    let _worker = Worker::start(&redis, &stream, &backend);
    until(|| stream.is_settled()).await;
    let (commands, seconds) = (commands.load(SeqCst), since.elapsed().as_secs_f64());
    println!("one message waiting for {seconds:.1} s: {commands} commands");
    assert!(seconds >= 3.0);
    assert_eq!((backend.server.attempts(), backend.accepted().len()), (2, 1));
    assert!((1.0..=10.0 * seconds + 20.0).contains(&(commands as f64)), "{commands}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn worker_with_an_expired_token_keeps_every_message_until_it_is_renewed() {
    let good = &good_bodies()[..5];
    let (stream, backend) = (Stream::of(good.iter().map(String::as_str)), Backend::start().await);
    backend.state.refuses_token.store(true, SeqCst);
    let _worker = Worker::start(&redis_url(), &stream, &backend);
    until(|| backend.server.attempts() > 5 * good.len()).await;
    backend.state.refuses_token.store(false, SeqCst);
    until(|| stream.is_settled()).await;
    assert_eq!((&backend.accepted()[..], stream.parked()), (good, vec![]));
}
