use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use rand::RngExt;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::Service;

use crate::Rng;
use crate::caller::Caller;

/// Jobs that make one call each, and start only as earlier ones end.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    width: usize,
    jobs: usize,
    think_time: f64,
    style: Style,
}

#[derive(Clone, Copy, Debug)]
enum Style {
    Tasks,
    Batches,
    Stream,
}

impl Loop {
    /// Each of `workers` tasks takes the next of `jobs` when its last one ends.
    pub fn new(workers: usize, jobs: usize) -> Self {
        Self { width: workers, jobs, think_time: 0.0, style: Style::Tasks }
    }

    /// One task runs `size` jobs at a time with `join_all`.
    pub fn batches(size: usize, jobs: usize) -> Self {
        Self { style: Style::Batches, ..Self::new(size, jobs) }
    }

    /// One task keeps `width` jobs running with `buffer_unordered`.
    pub fn stream(width: usize, jobs: usize) -> Self {
        Self { style: Style::Stream, ..Self::new(width, jobs) }
    }

    /// Each job does other work after its call, for between half and one and a half times `seconds`.
    #[must_use]
    pub fn think_time(self, seconds: f64) -> Self {
        Self { think_time: seconds, ..self }
    }

    pub(crate) fn spawn<C, B: 'static>(
        self,
        clients: &[C],
        caller: &Arc<Caller>,
        rng: &mut Rng,
    ) -> Vec<JoinHandle<()>>
    where
        C: Service<Request<String>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    {
        let jobs = Arc::new(Mutex::new((0..self.jobs).map(|_| rng.random()).collect::<Vec<u64>>()));
        let tasks = if matches!(self.style, Style::Tasks) { self.width } else { 1 };
        let spawn = |client: &C| {
            let (client, caller, jobs) = (client.clone(), caller.clone(), jobs.clone());
            let run = move |seed| self.run(caller.clone(), client.clone(), seed);
            let mut jobs = std::iter::from_fn(move || jobs.lock().unwrap().pop()).map(run);
            tokio::spawn(async move {
                match self.style {
                    Style::Tasks => stream::iter(jobs).for_each(|job| job).await,
                    Style::Batches => {
                        while !join_all(jobs.by_ref().take(self.width)).await.is_empty() {}
                    }
                    Style::Stream => {
                        stream::iter(jobs).buffer_unordered(self.width).collect().await
                    }
                }
            })
        };
        clients.iter().cycle().take(tasks).map(spawn).collect()
    }

    async fn run<C, B>(self, caller: Arc<Caller>, client: C, seed: u64)
    where
        C: Service<Request<String>, Response = Response<B>>,
    {
        caller.call(client, seed, true).await;
        if self.think_time > 0.0 {
            let share = 0.5 + f64::from(seed as u8) / 256.0;
            sleep(Duration::from_secs_f64(self.think_time * share)).await;
        }
    }
}
