//! Decides for each request whether it runs, waits or is shed. It reads no clock and does no I/O.

use std::collections::BTreeMap;
use std::task::Waker;

use stormbreak_core::Priority;
use stormbreak_core::internal::Time;

use crate::backlog::{Backlog, SHORT_WAIT};
use crate::detector::{Congestion, Detector, Ending};
use crate::limit::{Limit, Verdict};
use crate::limiting::Limiting;
use crate::measurement::Sample;
use crate::queue::{Queue, Rank, Waiter};
use crate::route_key::RouteKey;
use crate::routes::Routes;
use crate::trial::Ended;
use crate::{SECOND, ShedEvent, ShedReason, ShedSnapshot};

/// How long a needless limit makes the layer slower to set another.
const CAUTION_LASTS: u64 = 60 * SECOND;
/// Fewer requests in flight than this cannot be cut to a third.
const FEWEST_FOR_A_TRIAL: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) route: RouteKey,
    pub(crate) rank: Rank,
    pub(crate) deadline: Time,
}

/// The right to run a handler. It must be passed to [`Machine::finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    route: u64,
    started: Time,
    /// How long it waited in the queue.
    waited: u64,
    pub(crate) cpu_bound: bool,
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

#[derive(Debug)]
pub(crate) struct Machine {
    max_queue: usize,
    max_wait: u64,
    routes: Routes,
    /// Watches all routes together, since each alone may have too little traffic to judge.
    whole_server: Detector,
    limiting: Option<Limiting>,
    /// Until this time, the layer remembers that its last limit was needless.
    cautious_until: Time,
    queue: Queue,
    /// Decisions about waiting requests that have not collected them yet.
    decided: BTreeMap<u64, Decision>,
    in_flight: usize,
    admitted: u64,
    shed: u64,
    pub(crate) effects: Effects,
}

impl Machine {
    pub(crate) fn new(max_queue: usize, max_wait: u64) -> Self {
        Self {
            max_queue,
            max_wait,
            routes: Routes::default(),
            whole_server: Detector::default(),
            limiting: None,
            cautious_until: Time(0),
            queue: Queue::default(),
            decided: BTreeMap::new(),
            in_flight: 0,
            admitted: 0,
            shed: 0,
            effects: Effects::default(),
        }
    }

    pub(crate) fn snapshot(&self) -> ShedSnapshot {
        ShedSnapshot {
            admitted: self.admitted,
            shed: self.shed,
            in_flight: self.in_flight,
            queued: self.queue.len(),
            limit: self.limiting.as_ref().map(|limiting| limiting.limit.value()),
            shedding: self.queue.is_shedding(),
        }
    }

    pub(crate) fn arrive(&mut self, now: Time, arrival: Arrival) -> Decision {
        self.advance(now);
        let Arrival { rank, deadline, .. } = arrival;
        let route = self.routes.resolve(now, arrival.route);
        let can_wait = deadline.since(now).min(self.max_wait);
        if self.limiting.is_none() {
            self.limit_long_queue(now, route);
        }
        let is_limited = self.routes.get(route).limited.is_some();
        let full = self.limiting.as_mut().filter(|limiting| is_limited && limiting.is_full());
        let Some(limiting) = full else { return Decision::Run(self.admit(now, route, can_wait)) };
        if limiting.limit.take_probe(now) {
            return Decision::Run(self.admit(now, route, can_wait));
        }

        let overloaded = limiting.join(now, can_wait, self.queue.len(), self.max_wait);
        let short_queue = limiting.short_queue();
        if overloaded || self.queue.len() >= self.max_queue {
            self.start_shedding(now);
        }

        let id = self.queue.push(Waiter { route, rank, arrived: now, deadline, waker: None });
        let (room, reason) = if self.queue.is_shedding() && short_queue < self.max_queue {
            (short_queue, ShedReason::Overloaded)
        } else {
            (self.max_queue, ShedReason::QueueFull)
        };
        // A request that is out of time must not push another one out of the queue.
        self.shed_if_late(now, id);
        while let Some(last) = self.queue.last().filter(|_| self.queue.len() > room) {
            self.shed(now, last, reason);
        }
        self.poll(now, id, None)
    }

