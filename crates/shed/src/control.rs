//! Sets a limit on the routes that show signs of a queue, and lifts it when it does not pay.

use stormbreak_core::Route;
use stormbreak_core::internal::Time;

use crate::detector::{Detector, Sign};
use crate::limit::Limit;
use crate::losses::Losses;
use crate::message::Ending;
use crate::order::Line;
use crate::routes::{RouteState, Routes};
use crate::{LONG, SECOND, SLOW};

/// The limit is lifted once nothing has had to wait for this long.
const UNUSED: u64 = 2 * SECOND;

/// A request that has been passed to its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    route: Route,
    pub(crate) arrived: Time,
    started: Time,
    pub(crate) allowed: u64,
    /// Where it stood on its route, and among all requests with no limit.
    lines: [Line; 2],
    pub(crate) cpu_bound: bool,
}

impl Run {
    /// Whether it has spent much of its time in the layer's own queue.
    pub(crate) fn mostly_waited(&self, now: Time) -> bool {
        self.started.since(self.arrived) > now.since(self.started) / 3
    }
}

#[derive(Debug, Default)]
pub(crate) struct Control {
    routes: Routes,
    /// Watches the routes with no limit together, since each may have too little traffic to judge.
    unlimited: Detector,
    limiting: Option<Limiting>,
}

#[derive(Debug)]
struct Limiting {
    limit: Limit,
    /// The requests in flight on the limited routes.
    in_flight: usize,
    last_wait: Time,
    /// The route that gave the sign, or `None` if the server as a whole did.
    source: Option<Route>,
    /// A queue for the CPU delays every other route too, so it is shortened before anything is lost.
    cpu_bound: bool,
}

impl Control {
    pub(crate) fn route(&mut self, now: Time, exact: Route, path: &str) -> Route {
        let id = self.routes.resolve(now, exact, path);
        let route = self.routes.get(id);
        let Some(limiting) = &mut self.limiting else { return id };
        // A route with little traffic takes longer to show that it shares the queue.
        let is_early = !limiting.limit.has_searched();
        let may_join = is_early || limiting.source.is_none() && !route.detector.knows_usual();
        if !route.is_limited && may_join && !limiting.limit.is_closed() {
            route.is_limited =
                route.detector.shares(now, limiting.limit.latency(), limiting.source.is_none());
            let added = if route.is_limited { route.detector.in_flight } else { 0 };
            limiting.limit.cover(added);
            limiting.in_flight += added;
            self.unlimited.in_flight -= added;
        }
        id
    }

    pub(crate) fn is_limited(&mut self, route: Route) -> bool {
        self.limiting.is_some() && self.routes.get(route).is_limited
    }

    pub(crate) fn limit(&self) -> Option<&Limit> {
        self.limiting.as_ref().map(|limiting| &limiting.limit)
    }

    pub(crate) fn has_room(&self, now: Time) -> bool {
        self.limiting.as_ref().is_none_or(|it| it.limit.has_room(now, it.in_flight))
    }

    /// The time that a request needs once it has a place under the limit.
    pub(crate) fn needs(&self, route: Option<Route>) -> u64 {
        // Until a limit has been tried, its latency is a guess.
        let queued =
            self.limit().filter(|it| !it.is_on_trial()).map_or(0.0, |it| SLOW * it.latency());
        let usual = route.map_or(0.0, |route| self.routes.usual(route));
        queued.max(usual) as u64
    }

    pub(crate) fn start(&mut self, now: Time, id: Route, arrived: Time, allowed: u64) -> Run {
        let route = self.routes.get(id);
        let mut lines = [route.detector.start(now), Line::default()];
        match self.limiting.as_mut().filter(|_| route.is_limited) {
            Some(limiting) => {
                limiting.limit.admit(now, limiting.in_flight);
                limiting.in_flight += 1;
            }
            None => lines[1] = self.unlimited.start(now),
        }
        let cpu_bound = route.is_cpu_bound();
        Run { route: id, arrived, started: now, allowed, lines, cpu_bound }
    }

