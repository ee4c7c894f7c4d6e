//! The breaker's rules, as a state machine that reads no clock and takes no lock.
//!
//! This file moves between the phases. [`outage`] and [`thresholds`] decide when to open, and
//! [`probes`] what gets through an open breaker.

mod outage;
mod probes;
mod thresholds;

use stormbreak_core::Route;
use stormbreak_core::evidence::{MILLISECOND, RouteTable, Totals, WaitingRoom};
use stormbreak_core::internal::{Jitter, Time};

use crate::attempt::{AttemptKind, Ended, Ticket};
use crate::settings::Settings;
use crate::{BreakerState, OpenReason};
use outage::OutageDetector;
use probes::{LONGEST_GAP, Probes};
use thresholds::Thresholds;

/// This many failures in a row are more than bad luck, though not yet an outage.
const FAILING: u64 = 3;
/// The ramp admits an eighth, a quarter and a half of the calls, each for a third of its length.
const DEFAULT_RAMP: u64 = 300 * MILLISECOND;
/// The ramp always admits a call this long after the last one, so a quiet client does not notice it.
const RAMP_GAP: u64 = 50 * MILLISECOND;

/// How long an attempt must be pending to be good news, when failures have taken `failures_took`.
/// The constant part is for a failure that a busy machine delays.
fn outlasts_failures_after(failures_took: u64) -> u64 {
    failures_took.saturating_mul(4).saturating_add(50 * MILLISECOND)
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open(Probes),
    /// Calls have resumed after a pause, in which the outage may have ended. All are admitted until
    /// one succeeds, or they show that the dependency is still down.
    Retesting {
        last_call: Time,
    },
    Ramping {
        began: Time,
        last_admitted: Time,
    },
    ForcedOpen,
}

#[derive(Debug, Default)]
struct RouteRecord {
    /// Failures since the route's last success.
    failures: u64,
    /// When the route was last tried, as a number of nanoseconds.
    last_tried: u64,
}

#[derive(Debug)]
pub(crate) struct Machine {
    settings: Settings,
    jitter: Jitter,
    phase: Phase,
    /// Counts the outages and the commands. A ticket from before one is not used after it.
    generation: u64,
    /// Nothing has succeeded since the breaker last opened.
    is_down: bool,
    /// The success of an attempt that was sent after this time, and before the breaker opened, shows
    /// that the outage was already over.
    disproved_after: Time,
    outage: OutageDetector,
    thresholds: Thresholds,
    routes: RouteTable<RouteRecord>,
    pub(crate) waiting_room: WaitingRoom,
    last_reason: Option<OpenReason>,
    /// When the last recovery will have lasted, and how often a fixed open period had doubled before it.
    recovery: (Time, u32),
    latest: Time,
}