    /// The current decision about a request that was told to wait.
    pub(crate) fn poll(&mut self, now: Time, id: u64, waker: Option<&Waker>) -> Decision {
        self.advance(now);
        // If nothing arrives or ends, the waiting requests are all that can notice a stuck limit.
        let lifts_at = self.limiting.as_ref().map_or(Time::NEVER, Limiting::lifts_at);
        let until = self.shed_if_late(now, id).map(|until| until.min(lifts_at));
        if let Some((until, waiter)) = until.zip(self.queue.get_mut(id)) {
            waiter.waker = waker.cloned();
            return Decision::Wait { id, until };
        }
        self.decided.remove(&id).unwrap_or(Decision::Shed(ShedReason::Overloaded))
    }

    /// A request that was told to wait has been dropped.
    pub(crate) fn leave(&mut self, now: Time, id: u64) {
        self.advance(now);
        if let Some((waiter, limiting)) = self.queue.remove(id).zip(self.limiting.as_mut()) {
            limiting.count_loss(now.since(waiter.arrived));
        } else if let Some(Decision::Run(ticket)) = self.decided.remove(&id) {
            self.finish(now, ticket, Ending::Neutral, 0);
        }
    }

    /// A handler has ended. `first_poll` is how long it ran before it first had to wait.
    pub(crate) fn finish(&mut self, now: Time, ticket: Ticket, ending: Ending, first_poll: u64) {
        self.advance(now);
        let (latency, timed_out) = (now.since(ticket.started) as f64, ending == Ending::Timeout);
        let route = self.routes.get(ticket.route);
        self.in_flight -= 1;
        route.in_flight -= 1;
        route.record(now, latency, ending, first_poll);
        let ending = route.detector.discount(latency, ending);
        let is_sample = matches!(ending, Ending::Success | Ending::Timeout);
        // A request that used up its time in the layer's own queue says nothing about the server.
        let short_wait = self.limiting.as_ref().map_or(SHORT_WAIT, Limiting::short_wait);
        let waited_too_long = timed_out && ticket.waited > short_wait;
        let ending = if waited_too_long { Ending::Neutral } else { ending };
        let slow = route.detector.is_slow(latency);
        let in_route = route.detector.observe(now, latency, ending);
        let in_server = self.whole_server.observe(now, latency, ending);

        let mut verdict = Verdict::Keep;
        if let Some((limiting, usual)) = self.limiting.as_mut().zip(route.limited) {
            limiting.in_flight -= 1;
            limiting.last_finish = now;
            let succeeded = ending == Ending::Success;
            if succeeded {
                limiting.backlog.count_success();
            } else if waited_too_long {
                limiting.backlog.count_loss();
            }
            if is_sample {
                let (in_flight, queued) = (limiting.in_flight, self.queue.len());
                let ended = Ended { succeeded, in_flight, queued };
                verdict = limiting.limit.observe_trial(now, ended);
            }
            if is_sample && !waited_too_long && verdict == Verdict::Keep {
                let (usual, backlog) = (succeeded.then_some(usual), !self.queue.is_empty());
                let sample = Sample { started: ticket.started, latency, usual, backlog };
                limiting.limit.shedding = self.queue.is_shedding();
                verdict = limiting.limit.observe(now, sample, slow);
            }
            if succeeded && limiting.limit.was_proven_at(ticket.started) {
                let congested = limiting.limit.latency().max(self.whole_server.latency());
                limiting.in_flight -= route.free_if_always_slow(congested).unwrap_or(0);
            }
        } else if let Some(limiting) = &mut self.limiting {
            let congested = limiting.limit.latency().max(self.whole_server.latency());
            // During a trial latency is so high that a route which is always slow would match it.
            if !limiting.limit.is_on_trial() && route.is_new_and_as_slow_as(congested) {
                limiting.in_flight += route.limit(congested);
                limiting.limit.routes_added(now);
            }
        }
        if verdict == Verdict::Keep {
            for (congestion, source) in [(in_route, Some(ticket.route)), (in_server, None)] {
                // Until requests fail, a first limit waits for the queue to become long. A queue for
                // the CPU cannot wait, because it delays every other route too.
                let is_urgent = ticket.cpu_bound || self.limiting.is_some();
                let acts = |it: &Congestion| it.many_failed || is_urgent;
                if let Some(congestion) = congestion.filter(acts) {
                    self.apply_limit(now, congestion, source);
                }
            }
        } else {
            self.lift_limit(now, verdict == Verdict::DoesNotHelp);
        }
        self.serve_queue(now);
    }

