use super::*;

fn send_on(rig: &Rig, route: impl std::hash::Hash, health: Health, count: usize) -> usize {
    let route = Route::named(route);
    let admitted = (0..count).filter_map(|_| admit(&rig.breaker, First, route).ok());
    admitted.map(|attempt| attempt.end(health)).count()
}

#[tokio::test(start_paused = true)]
async fn healthy_route_goes_through_and_does_not_close_it_for_the_broken_one() {
    let rig = Rig::new().opened().await;
    assert_eq!(send_on(&rig, "healthy", Success, 100), 100);
    assert!(admit(&rig.breaker, Retry, Route::named("healthy")).is_ok());
    assert_eq!((rig.send(Success, 100), rig.announced()), (0, vec![Open]));
}

#[tokio::test(start_paused = true)]
async fn route_is_held_back_after_three_failures_in_a_row() {
    let rig = Rig::new().opened().await;
    for (health, count) in [(Failure, 2), (Success, 1), (Failure, 2), (Success, 1)] {
        assert_eq!(send_on(&rig, "other", health, count), count);
    }
    assert_eq!(send_on(&rig, "other", Failure, 100), 3);
}

#[tokio::test(start_paused = true)]
async fn quiet_route_is_probed_although_a_busy_one_takes_every_turn() {
    let rig = Rig::new().opened().await;
    send_on(&rig, "quiet", Failure, 3);
    for _ in 0..500 {
        assert_eq!(send_on(&rig, "quiet", Failure, usize::from(rig.state() == Open)), 0);
        advance(ms(1)).await;
        rig.send(Failure, 1);
    }
    assert_eq!((send_on(&rig, "quiet", Success, 1), rig.state()), (1, Ramping));
}

#[tokio::test(start_paused = true)]
async fn paths_that_are_all_different_are_soon_treated_as_one_route() {
    let rig = Rig::new().opened().await;
    let sent: usize = (0..10_000).map(|path| send_on(&rig, path, Failure, 1)).sum();
    assert_eq!(sent, 63 + 3);
}

#[tokio::test(start_paused = true)]
async fn failures_of_an_earlier_outage_are_not_held_against_a_route() {
    let rig = Rig::new().opened().await;
    send_on(&rig, "other", Failure, 3);
    rig.until_probe().await;
    rig.send(Success, 1);
    advance(ms(300)).await;
    rig.fail_until_open(10).await;
    assert_eq!(send_on(&rig, "other", Success, 100), 100);
}

#[tokio::test(start_paused = true)]
async fn ratio_spares_a_route_that_has_not_failed_and_forcing_it_open_does_not() {
    let rig = Rig::with(CircuitBreaker::builder().min_attempts(2));
    rig.send(Failure, 1);
    send_on(&rig, "other", Failure, 1);
    assert_eq!([send_on(&rig, "other", Success, 9), send_on(&rig, "healthy", Success, 9)], [0, 9]);
    rig.breaker.force_open();
    assert_eq!(send_on(&rig, "healthy", Success, 9), 0);
}