    /// A handler has ended. `first_poll` is how long it ran before it first had to wait.
    pub(crate) fn end(&mut self, now: Time, run: Run, ending: Ending, first_poll: u64) {
        let latency = now.since(run.started) as f64;
        let route = self.routes.get(run.route);
        route.record_first_poll(first_poll);
        // A request that had too little time left says nothing about the server.
        let is_excused = ending == Ending::Lost && run.mostly_waited(now);
        let ending = if is_excused { Ending::Neutral } else { ending };

        let Some(limiting) = self.limiting.as_mut().filter(|_| route.is_limited) else {
            let allowed = if run.cpu_bound { 0.0 } else { run.allowed as f64 };
            let own = route.detector.observe(now, run.lines[0], latency, allowed, ending);
            let common = self.unlimited.observe(now, run.lines[1], latency, allowed, ending);
            if let Some(sign) = own.or(common) {
                self.act_on(now, sign, own.map(|_| run.route));
            }
            return;
        };
        limiting.limit.end(now, limiting.in_flight, run.started, ending, route.detector.usual());
        limiting.in_flight -= 1;
        route.detector.follow(now, run.lines[0], latency, ending);
        // A route cannot differ from a queue that consists of its own requests.
        let is_source = limiting.source == Some(run.route)
            || route.detector.in_flight == limiting.in_flight.max(1);
        if ending == Ending::Answered && route.is_apart_from(&limiting.limit, latency, is_source) {
            route.is_limited = false;
            route.detector.start_over();
            limiting.in_flight -= route.detector.in_flight;
            self.unlimited.in_flight += route.detector.in_flight;
        }
    }

    /// Makes the changes that follow from the requests that have ended, and from the passing of time.
    pub(crate) fn review(&mut self, now: Time, longest_wait: u64, losses: &Losses) {
        let Some(limiting) = &mut self.limiting else { return };
        let (some_wait, is_overloaded) = (longest_wait > 0, losses.is_overloaded());
        if let Some(patience) = losses.patience(now).filter(|_| is_overloaded) {
            limiting.limit.patience = patience as f64;
        }
        if is_overloaded && some_wait
            || longest_wait as f64 > limiting.limit.latency().min(LONG) / 2.0
        {
            limiting.last_wait = now;
        }
        let verdict =
            limiting.limit.review(now, limiting.in_flight, is_overloaded || limiting.cpu_bound);
        if verdict.is_err() || now.since(limiting.last_wait) > UNUSED {
            self.lift(now, verdict.is_err());
        }
    }

    /// Limits the route that gave `sign`, and those that have slowed down as much.
    fn act_on(&mut self, now: Time, sign: Sign, source: Option<Route>) {
        let is_widespread = source.is_none();
        let joins = |id, route: &RouteState| {
            let shares = route.detector.shares(now, sign.latency, is_widespread);
            !route.is_limited && (source == Some(id) || shares)
        };
        let joining = self.routes.iter().filter(|(id, route)| joins(*id, route));
        let added: usize = joining.map(|(_, route)| route.detector.in_flight).sum();
        self.unlimited.start_over();
        if added == 0 {
            return;
        }
        let mut cpu_bound = false;
        for (_, route) in self.routes.iter().filter(|(id, route)| joins(*id, route)) {
            route.is_limited = true;
            cpu_bound |= route.is_cpu_bound();
        }
        self.unlimited.in_flight -= added;
        let in_flight = added + self.limiting.as_ref().map_or(0, |limiting| limiting.in_flight);
        let limit = Limit::new(now, in_flight, sign);
        self.limiting = Some(Limiting { limit, in_flight, last_wait: now, source, cpu_bound });
    }

    fn lift(&mut self, now: Time, did_not_pay: bool) {
        let Some(Limiting { limit, in_flight, .. }) = self.limiting.take() else { return };
        self.unlimited.in_flight += in_flight;
        let freed = self.routes.iter().filter_map(|(_, route)| {
            std::mem::take(&mut route.is_limited).then_some(&mut route.detector)
        });
        for detector in freed.chain([&mut self.unlimited]) {
            detector.start_over();
            if did_not_pay && !limit.is_likely() {
                detector.clear(now, limit.latency());
            }
        }
    }
}
