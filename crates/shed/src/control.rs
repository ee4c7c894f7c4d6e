//! Decides which routes are limited, and which of them share a gate.

use std::collections::BTreeMap;

use stormbreak_core::Route;
use stormbreak_core::internal::Time;

use crate::detector::{Cause, Detector, Observation, Sign};
use crate::gate::{Gate, Leave, most_of};
use crate::limit::End;
use crate::message::Ending;
use crate::order::Line;
use crate::queue::Waiter;
use crate::routes::{RouteState, Routes};
use crate::{ENOUGH, FEW, LONG};

/// The most queues that are limited at once.
const MAX_GATES: usize = 16;

/// The right to run a handler. It must be handed back when the handler ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    route: Route,
    caller: u64,
    arrived: Time,
    started: Time,
    deadline: Time,
    /// Where it stood on its route, and among the requests that the common detector watches.
    line: Line,
    common_line: Option<Line>,
    /// The gate that it came through, and that gate's sample if it is in one.
    through: Option<(u64, Option<u32>)>,
    pub(crate) cpu_bound: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Control {
    routes: Routes,
    /// Watches the routes with no limit together, since each may have too little traffic to judge.
    common: Detector,
    pub(crate) gates: BTreeMap<u64, Gate>,
    last_gate: u64,
    /// Waiting requests whose route has left its gate.
    pub(crate) displaced: Vec<(u64, Waiter)>,
    /// Those whose limit was lifted too late for them.
    pub(crate) late: Vec<(u64, Waiter)>,
}

impl Control {
    pub(crate) fn route(&mut self, now: Time, exact: Route, path: &str) -> Route {
        let id = self.routes.resolve(now, exact, path);
        let route = self.routes.get(id);
        if let Some(gate) =
            self.gates.iter_mut().find(|it| route.gate.is_none() && it.1.adopts(route))
        {
            join(route, gate);
        }
        id
    }

    pub(crate) fn gate(&mut self, route: Route) -> Option<&mut Gate> {
        let id = if self.gates.is_empty() { None } else { self.routes.get(route).gate }?;
        self.gates.get_mut(&id)
    }

    pub(crate) fn start(&mut self, now: Time, waiter: &Waiter) -> Ticket {
        let &Waiter { route: id, rank, arrived, deadline, .. } = waiter;
        let (route, caller) = (self.routes.get(id), rank.caller);
        let mut line = route.detector.start(now);
        let through = route.gate.and_then(|id| {
            let gate = self.gates.get_mut(&id)?;
            line.ahead = line.ahead.min(gate.places.taken());
            Some((id, gate.start(now, caller)))
        });
        // A route that is far quicker than the others is not in their queue.
        let least = self.common.usual.known().unwrap_or(0.0) / f64::from(FEW);
        let is_quicker = route.detector.recent > 0.0 && route.detector.recent < least;
        let common_line = (through.is_none() && !is_quicker).then(|| self.common.start(now));
        let cpu_bound = route.is_cpu_bound();
        Ticket {
            route: id,
            caller,
            arrived,
            started: now,
            deadline,
            line,
            common_line,
            through,
            cpu_bound,
        }
    }

    /// A handler has ended. `first_poll` is how long it ran before it first had to wait, if it ran.
    pub(crate) fn end(
        &mut self,
        now: Time,
        ticket: Ticket,
        ending: Ending,
        first_poll: Option<u64>,
    ) {
        let (latency, age) = (now.since(ticket.started), now.since(ticket.arrived));
        // An error that comes with time to spare is not the queue's doing.
        let had_time = age < most_of(ticket.deadline.since(ticket.arrived));
        let ending = match ending {
            Ending::Failed if had_time => Ending::Lost,
            Ending::Lost | Ending::Failed if latency < most_of(age) => Ending::Late,
            Ending::Failed => Ending::Lost,
            other => other,
        };
        if let Some(gate) = ticket.through.and_then(|(id, _)| self.gates.get_mut(&id)) {
            gate.queue.finish(ticket.caller);
            if ending == Ending::Late {
                gate.lose(now, None, age);
            }
        }
        let (route, latency) = (self.routes.get(ticket.route), latency as f64);
        if let Some(first_poll) = first_poll {
            route.record_first_poll(first_poll);
        }
        let Some((id, gate)) = route.gate.and_then(|id| Some((id, self.gates.get_mut(&id)?)))
        else {
            return self.watch(now, ticket, ending, latency);
        };
        if let Some(line) = ticket.common_line {
            self.common.follow(now, line, latency, Ending::Neutral);
        }
        if ending == Ending::Answered {
            gate.width.record(route.detector.order.overtaken(ticket.line));
        }
        route.detector.follow(now, ticket.line, latency, ending);
        let through = ticket.through.filter(|through| through.0 == id);
        let sample = through.and_then(|through| through.1);
        gate.end(now, ticket.started, End { ending, latency, usual: route.unloaded() }, sample);
        let Some(leave) = through.and_then(|_| gate.compare(ticket.route, route, ending, latency))
        else {
            return;
        };
        release(now, route, leave);
        gate.places.free(route.detector.in_flight);
        let waiting = gate.queue.take(|waiter| waiter.route == ticket.route);
        let is_backlog = waiting.len() > route.detector.in_flight.max(FEW as usize);
        self.displaced.extend(waiting);
        if is_backlog && leave.0.is_none() && latency > gate.limit.recent() {
            let own = gate.split(now, &route.detector, latency);
            if self.gates.len() < MAX_GATES {
                self.last_gate += 1;
                route.gate = Some(self.last_gate);
                self.gates.insert(self.last_gate, own);
            }
        }
    }

