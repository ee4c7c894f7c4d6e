//! All that is known of one replica.

use stormbreak_core::Route;
use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::Time;

use super::health::{Elsewhere, Health};
use super::load::{Load, Usual};
use super::{Ended, Fault, Situation, Wanted};

/// The most routes of one replica that have a state of their own.
const MAX_ROUTES: usize = 32;
/// How long a trial waits for a call that is safe to repeat.
const WAIT_FOR_SAFE_CALL: u64 = SECOND / 2;
/// A trial at a replica that has stopped answering may cost its caller a whole deadline, so only one
/// call in this many is one.
const CALLS_PER_STUCK_TRIAL: u64 = 200;
/// A replica is recalled only once it has missed this many turns, so it gets less than in round robin.
const TURNS_PER_RECALL: u64 = 2;
/// It also takes this many setbacks elsewhere, and one more for each recall that has not succeeded. The
/// others may be merely flaky, and it may be gone for good.
const SETBACKS_TO_RECALL: u64 = 2;
/// Multiplies the cost of a replica that has a quota and has had its turn. No latency outweighs it.
const OUT_OF_TURN: f64 = 1e6;
/// This many failures in a row may be the fault of the connection and not of the address.
const RUN_TO_RECONNECT: u32 = 3;
/// The wait between two reconnections doubles from the first of these to the second.
const RECONNECT_WAITS: (u64, u64) = (SECOND / 4, 30 * SECOND);

/// How fit a replica is for an attempt, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Usable,
    /// The call has tried it, and nothing else speaks against it.
    Tried,
    /// Its trial is due, and another call would make a better one.
    AwaitingTrial,
    Hung,
    Resting,
}

#[derive(Debug)]
struct RouteHealth {
    route: Route,
    used_at: Time,
    health: Health,
}

#[derive(Debug)]
pub(super) struct Replica<T> {
    pub(super) item: T,
    /// Tells it from the earlier holders of its id.
    pub(super) serial: u64,
    pub(super) load: Load,
    pub(super) whole: Health,
    routes: Vec<RouteHealth>,
    /// The route of the latest failure.
    failed_route: Route,
    was_unreachable: bool,
    /// How many attempts the set had sent when this replica got its last.
    attempts_at_send: u64,
    /// How many setbacks the set had had by then, plus its own since.
    pub(super) setbacks_seen: u64,
    /// How often it has been recalled since its last success.
    recalls: u64,
    /// When it last got new connections, and how long the next have to wait.
    reconnected: (Time, u64),
    pub(super) wants_reconnect: bool,
}

impl<T> Replica<T> {
    pub(super) fn new(item: T, serial: u64, ramps_from: Option<Time>, setbacks: u64) -> Self {
        Self {
            item,
            serial,
            load: Load::new(),
            whole: ramps_from.map_or_else(Health::new, Health::ramping_from),
            routes: Vec::new(),
            failed_route: Route::default(),
            was_unreachable: false,
            attempts_at_send: 0,
            setbacks_seen: setbacks,
            recalls: 0,
            reconnected: (Time(0), 0),
            wants_reconnect: false,
        }
    }

    fn health_of(&self, route: Route) -> Option<&Health> {
        self.routes.iter().find(|it| it.route == route).map(|it| &it.health)
    }

    pub(super) fn is_resting_for(&self, route: Route) -> bool {
        self.whole.is_resting() || self.health_of(route).is_some_and(Health::is_resting)
    }

    /// The health of `route`. If there are too many, it takes the place of the one that says least.
    pub(super) fn route_mut(&mut self, route: Route, now: Time) -> &mut Health {
        let place = self.routes.iter().position(|it| it.route == route).unwrap_or_else(|| {
            let worth = |place: &usize| {
                (self.routes[*place].health.is_resting(), self.routes[*place].used_at)
            };
            if self.routes.len() == MAX_ROUTES {
                self.routes.swap_remove((0..MAX_ROUTES).min_by_key(worth).unwrap_or(0));
            }
            self.routes.push(RouteHealth { route, used_at: now, health: Health::new() });
            self.routes.len() - 1
        });
        self.routes[place].used_at = now;
        &mut self.routes[place].health
    }

    /// Whether a call that has tried it was merely unlucky, as far as can be told.
    pub(super) fn deserves_another_try(&self, route: Route, now: Time) -> bool {
        let run = self.health_of(route).map_or(0, |it| it.run).max(self.whole.run);
        run <= u32::from(!self.was_unreachable) && !self.load.is_slow(now)
    }

    /// Whether it had given no sign of trouble before an attempt that has failed.
    pub(super) fn was_working(&self, ended: &Ended) -> bool {
        self.health_of(ended.route).is_some_and(|health| health.was_working(ended.sent))
    }

    /// Whether it is due a trial, whatever speaks against it, because the others cannot do without it.
    fn is_recalled(&self, wanted: &Wanted, usual: Usual, set: &Situation) -> bool {
        let passed_over = set.attempts[0].abs_diff(self.attempts_at_send);
        let worth_a_failure = (wanted.allowed / 32).saturating_mul(self.recalls + 1);
        passed_over >= TURNS_PER_RECALL * set.replicas
            && wanted.is_first()
            && self.load.is_left_out(set.now)
            && (self.is_resting_for(wanted.route) || self.load.is_slow(set.now))
            && (set.setbacks - self.setbacks_seen >= SETBACKS_TO_RECALL + self.recalls
                || self.load.is_missed(usual, worth_a_failure))
    }

