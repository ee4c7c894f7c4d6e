//! Chooses a replica for each attempt. It reads no clock, takes no lock and never refuses.

mod health;
mod load;
mod replica;
mod share;
#[cfg(test)]
mod tests;
mod tier;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use stormbreak_core::internal::{Repeat, Time, Went};
use stormbreak_core::{ReplicaId, Route, Tried};

use crate::change::ChangeKind;
use health::Elsewhere;
use replica::Replica;
use tier::{Group, Tier};

/// A call that has tried this many replicas has one resend left, which it keeps for the next tier.
const TRIED_TO_LEAVE_TIER: usize = 5;

/// What is known of an attempt that needs a replica.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    pub(crate) route: Route,
    pub(crate) tried: Tried,
    pub(crate) repeat: Repeat,
    pub(crate) leaves_tier: bool,
    /// The nanoseconds that the settings allow it.
    pub(crate) allowed: u64,
    /// A bit for each tier that cannot take its request. The first always can.
    pub(crate) barred_tiers: u8,
}

const _: () = assert!(ReplicaId::MAX_TIERS <= u8::BITS as usize);

impl Wanted {
    fn may_enter(&self, tier: usize) -> bool {
        self.barred_tiers & (1 << tier) == 0
    }

    fn is_first(&self) -> bool {
        self.tried.iter().next().is_none()
    }

    fn is_safe(&self) -> bool {
        self.repeat != Repeat::Never
    }
}

/// The state of the whole set when an attempt asks for a replica.
#[derive(Clone, Copy, Debug)]
struct Situation {
    now: Time,
    safe_call_at: Time,
    replicas: u64,
    /// How many attempts it has sent, on all routes and on the attempt's own.
    attempts: [u64; 2],
    setbacks: u64,
}

/// Names one replica, and none that has its id later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key {
    pub(crate) id: ReplicaId,
    serial: u64,
}

/// The replica for an attempt, which must be [released](Picker::release).
#[derive(Debug)]
pub(crate) struct Picked<'a, T> {
    pub(crate) item: &'a T,
    pub(crate) went: Went,
    /// Its connections should be replaced first.
    pub(crate) reconnects: bool,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub(crate) route: Route,
    pub(crate) sent: Time,
    /// `None` if the attempt says nothing about the replica.
    pub(crate) result: Option<Result<(), Fault>>,
    /// The work was done. After a 404, for one, it was not, although that is no fault.
    pub(crate) is_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// No connection could be made, whatever the route.
    Unreachable,
    /// The replica works, and wants fewer requests.
    Throttled,
    Failed,
}

/// Tiers of replicas, each of which has a `T`.
#[derive(Debug)]
pub(crate) struct Picker<T> {
    tiers: Vec<Tier<T>>,
    tiers_share_keys: bool,
    /// When a call that is safe to repeat was last seen.
    safe_call_at: Time,
    /// How often a replica that was working has failed, or one that is stalling was the best to be had. Both
    /// happen again and again when too few replicas are in use.
    setbacks: u64,
    serials: u64,
    rng: Xoshiro256PlusPlus,
}

