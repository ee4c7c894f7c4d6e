//! The replicas of one tier, and what is usual among them.

use foldhash::HashMap;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use stormbreak_core::evidence::SECOND;
use stormbreak_core::internal::Time;
use stormbreak_core::{ReplicaId, Route};

use super::load::Usual;
use super::replica::{Replica, Standing};
use super::share::Share;
use super::{Situation, Wanted};

/// Two would often draw only bad replicas. All would make every client choose the same one.
const DRAWN: usize = 3;
/// The most routes whose usual latency and failures are known. Past that, all are learned afresh.
const MAX_ROUTES: usize = 1024;
/// The failures of a tier that gets no calls count for a factor of e less after this long.
const FORGOTTEN_AFTER: u64 = 10 * SECOND;
/// The share of failures expected of a tier that has not been heard from. It is worth trying, but not
/// known to be flawless.
const DOUBT: f64 = 0.005;
/// A failure that follows this long a time with none is taken for the start of a fault. Less would rest
/// replicas for more of the failures that stay alone.
const CALM: u64 = 60 * SECOND;
/// There must also have been this many attempts in that time, or the calm proves little.
const CALM_ATTEMPTS: u64 = 100;

/// What a tier's replicas have done together, on one route or on all.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Group {
    pub(super) share: Share,
    /// Of the answers that were no failures, those after which the work was not done.
    undone: Share,
    pub(super) attempts: u64,
    pub(super) usual: Usual,
    learns_from: Source,
    pub(super) heard_at: Option<Time>,
}

/// The answers that give a group its usual latency.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Source {
    #[default]
    Nothing,
    /// Only this replica has answered, with a 404 or the like. It may be quick because it is broken.
    NotYet(ReplicaId),
    /// Several have, and none has done any work. That may be all that they are asked for.
    AnyAnswer,
    WorkDone,
}

impl Group {
    /// Notes an answer that is no failure, and says whether its latency is that of a success.
    pub(super) fn answered(&mut self, by: ReplicaId, is_only_member: bool, is_done: bool) -> bool {
        self.undone.add_one(!is_done);
        match self.learns_from {
            Source::WorkDone => {}
            _ if is_done => (self.learns_from, self.usual) = (Source::WorkDone, Usual::default()),
            Source::Nothing if !is_only_member => self.learns_from = Source::NotYet(by),
            Source::NotYet(first) if first == by => {}
            _ => self.learns_from = Source::AnyAnswer,
        }
        is_done || self.learns_from == Source::AnyAnswer
    }

    /// The share of the calls of `other` that would fail here. A tier that answers 401 to the calls that
    /// `other` serves is of no more use than one that answers 500.
    pub(super) fn failing(&self, other: &Self, now: Time) -> f64 {
        let undone = self.undone.failing() - other.undone.failing();
        let kept = |heard_at| (-(now.since(heard_at) as f64) / FORGOTTEN_AFTER as f64).exp();
        let kept = self.heard_at.map_or(0.0, kept);
        self.share.failing().max(undone) * kept + DOUBT * (1.0 - kept)
    }
}

/// A replica that could take an attempt. The lesser of two is the better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Candidate {
    /// The call has tried it, and it seems no better than it was then.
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
    /// When its last failure came, and how many attempts it had got by then.
    last_failure: Option<(Time, u64)>,
}

impl<T> Tier<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            members: Vec::new(),
            whole: Group::default(),
            routes: HashMap::default(),
            last_failure: None,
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

    /// Notes a failure, and says whether it is the first for a long time.
    pub(super) fn breaks_calm(&mut self, now: Time) -> bool {
        let last = self.last_failure.replace((now, self.whole.attempts));
        last.is_none_or(|(at, _)| now.since(at) >= CALM)
            && self.whole.attempts - last.map_or(0, |(_, attempts)| attempts) >= CALM_ATTEMPTS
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
            let (mut standing, cost) = replica.rate(wanted, set, usual, count);
            let (mut is_tried, busy_since) = (wanted.tried.contains(id), replica.load.busy_since());
            if is_tried
                && standing == Standing::Usable
                && replica.deserves_another_try(wanted.route, set.now)
            {
                (is_tried, standing) = (false, Standing::Tried);
            }
            let preference = if standing == Standing::Resting { 0 } else { preference };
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
