//! Makes patient calls wait where others are refused.
//!
//! They stand in a line in front of the dependency's controls, and only the first asks those. A call
//! that waits therefore holds no permit and no quota, and the controls see no more than one caller.

mod lines;
mod outage;
mod spare;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AfterBody, AttemptEnd, AttemptStart, Control, Time, Turn};
use stormbreak_core::internal::{
    After, Budget, Line, OtherCalls, Place, Rare, ask, deadline_exceeded, nanos,
};

use crate::{ErrorKind, Rejection, Route};
pub(crate) use lines::{AllLines, Lines};
use outage::Outage;

/// The most calls that wait for one host.
const MAX_WAITING: usize = 100_000;
/// The first in line is woken when an attempt ends. It also asks this often, because a control can
/// relent with time, or be shared with another dependency.
const ASK_EVERY: Duration = Duration::from_millis(20);
/// A call's first retries keep its place in line. Later ones, and probes, go to the back, so that calls
/// which always fail cannot take every turn.
const RETRIES_THAT_KEEP_PLACE: u32 = 2;
/// A call can be too late for its turn in the last tenth of its time, or in the last half if that turn is
/// one of the few that probes and retries get.
const LATE: u64 = 10;
const LATE_FOR_SCARCE_TURN: u64 = 2;

/// The controls `K`, with lines in front of them for patient calls.
pub(crate) struct Patient<K> {
    pub(crate) controls: K,
    /// `None` for a call to one of many hosts that is not patient.
    pub(crate) lines: Option<Arc<Lines>>,
    /// The budget that a retry in those lines waits for.
    pub(crate) budget: Option<Budget>,
    /// The dependency's main lines. `None` for a host that has only a limit of its own.
    pub(crate) shared_limit: Option<Arc<Lines>>,
    pub(crate) is_paced: bool,
}

/// An attempt that is waiting.
pub(crate) struct Waiter {
    reason: Reason,
    place: Place,
    place_for_limit: Option<Place>,
}

/// Which line an attempt stands in.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Budget,
    Held,
    Ordinary,
    /// It is not patient, and has left a place under the limit to a call that was waiting for it.
    GaveWayAt(Time),
}

impl Waiter {
    fn new(reason: Reason, place: Place) -> Box<Self> {
        Box::new(Self { reason, place, place_for_limit: None })
    }
}

type Permit<K> = (Option<<K as Control>::Permit>, Rare<Box<Waiter>>);

impl<K: Control> Patient<K> {
    #[inline]
    fn lines_in_use(&self) -> Option<&Arc<Lines>> {
        self.lines.as_ref().filter(|lines| lines.is_used.load(Ordering::Relaxed))
    }

    fn give_back(&self, permit: &mut Option<K::Permit>) {
        if let Some(permit) = permit.take() {
            self.controls.release(permit);
        }
    }

    /// The turn of a retry that the budget has refused.
    #[cold]
    fn wait_for_budget(
        &self,
        (lines, arrived): (&Lines, Time),
        waiting: &mut Option<Box<Waiter>>,
        attempt: &AttemptStart,
        waker: &Waker,
    ) -> Turn {
        let (now, count) = (attempt.now(), lines.for_budget.count());
        if waiting.is_none() && count >= MAX_WAITING {
            return Turn::Never(Rejection::over_limit());
        }
        let waiter =
            waiting.get_or_insert_with(|| Waiter::new(Reason::Budget, lines.for_budget.join(now)));
        waiter.place.turn(waker, now, || {
            if count > 1 && lines.is_too_late(arrived, attempt, LATE_FOR_SCARCE_TURN) {
                return Turn::Never(deadline_exceeded(true));
            }
            let grant = self.budget.clone().and_then(|budget| budget.grant(After::Other, now, 0));
            let is_granted = grant.map(|mut grant| grant.set_sent(true)).is_some();
            match is_granted || lines.spare().take(now) {
                true => Turn::Now,
                false => Turn::After(ASK_EVERY),
            }
        })
    }

