//! How patience changes the rules of a retry.

use crate::control::AttemptEnd;
use crate::time::Time;

/// Under pacing few attempts are throttled. A call that has been this often, with other calls
/// succeeding in between, is asking for something that the quota will never allow.
const MOST_THROTTLES: u32 = 10;
/// A call that has failed this often, with other calls succeeding in between, is taken for a bad item.
const FAILURES_OF_BAD_ITEM: u32 = 3;
/// A call stops retrying its excused failures this many nanoseconds before its deadline. Its caller is
/// better off with the last failure than with an attempt that the deadline cuts off.
const LEAST_TIME_WHEN_EXCUSED: u64 = 100_000_000;

/// What a patient call needs to know about the other calls to its dependency.
pub trait OtherCalls {
    /// Takes in a failed attempt, and says whether the dependency is in an outage. It `is_first` if its
    /// call has not failed since the last success.
    fn note_failure(&self, end: &AttemptEnd, is_first: bool, now: Time) -> bool;
    /// Whether an attempt has succeeded that was sent after a noted failure's, which was `sent` then.
    fn succeeded_since(&self, sent: Time) -> bool;
    /// Whether all calls have been failing together at some time since an attempt was `sent`.
    fn all_failed_since(&self, sent: Time) -> bool;
    /// How many nanoseconds after a failure [`succeeded_since`](Self::succeeded_since) can be expected to
    /// know of a later success.
    fn time_to_hear(&self) -> u64;
    /// Whether new calls have stopped coming, so that a retry takes the place of one.
    fn have_stopped(&self, now: Time) -> bool;
    /// Hears of a call that keeps failing while others succeed.
    fn note_bad_item(&self);
    /// Whether to blame bad items, and not an outage, if nothing has succeeded for so many nanoseconds.
    fn blames_bad_items(&self, silence: u64) -> bool;
    /// Whether a rate limit slows all calls down.
    fn are_paced(&self) -> bool;
}

/// The parts of the rules of one retry that patience changes. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetryTerms {
    /// The attempts that count against the call.
    pub(super) used: u32,
    /// A long hint, an open breaker or a spent budget makes the call wait, and does not end it.
    pub(super) waits: bool,
    /// The time that must be left.
    pub(super) least_time: u64,
    /// Pacing decides how long a rate limit is waited out.
    pub(super) is_paced: bool,
    pub(super) needs_budget: bool,
    /// How often the backoff has doubled, or `None` if there is no backoff.
    pub(super) doublings: Option<u32>,
    pub(super) least_backoff: u64,
}

impl RetryTerms {
    /// The terms of a call that is not patient.
    pub(super) fn ordinary(used: u32) -> Self {
        Self {
            used,
            waits: false,
            least_time: 0,
            is_paced: false,
            needs_budget: true,
            doublings: Some(used.saturating_sub(1)),
            least_backoff: 0,
        }
    }
}

/// Why a failure does not use up an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Excuse {
    /// Calls are taking turns to find out when the dependency is back.
    Outage,
    /// Nothing has succeeded since the call began to fail, so it may be an outage.
    NoSuccess,
    Throttled {
        is_paced: bool,
    },
}

/// The state of a patient call.
#[derive(Debug, Default)]
pub(super) struct Patience {
    /// How many of its failures were excused.
    excused: u32,
    /// The excuse for its latest failure.
    excuse: Option<Excuse>,
    /// When its latest failure that was put down to the call itself had been sent.
    blamed: Option<Time>,
    /// The budget has refused its retry, which must ask again before it is sent.
    pub(super) awaits_budget: bool,
    failing: Streak,
    throttled: Streak,
    throttles_among_successes: u32,
    failures_among_successes: u32,
}

/// When a call's first attempt was sent that no other call's success is known to have followed.
#[derive(Debug, Default)]
struct Streak(Option<Time>);

impl Streak {
    /// Adds an attempt, and says whether nothing has succeeded since the streak began.
    fn goes_on(&mut self, others: &dyn OtherCalls, sent: Time) -> bool {
        self.0.take_if(|began| others.succeeded_since(*began));
        let goes_on = self.0.is_some();
        self.0.get_or_insert(sent);
        goes_on
    }
}

impl Patience {
    pub(super) fn note_failure(&mut self, others: &dyn OtherCalls, end: &AttemptEnd, now: Time) {
        // An outage's first failures come before it can be known of.
        if self.blamed.take_if(|sent| others.all_failed_since(*sent)).is_some() {
            self.excused = self.excused.saturating_add(1);
            self.failures_among_successes -= 1;
        }
        let is_throttled = end.rate_limited_for().is_some();
        let streak = if is_throttled { &mut self.throttled } else { &mut self.failing };
        let is_alone = streak.goes_on(others, end.sent_at());
        let silence = streak.0.map_or(0, |began| now.since(began));
        // Where most attempts fail at random, one short outage seems to follow another. Only the first is
        // excused from its start, or each success would send all the waiting calls again.
        let is_outage = others.note_failure(end, !is_alone, now) && (is_alone || self.excused == 0);
        self.excuse = if is_throttled {
            let is_paced = others.are_paced();
            self.throttles_among_successes += u32::from(is_paced && !is_alone);
            let is_excused = self.throttles_among_successes <= MOST_THROTTLES;
            is_excused.then_some(Excuse::Throttled { is_paced })
        } else if !is_outage && !is_alone {
            self.failures_among_successes = self.failures_among_successes.saturating_add(1);
            self.blamed = Some(end.sent_at());
            if self.failures_among_successes == FAILURES_OF_BAD_ITEM {
                others.note_bad_item();
            }
            None
        } else if self.failures_among_successes > 1 && others.blames_bad_items(silence) {
            // Once every worker of a batch holds a bad item, none is left to show that others succeed.
            None
        } else {
            Some(if is_outage { Excuse::Outage } else { Excuse::NoSuccess })
        };
        self.excused = self.excused.saturating_add(self.excuse.is_some().into());
    }

    /// The terms of the retry after so many `attempts`.
    pub(super) fn terms(&self, others: &dyn OtherCalls, attempts: u32, now: Time) -> RetryTerms {
        let terms = RetryTerms {
            waits: true,
            ..RetryTerms::ordinary(attempts.saturating_sub(self.excused))
        };
        let Some(excuse) = self.excuse else {
            // A retry that failed before any other call could succeed would be excused, and so be wasted.
            return RetryTerms { least_backoff: others.time_to_hear(), ..terms };
        };
        let (needs_budget, most_doublings) = match excuse {
            // The line of probes keeps these retries few.
            Excuse::Outage => (false, None),
            // By default that is a try about each second, and never more than two seconds apart.
            Excuse::NoSuccess => (!others.have_stopped(now), Some(3)),
            Excuse::Throttled { is_paced: true } => (false, Some(2)),
            Excuse::Throttled { is_paced: false } => (true, Some(u32::MAX)),
        };
        RetryTerms {
            least_time: LEAST_TIME_WHEN_EXCUSED,
            is_paced: excuse == Excuse::Throttled { is_paced: true },
            needs_budget,
            doublings: most_doublings.map(|most| most.min(attempts.saturating_sub(1))),
            ..terms
        }
    }
}
