//! Offered more than it can serve, a dependency still gets its capacity back to callers in time.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use stormbreak_workloads::server::Workers;
use stormbreak_workloads::{Arrivals, Attempt, Record, Rng, Server, Workload, exponential};

const SEEDS: [u64; 5] = [1, 2, 3, 4, 5];
const CAPACITY: f64 = 500.0;

/// Ten workers behind an unbounded queue. `mean_work` gives the mean service time at each moment.
pub fn ten_workers(mean_work: fn(f64) -> f64) -> impl Server {
    let mut workers = Workers::new(10);
    move |attempt: Attempt, rng: &mut Rng| {
        workers.serve(attempt.at, exponential(rng, mean_work(attempt.at)))
    }
}

/// 300 calls a second for 10 s, and then `multiple` times the capacity until 130 s.
fn overloaded(multiple: f64) -> Workload {
    let arrivals =
        Arrivals::poisson(300.0, 10.0).then(Arrivals::poisson(multiple * CAPACITY, 120.0));
    Workload::new(arrivals, ten_workers(|_| 0.02)).deadline(2.0)
}

/// The successes that arrived during `span`, as a share of `capacity`.
fn goodput(record: &Record, span: Range<f64>, capacity: f64) -> f64 {
    let successes = record.calls.iter().filter(|call| call.succeeded && span.contains(&call.ended));
    successes.count() as f64 / (capacity * (span.end - span.start))
}

fn success_rate(record: &Record, span: Range<f64>) -> f64 {
    record.successes_in(span.clone()) / record.calls_in(span)
}

#[track_caller]
pub fn assert_at_least(name: &str, least: f64, figure: impl Fn(u64) -> f64) {
    let figures = SEEDS.map(figure);
    println!("{name}: {figures:.3?}");
    assert!(figures.iter().all(|&figure| figure >= least), "{name}: {figures:.3?}");
}

#[track_caller]
fn assert_goodput(name: &str, workload: Workload, least: f64) {
    assert_at_least(name, least, |seed| goodput(&workload.protected(seed), 40.0..100.0, CAPACITY));
}

#[test]
fn without_the_limit_overload_wastes_the_capacity() {
    let workload = overloaded(1.2);
    assert_eq!(goodput(&workload.bare(1), 40.0..100.0, CAPACITY), 0.0);
    let unlimited = workload.protected_by(1, |dependency| dependency.without_adaptive_limit());
    let unlimited = goodput(&unlimited, 40.0..100.0, CAPACITY);
    assert!(unlimited < 0.85, "{unlimited}");
}

#[test]
fn overload_from_one_or_twenty_clients_keeps_the_capacity() {
    for (multiple, clients) in [1.2, 4.0, 10.0].into_iter().flat_map(|it| [(it, 1), (it, 20)]) {
        let workload = overloaded(multiple).clients(clients);
        let figures = SEEDS.map(|seed| {
            let ours = workload.protected(seed);
            [10.0..130.0, 40.0..130.0].map(|span| goodput(&ours, span, CAPACITY))
        });
        let (name, figure) =
            (format!("{multiple}x from {clients}"), |seed| figures[seed as usize - 1]);
        assert_at_least(&format!("{name}, first two minutes"), 0.9, |seed| figure(seed)[0]);
        assert_at_least(&format!("{name}, settled"), 0.95, |seed| figure(seed)[1]);
    }
}

#[test]
fn long_deadline_does_not_let_a_backlog_build_up() {
    assert_goodput("4x, deadline 10 s", overloaded(4.0).deadline(10.0), 0.95);
}

#[test]
fn sudden_overload_leaves_no_backlog_of_late_calls() {
    // Uneven work makes the best pace look better than it is, so the queue is found later.
    for (deadline, shape, least) in [(1.5, 0, 0.9), (1.5, 2, 0.9), (10.0, 0, 0.9), (10.0, 2, 0.7)] {
        let mut workers = Workers::new(5);
        let server =
            move |it: Attempt, rng: &mut Rng| workers.serve(it.at, 0.05 * draw_work(shape, rng));
        let workload = Workload::new(Arrivals::poisson(300.0, 40.0), server).deadline(deadline);
        assert_at_least(&format!("3x, deadline {deadline} s, shape {shape}"), least, |seed| {
            goodput(&workload.protected(seed), 15.0..40.0, 100.0)
        });
    }
}

/// One of them cannot tell whether the others are cutting too, so most of the capacity is lost.
#[test]
fn two_hundred_quiet_clients_do_better_than_with_no_library() {
    let workload = overloaded(4.0).clients(200);
    assert_eq!(goodput(&workload.bare(1), 40.0..100.0, CAPACITY), 0.0);
    assert_goodput("4x, 200 clients", workload, 0.01);
}

