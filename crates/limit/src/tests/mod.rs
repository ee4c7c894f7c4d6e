mod handle;
mod rules;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use stormbreak_core::control::{AttemptEnd, AttemptStart, Control, Turn};
use stormbreak_core::internal::{Frame, Time, TimeLimit, nanos};
use stormbreak_core::{Classifier, ErrorKind, Outcome, Route};
use tokio::time::advance;
use tower::{Layer, Service, service_fn};

use crate::gate::Permit;
use crate::{InFlightLimit, InFlightLimitLayer, LimitChange, LimitReason};

const MS: Duration = Duration::from_millis(1);
const TIME_LIMIT: Duration = Duration::from_secs(2);

struct Admitted(InFlightLimit, Permit, TimeLimit, Route);

impl Admitted {
    fn end(self, outcome: Outcome) {
        self.0.gate().record(self.1, &AttemptEnd::new(self.2, outcome.into(), self.3));
    }
}

/// Gives the permit back if the attempt is told to wait.
fn ask(limit: &InFlightLimit, time: Duration, route: Route) -> Result<Admitted, Option<Permit>> {
    let time = TimeLimit::call(Time::now(), u64::MAX).within(Time::now().plus(nanos(time)));
    let (mut frame, mut permit) = (Frame::EMPTY, Permit::default());
    (frame.stack.route, frame.limit) = (route, time);
    match limit.gate().turn(&mut permit, &AttemptStart::new(&frame), Waker::noop()) {
        Turn::Now => Ok(Admitted(limit.clone(), permit, time, route)),
        Turn::Never(_) => Err(None),
        _ => Err(Some(permit)),
    }
}

fn admit_with(limit: &InFlightLimit, time: Duration, route: Route) -> Option<Admitted> {
    ask(limit, time, route).ok()
}

fn admit(limit: &InFlightLimit) -> Option<Admitted> {
    admit_with(limit, TIME_LIMIT, Route::default())
}

/// Has one attempt succeed after `latency`, and then ends those of 1.5 s with `outcome` when their
/// time is up.
async fn success_then(limit: &InFlightLimit, latency: Duration, outcome: Outcome) {
    let last_success = admit(limit).unwrap();
    advance(latency).await;
    last_success.end(Outcome::success());
    let mut attempts = VecDeque::new();
    for tick in 0..35 {
        attempts.extend((tick < 15).then(|| admit(limit).unwrap()));
        if tick >= 20 {
            attempts.pop_front().unwrap().end(outcome);
        }
        advance(100 * MS).await;
    }
}

/// Makes timeouts unusual again.
async fn succeed_for_a_while(limit: &InFlightLimit) {
    for _ in 0..50 {
        let attempt = admit(limit).unwrap();
        advance(100 * MS).await;
        attempt.end(Outcome::success());
    }
}

async fn engage(limit: &InFlightLimit) {
    success_then(limit, 1900 * MS, Outcome::timeout()).await;
    assert_eq!(limit.snapshot().limit(), Some(1));
}

fn with_changes() -> (InFlightLimit, Arc<Mutex<Vec<LimitChange>>>) {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let heard = changes.clone();
    let builder =
        InFlightLimit::builder().on_change(move |it| heard.lock().unwrap().push(it.clone()));
    (builder.build().unwrap(), changes)
}
