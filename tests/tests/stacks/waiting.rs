//! A control of the user's own that makes attempts wait.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use stormbreak::StopReason::*;
use stormbreak::control::{AttemptStart, Control, ControlLayer, Turn};
use stormbreak::{
    BreakerState, Cause, CircuitBreaker, Classifier, ErrorKind, InFlightLimit, Outcome, Overrides,
    Rejection, Route,
};
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::*;

/// Lets attempts go one at a time, in order of arrival, once it is open.
#[derive(Default)]
struct Line(Mutex<State>);

#[derive(Default)]
struct State {
    is_open: bool,
    waiting: VecDeque<(u32, Waker)>,
    asked: Vec<(Route, u32, Option<Cause>)>,
}

impl Line {
    fn around<S: Inner<Error: 'static>>(self: &Arc<Self>, inner: S) -> impl Inner + use<S> {
        let line = self.clone();
        ControlLayer::new(SAFE, move |(): &()| line.clone()).layer(inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock().unwrap();
        change(&mut state);
        state.waiting.front().inspect(|(_, waker)| waker.wake_by_ref());
    }

    async fn open_after(&self, millis: u64) {
        sleep(ms(millis)).await;
        self.change(|state| state.is_open = true);
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().waiting.len()
    }
}

impl Control for Line {
    type Permit = u32;

    fn admit(&self, attempt: &AttemptStart) -> Result<u32, Rejection> {
        let mut state = self.0.lock().unwrap();
        state.asked.push((attempt.route(), attempt.earlier_attempts(), attempt.last_cause()));
        let number = state.asked.len() as u32;
        state.waiting.push_back((number, Waker::noop().clone()));
        Ok(number)
    }

    fn turn(&self, number: &mut u32, _attempt: &AttemptStart, waker: &Waker) -> Turn {
        let mut state = self.0.lock().unwrap();
        let place = state.waiting.iter().position(|(it, _)| it == number).unwrap();
        state.waiting[place].1.clone_from(waker);
        if state.is_open && place == 0 { Turn::Now } else { Turn::WhenWoken }
    }

    fn release(&self, number: u32) {
        self.change(|state| state.waiting.retain(|(it, _)| *it != number));
    }
}

#[tokio::test(start_paused = true)]
async fn writes_wait_in_order_and_each_then_gets_its_whole_attempt_timeout() {
    for stack in STACKS {
        let (line, backend) = (Arc::new(Line::default()), Backend::new(|_| (40, GOOD)));
        let setup =
            Setup { attempt_timeout: Some(ms(50)), rules: Rules { safe: false }, ..Setup::new(1) };
        // The client has one place, which a waiting attempt must not keep for itself.
        let client = setup.client(stack, line.around(ConcurrencyLimit::new(backend.clone(), 1)));
        let start = Instant::now();
        let calls = join_all([(); 3].map(async |()| (ending(&client).await, start.elapsed())));
        let (ended, ()) = tokio::join!(calls, line.open_after(1000));
        assert_eq!(ended, [1040, 1080, 1120].map(|at| ((1, Final), ms(at))), "{stack:?}");
        assert_eq!(backend.seen(), [Seen { retry: 0, left: Some(ms(50)) }; 3], "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn wait_that_outlasts_the_deadline_or_the_caller_is_no_attempt_and_no_evidence() {
    for stack in STACKS {
        let breaker = CircuitBreaker::builder().streak(1, ms(0)).build().unwrap();
        let (line, setup) = (Arc::new(Line::default()), Setup { breaker, ..Setup::new(1) });
        let client = setup.client(stack, line.around(Backend::hung()));
        let error = client.clone().oneshot(()).await.unwrap_err();
        assert_eq!((error.kind(), error.report().attempts()), (ErrorKind::DeadlineExceeded, 0));
        timeout(ms(9000), client.clone().oneshot(())).await.unwrap_err();

        // The same holds for a call that waits further in, where the stack cannot see it.
        let nested = line.around(Backend::hung());
        let through = setup.client(stack, service_fn(move |()| nested.clone().oneshot(())));
        assert!(through.oneshot(()).await.is_err());
        assert_eq!((setup.breaker.state(), line.len()), (BreakerState::Closed, 0), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn attempt_that_waits_below_holds_no_place_in_the_limit_and_is_admitted_again() {
    for (stack, opens) in STACKS.into_iter().flat_map(|stack| [(stack, false), (stack, true)]) {
        let limit = InFlightLimit::builder().max_in_flight(1).build().unwrap();
        let (line, setup) = (Arc::new(Line::default()), Setup { limit, ..Setup::new(1) });
        let backend = Backend::script(&[GOOD]);
        let waiting = setup.client(stack, line.around(backend.clone()));
        let other = async {
            sleep(ms(1)).await;
            assert_eq!(ending(&setup.client(stack, Backend::script(&[GOOD]))).await, (1, Final));
            if opens {
                setup.breaker.force_open();
            }
            line.open_after(10).await;
        };
        let expected = if opens { (0, CircuitOpen) } else { (1, Final) };
        assert_eq!(tokio::join!(ending(&waiting), other).0, expected, "{stack:?}");
        assert_eq!((backend.seen().len(), line.len()), (usize::from(!opens), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn control_sees_the_route_and_the_earlier_attempts() {
    let line = Arc::new(Line::default());
    line.open_after(0).await;
    let classifier =
        Classifier::new(|result: &Result<Outcome, _>| *result.as_ref().unwrap_or(&BUSY));
    let layer =
        Setup::new(1).dependency().generic(classifier.always_safe().route_by(|(): &()| "search"));
    let client = layer.layer(line.around(Backend::script(&[Outcome::reset(), GOOD])));
    assert!(client.send(()).await.is_ok());
    assert!(client.send_with((), Overrides::new().route("export")).await.is_ok());
    let (search, export) = (Route::named("search"), Route::named("export"));
    let expected =
        [(search, 0, None), (search, 1, Some(Cause::ConnectionReset)), (export, 0, None)];
    assert_eq!(line.0.lock().unwrap().asked, expected);
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_service_fans_out_each_go_in_their_turn() {
    for (stack, is_unordered) in STACKS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let line = Arc::new(Line::default());
        let shard = line.around(Backend::new(|_| (40, GOOD)));
        let fan_out = service_fn(move |()| {
            let calls = [(); 3].map(|()| shard.clone().call(()).map(|result| result.is_ok()));
            let all = match is_unordered {
                true => FuturesUnordered::from_iter(calls).collect().left_future(),
                false => join_all(calls).right_future(),
            };
            all.map(|all: Vec<bool>| {
                assert_eq!(all, [true; 3]);
                Ok::<_, std::io::Error>(GOOD)
            })
        });
        let (client, start) = (Setup::new(1).client(stack, fan_out), Instant::now());
        let (ended, ()) = tokio::join!(ending(&client), line.open_after(10));
        assert_eq!((ended, start.elapsed()), ((1, Final), ms(130)), "{stack:?} {is_unordered}");
    }
}
