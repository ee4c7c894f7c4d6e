//! Random workloads, each against the same server with and without the layer.
//!
//! `SHED_WORKLOADS=1000 cargo test -p stormbreak-shed random -- --nocapture` runs the full set, and
//! `SHED_FIRST` sets its first seed.

use std::f64::consts::PI;

use rand::{RngExt, SeedableRng};

use crate::model::{Caller, Job, Random, Setup, exponential, run_callers};

const SECONDS: f64 = 60.0;

/// A number between two bounds, with each order of magnitude equally likely.
fn between(random: &mut Random, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.random())
}

/// A factor that changes with time.
#[derive(Clone, Copy, Debug)]
enum Change {
    None,
    /// Reaches the factor in `rise` seconds, and ends suddenly.
    Spell {
        factor: f64,
        from: f64,
        rise: f64,
        length: f64,
    },
    Swing {
        factor: f64,
        period: f64,
    },
    Bursts {
        factor: f64,
        period: f64,
        length: f64,
    },
}

impl Change {
    fn draw(random: &mut Random, most: f64) -> Self {
        let (factor, period) = (between(random, 1.5, most.max(1.6)), between(random, 4.0, 40.0));
        match random.random_range(0..6) {
            0 | 1 => Self::None,
            2 | 3 => Self::Spell {
                factor,
                from: random.random_range(0.0..20.0),
                rise: between(random, 0.01, 20.0),
                length: between(random, 2.0, 100.0),
            },
            4 => Self::Swing { factor, period },
            _ => Self::Bursts { factor, period, length: period * between(random, 0.03, 0.4) },
        }
    }

    fn at(self, time: f64) -> f64 {
        let (factor, share) = match self {
            Self::Spell { factor, from, rise, length } if (from..from + length).contains(&time) => {
                (factor, ((time - from) / rise).min(1.0))
            }
            Self::Swing { factor, period } => (factor, (time / period * PI).sin().powi(2)),
            Self::Bursts { factor, period, length } if time % period > period - length => {
                (factor, 1.0)
            }
            _ => return 1.0,
        };
        1.0 + (factor - 1.0) * share
    }
}

#[derive(Clone, Copy, Debug)]
struct Source {
    path: &'static str,
    needs_worker: bool,
    latency: f64,
    slowdown: Change,
    /// 0 is nearly constant, 1 uniform and 2 exponential.
    spread: u8,
    hangs: f64,
    hangs_up: f64,
    rate: f64,
    surge: Change,
    /// The workers of a loop, in place of random arrivals.
    looping: Option<usize>,
}

impl Source {
    fn draw(random: &mut Random, setup: Setup, worker_time: f64) -> Self {
        let needs_worker = random.random_bool(0.5);
        let latency =
            if needs_worker { worker_time } else { setup.deadline * between(random, 0.002, 0.6) };
        let capacity = setup.workers as f64 / latency;
        let rate = if needs_worker {
            capacity * between(random, 0.1, 1.2)
        } else {
            between(random, 2.0, 150.0)
        };
        let in_time = if needs_worker { capacity * setup.deadline } else { rate * latency };
        let workers = (in_time * between(random, 0.1, 1.2)).ceil() as usize;
        Self {
            path: ["/a", "/b", "/c"][random.random_range(0..3)],
            needs_worker,
            latency,
            slowdown: Change::draw(
                random,
                if needs_worker { 6.0 } else { 1.5 * setup.deadline / latency },
            ),
            spread: random.random_range(0..3),
            hangs: if !needs_worker && random.random_bool(0.2) {
                between(random, 0.02, 0.9)
            } else {
                0.0
            },
            hangs_up: setup.deadline
                * if random.random_bool(0.15) { between(random, 0.05, 1.0) } else { 1.0 },
            rate,
            surge: Change::draw(random, 8.0),
            looping: random.random_bool(0.2).then_some(workers),
        }
    }

    fn caller(self) -> Caller<'static> {
        let job = move |time, random: &mut Random| {
            let spread = match self.spread {
                0 => random.random_range(0.9..1.1),
                1 => random.random_range(0.3..1.7),
                _ => exponential(random, 1.0),
            };
            let work = self.latency * self.slowdown.at(time) * spread;
            let work = if random.random_bool(self.hangs) { 999.0 } else { work };
            let (needs_worker, hangs_up) = (self.needs_worker, self.hangs_up);
            Job { needs_worker, hangs_up, ..Job::queued(work).at(self.path) }
        };
        match self.looping {
            // A refusal costs a loop a job, so it has only as many as it could do in the time.
            Some(workers) => {
                Caller::looping(workers, (self.rate * SECONDS) as usize + workers, job)
            }
            None => Caller::random(move |time| self.rate * self.surge.at(time), job),
        }
    }
}

