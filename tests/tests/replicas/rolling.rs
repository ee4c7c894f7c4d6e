//! Restarts three servers in turn under 500 calls a second. The HTTPS tests use this too.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, interval, sleep};

/// Is ready when a server should begin to shut down.
pub type Stop = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The calls are of these kinds in turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Safe,
    Keyed,
    /// A write without a key. It may fail.
    Plain,
}

/// Ten times the usual number. A machine that cannot keep up gets fewer calls, and no growing queue.
const MAX_IN_FLIGHT: usize = 50;
const KINDS: [Kind; 3] = [Kind::Safe, Kind::Keyed, Kind::Plain];

/// What the servers share: the keys that they have seen, and how often each call has run.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    keys: HashSet<Vec<u8>>,
    runs: HashMap<usize, u32>,
}

impl Ledger {
    pub async fn run(&self, call: usize, key: Option<Vec<u8>>) {
        {
            let mut books = self.0.lock().unwrap();
            if key.is_none_or(|key| books.keys.insert(key)) {
                *books.runs.entry(call).or_default() += 1;
            }
        }
        sleep(Duration::from_millis(10)).await;
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

/// `serve` runs one server until it has stopped. `connect` gives a function that makes one call.
pub async fn check<Serving, Client, Call>(
    serve: impl Fn(TcpListener, Ledger, Stop) -> Serving,
    connect: impl Fn(Vec<SocketAddr>, Kind) -> Client,
) where
    Serving: Future<Output = ()> + Send + 'static,
    Client: Fn(usize) -> Call,
    Call: Future<Output = Result<(), String>> + Send + 'static,
{
    let ledger = Ledger::default();
    let start = |address| {
        let (stop, stopped) = oneshot::channel::<()>();
        let listener = bind(address).listen(1024).unwrap();
        let stopped = Box::pin(async { stopped.await.unwrap_or(()) });
        (stop, tokio::spawn(serve(listener, ledger.clone(), stopped)))
    };
    // These keep other tests from being given a port while its server is down.
    let ports = [(); 3].map(|()| bind(([127, 0, 0, 1], 0).into()));
    let addresses: Vec<_> = ports.iter().map(|port| port.local_addr().unwrap()).collect();
    let servers: Vec<_> = addresses.iter().map(|address| (*address, start(*address))).collect();
    let clients = KINDS.map(|kind| connect(addresses.clone(), kind));

    let ended = Arc::new(Semaphore::new(0));
    let restart = async {
        let mut restarted = Vec::new();
        for (address, (stop, server)) in servers {
            // That is 700 ms of calls. A slow machine may still be connecting after that time.
            ended.acquire_many(350).await.unwrap().forget();
            drop(stop);
            server.await.unwrap();
            sleep(Duration::from_millis(400)).await;
            restarted.push(start(address));
            ended.forget_permits(usize::MAX);
        }
        sleep(Duration::from_millis(500)).await;
        restarted
    };
    let (mut calls, began) = (Vec::new(), Instant::now());
    let load = async {
        let mut ticks = interval(Duration::from_millis(2));
        let places = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        loop {
            ticks.tick().await;
            let place = places.clone().acquire_owned().await;
            let call = clients[calls.len() % 3](calls.len());
            let ended = ended.clone();
            calls.push(tokio::spawn(call.inspect(move |_| {
                drop(place);
                ended.add_permits(1);
            })));
        }
    };
    let _running = tokio::select! { restarted = restart => restarted, () = load => unreachable!() };

    let (total, took, mut plain_failed) = (calls.len(), began.elapsed(), 0);
    for (number, call) in calls.into_iter().enumerate() {
        let (kind, result) = (KINDS[number % 3], call.await.unwrap());
        let runs = ledger.0.lock().unwrap().runs.get(&number).copied().unwrap_or(0);
        let story = || format!("{kind:?} call {number} of {total} ran {runs} times: {result:?}");
        assert!(result.is_ok() || kind == Kind::Plain, "{}", story());
        assert!(runs <= 1 || kind == Kind::Safe, "{}", story());
        assert!(runs >= 1 || result.is_err());
        plain_failed += usize::from(result.is_err());
    }
    println!("{total} calls in {took:.1?}; {plain_failed} writes without a key failed");
}
