//! A task that makes nothing but rejected calls still lets other tasks run.

use std::time::Duration;

use stormbreak::control::{AttemptStart, Control, ControlLayer};
use stormbreak::{
    CircuitBreakerLayer, DeadlineLayer, InFlightLimit, InFlightLimitLayer, Outcome, Overrides,
    Rejection, SharedPause, SharedPauseLayer, context,
};
use tower::{Layer, ServiceExt};

use crate::support::*;

/// Fails unless another task gets to run while `rejected` is called in a loop.
async fn lets_others_run(name: &str, rejected: impl AsyncFn() -> bool) {
    let other = tokio::spawn(async {});
    for _ in 0..300 {
        assert!(rejected().await, "{name} did not reject");
    }
    assert!(other.is_finished(), "{name} never yielded");
}

struct Closed;

impl Control for Closed {
    type Permit = ();

    fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
        Err(Rejection::by_control("closed"))
    }
}

#[tokio::test(start_paused = true)]
async fn every_rejection_lets_the_runtime_run() {
    let (open, pause) = (Setup::new(1), SharedPause::default());
    open.breaker.force_open();
    let full = Setup {
        limit: InFlightLimit::builder().max_in_flight(1).build().unwrap(),
        ..Setup::new(1)
    };
    let limited =
        Client::new(InFlightLimitLayer::new(full.limit.clone(), SAFE).layer(Backend::hung()));
    let _only_place = tower::Service::call(limited.clone().ready().await.unwrap(), ());
    let throttled = Backend::script(&[Outcome::throttled().retry_after(ms(60_000))]);
    let paused = Client::new(SharedPauseLayer::new(pause, SAFE).layer(throttled));
    assert!(paused.clone().oneshot(()).await.is_ok());
    let closed = Client::new(ControlLayer::new(SAFE, |(): &()| Closed).layer(Backend::hung()));
    let expired = Setup { deadline: ms(1), ..Setup::new(1) };

    let mut clients = vec![
        (
            "breaker",
            Client::new(
                CircuitBreakerLayer::new(open.breaker.clone(), SAFE).layer(Backend::hung()),
            ),
        ),
        ("deadline", Client::new(DeadlineLayer::new(Duration::ZERO).layer(Backend::hung()))),
        ("limit", limited),
        ("pause", paused.clone()),
        ("control", closed.clone()),
    ];
    for stack in STACKS {
        clients.extend([
            ("stack's breaker", open.client(stack, Backend::hung())),
            ("stack's pause", Setup::new(1).client(stack, paused.clone())),
            ("stack's control", Setup::new(1).client(stack, closed.clone())),
        ]);
        let client = expired.client(stack, Backend::hung());
        let call =
            async || context::with_deadline(Duration::ZERO, client.clone().oneshot(())).await;
        lets_others_run("stack's deadline", async || call().await.is_err()).await;
    }
    for (name, client) in clients {
        lets_others_run(name, async || client.clone().oneshot(()).await.is_err()).await;
    }

    let dependency = open.dependency();
    lets_others_run("run", async || dependency.run(async || Ok::<_, ()>(())).await.is_err()).await;
    let by_hand = async || dependency.start_call(Overrides::new()).next_attempt().await.is_err();
    lets_others_run("start_call", by_hand).await;
}