#[test]
fn client_that_is_overloaded_from_its_first_call_needs_no_baseline() {
    let workload = Workload::new(Arrivals::poisson(1500.0, 40.0), ten_workers(|_| 0.02));
    let workload = workload.deadline(2.0);
    assert_at_least("cold start", 0.95, |seed| {
        goodput(&workload.protected(seed), 15.0..40.0, CAPACITY)
    });
}

#[test]
fn client_that_starts_behind_a_backlog_lets_it_drain() {
    let mut workers = Workers::new(10);
    (0..10).for_each(|_| _ = workers.serve(0.0, 5.0));
    let server = move |it: Attempt, rng: &mut Rng| workers.serve(it.at, exponential(rng, 0.02));
    let workload = Workload::new(Arrivals::poisson(1000.0, 50.0), server).deadline(2.0);
    assert_at_least("start behind a backlog", 0.95, |seed| {
        goodput(&workload.protected(seed), 25.0..50.0, CAPACITY)
    });
}

#[test]
fn lost_capacity_is_followed_down_and_back_up() {
    let server = ten_workers(|at| if (10.0..50.0).contains(&at) { 0.08 } else { 0.02 });
    let workload = Workload::new(Arrivals::poisson(400.0, 65.0), server).deadline(2.0);
    let records = SEEDS.map(|seed| workload.protected(seed));
    let record = |seed: u64| &records[seed as usize - 1];
    assert_at_least("capacity falls to 125", 0.9, |seed| goodput(record(seed), 25.0..50.0, 125.0));
    assert_at_least("5 s after it returns", 0.99, |seed| success_rate(record(seed), 55.0..56.0));
    assert_at_least("from then on", 0.99, |seed| success_rate(record(seed), 55.0..65.0));
}

#[test]
fn calls_succeed_again_within_five_seconds_of_the_overload_ending() {
    let arrivals = Arrivals::poisson(1500.0, 40.0).then(Arrivals::poisson(300.0, 15.0));
    for clients in [1, 20] {
        let workload = Workload::new(arrivals.clone(), ten_workers(|_| 0.02));
        let workload = workload.deadline(2.0).clients(clients);
        assert_at_least(&format!("recovery of {clients} clients"), 0.99, |seed| {
            success_rate(&workload.protected(seed), 45.0..55.0)
        });
    }
}

/// Draws a service time with a mean of 1, from one of four shapes.
pub fn draw_work(shape: u32, rng: &mut Rng) -> f64 {
    match shape {
        0 => 1.0,
        1 => rng.random_range(0.2..1.8),
        2 => exponential(rng, 1.0),
        _ if rng.random_bool(0.1) => 5.5,
        _ => 0.5,
    }
}

/// How many cases each property test draws. Set `STORMBREAK_CASES` to look further.
pub fn cases() -> Range<u64> {
    0..std::env::var("STORMBREAK_CASES").map_or(24, |cases| cases.parse().expect("a number"))
}

#[test]
fn any_overload_keeps_most_of_the_capacity() {
    let misses = cases().filter(|&seed| {
        let mut rng = Rng::seed_from_u64(seed);
        let deadline = [0.5, 1.0, 2.0, 5.0][rng.random_range(0..4)];
        let count = rng.random_range(4..40);
        // The dependency serves from 200 to 800 calls within one deadline.
        let capacity = rng.random_range(200.0..800.0) / deadline;
        let (shape, multiple) = (rng.random_range(0..4), rng.random_range(1.2..5.0));
        let clients = [1, 1, 3, 10, 20][rng.random_range(0..5)];
        let warm_up = [0.0, 5.0 * deadline][rng.random_range(0..2)];

        let (mut workers, mean_work) = (Workers::new(count), count as f64 / capacity);
        let server = move |attempt: Attempt, rng: &mut Rng| {
            workers.serve(attempt.at, mean_work * draw_work(shape, rng))
        };
        let arrivals = Arrivals::poisson(0.5 * capacity, warm_up)
            .then(Arrivals::poisson(multiple * capacity, 45.0 * deadline));
        let workload = Workload::new(arrivals, server).deadline(deadline).clients(clients);
        let settled = warm_up + 20.0 * deadline..warm_up + 45.0 * deadline;
        let goodput = goodput(&workload.protected(seed), settled, capacity);
        println!(
            "case {seed}: {goodput:.3} with {count} workers of shape {shape}, {capacity:.0} a \
             second, {multiple:.1}x, deadline {deadline}, {clients} clients, warm-up {warm_up}"
        );
        // The limit leaves 40% of the deadline spare. The slow tenth of the calls is lost if it needs more.
        goodput < if shape == 3 && 5.5 * mean_work > 0.6 * deadline { 0.85 } else { 0.9 }
    });
    assert_eq!(misses.collect::<Vec<_>>(), [0_u64; 0], "these cases fall short");
}
