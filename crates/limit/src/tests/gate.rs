use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control};
use stormbreak_core::internal::{Frame, Time, TimeLimit, nanos};
use stormbreak_core::{Classifier, ErrorKind, Outcome};
use tokio::time::advance;
use tower::{Layer, Service, service_fn};

use crate::gate::Permit;
use crate::{InFlightLimit, InFlightLimitLayer, LimitChange, LimitReason};

const MS: Duration = Duration::from_millis(1);
const TIME_LIMIT: Duration = Duration::from_secs(2);

struct Admitted(InFlightLimit, Permit, TimeLimit);

impl Admitted {
    fn end(self, outcome: Outcome) {
        self.0.gate().record(self.1, &AttemptEnd::new(self.2, outcome.into(), Default::default()));
    }
}

fn admit_with(limit: &InFlightLimit, time: Duration, earlier_attempts: u32) -> Option<Admitted> {
    let time = TimeLimit::call(Time::now(), u64::MAX).within(Time::now().plus(nanos(time)));
    let mut frame = Frame::EMPTY;
    (frame.stack.under_loop, frame.stack.attempt) = (true, earlier_attempts);
    let attempt = AttemptStart::new(time, &frame, true);
    Some(Admitted(limit.clone(), limit.gate().admit(&attempt).ok()?, time))
}

fn admit(limit: &InFlightLimit) -> Option<Admitted> {
    admit_with(limit, TIME_LIMIT, 0)
}

/// Sends ten attempts, 50 ms apart, and ends them all with `outcome` when their time is up.
async fn end_ten_late(limit: &InFlightLimit, outcome: Outcome) {
    let mut attempts = Vec::new();
    for _ in 0..10 {
        advance(50 * MS).await;
        attempts.push(admit(limit).unwrap());
    }
    advance(TIME_LIMIT).await;
    attempts.into_iter().for_each(|attempt| attempt.end(outcome));
}

async fn engage(limit: &InFlightLimit) {
    end_ten_late(limit, Outcome::timeout()).await;
    assert_eq!(limit.snapshot().limit(), Some(0));
}

fn with_changes() -> (InFlightLimit, Arc<Mutex<Vec<LimitChange>>>) {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let heard = changes.clone();
    let builder =
        InFlightLimit::builder().on_change(move |it| heard.lock().unwrap().push(it.clone()));
    (builder.build().unwrap(), changes)
}

#[tokio::test(start_paused = true)]
async fn fixed_limit_admits_exactly_its_number_and_can_be_changed() {
    let limit = InFlightLimit::builder().max_in_flight(2).build().unwrap();
    let (first, _second) = (admit(&limit).unwrap(), admit_with(&limit, TIME_LIMIT, 1).unwrap());
    assert!(admit(&limit).is_none());
    let it = limit.snapshot();
    assert_eq!(
        (it.in_flight(), it.limit(), it.is_engaged(), it.rejections()),
        (2, Some(2), false, 1)
    );

    first.end(Outcome::failure());
    assert!(admit(&limit).is_some() && admit(&limit).is_none());
    limit.set_max_in_flight(Some(3)).unwrap();
    assert!(admit(&limit).is_some() && admit(&limit).is_none());
    limit.set_max_in_flight(None).unwrap();
    assert!(admit(&limit).is_some() && limit.snapshot().limit().is_none());
}

