//! Which failures of a patient call use up its attempts.

use crate::control::AttemptEnd;
use crate::time::Time;

/// Under pacing few attempts are throttled. A call that has been this often, with other calls
/// succeeding in between, is asking for something that the quota will never allow.
const MOST_THROTTLES: u32 = 10;
/// A call that has failed this often, with other calls succeeding in between, is taken for a bad item.
const FAILURES_OF_BAD_ITEM: u32 = 3;

/// What a patient call needs to know about the other calls to its dependency.
pub trait OtherCalls {
    /// Takes in a failed attempt, and says whether the dependency is in an outage. It `is_first` if its
    /// call has not failed since the last success.
    fn note_failure(&self, end: &AttemptEnd, is_first: bool, now: Time) -> bool;
    /// Whether an attempt has succeeded that was sent after a noted failure's, which was `sent` then.
    fn succeeded_since(&self, sent: Time) -> bool;
    /// How many nanoseconds after a failure [`succeeded_since`](Self::succeeded_since) can be expected to
    /// know of a later success.
    fn time_to_hear(&self) -> u64;
    /// The nanoseconds until a retry may go that the budget has refused, unless that is over `longest`.
    fn spare_retry(&self, now: Time, longest: u64) -> Option<u64>;
    /// Hears of a call that keeps failing while others succeed.
    fn note_bad_item(&self);
    /// Whether to blame bad items, and not an outage, if nothing has succeeded for so many nanoseconds.
    fn blames_bad_items(&self, silence: u64) -> bool;
    /// Whether a rate limit slows all calls down.
    fn are_paced(&self) -> bool;
}

/// Why a failure does not use up an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Excuse {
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
    pub(super) excused: u32,
    /// The excuse for its latest failure.
    pub(super) excuse: Option<Excuse>,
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
}

impl Excuse {
    /// The other excused retries are kept few by the line of probes, the backoff or the pacing.
    pub(super) fn needs_budget(self) -> bool {
        self == Self::Throttled { is_paced: false }
    }

    /// How often the backoff may double, or `None` if there is no backoff.
    pub(super) fn most_doublings(self) -> Option<u32> {
        match self {
            Self::Outage => None,
            // By default that is a try about each second, and never more than two seconds apart.
            Self::NoSuccess => Some(3),
            Self::Throttled { is_paced } => Some(if is_paced { 2 } else { u32::MAX }),
        }
    }
}
