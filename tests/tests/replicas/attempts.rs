//! Where a call's later attempts go, and what they cost.

use std::io;

use stormbreak::control::{AttemptStart, Control, ControlLayer};
use stormbreak::{
    CircuitBreaker, CircuitBreakerLayer, DeadlineLayer, Hedging, JitterBackoff, JitterBackoffLayer,
    Rejection, Replicas, Report, RetryBudget, RetryBudgetLayer,
};
use tower::{Layer, ServiceBuilder, ServiceExt};

use super::*;

fn set(fleet: &Fleet, names: &[&'static str], seed: u64) -> Replicas<Client> {
    Replicas::builder("orders", fleet.tier(names)).seed(seed).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_retry_goes_to_another_replica() {
    let fleet = Fleet::new(|_| 503);
    for seed in 0..20 {
        let client =
            dependency().build().unwrap().http().layer(set(&fleet, &["a", "b", "c"], seed));
        assert_eq!(client.send(get()).await.unwrap().status(), 503);
        assert_eq!(distinct(fleet.take_visits()), ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_made_stack_steers_its_retries_through_other_layers_and_a_buffer() {
    // The replicas that fail look better than the one that hangs, which a retry must reach all the same.
    let fleet = Fleet::new(|name| if name == "c" { HANGS } else { 503 });
    for seed in 0..20 {
        let stack = ServiceBuilder::new()
            .layer(RetryBudgetLayer::new(RetryBudget::default()))
            .layer(JitterBackoffLayer::new(JitterBackoff::default(), rules()))
            .layer(CircuitBreakerLayer::new(CircuitBreaker::default(), rules()))
            .layer(DeadlineLayer::per_attempt(Duration::from_secs(1)))
            .buffer(8)
            .service(set(&fleet, &["a", "b", "c"], seed));
        assert!(!is_ok(stack.oneshot(get()).await));
        assert_eq!(distinct(fleet.take_visits()), ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_to_another_replica() {
    let fleet = Fleet::new(|_| 200);
    let dependency = dependency().hedging(Hedging::after(LATENCY / 2)).build().unwrap();
    let client = dependency.http().layer(set(&fleet, &["a", "b"], 1));
    let mut hedged = 0;
    for _ in 0..400 {
        assert!(is_ok(client.send(get()).await));
        if let [first, hedge] = &fleet.take_visits()[..] {
            assert_ne!(first, hedge);
            hedged += 1;
        }
    }
    assert!(hedged >= 15, "{hedged}");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_never_left_moves_on_at_once_and_needs_no_retry() {
    let fleet = Fleet::new(|name| if name == "f" { 200 } else { REFUSES });
    for seed in 0..20 {
        let no_retries = JitterBackoff::builder().never_retry().build().unwrap();
        let dependency = dependency().backoff(no_retries).build().unwrap();
        let replicas = set(&fleet, &["a", "b", "c", "d", "e", "f"], seed);
        let start = tokio::time::Instant::now();
        let response = dependency.http_with(rules()).layer(replicas).send(post()).await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.extensions().get::<Report>().unwrap().attempts(), 1);
        assert_eq!(start.elapsed(), LATENCY * fleet.take_visits().len() as u32);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_moves_on_at_most_five_times_and_only_to_untried_replicas() {
    let fleet = Fleet::new(|_| REFUSES);
    for (names, visits) in [(&["a", "b", "c", "d", "e", "f", "g", "h"][..], 6), (&["a", "b"], 2)] {
        let no_retries = JitterBackoff::builder().never_retry().build().unwrap();
        let dependency = dependency().backoff(no_retries).build().unwrap();
        assert!(!is_ok(
            dependency.http_with(rules()).layer(set(&fleet, names, 1)).send(post()).await
        ));
        assert_eq!(fleet.take_visits().len(), visits);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_sent_goes_nowhere_else() {
    let fleet = Fleet::new(|_| 503);
    let client = dependency().build().unwrap().http().layer(set(&fleet, &["a", "b"], 1));
    assert_eq!(client.send(post()).await.unwrap().status(), 503);
    assert_eq!(fleet.take_visits().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_control_sees_where_the_earlier_attempts_went() {
    #[derive(Default)]
    struct Watch(Mutex<Vec<usize>>);

    impl Control for Watch {
        type Permit = ();

        fn admit(&self, attempt: &AttemptStart) -> Result<(), Rejection> {
            self.0.lock().unwrap().push(attempt.tried().iter().count());
            Ok(())
        }
    }

    let (fleet, watch) = (Fleet::new(|_| 503), Arc::new(Watch::default()));
    let client = ServiceBuilder::new()
        .layer(dependency().build().unwrap().http())
        .layer(ControlLayer::new(rules(), |_: &Request<String>| watch.clone()))
        .service(set(&fleet, &["a", "b", "c"], 1));
    client.send(get()).await.unwrap();
    assert_eq!(*watch.0.lock().unwrap(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn run_retries_elsewhere_and_learns_only_from_the_errors_that_count() {
    let tier = Tier::fixed(["broken", "strict", "good"], |name| Ok(*name));
    let replicas = Replicas::builder("db", tier).seed(1).build().unwrap();
    let (db, seen) = (dependency().build().unwrap(), &Mutex::new(Vec::new()));
    let query = |name| async move {
        seen.lock().unwrap().push(name);
        sleep(LATENCY).await;
        match name {
            "broken" => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
            "strict" => Err(io::ErrorKind::NotFound.into()),
            _ => Ok(()),
        }
    };
    let is_reset = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionReset;
    for _ in 0..200 {
        let _ = db.run(|| replicas.run(query)).retry_when(is_reset).await;
        assert_ne!(seen.lock().unwrap().last(), Some(&"broken"));
    }
    let count = |name| seen.lock().unwrap().iter().filter(|it| **it == name).count();
    assert!(count("broken") <= 6 && count("strict") > 70, "{seen:?}");
}