#[test]
fn fixed_limit_of_zero_is_an_error_that_names_the_setting() {
    let error = InFlightLimit::builder().max_in_flight(0).build().unwrap_err();
    assert!(error.to_string().contains("max_in_flight"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn dropped_call_gives_its_place_back() {
    let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
    let classifier = Classifier::new(|_: &Result<(), std::io::Error>| Outcome::success());
    let inner = service_fn(|()| std::future::pending());
    let mut service = InFlightLimitLayer::new(limit.clone(), classifier).layer(inner);
    let first = service.call(());
    assert_eq!(service.call(()).await.unwrap_err().kind(), ErrorKind::OverLimit);
    drop(first);
    assert!(limit.snapshot().in_flight() == 0 && admit(&limit).is_some());
}

#[tokio::test(start_paused = true)]
async fn engaging_is_announced_with_its_evidence() {
    let (limit, changes) = with_changes();
    engage(&limit.scope("db")).await;
    let [it] = &changes.lock().unwrap()[..] else { panic!("{changes:?}") };
    assert_eq!((it.is_engaged(), it.reason(), it.limit()), (true, LimitReason::Timeouts, Some(0)));
    assert_eq!((it.latency(), it.time_limit(), it.scope()), (TIME_LIMIT, TIME_LIMIT, Some("db")));
}

#[tokio::test(start_paused = true)]
async fn slow_errors_are_not_evidence() {
    for outcome in [Outcome::transient(), Outcome::throttled(), Outcome::neutral()] {
        let limit = InFlightLimit::default();
        end_ten_late(&limit, outcome).await;
        assert_eq!((limit.snapshot().is_engaged(), limit.snapshot().in_flight()), (false, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn limit_of_zero_admits_one_first_attempt_in_each_gap() {
    let limit = InFlightLimit::default();
    engage(&limit).await;
    assert!(admit(&limit).is_some() && admit(&limit).is_none());
    advance(1999 * MS).await;
    assert!(admit(&limit).is_none());
    advance(MS).await;
    assert!(admit_with(&limit, TIME_LIMIT, 1).is_none(), "a retry is never a probe");
    assert!(admit(&limit).is_some());
}

#[tokio::test(start_paused = true)]
async fn retries_leave_a_quarter_of_the_places_to_first_attempts() {
    let limit = InFlightLimit::default();
    engage(&limit).await;
    for places in [1, 2, 4] {
        let attempts: Vec<_> = (0..places).map(|_| admit(&limit).unwrap()).collect();
        for attempt in attempts.into_iter().rev() {
            advance(10 * MS).await;
            attempt.end(Outcome::success());
        }
    }
    assert_eq!(limit.snapshot().limit(), Some(8));
    let admitted = |earlier| std::iter::from_fn(|| admit_with(&limit, TIME_LIMIT, earlier)).count();
    assert_eq!((admitted(1), admitted(0)), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn caller_with_over_twice_the_time_is_not_held_to_the_limit() {
    let limit = InFlightLimit::default();
    engage(&limit).await;
    admit(&limit).unwrap();
    assert!(admit_with(&limit, 4000 * MS, 0).is_none());
    assert!(admit_with(&limit, 4001 * MS, 0).is_some());
    assert!(admit_with(&limit, Duration::MAX, 0).is_some());
}

#[tokio::test(start_paused = true)]
async fn first_attempt_after_a_pause_finds_no_limit() {
    let (limit, changes) = with_changes();
    engage(&limit).await;
    advance(5000 * MS).await;
    assert!((0..100).all(|_| admit(&limit).is_some()));
    assert_eq!(changes.lock().unwrap()[1].reason(), LimitReason::Idle);
}

#[tokio::test(start_paused = true)]
async fn switching_off_lets_go_in_every_scope_until_it_is_switched_on() {
    let (limit, changes) = with_changes();
    let scope = limit.scope("db");
    engage(&scope).await;
    limit.set_adaptive(false);
    assert_eq!(changes.lock().unwrap()[1].reason(), LimitReason::SwitchedOff);
    end_ten_late(&scope, Outcome::timeout()).await;
    assert!(!scope.snapshot().is_engaged());
    limit.set_adaptive(true);
    for _ in 0..3 {
        end_ten_late(&scope, Outcome::timeout()).await;
        if scope.snapshot().is_engaged() {
            return;
        }
    }
    panic!("it did not engage again");
}

#[tokio::test(start_paused = true)]
async fn scopes_adapt_apart_and_share_the_fixed_limit() {
    let limit = InFlightLimit::builder().max_in_flight(10).build().unwrap();
    engage(&limit.scope("slow")).await;
    assert!(limit.snapshot().is_engaged() && !limit.scope("fast").snapshot().is_engaged());
    assert!((0..10).all(|_| admit(&limit.scope("fast")).is_some()));
    assert!(admit(&limit.scope("other")).is_none());
    assert_eq!(limit.snapshot().in_flight(), 10);
}

#[tokio::test(start_paused = true)]
async fn full_map_forgets_only_scopes_that_are_neither_used_nor_engaged() {
    let limit = InFlightLimit::builder().max_scopes(1).build().unwrap();
    let is_unkept =
        |name: &str| !Arc::ptr_eq(limit.scope(name).gate().arc(), limit.scope(name).gate().arc());
    assert!(is_unkept(&"x".repeat(513)) && !is_unkept(&"x".repeat(512)));

    let held = limit.scope("held");
    assert!(is_unkept("other"));
    engage(&held).await;
    drop(held);
    assert!(is_unkept("other"));
    advance(5000 * MS).await;
    assert!(!is_unkept("other"));
}

#[test]
fn reasons_have_the_names_that_logs_and_dashboards_use() {
    use LimitReason::*;
    let names =
        [GrowingQueue, Timeouts, Recovered, NoEffect, Idle, SwitchedOff].map(|it| it.to_string());
    assert_eq!(
        names,
        ["growing_queue", "timeouts", "recovered", "no_effect", "idle", "switched_off"]
    );
}

#[test]
fn handle_reports_its_settings() {
    let limit = InFlightLimit::builder().max_in_flight(7).adaptive(false).build().unwrap();
    assert_eq!((limit.max_in_flight(), limit.is_adaptive()), (Some(7), false));
    let limit = InFlightLimit::default();
    assert_eq!((limit.max_in_flight(), limit.is_adaptive()), (None, true));
    assert_eq!(limit.snapshot().rejections(), 0);
}

#[tokio::test(start_paused = true)]
async fn growing_queue_of_successes_engages_the_limit_and_is_announced_with_its_figures() {
    let (limit, changes) = with_changes();
    // Each 10 ms, two attempts arrive and one is served.
    let mut queue = std::collections::VecDeque::new();
    while !limit.snapshot().is_engaged() {
        for _ in 0..2 {
            advance(5 * MS).await;
            queue.push_back(admit(&limit).unwrap());
        }
        queue.pop_front().unwrap().end(Outcome::success());
        assert!(queue.len() < 220, "it did not engage");
    }
    assert!(limit.gate().blocks_hedges(Default::default()));
    limit.set_adaptive(false);
    assert!(!limit.gate().blocks_hedges(Default::default()));

    let [engaged, released] = &changes.lock().unwrap()[..] else { panic!("{changes:?}") };
    assert_eq!((engaged.reason(), engaged.in_flight()), (LimitReason::GrowingQueue, queue.len()));
    assert!((100..=103).contains(&engaged.throughput()), "{engaged:?}");
    assert!((180..=186).contains(&engaged.limit().unwrap()), "{engaged:?}");
    assert_eq!((released.is_engaged(), released.limit()), (false, None));
}

#[tokio::test(start_paused = true)]
async fn calm_limit_still_notices_timeouts() {
    let limit = InFlightLimit::default();
    admit(&limit).unwrap().end(Outcome::success());
    for _ in 0..2 {
        assert!(!limit.snapshot().is_engaged());
        end_ten_late(&limit, Outcome::timeout()).await;
    }
    assert!(limit.snapshot().is_engaged());
}

#[tokio::test(start_paused = true)]
async fn attempt_that_is_not_sent_gives_its_place_back() {
    let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
    limit.gate().release(admit(&limit).unwrap().1);
    assert!(limit.snapshot().in_flight() == 0 && admit(&limit).is_some());
}

#[tokio::test(start_paused = true)]
async fn subscribers_hear_changes_while_they_live_and_the_first_names_the_limit() {
    let (limit, heard) = (InFlightLimit::default(), Arc::new(Mutex::new(Vec::new())));
    let [first, _second, _third] = ["first", "second", "third"].map(|name| {
        let heard = heard.clone();
        let listener: Arc<stormbreak_core::internal::Listener<LimitChange>> =
            Arc::new(move |_| heard.lock().unwrap().push(name));
        limit.subscribe(&name.into(), &listener);
        listener
    });
    drop(first);
    engage(&limit).await;
    assert_eq!(*heard.lock().unwrap(), ["second", "third"]);
    assert_eq!(limit.gate().shared.listeners.name(), Some("first"));
}

#[test]
fn layer_is_ready_only_when_its_service_is() {
    struct NeverReady;

    impl Service<()> for NeverReady {
        type Response = ();
        type Error = std::io::Error;
        type Future = std::future::Pending<std::io::Result<()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
            Poll::Pending
        }

        fn call(&mut self, (): ()) -> Self::Future {
            std::future::pending()
        }
    }

    let classifier = Classifier::new(|_: &Result<(), std::io::Error>| Outcome::success());
    let mut service =
        InFlightLimitLayer::new(InFlightLimit::default(), classifier).layer(NeverReady);
    assert!(service.poll_ready(&mut Context::from_waker(Waker::noop())).is_pending());
}