    /// Makes the changes that only take the passing of time.
    pub(crate) fn advance(&mut self, now: Time) {
        let Some(limiting) = &mut self.limiting else { return };
        limiting.note_queue(now, self.queue.is_empty());
        if limiting.should_lift(now) {
            self.lift_limit(now, false);
            self.serve_queue(now);
        } else if limiting.should_stop_shedding(now) {
            self.stop_shedding();
        }
    }

    /// Sets a limit if the route `id`, or the server as a whole, has a long queue.
    fn limit_long_queue(&mut self, now: Time, id: u64) {
        // After a needless limit, the queue must be half as long again.
        let is_cautious = now < self.cautious_until;
        let counted =
            |in_flight: usize| if is_cautious { in_flight - in_flight / 3 } else { in_flight };
        let route = self.routes.get(id);
        let in_route = route.detector.long_queue(now, counted(route.in_flight));
        let in_server = self.whole_server.long_queue(now, counted(self.in_flight));
        for (congestion, source) in [(in_route, Some(id)), (in_server, None)] {
            if let Some(congestion) = congestion {
                self.apply_limit(now, congestion, source);
            }
        }
    }

    fn apply_limit(&mut self, now: Time, congestion: Congestion, source: Option<u64>) {
        let is_on_trial = self.limiting.as_ref().is_some_and(|it| it.limit.is_on_trial());
        // The queue that a trial drains says nothing new about the other routes.
        if is_on_trial && source.is_some_and(|id| self.routes.get(id).limited.is_some()) {
            return;
        }
        let added = self.routes.limit(now, congestion, source);
        if let Some(limiting) = &mut self.limiting {
            if added > 0 {
                limiting.in_flight += added;
                limiting.limit.routes_added(now);
            }
            if is_on_trial && added > limiting.in_flight / 2 {
                // The trial was for far fewer requests.
                limiting.limit = Limit::on_trial(now, limiting.in_flight, congestion);
            }
            return;
        }
        if !congestion.many_failed && added < FEWEST_FOR_A_TRIAL {
            // The requests in flight are on routes that have not slowed down.
            self.routes.lift_limit(false);
            return self.whole_server.forget_queue();
        }
        let limit = if congestion.many_failed {
            // The congestion describes the requests of `source`, as they were when those that have
            // just finished were admitted. Scale it up to all of the limited routes.
            let watched = source.map_or(self.in_flight, |id| self.routes.get(id).in_flight);
            let scale = (added as f64 / congestion.concurrency.max(watched as f64)).max(1.0);
            // Timeouts mean that the server can take far less than it has been given.
            let share = if congestion.many_timed_out { 0.125 } else { 1.0 };
            let value = (congestion.concurrency * scale * share).ceil() as usize;
            Limit::after_failures(now, value, congestion)
        } else {
            Limit::on_trial(now, added, congestion)
        };
        self.effects.events.push(ShedEvent::Limited { limit: limit.value() });
        self.limiting = Some(Limiting::new(now, limit, added));
    }

