//! Decides for each request whether it runs, waits or is shed. It reads no clock and does no I/O.

use std::collections::BTreeMap;
use std::task::Waker;

use stormbreak_core::Route;
use stormbreak_core::internal::Time;

use crate::control::{Control, Ticket};
use crate::gate::{Gate, SHORT_WAIT};
use crate::message::Ending;
use crate::queue::{Rank, Waiter};
use crate::{SECOND, ShedEvent, ShedReason, ShedSnapshot};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub(crate) route: Route,
    pub(crate) path: &'a str,
    pub(crate) rank: Rank,
    pub(crate) deadline: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Run(Ticket),
    /// Ask again with this `id` when woken, and at `until` at the latest.
    Wait {
        id: u64,
        until: Time,
    },
    Shed(ShedReason),
}

/// What the caller must do once it has released the lock.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub(crate) wakers: Vec<Waker>,
    pub(crate) events: Vec<ShedEvent>,
}

#[derive(Debug, Default)]
pub(crate) struct Machine {
    max_queue: usize,
    max_wait: u64,
    control: Control,
    last_id: u64,
    /// Decisions about waiting requests that have not collected them yet.
    decided: BTreeMap<u64, Decision>,
    /// The state as last reported.
    totals: ShedSnapshot,
    pub(crate) effects: Effects,
}

impl Machine {
    pub(crate) fn new(max_queue: usize, max_wait: u64) -> Self {
        Self { max_queue, max_wait, ..Self::default() }
    }

    pub(crate) fn snapshot(&self) -> ShedSnapshot {
        let queued = self.control.gates.values().map(|gate| gate.queue.len()).sum();
        ShedSnapshot { queued, ..self.totals }
    }

    pub(crate) fn arrive(&mut self, now: Time, arrival: Arrival<'_>) -> Decision {
        let Arrival { rank, deadline, .. } = arrival;
        self.advance(now);
        let route = self.control.route(now, arrival.route, arrival.path);
        let waiter = Waiter { route, rank, arrived: now, deadline, waker: None };
        let Some(gate) = self.control.gate(route) else {
            return Decision::Run(self.admit(now, &waiter));
        };
        gate.losses.arrive();
        if gate.has_room() && !gate.is_outranked(rank.priority) {
            return Decision::Run(self.admit(now, &waiter));
        }
        self.last_id += 1;
        gate.queue.insert(self.last_id, waiter);
        // A request that is out of time must not push another one out of the queue.
        self.shed_if_late(now, self.last_id);
        let queues = self.control.gates.values().map(|gate| &gate.queue);
        if self.snapshot().queued > self.max_queue
            && let Some(last) = queues.max_by_key(|it| it.len()).and_then(|it| it.least_important())
        {
            self.shed(now, last, ShedReason::QueueFull);
        }
        self.poll(now, self.last_id, None)
    }

    /// The current decision about a request that was told to wait.
    pub(crate) fn poll(&mut self, now: Time, id: u64, waker: Option<&Waker>) -> Decision {
        self.advance(now);
        if let Some(until) = self.shed_if_late(now, id)
            && let Some(waiter) = self.gate_of(id).and_then(|gate| gate.queue.get_mut(id))
        {
            waiter.waker = waker.cloned();
            // If nothing arrives or ends, the waiting requests are all that can notice a stuck limit.
            let look_again = now.plus(now.since(waiter.arrived).max(2 * SHORT_WAIT));
            return Decision::Wait { id, until: until.min(look_again) };
        }
        self.decided.remove(&id).unwrap_or(Decision::Shed(ShedReason::Overloaded))
    }

    /// A request that was told to wait has been dropped.
    pub(crate) fn leave(&mut self, now: Time, id: u64) {
        if let Some(gate) = self.gate_of(id)
            && let Some(waiter) = gate.queue.remove(id)
        {
            gate.lose(now, Some(waiter.rank.priority), now.since(waiter.arrived));
        } else if let Some(Decision::Run(ticket)) = self.decided.remove(&id) {
            self.finish(now, ticket, Ending::Neutral, None);
        }
    }

