//! The same calls against several modelled replicas, through a default set or in plain round robin.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use rand::{RngExt, SeedableRng};
use stormbreak::http::Http;
use stormbreak::replicas::Tier;
use stormbreak::{Outcome, Replicas};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, service_fn};

use crate::server::FAILURE_LATENCY;
use crate::{Arrivals, Call, Record, Reply, Rng, default_dependency};

/// A refused connection, for which a status that no model sends stands in.
pub const REFUSED: Reply = Reply { status: StatusCode::IM_A_TEAPOT, after: FAILURE_LATENCY };
/// A quick 500.
pub const ERROR: Reply =
    Reply { status: StatusCode::INTERNAL_SERVER_ERROR, after: FAILURE_LATENCY };

const PATHS: [&str; 4] = ["/a", "/b", "/c", "/d"];

/// One attempt, as it reaches a replica.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// The replica's number, from 0.
    pub replica: usize,
    /// When it arrived.
    pub at: f64,
    /// The number of its route, from 0.
    pub route: usize,
    /// How many earlier requests the replica has yet to answer.
    pub in_flight: usize,
    /// A number from 0 to 1. For a call's first attempt it is the same in both kinds of run.
    pub luck: f64,
}

/// Calls, and the replicas that they go to.
#[derive(Clone, Debug)]
pub struct Cluster<S> {
    /// When calls are made.
    pub arrivals: Arrivals,
    /// Decides each attempt's answer. Each run starts with a fresh clone.
    pub servers: S,
    /// How many replicas there are.
    pub replicas: usize,
    /// How many clients, which share no state, take turns to make the calls.
    pub clients: usize,
    /// How many routes the calls are spread over at random, up to 4.
    pub routes: usize,
    /// Whether the calls are writes, which are not safe to repeat.
    pub writes: bool,
    /// How long a caller waits.
    pub deadline: f64,
}

/// What happened in one run.
#[derive(Clone, Debug)]
pub struct Run {
    /// The calls, and the attempts at all replicas.
    pub record: Record,
    /// The replica of each of those attempts.
    pub replicas: Vec<usize>,
}

impl Run {
    /// The share of calls that succeeded.
    pub fn success(&self) -> f64 {
        self.record.successes_in(..) / self.record.calls_in(..)
    }

    fn latencies(&self) -> impl Iterator<Item = f64> {
        self.record.calls.iter().map(|call| call.ended - call.started)
    }

    /// The mean latency of all calls.
    pub fn mean(&self) -> f64 {
        self.latencies().sum::<f64>() / self.record.calls_in(..)
    }

    /// The 99th percentile of the latency of all calls.
    pub fn p99(&self) -> f64 {
        let mut latencies: Vec<_> = self.latencies().collect();
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    }

    /// The share of the attempts during `span` that went to `replica`.
    pub fn share_of(&self, replica: usize, span: std::ops::Range<f64>) -> f64 {
        let attempts = self.record.attempts.iter().zip(&self.replicas);
        let own = attempts.filter(|(at, to)| span.contains(at) && **to == replica).count();
        own as f64 / self.record.attempts_in(span)
    }
}

struct Backends<S> {
    servers: S,
    rng: Rng,
    start: Instant,
    /// When each replica will answer the requests that it has.
    answers_due: Vec<Vec<f64>>,
    attempts: Vec<(f64, usize)>,
}

/// A call's route, and the luck of its first attempt until that has been sent.
type Details = (usize, Arc<Mutex<Option<f64>>>);

