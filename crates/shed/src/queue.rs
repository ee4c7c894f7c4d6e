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
    /// A hash of the key that callers are told apart by. Without a key it is zero.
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
    last_id: u64,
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
        if shedding == self.shedding_after.is_some() {
            return;
        }
        let waiters = self.take(|_| true);
        self.shedding_after = shedding.then_some(self.last_id);
        for (id, waiter) in waiters {
            self.insert(id, waiter);
        }
    }

    pub(crate) fn came_while_shedding(&self, id: u64) -> bool {
        self.shedding_after.is_some_and(|before| id > before)
    }

    /// Later arrivals have higher ids.
    pub(crate) fn insert(&mut self, id: u64, waiter: Waiter) {
        let position = self.position(id, &waiter);
        self.change(waiter.rank.caller, |caller| _ = caller.waiting.insert(position));
        self.waiters.insert(id, waiter);
        self.last_id = self.last_id.max(id);
    }

    /// Removes the requests that are `chosen`.
    pub(crate) fn take(&mut self, chosen: impl Fn(&Waiter) -> bool) -> Vec<(u64, Waiter)> {
        let ids: Vec<_> = self.waiters.iter().filter(|it| chosen(it.1)).map(|it| *it.0).collect();
        ids.into_iter().filter_map(|id| Some((id, self.remove(id)?))).collect()
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Waiter> {
        self.waiters.get(&id)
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
    /// later, or else the newest. `since` is told whether the caller is over its share.
    pub(crate) fn next(&self, since: impl FnOnce(bool) -> Time) -> Option<u64> {
        let &(_, _, (class, ..), caller) = self.turns.first()?;
        let waiting = &self.callers.get(&caller)?.waiting;
        let from = (class, since(self.has_many_waiting(caller)), 0);
        let fresh = waiting.range(from..).next().filter(|position| position.0 == class);
        fresh.or_else(|| waiting.range(..from).next_back()).map(|&(.., id)| id)
    }

    /// Whether `caller` has many requests waiting, and is not just waiting for its turn among others.
    pub(crate) fn is_over_share(&self, caller: u64) -> bool {
        let is_next = self.turns.len() > 1 && self.turns.first().is_some_and(|it| it.3 == caller);
        self.has_many_waiting(caller) && !is_next
    }

    /// At least as many as the average of the callers that have any.
    fn has_many_waiting(&self, caller: u64) -> bool {
        let waiting = self.callers.get(&caller).map_or(0, |caller| caller.waiting.len());
        waiting.saturating_mul(self.turns.len()) >= self.len()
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

    fn position(&self, id: u64, waiter: &Waiter) -> Position {
        let Rank { priority, is_retry, cohort, .. } = waiter.rank;
        let cohort = if self.came_while_shedding(id) { cohort } else { u8::MAX };
        ((Reverse(priority), is_retry, cohort), waiter.arrived, id)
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
