//! The "none" and "fixed" policies: a retry loop that neither reads nor sends any signal.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use rand::RngExt;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Random,
    chain::{HopCounters, Links, count},
    message::{Cause, Reply, Request},
    record::Call,
};
use crate::scenario::{Hop, TextDuration};

pub struct Naive {
    settings: Hop,
    random: Mutex<Random>,
    next: Links,
    counters: Arc<HopCounters>,
}

impl Naive {
    pub fn new(settings: &Hop, next: Links, counters: Arc<HopCounters>, random: Random) -> Self {
        Self { settings: settings.clone(), random: Mutex::new(random), next, counters }
    }

    pub async fn handle(self: Arc<Self>, call: Arc<Call>) -> Reply {
        let deadline = self.settings.deadline.map(|TextDuration(limit)| Instant::now() + limit);
        let time_left = || deadline.map(|at| at.duration_since(Instant::now()));
        let mut retries = 0;
        loop {
            count(&self.counters.attempts, &call);
            let attempt = self.next.in_turn().send(Request::without_signals(call.clone()));
            let attempt_timeout = self.settings.attempt_timeout.map(|time| time.0);
            let reply = match attempt_timeout.into_iter().chain(time_left()).min() {
                Some(limit) => timeout(limit, attempt).await.unwrap_or(Err(Cause::TimedOut.into())),
                None => attempt.await,
            };
            let Err(failure) = reply else { return Ok(()) };
            if retries + 1 >= self.settings.attempts() {
                return Err(failure.cause.relayed().into());
            }
            let wait = self.wait(retries);
            if let Some(left) = time_left().filter(|&left| left <= wait) {
                sleep(left).await;
                return Err(Cause::TimedOut.into());
            }
            sleep(wait).await;
            retries += 1;
        }
    }

    fn wait(&self, retry: u32) -> Duration {
        let delay = self.settings.delay_before(retry);
        if self.settings.jitter != Some(true) {
            return delay;
        }
        delay.mul_f64(self.random.lock().unwrap_or_else(PoisonError::into_inner).random())
    }
}