    /// The turn of an attempt that is not patient, under a fixed limit that patient calls use too.
    ///
    /// A worker of a loop makes its next call before a waiting one can be woken, and would keep its place
    /// for good. So it gives way to the first in line, and is next.
    #[cold]
    fn give_way(
        &self,
        line: &Line,
        (permit, waiting): &mut Permit<K>,
        attempt: &AttemptStart,
        waker: &Waker,
    ) -> Turn {
        let (now, is_new) = (attempt.now(), permit.is_none());
        let Some(Waiter { reason, place, .. }) = waiting.as_deref() else {
            let turn = ask(&self.controls, permit, attempt, waker);
            if turn != Turn::Now || !is_new || attempt.may_wait_until() <= now || line.count() == 0
            {
                return turn;
            }
            let place = line.join_second(now);
            place.turn(waker, now, || Turn::After(ASK_EVERY));
            **waiting = Some(Waiter::new(Reason::GaveWayAt(now), place));
            self.give_back(permit);
            line.wake_first();
            return Turn::After(ASK_EVERY);
        };
        // The first in line may be held up by something else, so the place is not kept for it for long.
        let is_overdue =
            matches!(reason, Reason::GaveWayAt(at) if now.since(*at) >= nanos(ASK_EVERY));
        if place.turn(waker, now, || Turn::Now) != Turn::Now && !is_overdue {
            return Turn::After(ASK_EVERY);
        }
        match attempt.as_patient(|attempt| ask(&self.controls, permit, attempt, waker)) {
            Turn::Never(rejection) if rejection.kind() == ErrorKind::OverLimit => {
                self.give_back(permit);
                Turn::After(ASK_EVERY)
            }
            turn => {
                waiting.clear();
                turn
            }
        }
    }

    /// The turn of an attempt of a patient call, which was made at `arrived`.
    #[cold]
    fn wait_for_turn(
        &self,
        (lines, arrived): (&Lines, Time),
        (permit, waiting): &mut Permit<K>,
        attempt: &AttemptStart,
        waker: &Waker,
    ) -> Turn {
        let (now, route) = (attempt.now(), attempt.route());
        let is_new = waiting.is_none() && permit.is_none();
        if is_new && !attempt.is_retry() {
            lines.call_made(now);
        }
        let is_for_budget = waiting.as_ref().is_some_and(|it| it.reason == Reason::Budget);
        if is_new && attempt.awaits_budget() || is_for_budget {
            match self.wait_for_budget((lines, arrived), waiting, attempt, waker) {
                Turn::Now => waiting.clear(),
                turn => return turn,
            }
        }
        // It has had its turn, and is waiting for the client.
        if waiting.is_none()
            && permit.is_some()
            && ask(&self.controls, permit, attempt, waker) == Turn::Now
        {
            return Turn::Now;
        }
        if waiting.is_none() && lines.waiting() >= MAX_WAITING {
            return Turn::Never(Rejection::over_limit());
        }
        let next_probe = lines.outage().next_probe(route, now);
        let is_held = next_probe.is_some() || self.controls.blocks_retries(route);
        let reason = if is_held { Reason::Held } else { Reason::Ordinary };
        waiting.take_if(|waiter| waiter.reason != reason);
        let Waiter { place, place_for_limit, .. } = &mut **waiting.get_or_insert_with(|| {
            lines.is_used.store(true, Ordering::Relaxed);
            let keeps_place = !is_held && attempt.earlier_attempts() <= RETRIES_THAT_KEEP_PLACE;
            let line = if is_held { &lines.held } else { &lines.ordinary };
            Waiter::new(reason, line.join(if keeps_place { arrived } else { now }))
        });

        // It keeps a permit only while a control has it wait, and a place for the limit only while it needs one.
        let (mut keeps_permit, mut waits_for_limit) = (false, false);
        let turn = place.turn(waker, now, || {
            let last_part = if is_held { LATE_FOR_SCARCE_TURN } else { LATE };
            if lines.is_too_late(arrived, attempt, last_part) && lines.waiting() > 1 {
                return Turn::Never(deadline_exceeded(true));
            }
            if let Some(due) = next_probe.filter(|due| *due > now) {
                return Turn::After(Duration::from_nanos(due.since(now)).min(ASK_EVERY));
            }
            waits_for_limit = true;
            let mut ask_controls = |waits_for_limit: &mut bool| {
                let turn = ask(&self.controls, permit, attempt, waker);
                let refusal = if let Turn::Never(it) = turn { Some(it.kind()) } else { None };
                *waits_for_limit = refusal == Some(ErrorKind::OverLimit);
                keeps_permit = !*waits_for_limit && refusal != Some(ErrorKind::CircuitOpen);
                if keeps_permit { turn } else { Turn::After(ASK_EVERY) }
            };
            let has_fixed_limit = lines.limit.max_in_flight().is_some();
            let Some(main) = self.shared_limit.as_ref().filter(|_| has_fixed_limit) else {
                return ask_controls(&mut waits_for_limit);
            };
            if place_for_limit.is_none() && lines.for_limit.count() == 0 {
                let turn = ask_controls(&mut waits_for_limit);
                if !waits_for_limit {
                    return turn;
                }
            }
            main.is_used.store(true, Ordering::Relaxed);
            let place = place_for_limit.get_or_insert_with(|| lines.for_limit.join(arrived));
            place.turn(waker, now, || ask_controls(&mut waits_for_limit))
        });
        place_for_limit.take_if(|_| !waits_for_limit);
        if !keeps_permit {
            self.give_back(permit);
        }
        if turn == Turn::Now {
            next_probe.inspect(|_| lines.outage().probe_sent(now));
            waiting.clear();
        }
        turn
    }
}

