//! One rate limit holds back every call, in the preset and with the layer below a retry loop.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use stormbreak::StopReason::*;
use stormbreak::context::Hop;
use stormbreak::http::{Grpc, Http};
use stormbreak::{
    Classify, Dependency, DependencyBuilder, ErrorKind, Hedging, Outcome, Overrides, SharedPause,
    SharedPauseLayer,
};
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// Where the pause is: in the preset's settings, or in a layer below one of the stacks.
const PLACES: [Option<Stack>; 4] =
    [None, Some(Stack::Preset), Some(Stack::BudgetAbove), Some(Stack::BudgetBelow)];

fn limited(millis: u64) -> Outcome {
    Outcome::throttled().retry_after(ms(millis))
}

fn seeded(seed: u64) -> SharedPause {
    SharedPause::builder().seed(seed).build().unwrap()
}

fn preset(setup: &Setup, pause: &SharedPause) -> DependencyBuilder {
    let builder = Dependency::builder("backend").shared_pause(pause.clone());
    (setup.hedging.clone().into_iter().fold(builder, DependencyBuilder::hedging))
        .deadline(setup.deadline)
        .attempt_timeout(setup.attempt_timeout.unwrap_or(Duration::MAX))
        .backoff(setup.backoff.clone())
        .budget(setup.budget.clone())
}

fn client(setup: &Setup, place: Option<Stack>, pause: &SharedPause, inner: impl Inner) -> Client {
    match place {
        Some(stack) => setup.client(stack, SharedPauseLayer::new(pause.clone(), SAFE).layer(inner)),
        None => {
            Client::new(preset(setup, pause).build().unwrap().generic(setup.rules).layer(inner))
        }
    }
}

/// Reports a rate limit to `pause`, as a call from elsewhere in the program would.
async fn start_pause(pause: &SharedPause, millis: u64) {
    let service =
        SharedPauseLayer::new(pause.clone(), SAFE).layer(Backend::script(&[limited(millis)]));
    assert_eq!(service.oneshot(()).await.unwrap(), limited(millis));
}

