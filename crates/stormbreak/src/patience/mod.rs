//! Makes patient calls wait where others are refused.
//!
//! They stand in a line in front of the dependency's controls, and only the first asks those. A call
//! that waits therefore holds no permit and no quota, and the controls see no more than one caller.

mod outage;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use stormbreak_core::control::{AfterBody, AttemptEnd, AttemptStart, Control, Time, Turn};
use stormbreak_core::internal::{Line, OtherCalls, Place, Rare, Scopes, ask, deadline_exceeded};

use crate::{ErrorKind, Rejection, Route};
use outage::Outage;

/// The most calls that wait for one host.
const MAX_WAITING: usize = 100_000;
/// How many hosts' lines are kept.
const MAX_HOSTS: usize = 1024;
/// The first in line is woken when an attempt ends. It also asks this often, because a control can
/// relent with time, or be shared with another dependency.
const ASK_EVERY: Duration = Duration::from_millis(20);
/// A call's first retries keep its place in line. Later ones, and probes, go to the back, so that calls
/// which always fail cannot take every turn.
const RETRIES_THAT_KEEP_PLACE: u32 = 2;

/// The lines of one dependency.
pub(crate) struct AllLines {
    pub(crate) main: Arc<Lines>,
    hosts: Scopes<Arc<Lines>>,
}

/// The patient calls that wait for one host, or for the whole dependency.
pub(crate) struct Lines {
    /// There has been a patient call. Until then, the end of an attempt concerns nobody here.
    is_used: AtomicBool,
    ordinary: Line,
    /// The calls whose route is down. They have their own line, so that they hold up no others.
    held: Line,
    /// The first call of each host, while it waits for a limit that all hosts share.
    across_hosts: Line,
    /// A copy of [`Outage::wants_successes_from`], so that most successes take no lock.
    wants_successes_from: AtomicU64,
    outage: Mutex<Outage>,
}

impl Default for AllLines {
    fn default() -> Self {
        Self { main: Lines::new(Line::default()), hosts: Scopes::new(MAX_HOSTS) }
    }
}

impl AllLines {
    pub(crate) fn of_host(&self, host: &str) -> Arc<Lines> {
        let create = |_| Lines::new(self.main.across_hosts.clone());
        Arc::clone(&self.hosts.get(host, create, |lines| Arc::strong_count(lines) == 1))
    }
}

impl Lines {
    fn new(across_hosts: Line) -> Arc<Self> {
        Arc::new(Self {
            is_used: AtomicBool::new(false),
            ordinary: Line::default(),
            held: Line::default(),
            across_hosts,
            wants_successes_from: AtomicU64::new(0),
            outage: Mutex::default(),
        })
    }

    fn waiting(&self) -> usize {
        self.held.count() + self.ordinary.count()
    }

    /// Whether a call should leave its turn to the others. In a line that is longer than the deadline, each
    /// would otherwise be sent at its last moment, and time out.
    fn is_too_late(&self, arrived: Time, attempt: &AttemptStart) -> bool {
        let ends = attempt.may_wait_until();
        let left = ends.since(attempt.now());
        left < ends.since(arrived) / 10
            && left < self.outage().time_to_succeed()
            && self.waiting() > 1
    }

    fn outage(&self) -> MutexGuard<'_, Outage> {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<R>(&self, change: impl FnOnce(&mut Outage) -> R) -> R {
        let mut outage = self.outage();
        let result = change(&mut outage);
        self.wants_successes_from.store(outage.wants_successes_from().0, Ordering::Relaxed);
        result
    }

    #[cold]
    fn attempt_ended(&self, end: &AttemptEnd) {
        if end.is_success() && end.sent_at().0 >= self.wants_successes_from.load(Ordering::Relaxed)
        {
            self.update(|outage| outage.succeeded(end.sent_at(), Time::now()));
        }
        self.wake();
    }

    #[cold]
    fn wake(&self) {
        [&self.held, &self.ordinary, &self.across_hosts].into_iter().for_each(Line::wake_first);
    }
}

/// The controls `K`, with lines in front of them for patient calls.
pub(crate) struct Patient<K> {
    pub(crate) controls: K,
    /// `None` for a call to one of many hosts that is not patient.
    pub(crate) lines: Option<Arc<Lines>>,
    /// The controls are one host's, and include a limit that all hosts share.
    pub(crate) shares_limit: bool,
    pub(crate) is_paced: bool,
}

/// A patient attempt that is waiting.
pub(crate) struct Waiter {
    is_held: bool,
    place: Place,
    place_across_hosts: Option<Place>,
}

type Permit<K> = (Option<<K as Control>::Permit>, Rare<Box<Waiter>>);

impl<K: Control> Patient<K> {
    #[inline]
    fn lines_in_use(&self) -> Option<&Arc<Lines>> {
        self.lines.as_ref().filter(|lines| lines.is_used.load(Ordering::Relaxed))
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
        let (now, route) = (attempt.now(), attempt.route());
        let next_probe = lines.outage().next_probe(route, now);
        let is_held = next_probe.is_some() || self.controls.blocks_retries(route);
        waiting.take_if(|waiter| waiter.is_held != is_held);
        let Waiter { place, place_across_hosts, .. } = &mut **waiting.get_or_insert_with(|| {
            lines.is_used.store(true, Ordering::Relaxed);
            let keeps_place = !is_held && attempt.earlier_attempts() <= RETRIES_THAT_KEEP_PLACE;
            let line = if is_held { &lines.held } else { &lines.ordinary };
            let place = line.join(if keeps_place { arrived } else { now });
            Box::new(Waiter { is_held, place, place_across_hosts: None })
        });

        // It keeps a permit only while a control has it wait, and its place across hosts only for the limit.
        let (mut keeps_permit, mut waits_for_limit) = (false, false);
        let turn = place.turn(waker, now, || {
            if !is_held && lines.is_too_late(arrived, attempt) {
                return Turn::Never(deadline_exceeded(true));
            }
            if let Some(due) = next_probe.filter(|due| *due > now) {
                return Turn::After(Duration::from_nanos(due.since(now)).min(ASK_EVERY));
            }
            waits_for_limit = true;
            let mut ask_controls = || {
                let turn = ask(&self.controls, permit, attempt, waker);
                let refusal = if let Turn::Never(it) = turn { Some(it.kind()) } else { None };
                waits_for_limit = refusal == Some(ErrorKind::OverLimit);
                keeps_permit = !waits_for_limit && refusal != Some(ErrorKind::CircuitOpen);
                if keeps_permit { turn } else { Turn::After(ASK_EVERY) }
            };
            if !self.shares_limit {
                return ask_controls();
            }
            let place = place_across_hosts.get_or_insert_with(|| lines.across_hosts.join(arrived));
            place.turn(waker, now, ask_controls)
        });
        place_across_hosts.take_if(|_| !waits_for_limit);
        if let Some(permit) = permit.take_if(|_| !keeps_permit) {
            self.controls.release(permit);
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
            None => ask(&self.controls, &mut permit.0, attempt, waker),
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
        let note = |outage: &mut Outage| outage.failed(end, is_first, now);
        self.lines.as_ref().is_some_and(|lines| lines.update(note))
    }

    fn succeeded_since(&self, sent: Time) -> bool {
        self.lines.as_ref().is_some_and(|lines| lines.outage().succeeded_since(sent))
    }

    fn time_to_hear(&self) -> u64 {
        self.lines.as_ref().map_or(0, |lines| lines.outage().time_to_hear())
    }

    fn spare_retry(&self, now: Time, longest: u64) -> Option<u64> {
        self.lines.as_ref()?.outage().spare_retry(now, longest)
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
