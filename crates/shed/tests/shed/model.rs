//! A modelled server and its callers, on the paused clock.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http::{Request, Response};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stormbreak_core::context::Hop;
use stormbreak_shed::ShedLayer;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};

pub type Random = Xoshiro256PlusPlus;

const MAX_DEADLINE: f64 = 120.0;

/// Each seed, with and without a deadline header. `SHED_SEEDS` sets their number.
pub fn variants() -> impl Iterator<Item = (u64, bool)> {
    let seeds = std::env::var("SHED_SEEDS").map_or(5, |seeds| seeds.parse().unwrap());
    (0..seeds).flat_map(|seed| [(seed, true), (seed, false)])
}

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
    /// Which of the server's two pools of workers it uses.
    pub pool: usize,
    /// How long it then waits for a dependency, with no worker.
    pub then_waits: f64,
    pub status: u16,
    /// When its caller hangs up, if that is before the deadline.
    pub hangs_up: f64,
    /// The index of its caller.
    pub caller: usize,
    pub headers: Vec<(&'static str, String)>,
    /// How many calls to the server it makes, at the same time. All of them must succeed.
    pub calls: usize,
}

impl Job {
    pub fn queued(work: f64) -> Self {
        let (path, headers) = ("/work".into(), Vec::new());
        Self {
            path,
            work,
            needs_worker: true,
            pool: 0,
            then_waits: 0.0,
            status: 200,
            hangs_up: f64::MAX,
            caller: 0,
            headers,
            calls: 1,
        }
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
    /// A request whose caller has left is dropped. Otherwise the workers serve it anyway.
    pub cancels: bool,
    pub deadline: f64,
    /// Whether the layer is told the deadline. If not, callers just hang up, and the server allows
    /// each request [`MAX_DEADLINE`].
    pub sends_deadline: bool,
    /// Whether the layer tells callers apart.
    pub is_fair: bool,
    pub max_queue: usize,
    pub seconds: f64,
    pub seed: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            workers: 10,
            contention: 0.0,
            time_sharing: false,
            cancels: false,
            is_fair: false,
            max_queue: 10_000,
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

/// Pools of workers, each behind one unbounded queue.
struct Server {
    setup: Setup,
    layer: Option<ShedLayer>,
    pools: [Semaphore; 2],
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

    /// Returns the seconds of work that were rounded off.
    async fn serve(self: Arc<Self>, job: Job) -> f64 {
        if !job.needs_worker {
            sleep(Duration::from_secs_f64(job.work)).await;
            return 0.0;
        }
        if self.setup.time_sharing {
            let (done, finished) = oneshot::channel();
            {
                let sharing = &mut *self.sharing.lock().unwrap();
                let at = sharing.done + job.work;
                let position = sharing.finishing.partition_point(|(other, _)| *other > at);
                sharing.finishing.insert(position, (at, done));
            }
            finished.await.unwrap();
            return 0.0;
        }
        let cancels = self.setup.cancels;
        let work = async move {
            let _inside = Inside::new(&self.inside);
            let _worker = self.pools[job.pool].acquire().await;
            let seconds = job.work * self.slowdown(self.inside.load(Ordering::Relaxed));
            // Timers round up to a millisecond, so round here to keep the mean right.
            let rounded = Duration::from_millis((seconds * 1e3).round() as u64);
            sleep(rounded).await;
            seconds - rounded.as_secs_f64()
        };
        if cancels { work.await } else { tokio::spawn(work).await.unwrap() }
    }

    async fn call(self: Arc<Self>, job: Job) -> bool {
        let Setup { deadline, sends_deadline, .. } = self.setup;
        let told = if sends_deadline { deadline } else { MAX_DEADLINE };
        let hop = Hop::new(Some(Duration::from_secs_f64(told)), 0);
        let patience = Duration::from_secs_f64(deadline.min(job.hangs_up));
        let request = (job.headers.iter())
            .fold(Request::get(&job.path), |request, (name, value)| request.header(*name, value));
        let request = request.extension(job.caller).body(String::new()).unwrap();
        let layer = self.layer.clone();
        let handler = service_fn(move |_: Request<String>| {
            let work = self.clone().serve(job.clone());
            let Job { then_waits, status, .. } = job;
            async move {
                let rounded_off = work.await;
                if then_waits > 0.0 {
                    sleep(Duration::from_secs_f64(then_waits)).await;
                }
                Ok::<_, Infallible>(Response::builder().status(status).body(rounded_off).unwrap())
            }
        });
        let began = Instant::now();
        let response = timeout(patience, async {
            match layer {
                Some(layer) => hop.scope(layer.layer(handler).oneshot(request)).await,
                None => handler.oneshot(request).await,
            }
        });
        let Ok(Ok(response)) = response.await else { return false };
        // An overloaded server starts each job just before its deadline, so rounding must not save one.
        let allowed = (patience.as_secs_f64() * 1e3).ceil() / 1e3 + 1e-9;
        response.status() == 200 && began.elapsed().as_secs_f64() + response.body() <= allowed
    }

    async fn answer(self: Arc<Self>, job: Job, sent: f64) -> Answer {
        let began = Instant::now();
        let others: Vec<_> =
            (1..job.calls).map(|_| tokio::spawn(self.clone().call(job.clone()))).collect();
        let mut succeeded = self.call(job.clone()).await;
        for call in others {
            succeeded &= call.await.unwrap();
        }
        Answer { job, sent, latency: began.elapsed().as_secs_f64(), succeeded }
    }
}

/// Counts a request as inside the server, until it is dropped.
struct Inside<'a>(&'a AtomicUsize);

impl<'a> Inside<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

enum Arrivals<'a> {
    /// At random times, at this rate for each time.
    Random(Box<dyn Fn(f64) -> f64 + 'a>),
    /// Each worker sends its next job when its last has ended, until the jobs or the time are used up.
    Loop { workers: usize, jobs: usize },
}

/// A source of jobs. Its function makes the job for a time.
pub struct Caller<'a>(Arrivals<'a>, MakeJob<'a>);

type MakeJob<'a> = Box<dyn Fn(f64, &mut Random) -> Job + 'a>;

impl<'a> Caller<'a> {
    pub fn random(
        rate: impl Fn(f64) -> f64 + 'a,
        job: impl Fn(f64, &mut Random) -> Job + 'a,
    ) -> Self {
        Self(Arrivals::Random(Box::new(rate)), Box::new(job))
    }