fn draw(seed: u64) -> (Setup, Vec<Source>) {
    let random = &mut Random::seed_from_u64(seed);
    let deadline = between(random, 0.5, 10.0);
    let worker_time = deadline * between(random, 0.005, 0.2);
    let setup = Setup {
        workers: (between(random, 20.0, 200.0) * worker_time).ceil() as usize,
        contention: if random.random_bool(0.2) { between(random, 0.001, 0.02) } else { 0.0 },
        cancels: random.random_bool(0.5),
        sends_deadline: random.random_bool(0.5),
        deadline,
        seconds: SECONDS,
        seed,
        ..Setup::default()
    };
    let sources = (0..random.random_range(1..=3)).map(|_| Source::draw(random, setup, worker_time));
    (setup, sources.collect())
}

/// The successes with the layer, as a share of those without it.
fn share_kept(seed: u64) -> f64 {
    let (setup, sources) = draw(seed);
    let callers: Vec<_> = sources.iter().map(|source| source.caller()).collect();
    let [with, without] = [true, false].map(|shed| run_callers(setup, shed, &callers).successes());
    let share = if with >= without { with.max(1.0) / without.max(1.0) } else { with / without };
    if share < 0.95 {
        println!("{share:.3}, {with} of {without}: {setup:.3?} {sources:.3?}");
    }
    share
}

#[test]
fn workloads_that_are_easily_misread_keep_their_successes() {
    for (seed, what) in [
        (474, "a route with no queue slows down beside a limited one"),
        (792, "the same, with a surge"),
        (507, "some of a limited route's requests are in no queue"),
        (798, "the same, and those become very slow"),
        (3715, "a surge comes long after a slowdown"),
        (10603, "one route is down, and another still has quick answers"),
        (31613, "a route with no queue stalls for a while, long after another has gone down"),
        (4578, "a route with some quick requests goes down after another"),
        (31871, "a route on which some requests hang starts beside an overloaded one"),
        (40265, "a slow route with no queue swings from a cold start, and no deadline is sent"),
        (43081, "the same, beside an overloaded route"),
        (10623, "latency jumps again and again, once during a surge"),
        (344, "latency swings on a server with workers to spare"),
        (72621, "quick and slow requests on one route look like time sharing during a surge"),
        (72582, "the same, with no queue at all and no deadline"),
        (71948, "the same, beside a route that does have a queue"),
        (60398, "the same, as one caller's requests become far slower"),
        (203939, "a route with no queue looks like time sharing, but answers fewer under a limit"),
        (104869, "the same, again and again"),
        (110096, "slow work becomes slower, and no deadline is sent"),
        (200692, "slow work becomes slower, and just fits the server"),
        (203420, "latency is about to rise twentyfold with no queue"),
        (107246, "a second route joins a trial"),
        (111493, "a costly route seems not to share the queue, and has a backlog"),
        (402982, "answers become slow again just after a cut"),
        (405196, "latency swings far past the deadline, and a test has found no queue"),
    ] {
        let share = share_kept(seed);
        assert!(share >= 0.95, "{share:.3} where {what}");
    }
}

#[test]
fn overloads_that_are_easily_missed_are_protected() {
    for (seed, time_sharing, least, what) in [
        (100255, true, 6000.0, "a time-sharing server has gone down, and many overtake"),
        (205399, false, 3000.0, "answers under the limit become slow, but stay in time"),
        (200405, false, 4000.0, "a queue is noticed only when it reaches the deadline"),
        (204377, false, 3000.0, "a route's usual latency was learned in a queue"),
    ] {
        let (setup, sources) = draw(seed);
        let callers: Vec<_> = sources.iter().map(|source| source.caller()).collect();
        let successes = run_callers(Setup { time_sharing, ..setup }, true, &callers).successes();
        assert!(successes > least, "{successes} where {what}");
    }
}

#[test]
fn random_workloads_keep_the_successes_that_they_have_without_the_layer() {
    let count = std::env::var("SHED_WORKLOADS").map_or(50_u64, |count| count.parse().unwrap());
    let first = std::env::var("SHED_FIRST").map_or(0, |seed| seed.parse().unwrap());
    let mut shares: Vec<_> = (first..first + count).map(share_kept).collect();
    shares.sort_by(f64::total_cmp);
    let below = shares.partition_point(|&share| share < 0.95);
    let gained = shares.len() - shares.partition_point(|&share| share < 1.05);
    let far_below = shares.partition_point(|&share| share < 0.9);
    println!("of {count}: {far_below} below 0.9, {below} below 0.95, {gained} above 1.05");
    // One in a hundred may be below 0.95. Those can fall unevenly in a short run.
    assert!(shares[0] >= 0.9 && below as u64 <= (count / 100).max(2), "lowest {:.3}", shares[0]);
}
