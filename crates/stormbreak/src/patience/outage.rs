//! How many attempts patient calls send while the dependency is failing. It reads no clock and takes no
//! lock.
//!
//! The breaker waits a second for proof of an outage, because a call that it refuses is lost. A patient
//! call loses nothing by waiting, so it is held back as soon as the run of failures is unlikely. Where only a
//! part of the attempts fail, that would stop and start the calls in bursts, so after a sign of that the
//! breaker decides.

use stormbreak_core::Route;
use stormbreak_core::control::{AttemptEnd, Time};
use stormbreak_core::evidence::{Failures, MILLISECOND, RouteTable, Run};

/// The time between probes. Less finds the end of an outage sooner, and more sends less into it.
const PROBE_GAP: u64 = 400 * MILLISECOND;
/// A success that was sent this soon after a run of failures began shows that there was no outage.
const FALSE_ALARM_WITHIN: u64 = 1000 * MILLISECOND;
/// The breaker decides for this long after a false alarm.
const DOUBT_FOR: u64 = 30_000 * MILLISECOND;
/// Once calls are held, the workers of a loop all wait within this time, plus the time to succeed.
const LOOP_STOPS_WITHIN: u64 = 100 * MILLISECOND;

/// The longest that a retry is put off to hear whether other calls succeed.
const LONGEST_TO_HEAR: u64 = 1000 * MILLISECOND;
/// Bad items are blamed once nothing has succeeded for this long, plus twice the time that a success takes.
const SHORTEST_SILENCE: u64 = 2000 * MILLISECOND;
/// The most failures that are blamed on bad items in one outage.
const MOST_BAD_ITEMS: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Outage {
    run: Run,
    /// The routes that have failed in the run.
    routes: RouteTable<()>,
    /// When the newest success that was noted, and the newest failure, had been sent.
    newest_success: u64,
    newest_failure: u64,
    /// A success that was sent from this time on is news. The very first is, for its latency.
    wants_successes_from: u64,
    success_took: u64,
    last_call: u64,
    next_probe: u64,
    /// When the first probe was sent since the last failure.
    awaited: Option<Time>,
    /// About the longest that the latest failures took.
    failures_took: u64,
    /// The breaker has opened during the run.
    is_confirmed: bool,
    /// Until then, a run is no outage unless it is confirmed.
    doubted_until: u64,
    /// When the last failure was sent of a run that brought a whole loop to a stop.
    last_lull: Option<Time>,
    /// Each bad item that was found lets one failure be blamed on another.
    bad_items: u32,
}

impl Outage {
    /// Notes an attempt that has not succeeded, and says whether its route is down.
    pub(super) fn failed(
        &mut self,
        end: &AttemptEnd,
        is_first: bool,
        is_breaker_open: bool,
        now: Time,
    ) -> bool {
        let sent = end.sent_at();
        self.newest_failure = self.newest_failure.max(sent.0);
        self.wants_successes_from = self.wants_successes_from.min(sent.0);
        if !end.is_failure() || !self.run.failed(sent, is_first, now) {
            return false;
        }
        self.routes.entry(end.route());
        self.failures_took = now.since(sent).max(self.failures_took / 8 * 7);
        self.next_probe = now.plus(PROBE_GAP).0;
        self.awaited = None;
        self.is_confirmed |= is_breaker_open;
        self.is_down(now)
    }

    fn is_down(&self, now: Time) -> bool {
        self.run.is_unlikely() && (self.is_confirmed || now.0 >= self.doubted_until)
    }

    /// The run, if chance cannot explain it.
    fn suspected(&self) -> Option<Failures> {
        self.run.failures().filter(|_| self.run.is_unlikely())
    }

    /// Calls that keep coming while the others are held are no loop's. Holding them would make a burst.
    pub(super) fn call_made(&mut self, now: Time) {
        self.last_call = now.0;
        let longest = self.time_to_stop();
        if !self.is_confirmed && self.suspected().is_some_and(|run| now.since(run.began) > longest)
        {
            self.doubted_until = now.plus(DOUBT_FOR).0;
        }
    }

    /// A loop that is at work has a success within this time, and one that is held has stopped.
    fn time_to_stop(&self) -> u64 {
        LOOP_STOPS_WITHIN.saturating_add(self.time_to_succeed())
    }

    pub(super) fn succeeded(&mut self, sent: Time, now: Time) {
        self.success_took = now.since(sent);
        self.newest_success = self.newest_success.max(sent.0);
        let is_newest = sent.0 > self.newest_failure;
        self.wants_successes_from = if is_newest { u64::MAX } else { sent.plus(1).0 };
        let suspected = self.suspected();
        // Bad items stop a loop too, but then it is a new call that succeeds, and none of those that waited.
        let is_lull = |run: &Failures| {
            let stopped = run.first_sent.plus(self.time_to_stop());
            run.count > 1 && self.last_call <= stopped.0 && sent > stopped
        };
        if let Some(run) = self.run.failures().filter(is_lull) {
            self.last_lull = Some(run.last_sent);
        }
        self.run.was_up_at(sent);
        if self.run.failures().is_none() {
            self.routes.clear();
            (self.failures_took, self.is_confirmed) = (0, false);
            if suspected.is_some_and(|run| sent.since(run.first_sent) < FALSE_ALARM_WITHIN) {
                self.doubted_until = now.plus(DOUBT_FOR).0;
            }
        }
    }

    pub(super) fn wants_successes_from(&self) -> Time {
        Time(self.wants_successes_from)
    }

    pub(super) fn time_to_hear(&self) -> u64 {
        self.time_to_succeed().min(LONGEST_TO_HEAR)
    }

    /// The time that an attempt should have left when it is sent.
    pub(super) fn time_to_succeed(&self) -> u64 {
        self.success_took.saturating_mul(3)
    }

    pub(super) fn note_bad_item(&mut self) {
        self.bad_items = MOST_BAD_ITEMS.min(self.bad_items + 1);
    }

    pub(super) fn blames_bad_items(&mut self, silence: u64) -> bool {
        let is_long =
            silence >= SHORTEST_SILENCE.saturating_add(self.success_took.saturating_mul(2));
        let blames = is_long && self.bad_items > 0;
        self.bad_items -= u32::from(blames);
        blames
    }

    pub(super) fn all_failed_since(&self, sent: Time) -> bool {
        self.last_lull >= Some(sent)
    }

    pub(super) fn succeeded_since(&self, sent: Time) -> bool {
        self.newest_success > sent.0
    }

    /// When the next probe may go, if `route` is down. A probe that far outlasts the failures is taken
    /// for a slow success, so that recovery is as quick at any latency.
    pub(super) fn next_probe(&mut self, route: Route, now: Time) -> Option<Time> {
        let good_news_after = self.failures_took.saturating_mul(4).saturating_add(PROBE_GAP);
        let is_back = self.awaited.is_some_and(|sent| now.since(sent) >= good_news_after);
        let is_down = self.is_down(now) && !is_back && self.routes.get(route).is_some();
        is_down.then_some(Time(self.next_probe))
    }

    pub(super) fn probe_sent(&mut self, now: Time) {
        self.next_probe = now.plus(PROBE_GAP).0;
        self.awaited.get_or_insert(now);
    }
}
