//! What is known about each route, and which routes the limit applies to.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stormbreak_core::Route;
use stormbreak_core::internal::Time;

use crate::detector::Detector;
use crate::limit::Limit;
use crate::{FEW, SECOND, smooth};

/// The most routes that are tracked one by one.
const MAX_ROUTES: usize = 1024;
/// Any further routes share this many entries, by the first segment of their path.
const SHARED_ROUTES: u64 = 64;
/// The most routes that have been requested only once. Many of those mean that paths hold ids which
/// look like words, and that each entry would never learn anything.
const MAX_USED_ONCE: usize = 64;
/// When the table is full, routes that have been idle for this long are forgotten.
const IDLE: u64 = 600 * SECOND;
const IDLE_IF_USED_ONCE: u64 = 10 * SECOND;
/// A handler that runs for this long before it first waits is treated as CPU-bound.
const CPU_BOUND: f64 = 200_000.0;
/// Latencies that differ by this factor do not come from the same queue.
const FAR: f64 = 8.0;

#[derive(Debug, Default)]
pub(crate) struct RouteState {
    pub(crate) detector: Detector,
    pub(crate) is_limited: bool,
    last_used: Option<Time>,
    used_once: bool,
    /// A moving average of the time that the handler's first poll takes.
    first_poll: f64,
}

impl RouteState {
    pub(crate) fn is_cpu_bound(&self) -> bool {
        self.first_poll >= CPU_BOUND
    }

    pub(crate) fn record_first_poll(&mut self, first_poll: u64) {
        // The cap keeps one pause of the whole process from marking a cheap route for long.
        self.first_poll =
            smooth(self.first_poll, (first_poll as f64).min(f64::from(FEW) * CPU_BOUND));
    }

    /// Whether an answer that took `latency` shows that the route is not in the queue behind `limit`.
    pub(crate) fn is_apart_from(&self, limit: &Limit, latency: f64, gave_sign: bool) -> bool {
        let (detector, queue) = (&self.detector, limit.latency());
        let (recent, usual) = (detector.recent(), detector.usual());
        // Until the search, the limit leaves a queue, which slows down every request that shares it.
        let has_queue = !limit.has_searched();
        let is_long = limit.is_on_trial() || has_queue && queue > FAR * usual;
        let is_split = is_long && detector.order.is_surely_split();
        let is_unaffected =
            has_queue && detector.knows_usual() && !detector.is_slow(recent.max(latency));
        let is_unlike =
            recent * FAR < queue || recent > FAR * queue && detector.is_slow(recent / 2.0);
        is_split || !gave_sign && (is_unaffected || is_unlike && !limit.is_on_trial())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Routes {
    table: HashMap<Route, RouteState>,
    used_once: usize,
    next_cleanup: Option<Time>,
}

impl Routes {
    /// The entry that holds the statistics for a request to `path`, which is on the route `exact`.
    pub(crate) fn resolve(&mut self, now: Time, exact: Route, path: &str) -> Route {
        let known = self.table.contains_key(&exact);
        if !known && self.is_full() && self.next_cleanup.is_none_or(|at| now >= at) {
            self.forget_idle(now);
        }
        let shared = !known && self.is_full();
        let id = if shared { shared_route(path) } else { exact };
        let route = self.table.entry(id).or_default();
        self.used_once -= usize::from(route.used_once);
        (route.used_once, route.last_used) = (!known && !shared, Some(now));
        self.used_once += usize::from(route.used_once);
        id
    }

    fn is_full(&self) -> bool {
        self.table.len() >= MAX_ROUTES || self.used_once >= MAX_USED_ONCE
    }

    fn forget_idle(&mut self, now: Time) {
        self.next_cleanup = Some(now.plus(SECOND));
        self.table.retain(|_, route| {
            let idle = if route.used_once { IDLE_IF_USED_ONCE } else { IDLE };
            route.detector.in_flight > 0 || route.last_used.is_some_and(|at| now.since(at) < idle)
        });
        self.used_once = self.table.values().filter(|route| route.used_once).count();
    }

    pub(crate) fn get(&mut self, id: Route) -> &mut RouteState {
        self.table.entry(id).or_default()
    }

    pub(crate) fn usual(&self, id: Route) -> f64 {
        self.table.get(&id).map_or(0.0, |route| route.detector.usual())
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (Route, &mut RouteState)> {
        self.table.iter_mut().map(|(&id, route)| (id, route))
    }
}

fn shared_route(path: &str) -> Route {
    let first_segment = path.split('/').find(|segment| !segment.is_empty());
    Route::named(BuildHasherDefault::<DefaultHasher>::new().hash_one(first_segment) % SHARED_ROUTES)
}
