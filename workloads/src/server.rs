//! Models of a dependency.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use http::StatusCode;
use rand::{RngExt, SeedableRng};

use crate::{Rng, exponential};

/// How long a failure takes in the models here: much less than a success, as in real servers.
pub const FAILURE_LATENCY: f64 = 0.001;

/// One attempt, as it reaches the server.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// When it arrived.
    pub at: f64,
    /// A number from 0 to 1 that is drawn once for each call, and so is the same on its retries. A
    /// model uses it to send a share of the calls to one shard, which the client cannot see.
    pub shard: f64,
    /// The number of the call's route, which the client sees in the path.
    pub route: usize,
}

/// The server's answer to one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    /// The response's status.
    pub status: StatusCode,
    /// How long the response takes. Infinity means that it never comes.
    pub after: f64,
}

impl Reply {
    /// No answer, ever.
    pub const HANG: Self = Self::ok(f64::INFINITY);
    /// A quick 503.
    pub const UNAVAILABLE: Self = Self::unavailable(FAILURE_LATENCY);

    /// A 503 that takes `after` seconds.
    pub const fn unavailable(after: f64) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, after }
    }

    /// A 200 that takes `after` seconds.
    pub const fn ok(after: f64) -> Self {
        Self { status: StatusCode::OK, after }
    }
}

/// Decides each attempt's answer at the moment when the attempt arrives. Any closure of this shape
/// is a server. Each run starts with a fresh clone. The generator is seeded for each attempt, so
/// that a call's first attempt draws the same numbers with any client.
pub trait Server: FnMut(Attempt, &mut Rng) -> Reply + Clone + Send + 'static {}

impl<F: FnMut(Attempt, &mut Rng) -> Reply + Clone + Send + 'static> Server for F {}

/// Fails `share` of the attempts at random, and answers the others after `latency`.
pub fn flaky(share: f64, latency: f64) -> impl Server {
    move |_: Attempt, rng: &mut Rng| {
        if rng.random_bool(share) { Reply::UNAVAILABLE } else { Reply::ok(latency) }
    }
}

/// Answers every attempt after `latency`.
pub fn healthy(latency: f64) -> impl Server {
    flaky(0.0, latency)
}

/// Fails every attempt that arrives during `outage`, and leaves the others to `server`.
pub fn with_outage(outage: Range<f64>, mut server: impl Server) -> impl Server {
    move |attempt: Attempt, rng: &mut Rng| {
        if outage.contains(&attempt.at) { Reply::UNAVAILABLE } else { server(attempt, rng) }
    }
}

/// Is down during each of `restarts`, which also end the attempts in flight.
pub fn with_restarts(restarts: Vec<Range<f64>>, mut server: impl Server) -> impl Server {
    move |attempt: Attempt, rng: &mut Rng| {
        let next = restarts.iter().find(|restart| attempt.at < restart.end);
        let until_restart = next.map_or(f64::INFINITY, |restart| restart.start - attempt.at);
        if until_restart <= 0.0 {
            return Reply::UNAVAILABLE;
        }
        let reply = server(attempt, rng);
        if reply.after > until_restart { Reply::unavailable(until_restart) } else { reply }
    }
}

/// Runs `server` at `speed` times its usual speed during each of `spans`. Zero is a stall.
pub fn slowed(speed: f64, spans: Vec<Range<f64>>, mut server: impl Server) -> impl Server {
    move |attempt: Attempt, rng: &mut Rng| {
        // The inner server has a clock of its own, which falls behind.
        let lost_in = |span: &Range<f64>| (attempt.at.min(span.end) - span.start).max(0.0);
        let at = attempt.at - (1.0 - speed) * spans.iter().map(lost_in).sum::<f64>();
        let reply = server(Attempt { at, ..attempt }, rng);
        let (mut now, mut work) = (attempt.at, reply.after);
        for span in spans.iter().filter(|span| span.end > attempt.at) {
            let before = (span.start - now).max(0.0);
            if work <= before {
                break;
            }
            (now, work) = (now + before, work - before);
            let during = (span.end - now).min(work / speed);
            (now, work) = (now + during, work - during * speed);
        }
        Reply { after: now + work.max(0.0) - attempt.at, ..reply }
    }
}

/// Answers 504 when `server` has taken `timeout`. The server still does the work.
pub fn behind_proxy(timeout: f64, mut server: impl Server) -> impl Server {
    move |attempt: Attempt, rng: &mut Rng| match server(attempt, rng) {
        reply if reply.after <= timeout => reply,
        _ => Reply { status: StatusCode::GATEWAY_TIMEOUT, after: timeout },
    }
}

/// `count` [`Workers`] whose service times are exponential, with the given mean.
pub fn queue(count: usize, mean_work: f64) -> impl Server {
    let mut workers = Workers::new(count);
    move |attempt: Attempt, rng: &mut Rng| workers.serve(attempt.at, exponential(rng, mean_work))
}

/// Shares `server` with someone else's loop of `workers`, who never give up on a request.
pub fn shared_with_loop(workers: usize, mut server: impl Server) -> impl Server {
    // The bits of a time that is not negative sort as the time does.
    let mut next_requests = BinaryHeap::from(vec![Reverse(0f64.to_bits()); workers]);
    let mut their_rng = None;
    move |attempt: Attempt, rng: &mut Rng| {
        let their_rng =
            their_rng.get_or_insert_with(|| Rng::seed_from_u64(attempt.shard.to_bits()));
        while let Some(mut next) = next_requests.peek_mut()
            && f64::from_bits(next.0) <= attempt.at
        {
            let at = f64::from_bits(next.0);
            let reply = server(Attempt { at, ..attempt }, their_rng);
            next.0 = (at + reply.after.max(FAILURE_LATENCY)).to_bits();
        }
        server(attempt, rng)
    }
}

/// Workers behind one first-in, first-out queue. They serve a request even if its caller has left.
#[derive(Clone, Debug)]
pub struct Workers {
    /// When each worker finishes the requests that it has been given.
    free_at: Vec<f64>,
}

impl Workers {
    /// `count` idle workers.
    pub fn new(count: usize) -> Self {
        Self { free_at: vec![0.0; count] }
    }

    /// How long a request that arrives `at` would wait for a worker.
    pub fn wait(&self, at: f64) -> f64 {
        (self.free_at.iter().copied().fold(f64::INFINITY, f64::min) - at).max(0.0)
    }

    /// Queues a request that arrives `at` and needs `work` seconds of a worker's time.
    pub fn serve(&mut self, at: f64, work: f64) -> Reply {
        let first_free = self.free_at.iter_mut().min_by(|a, b| a.total_cmp(b));
        let free_at = first_free.expect("a server needs at least one worker");
        *free_at = free_at.max(at) + work;
        Reply::ok(*free_at - at)
    }
}