    /// Its standing for an attempt, and its cost beside others of that standing. Its tier has so many
    /// `members`.
    pub(super) fn rate(
        &self,
        wanted: &Wanted,
        set: &Situation,
        usual: Usual,
        members: usize,
    ) -> (Standing, f64) {
        let (now, round_trip) = (set.now, usual.nanos().unwrap_or(0));
        let healths = [Some(&self.whole), self.health_of(wanted.route)];
        let healths = healths.into_iter().zip(set.attempts).filter_map(|(it, n)| Some((it?, n)));
        let (mut standing, mut cost) = (Standing::Usable, self.load.cost(now));
        let (mut is_trial, mut weight, mut run) = (false, 1.0f64, 0);
        for (health, attempts) in healths.filter(|it| !it.0.is_needed(round_trip, wanted.allowed)) {
            weight = weight.min(health.weight(now));
            let Some(trial_at) = health.trial_at(wanted.is_safe()) else { continue };
            (is_trial, run) = (true, run.max(health.run));
            let awaits_safe_call = self.whole.is_resting()
                && !wanted.is_safe()
                && now < trial_at.min(set.safe_call_at).plus(WAIT_FOR_SAFE_CALL);
            if now < trial_at {
                standing = Standing::Resting;
            } else if awaits_safe_call || !health.has_missed_turns(attempts, set.replicas) {
                standing = standing.max(Standing::AwaitingTrial);
            }
        }
        let passed_over = set.attempts[0].abs_diff(self.attempts_at_send);
        is_trial |=
            passed_over >= CALLS_PER_STUCK_TRIAL && self.load.is_due_a_trial(wanted.is_safe(), now);
        if self.is_recalled(wanted, usual, set) {
            (standing, is_trial) = (Standing::Usable, true);
        }
        if passed_over < members as u64 && self.load.has_quota(now) {
            cost *= OUT_OF_TURN;
        }

        if standing != Standing::Usable {
            cost *= f64::from(run) + 1.0;
        } else if is_trial && wanted.is_first() {
            cost = 0.0;
        } else if is_trial {
            // A retry may be the call's last chance.
            standing = Standing::AwaitingTrial;
        } else if self.load.is_hung(now, wanted.allowed) {
            standing = Standing::Hung;
        }
        (standing, cost / weight)
    }

    pub(super) fn sent(
        &mut self,
        wanted: &Wanted,
        usual: Usual,
        set @ &Situation { now, attempts, setbacks, .. }: &Situation,
    ) {
        if self.is_recalled(wanted, usual, set) {
            (self.load.recalled_at, self.recalls) = (Some(now), self.recalls + 1);
        }
        (self.attempts_at_send, self.setbacks_seen) = (attempts[0], setbacks);
        let round_trip = usual.nanos().unwrap_or(0);
        self.load.sent(now, usual);
        self.whole.sent(now, round_trip, wanted.is_safe());
        if let Some(known) = self.routes.iter_mut().find(|it| it.route == wanted.route) {
            known.health.sent(now, round_trip, wanted.is_safe());
        }
    }

    pub(super) fn succeeded(&mut self, ended: &Ended, usual: Usual, now: Time) {
        self.recalls = 0;
        let was_recalled = self.load.recalled_at == Some(ended.sent);
        if was_recalled || self.whole.was_away(ended.sent) {
            self.load.forget_latency();
        }
        let learn = if ended.is_done { Load::succeeded } else { Load::did_no_work };
        learn(&mut self.load, now.since(ended.sent), usual, now);
        self.route_mut(ended.route, now).succeeded(ended.sent, was_recalled, now);
        self.whole.succeeded(ended.sent, was_recalled, now);
    }

    /// `elsewhere` is for all routes and for the attempt's own.
    pub(super) fn failed(
        &mut self,
        &Ended { route, sent, .. }: &Ended,
        fault: Fault,
        usual: Usual,
        [mut elsewhere, on_route]: [Elsewhere; 2],
        now: Time,
    ) {
        let round_trip = usual.nanos().unwrap_or(0);
        self.load.failed(now.since(sent), usual, now);
        if fault == Fault::Throttled {
            self.load.throttled(now);
        }
        self.route_mut(route, now).failed(fault, sent, now, round_trip, on_route);

        // While only one route fails, the replica's other routes are no worse for it.
        let is_widespread = fault == Fault::Unreachable
            || self.whole.is_resting()
            || self.whole.run > 0 && self.failed_route != route;
        if !is_widespread {
            elsewhere = Elsewhere { in_tier: 1.0, in_other_tiers: 1.0, ..elsewhere };
        }
        (self.failed_route, self.was_unreachable) = (route, fault == Fault::Unreachable);
        self.whole.failed(fault, sent, now, round_trip, elsewhere);

        let ((last, wait), (shortest, longest)) = (self.reconnected, RECONNECT_WAITS);
        if fault == Fault::Failed && self.whole.run >= RUN_TO_RECONNECT && sent >= last.plus(wait) {
            let wait = if now.since(last) > 2 * longest { shortest } else { longest.min(2 * wait) };
            (self.reconnected, self.wants_reconnect) = ((now, wait), true);
        }
    }

    pub(super) fn proved_nothing(&mut self, ended: &Ended, usual: Usual, now: Time) {
        self.load.did_no_work(now.since(ended.sent), usual, now);
        self.whole.proved_nothing(ended.sent, now);
        self.route_mut(ended.route, now).proved_nothing(ended.sent, now);
    }
}