    /// Lifts the limits that do not pay, or are no longer used, and merges those that share a queue.
    pub(crate) fn review(&mut self, now: Time) {
        self.gates.retain(|&id, gate| {
            let Some(leave) = gate.review(now) else { return true };
            for (_, route) in self.routes.iter().filter(|(_, route)| route.gate == Some(id)) {
                release(now, route, leave);
            }
            self.common.start_over(now, leave.0);
            self.late.extend(gate.take_late(now));
            self.displaced.extend(gate.queue.take(|_| true));
            false
        });
        self.merge_rivals();
    }

    fn merge_rivals(&mut self) -> Option<()> {
        let (kept, merged) = self.gates.iter().find_map(|(&id, gate)| {
            let mut others = self.gates.iter().filter(|other| *other.0 != id);
            Some((id, *others.find(|other| gate.competes_with(other.1))?.0))
        })?;
        let mut rival = self.gates.remove(&merged)?;
        self.displaced.extend(rival.queue.take(|_| true));
        let gate = self.gates.get_mut(&kept)?;
        gate.cpu_bound |= rival.cpu_bound;
        gate.is_widespread |= rival.is_widespread;
        for (_, route) in self.routes.iter().filter(|(_, route)| route.gate == Some(merged)) {
            join(route, (&kept, gate));
        }
        Some(())
    }

    /// Looks for a sign of a queue in the end of a request whose route has no limit.
    fn watch(&mut self, now: Time, ticket: Ticket, ending: Ending, latency: f64) {
        let allowed = if ticket.cpu_bound { 0 } else { ticket.deadline.since(ticket.arrived) };
        let request =
            Observation { ending, latency, allowed: allowed as f64, is_keyed: ticket.caller != 0 };
        let route = self.routes.get(ticket.route);
        let own = route.detector.observe(now, ticket.line, request);
        let common = ticket.common_line.and_then(|line| self.common.observe(now, line, request));
        let shared = (self.gates.iter_mut())
            .find(|(_, gate)| gate.claims(now, &route.detector, own.is_some(), common.is_some()));
        if let Some(gate) = shared {
            join(route, gate);
        } else if let Some(sign) = own.or(common).filter(|_| self.gates.len() < MAX_GATES) {
            self.limit(now, sign, own.map(|_| ticket.route));
        }
    }

    /// Limits the route that gave `sign`, and those that have slowed down as much.
    fn limit(&mut self, now: Time, sign: Sign, source: Option<Route>) {
        let detector = source.map_or(&self.common, |id| &self.routes.get(id).detector);
        let (delay, width) = (detector.delay(now), detector.width);
        let is_widespread = self.in_flight_on(|_, route| route.is_rare()) >= ENOUGH as usize;
        let joins = |id, route: &RouteState| {
            let detector = &route.detector;
            let shares = if sign.cause == Cause::Outage {
                detector.is_down(now, sign.last_answered, sign.patience)
                    || is_widespread && route.is_rare()
            } else {
                detector.is_delayed_by(now, delay) && detector.can_share(now, delay, sign.long)
                    || is_widespread && route.is_rare() && detector.cleared(now).is_none()
            };
            source == Some(id) || shares && route.gate.is_none()
        };
        let in_flight = self.in_flight_on(joins);
        self.common.start_over(now, None);
        if in_flight < ENOUGH as usize {
            return;
        }
        self.last_gate += 1;
        let mut cpu_time = None;
        for (_, route) in self.routes.iter().filter(|(id, route)| joins(*id, route)) {
            route.gate = Some(self.last_gate);
            cpu_time = cpu_time.or(route.is_cpu_bound().then(|| route.unloaded()));
        }
        // A queue for the CPU gives a sign at once, but must be judged by the ordinary measures.
        let sign = match cpu_time {
            Some(_) => Sign {
                usual: cpu_time,
                patience: sign.patience.max(4.0 * LONG),
                long: LONG,
                cause: sign.cause.max(Cause::Surge),
                ..sign
            },
            None => sign,
        };
        let mut gate = Gate::new(now, in_flight, sign, delay, width);
        (gate.is_widespread, gate.cpu_bound) = (is_widespread, cpu_time.is_some());
        self.gates.insert(self.last_gate, gate);
    }

    fn in_flight_on(&mut self, chosen: impl Fn(Route, &RouteState) -> bool) -> usize {
        let routes = self.routes.iter().filter(|(id, route)| chosen(*id, route));
        routes.map(|(_, route)| route.detector.in_flight).sum()
    }
}

fn join(route: &mut RouteState, (&id, gate): (&u64, &mut Gate)) {
    route.gate = Some(id);
    gate.limit.take_in(gate.places.taken(), route.detector.in_flight);
    gate.places.add(route.detector.in_flight);
    if route.detector.in_flight > 0 && !route.is_rare() {
        gate.limit.try_afresh();
    }
}

fn release(now: Time, route: &mut RouteState, Leave(needless): Leave) {
    (route.gate, route.unlike) = (None, 0);
    route.detector.start_over(now, needless);
}