impl<K: Control> Control for Patient<K> {
    type Permit = Permit<K>;

    #[inline]
    fn admit(&self, _attempt: &AttemptStart) -> Result<Permit<K>, Rejection> {
        Ok((None, Rare::none()))
    }

    #[inline]
    fn turn(&self, permit: &mut Permit<K>, attempt: &AttemptStart, waker: &Waker) -> Turn {
        match attempt.patient_since().zip(self.lines.as_deref()) {
            Some((arrived, lines)) => self.wait_for_turn((lines, arrived), permit, attempt, waker),
            None => {
                match self.shared_limit.as_ref().filter(|it| it.is_used.load(Ordering::Relaxed)) {
                    Some(main) => self.give_way(&main.for_limit, permit, attempt, waker),
                    None => ask(&self.controls, &mut permit.0, attempt, waker),
                }
            }
        }
    }

    #[inline(always)]
    fn record(&self, (permit, _): Permit<K>, end: &AttemptEnd) {
        let Some(permit) = permit else { return };
        self.controls.record(permit, end);
        self.lines_in_use().inspect(|lines| lines.attempt_ended(end));
    }

    #[inline]
    fn record_headers(&self, (permit, _): Permit<K>, end: &AttemptEnd) -> Option<AfterBody> {
        let after_body = self.controls.record_headers(permit?, end);
        let Some(lines) = self.lines_in_use() else { return after_body };
        lines.attempt_ended(end);
        let (after_body, lines) = (after_body?, lines.clone());
        Some(Box::new(move |end| {
            after_body(end);
            lines.wake();
        }))
    }

    #[inline]
    fn release(&self, (permit, _): Permit<K>) {
        let Some(permit) = permit else { return };
        self.controls.release(permit);
        self.lines_in_use().inspect(|lines| lines.wake());
    }

    #[inline]
    fn blocks_retries(&self, route: Route) -> bool {
        self.controls.blocks_retries(route)
    }

    fn blocks_hedges(&self, route: Route) -> bool {
        self.controls.blocks_hedges(route) || self.lines_in_use().is_some_and(|it| it.waiting() > 0)
    }
}

impl<K: Control> OtherCalls for Patient<K> {
    fn note_failure(&self, end: &AttemptEnd, is_first: bool, now: Time) -> bool {
        let is_breaker_open = self.controls.blocks_retries(end.route());
        let note = |outage: &mut Outage| outage.failed(end, is_first, is_breaker_open, now);
        self.lines.as_ref().is_some_and(|lines| lines.update(note))
    }

    fn succeeded_since(&self, sent: Time) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.outage().succeeded_since(sent))
    }

    fn all_failed_since(&self, sent: Time) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.outage().all_failed_since(sent))
    }

    fn time_to_hear(&self) -> u64 {
        self.lines.as_ref().map_or(0, |lines| lines.outage().time_to_hear())
    }

    fn have_stopped(&self, now: Time) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.spare().calls_have_stopped(now))
    }

    fn note_bad_item(&self) {
        self.lines.iter().for_each(|lines| lines.outage().note_bad_item());
    }

    fn blames_bad_items(&self, silence: u64) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.outage().blames_bad_items(silence))
    }

    fn are_paced(&self) -> bool {
        self.is_paced
    }
}
