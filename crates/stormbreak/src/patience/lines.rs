//! What the patient calls to one host, or to a whole dependency, have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use stormbreak_core::control::{AttemptEnd, AttemptStart, Time};
use stormbreak_core::internal::sync::{Mutex, MutexGuard};
use stormbreak_core::internal::{Line, Scopes};

use super::outage::Outage;
use super::spare::Spare;
use crate::InFlightLimit;

/// How many hosts' lines are kept.
const MAX_HOSTS: usize = 1024;

/// The lines of one dependency.
pub(crate) struct AllLines {
    pub(crate) main: Arc<Lines>,
    hosts: Scopes<Arc<Lines>>,
}

/// The patient calls that wait for one host, or for the whole dependency.
pub(crate) struct Lines {
    /// There has been a patient call. Until then, the end of an attempt concerns nobody here.
    pub(super) is_used: AtomicBool,
    pub(super) ordinary: Line,
    /// The calls whose route is down. They have their own line, so that they hold up no others.
    pub(super) held: Line,
    /// The retries that the budget has refused. Those that it lets go join one of the lines above.
    pub(super) for_budget: Line,
    /// The first call of each of those two lines and of each host, while it waits for the fixed limit.
    pub(super) for_limit: Line,
    pub(super) limit: InFlightLimit,
    /// A copy of [`Outage::wants_successes_from`], so that most successes take no lock.
    wants_successes_from: AtomicU64,
    outage: Mutex<Outage>,
    spare: Mutex<Spare>,
}

impl AllLines {
    pub(crate) fn new(limit: InFlightLimit) -> Self {
        Self { main: Lines::new(limit, Line::default()), hosts: Scopes::new(MAX_HOSTS) }
    }

    pub(crate) fn of_host(&self, host: &str) -> Arc<Lines> {
        let create = |_| Lines::new(self.main.limit.clone(), self.main.for_limit.clone());
        Arc::clone(&self.hosts.get(host, create, |lines| Arc::strong_count(lines) == 1))
    }
}

impl Lines {
    fn new(limit: InFlightLimit, for_limit: Line) -> Arc<Self> {
        Arc::new(Self {
            is_used: AtomicBool::new(false),
            ordinary: Line::default(),
            held: Line::default(),
            for_budget: Line::default(),
            for_limit,
            limit,
            wants_successes_from: AtomicU64::new(0),
            outage: Mutex::new(Outage::default()),
            spare: Mutex::new(Spare::default()),
        })
    }

    pub(super) fn waiting(&self) -> usize {
        self.held.count() + self.ordinary.count()
    }

    /// Whether a call should leave its turn to the others. In a line that is longer than the deadline, each
    /// would otherwise be sent at its last moment, and time out.
    pub(super) fn is_too_late(
        &self,
        arrived: Time,
        attempt: &AttemptStart,
        last_part: u64,
    ) -> bool {
        let ends = attempt.may_wait_until();
        let left = ends.since(attempt.now());
        left < ends.since(arrived) / last_part && left < self.outage().time_to_succeed()
    }

    pub(super) fn outage(&self) -> MutexGuard<'_, Outage> {
        self.outage.lock()
    }

    pub(super) fn spare(&self) -> MutexGuard<'_, Spare> {
        self.spare.lock()
    }

    pub(super) fn call_made(&self, now: Time) {
        self.spare().call_made(now);
        self.outage().call_made(now);
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Outage) -> R) -> R {
        let mut outage = self.outage();
        let result = change(&mut outage);
        self.wants_successes_from.store(outage.wants_successes_from().0, Ordering::Relaxed);
        result
    }

    #[cold]
    pub(super) fn attempt_ended(&self, end: &AttemptEnd) {
        if end.is_success() && end.sent_at().0 >= self.wants_successes_from.load(Ordering::Relaxed)
        {
            self.update(|outage| outage.succeeded(end.sent_at(), Time::now()));
        }
        self.wake();
    }

    #[cold]
    pub(super) fn wake(&self) {
        [&self.held, &self.ordinary, &self.for_limit].into_iter().for_each(Line::wake_first);
    }
}
