//! What is known about each route, and which routes the limit applies to.

use std::collections::BTreeMap;

use stormbreak_core::internal::Time;

use crate::detector::{Congestion, Detector, Ending};
use crate::route_key::RouteKey;
use crate::{MILLISECOND, SECOND};

/// The most routes that are tracked one by one.
pub(crate) const MAX_ROUTES: usize = 1024;
/// Any further routes share this many entries, by the first segment of their path.
pub(crate) const SHARED_ROUTES: u64 = 64;
/// The most routes that have been requested only once. Many of those mean that paths hold ids which
/// look like words, and that each entry would never learn anything.
pub(crate) const MAX_USED_ONCE: usize = 64;
/// When the table is full, routes that have been idle for this long are forgotten.
const IDLE: u64 = 600 * SECOND;
const IDLE_IF_USED_ONCE: u64 = 10 * SECOND;
/// A handler that runs for this long before it first waits is treated as CPU-bound.
const CPU_BOUND: f64 = 200_000.0;
/// A route that answers within this time is not limited without evidence of its own.
const TRIVIAL: f64 = MILLISECOND as f64;
/// A route that takes more than this multiple of the congested latency, such as a long poll, would
/// hold its places for too long to share a limit with the congested route.
const MUCH_SLOWER: f64 = 4.0;
/// A route has stayed slow if its latency is still this share of what it was.
const STILL_SLOW: f64 = 0.9;

#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) detector: Detector,
    pub(crate) in_flight: usize,
    /// While the limit applies to this route, its usual latency from before the limit was set.
    pub(crate) limited: Option<f64>,
    /// Its latency when it came under the limit, if that was only because it was as slow as the queue.
    guessed_at: Option<f64>,
    /// A moving average of the latency of successes.
    recent_latency: Option<f64>,
    /// When the last success ended, and its latency.
    last_success: Option<(Time, f64)>,
    last_used: Option<Time>,
    used_once: bool,
    /// A moving average of the time that the handler's first poll takes.
    first_poll: f64,
}

impl Route {
    /// The time that a request on this route is likely to need.
    pub(crate) fn needs(&self) -> u64 {
        self.recent_latency.unwrap_or(0.0) as u64
    }

    pub(crate) fn is_cpu_bound(&self) -> bool {
        self.first_poll >= CPU_BOUND
    }

    pub(crate) fn record(&mut self, now: Time, latency: f64, ending: Ending, first_poll: u64) {
        // The cap keeps one pause of the whole process from marking a cheap route for long.
        self.first_poll += ((first_poll as f64).min(8.0 * CPU_BOUND) - self.first_poll) / 8.0;
        if ending == Ending::Success {
            let recent = self.recent_latency.get_or_insert(latency);
            *recent += (latency - *recent) / 8.0;
            self.last_success = Some((now, latency));
        }
    }

    /// Whether this route is too new to show congestion itself, and is about as slow as `latency`.
    pub(crate) fn is_new_and_as_slow_as(&self, latency: f64) -> bool {
        let similar = latency / 2.0..=MUCH_SLOWER * latency;
        self.detector.baseline().is_none()
            && self.recent_latency.is_some_and(|recent| similar.contains(&recent))
    }

    /// Applies the limit to this route, and returns its number of requests in flight.
    pub(crate) fn limit(&mut self, congested_latency: f64) -> usize {
        let usual = self.detector.baseline().or(self.recent_latency);
        let is_guess =
            |last: &f64| self.detector.baseline().is_none() && *last >= congested_latency / 2.0;
        self.guessed_at = self.last_success.map(|(_, latency)| latency).filter(is_guess);
        self.limited = Some(usual.unwrap_or(congested_latency).max(1.0));
        self.in_flight
    }

    /// Frees this route from the limit if it was put there by a guess, and has stayed as slow as it was
    /// although the queue has shortened to `latency`. Returns its requests in flight if so.
    pub(crate) fn free_if_always_slow(&mut self, latency: f64) -> Option<usize> {
        let (before, recent) = self.guessed_at.zip(self.recent_latency)?;
        let recent = recent.min(self.last_success?.1);
        let is_always_slow = recent > MUCH_SLOWER * latency && recent > STILL_SLOW * before;
        self.limited.take_if(|_| is_always_slow).map(|_| self.in_flight)
    }

    /// Whether this route seems to wait in the same queue as the requests that showed `congestion`.
    /// `widespread` says that nearly all of the server's recent requests showed it.
    fn shares(&self, now: Time, congestion: Congestion, widespread: bool) -> bool {
        let Some(((ended, latency), recent)) = self.last_success.zip(self.recent_latency) else {
            return widespread && congestion.stalled && self.in_flight > 0;
        };
        let has_slowed = self.detector.baseline().is_none() || self.detector.is_slow(latency);
        let delayed = !congestion.stalled && has_slowed && latency >= congestion.latency / 2.0;
        let no_news = now.since(ended) as f64 > congestion.latency / 2.0 && recent > TRIVIAL;
        let usual = self.detector.baseline().unwrap_or(recent);
        usual <= MUCH_SLOWER * congestion.latency && (delayed || widespread && no_news)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Routes {
    table: BTreeMap<u64, Route>,
    used_once: usize,
    next_cleanup: Option<Time>,
}

impl Routes {
    /// The id of the entry that holds the statistics for `key`.
    pub(crate) fn resolve(&mut self, now: Time, key: RouteKey) -> u64 {
        let known = self.table.contains_key(&key.exact);
        if !known && self.is_full() && self.next_cleanup.is_none_or(|at| now >= at) {
            self.forget_idle(now);
        }
        let shared = !known && self.is_full();
        let id = if shared { key.prefix % SHARED_ROUTES } else { key.exact };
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
            route.in_flight > 0 || route.last_used.is_some_and(|at| now.since(at) < idle)
        });
        self.used_once = self.table.values().filter(|route| route.used_once).count();
    }

    pub(crate) fn get(&mut self, id: u64) -> &mut Route {
        self.table.entry(id).or_default()
    }

    /// Applies the limit to the route that showed `congestion`, and to those that seem to share its
    /// queue. `source` is `None` if the server as a whole showed it. Returns the number of requests
    /// in flight on the routes that were added.
    pub(crate) fn limit(
        &mut self,
        now: Time,
        congestion: Congestion,
        source: Option<u64>,
    ) -> usize {
        let mut added = 0;
        for (&id, route) in self.table.iter_mut().filter(|(_, route)| route.limited.is_none()) {
            if source == Some(id) || route.shares(now, congestion, source.is_none()) {
                added += route.limit(congestion.latency);
            }
        }
        added
    }

    /// Frees every route from the limit. With `relearn`, those routes learn new baselines.
    pub(crate) fn lift_limit(&mut self, relearn: bool) {
        for route in self.table.values_mut() {
            if route.limited.take().is_some() {
                route.detector.forget_queue();
                if relearn {
                    route.detector = Detector::default();
                }
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }
}
