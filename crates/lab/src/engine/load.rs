//! The calls from outside. They arrive on schedule, or come from the workers of a loop.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rand::{RngExt, distr::weighted::WeightedIndex};
use rand_distr::Exp1;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    Random,
    chain::Link,
    message::Request,
    record::{Call, Recorder},
};
use crate::{
    scaled_clock::ScaledClock,
    scenario::{Arrivals, Load, Route, Scenario},
};

pub struct Generator {
    load: Load,
    rps: f64,
    clock: ScaledClock,
    /// `None` if the scenario has no routes.
    routes: Option<WeightedIndex<f64>>,
    arrival_random: Random,
    call_random: Random,
}

impl Generator {
    pub fn new(scenario: &Scenario, arrival_random: Random, call_random: Random) -> Result<Self> {
        let weights = scenario.routes.iter().map(Route::weight);
        Ok(Self {
            load: scenario.load.clone(),
            rps: scenario.rps(),
            clock: scenario.load_clock(),
            routes: (weights.len() > 0).then(|| WeightedIndex::new(weights)).transpose()?,
            arrival_random,
            call_random,
        })
    }

    /// Calls continue after the load's end, but are not measured. If they stopped, the last
    /// measured calls would find an idle system, and a lasting outage could look like a recovery.
    pub async fn run(self, edge: Link, recorder: Arc<Recorder>) {
        match self.load.workers.zip(self.load.jobs) {
            Some((workers, jobs)) => self.run_loop(workers, jobs, edge, recorder).await,
            None => self.run_on_schedule(edge, recorder).await,
        }
    }

    async fn run_loop(mut self, workers: u32, jobs: u32, edge: Link, recorder: Arc<Recorder>) {
        let mut busy = JoinSet::new();
        for _ in 0..jobs {
            if busy.len() == workers as usize {
                busy.join_next().await;
            }
            busy.spawn(self.call(edge.clone(), &recorder));
        }
        busy.detach_all();
    }

    async fn run_on_schedule(mut self, edge: Link, recorder: Arc<Recorder>) {
        let start = Instant::now();
        let mut batches = 0.0;
        loop {
            let seconds = self.clock.time_at(batches * f64::from(self.load.batch()) / self.rps);
            // The small addition keeps a rounding error from making a call a millisecond early.
            let due = Duration::from_millis((seconds * 1e3 + 1e-6) as u64);
            if due >= self.load.duration.0 * 2 {
                return;
            }
            if due > start.elapsed() {
                sleep_until(start + due).await;
            }
            for _ in 0..self.load.batch() {
                tokio::spawn(self.call(edge.clone(), &recorder));
            }
            batches += match self.load.arrivals {
                Arrivals::Even => 1.0,
                Arrivals::Random => self.arrival_random.sample(Exp1),
            };
        }
    }

    fn call(&mut self, edge: Link, recorder: &Arc<Recorder>) -> impl Future<Output = ()> + use<> {
        let route = self.routes.as_ref().map_or(0, |routes| self.call_random.sample(routes));
        let call = Call::start(recorder, route);
        async move {
            let reply = edge.send(Request::without_signals(call.clone())).await;
            call.answered(reply.is_ok());
        }
    }
}
