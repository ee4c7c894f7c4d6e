//! Batches in which every job has to be done, however long that takes.

mod api;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use stormbreak::{CircuitBreaker, Dependency, JitterBackoff, Overrides, Pacing};
use tokio::task::JoinSet;
use tower::{Layer, service_fn};

use crate::Rng;
pub use api::{Api, Counting, Quota, Seen, Tells, Trouble};

/// One job.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// Its place in the batch.
    pub index: usize,
    /// What it takes from a quota of tokens.
    pub tokens: u32,
    /// The process that it runs in.
    pub process: usize,
}

/// A batch, and the server that it is sent to.
#[derive(Clone, Debug)]
pub struct Batch {
    /// How many jobs there are.
    pub jobs: usize,
    /// The workers in each process. Each takes the next job when its last one ends.
    pub workers: usize,
    /// Processes share the jobs and the server, and nothing else.
    pub processes: usize,
    /// The mean time of a success.
    pub latency: f64,
    /// The limit on attempts in flight that the client must keep to.
    pub max_in_flight: Option<usize>,
    /// Each call's deadline, for a client that has one.
    pub deadline: f64,
    /// What goes wrong.
    pub trouble: Trouble,
}

/// How a job ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Which job it was.
    pub job: Job,
    /// When its worker took it.
    pub started: f64,
    /// When it ended.
    pub at: f64,
    /// Whether it succeeded.
    pub is_done: bool,
}

/// What came of a batch.
#[derive(Debug)]
pub struct Results {
    /// Every job.
    pub jobs: Vec<Ended>,
    /// Every request that the server saw, in order.
    pub requests: Vec<Seen>,
}

impl Results {
    /// How many jobs succeeded.
    pub fn done(&self) -> usize {
        self.jobs.iter().filter(|job| job.is_done).count()
    }

    /// When the last success came.
    pub fn time(&self) -> f64 {
        self.jobs.iter().filter(|job| job.is_done).map(|job| job.at).fold(0.0, f64::max)
    }

    /// How many requests were answered with an error.
    pub fn failed_requests(&self) -> usize {
        self.requests.iter().filter(|seen| seen.status != 200).count()
    }

    /// The requests in each second between two times.
    pub fn rate(&self, from: f64, to: f64) -> f64 {
        self.requests.iter().filter(|seen| (from..to).contains(&seen.at)).count() as f64
            / (to - from)
    }
}

impl Batch {
    /// 10,000 jobs of 200 ms each, and 64 workers.
    pub fn new(trouble: Trouble) -> Self {
        let (processes, max_in_flight) = (1, None);
        Self {
            jobs: 10_000,
            workers: 64,
            processes,
            latency: 0.2,
            max_in_flight,
            deadline: 120.0,
            trouble,
        }
    }

    /// Runs the batch. `client` is called once for each process, and gives what does a job.
    ///
    /// # Panics
    /// If there can be no runtime, or a job panics.
    pub fn run<Do, F>(&self, seed: u64, client: impl Fn(Api, u64) -> Do) -> Results
    where
        Do: Fn(Job) -> F + Send + Sync + 'static,
        F: Future<Output = bool> + Send,
    {
        let mut rng = Rng::seed_from_u64(seed);
        // Most calls are small, and a few are very large.
        let draw_tokens = |_| (100.0 * 200f64.powf(rng.random::<f64>())) as u32;
        let tokens: Arc<[u32]> = (0..self.jobs).map(draw_tokens).collect();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let (api, next) = (Api::new(self, rng), Arc::new(AtomicUsize::new(0)));
            let mut workers = JoinSet::new();
            for process in 0..self.processes {
                let work = Arc::new(client(api.clone(), seed * 100 + process as u64));
                for _ in 0..self.workers {
                    let (api, next, work, tokens) =
                        (api.clone(), next.clone(), work.clone(), tokens.clone());
                    workers.spawn(async move {
                        let mut ended = Vec::new();
                        loop {
                            let index = next.fetch_add(1, Ordering::Relaxed);
                            let Some(&tokens) = tokens.get(index) else { return ended };
                            let (job, started) = (Job { index, tokens, process }, api.now());
                            let is_done = work(job).await;
                            ended.push(Ended { job, started, at: api.now(), is_done });
                        }
                    });
                }
            }
            Results { jobs: workers.join_all().await.concat(), requests: api.seen() }
        })
    }

    /// Runs the batch through a patient `Dependency`, which is told any quota that is published.
    ///
    /// # Panics
    /// If a setting of the batch is out of range.
    pub fn run_patiently(&self, seed: u64) -> Results {
        self.run(seed, |api, seed| {
            let mut pacing = Pacing::builder().seed(seed);
            if let Trouble::Published { requests, tokens } = self.trouble {
                let minute = Duration::from_secs(60);
                pacing = pacing.requests(requests, minute).cost(tokens, minute);
            }
            let dependency = Dependency::builder("api")
                .patient()
                .deadline(Duration::from_secs_f64(self.deadline))
                .pacing(pacing.build().unwrap())
                .backoff(JitterBackoff::builder().seed(seed).build().unwrap())
                .breaker(CircuitBreaker::builder().seed(seed).build().unwrap());
            let dependency =
                self.max_in_flight.into_iter().fold(dependency, |it, max| it.max_in_flight(max));
            let client = dependency.build().unwrap().http().layer(service_fn(
                move |request: http::Request<String>| {
                    let answer = api.answer(*request.extensions().get().unwrap());
                    async { Ok::<_, std::convert::Infallible>(answer.await) }
                },
            ));
            move |job: Job| {
                let mut request = http::Request::new(String::new());
                request.extensions_mut().insert(job);
                let call = client.send_with(request, Overrides::new().cost(job.tokens));
                async { call.await.is_ok_and(|response| response.status() == 200) }
            }
        })
    }
}

/// The batches of the benchmark, by name.
pub fn catalog() -> Vec<(&'static str, Batch)> {
    let quota = |tells| Quota::new(100.0, tells);
    let changing = Quota { changes: vec![(40.0, 50.0), (80.0, 100.0)], ..quota(Tells::Nothing) };
    let outage = |from, length| Batch::new(Trouble::Outage { from, to: from + length });
    let at_once = Batch {
        workers: 10_000,
        latency: 0.02,
        max_in_flight: Some(8),
        ..Batch::new(Trouble::None)
    };
    let published = Trouble::Published { requests: 3000, tokens: 2_000_000 };
    vec![
        ("outage of 2 s", outage(10.0, 2.0)),
        ("outage of 60 s", outage(10.0, 60.0)),
        (
            "database starts after 30 s",
            Batch { jobs: 1, workers: 1, latency: 0.01, ..outage(0.0, 30.0) },
        ),
        ("all at once, 8 in flight", at_once),
        ("quota with Retry-After", Batch::new(Trouble::Quota(quota(Tells::RetryAfter)))),
        ("changing quota, bare 429", Batch::new(Trouble::Quota(changing))),
        ("known quota of tokens", Batch::new(published)),
        (
            "four processes, one quota",
            Batch { processes: 4, ..Batch::new(Trouble::Quota(quota(Tells::Nothing))) },
        ),
        ("1 job in 100 always fails", Batch::new(Trouble::Poison { one_in: 100, status: 503 })),
    ]
}
