use std::collections::HashSet;

use stormbreak::redelivery::ParkReason;
use tower::ServiceBuilder;

use super::*;

#[tokio::test]
async fn success_is_acknowledged_and_poison_is_parked_at_once() {
    let layer = builder(&ample_budget()).build().unwrap();
    for count in [0, 1, 3, 5] {
        assert_eq!(deliver(&layer, Outcome::success(), count).await, Action::Acknowledge);
        for poison in [Outcome::failure(), Outcome::neutral(), Outcome::failure().do_not_retry()] {
            assert_eq!(deliver(&layer, poison, count).await, Action::Park(ParkReason::Poison));
        }
    }
}

#[tokio::test]
async fn failure_that_may_pass_is_redelivered_until_the_cap() {
    let marked = Outcome::transient().do_not_retry();
    for outcome in [Outcome::transient(), Outcome::timeout(), Outcome::throttled(), marked] {
        let layer = builder(&ample_budget()).deliveries(3).build().unwrap();
        assert_eq!(redelivery(deliver(&layer, outcome, 1).await).1, 1);
        assert_eq!(redelivery(deliver(&layer, outcome, 2).await).1, 2);
        assert_eq!(deliver(&layer, outcome, 3).await, Action::Park(ParkReason::OutOfDeliveries));
    }
}

#[tokio::test]
async fn message_that_kills_its_consumers_is_parked_unhandled() {
    let layer = builder(&ample_budget()).build().unwrap();
    for count in [6, u32::MAX] {
        let consumer = layer.layer(service_fn(async |()| Ok::<_, ()>(Outcome::success())));
        let decision = consumer.oneshot(Delivery::new((), count)).await.unwrap();
        assert_eq!(decision.action(), Action::Park(ParkReason::Unfinished));
        assert!(decision.result().is_none());
    }
}

#[tokio::test]
async fn delays_spread_over_a_range_that_doubles_up_to_the_cap() {
    let layer = builder(&ample_budget()).deliveries(u32::MAX).cap(5 * SECOND).build().unwrap();
    for (count, seconds) in [(1, 1), (2, 2), (3, 4), (4, 5), (65, 5), (u32::MAX - 1, 5)] {
        let mut delays = HashSet::new();
        for _ in 0..200 {
            deliver(&layer, Outcome::success(), 1).await;
            delays.insert(redelivery(deliver(&layer.clone(), Outcome::reset(), count).await).0);
        }
        let range = seconds * SECOND;
        assert_eq!(delays.len(), 200);
        assert!(*delays.iter().min().unwrap() < range / 10);
        assert!((range * 9 / 10..=range).contains(delays.iter().max().unwrap()));
    }
}

#[tokio::test]
async fn hint_is_never_undercut_and_one_too_long_parks() {
    let layer = builder(&ample_budget()).cap(SECOND).build().unwrap();
    let hinted = |wait| deliver(&layer, Outcome::throttled().retry_after(wait), 1);
    let (first, second) = (redelivery(hinted(90 * SECOND).await), hinted(90 * SECOND).await);
    assert!((90 * SECOND..=91 * SECOND).contains(&first.0));
    assert_ne!(first, redelivery(second));
    for wait in [3_601 * SECOND, Duration::MAX] {
        deliver(&layer, Outcome::success(), 1).await;
        assert_eq!(hinted(wait).await, Action::Park(ParkReason::HintTooLong));
    }
}

#[tokio::test]
async fn extreme_settings_do_not_panic() {
    let longest = Duration::MAX;
    let settings = builder(&ample_budget()).base(longest).cap(longest).max_hint(longest);
    let layer = settings.hold(longest).build().unwrap();
    let (after, _) = redelivery(deliver(&layer, Outcome::reset().retry_after(longest), 4).await);
    assert_eq!(after, Duration::from_nanos(u64::MAX));
}

#[test]
fn bad_settings_are_named() {
    let settings = builder(&ample_budget());
    assert_eq!(settings.clone().deliveries(0).build().err().unwrap().setting(), "deliveries");
    assert_eq!(settings.hold(Duration::ZERO).build().err().unwrap().setting(), "hold");
}

#[tokio::test(start_paused = true)]
async fn consumer_can_be_spawned_keeps_its_error_and_leaks_no_permit() {
    let consumer = ServiceBuilder::new()
        .layer(builder(&ample_budget()).build().unwrap())
        .concurrency_limit(1)
        .service_fn(|()| async { Err::<Outcome, _>("no such account") });
    for (count, result) in [(9, None), (1, Some(Err("no such account"))), (9, None)] {
        let task = tokio::spawn(consumer.clone().oneshot(Delivery::new((), count)));
        let decision = tokio::time::timeout(SECOND, task).await.unwrap().unwrap().unwrap();
        assert_eq!(decision.into_result(), result);
    }
}
