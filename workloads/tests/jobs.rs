//! Patient calls finish every job, with little load. Run with `--nocapture` for the figures.

use stormbreak_workloads::jobs::Counting::{Bucket, Window};
use stormbreak_workloads::jobs::{Batch, Counting, Quota, Results, Tells, Trouble};

const SEEDS: [u64; 3] = [1, 2, 3];

/// Checks every batch with every seed, and reports all that fall short.
fn check(
    batches: impl IntoIterator<Item = Batch>,
    judge: impl Fn(&Batch, &Results) -> (bool, String),
) {
    let mut misses = Vec::new();
    for batch in batches {
        let mut shown = format!("{batch:?}");
        for seed in SEEDS {
            let results = batch.run_patiently(seed);
            let poison = if let Trouble::Poison { one_in, .. } = batch.trouble {
                batch.jobs / one_in
            } else {
                0
            };
            let (holds, figures) = judge(&batch, &results);
            shown += &format!("\n    {} done; {figures}", results.done());
            if !holds || results.done() != batch.jobs - poison {
                misses.push(format!("{batch:?}, seed {seed}: {} done; {figures}", results.done()));
            }
        }
        println!("{shown}");
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn outage_gets_few_requests_and_full_speed_is_back_within_two_seconds() {
    let outage = |length: f64, jobs, workers, latency: f64| {
        let from = 2.0 + 2.0 * latency;
        Batch { jobs, workers, latency, ..Batch::new(Trouble::Outage { from, to: from + length }) }
    };
    let batches = [
        outage(2.0, 10_000, 64, 0.2),
        outage(60.0, 3000, 64, 0.2),
        outage(2.0, 7000, 64, 0.05),
        outage(20.0, 1000, 4, 0.05),
        outage(20.0, 2000, 200, 5.0),
        Batch { max_in_flight: Some(8), ..outage(20.0, 3000, 3000, 0.03) },
    ];
    check(batches, |batch, results| {
        let Trouble::Outage { from, to } = batch.trouble else { unreachable!() };
        let seconds = (0..(to - from) as u32).map(|second| from + f64::from(second));
        let busiest = seconds.map(|at| results.rate(at, at + 1.0)).fold(0.0, f64::max);
        let is_running =
            |at| results.requests.iter().filter(move |it| (it.at..it.until + 0.001).contains(&at));
        let busy = is_running(to + 2.0).count() as f64
            / batch.max_in_flight.unwrap_or(batch.workers) as f64;
        (
            busiest <= 20.0 && busy >= 0.95,
            format!("{busiest} in the busiest second; {busy:.2} of full speed"),
        )
    });
}

#[test]
fn lone_call_connects_soon_after_a_late_start() {
    let late = |to| Batch {
        jobs: 1,
        workers: 1,
        latency: 0.01,
        ..Batch::new(Trouble::Outage { from: 0.0, to })
    };
    check([30.0, 0.5, 7.0, 29.0, 31.0, 100.0].map(late), |batch, results| {
        let Trouble::Outage { to, .. } = batch.trouble else { unreachable!() };
        let (delay, attempts) = (results.time() - to, results.requests.len() as f64);
        (
            delay <= 2.0 && attempts <= 2.0 * to.max(5.0),
            format!("{delay:.2} s late; {attempts} attempts"),
        )
    });
}

#[test]
fn jobs_started_at_once_keep_to_the_limit_in_order_and_leave_no_place_idle() {
    let at_once = |jobs, max, latency| Batch {
        jobs,
        workers: jobs,
        latency,
        max_in_flight: Some(max),
        ..Batch::new(Trouble::None)
    };
    check(
        [at_once(10_000, 8, 0.02), at_once(500, 1, 0.1), at_once(2000, 100, 2.0)],
        |batch, results| {
            let (mut ends, mut most) = (Vec::new(), 0);
            for seen in &results.requests {
                ends.retain(|until| *until > seen.at);
                ends.push(seen.until);
                most = most.max(ends.len());
            }
            let is_in_order = results.requests.is_sorted_by_key(|seen| seen.job.index);
            let work: f64 = results.requests.iter().map(|seen| seen.until - seen.at).sum();
            let busy = work / most as f64 / results.time();
            (
                Some(most) == batch.max_in_flight && is_in_order && busy >= 0.95,
                format!("{most} at once; {busy:.3} busy; in order: {is_in_order}"),
            )
        },
    );
}

/// A batch that takes about 100 s under its quota.
fn under(quota: Quota, latency: f64) -> Batch {
    let (jobs, workers) =
        (quota.rate as usize * 100, 64.max((quota.rate * latency * 3.0) as usize));
    Batch { jobs, workers, latency, ..Batch::new(Trouble::Quota(quota)) }
}

fn counted(rate: f64, counting: Counting, tells: Tells) -> Quota {
    Quota { counting, ..Quota::new(rate, tells) }
}

/// Whether the batch used `share` of its quota until its last request, with at most `most_extra` more requests.
fn uses(share: f64, most_extra: f64) -> impl Fn(&Batch, &Results) -> (bool, String) {
    move |batch, results| {
        let Trouble::Quota(quota) = &batch.trouble else { unreachable!() };
        let tenths = (results.requests.last().unwrap().at * 10.0) as u32;
        let allowed: f64 =
            (0..tenths).map(|tenth| quota.rate_at(f64::from(tenth) / 10.0) / 10.0).sum();
        let (used, extra) =
            (batch.jobs as f64 / allowed, results.failed_requests() as f64 / batch.jobs as f64);
        (
            used >= share && extra <= most_extra,
            format!("{used:.3} of the quota; {extra:.3} more requests"),
        )
    }
}

#[test]
fn quota_with_retry_after_is_nearly_all_used() {
    let hinted =
        |rate, counting, latency| under(counted(rate, counting, Tells::RetryAfter), latency);
    let batches = [
        hinted(100.0, Bucket(1.0), 0.2),
        hinted(100.0, Window(1.0), 0.2),
        hinted(100.0, Window(1.0), 0.02),
        hinted(100.0, Bucket(0.5), 0.05),
        hinted(20.0, Bucket(1.0), 1.0),
        hinted(30.0, Window(10.0), 0.2),
        hinted(30.0, Bucket(10.0), 0.2),
    ];
    check(batches, uses(0.95, 0.05));
}

#[test]
fn unannounced_quota_is_followed_as_it_halves_and_doubles() {
    let changing = |rate: f64, counting, latency| {
        let changes = vec![(40.0, rate / 2.0), (80.0, rate)];
        under(Quota { changes, ..counted(rate, counting, Tells::Nothing) }, latency)
    };
    let batches = [
        changing(100.0, Bucket(1.0), 0.2),
        changing(100.0, Window(1.0), 0.05),
        changing(100.0, Bucket(0.1), 0.05),
        changing(20.0, Bucket(1.0), 1.0),
        changing(30.0, Bucket(10.0), 0.2),
    ];
    check(batches, uses(0.9, 0.05));
}

/// These fall just short of the bounds above, because each overshoot costs so much.
#[test]
fn quota_that_forgives_little_takes_slightly_longer_to_find() {
    let no_burst = counted(100.0, Bucket(0.1), Tells::RetryAfter);
    let small = counted(20.0, Window(1.0), Tells::RetryAfter);
    check([under(no_burst, 0.05), under(small, 0.2)], uses(0.93, 0.05));
    let changes = vec![(40.0, 15.0), (80.0, 30.0)];
    let long_windows = Quota { changes, ..counted(30.0, Window(10.0), Tells::Nothing) };
    check([under(long_windows, 0.2)], uses(0.9, 0.06));
}

#[test]
fn quota_in_headers_is_used_with_hardly_a_throttled_request() {
    let told = |rate, counting, latency| under(counted(rate, counting, Tells::Remaining), latency);
    let batches = [
        told(100.0, Window(1.0), 0.05),
        told(30.0, Window(10.0), 0.2),
        told(30.0, Bucket(10.0), 0.2),
    ];
    check(batches, uses(0.9, 0.005));
}

#[test]
fn known_quota_is_never_exceeded_and_large_calls_wait_no_longer_than_small_ones() {
    let published = |requests, tokens, latency| Batch {
        jobs: 2000,
        latency,
        ..Batch::new(Trouble::Published { requests, tokens })
    };
    let batches = [
        published(3000, 2_000_000, 0.2),
        published(600, 20_000_000, 2.0),
        published(60_000, 400_000, 5.0),
        published(600, 2_400_000, 0.2),
    ];
    check(batches, |batch, results| {
        let Trouble::Published { requests, tokens } = batch.trouble else { unreachable!() };
        let spent: f64 = results.jobs.iter().map(|it| f64::from(it.job.tokens)).sum();
        let minutes = (spent / tokens as f64).max(batch.jobs as f64 / requests as f64);
        let used = minutes * 60.0 / results.requests.last().unwrap().at;
        let mean_wait = |is_large| {
            let jobs = results.jobs.iter().filter(|it| (it.job.tokens > 10_000) == is_large);
            jobs.clone().map(|it| it.at - it.started).sum::<f64>() / jobs.count() as f64
        };
        let (throttled, large) = (results.failed_requests(), mean_wait(true) / mean_wait(false));
        (
            used >= 0.95 && throttled == 0 && large <= 1.1,
            format!("{used:.3} of the quota; {throttled} throttled; large calls take {large:.2}x"),
        )
    });
}

#[test]
fn processes_share_an_unannounced_quota_fairly() {
    let shared = |rate, counting, latency| Batch {
        processes: 4,
        ..under(counted(rate, counting, Tells::Nothing), latency)
    };
    let batches = [
        shared(100.0, Bucket(1.0), 0.2),
        shared(100.0, Window(1.0), 0.05),
        shared(50.0, Bucket(0.2), 1.0),
    ];
    check(batches, |batch, results| {
        let done_by = |process| results.jobs.iter().filter(|it| it.job.process == process).count();
        let least = (0..4).map(done_by).min().unwrap() as f64 * 4.0 / batch.jobs as f64;
        let Trouble::Quota(quota) = &batch.trouble else { unreachable!() };
        let used = batch.jobs as f64 / quota.rate / results.time();
        let extra = results.failed_requests() as f64 / batch.jobs as f64;
        (
            used >= 0.85 && least >= 0.5,
            format!(
                "{used:.3} of the quota; {least:.2} of an even share; {extra:.3} more requests"
            ),
        )
    });
}

#[test]
fn job_that_always_fails_ends_after_its_attempts_and_holds_up_no_others() {
    let poisoned = |jobs, workers, latency| Batch {
        jobs,
        workers,
        latency,
        ..Batch::new(Trouble::Poison { one_in: 100, status: 503 })
    };
    check(
        [
            poisoned(10_000, 64, 0.2),
            poisoned(4000, 64, 0.05),
            poisoned(2000, 8, 0.1),
            poisoned(2000, 64, 3.0),
        ],
        |batch, results| {
            let healthy = Batch { trouble: Trouble::None, ..batch.clone() }.run_patiently(1).time();
            let others_until = results.time() - 2.0 - 4.0 * batch.latency;
            let attempts =
                |index| results.requests.iter().filter(|seen| seen.job.index == index).count();
            let poison = results
                .jobs
                .iter()
                .filter(|it| !it.is_done && (batch.latency..others_until).contains(&it.started));
            let (most, last_end) = poison.fold((0, 0.0), |(most, end), it| {
                (attempts(it.job.index).max(most), it.at.max(end))
            });
            // When successes take seconds, a few retries go before they can be known of.
            let allowed = 3 + 3 * batch.latency as usize;
            let slower = results.time() / healthy;
            (
                (3..=allowed).contains(&most) && last_end <= results.time() && slower <= 1.2,
                format!("at most {most} attempts; {slower:.3}x as long"),
            )
        },
    );
}

#[test]
fn outage_is_noticed_again_after_one_success_in_its_middle() {
    let (from, to) = (2.0, 42.0);
    check([Batch { jobs: 1500, ..Batch::new(Trouble::Flicker { from, to }) }], |_, results| {
        let rate = results.rate(25.0, to);
        (rate <= 3.0, format!("{rate:.1} requests a second"))
    });
}

#[test]
fn throttling_that_no_rate_avoids_does_not_bring_the_rate_down_for_good() {
    let random = [0.01, 0.05, 0.2].map(|share| Trouble::RandomThrottling { share });
    let troubles = random.into_iter().chain([Trouble::Poison { one_in: 100, status: 429 }]);
    check(troubles.map(Batch::new), |batch, results| {
        let healthy = batch.jobs as f64 * batch.latency / batch.workers as f64;
        let slower = results.time() / healthy;
        (slower <= 4.0, format!("{slower:.2}x as long"))
    });
}
