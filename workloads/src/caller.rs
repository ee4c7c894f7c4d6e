use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, Uri};
use stormbreak::Overrides;
use tokio::time::{Instant, timeout};
use tower::{Service, ServiceExt};

use crate::Call;

const PATHS: [&str; 8] =
    ["/users", "/orders", "/search", "/carts", "/prices", "/stock", "/mail", "/reports"];

/// How a caller leaves before the dependency's deadline.
#[derive(Clone, Copy, Debug)]
pub enum Hurry {
    /// It gives its call a deadline of this many seconds.
    Deadline(f64),
    /// It drops its call after this many seconds, without warning.
    HangsUp(f64),
}

/// How calls differ from each other.
#[derive(Clone)]
pub(crate) struct Habits {
    pub(crate) route_of: Arc<dyn Fn(f64, f64) -> usize + Send + Sync>,
    pub(crate) url_of: Option<fn(usize, &str) -> String>,
    pub(crate) hurry_of: fn(f64, f64) -> Option<Hurry>,
}

impl Default for Habits {
    fn default() -> Self {
        Self { route_of: Arc::new(|_, _| 0), url_of: None, hurry_of: |_, _| None }
    }
}

/// What the server knows about a call. It travels in the request's extensions.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub(crate) seed: u64,
    pub(crate) shard: f64,
    pub(crate) route: usize,
}

/// Makes the calls of one run, and keeps their results.
pub(crate) struct Caller {
    habits: Habits,
    start: Instant,
    /// The deadline, for a client that does not enforce one.
    patience: Option<Duration>,
    calls: Mutex<Vec<Call>>,
}

impl Caller {
    pub(crate) fn new(habits: Habits, start: Instant, patience: Option<Duration>) -> Self {
        Self { habits, start, patience, calls: Mutex::default() }
    }

    pub(crate) async fn call<C, B>(self: Arc<Self>, client: C, seed: u64, in_loop: bool)
    where
        C: Service<Request<String>, Response = Response<B>>,
    {
        let (started, shard) = (self.start.elapsed().as_secs_f64(), seed as f64 / u64::MAX as f64);
        let route = (self.habits.route_of)(started, shard);
        let mut request = Request::new(String::new());
        *request.uri_mut() = match self.habits.url_of {
            Some(url_of) => url_of(route, &name(seed)).parse().expect("a URL"),
            None => Uri::from_static(PATHS[route]),
        };
        request.extensions_mut().insert(Job { seed, shard, route });
        let patience = match (self.habits.hurry_of)(started, shard) {
            Some(Hurry::Deadline(seconds)) if self.patience.is_none() => {
                let deadline = Overrides::new().deadline(Duration::from_secs_f64(seconds));
                request.extensions_mut().insert(deadline);
                None
            }
            Some(Hurry::Deadline(seconds) | Hurry::HangsUp(seconds)) => {
                Some(Duration::from_secs_f64(seconds))
            }
            None => self.patience,
        };
        let is_ok =
            async { client.oneshot(request).await.is_ok_and(|it| it.status().is_success()) };
        let succeeded = match patience {
            Some(patience) => timeout(patience, is_ok).await.unwrap_or(false),
            None => is_ok.await,
        };
        let ended = self.start.elapsed().as_secs_f64();
        self.calls.lock().unwrap().push(Call { started, ended, succeeded, route, in_loop });
    }

    /// Every call so far, in the order in which they were made.
    pub(crate) fn take_calls(&self) -> Vec<Call> {
        let mut calls = std::mem::take(&mut *self.calls.lock().unwrap());
        calls.sort_by(|a, b| a.started.total_cmp(&b.started));
        calls
    }
}

/// Letters only, so that it does not look like an id.
fn name(seed: u64) -> String {
    seed.to_le_bytes().map(|byte| char::from(b'a' + byte % 26)).iter().collect()
}
