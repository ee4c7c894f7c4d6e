//! The server that a batch is sent to.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Response;
use rand::RngExt;
use tokio::time::{Instant, sleep};

use super::{Batch, Job};
use crate::Rng;

/// What goes wrong with a server.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// Nothing does.
    None,
    /// It answers 503 between two times.
    Outage {
        /// When that starts.
        from: f64,
        /// When it ends.
        to: f64,
    },
    /// It is in an outage, in the middle of which one request succeeds.
    Flicker {
        /// When the outage starts.
        from: f64,
        /// When it ends.
        to: f64,
    },
    /// It always fails some jobs.
    Poison {
        /// How rare those are.
        one_in: usize,
        /// What it answers to them.
        status: u16,
    },
    /// It answers 429 to a share of requests, at any rate.
    RandomThrottling {
        /// That share.
        share: f64,
    },
    /// It has a quota that the client is not told in advance.
    Quota(Quota),
    /// It has quotas for each minute that the client knows. They are token buckets that hold ten
    /// seconds' worth.
    Published {
        /// The quota of requests.
        requests: u64,
        /// The quota of tokens.
        tokens: u64,
    },
}

/// A limit on the rate of requests. Those that it refuses do not count.
#[derive(Clone, Debug)]
pub struct Quota {
    /// Requests in each second.
    pub rate: f64,
    /// Times at which the rate changes, and its new values.
    pub changes: Vec<(f64, f64)>,
    /// How requests are counted.
    pub counting: Counting,
    /// What the responses say about it.
    pub tells: Tells,
}

/// How a quota is counted.
#[derive(Clone, Copy, Debug)]
pub enum Counting {
    /// In a token bucket that holds this many seconds' worth.
    Bucket(f64),
    /// In fixed windows of this many seconds.
    Window(f64),
}

/// What responses say about a quota. Times are rounded up to whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tells {
    /// Only the status of 429.
    Nothing,
    /// A 429 has `retry-after`.
    RetryAfter,
    /// Every response says what is left, and when it is whole again.
    Remaining,
}

impl Quota {
    /// A steady quota, in a bucket that holds one second's worth.
    pub fn new(rate: f64, tells: Tells) -> Self {
        Self { rate, changes: Vec::new(), counting: Counting::Bucket(1.0), tells }
    }

    /// The rate at a time.
    pub fn rate_at(&self, time: f64) -> f64 {
        self.changes.iter().rfind(|(at, _)| *at <= time).map_or(self.rate, |(_, rate)| *rate)
    }
}

/// A request that the server saw.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    /// What it was for.
    pub job: Job,
    /// When it arrived.
    pub at: f64,
    /// When it was answered.
    pub until: f64,
    /// Its answer.
    pub status: u16,
}

/// How much of a quota is in use.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    used: f64,
    at: f64,
}

impl Usage {
    /// What is left at `now`, and the time until `amount` would fit and until all is free.
    fn check(&mut self, rate: f64, counting: Counting, amount: f64, now: f64) -> (f64, f64, f64) {
        let before = std::mem::replace(&mut self.at, now);
        match counting {
            Counting::Bucket(seconds) => {
                self.used = (self.used - (now - before) * rate).max(0.0);
                let left = rate * seconds - self.used;
                (left, (amount - left) / rate, (self.used + amount) / rate)
            }
            Counting::Window(seconds) => {
                if (now / seconds).floor() > (before / seconds).floor() {
                    self.used = 0.0;
                }
                let ends_in = seconds - now % seconds;
                (rate * seconds - self.used, ends_in, ends_in)
            }
        }
    }
}

/// The server. Clones share it.
#[derive(Clone, Debug)]
pub struct Api {
    started: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    batch: Batch,
    rng: Rng,
    requests: Usage,
    tokens: Usage,
    seen: Vec<Seen>,
}

impl Api {
    pub(super) fn new(batch: &Batch, rng: Rng) -> Self {
        let (requests, tokens) = Default::default();
        let state = State { batch: batch.clone(), rng, requests, tokens, seen: Vec::new() };
        Self { started: Instant::now(), state: Arc::new(Mutex::new(state)) }
    }

    pub(super) fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub(super) fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    /// Takes in a request for `job`. A failure takes 2 to 6 ms.
    ///
    /// # Panics
    /// If another request has panicked.
    pub fn answer(&self, job: Job) -> impl Future<Output = Response<String>> + use<> {
        let (mut state, at) = (self.state.lock().unwrap(), self.now());
        let response = state.respond(job, at);
        let status = response.status().as_u16();
        let mean = if status == 200 { state.batch.latency } else { 0.004 };
        let latency = mean * state.rng.random_range(0.5..1.5);
        state.seen.push(Seen { job, at, until: at + latency, status });
        let wait = sleep(Duration::from_secs_f64(latency));
        async {
            wait.await;
            response
        }
    }
}

impl State {
    fn respond(&mut self, job: Job, now: f64) -> Response<String> {
        let whole_seconds = |time: f64| time.ceil().max(1.0) as u64;
        let response = Response::builder();
        let response = match self.batch.trouble {
            Trouble::Outage { from, to } if (from..to).contains(&now) => response.status(503),
            Trouble::Flicker { from, to } if (from..to).contains(&now) => {
                let is_late = |at| at >= from.midpoint(to);
                let is_lucky = is_late(now) && self.seen.last().is_some_and(|it| !is_late(it.at));
                response.status(if is_lucky { 200 } else { 503 })
            }
            Trouble::Poison { one_in, status } if job.index % one_in == one_in / 2 => {
                response.status(status)
            }
            Trouble::RandomThrottling { share } if self.rng.random_bool(share) => {
                response.status(429)
            }
            Trouble::Quota(ref quota) => {
                let (left, fits_in, renews_in) =
                    self.requests.check(quota.rate_at(now), quota.counting, 1.0, now);
                let fits = left >= 1.0;
                self.requests.used += f64::from(fits);
                let response = response.status(if fits { 200 } else { 429 });
                match quota.tells {
                    Tells::RetryAfter if !fits => {
                        response.header("retry-after", whole_seconds(fits_in))
                    }
                    Tells::Remaining => response
                        .header("x-ratelimit-remaining", (left - 1.0) as u64)
                        .header("x-ratelimit-reset", whole_seconds(renews_in)),
                    _ => response,
                }
            }
            Trouble::Published { requests, tokens } => {
                let (bucket, cost) = (Counting::Bucket(10.0), f64::from(job.tokens));
                let requests = self.requests.check(requests as f64 / 60.0, bucket, 1.0, now);
                let tokens = self.tokens.check(tokens as f64 / 60.0, bucket, cost, now);
                if requests.0 >= 1.0 && tokens.0 >= cost {
                    self.requests.used += 1.0;
                    self.tokens.used += cost;
                    response
                } else {
                    response
                        .status(429)
                        .header("retry-after", whole_seconds(requests.1.max(tokens.1)))
                }
            }
            _ => response,
        };
        response.body(String::new()).unwrap()
    }
}