impl Machine {
    pub(crate) fn new(settings: Settings, jitter: Jitter, now: Time) -> Self {
        Self {
            settings,
            jitter,
            phase: Phase::Closed,
            generation: 0,
            is_down: false,
            disproved_after: Time::NEVER,
            outage: OutageDetector::default(),
            thresholds: Thresholds::new(settings.window, 0, now),
            routes: RouteTable::default(),
            waiting_room: WaitingRoom::default(),
            last_reason: None,
            recovery: (Time(0), 0),
            latest: now,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        self.settings
    }

    /// The breaker keeps its phase and its evidence.
    pub(crate) fn reconfigure(&mut self, settings: Settings, successes: u64, now: Time) {
        self.thresholds.catch_up(successes, now);
        if settings.window != self.settings.window {
            self.thresholds.resize(settings.window, now);
        }
        self.settings = settings;
    }

    /// Takes in the traffic so far, and moves on to `now`.
    pub(crate) fn catch_up(&mut self, totals: Totals, now: Time) {
        // Each paused runtime has a clock of its own. Times that are kept from another mean nothing.
        if now < std::mem::replace(&mut self.latest, now) {
            self.start_over(matches!(self.phase, Phase::ForcedOpen), now);
        }
        self.outage.run.count_successes(totals.succeeded);
        self.thresholds.catch_up(totals.succeeded, now);
        self.waiting_room.note_traffic(totals, now);
        self.tick(now);
    }

    /// Makes the changes of phase that time alone causes.
    fn tick(&mut self, now: Time) {
        let (window, may_skip_ramp) = (self.settings.window, self.settings.may_skip_ramp());
        match &self.phase {
            Phase::Open(probes) if now >= probes.good_news_at() => self.ramp(probes.good_news_at()),
            Phase::Open(probes) if may_skip_ramp && probes.is_idle_for(window, now) => self.close(),
            Phase::Retesting { last_call } if now.since(*last_call) >= window => self.close(),
            _ => {}
        }
        if let Phase::Ramping { began, .. } = self.phase
            && now.since(began) >= self.ramp_length()
        {
            self.close();
        }
    }

    /// Admits an attempt, or refuses it.
    pub(crate) fn admit(&mut self, kind: AttemptKind, route: Route, now: Time) -> Option<Ticket> {
        let mut ticket = Ticket::new(self.generation, kind);
        if !matches!(self.phase, Phase::Closed) {
            if !self.holds_back(route) {
                return Some(ticket);
            }
            if kind == AttemptKind::Retry || !self.lets_through(kind, route, now) {
                return None;
            }
            ticket.is_probe = self.is_down;
        }
        ticket.witness_of = self.outage.sent();
        Some(ticket)
    }

    /// Whether a call on a route that is held back gets through all the same.
    fn lets_through(&mut self, kind: AttemptKind, route: Route, now: Time) -> bool {
        let (ramp_length, settings) = (self.ramp_length(), self.settings);
        match &mut self.phase {
            Phase::Open(probes)
                if settings.may_skip_ramp() && now >= probes.due.plus(LONGEST_GAP) =>
            {
                self.phase = Phase::Retesting { last_call: now };
                self.outage.run.was_up_at(now);
                self.thresholds.clear();
                true
            }
            Phase::Open(probes) => {
                // A busy route would take nearly every probe, and a quiet one never show that it is back.
                let routes = self.routes.count();
                let record = self.routes.entry(route);
                let is_overlooked = routes > 1
                    && settings.open_periods.is_none()
                    && kind == AttemptKind::First
                    && now.since(Time(record.last_tried)) >= routes * LONGEST_GAP / 2;
                let admits = probes.admit(kind, &self.jitter, now) || is_overlooked;
                if admits {
                    record.last_tried = now.0;
                }
                admits
            }
            Phase::Ramping { began, last_admitted } => {
                let step = now.since(*began) / ramp_length.div_ceil(3).max(1);
                let is_drawn = self.jitter.up_to(7) < 1 << step.min(2);
                let admits = is_drawn || now.since(*last_admitted) >= RAMP_GAP;
                if admits {
                    *last_admitted = now;
                }
                admits
            }
            Phase::Retesting { last_call } => {
                *last_call = now;
                true
            }
            Phase::Closed => true,
            Phase::ForcedOpen => false,
        }
    }

    /// Whether the breaker applies to `route` at present.
    pub(crate) fn holds_back(&mut self, route: Route) -> bool {
        let failing = if self.settings.has_thresholds() { 1 } else { FAILING };
        match self.phase {
            Phase::Closed => false,
            Phase::ForcedOpen => true,
            _ => self.routes.get(route).is_some_and(|record| record.failures >= failing),
        }
    }

    /// Notes an attempt that shows the dependency to be up. Counting successes is left to
    /// [`catch_up`](Self::catch_up), so a calm breaker need only hear of a few.
    pub(crate) fn succeeded(&mut self, attempt: &Ended, route: Route, now: Time) {
        self.outage.ended(attempt.ticket.witness_of);
        let is_current = attempt.ticket.generation == self.generation;
        if !is_current && attempt.sent <= self.disproved_after {
            return;
        }
        if !matches!(self.phase, Phase::Closed) && !self.holds_back(route) {
            // This says nothing about the routes that are failing.
            if matches!(self.phase, Phase::Open(_)) {
                self.waiting_room.note_success_on_other_route(now);
            }
            return self.routes.get(route).map_or((), |record| record.failures = 0);
        }
        self.is_down = false;
        self.outage.run.was_up_at(attempt.sent);
        match self.phase {
            Phase::Open(_) if is_current || !self.settings.may_skip_ramp() => self.ramp(now),
            Phase::Open(_) | Phase::Retesting { .. } | Phase::Closed => self.close(),
            Phase::Ramping { .. } | Phase::ForcedOpen => {}
        }
        self.tick(now);
    }

    /// Notes an attempt that says nothing about the dependency's health.
    pub(crate) fn ended_neutral(&mut self, ticket: Ticket, now: Time) {
        self.ended(ticket, None, now);
    }

    fn ended(&mut self, ticket: Ticket, failed_after: Option<u64>, now: Time) {
        self.outage.ended(ticket.witness_of);
        if let Phase::Open(probes) = &mut self.phase
            && ticket.is_probe
            && ticket.generation == self.generation
        {
            probes.ended(failed_after, &self.jitter, now);
        }
    }

    pub(crate) fn failed(&mut self, attempt: &Ended, route: Route, now: Time) {
        self.ended(attempt.ticket, Some(now.since(attempt.sent)), now);
        let is_open = matches!(self.phase, Phase::Open(_) | Phase::ForcedOpen);
        if !is_open && attempt.ticket.generation != self.generation {
            return;
        }
        let record = self.routes.entry(route);
        record.failures += 1;
        record.last_tried = record.last_tried.max(attempt.sent.0);
        if is_open {
            return;
        }

        let is_closed = matches!(self.phase, Phase::Closed);
        let outage = self.outage.failed(attempt, self.is_down, self.settings.window, now);
        // Held messages can come back so rarely that the breaker goes idle between them. If it stayed
        // closed, their failures would count against them, and they would be parked in an outage.
        let is_still_down = attempt.ticket.kind == AttemptKind::Repeat
            && is_closed
            && (self.is_down || self.outage.run.has_long_had_no_success())
            && !self.outage.run.is_unlikely();
        let outage = outage.filter(|_| self.settings.streak.is_none());
        let threshold = self.thresholds.failed(&self.settings, !is_closed, now);
        let reason = outage.or(threshold).or(is_still_down.then_some(OpenReason::StillDown));
        if let Some(reason) = reason.filter(|_| self.settings.trips) {
            // A threshold is about a share of the attempts, so no single success disproves it.
            let run = self.outage.run.failures().filter(|_| outage.is_some());
            self.disproved_after = run.map_or(Time::NEVER, |run| run.last_sent);
            self.open(reason, now.since(attempt.sent), now);
        }
    }

    fn open(&mut self, reason: OpenReason, last_failure_took: u64, now: Time) {
        let (lasts_at, doublings) = self.recovery;
        let doublings = if now < lasts_at { doublings.saturating_add(1) } else { 0 };
        let took = self.outage.failures_took.max(last_failure_took);
        let mut probes = Probes::new(self.settings.open_periods, doublings, took, now);
        probes.schedule(self.outage.gap_between_calls(), &self.jitter, now);
        self.waiting_room.note_failures_take(self.outage.mean_time_to_fail());
        // While the outage is the same one, the slow success of an earlier probe still ends it.
        self.generation += u64::from(!self.is_down);
        (self.phase, self.is_down, self.last_reason) = (Phase::Open(probes), true, Some(reason));
        self.outage.run.restart();
        self.thresholds.clear();
    }

    fn ramp(&mut self, began: Time) {
        if let Phase::Open(probes) = &self.phase {
            let lasts_at = began.plus(self.ramp_length()).plus(self.settings.window);
            self.recovery = (lasts_at, probes.doublings);
        }
        self.phase = Phase::Ramping { began, last_admitted: Time(0) };
        self.outage.run.was_up_at(began);
        self.thresholds.clear();
    }

    fn ramp_length(&self) -> u64 {
        self.settings.ramp.unwrap_or(DEFAULT_RAMP)
    }

    /// Closes the breaker, and forgets the routes' failures unless they may yet open it.
    fn close(&mut self) {
        self.phase = Phase::Closed;
        if self.is_down || self.outage.run.failures().is_some() {
            return;
        }
        if !(self.settings.has_thresholds() && self.thresholds.has_recent_failure()) {
            self.routes.clear();
        }
    }

    /// Forgets everything, and is then closed or forced open.
    pub(crate) fn start_over(&mut self, forced_open: bool, now: Time) {
        let phase = if forced_open { Phase::ForcedOpen } else { Phase::Closed };
        let (generation, run_number) = (self.generation + 1, self.outage.run_number);
        let thresholds = Thresholds::new(self.settings.window, self.thresholds.successes_seen, now);
        *self = Self {
            phase,
            generation,
            thresholds,
            ..Self::new(self.settings, self.jitter.clone(), now)
        };
        self.outage.run_number = run_number + 1;
    }

    /// The state as a call that is made at `now` would find it.
    pub(crate) fn state(&self, now: Time) -> BreakerState {
        match &self.phase {
            Phase::Open(probes) if now >= probes.due => BreakerState::HalfOpen,
            Phase::Retesting { .. } => BreakerState::HalfOpen,
            _ => self.announced_state(),
        }
    }

    /// The state that listeners are told. It stays `Open` through probing, which would otherwise be
    /// two changes for each probe.
    pub(crate) fn announced_state(&self) -> BreakerState {
        match self.phase {
            Phase::Closed => BreakerState::Closed,
            Phase::Open(_) | Phase::Retesting { .. } => BreakerState::Open,
            Phase::Ramping { .. } => BreakerState::Ramping,
            Phase::ForcedOpen => BreakerState::ForcedOpen,
        }
    }

    /// Why the breaker last opened.
    pub(crate) fn last_reason(&self) -> Option<OpenReason> {
        self.last_reason
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    /// When the next probe may go, if the breaker is waiting for that.
    pub(crate) fn next_probe(&self) -> Option<Time> {
        match &self.phase {
            Phase::Open(probes) => Some(probes.due),
            _ => None,
        }
    }

    /// Whether every attempt is admitted with a plain ticket, so that it need not ask.
    pub(crate) fn admits_unseen(&self) -> bool {
        matches!(self.phase, Phase::Closed) && !self.outage.wants_witnesses()
    }

    /// The machine must hear of each success that was sent from this time on.
    pub(crate) fn wants_successes_from(&self) -> Time {
        match self.outage.run.failures() {
            _ if self.is_down || !matches!(self.phase, Phase::Closed) => Time(0),
            Some(failures) => failures.first_sent,
            None => Time::NEVER,
        }
    }

    /// Whether dropping this idle breaker would lose nothing that is still true.
    pub(crate) fn is_forgettable(&mut self, now: Time) -> bool {
        self.thresholds.catch_up(0, now);
        match &self.phase {
            Phase::Closed => !self.thresholds.has_recent_failure(),
            Phase::Open(probes) => now.since(probes.due) >= self.settings.window,
            Phase::Retesting { last_call } => now.since(*last_call) >= self.settings.window,
            Phase::Ramping { began, .. } => now.since(*began) >= self.ramp_length(),
            Phase::ForcedOpen => false,
        }
    }
}
