//! The time and the allocations of one attempt through a set, for 3 replicas and for 1,000.
//!
//! `cargo bench -p stormbreak-replicas`
//!
//! Each attempt is picked, answered at once and recorded. The run fails if the larger set takes twice
//! as long as the smaller, or if anything is allocated.

use std::future::ready;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Instant;

use stormbreak_replicas::{Replicas, Tier};

const ATTEMPTS: u32 = 100_000;
const ROUNDS: usize = 15;

/// Returns the nanoseconds that one attempt took.
fn time(replicas: &Replicas<u32>) -> f64 {
    let start = Instant::now();
    for _ in 0..ATTEMPTS {
        let attempt = pin!(replicas.run(|replica| ready(Ok::<_, ()>(replica))));
        assert!(black_box(attempt.poll(&mut Context::from_waker(Waker::noop()))).is_ready());
    }
    start.elapsed().as_secs_f64() * 1e9 / f64::from(ATTEMPTS)
}

fn main() {
    let sizes = [3, 1000];
    let sets = sizes.map(|size| {
        Replicas::builder("bench", Tier::fixed(0..size, |number| Ok(*number))).build().unwrap()
    });
    // A replica allocates the state of a route when it first answers on it.
    let mut fastest = sets.each_ref().map(time);
    let mut allocations = [0; 2];
    for _ in 0..ROUNDS {
        for (which, set) in sets.iter().enumerate() {
            let round = || fastest[which] = time(set).min(fastest[which]);
            allocations[which] += allocation_counter::measure(round).count_total;
        }
    }
    for which in 0..2 {
        let (size, nanos, allocations) = (sizes[which], fastest[which], allocations[which]);
        println!("{size:>5} replicas: {nanos:.0} ns an attempt, {allocations} allocations");
    }
    assert!(fastest[1] < 2.0 * fastest[0] && allocations == [0; 2]);
}