#[tokio::test(start_paused = true)]
async fn waiting_uses_no_attempt_budget_or_attempt_timeout_and_writes_wait_too() {
    for (place, safe) in PLACES.into_iter().flat_map(|place| [(place, true), (place, false)]) {
        let setup = Setup { attempt_timeout: Some(ms(50)), rules: Rules { safe }, ..Setup::new(1) };
        let (pause, backend, start) = (seeded(1), Backend::script(&[GOOD]), Instant::now());
        let client = client(&setup, place, &pause, backend.clone());
        start_pause(&pause, 3000).await;

        assert_eq!(ending(&client).await, (1, Final), "{place:?}");
        assert!((ms(3001)..=ms(3100)).contains(&start.elapsed()), "{place:?}");
        assert_eq!((backend.retry_numbers(), setup.budget.snapshot().retries()), (vec![0], 0));
        assert_eq!(pause.remaining(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn call_that_cannot_outlast_the_pause_fails_at_once_with_the_time_left() {
    for place in PLACES {
        let (pause, backend) = (seeded(1), Backend::script(&[limited(30_000)]));
        let client = client(&Setup::new(1), place, &pause, backend.clone());
        assert_eq!(ending(&client).await, (1, Deadline));
        sleep(ms(5000)).await;

        let start = Instant::now();
        let error = client.oneshot(()).await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (ErrorKind::Paused, Some(ms(25_000))));
        assert_eq!((error.report().attempts(), error.report().stop()), (0, Paused), "{place:?}");
        assert_eq!((start.elapsed(), backend.seen().len()), (ms(0), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_never_makes_a_call_miss_its_deadline() {
    for place in PLACES {
        let pause = seeded(1);
        let client = client(&Setup::new(1), place, &pause, Backend::script(&[GOOD]));
        start_pause(&pause, 5000).await;
        let calls = (5002..5300).map(|left| {
            let client = client.clone();
            tokio::spawn(Hop::new(Some(ms(left)), 0).scope(async move { ending(&client).await }))
        });
        for call in join_all(calls).await {
            assert_eq!(call.unwrap(), (1, Final), "{place:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_most_that_may_wait_fail_at_once_and_their_places_come_back() {
    for place in PLACES {
        let pause = SharedPause::builder().max_waiting(3).build().unwrap();
        let client = client(&Setup::new(1), place, &pause, Backend::script(&[GOOD]));
        for _ in 0..2 {
            start_pause(&pause, 1000).await;
            // A call that does not wait takes no place.
            assert_eq!(Hop::new(Some(ms(500)), 0).scope(ending(&client)).await, (0, Paused));
            let endings = join_all((0..4).map(|_| ending(&client))).await;
            assert_eq!(endings, [(1, Final), (1, Final), (1, Final), (0, Paused)], "{place:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn later_hint_lengthens_the_pause_for_calls_that_already_wait_and_never_shortens_it() {
    for place in PLACES {
        let pause = SharedPause::builder().max_waiting(4).seed(1).build().unwrap();
        let answers = [(10, limited(1000)), (500, limited(2000)), (600, limited(100))];
        let backend = Backend::new(move |index| answers.get(index).copied().unwrap_or((0, GOOD)));
        let client = client(&Setup::new(1), place, &pause, backend.clone());
        let calls = [0, 0, 0, 20].map(|delay| {
            let client = client.clone();
            tokio::spawn(async move {
                sleep(ms(delay)).await;
                ending(&client).await
            })
        });

        sleep(ms(2499)).await;
        assert_eq!((pause.remaining(), backend.seen().len()), (Some(ms(1)), 3), "{place:?}");
        let endings: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(endings, [(2, Final), (2, Final), (2, Final), (1, Final)], "{place:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hint_is_shortened_to_the_longest_pause() {
    let pause = SharedPause::default();
    start_pause(&pause, u64::MAX).await;
    assert_eq!(pause.remaining(), Some(ms(60_000)));

    let unbounded = SharedPause::builder().max_pause(Duration::MAX).build().unwrap();
    start_pause(&unbounded, u64::MAX).await;
    let setup = Setup { deadline: Duration::MAX, ..Setup::new(1) };
    assert_eq!(ending(&client(&setup, None, &unbounded, Backend::hung())).await, (0, Paused));
}

#[test]
fn bad_setting_is_named() {
    let builder = SharedPause::builder;
    assert_eq!(builder().max_pause(ms(0)).build().unwrap_err().setting(), "max_pause");
    assert_eq!(builder().max_scopes(0).build().unwrap_err().setting(), "max_scopes");
}

#[tokio::test(start_paused = true)]
async fn call_that_was_queued_for_the_client_when_the_pause_began_is_held_back() {
    let (pause, start) = (seeded(1), Instant::now());
    let backend = Backend::new(|index| (10, if index == 0 { limited(2000) } else { GOOD }));
    let client = client(&Setup::new(1), None, &pause, ConcurrencyLimit::new(backend.clone(), 1));
    let calls = tokio::spawn(async move { join_all((0..3).map(|_| ending(&client))).await });

    sleep(ms(2000)).await;
    assert_eq!(backend.seen().len(), 1);
    assert_eq!(calls.await.unwrap(), [(2, Final), (1, Final), (1, Final)]);
    assert!(start.elapsed() < ms(2400));
}

#[tokio::test(start_paused = true)]
async fn attempt_in_flight_is_not_hedged_during_a_pause() {
    for place in PLACES {
        for (hint, attempts) in [(5, 2), (1000, 1)] {
            let setup = Setup { hedging: Some(Hedging::after(ms(50))), ..Setup::new(1) };
            let (pause, backend) =
                (seeded(1), Backend::new(|index| (index as u64 / 20 * 200, GOOD)));
            let client = client(&setup, place, &pause, backend);
            for _ in 0..20 {
                ending(&client).await;
            }
            let (slow, ()) = tokio::join!(ending(&client), async {
                sleep(ms(10)).await;
                start_pause(&pause, hint).await;
            });
            assert_eq!(slow, (attempts, Final), "{place:?}");
        }
    }
}

/// The hint that a server gives when its lockout has this many milliseconds left.
type Hint = fn(u64) -> u64;

/// Makes a call every `gap` milliseconds, to a server that locks the caller out from the 2nd second until
/// `ends`, and for 4 s more. Returns the share of calls that succeeded, and when each attempt arrived.
async fn lockout(place: Option<Stack>, gap: u64, ends: u64, hint: Hint) -> (f64, Vec<u64>) {
    let (start, arrivals) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let noted = arrivals.clone();
    let backend = Backend::new(move |_| {
        let at = start.elapsed().as_millis() as u64;
        noted.lock().unwrap().push(at);
        (20, if (2000..ends).contains(&at) { limited(hint(ends - at)) } else { GOOD })
    });
    let client = client(&Setup::new(gap), place, &seeded(gap), backend);
    let mut calls = Vec::new();
    for _ in 0..(ends + 4000) / gap {
        calls.push(tokio::spawn(client.clone().oneshot(())));
        sleep(ms(gap)).await;
    }
    let results = join_all(calls).await;
    let successes = results.iter().filter(|result| matches!(result, Ok(Ok(GOOD)))).count();
    let arrivals = arrivals.lock().unwrap().clone();
    (successes as f64 / results.len() as f64, arrivals)
}

#[tokio::test(start_paused = true)]
async fn lockout_gets_few_attempts_and_the_release_is_spread_out() {
    let hints: [(&str, Hint); 3] = [
        ("exact", |left| left),
        ("whole seconds", |left| left.next_multiple_of(1000)),
        ("always 1 s", |_| 1000),
    ];
    for (place, gap) in PLACES.into_iter().zip([10, 4, 10, 25]) {
        for (name, hint) in hints {
            let (succeeded, arrivals) = lockout(place, gap, 8000, hint).await;
            let between =
                |from, to| arrivals.iter().filter(|at| (from..to).contains(*at)).count() as f64;
            let held_back = (6000 / gap) as f64;
            let sent = between(2000, 8000) / held_back;
            let busiest = |span: u64| {
                let most = arrivals.iter().map(|&at| between(at, at + span)).fold(0.0, f64::max);
                most * gap as f64 / span as f64
            };
            let (second, tenth) = (busiest(1000), busiest(100));
            let figures = format!(
                "{place:?}, {gap} ms, {name}: {sent:.3} sent, {succeeded:.3} succeeded, \
                 {second:.2}x in the busiest second, {tenth:.2}x in 100 ms"
            );
            println!("{figures}");
            assert!(
                sent <= 0.05 && succeeded >= 0.98 && second <= 1.15 && tenth <= 1.5,
                "{figures}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lockout_that_outlasts_the_deadline_ends_in_no_burst_and_costs_no_later_call() {
    for (ends, hint) in [(11_500, (|left| left) as Hint), (22_000, |left| left), (22_000, |_| 1000)]
    {
        let (succeeded, arrivals) = lockout(None, 10, ends, hint).await;
        let in_second =
            |from: &u64| arrivals.iter().filter(|at| (*from..from + 1000).contains(at)).count();
        let busiest = arrivals.iter().map(in_second).max().unwrap();
        // With no pause, only the 600 calls before and after the lockout would succeed.
        let successes = succeeded * (ends + 4000) as f64 / 10.0;
        assert!(busiest <= 115 && successes >= 1200.0, "{ends}: {busiest}, {successes}");
    }
}

pub fn response<B: Default>(
    status: u16,
    headers: &[(&str, &str)],
) -> Result<Response<B>, Infallible> {
    Ok(stormbreak_tests::reply(status, headers).map(|_| B::default()))
}

/// The pause that `result` starts.
async fn pause_after<C, Res>(rules: C, result: Result<Res, Infallible>) -> Option<Duration>
where
    C: Classify<Res, Infallible> + Clone,
{
    let (pause, echo) = (SharedPause::default(), service_fn(std::future::ready));
    assert!(SharedPauseLayer::new(pause.clone(), rules).layer(echo).oneshot(result).await.is_ok());
    pause.remaining()
}

#[tokio::test(start_paused = true)]
async fn only_a_rate_limit_with_a_hint_starts_a_pause() {
    const HINT: (&str, &str) = ("retry-after", "2");
    for (status, headers, pauses) in [
        (429, &[HINT][..], true),
        (403, &[HINT], true),
        (429, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "2")], true),
        (429, &[], false),
        (408, &[HINT], false),
        (503, &[HINT], false),
        (409, &[HINT, ("x-should-retry", "true")], false),
        (200, &[HINT], false),
    ] {
        let pause = pause_after(Http::new(), response::<String>(status, headers)).await;
        assert_eq!(pause, pauses.then_some(ms(2000)), "{status} {headers:?}");
    }
    // RESOURCE_EXHAUSTED, ABORTED and UNAVAILABLE.
    for (code, pauses) in [("8", true), ("10", false), ("14", false)] {
        let headers = [
            ("content-type", "application/grpc"),
            ("grpc-status", code),
            ("grpc-retry-pushback-ms", "2000"),
        ];
        let pause = pause_after(Grpc::new(), response::<tonic::body::Body>(200, &headers)).await;
        assert_eq!(pause, pauses.then_some(ms(2000)), "gRPC {code}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_host_or_named_scope_has_its_own_pause() {
    let server = service_fn(|request: Request<String>| async move {
        let is_limited = request.uri().host() == Some("a");
        response::<String>(if is_limited { 429 } else { 200 }, &[("retry-after", "30")])
    });
    let (per_host, scoped) = (SharedPause::default(), SharedPause::default());
    let dependency = preset(&Setup::new(1), &per_host).breaker_per_host().build().unwrap();
    let in_preset = dependency.http().layer(server);
    let layer = SharedPauseLayer::new(scoped.clone(), Http::new())
        .scoped(|request: &Request<String>| request.uri().authority().map(ToString::to_string));
    let below = Dependency::builder("api").build().unwrap().http().layer(layer.layer(server));

    for (host, expected) in [("a", Ok(429)), ("b", Ok(200)), ("a", Err(ErrorKind::Paused))] {
        let request = || Request::get(format!("http://{host}:81/")).body(String::new()).unwrap();
        for result in [in_preset.send(request()).await, below.send(request()).await] {
            assert_eq!(result.map(|it| it.status().as_u16()).map_err(|it| it.kind()), expected);
        }
    }
    for pause in [&dependency.shared_pause().unwrap(), &scoped] {
        assert_eq!((pause.remaining(), pause.scope("a:81").remaining()), (None, Some(ms(30_000))));
    }
}

#[tokio::test(start_paused = true)]
async fn scopes_past_the_limit_pause_nobody_else_and_are_not_kept_until_an_idle_one_can_be_forgotten()
 {
    let pause = SharedPause::builder().max_scopes(1).build().unwrap();
    start_pause(&pause.scope("a"), 1000).await;
    start_pause(&pause.scope("b"), 500).await;
    assert_eq!((pause.scope("a").remaining(), pause.remaining()), (Some(ms(1000)), None));

    sleep(ms(1000)).await;
    start_pause(&pause.scope(&"x".repeat(513)), 100).await;
    start_pause(&pause.scope("b"), 700).await;
    assert_eq!((pause.scope("b").remaining(), pause.remaining()), (Some(ms(700)), None));
}

#[tokio::test(start_paused = true)]
async fn attempts_driven_by_hand_wait_for_the_pause() {
    let (pause, start) = (seeded(1), Instant::now());
    let dependency = preset(&Setup::new(1), &pause).build().unwrap();
    let mut first = dependency.start_call(Overrides::new());
    assert!(first.next_attempt().await.unwrap().finish(limited(2000)).is_some());

    let mut second = dependency.start_call(Overrides::new());
    let report = second.next_attempt().await.unwrap().finish(GOOD).unwrap();
    assert_eq!(report.attempts(), 1);
    assert!((ms(2000)..=ms(2100)).contains(&start.elapsed()));
}
