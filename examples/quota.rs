//! A control of your own: each tenant may send a number of attempts a second to one dependency. An
//! attempt beyond that waits for its turn, unless its call's deadline would come first.
//!
//! `cargo run --example quota`

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use futures_util::future::join_all;
use stormbreak::control::{AttemptStart, Control, ControlLayer, Turn};
use stormbreak::{BoxError, Classifier, Dependency, Outcome, Rejection, context};
use tokio::time::Instant;
use tower::ServiceBuilder;

/// One tenant's quota. Retries use it up too, since the dependency has to serve them.
struct Quota {
    gap: Duration,
    next_turn: Mutex<Instant>,
}

impl Quota {
    fn per_second(attempts: u32) -> Arc<Self> {
        let gap = Duration::from_secs(1) / attempts;
        Arc::new(Self { gap, next_turn: Mutex::new(Instant::now()) })
    }
}

impl Control for Quota {
    /// When the attempt may be sent.
    type Permit = Instant;

    /// Gives out turns in order of arrival. The deadline bounds the line.
    fn admit(&self, attempt: &AttemptStart) -> Result<Instant, Rejection> {
        let mut next_turn = self.next_turn.lock().unwrap_or_else(PoisonError::into_inner);
        let wait = next_turn.saturating_duration_since(Instant::now());
        if attempt.may_wait_until().left(attempt.now()).is_some_and(|left| left < wait) {
            return Err(Rejection::by_control("tenant quota").with_retry_after(wait));
        }
        let turn = Instant::now() + wait;
        *next_turn = turn + self.gap;
        Ok(turn)
    }

    fn turn(&self, turn: &mut Instant, _attempt: &AttemptStart, _waker: &Waker) -> Turn {
        let wait = turn.saturating_duration_since(Instant::now());
        if wait.is_zero() { Turn::Now } else { Turn::After(wait) }
    }
}

#[derive(Clone, Copy)]
struct Search {
    tenant: &'static str,
    query: &'static str,
}

/// Stands in for the dependency.
async fn search_index(_search: Search) -> io::Result<&'static str> {
    Ok("found")
}

/// Reads a result for either error type: the index's own, or the one that the quota's layer returns.
fn outcome<E>(result: &Result<&'static str, E>) -> Outcome {
    if result.is_ok() { Outcome::success() } else { Outcome::transient() }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let quotas = HashMap::from([("acme", Quota::per_second(1)), ("globex", Quota::per_second(1))]);
    // Unknown tenants share one quota, so that made-up names cannot fill the memory.
    let (quotas, unknown) = (Arc::new(quotas), Quota::per_second(1));
    let quota_of = move |search: &Search| quotas.get(search.tenant).unwrap_or(&unknown).clone();

    let index = Dependency::builder("index").deadline(Duration::from_millis(2500)).build()?;
    let client = ServiceBuilder::new()
        .layer(index.generic(Classifier::new(outcome).always_safe()))
        .layer(ControlLayer::new(Classifier::new(outcome), quota_of))
        .service_fn(search_index);

    let start = Instant::now();
    let searches = [
        ("acme", "lamps"),
        ("acme", "desks"),
        ("acme", "chairs"),
        ("acme", "rugs"),
        ("globex", "lamps"),
    ];
    join_all(searches.map(async |(tenant, query)| {
        let search = Search { tenant, query };
        let (result, report) = context::reported(client.send(search)).await;
        let answer = result.map_or_else(|error| error.to_string(), String::from);
        let (seconds, attempts) =
            (start.elapsed().as_secs_f64(), report.map_or(0, |it| it.attempts()));
        println!(
            "after {seconds:.0} s, {} {}: {answer} (attempts: {attempts})",
            search.tenant, search.query
        );
    }))
    .await;
    Ok(())
}
