use super::*;

fn figures(budget: &RetryBudget) -> (u64, u64) {
    (budget.snapshot().calls(), budget.snapshot().retries())
}

#[tokio::test(start_paused = true)]
async fn first_deliveries_fill_the_budget_and_redeliveries_draw_on_it() {
    let budget = RetryBudget::builder().strict().build().unwrap();
    let layer = builder(&budget).build().unwrap();
    let mut handled_again = 0;
    for _ in 0..1_000 {
        assert_eq!(redelivery(deliver(&layer, Outcome::transient(), 1).await).1, 1);
        let consumer = layer.layer(service_fn(async |()| Ok::<_, ()>(Outcome::transient())));
        let decision = consumer.oneshot(Delivery::new((), 2)).await.unwrap();
        handled_again += u32::from(decision.result().is_some());
    }
    assert_eq!(handled_again, 100);
    assert_eq!(figures(&budget), (1_000, 100));
}

#[tokio::test(start_paused = true)]
async fn spent_budget_holds_even_the_last_delivery_without_running_the_handler() {
    let budget = RetryBudget::builder().strict().build().unwrap();
    let layer = builder(&budget).build().unwrap();
    for _ in 0..1_000 {
        let consumer = layer.layer(service_fn(async |()| Ok::<_, ()>(Outcome::failure())));
        let decision = consumer.oneshot(Delivery::new((), 5)).await.unwrap();
        let (after, count) = redelivery(decision.action());
        assert!(decision.result().is_none());
        assert_eq!(count, 4);
        assert!((5 * SECOND..=10 * SECOND).contains(&after));
    }
    assert_eq!(figures(&budget), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn backlog_drains_at_full_speed_once_redeliveries_succeed() {
    let layer = builder(&RetryBudget::default()).build().unwrap();
    for _ in 0..1_000 {
        assert_eq!(deliver(&layer, Outcome::success(), 2).await, Action::Acknowledge);
    }
}

#[tokio::test(start_paused = true)]
async fn abandoned_redelivery_stays_charged() {
    let budget = RetryBudget::default();
    let layer = builder(&budget).build().unwrap();
    let hanging = service_fn(|()| std::future::pending::<Result<Outcome, ()>>());
    tokio::time::timeout(SECOND, deliver_to(&layer, hanging, 2)).await.unwrap_err();
    assert_eq!(figures(&budget), (0, 1));
}
