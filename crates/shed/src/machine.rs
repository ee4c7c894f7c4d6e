//! Decides for each request whether it runs, waits or is shed. It reads no clock and does no I/O.

use std::collections::BTreeMap;
use std::task::Waker;

use stormbreak_core::internal::Time;
use stormbreak_core::{Priority, Route};

use crate::control::{Control, Run};
use crate::losses::Losses;
use crate::message::Ending;
use crate::queue::{Queue, Rank, Waiter};
use crate::{FEW, MILLISECOND, ShedEvent, ShedReason, ShedSnapshot};

/// While shedding, a request waits this long, or for a few answers if that is longer. A shorter
/// queue would refuse sooner, and would run empty by chance more often.
const SHORT_WAIT: u64 = 125 * MILLISECOND;

/// Three quarters of a request's time.
fn most_of(time: u64) -> u64 {
    time / 4 * 3
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub(crate) route: Route,
    pub(crate) path: &'a str,
    pub(crate) rank: Rank,
    pub(crate) deadline: Time,
}

/// The right to run a handler. It must be passed to [`Machine::finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) run: Run,
    /// The caller whose share it counts against, if it came under a limit.
    caller: Option<u64>,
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
    losses: Losses,
    queue: Queue,
    /// A request has waited so long that its caller left while it ran. The work may go on all the same.
    newest_first_until: Option<Time>,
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
        ShedSnapshot { queued: self.queue.len(), ..self.totals }
    }

    pub(crate) fn arrive(&mut self, now: Time, arrival: Arrival<'_>) -> Decision {
        let Arrival { rank, deadline, .. } = arrival;
        let route = self.control.route(now, arrival.route, arrival.path);
        let waiter = Waiter { route, rank, arrived: now, deadline, waker: None };
        let is_limited = self.control.is_limited(route);
        if is_limited {
            self.losses.arrive();
        }
        self.advance(now);
        if !is_limited || self.queue.len() == 0 && self.control.has_room(now) {
            return Decision::Run(self.admit(now, &waiter));
        }
        let id = self.queue.push(waiter);
        // A request that is out of time must not push another one out of the queue.
        self.shed_if_late(now, id);
        if let Some(last) =
            self.queue.least_important().filter(|_| self.queue.len() > self.max_queue)
        {
            self.shed(now, last, ShedReason::QueueFull);
        }
        self.poll(now, id, None)
    }

    /// The current decision about a request that was told to wait.
    pub(crate) fn poll(&mut self, now: Time, id: u64, waker: Option<&Waker>) -> Decision {
        self.advance(now);
        if let Some((until, waiter)) = self.shed_if_late(now, id).zip(self.queue.get_mut(id)) {
            waiter.waker = waker.cloned();
            // If nothing arrives or ends, the waiting requests are all that can notice a stuck limit.
            let look_again = now.plus(now.since(waiter.arrived).max(2 * SHORT_WAIT));
            return Decision::Wait { id, until: until.min(look_again) };
        }
        self.decided.remove(&id).unwrap_or(Decision::Shed(ShedReason::Overloaded))
    }

    /// A request that was told to wait has been dropped.
    pub(crate) fn leave(&mut self, now: Time, id: u64) {
        if let Some(waiter) = self.queue.remove(id) {
            self.lose(now, waiter.arrived, now);
        } else if let Some(Decision::Run(ticket)) = self.decided.remove(&id) {
            self.finish(now, ticket, Ending::Neutral, 0);
        }
    }

    /// A handler has ended. `first_poll` is how long it ran before it first had to wait.
    pub(crate) fn finish(&mut self, now: Time, ticket: Ticket, ending: Ending, first_poll: u64) {
        self.totals.in_flight -= 1;
        // An error that comes with time to spare is not the queue's doing.
        let had_time = now.since(ticket.run.arrived) < most_of(ticket.run.allowed);
        let is_late = ending == Ending::Lost || ending == Ending::Failed && !had_time;
        let ending = if ending == Ending::Failed { Ending::Lost } else { ending };
        if let Some(caller) = ticket.caller {
            self.queue.finish(caller);
            if is_late && ticket.run.mostly_waited(now) && self.lose(now, ticket.run.arrived, now) {
                self.newest_first_until = Some(now.plus(self.control.needs(None)));
            }
        }
        self.control.end(now, ticket.run, ending, first_poll);
        self.advance(now);
    }

    /// Brings the limit and the queue up to date, and reports what has changed.
    pub(crate) fn advance(&mut self, now: Time) {
        self.losses.review(now);
        self.control.review(now, self.longest_wait(now), &self.losses);
        let limit = self.control.limit().map(|limit| limit.value());
        if limit.is_none() {
            self.losses.reset(now);
        }
        let before = std::mem::replace(&mut self.totals.limit, limit);
        if let (None, Some(limit)) = (before, limit) {
            self.effects.events.push(ShedEvent::Limited { limit });
        }
        if self.totals.shedding != self.losses.is_shedding() {
            self.set_shedding(self.losses.is_shedding());
        }
        if before.is_some() && limit.is_none() {
            self.effects.events.push(ShedEvent::LimitLifted);
        }
        self.serve_queue(now);
    }

    fn set_shedding(&mut self, shedding: bool) {
        self.totals.shedding = shedding;
        self.queue.set_shedding(shedding);
        let event = if shedding { ShedEvent::SheddingStarted } else { ShedEvent::SheddingStopped };
        self.effects.events.push(event);
    }

    /// Gives each free place to a waiting request that still has time to use it.
    fn serve_queue(&mut self, now: Time) {
        while self.control.has_room(now)
            && let Some(id) = self.queue.next(self.fresh_since(now))
        {
            if self.shed_if_late(now, id).is_some()
                && let Some(waiter) = self.queue.remove(id)
            {
                let ticket = self.admit(now, &waiter);
                self.decided.insert(id, Decision::Run(ticket));
                self.effects.wakers.extend(waiter.waker);
            }
        }
    }

    /// Requests that arrived before this time are served last. Callers need not send their deadline,
    /// so one that has waited almost as long as those that gave up is likely to leave too.
    fn fresh_since(&self, now: Time) -> Time {
        match (self.control.limit(), self.losses.patience(now)) {
            (Some(limit), _) if limit.is_on_trial() || Some(now) < self.newest_first_until => now,
            (Some(_), _) if self.totals.shedding => now.minus(SHORT_WAIT),
            (Some(_), Some(patience)) => now.minus(patience).plus(self.control.needs(None)),
            _ => Time(0),
        }
    }

    fn admit(&mut self, now: Time, waiter: &Waiter) -> Ticket {
        self.totals.admitted += 1;
        self.totals.in_flight += 1;
        let caller = self.control.is_limited(waiter.route).then_some(waiter.rank.caller);
        if let Some(caller) = caller {
            self.queue.start(caller);
        }
        let allowed = waiter.deadline.since(waiter.arrived);
        Ticket { run: self.control.start(now, waiter.route, waiter.arrived, allowed), caller }
    }

    /// Sheds a waiting request if it cannot wait any longer. Otherwise returns how long it can.
    fn shed_if_late(&mut self, now: Time, id: u64) -> Option<Time> {
        let &mut Waiter { route, rank, arrived, deadline, .. } = self.queue.get_mut(id)?;
        // With no limit, the request is about to run.
        let Some(limit) = self.control.limit() else { return Some(Time::NEVER) };
        let is_cut_short = self.queue.came_while_shedding(id)
            && rank.priority < Priority::Critical
            && self.queue.is_over_share(rank.caller);
        let short_wait = SHORT_WAIT.max((f64::from(FEW) * limit.spacing()) as u64);
        let wait = if is_cut_short { short_wait.min(self.max_wait) } else { self.max_wait };
        // Estimates can be wrong, so a request always gets part of its time to find a place.
        let needs = self.control.needs(Some(route)).min(most_of(deadline.since(arrived)));
        let last_start = deadline.minus(needs);
        let until = last_start.min(arrived.plus(wait));
        if now < until {
            return Some(until);
        }
        let reason = if now >= last_start { ShedReason::Deadline } else { ShedReason::Overloaded };
        self.shed(now, id, reason);
        None
    }

    fn shed(&mut self, now: Time, id: u64, reason: ShedReason) {
        let Some(waiter) = self.queue.remove(id) else { return };
        self.lose(
            now,
            waiter.arrived,
            if reason == ShedReason::Deadline { waiter.deadline } else { now },
        );
        self.totals.shed += 1;
        self.decided.insert(id, Decision::Shed(reason));
        self.effects.events.push(ShedEvent::Shed { priority: waiter.rank.priority, reason });
        self.effects.wakers.extend(waiter.waker);
    }

    /// Counts a request whose time ran from `arrived` to `until`, unless others are far more patient.
    fn lose(&mut self, now: Time, arrived: Time, until: Time) -> bool {
        let counts =
            self.totals.shedding || until.since(arrived) >= most_of(self.longest_wait(now));
        if counts {
            self.losses.lose(now, until.since(arrived));
        }
        counts
    }

    fn longest_wait(&self, now: Time) -> u64 {
        self.queue.oldest().map_or(0, |oldest| now.since(oldest))
    }
}
