//! Each rule of the adaptive limit. The `workloads` package measures what they achieve together.

use super::*;

/// Offers a call each `gap` for `duration`. Each is answered after the latency that `latency` gives
/// for the attempts in flight, and in order. Returns those that are still in flight.
async fn offer(
    limit: &InFlightLimit,
    gap: Duration,
    duration: Duration,
    latency: impl Fn(u32) -> Duration,
) -> VecDeque<(Time, Admitted)> {
    let mut in_flight = VecDeque::<(Time, Admitted)>::new();
    let mut waiting = Vec::new();
    for _ in 0..duration.div_duration_f64(gap) as u32 {
        while in_flight.front().is_some_and(|(due, _)| *due <= Time::now()) {
            let (due, attempt) = in_flight.pop_front().unwrap();
            let is_late = due > attempt.2.ends;
            attempt.end(if is_late { Outcome::timeout() } else { Outcome::success() });
        }
        let due = Time::now().plus(nanos(latency(in_flight.len() as u32)));
        match ask(limit, TIME_LIMIT, Route::default()) {
            Ok(attempt) => in_flight.push_back((due, attempt)),
            Err(permit) => waiting.extend(permit.filter(|_| !limit.snapshot().is_engaged())),
        }
        advance(gap).await;
    }
    in_flight
}

/// A server that answers 100 a second.
fn queue(ahead: u32) -> Duration {
    (ahead + 1) * 10 * MS
}

fn reasons(changes: &Mutex<Vec<LimitChange>>) -> Vec<LimitReason> {
    changes.lock().unwrap().iter().map(LimitChange::reason).collect()
}

#[tokio::test(start_paused = true)]
async fn timeouts_engage_it_only_after_a_success_that_was_nearly_late() {
    for (latency, outcome, engages) in [
        (1900, Outcome::timeout(), true),
        (1700, Outcome::timeout(), false),
        (1900, Outcome::transient(), false),
        (1900, Outcome::throttled(), false),
    ] {
        let limit = InFlightLimit::default();
        success_then(&limit, latency * MS, outcome).await;
        assert_eq!((limit.snapshot().is_engaged(), limit.snapshot().in_flight()), (engages, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn hopeless_queue_engages_it_before_any_timeout_and_is_held_at_60_percent_of_the_time() {
    let (limit, changes) = with_changes();
    offer(&limit, 2 * MS, 30_000 * MS, queue).await;
    let [engaged] = &changes.lock().unwrap().clone()[..] else { panic!("{changes:?}") };
    assert_eq!(engaged.reason(), LimitReason::GrowingQueue);
    assert!((800 * MS..1000 * MS).contains(&engaged.latency()), "{engaged:?}");
    assert!((95..=105).contains(&engaged.throughput()), "{engaged:?}");
    assert!((115..=125).contains(&limit.snapshot().limit().unwrap()));
    assert!(limit.gate().blocks_hedges(Route::default()));
}

#[tokio::test(start_paused = true)]
async fn attempts_that_would_be_late_are_delayed_before_it_engages() {
    let limit = InFlightLimit::default();
    let in_flight = offer(&limit, 4 * MS, 1800 * MS, queue).await;
    assert!(in_flight.iter().all(|(due, attempt)| due.since(attempt.2.ends) < nanos(300 * MS)));
    let Err(Some(mut delayed)) = ask(&limit, TIME_LIMIT, Route::default()) else { panic!() };
    assert!(admit_with(&limit, TIME_LIMIT, Route::named("other")).is_some());
    assert!(limit.gate().blocks_hedges(Route::default()));
    assert_eq!((limit.snapshot().is_engaged(), limit.snapshot().rejections()), (false, 0));
    advance(TIME_LIMIT).await;
    let time = TimeLimit::call(Time::now(), nanos(MS));
    let frame = Frame { limit: time, ..Frame::EMPTY };
    let attempt = AttemptStart::new(&frame);
    assert!(matches!(limit.gate().turn(&mut delayed, &attempt, Waker::noop()), Turn::Never(_)));
    assert!(limit.snapshot().is_engaged());
}

#[tokio::test(start_paused = true)]
async fn it_lets_go_when_it_has_not_been_needed_for_twice_the_time() {
    let (limit, changes) = with_changes();
    engage(&limit).await;
    offer(&limit, 50 * MS, 3500 * MS, queue).await;
    assert!(limit.snapshot().is_engaged());
    offer(&limit, 50 * MS, 1500 * MS, queue).await;
    assert_eq!(reasons(&changes), [LimitReason::Timeouts, LimitReason::Recovered]);
}

#[tokio::test(start_paused = true)]
async fn cut_that_does_not_help_is_undone_and_not_tried_again_for_a_while() {
    let (limit, changes) = with_changes();
    engage(&limit).await;
    let left = offer(&limit, 50 * MS, 10_000 * MS, |_| 1200 * MS).await;
    left.into_iter().for_each(|(_, attempt)| attempt.end(Outcome::neutral()));
    success_then(&limit, 1900 * MS, Outcome::timeout()).await;
    assert_eq!(reasons(&changes), [LimitReason::Timeouts, LimitReason::NoEffect]);
    advance(60_000 * MS).await;
    succeed_for_a_while(&limit).await;
    success_then(&limit, 1900 * MS, Outcome::timeout()).await;
    assert!(limit.snapshot().is_engaged());
}

#[tokio::test(start_paused = true)]
async fn other_routes_and_callers_with_over_twice_the_time_are_not_held_to_it() {
    let limit = InFlightLimit::default();
    engage(&limit).await;
    admit(&limit).unwrap();
    assert!(admit_with(&limit, 4000 * MS, Route::default()).is_none());
    assert!(admit_with(&limit, 4001 * MS, Route::default()).is_some());
    assert!(admit_with(&limit, Duration::MAX, Route::default()).is_some());
    assert!(admit_with(&limit, TIME_LIMIT, Route::named("other")).is_some());
}

#[test]
fn limit_that_was_engaged_in_another_paused_runtime_lets_go() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let limit = InFlightLimit::default();
    runtime().unwrap().block_on(async {
        advance(3_600_000 * MS).await;
        engage(&limit).await;
    });
    runtime().unwrap().block_on(async {
        assert!(!limit.snapshot().is_engaged());
        engage(&limit).await;
    });
}
