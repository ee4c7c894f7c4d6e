//! The replicas of one tier, and what is usual among them.

use std::collections::HashMap;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use stormbreak_core::internal::Time;
use stormbreak_core::{ReplicaId, Route};

use super::load::Usual;
use super::replica::{Replica, Standing};
use super::share::Share;
use super::{Ended, SECOND, Situation, Wanted};

/// Two would often draw only bad replicas. All would make every client choose the same one.
const DRAWN: usize = 3;
/// The most routes whose usual latency and failures are known. Past that, all are learned afresh.
const MAX_ROUTES: usize = 1024;
/// The failures of a tier that gets no calls count for a factor of e less after this long.
const FORGOTTEN_AFTER: u64 = 10 * SECOND;
/// The share of failures expected of a tier that has not been heard from. It is worth trying, but not
/// known to be flawless.
const DOUBT: f64 = 0.005;

/// What a tier's replicas have done together, on one route or on all.
#[derive(Clone, Copy, Debug)]
pub(super) struct Group {
    pub(super) share: Share,
    /// Of the answers that were no failures, those after which the work was not done.
    undone: Share,
    pub(super) attempts: u64,
    pub(super) usual: Usual,
    pub(super) heard_at: Time,
}

impl Default for Group {
    fn default() -> Self {
        let share = Share::default();
        Self { share, undone: share, attempts: 0, usual: Usual::default(), heard_at: Time(0) }
    }
}

impl Group {
    /// Notes an answer that is no failure.
    pub(super) fn answered(&mut self, ended: &Ended, now: Time) {
        self.undone.add(&mut Share::default(), !ended.is_done);
        if ended.is_done {
            self.usual.add(now.since(ended.sent));
        }
    }

    /// The share of the calls of `other` that would fail here. A tier that answers 401 to the calls that
    /// `other` serves is of no more use than one that answers 500.
    pub(super) fn failing(&self, other: &Self, now: Time) -> f64 {
        let undone = self.undone.failing() - other.undone.failing();
        let kept = (-(now.since(self.heard_at) as f64) / FORGOTTEN_AFTER as f64).exp();
        let kept = if self.heard_at == Time(0) { 0.0 } else { kept };
        self.share.failing().max(undone) * kept + DOUBT * (1.0 - kept)
    }
}

/// A replica that could take an attempt. The lesser of two is the better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Candidate {
    is_tried: bool,
    standing: Standing,
    /// The tier's place in the order of preference. Among replicas that rest, that does not matter.
    preference: usize,
    cost: f64,
    /// Of two that cost the same, the one that got its last attempt earlier will be free sooner.
    busy_since: Option<Time>,
}

impl Candidate {
    pub(super) fn is_good(&self) -> bool {
        !self.is_tried && self.standing == Standing::Usable
    }
}

#[derive(Debug)]
pub(super) struct Tier<T> {
    /// Indexed by the number in a replica's id.
    pub(super) slots: Vec<Option<Replica<T>>>,
    /// The members. Drawing shuffles this in place.
    pub(super) members: Vec<ReplicaId>,
    pub(super) whole: Group,
    pub(super) routes: HashMap<Route, Group>,
}

impl<T> Tier<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            members: Vec::new(),
            whole: Group::default(),
            routes: HashMap::new(),
        }
    }

    pub(super) fn route(&self, route: Route) -> Group {
        self.routes.get(&route).copied().unwrap_or_default()
    }

    pub(super) fn usual(&self, route: Route) -> Usual {
        self.route(route).usual.or(self.whole.usual)
    }

    /// Whether all of its replicas have stopped answering. A tier that has never answered is expected to
    /// have the latency that is usual `elsewhere`.
    pub(super) fn is_hung(&self, elsewhere: Usual, now: Time) -> bool {
        let mut replicas = self.members.iter().filter_map(|id| self.slots[id.number()].as_ref());
        replicas.all(|replica| replica.load.is_stuck(now, |usual| usual.or(elsewhere).patience()))
    }

    pub(super) fn count_attempt(&mut self, route: Route) {
        self.make_room_for(route);
        self.whole.attempts += 1;
        self.routes.entry(route).or_default().attempts += 1;
    }

    pub(super) fn make_room_for(&mut self, route: Route) {
        if self.routes.len() >= MAX_ROUTES && !self.routes.contains_key(&route) {
            self.routes.clear();
        }
    }

    /// Draws replicas at random until three are good, and gives the best that it has seen.
    pub(super) fn draw(
        &mut self,
        wanted: &Wanted,
        preference: usize,
        set: &Situation,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<(Candidate, ReplicaId)> {
        let (mut best, mut good, count) = (None, 0, self.members.len());
        let usual = self.usual(wanted.route);
        for drawn in 0..count {
            self.members.swap(drawn, rng.random_range(drawn..count));
            let id = self.members[drawn];
            let Some(replica) = &self.slots[id.number()] else { continue };
            let (standing, cost) = replica.rate(wanted, set, usual);
            let preference = if standing == Standing::Resting { 0 } else { preference };
            let (is_tried, busy_since) = (wanted.tried.contains(id), replica.load.busy_since());
            let candidate = Candidate { is_tried, standing, preference, cost, busy_since };
            if best.is_none_or(|(best, _)| candidate < best) {
                best = Some((candidate, id));
            }
            good += usize::from(candidate.is_good());
            if good == DRAWN {
                break;
            }
        }
        best
    }
}
