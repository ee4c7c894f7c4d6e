//! A whole queue, with a plain consumer that takes whichever message has been due the longest.

use std::collections::BTreeSet;

use stormbreak::{BreakerState, CircuitBreaker, Classifier, Dependency, Error};
use tokio::time::{Instant, sleep, sleep_until};

use super::*;

struct Queue {
    /// When each message is first published, and whether it always fails.
    messages: Vec<(Duration, bool)>,
    /// Every message fails until this time.
    outage: Duration,
    latency: Duration,
    /// The consumer takes nothing while the breaker is open.
    pauses: bool,
}

impl Queue {
    fn of(poison: usize, good: usize, latency: Duration, pauses: bool) -> Self {
        let mut messages = vec![(Duration::ZERO, true); poison];
        messages.resize(poison + good, (Duration::ZERO, false));
        Self { messages, outage: Duration::ZERO, latency, pauses }
    }

    /// Consumes for up to ten hours, and gives the counts of acknowledged and parked messages.
    async fn consume(&self, seed: u64) -> (usize, usize) {
        let start = Instant::now();
        let breaker = CircuitBreaker::builder().seed(seed).build().unwrap();
        let dependency = Dependency::builder("backend").breaker(breaker.clone()).build().unwrap();
        let classifier = Classifier::new(|result: &Result<_, Error>| AsGiven.classify(result));
        let backend = service_fn(async |is_poison: bool| {
            let fails = is_poison || start.elapsed() < self.outage;
            sleep(self.latency).await;
            Ok::<_, Error>(if fails { Outcome::transient() } else { Outcome::success() })
        });
        let layer = builder(&RetryBudget::default()).seed(seed).build().unwrap();
        let consumer = layer.layer(dependency.generic(classifier.always_safe()).layer(backend));

        let mut queue: BTreeSet<_> =
            self.messages.iter().enumerate().map(|(id, (at, _))| (start + *at, id, 0)).collect();
        let (mut acknowledged, mut parked) = (0, 0);
        while let Some((due, id, counted)) = queue.pop_first()
            && start.elapsed() < 36_000 * SECOND
        {
            sleep_until(due).await;
            while self.pauses && breaker.state() == BreakerState::Open {
                sleep(SECOND / 10).await;
            }
            let delivery = Delivery::new(self.messages[id].1, counted + 1);
            match consumer.clone().oneshot(delivery).await.unwrap().action() {
                Action::Acknowledge => acknowledged += 1,
                Action::Park(_) => parked += 1,
                action => {
                    let (after, count) = redelivery(action);
                    queue.insert((Instant::now() + after, id, count));
                }
            }
        }
        (acknowledged, parked)
    }
}

#[tokio::test(start_paused = true)]
async fn good_messages_behind_poison_are_delivered_and_the_poison_is_parked() {
    for (seed, latency_ms) in [(1, 1), (2, 50), (3, 200), (4, 3000)] {
        for pauses in [false, true] {
            let mut queue = Queue::of(20, 200, Duration::from_millis(latency_ms), pauses);
            // Poison that was refused can happen to come back last, and then looks like an outage.
            queue.messages.push((3600 * SECOND, false));
            assert_eq!(queue.consume(seed).await, (201, 20), "{latency_ms} ms, {pauses}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn poison_that_looks_like_an_outage_is_parked_once_a_good_message_comes() {
    for pauses in [false, true] {
        let mut queue = Queue::of(50, 0, SECOND / 5, pauses);
        queue.messages.push((3600 * SECOND, false));
        assert_eq!(queue.consume(1).await, (1, 50), "{pauses}");
    }
}

#[tokio::test(start_paused = true)]
async fn poison_message_alone_is_parked() {
    assert_eq!(Queue::of(1, 0, SECOND / 5, false).consume(1).await, (0, 1));
}

#[tokio::test(start_paused = true)]
async fn outage_parks_nothing() {
    for (seed, messages, latency_ms) in
        [(1, 3, 1), (1, 10, 1), (2, 200, 1), (3, 200, 200), (4, 30, 9000)]
    {
        for pauses in [false, true] {
            let queue = Queue::of(0, messages, Duration::from_millis(latency_ms), pauses);
            let ends = Queue { outage: 900 * SECOND, ..queue }.consume(seed).await;
            assert_eq!(ends, (messages, 0), "{latency_ms} ms, {pauses}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_poison_messages_at_the_end_of_a_queue_are_parked() {
    let mut queue = Queue::of(0, 5, SECOND / 5, false);
    queue.messages.extend([(SECOND, true); 2]);
    assert_eq!(queue.consume(1).await, (5, 2));
}

#[tokio::test]
async fn consumer_that_starts_in_an_outage_parks_none_of_the_backlog() {
    let layer = builder(&ample_budget()).build().unwrap();
    let mut counted = [1; 20];
    for _ in 0..10 {
        for counted in &mut counted {
            *counted = redelivery(deliver(&layer, Outcome::transient(), *counted + 1).await).1;
        }
    }
    assert!(counted.iter().all(|&counted| counted <= 2), "{counted:?}");
}

#[tokio::test]
async fn failure_of_the_dependency_parks_nothing_whatever_the_limit_or_the_hint() {
    let failure = Outcome::success().not_done(stormbreak::Blame::Dependency);
    for (deliveries, count, counted) in [(5, 1, 1), (5, 2, 1), (5, 5, 4), (1, 1, 0)] {
        for outcome in [failure, failure.retry_after(Duration::MAX), Outcome::never_sent()] {
            let layer = builder(&ample_budget()).deliveries(deliveries).build().unwrap();
            let (after, now_counted) = redelivery(deliver(&layer, outcome, count).await);
            assert_eq!(now_counted, counted);
            assert!(after <= 3_610 * SECOND);
        }
    }
}