    /// A handler has ended. `first_poll` is how long it ran before it first had to wait, if it ran.
    pub(crate) fn finish(
        &mut self,
        now: Time,
        ticket: Ticket,
        ending: Ending,
        first_poll: Option<u64>,
    ) {
        self.totals.in_flight -= 1;
        self.control.end(now, ticket, ending, first_poll);
        self.advance(now);
    }

    /// Brings the limits and the queues up to date, and reports what has changed.
    pub(crate) fn advance(&mut self, now: Time) {
        self.control.review(now);
        self.report();
        for (id, waiter) in std::mem::take(&mut self.control.late) {
            self.wake_to_refuse(id, waiter, ShedReason::Deadline);
        }
        for (id, waiter) in std::mem::take(&mut self.control.displaced) {
            match self.control.gate(waiter.route) {
                Some(gate) => gate.queue.insert(id, waiter),
                None => self.wake_to_run(now, id, waiter),
            }
        }
        // Each free place goes to a waiting request that still has time to use it.
        while let Some(id) =
            self.control.gates.values().filter(|gate| gate.has_room()).find_map(|it| it.next(now))
        {
            if self.shed_if_late(now, id).is_some()
                && let Some(waiter) = self.gate_of(id).and_then(|gate| gate.queue.remove(id))
            {
                self.wake_to_run(now, id, waiter);
            }
        }
    }

    fn report(&mut self) {
        let (gates, events) = (self.control.gates.values(), &mut self.effects.events);
        let limit = gates.clone().map(|gate| gate.limit.value()).reduce(usize::saturating_add);
        let shedding = gates.clone().any(|gate| gate.losses.is_shedding());
        let before = std::mem::replace(&mut self.totals.limit, limit);
        if let (None, Some(limit)) = (before, limit) {
            events.push(ShedEvent::Limited { limit });
        }
        if std::mem::replace(&mut self.totals.shedding, shedding) != shedding {
            events.push(if shedding {
                ShedEvent::SheddingStarted
            } else {
                ShedEvent::SheddingStopped
            });
        }
        if before.is_some() && limit.is_none() {
            events.push(ShedEvent::LimitLifted);
        }
    }

    fn wake_to_run(&mut self, now: Time, id: u64, waiter: Waiter) {
        let ticket = self.admit(now, &waiter);
        self.decided.insert(id, Decision::Run(ticket));
        self.effects.wakers.extend(waiter.waker);
    }

    fn wake_to_refuse(&mut self, id: u64, waiter: Waiter, reason: ShedReason) {
        self.totals.shed += 1;
        self.decided.insert(id, Decision::Shed(reason));
        self.effects.events.push(ShedEvent::Shed { priority: waiter.rank.priority, reason });
        self.effects.wakers.extend(waiter.waker);
    }

    fn admit(&mut self, now: Time, waiter: &Waiter) -> Ticket {
        self.totals.admitted += 1;
        self.totals.in_flight += 1;
        self.control.start(now, waiter)
    }

    /// Sheds a waiting request if it cannot wait any longer. Otherwise returns how long it can.
    fn shed_if_late(&mut self, now: Time, id: u64) -> Option<Time> {
        let max_wait = self.max_wait;
        let (until, reason) = self.gate_of(id)?.refusal(id, max_wait)?;
        if now >= until {
            self.shed(now, id, reason);
        }
        (now < until).then_some(until)
    }

    fn shed(&mut self, now: Time, id: u64, reason: ShedReason) {
        let Some(gate) = self.gate_of(id) else { return };
        let longest_wait = gate.longest_wait(now);
        let Some(waiter) = gate.queue.remove(id) else { return };
        let age = match reason {
            ShedReason::Deadline => waiter.deadline.since(waiter.arrived),
            // These say nothing about how long callers would have waited.
            ShedReason::Overloaded | ShedReason::QueueFull => longest_wait.max(SECOND),
        };
        gate.lose(now, Some(waiter.rank.priority), age);
        self.wake_to_refuse(id, waiter, reason);
    }

    /// The gate at which a request waits.
    fn gate_of(&mut self, id: u64) -> Option<&mut Gate> {
        self.control.gates.values_mut().find(|gate| gate.queue.get(id).is_some())
    }
}
