//! A modelled server and an open-loop load, on the paused clock.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak_core::context::Hop;
use stormbreak_shed::ShedLayer;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};

pub type Random = Xoshiro256PlusPlus;

pub fn exponential(random: &mut Random, mean: f64) -> f64 {
    -mean * (1.0 - random.random::<f64>()).ln()
}

/// One user's request. Times are in seconds.
#[derive(Clone, Debug)]
pub struct Job {
    pub path: String,
    pub work: f64,
    /// Whether it needs one of the server's workers. If not, any number can run at once.
    pub needs_worker: bool,
    pub headers: Vec<(&'static str, String)>,
    /// How many calls to the server it makes, at the same time. All of them must succeed.
    pub calls: usize,
}

impl Job {
    pub fn queued(work: f64) -> Self {
        Self { path: "/work".into(), work, needs_worker: true, headers: Vec::new(), calls: 1 }
    }

    pub fn unqueued(work: f64) -> Self {
        Self { needs_worker: false, ..Self::queued(work) }
    }

    pub fn at(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub workers: usize,
    /// Each request beyond `workers` that is inside the server slows all work by this share.
    pub contention: f64,
    /// The workers share their time among all requests, and do not take them in turn.
    pub time_sharing: bool,
    pub deadline: f64,
    /// Whether the layer is told the deadline. If not, callers just hang up.
    pub sends_deadline: bool,
    pub seconds: f64,
    pub seed: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            workers: 10,
            contention: 0.0,
            time_sharing: false,
            deadline: 2.0,
            sends_deadline: true,
            seconds: 20.0,
            seed: 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub job: Job,
    pub sent: f64,
    pub latency: f64,
    pub succeeded: bool,
}

/// Workers behind one unbounded queue. They serve a request even if its caller has left.
struct Server {
    setup: Setup,
    workers: Semaphore,
    inside: AtomicUsize,
    sharing: Mutex<Sharing>,
}

/// With time sharing, every request inside gets the same work done in each millisecond.
#[derive(Default)]
struct Sharing {
    done: f64,
    /// The requests inside, and the value of `done` at which each finishes. The soonest is last.
    finishing: Vec<(f64, oneshot::Sender<()>)>,
}

impl Server {
    fn slowdown(&self, inside: usize) -> f64 {
        1.0 + self.setup.contention * inside.saturating_sub(self.setup.workers) as f64
    }

    async fn share_time(self: Arc<Self>) {
        loop {
            sleep(Duration::from_millis(1)).await;
            let sharing = &mut *self.sharing.lock().unwrap();
            let inside = sharing.finishing.len();
            let share = (self.setup.workers as f64 / inside as f64).min(1.0);
            sharing.done += 0.001 * share / self.slowdown(inside);
            while let Some((_, done)) = sharing.finishing.pop_if(|(at, _)| *at <= sharing.done) {
                let _ = done.send(());
            }
        }
    }

    async fn serve(self: Arc<Self>, job: Job) {
        if !job.needs_worker {
            return sleep(Duration::from_secs_f64(job.work)).await;
        }
        if self.setup.time_sharing {
            let (done, finished) = oneshot::channel();
            {
                let sharing = &mut *self.sharing.lock().unwrap();
                let at = sharing.done + job.work;
                let position = sharing.finishing.partition_point(|(other, _)| *other > at);
                sharing.finishing.insert(position, (at, done));
            }
            return finished.await.unwrap();
        }
        let work = tokio::spawn(async move {
            self.inside.fetch_add(1, Ordering::Relaxed);
            let _worker = self.workers.acquire().await;
            let seconds = job.work * self.slowdown(self.inside.load(Ordering::Relaxed));
            // Timers round up to a millisecond, so round here to keep the mean right.
            sleep(Duration::from_millis((seconds * 1e3).round() as u64)).await;
            self.inside.fetch_sub(1, Ordering::Relaxed);
        });
        work.await.unwrap();
    }

