//! Times rows in interleaved rounds, so that a slow spell of the machine hits them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stormbreak::context;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::messages::Template;

const CALLS: usize = 20_000;
/// A round sends no more bytes of bodies than this, since some rows read them all.
const MAX_BYTES: usize = 400 << 20;

#[derive(Clone, Copy)]
pub struct Shape {
    pub headers: usize,
    pub body: usize,
    pub in_flight: usize,
    /// Each call inherits a different deadline.
    pub has_mixed_deadlines: bool,
}

/// Spawns a task that makes a number of calls, one after another.
type Spawn = Box<dyn Fn(&mut JoinSet<()>, Arc<Template>, usize)>;

pub struct Row {
    pub name: &'static str,
    /// The row that makes the same call with no library.
    pub bare: Option<&'static str>,
    spawn: Spawn,
}

impl Row {
    /// `call` builds a request, sends it through `client`, reads the whole answer and checks it.
    pub fn new<Client, F>(
        name: &'static str,
        bare: Option<&'static str>,
        client: Client,
        call: fn(Arc<Client>, Arc<Template>) -> F,
    ) -> Self
    where
        Client: Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let client = Arc::new(client);
        let spawn = move |tasks: &mut JoinSet<()>, template: Arc<Template>, calls: usize| {
            let (client, first) = (client.clone(), tasks.len() * 7919);
            tasks.spawn(async move {
                for number in first..first + calls {
                    if template.shape.has_mixed_deadlines {
                        let deadline = Duration::from_millis(1000 + (number * 4999 % 9000) as u64);
                        context::with_deadline(deadline, call(client.clone(), template.clone()))
                            .await;
                    } else {
                        call(client.clone(), template.clone()).await;
                    }
                }
            });
        };
        Self { name, bare, spawn: Box::new(spawn) }
    }

    /// The nanoseconds for each of about `calls` calls.
    pub fn time(&self, runtime: &Runtime, shape: Shape, calls: usize) -> f64 {
        let (template, each) = (Arc::new(Template::new(shape)), (calls / shape.in_flight).max(2));
        let mut tasks = JoinSet::new();
        (0..shape.in_flight).for_each(|_| (self.spawn)(&mut tasks, template.clone(), each));
        let start = Instant::now();
        runtime.block_on(tasks.join_all());
        start.elapsed().as_nanos() as f64 / (each * shape.in_flight) as f64
    }
}

/// The fastest round of each of the `wanted` rows, less the fastest of its bare row.
pub fn added_nanos<'a>(
    runtime: &Runtime,
    all: &[Row],
    wanted: impl Iterator<Item = &'a Row>,
    shape: Shape,
    rounds: usize,
) -> HashMap<&'static str, f64> {
    let wanted: Vec<&Row> = wanted.collect();
    let is_needed =
        |row: &&Row| wanted.iter().any(|it| it.name == row.name || it.bare == Some(row.name));
    let calls = CALLS.max(5 * shape.in_flight).min(MAX_BYTES / shape.body.max(1));
    let mut fastest: HashMap<&str, f64> = HashMap::new();
    for _ in 0..rounds {
        for row in all.iter().filter(is_needed) {
            let time = row.time(runtime, shape, calls);
            fastest.entry(row.name).and_modify(|it| *it = it.min(time)).or_insert(time);
        }
    }
    let added = |row: &&Row| (row.name, fastest[row.name] - row.bare.map_or(0.0, |it| fastest[it]));
    wanted.iter().map(added).collect()
}
