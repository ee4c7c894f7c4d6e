use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use rand::{RngExt, SeedableRng};
use stormbreak::{CircuitBreaker, Dependency, DependencyBuilder, JitterBackoff};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, Service};

use crate::caller::{Caller, Habits, Job};
use crate::{Arrivals, Attempt, Hurry, Loop, Record, Reply, Rng, Server};

type Answer = Box<dyn FnMut(Attempt, &mut Rng) -> Reply + Send>;

/// Calls, the server that they go to, and how long their callers wait.
#[derive(Clone)]
pub struct Workload {
    arrivals: Option<Arrivals>,
    job_loop: Option<Loop>,
    new_server: Arc<dyn Fn() -> Answer + Send + Sync>,
    habits: Habits,
    deadline: Duration,
    clients: u64,
    paused: bool,
}

/// A dependency at its defaults, apart from the seed that makes its random choices repeatable.
pub fn default_dependency(seed: u64) -> DependencyBuilder {
    Dependency::builder("server")
        .backoff(JitterBackoff::builder().seed(seed).build().expect("the defaults are valid"))
        .breaker(CircuitBreaker::builder().seed(seed).build().expect("the defaults are valid"))
        .without_metrics()
}

impl Workload {
    /// GET requests from one client to one route, with a deadline of 10 s.
    pub fn new(arrivals: Arrivals, server: impl Server) -> Self {
        Self::of(Some(arrivals), server)
    }

    /// The same from a loop, in which each of `workers` takes the next of `jobs` when its last one ends.
    pub fn looped(workers: usize, jobs: usize, server: impl Server) -> Self {
        Self::of_loop(Loop::new(workers, jobs), server)
    }

    /// The same from any kind of loop.
    pub fn of_loop(job_loop: Loop, server: impl Server) -> Self {
        Self::of(None, server).beside(job_loop)
    }

    /// Adds a loop that uses the same clients.
    #[must_use]
    pub fn beside(self, job_loop: Loop) -> Self {
        Self { job_loop: Some(job_loop), ..self }
    }

    fn of(arrivals: Option<Arrivals>, server: impl Server) -> Self {
        let server = Mutex::new(server);
        Self {
            arrivals,
            job_loop: None,
            new_server: Arc::new(move || Box::new(server.lock().unwrap().clone())),
            habits: Habits::default(),
            deadline: Duration::from_secs(10),
            clients: 1,
            paused: true,
        }
    }

    /// Picks each call's route, from the time of the call and its [`Attempt::shard`].
    #[must_use]
    pub fn routes(self, route_of: impl Fn(f64, f64) -> usize + Send + Sync + 'static) -> Self {
        Self { habits: Habits { route_of: Arc::new(route_of), ..self.habits }, ..self }
    }

    /// Makes each call's URL, from the number of its route and a name that no other call has.
    #[must_use]
    pub fn urls(self, url_of: fn(usize, &str) -> String) -> Self {
        Self { habits: Habits { url_of: Some(url_of), ..self.habits }, ..self }
    }

    /// Picks the callers that leave early, from the time of the call and its [`Attempt::shard`].
    #[must_use]
    pub fn hurries(self, hurry_of: fn(f64, f64) -> Option<Hurry>) -> Self {
        Self { habits: Habits { hurry_of, ..self.habits }, ..self }
    }

    /// Sets how long a caller waits.
    #[must_use]
    pub fn deadline(self, seconds: f64) -> Self {
        Self { deadline: Duration::from_secs_f64(seconds), ..self }
    }

    /// Spreads the calls, or the workers of a loop, over clients that share no state.
    #[must_use]
    pub fn clients(self, clients: u64) -> Self {
        Self { clients, ..self }
    }

    /// Runs on the real clock, for a client that does not use tokio's.
    #[must_use]
    pub fn real_clock(self) -> Self {
        Self { paused: false, ..self }
    }

    /// Runs with no library: each call is one attempt, under the deadline.
    pub fn bare(&self, seed: u64) -> Record {
        self.through(seed, |backend, _| backend)
    }

    /// Runs through a default `Dependency`.
    pub fn protected(&self, seed: u64) -> Record {
        self.protected_by(seed, |dependency| dependency)
    }

    /// Runs through a `Dependency` whose defaults `configure` has changed.
    pub fn protected_by(
        &self,
        seed: u64,
        configure: impl Fn(DependencyBuilder) -> DependencyBuilder,
    ) -> Record {
        // The dependency enforces the deadline, so the caller needs no timer of its own.
        self.run(seed, None, |backend, client_seed| {
            let dependency = configure(default_dependency(client_seed).deadline(self.deadline));
            dependency.build().expect("the settings are valid").http().layer(backend)
        })
    }

    /// Runs through any client, under the deadline. `client` gets the server and a seed.
    pub fn through<C, B: 'static>(&self, seed: u64, client: impl Fn(Backend, u64) -> C) -> Record
    where
        C: Service<Request<String>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    {
        self.run(seed, Some(self.deadline), client)
    }

    fn run<C, B: 'static>(
        &self,
        seed: u64,
        patience: Option<Duration>,
        client: impl Fn(Backend, u64) -> C,
    ) -> Record
    where
        C: Service<Request<String>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(self.paused).build().expect("a runtime");
        runtime.block_on(async {
            // The calls have a generator to themselves, so they are the same for every client.
            let mut rng = Rng::seed_from_u64(seed);
            let start = Instant::now();
            let state = BackendState { answer: (self.new_server)(), start, attempts: Vec::new() };
            let backend = Backend(Arc::new(Mutex::new(state)));
            let clients: Vec<_> =
                (0..self.clients).map(|_| client(backend.clone(), rng.random())).collect();
            let caller = Arc::new(Caller::new(self.habits.clone(), start, patience));

            let mut tasks = Vec::new();
            if let Some(job_loop) = &self.job_loop {
                tasks = job_loop.spawn(&clients, &caller, &mut rng);
            }
            for at in self.arrivals.iter().flat_map(|it| it.times(&mut rng)).collect::<Vec<_>>() {
                sleep_until(start + Duration::from_secs_f64(at)).await;
                let client = clients[rng.random_range(0..clients.len())].clone();
                tasks.push(tokio::spawn(caller.clone().call(client, rng.random(), false)));
            }
            for task in tasks {
                task.await.expect("a call panicked");
            }
            let attempts = std::mem::take(&mut backend.0.lock().unwrap().attempts);
            Record { calls: caller.take_calls(), attempts }
        })
    }
}

/// A modelled [`Server`] as an HTTP service. It notes when each attempt arrives.
#[derive(Clone)]
pub struct Backend(Arc<Mutex<BackendState>>);

struct BackendState {
    answer: Answer,
    start: Instant,
    attempts: Vec<f64>,
}

impl Service<Request<String>> for Backend {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<String>) -> Self::Future {
        let Job { seed, shard, route } = *request.extensions().get().expect("a job");
        let retry = request.headers().get("x-retry-attempt").map_or(0, |it| it.as_bytes()[0]);
        let mut rng = Rng::seed_from_u64(seed ^ u64::from(retry));
        let mut state = self.0.lock().unwrap();
        let at = state.start.elapsed().as_secs_f64();
        state.attempts.push(at);
        let reply = (state.answer)(Attempt { at, shard, route }, &mut rng);
        let latency = sleep(Duration::try_from_secs_f64(reply.after).unwrap_or(Duration::MAX));
        Box::pin(async move {
            latency.await;
            let mut response = Response::new(String::new());
            *response.status_mut() = reply.status;
            Ok(response)
        })
    }
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Backend").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workload").finish_non_exhaustive()
    }
}