    pub fn looping(
        workers: usize,
        jobs: usize,
        job: impl Fn(f64, &mut Random) -> Job + 'a,
    ) -> Self {
        Self(Arrivals::Loop { workers, jobs }, Box::new(job))
    }

    async fn send(&self, caller: usize, server: &Arc<Server>) -> Vec<Answer> {
        let (start, Setup { seconds, seed, .. }) = (Instant::now(), server.setup);
        let random = RefCell::new(Random::seed_from_u64(seed + ((caller as u64) << 32)));
        let send = |time| {
            let job = Job { caller, ..self.1(time, &mut random.borrow_mut()) };
            tokio::spawn(server.clone().answer(job, time))
        };
        let mut answers = Vec::new();
        match &self.0 {
            Arrivals::Random(rate) => {
                let (mut time, mut sent) = (0.0, Vec::new());
                while let Some(next) = next_arrival(time, seconds, rate, &random) {
                    time = next;
                    sleep_until(start + Duration::from_secs_f64(time)).await;
                    sent.push(send(time));
                }
                for answer in sent {
                    answers.push(answer.await.unwrap());
                }
            }
            &Arrivals::Loop { workers, jobs } => {
                let mut running: FuturesUnordered<_> = (0..workers).map(|_| send(0.0)).collect();
                while let Some(answer) = running.next().await {
                    answers.push(answer.unwrap());
                    let time = start.elapsed().as_secs_f64();
                    if answers.len() + running.len() < jobs && time < seconds {
                        running.push(send(time));
                    }
                }
            }
        }
        answers
    }
}

/// Goes forward in small steps, since the rate may change before the next arrival.
fn next_arrival(
    mut time: f64,
    end: f64,
    rate: impl Fn(f64) -> f64,
    random: &RefCell<Random>,
) -> Option<f64> {
    const STEP: f64 = 0.01;
    let mut left = exponential(&mut random.borrow_mut(), 1.0);
    while time < end && left >= rate(time) * STEP {
        left -= rate(time) * STEP;
        time += STEP;
    }
    Some(time + left / rate(time)).filter(|&time| time < end)
}

/// Sends jobs at random times, `rate(time)` a second, with or without the layer in front.
pub fn run(
    setup: Setup,
    shed: bool,
    rate: impl Fn(f64) -> f64,
    job: impl Fn(f64, &mut Random) -> Job,
) -> Answers {
    run_callers(setup, shed, &[Caller::random(rate, job)])
}

pub fn run_callers(setup: Setup, shed: bool, callers: &[Caller<'_>]) -> Answers {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let mut layer =
            ShedLayer::builder().max_queue(setup.max_queue).trust_callers().seed(!setup.seed);
        if setup.is_fair {
            layer = layer.fair_by(|head| head.extensions.get::<usize>().copied());
        }
        let server = Arc::new(Server {
            setup,
            layer: shed.then(|| layer.build().unwrap()),
            pools: [(); 2].map(|()| Semaphore::new(setup.workers)),
            inside: AtomicUsize::new(0),
            sharing: Mutex::default(),
        });
        if setup.time_sharing {
            tokio::spawn(server.clone().share_time());
        }
        let sending = callers.iter().enumerate().map(|(index, it)| it.send(index, &server));
        let answers = join_all(sending).await.concat();
        if let Some(snapshot) = server.layer.as_ref().map(ShedLayer::snapshot) {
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

    pub fn of(&self, caller: usize) -> Self {
        self.only(|answer| answer.job.caller == caller)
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

    /// The share of the workers' time that went to requests that succeeded in this period.
    pub fn goodput(&self, workers: usize, from: f64, to: f64) -> f64 {
        let useful = self.only(|one| {
            one.succeeded && one.job.needs_worker && (from..to).contains(&(one.sent + one.latency))
        });
        useful.0.iter().map(|one| one.job.work).sum::<f64>() / (workers as f64 * (to - from))
    }

    pub fn p99(&self) -> f64 {
        let mut latencies: Vec<_> = self.0.iter().map(|answer| answer.latency).collect();
        latencies.sort_by(f64::total_cmp);
        latencies[latencies.len() * 99 / 100]
    }
}