async fn answer<S: FnMut(Visit, &mut Rng) -> Reply>(
    backends: Arc<Mutex<Backends<S>>>,
    replica: usize,
    request: Request<String>,
) -> Result<Response<String>, Infallible> {
    let reply = {
        let Backends { servers, rng, start, answers_due, attempts } =
            &mut *backends.lock().unwrap();
        let (route, luck): &Details = request.extensions().get().expect("every request has them");
        let luck = luck.lock().unwrap().take().unwrap_or_else(|| rng.random());
        let (at, due) = (start.elapsed().as_secs_f64(), &mut answers_due[replica]);
        due.retain(|due| *due > at);
        let reply = servers(Visit { replica, at, route: *route, in_flight: due.len(), luck }, rng);
        due.push(at + reply.after.min(60.0));
        if reply.status != REFUSED.status {
            attempts.push((at, replica));
        }
        reply
    };
    sleep(Duration::try_from_secs_f64(reply.after).unwrap_or(Duration::MAX)).await;
    let mut response = Response::new(String::new());
    *response.status_mut() = reply.status;
    Ok(response)
}

impl<S: FnMut(Visit, &mut Rng) -> Reply + Clone + Send + 'static> Cluster<S> {
    /// Reads on one route from one client, with a deadline of 10 s.
    pub fn new(replicas: usize, arrivals: Arrivals, servers: S) -> Self {
        Self { arrivals, servers, replicas, clients: 1, routes: 1, writes: false, deadline: 10.0 }
    }

    /// Runs through a default `Dependency` over a default set.
    pub fn protected(&self, seed: u64) -> Run {
        self.run(seed, true)
    }

    /// Runs with no library: each call is one attempt at the next replica, under the deadline.
    pub fn round_robin(&self, seed: u64) -> Run {
        self.run(seed, false)
    }

    fn run(&self, seed: u64, is_protected: bool) -> Run {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().expect("a runtime").block_on(async {
            let (mut rng, start) = (Rng::seed_from_u64(seed), Instant::now());
            let deadline = Duration::from_secs_f64(self.deadline);
            let backends = Arc::new(Mutex::new(Backends {
                servers: self.servers.clone(),
                rng: Rng::seed_from_u64(rng.random()),
                start,
                answers_due: vec![Vec::new(); self.replicas],
                attempts: Vec::new(),
            }));
            let client = |seed| {
                let backends = backends.clone();
                let tier = Tier::fixed(0..self.replicas, move |&replica| {
                    let backends = backends.clone();
                    Ok(service_fn(move |request| answer(backends.clone(), replica, request)))
                });
                let replicas = Replicas::builder("server", tier).seed(seed).build().unwrap();
                let rules = Http::new()
                    .outcome_with(|status, _| (status == REFUSED.status).then(Outcome::never_sent));
                let dependency = default_dependency(seed).deadline(deadline).build().unwrap();
                dependency.http_with(rules).layer(replicas)
            };
            let clients: Vec<_> = (0..self.clients).map(|_| client(rng.random())).collect();

            let mut tasks = Vec::new();
            for (number, at) in self.arrivals.times(&mut rng).into_iter().enumerate() {
                sleep_until(start + Duration::from_secs_f64(at)).await;
                let route = rng.random_range(0..self.routes);
                let details: Details = (route, Arc::new(Mutex::new(Some(rng.random()))));
                let request = Request::builder()
                    .method(if self.writes { Method::POST } else { Method::GET })
                    .uri(PATHS[route])
                    .extension(details);
                let request = request.body(String::new()).unwrap();
                let (client, backends) =
                    (clients[number % clients.len()].clone(), backends.clone());
                let next = number % self.replicas;
                tasks.push(tokio::spawn(async move {
                    let started = start.elapsed().as_secs_f64();
                    let status = if is_protected {
                        client.send(request).await.ok().map(|response| response.status())
                    } else {
                        let answer = timeout(deadline, answer(backends, next, request)).await;
                        answer.ok().map(|Ok(response)| response.status())
                    };
                    let succeeded = status == Some(StatusCode::OK);
                    Call {
                        started,
                        ended: start.elapsed().as_secs_f64(),
                        succeeded,
                        route,
                        in_loop: false,
                    }
                }));
            }
            let mut calls = Vec::with_capacity(tasks.len());
            for task in tasks {
                calls.push(task.await.expect("a call panicked"));
            }
            let (attempts, replicas) = backends.lock().unwrap().attempts.iter().copied().unzip();
            Run { record: Record { calls, attempts }, replicas }
        })
    }
}