    async fn call(self: Arc<Self>, layer: Option<ShedLayer>, job: Job) -> bool {
        let deadline = Duration::from_secs_f64(self.setup.deadline);
        let hop = Hop::new(self.setup.sends_deadline.then_some(deadline), 0);
        let request = (job.headers.iter())
            .fold(Request::get(&job.path), |request, (name, value)| request.header(*name, value));
        let handler = service_fn(move |_: Request<()>| {
            let work = self.clone().serve(job.clone());
            async {
                work.await;
                Ok::<_, Infallible>(Response::new(()))
            }
        });
        let request = request.body(()).unwrap();
        let response = timeout(deadline, async {
            match layer {
                Some(layer) => hop.scope(layer.layer(handler).oneshot(request)).await,
                None => handler.oneshot(request).await,
            }
        });
        response.await.is_ok_and(|response| response.unwrap().status() == 200)
    }
}

/// Sends jobs at random times, `rate(time)` a second, with or without the layer in front.
pub fn run(
    setup: Setup,
    shed: bool,
    rate: impl Fn(f64) -> f64,
    job: impl Fn(f64, &mut Random) -> Job,
) -> Answers {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let layer =
            shed.then(|| ShedLayer::builder().trust_callers().seed(!setup.seed).build().unwrap());
        let workers = Semaphore::new(setup.workers);
        let server = Arc::new(Server {
            setup,
            workers,
            inside: AtomicUsize::new(0),
            sharing: Mutex::default(),
        });
        if setup.time_sharing {
            tokio::spawn(server.clone().share_time());
        }
        let (start, mut random) = (Instant::now(), Random::seed_from_u64(setup.seed));
        let (mut sent, mut users) = (0.0, Vec::new());
        while sent < setup.seconds {
            sleep_until(start + Duration::from_secs_f64(sent)).await;
            let (job, began) = (job(sent, &mut random), Instant::now());
            let calls: Vec<_> = (0..job.calls)
                .map(|_| tokio::spawn(server.clone().call(layer.clone(), job.clone())))
                .collect();
            users.push(tokio::spawn(async move {
                let mut succeeded = true;
                for call in calls {
                    succeeded &= call.await.unwrap();
                }
                Answer { job, sent, latency: began.elapsed().as_secs_f64(), succeeded }
            }));
            sent += exponential(&mut random, 1.0 / rate(sent));
        }
        let mut answers = Vec::new();
        for user in users {
            answers.push(user.await.unwrap());
        }
        if let Some(snapshot) = layer.map(|layer| layer.snapshot()) {
            assert_eq!((snapshot.in_flight(), snapshot.queued()), (0, 0));
        }
        Answers(answers)
    })
}

#[derive(Debug)]
pub struct Answers(Vec<Answer>);

impl Answers {
    pub fn only(&self, keep: impl Fn(&Answer) -> bool) -> Self {
        Self(self.0.iter().filter(|answer| keep(answer)).cloned().collect())
    }

    pub fn between(&self, from: f64, to: f64) -> Self {
        self.only(|answer| (from..to).contains(&answer.sent))
    }

    pub fn count(&self) -> f64 {
        self.0.len() as f64
    }

    pub fn successes(&self) -> f64 {
        self.0.iter().filter(|answer| answer.succeeded).count() as f64
    }

    pub fn success_rate(&self) -> f64 {
        self.successes() / self.count()
    }

    /// The share of the workers' time that went to requests sent in this period that succeeded.
    pub fn goodput(&self, workers: usize, from: f64, to: f64) -> f64 {
        let useful = self.between(from, to).only(|one| one.succeeded && one.job.needs_worker);
        useful.0.iter().map(|one| one.job.work).sum::<f64>() / (workers as f64 * (to - from))
    }

    pub fn p99(&self) -> f64 {
        let mut latencies: Vec<_> = self.0.iter().map(|answer| answer.latency).collect();
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    }
}