impl<T> Picker<T> {
    pub(crate) fn new(tiers: usize, tiers_share_keys: bool, seed: u64) -> Self {
        Self {
            tiers: (0..tiers).map(|_| Tier::new()).collect(),
            tiers_share_keys,
            safe_call_at: Time(0),
            setbacks: 0,
            serials: 0,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Adds a replica. One that joins others at work gets its share gradually, from `ramps_from`.
    pub(crate) fn add(
        &mut self,
        tier: usize,
        ramps_from: Option<Time>,
        item: impl FnOnce(Key) -> T,
    ) {
        let Tier { slots, members, .. } = &mut self.tiers[tier];
        let number = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        slots.resize_with(slots.len().max(number + 1), || None);
        self.serials += 1;
        let key = Key { id: ReplicaId::new(tier, number), serial: self.serials };
        slots[number] = Some(Replica::new(item(key), key.serial, ramps_from, self.setbacks));
        members.push(key.id);
    }

    /// Removes and returns the replicas of `tier` for which `is_gone` is true.
    pub(crate) fn remove(&mut self, tier: usize, is_gone: impl Fn(&T) -> bool) -> Vec<T> {
        let Tier { slots, members, .. } = &mut self.tiers[tier];
        let gone = slots.iter_mut().filter_map(|slot| slot.take_if(|it| is_gone(&it.item)));
        let gone = gone.map(|replica| replica.item).collect();
        members.retain(|id| slots[id.number()].is_some());
        gone
    }

    pub(crate) fn items(&self, tier: usize) -> impl Iterator<Item = &T> {
        self.tiers[tier].slots.iter().flatten().map(|replica| &replica.item)
    }

    fn attempts(&self, route: Route) -> [u64; 2] {
        let add = |[all, own]: [u64; 2], tier: &Tier<T>| {
            [all + tier.whole.attempts, own + tier.route(route).attempts]
        };
        self.tiers.iter().fold([0; 2], add)
    }

    /// Gives `None` only if there is no replica at all.
    pub(crate) fn pick(&mut self, wanted: &Wanted, now: Time) -> Option<Picked<'_, T>> {
        if wanted.is_safe() {
            self.safe_call_at = now;
        }
        let key_binds = !self.tiers_share_keys
            && matches!(wanted.repeat, Repeat::ByKey | Repeat::ByKeyAlreadySent);
        let last_tier = wanted.tried.iter().next().map(ReplicaId::tier);
        let leaves = wanted.leaves_tier || wanted.tried.iter().count() >= TRIED_TO_LEAVE_TIER;
        let all = self.tiers.len();
        let (first, count) = match last_tier {
            Some(tier) if key_binds && wanted.repeat == Repeat::ByKeyAlreadySent => (tier, 1),
            Some(tier) if leaves => (tier + 1, all),
            _ => (0, all),
        };
        // A key binds a write to a tier that has taken it before, whatever is said of that tier now.
        let order = (first..first + count)
            .map(|tier| tier % all)
            .filter(|tier| count == 1 || wanted.may_enter(*tier));

        let replicas = self.tiers.iter().map(|tier| tier.members.len() as u64).sum();
        let attempts = self.attempts(wanted.route);
        let Self { safe_call_at, setbacks, .. } = *self;
        let set = Situation { now, safe_call_at, replicas, attempts, setbacks };
        let mut best = None;
        for (preference, tier) in order.clone().enumerate() {
            let tier = &mut self.tiers[tier];
            let drawn = tier.draw(wanted, preference, &set, &mut self.rng);
            let Some((candidate, id)) = drawn else { continue };
            if best.is_none_or(|(best, _)| candidate < best) {
                best = Some((candidate, id));
            }
            if candidate.is_good() {
                break;
            }
        }
        let (_, id) = best?;

        let is_untried = |other: &ReplicaId| *other != id && !wanted.tried.contains(*other);
        let went = Went {
            replica: Some(id),
            has_untried: order.flat_map(|tier| &self.tiers[tier].members).any(is_untried),
            has_fallback: !key_binds && (id.tier() + 1..all).any(|tier| wanted.may_enter(tier)),
        };
        let tier = &mut self.tiers[id.tier()];
        let usual = tier.usual(wanted.route);
        tier.count_attempt(wanted.route);
        let replica = tier.slots[id.number()].as_mut()?;
        self.setbacks += u64::from(replica.load.is_stalling(now));
        replica.sent(wanted, usual, &set);
        let reconnects = std::mem::take(&mut replica.wants_reconnect);
        Some(Picked { item: &replica.item, went, reconnects })
    }

    /// Notes that the attempt that was picked at `sent` has been answered, or else dropped.
    pub(crate) fn release(&mut self, key: Key, sent: Time, dropped_at: Option<Time>) {
        let Some(replica) = find(&mut self.tiers[key.id.tier()].slots, key) else { return };
        match dropped_at {
            Some(now) => replica.load.dropped(sent, now),
            None => replica.load.answered(sent),
        }
    }

    /// The least share of failures in any tier but `tier`, on all routes and on `route`.
    fn failing_in_other_tiers(&self, tier: usize, route: Route, now: Time) -> [f64; 2] {
        let own = &self.tiers[tier];
        let least_failing = |group: &dyn Fn(&Tier<T>) -> Group| {
            let others = self.tiers.iter().enumerate().filter(|(number, _)| *number != tier);
            // An earlier tier that seems hung may only be slow, so it does not excuse a fallback's failures.
            let answering = others
                .filter(|(number, other)| *number < tier || !other.is_hung(own.usual(route), now));
            answering.map(|(_, other)| group(other).failing(&group(own), now)).fold(1.0, f64::min)
        };
        [least_failing(&|tier| tier.whole), least_failing(&|tier| tier.route(route))]
    }

    /// Learns from the end of an attempt, and says if the replica has begun or ended a rest.
    pub(crate) fn record(&mut self, key: Key, ended: &Ended, now: Time) -> Option<ChangeKind> {
        let (route, tier) = (ended.route, key.id.tier());
        let failure = ended.result.and_then(Result::err).map(|fault| {
            let was_calm = self.tiers[tier].breaks_calm(now);
            (fault, was_calm, self.failing_in_other_tiers(tier, route, now), self.attempts(route))
        });

        self.tiers[tier].make_room_for(route);
        let Tier { slots, members, whole, routes, .. } = &mut self.tiers[tier];
        let replica = find(slots, key)?;
        let on_route = routes.entry(route).or_default();
        let Some(result) = ended.result else {
            replica.proved_nothing(ended, on_route.usual.or(whole.usual), now);
            return None;
        };
        let before = (replica.whole.is_resting(), replica.is_resting_for(route));
        whole.share.add(&mut replica.whole.share, result.is_err());
        on_route.share.add(&mut replica.route_mut(route, now).share, result.is_err());
        (whole.heard_at, on_route.heard_at) = (Some(now), Some(now));

        let is_only_member = members.len() == 1;
        if let Some((fault, was_calm, in_other_tiers, attempts)) = failure {
            let elsewhere = |group: &Group, own, which: usize| Elsewhere {
                in_tier: if is_only_member { 1.0 } else { group.share.failing_without(own) },
                in_other_tiers: in_other_tiers[which],
                attempts: attempts[which],
                was_calm,
            };
            let elsewhere = [
                elsewhere(whole, replica.whole.share, 0),
                elsewhere(on_route, replica.route_mut(route, now).share, 1),
            ];
            if replica.was_working(ended) {
                self.setbacks += 1;
                replica.setbacks_seen += 1;
            }
            replica.failed(ended, fault, on_route.usual.or(whole.usual), elsewhere, now);
        } else {
            let [counts_for_whole, is_done] = [&mut *whole, &mut *on_route]
                .map(|group| group.answered(key.id, is_only_member, ended.is_done));
            replica.succeeded(&Ended { is_done, ..*ended }, on_route.usual.or(whole.usual), now);
            for (group, counts) in [(whole, counts_for_whole), (on_route, is_done)] {
                if counts {
                    group.usual.add(now.since(ended.sent));
                }
            }
        }
        match (before, (replica.whole.is_resting(), replica.is_resting_for(route))) {
            ((false, _), (true, _)) => Some(ChangeKind::Resting),
            ((_, false), (_, true)) => Some(ChangeKind::RouteResting),
            ((true, _), (false, _)) | ((_, true), (_, false)) => Some(ChangeKind::Returned),
            _ => None,
        }
    }
}

fn find<T>(slots: &mut [Option<Replica<T>>], key: Key) -> Option<&mut Replica<T>> {
    slots.get_mut(key.id.number())?.as_mut().filter(|replica| replica.serial == key.serial)
}
