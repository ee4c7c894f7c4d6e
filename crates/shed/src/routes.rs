//! What is known about each route.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stormbreak_core::Route;
use stormbreak_core::internal::Time;

use crate::detector::Detector;
use crate::{FEW, SECOND, smooth};

/// The most routes that are tracked one by one.
const MAX_ROUTES: usize = 1024;
/// Any further routes share this many entries, by the first segment of their path. So does a route's
/// first request, since paths can hold ids which look like words.
const SHARED_ROUTES: u64 = 64;
/// The most routes that are remembered as having been requested once.
const MAX_SEEN: usize = 16 * MAX_ROUTES;
/// When the table is full, routes that have been idle for this long are forgotten.
const IDLE: u64 = 15 * SECOND;
/// A handler that runs for this long before it first waits is treated as CPU-bound.
const CPU_BOUND: f64 = 200_000.0;

#[derive(Debug, Default)]
pub(crate) struct RouteState {
    pub(crate) detector: Detector,
    /// The id of the gate that limits it.
    pub(crate) gate: Option<u64>,
    /// Rises while its answers are delayed unlike those of the gate's other routes.
    pub(crate) unlike: u32,
    /// It stands for many routes.
    is_shared: bool,
    last_used: Option<Time>,
    /// A moving average of the time that the handler's first poll takes.
    first_poll: f64,
}

impl RouteState {
    /// It has too little traffic to show by itself that it is in a queue.
    pub(crate) fn is_rare(&self) -> bool {
        self.is_shared || (1..=2).contains(&self.detector.in_flight)
    }

    pub(crate) fn is_cpu_bound(&self) -> bool {
        self.first_poll >= CPU_BOUND
    }

    /// Its latency with no queue. Where that is time on a CPU, it is known even under load.
    pub(crate) fn unloaded(&self) -> f64 {
        if self.is_cpu_bound() { self.first_poll } else { self.detector.usual.latency }
    }

    pub(crate) fn record_first_poll(&mut self, first_poll: u64) {
        // The cap keeps one pause of the whole process from marking a cheap route for long.
        self.first_poll =
            smooth(self.first_poll, (first_poll as f64).min(f64::from(FEW) * CPU_BOUND));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Routes {
    table: HashMap<Route, RouteState>,
    seen: HashSet<Route>,
    next_cleanup: Option<Time>,
}

impl Routes {
    /// The entry that holds the statistics for a request to `path`, which is on the route `exact`.
    pub(crate) fn resolve(&mut self, now: Time, exact: Route, path: &str) -> Route {
        let is_shared = !self.table.contains_key(&exact) && !self.may_add(now, exact);
        let id = if is_shared { shared_route(path) } else { exact };
        let route = self.get(id);
        (route.is_shared, route.last_used) = (is_shared, Some(now));
        id
    }

    fn may_add(&mut self, now: Time, route: Route) -> bool {
        if self.table.len() >= MAX_ROUTES && Some(now) >= self.next_cleanup {
            self.next_cleanup = Some(now.plus(SECOND));
            self.table.retain(|_, route| {
                route.detector.in_flight > 0 || route.last_used > Some(now.minus(IDLE))
            });
        }
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        !self.seen.insert(route) && self.table.len() < MAX_ROUTES
    }

    pub(crate) fn get(&mut self, id: Route) -> &mut RouteState {
        self.table.entry(id).or_default()
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (Route, &mut RouteState)> {
        self.table.iter_mut().map(|(&id, route)| (id, route))
    }
}

fn shared_route(path: &str) -> Route {
    let first_segment = path.split('/').find(|segment| !segment.is_empty());
    Route::named(BuildHasherDefault::<DefaultHasher>::new().hash_one(first_segment) % SHARED_ROUTES)
}
