use super::*;

#[tokio::test(start_paused = true)]
async fn fixed_limit_admits_exactly_its_number_and_can_be_changed() {
    let limit = InFlightLimit::builder().max_in_flight(2).build().unwrap();
    let (first, _second) = (admit(&limit).unwrap(), admit(&limit).unwrap());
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
    assert_eq!((it.is_engaged(), it.reason(), it.limit()), (true, LimitReason::Timeouts, Some(1)));
    assert_eq!((it.latency(), it.time_limit(), it.scope()), (1900 * MS, TIME_LIMIT, Some("db")));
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
    success_then(&scope, 1900 * MS, Outcome::timeout()).await;
    assert!(!scope.snapshot().is_engaged());
    limit.set_adaptive(true);
    succeed_for_a_while(&scope).await;
    engage(&scope).await;
}

#[tokio::test(start_paused = true)]
async fn scopes_adapt_apart_and_share_the_fixed_limit() {
    let limit = InFlightLimit::builder().max_in_flight(20).build().unwrap();
    engage(&limit.scope("slow")).await;
    assert!(limit.snapshot().is_engaged() && !limit.scope("fast").snapshot().is_engaged());
    assert!((0..20).all(|_| admit(&limit.scope("fast")).is_some()));
    assert!(admit(&limit.scope("other")).is_none());
    assert_eq!(limit.snapshot().in_flight(), 20);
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
