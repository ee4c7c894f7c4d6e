//! The requests that wait for a place under the limit, in the order in which they will be served.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use stormbreak_core::internal::Time;
use stormbreak_core::{Priority, Route};

/// What decides a request's position in the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rank {
    pub(crate) priority: Priority,
    /// A hash of the key that callers are told apart by. Without one, all are the same caller.
    pub(crate) caller: u64,
    pub(crate) is_retry: bool,
    pub(crate) cohort: u8,
}

#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) route: Route,
    pub(crate) rank: Rank,
    pub(crate) arrived: Time,
    pub(crate) deadline: Time,
    pub(crate) waker: Option<Waker>,
}

/// A priority, whether it is a retry, and a cohort. Lower classes are served first.
type Class = (Reverse<Priority>, bool, u8);
/// A class, the time of arrival, and the request's id.
type Position = (Class, Time, u64);

/// A caller has an entry only while it has requests here, so their number is bounded too.
#[derive(Debug, Default)]
struct Caller {
    running: usize,
    waiting: BTreeSet<Position>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    waiters: BTreeMap<u64, Waiter>,
    callers: BTreeMap<u64, Caller>,
    /// The callers, by their best priority and then by their requests that run. The first is served.
    turns: BTreeSet<(Reverse<Priority>, usize, Position, u64)>,
    /// The callers, by their worst priority and then by their requests that wait. The last is shed.
    crowds: BTreeSet<(Reverse<Priority>, usize, Position, u64)>,
    next_id: u64,
    /// While the layer is shedding, the last id from before that.
    shedding_after: Option<u64>,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.waiters.len()
    }

    /// While every request is going to be served, the oldest goes first. While some are shed, the
    /// same cohorts are kept at every hop. Those that were already waiting then go last, and are still
    /// served if the overload ends in time.
    pub(crate) fn set_shedding(&mut self, shedding: bool) {
        let waiters: Vec<_> =
            self.ids().into_iter().filter_map(|id| Some((id, self.remove(id)?))).collect();
        self.shedding_after = shedding.then_some(self.next_id);
        for (id, waiter) in waiters {
            self.insert(id, waiter);
        }
    }

    pub(crate) fn came_while_shedding(&self, id: u64) -> bool {
        self.shedding_after.is_some_and(|before| id > before)
    }

    pub(crate) fn push(&mut self, waiter: Waiter) -> u64 {
        self.next_id += 1;
        self.insert(self.next_id, waiter);
        self.next_id
    }

    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut Waiter> {
        self.waiters.get_mut(&id)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        let position = self.position(id, &waiter);
        self.change(waiter.rank.caller, |caller| _ = caller.waiting.remove(&position));
        Some(waiter)
    }

    /// Counts a request of `caller` that has been given a place, until [`finish`](Self::finish).
    pub(crate) fn start(&mut self, caller: u64) {
        self.change(caller, |caller| caller.running += 1);
    }

    pub(crate) fn finish(&mut self, caller: u64) {
        self.change(caller, |caller| caller.running -= 1);
    }

    /// The request to serve next. Within its class, that is the oldest that arrived at `since` or
    /// later, or else the newest.
    pub(crate) fn next(&self, since: Time) -> Option<u64> {
        let &(_, _, (class, ..), caller) = self.turns.first()?;
        let (waiting, from) = (&self.callers.get(&caller)?.waiting, (class, since, 0));
        let fresh = waiting.range(from..).next().filter(|position| position.0 == class);
        fresh.or_else(|| waiting.range(..from).next_back()).map(|&(.., id)| id)
    }

    /// Whether `caller` has at least half as many requests waiting as the average of those that have any.
    pub(crate) fn is_over_share(&self, caller: u64) -> bool {
        let waiting = self.callers.get(&caller).map_or(0, |caller| caller.waiting.len());
        waiting.saturating_mul(2 * self.turns.len()) >= self.len()
    }

    pub(crate) fn least_important(&self) -> Option<u64> {
        self.crowds.last().map(|&(_, _, (.., id), _)| id)
    }

    /// When the request that has waited longest arrived.
    pub(crate) fn oldest(&self) -> Option<Time> {
        self.waiters.first_key_value().map(|(_, waiter)| waiter.arrived)
    }

    #[cfg(test)]
    pub(crate) fn callers(&self) -> usize {
        self.callers.len()
    }

    fn ids(&self) -> Vec<u64> {
        self.waiters.keys().copied().collect()
    }

    fn position(&self, id: u64, waiter: &Waiter) -> Position {
        let Rank { priority, is_retry, cohort, .. } = waiter.rank;
        let cohort = if self.came_while_shedding(id) { cohort } else { u8::MAX };
        ((Reverse(priority), is_retry, cohort), waiter.arrived, id)
    }

    fn insert(&mut self, id: u64, waiter: Waiter) {
        let position = self.position(id, &waiter);
        self.change(waiter.rank.caller, |caller| _ = caller.waiting.insert(position));
        self.waiters.insert(id, waiter);
    }

    /// Changes a caller, and keeps the two orders of callers right.
    fn change(&mut self, key: u64, change: impl FnOnce(&mut Caller)) {
        let entries = |caller: &Caller| {
            let (&first, &last) = caller.waiting.first().zip(caller.waiting.last())?;
            Some((
                (first.0.0, caller.running, first, key),
                (last.0.0, caller.waiting.len(), last, key),
            ))
        };
        let caller = self.callers.entry(key).or_default();
        if let Some((turn, crowd)) = entries(caller) {
            self.turns.remove(&turn);
            self.crowds.remove(&crowd);
        }
        change(caller);
        if let Some((turn, crowd)) = entries(caller) {
            self.turns.insert(turn);
            self.crowds.insert(crowd);
        } else if caller.running == 0 {
            self.callers.remove(&key);
        }
    }
}