    fn lift_limit(&mut self, now: Time, relearn: bool) {
        self.stop_shedding();
        if self.limiting.take().is_some_and(|limiting| limiting.was_needless()) {
            self.cautious_until = now.plus(CAUTION_LASTS);
        }
        self.routes.lift_limit(relearn);
        self.whole_server.forget_queue();
        if relearn {
            self.whole_server = Detector::default();
        }
        self.effects.events.push(ShedEvent::LimitLifted);
    }

    fn start_shedding(&mut self, now: Time) {
        let Some(limiting) = self.limiting.as_mut().filter(|_| !self.queue.is_shedding()) else {
            return;
        };
        limiting.last_shed = now;
        self.queue.set_shedding(true);
        self.effects.events.push(ShedEvent::SheddingStarted);
        for id in self.queue.ids() {
            // Those that stay must set their timers for the shorter wait.
            self.shed_if_late(now, id);
            self.effects
                .wakers
                .extend(self.queue.get_mut(id).and_then(|waiter| waiter.waker.take()));
        }
    }

    fn stop_shedding(&mut self) {
        if let Some(limiting) = self.limiting.as_mut().filter(|_| self.queue.is_shedding()) {
            limiting.backlog = Backlog::default();
            self.queue.set_shedding(false);
            self.effects.events.push(ShedEvent::SheddingStopped);
        }
    }

    /// Gives each free place to the first waiting request that still has time to use it.
    fn serve_queue(&mut self, now: Time) {
        while let Some(id) = self.queue.first()
            && self.limiting.as_ref().is_none_or(|limiting| !limiting.is_full())
        {
            if self.shed_if_late(now, id).is_some()
                && let Some(waiter) = self.queue.remove(id)
            {
                let waited = now.since(waiter.arrived);
                let could_wait = waiter.deadline.since(waiter.arrived).min(self.max_wait);
                let ticket = Ticket { waited, ..self.admit(now, waiter.route, could_wait) };
                self.decided.insert(id, Decision::Run(ticket));
                self.effects.wakers.extend(waiter.waker);
            }
        }
    }

    fn admit(&mut self, now: Time, id: u64, time_allowed: u64) -> Ticket {
        let route = self.routes.get(id);
        self.admitted += 1;
        self.in_flight += 1;
        route.in_flight += 1;
        route.detector.start(time_allowed as f64);
        self.whole_server.start(time_allowed as f64);
        if let Some(limiting) = self.limiting.as_mut().filter(|_| route.limited.is_some()) {
            limiting.in_flight += 1;
        }
        Ticket { route: id, started: now, waited: 0, cpu_bound: route.is_cpu_bound() }
    }

    /// Sheds a waiting request if it cannot wait any longer. Otherwise returns how long it can.
    fn shed_if_late(&mut self, now: Time, id: u64) -> Option<Time> {
        let &mut Waiter { route, rank, arrived, deadline, .. } = self.queue.get_mut(id)?;
        // With no limit, the request is about to run.
        let Some(limiting) = &self.limiting else { return Some(Time::NEVER) };
        let wait = if self.queue.is_shedding() && rank.priority < Priority::Critical {
            limiting.short_wait().min(self.max_wait)
        } else {
            self.max_wait
        };
        let mut needs = self.routes.get(route).needs();
        if limiting.limit.is_on_trial() {
            // The route's recent requests met a longer queue than this one will.
            needs = needs.min(limiting.limit.latency() as u64);
        }
        let last_start = Time(deadline.0.saturating_sub(needs));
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
        if let Some(limiting) = &mut self.limiting {
            limiting.count_loss(now.since(waiter.arrived));
            limiting.last_shed = now;
        }
        self.shed += 1;
        self.decided.insert(id, Decision::Shed(reason));
        self.effects.events.push(ShedEvent::Shed { priority: waiter.rank.priority, reason });
        self.effects.wakers.extend(waiter.waker);
    }
}
