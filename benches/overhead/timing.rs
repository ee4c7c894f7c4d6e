//! Times every contender in interleaved rounds, so that a slow spell of the machine hits them all.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::{Arc, Barrier, mpsc};
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};
use tower::{Service, ServiceExt};

use crate::contenders::Request;
use crate::median;

const ROUNDS: usize = 41;
const CALLS: u64 = 20_000;

#[derive(Clone, Copy)]
pub enum Cell {
    Ready,
    Yields,
    AllReady,
    AllYields,
}

pub struct Row {
    pub name: &'static str,
    /// By [`Cell`]. One thread: the fastest round. All cores: the median round.
    pub nanos: [f64; 4],
    /// The worse of ready and yielding.
    pub allocations: f64,
}

pub struct Runtimes {
    pub one_thread: Runtime,
    pub all_cores: Runtime,
    pub cores: usize,
}

impl Runtimes {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            one_thread: Builder::new_current_thread().enable_time().build().unwrap(),
            all_cores: Builder::new_multi_thread()
                .worker_threads(cores)
                .enable_time()
                .build()
                .unwrap(),
            cores,
        }
    }
}

/// Makes some calls, and gives the nanoseconds that each took.
type Batch = Box<dyn Fn(u64, bool) -> Pin<Box<dyn Future<Output = f64> + Send>>>;

pub struct Contender {
    pub name: &'static str,
    /// Built once for each runtime, since a peer's clock belongs to the one that it was made in.
    batches: [Batch; 2],
}

impl Contender {
    /// A service whose calls all succeed.
    pub fn new<S>(name: &'static str, runtimes: &Runtimes, make: impl Fn() -> S) -> Self
    where
        S: Service<Request, Error: Send, Future: Send> + Clone + Send + 'static,
    {
        Self::expecting(true, name, runtimes, make)
    }

    pub fn expecting<S>(
        success: bool,
        name: &'static str,
        runtimes: &Runtimes,
        make: impl Fn() -> S,
    ) -> Self
    where
        S: Service<Request, Error: Send, Future: Send> + Clone + Send + 'static,
    {
        let batches = [&runtimes.one_thread, &runtimes.all_cores].map(|runtime| -> Batch {
            let _inside = runtime.enter();
            let service = make();
            Box::new(move |calls, yields| {
                let mut service = service.clone();
                Box::pin(async move {
                    let start = Instant::now();
                    for id in 0..calls {
                        let Ok(ready) = service.ready().await else {
                            panic!("{name} is not ready")
                        };
                        assert_eq!(
                            black_box(ready.call(black_box(Request { id, yields })).await).is_ok(),
                            success
                        );
                    }
                    start.elapsed().as_nanos() as f64 / calls as f64
                })
            })
        });
        Self { name, batches }
    }

    fn on_one_thread(&self, runtimes: &Runtimes, calls: u64, yields: bool) -> f64 {
        let runtime = &runtimes.one_thread;
        runtime.block_on(runtime.spawn(self.batches[0](calls, yields))).unwrap()
    }

    fn on_all_cores(&self, runtimes: &Runtimes, yields: bool) -> f64 {
        // Blocking here puts each task on a worker of its own, and starts them together.
        let barrier = Arc::new(Barrier::new(runtimes.cores));
        let spawn = |_| {
            let (batch, barrier) = (self.batches[1](CALLS, yields), barrier.clone());
            let (has_worker, started) = mpsc::channel();
            let task = runtimes.all_cores.spawn(async move {
                has_worker.send(()).unwrap();
                barrier.wait();
                batch.await
            });
            // A worker that took two tasks at once would block with the second still in its queue.
            started.recv().unwrap();
            task
        };
        let tasks: Vec<_> = (0..runtimes.cores).map(spawn).collect();
        tasks.into_iter().map(|task| runtimes.all_cores.block_on(task).unwrap()).sum::<f64>()
            / runtimes.cores as f64
    }

    /// The difference between two batch sizes, which leaves out what starting a batch allocates.
    fn allocations(&self, runtimes: &Runtimes, yields: bool) -> f64 {
        let count = |calls| {
            allocation_counter::measure(|| _ = self.on_one_thread(runtimes, calls, yields))
                .count_total
        };
        count(2 * CALLS).saturating_sub(count(CALLS)) as f64 / CALLS as f64
    }

    pub fn repeat(&self, runtimes: &Runtimes, yields: bool) {
        println!("{:.0} ns", self.on_one_thread(runtimes, 1_000_000, yields));
    }
}

pub fn measure(runtimes: &Runtimes, contenders: &[Contender]) -> Vec<Row> {
    let mut rounds = vec![[const { Vec::new() }; 4]; contenders.len()];
    for round in 0..ROUNDS {
        eprint!("\rround {} of {ROUNDS}", round + 1);
        for (cell, yields) in [
            (Cell::Ready, false),
            (Cell::Yields, true),
            (Cell::AllReady, false),
            (Cell::AllYields, true),
        ] {
            for (contender, rounds) in contenders.iter().zip(&mut rounds) {
                rounds[cell as usize].push(match cell {
                    Cell::Ready | Cell::Yields => contender.on_one_thread(runtimes, CALLS, yields),
                    Cell::AllReady | Cell::AllYields => contender.on_all_cores(runtimes, yields),
                });
            }
        }
    }
    eprintln!();
    let fastest = |rounds: Vec<f64>| rounds.into_iter().fold(f64::INFINITY, f64::min);
    let row =
        |(contender, [ready, yields, all_ready, all_yields]): (&Contender, [Vec<f64>; 4])| Row {
            name: contender.name,
            nanos: [fastest(ready), fastest(yields), median(all_ready), median(all_yields)],
            allocations: contender
                .allocations(runtimes, false)
                .max(contender.allocations(runtimes, true)),
        };
    contenders.iter().zip(rounds).map(row).collect()
}
