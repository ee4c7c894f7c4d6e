//! A control that makes attempts wait, as `docs/architecture.md` describes one.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use http::{Request, Response};
use stormbreak::control::{AttemptStart, Control, ControlLayer, Turn};
use stormbreak::http::Http;
use stormbreak::{Dependency, Error, ErrorKind, Rejection, context};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};

const IN_FLIGHT: usize = 2;
const WORK: Duration = Duration::from_millis(100);

/// Lets the first two places of its line go.
#[derive(Default)]
struct TwoAtATime(Mutex<Line>);

#[derive(Default)]
struct Line {
    next_ticket: u64,
    places: Vec<(u64, Option<Waker>)>,
}

impl Control for TwoAtATime {
    type Permit = u64;

    fn admit(&self, _: &AttemptStart) -> Result<u64, Rejection> {
        let mut line = self.0.lock().unwrap();
        let ticket = line.next_ticket;
        line.next_ticket += 1;
        line.places.push((ticket, None));
        Ok(ticket)
    }

    fn turn(&self, permit: &mut u64, _: &AttemptStart, waker: &Waker) -> Turn {
        let mut line = self.0.lock().unwrap();
        let place = line.places.iter().position(|(ticket, _)| ticket == permit).unwrap();
        if place < IN_FLIGHT {
            return Turn::Now;
        }
        line.places[place].1 = Some(waker.clone());
        Turn::WhenWoken
    }

    fn release(&self, permit: u64) {
        let mut line = self.0.lock().unwrap();
        line.places.retain(|(ticket, _)| *ticket != permit);
        let next = line.places.get_mut(IN_FLIGHT - 1).and_then(|(_, waker)| waker.take());
        drop(line);
        if let Some(next) = next {
            next.wake();
        }
    }
}

struct Caller {
    dependency: Dependency,
    control: Arc<TwoAtATime>,
    start: Instant,
    /// The name of each attempt that was sent, and when, in milliseconds.
    sent: Arc<Mutex<Vec<(char, u128)>>>,
}

impl Caller {
    fn new() -> Self {
        Self {
            dependency: Dependency::builder("inventory").build().unwrap(),
            control: Arc::default(),
            start: Instant::now(),
            sent: Arc::default(),
        }
    }

    /// Starts a call, and lets a millisecond pass so that the order of arrival is certain.
    async fn call(&self, name: char, timeout: Duration) -> JoinHandle<Result<(), Error>> {
        let (control, sent, start) = (self.control.clone(), self.sent.clone(), self.start);
        let client = ServiceBuilder::new()
            .layer(self.dependency.http())
            .layer(ControlLayer::new(Http::new(), move |_: &Request<_>| control.clone()))
            .service_fn(move |_: Request<_>| {
                sent.lock().unwrap().push((name, start.elapsed().as_millis()));
                async {
                    sleep(WORK).await;
                    Ok::<_, Infallible>(Response::new(String::new()))
                }
            });
        let request = Request::get("http://inventory/items").body(String::new()).unwrap();
        let call = tokio::spawn(context::with_deadline(
            timeout,
            client.map_response(drop).oneshot(request),
        ));
        sleep(Duration::from_millis(1)).await;
        call
    }

    fn assert_sent(&self, expected: &[(char, u128)]) {
        assert_eq!(*self.sent.lock().unwrap(), expected);
        assert!(self.control.0.lock().unwrap().places.is_empty(), "a permit did not come back");
    }
}

const AMPLE: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn attempts_go_two_at_a_time_in_order_of_arrival() {
    let caller = Caller::new();
    let mut calls = Vec::new();
    for name in 'a'..='e' {
        calls.push(caller.call(name, AMPLE).await);
    }
    for call in calls {
        call.await.unwrap().unwrap();
    }
    caller.assert_sent(&[('a', 0), ('b', 1), ('c', 100), ('d', 101), ('e', 200)]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_waiter_gives_its_place_to_the_next() {
    let caller = Caller::new();
    caller.call('a', AMPLE).await;
    caller.call('b', AMPLE).await;
    let dropped = caller.call('c', AMPLE).await;
    let last = caller.call('d', AMPLE).await;
    dropped.abort();
    last.await.unwrap().unwrap();
    caller.assert_sent(&[('a', 0), ('b', 1), ('d', 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_reaches_its_deadline_is_never_sent() {
    let caller = Caller::new();
    caller.call('a', AMPLE).await;
    caller.call('b', AMPLE).await;
    let late = caller.call('c', Duration::from_millis(50)).await;
    let last = caller.call('d', AMPLE).await;
    let error = late.await.unwrap().unwrap_err();
    assert_eq!(caller.start.elapsed(), Duration::from_millis(52));
    assert_eq!((error.kind(), error.report().attempts()), (ErrorKind::DeadlineExceeded, 0));
    last.await.unwrap().unwrap();
    caller.assert_sent(&[('a', 0), ('b', 1), ('d', 100)]);
}
