//! Hedging under overload and in an outage, where every extra attempt does harm.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stormbreak::{Event, Hedging, InFlightLimit};
use stormbreak_workloads::catalog::{LATENCY, OUTAGE_AT};
use stormbreak_workloads::server::{Workers, healthy};
use stormbreak_workloads::{Arrivals, Attempt, Record, Reply, Rng, Workload, exponential};
use tokio::time::Instant;

/// The attempts that a dependency added to its calls.
#[derive(Default)]
struct Extra {
    /// When each hedge and each retry was decided on.
    times: Vec<Instant>,
    hedges: usize,
    hedges_while_limited: usize,
    limit_engaged: bool,
}

impl Extra {
    fn note(&mut self, event: &Event, limit: &InFlightLimit) {
        let is_hedge = matches!(event, Event::Hedging { .. });
        if is_hedge || matches!(event, Event::Retrying { .. }) {
            self.times.push(Instant::now());
        }
        self.hedges += usize::from(is_hedge);
        self.hedges_while_limited += usize::from(is_hedge && limit.snapshot().is_engaged());
        self.limit_engaged |= matches!(event, Event::LimitChanged { .. });
    }

    fn most_within(&self, span: Duration) -> usize {
        let from =
            |first: usize| self.times[first..].partition_point(|&at| at < self.times[first] + span);
        (0..self.times.len()).map(from).max().unwrap_or(0)
    }
}

/// Checks that hedges and retries are at most a tenth of the calls in any 10 s, that no second has a
/// storm, and that the calls succeed about as often as those of `baseline`.
fn check(name: &str, seed: u64, rate: f64, workload: &Workload, baseline: &Record) -> Extra {
    let extra = Arc::new(Mutex::new(Extra::default()));
    let hedged = workload.protected_by(seed, |dependency| {
        let (extra, limit) = (extra.clone(), InFlightLimit::default());
        let dependency = dependency.hedging(Hedging::at_p95()).limit(limit.clone());
        dependency.on_event(move |event| extra.lock().unwrap().note(event, &limit))
    });
    let extra = std::mem::take(&mut *extra.lock().unwrap());
    let share = extra.most_within(Duration::from_secs(10)) as f64 / (10.0 * rate);
    let second = hedged.busiest_second() / rate;
    let successes = hedged.successes_in(..) / workload.protected(seed).successes_in(..);
    let figures = format!(
        "{name}: {} hedges; {share:.3} extra in 10 s, {second:.3}x in 1 s, {successes:.3} of the \
         successes without hedging",
        extra.hedges
    );
    println!("{figures}");
    assert!(share <= 0.1 && second <= 1.15, "{figures}");
    assert!(hedged.successes_in(..) >= 0.97 * baseline.successes_in(..), "{figures}");
    assert_eq!(extra.hedges_while_limited, 0, "{name}");
    extra
}

#[test]
fn under_overload_hedges_and_retries_stay_within_the_budget() {
    for (seed, (rate, overload)) in (1..).zip([(500.0, 1.2), (250.0, 2.0), (250.0, 4.0)]) {
        // Ten workers have twice the capacity that is needed, until each request takes them longer.
        let mut workers = Workers::new(10);
        let server = move |attempt: Attempt, rng: &mut Rng| {
            let load = if attempt.at < OUTAGE_AT { 0.5 } else { overload };
            workers.serve(attempt.at, exponential(rng, load * 10.0 / rate))
        };
        let workload = Workload::new(Arrivals::even(rate, 30.0), server).deadline(2.0);
        let extra =
            check(&format!("{overload}x overload"), seed, rate, &workload, &workload.bare(seed));
        assert!(extra.limit_engaged, "{overload}x");
    }
}

#[test]
fn in_an_outage_hedges_and_retries_stay_within_the_budget() {
    let slow_failure = Reply { after: 0.3, ..Reply::UNAVAILABLE };
    for (seed, (name, rate, failure)) in (1..).zip([
        ("quick failures", 500.0, Reply::UNAVAILABLE),
        ("slow failures", 200.0, slow_failure),
        ("no answers", 200.0, Reply::HANG),
    ]) {
        let mut usual = healthy(LATENCY);
        let server = move |attempt: Attempt, rng: &mut Rng| {
            let is_down = (OUTAGE_AT..OUTAGE_AT + 6.0).contains(&attempt.at);
            if is_down { failure } else { usual(attempt, rng) }
        };
        let workload = Workload::new(Arrivals::even(rate, 30.0), server).deadline(2.0);
        check(name, seed, rate, &workload, &workload.protected(seed));
    }
}
