//! Workloads whose rate, latency, failures and pattern of arrivals are all drawn at random.
//!
//! Set `WORKLOAD_CASES` to try more of them than the suite does.

use rand::{RngExt, SeedableRng};
use stormbreak_workloads::server::{healthy, with_outage};
use stormbreak_workloads::{Arrivals, Attempt, Reply, Rng, Workload};

const CALLS: f64 = 6000.0;

#[derive(Clone, Copy, Debug)]
struct Case {
    rate: f64,
    /// Calls come evenly, at random, in batches, or in bursts with pauses between them.
    pattern: u32,
    /// The time from one batch or burst to the next.
    period: f64,
    latency: f64,
    failing_share: f64,
    /// Whether a call that fails also fails on every retry.
    by_shard: bool,
    failure: Reply,
    deadline: f64,
}

pub fn cases() -> u64 {
    std::env::var("WORKLOAD_CASES").map_or(100, |cases| cases.parse().unwrap())
}

pub fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

impl Case {
    fn draw(rng: &mut Rng) -> Self {
        let latency = log_uniform(rng, 0.002, 2.0);
        let slow_error = Reply { after: latency, ..Reply::UNAVAILABLE };
        Self {
            rate: log_uniform(rng, 1.0, 1000.0),
            pattern: rng.random_range(0..4),
            period: log_uniform(rng, 0.2, 30.0),
            latency,
            failing_share: rng.random_range(0.0..0.9),
            by_shard: rng.random(),
            failure: [Reply::UNAVAILABLE, slow_error, Reply::HANG][rng.random_range(0..3)],
            deadline: log_uniform(rng, (4.0 * latency).max(0.5), 10.0),
        }
    }

    fn arrivals(&self) -> Arrivals {
        let Self { rate, period, .. } = *self;
        let periods = (CALLS / (rate * period)).ceil() as usize;
        match self.pattern {
            0 => Arrivals::even(rate, CALLS / rate),
            1 => Arrivals::poisson(rate, CALLS / rate),
            2 => Arrivals::batch((rate * period).ceil() as usize, period).repeat(periods),
            _ => {
                let burst = Arrivals::poisson(4.0 * rate, period / 4.0);
                burst.then(Arrivals::batch(0, period * 0.75)).repeat(periods)
            }
        }
    }
}

#[test]
fn no_partial_failure_loses_successes_or_exceeds_the_budget() {
    let cases = cases();
    let mut harmed = Vec::new();
    let mut worst = f64::INFINITY;
    for seed in 0..cases {
        let case = Case::draw(&mut Rng::seed_from_u64(seed));
        let server = move |attempt: Attempt, rng: &mut Rng| {
            let draw = if case.by_shard { attempt.shard } else { rng.random() };
            if draw < case.failing_share { case.failure } else { Reply::ok(case.latency) }
        };
        let workload = Workload::new(case.arrivals(), server).deadline(case.deadline);
        let (ours, bare) = (workload.protected(seed), workload.bare(seed));

        let (calls, windows) = (ours.calls_in(..), ours.attempts.last().unwrap() / 10.0 + 1.0);
        assert!(ours.attempts_in(..) <= 1.1 * calls + 3.0 * windows, "seed {seed}: {case:?}");
        let ratio = ours.successes_in(..) / bare.successes_in(..);
        worst = worst.min(ratio);
        if ratio < 0.99 {
            harmed.push(format!("seed {seed}: {ratio:.3} for {case:.3?}"));
        }
    }
    println!("the worst of {cases} cases had {worst:.3} of a bare client's successes");
    assert!(harmed.is_empty(), "{}", harmed.join("\n"));
}

#[test]
fn no_outage_costs_much_more_than_its_length_or_causes_a_storm() {
    let mut longest = 0.0f64;
    for seed in 0..cases() / 2 {
        let rng = &mut Rng::seed_from_u64(seed);
        let (rate, latency) = (log_uniform(rng, 5.0, 1000.0), log_uniform(rng, 0.002, 1.0));
        let start = rng.random_range(0.0..12.0);
        let end = start + log_uniform(rng, 0.05, 10.0);
        let pattern = if rng.random() { Arrivals::even } else { Arrivals::poisson };
        let server = with_outage(start..end, healthy(latency));
        let workload = Workload::new(pattern(rate, end + 6.0), server);
        let (ours, bare) = (workload.protected(seed), workload.bare(seed));
        let case = format!("seed {seed}: {rate:.0} a second, {latency:.3} s, {start:.2}..{end:.2}");

        // The wait for the next probe, and then the ramp. Random arrivals may be denser than `rate`.
        let lost = ours.calls_in(end..) - ours.successes_in(end..);
        assert!(lost <= ours.calls_in(end..end + 0.8), "{case}: lost {lost} calls");
        longest = longest.max(lost / rate);
        // The floor and the smallest burst are 3 retries each.
        let (busiest, allowed) = (ours.busiest_second(), 1.15 * bare.busiest_second() + 6.0);
        assert!(busiest <= allowed, "{case}: {busiest} attempts in a second");
    }
    println!("at worst, {longest:.2} s of calls were lost after an outage");
}
