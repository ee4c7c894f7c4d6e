//! The rules that decide what happens to a delivery.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use stormbreak_core::internal::{After, Budget, Frame, Grant, Jitter, Time, ceiling};
use stormbreak_core::{Blame, StopReason};

use crate::streak::Streak;
use crate::{Action, ParkReason};

/// Times are in nanoseconds.
#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) deliveries: u32,
    pub(crate) base: u64,
    pub(crate) cap: u64,
    pub(crate) max_hint: u64,
    pub(crate) hold: u64,
    pub(crate) jitter: Jitter,
    pub(crate) budget: Budget,
    pub(crate) streak: Arc<Mutex<Streak>>,
}

/// How the handler ended.
pub(crate) struct Ended {
    /// Why the message was not handled, or `None` if it was.
    pub(crate) blame: Option<Blame>,
    /// The shortest wait that the server or a control has asked for.
    pub(crate) hint: u64,
    /// The control because of which a failed message is held, if there is one.
    pub(crate) held_by: Option<StopReason>,
    /// A control refused to send one of its calls, so the dependency never saw that call.
    pub(crate) was_refused: bool,
}

impl Policy {
    /// Lets delivery number `count` reach the handler, or says what to do instead.
    pub(crate) fn admit(&self, count: u32) -> Result<Option<Grant>, Action> {
        if count > self.deliveries {
            return Err(park(count, ParkReason::Unfinished));
        }
        if count == 1 {
            return Ok(None);
        }
        let grant = self.budget.clone().grant(After::Other, Time::now(), 0);
        let mut grant =
            grant.ok_or_else(|| self.hold(count - 1, 0, StopReason::Budget.as_str()))?;
        grant.set_sent(true);
        Ok(Some(grant))
    }

    /// The context in which the handler runs. Its calls are marked as retries when the message is
    /// a redelivery, so that neither they nor the hops below them retry again.
    pub(crate) fn context(&self, count: u32) -> Frame {
        let Frame { mut inherited, hop, .. } = Frame::current();
        inherited.loop_above_retries |= self.deliveries > 1;
        inherited.caller_attempt = inherited.caller_attempt.max(count - 1);
        Frame::outside_stack(inherited, hop)
    }

    /// Updates the budget, and says what to do with the message.
    pub(crate) fn conclude(&self, count: u32, grant: Option<Grant>, ended: &Ended) -> Action {
        let succeeded = ended.blame.is_none();
        let is_dependency_at_fault = self.is_dependency_at_fault(count, ended);
        let dead_end = self.dead_end(count, ended);
        // A first failure is most often a blip, so it gets the usual short wait if it can.
        let is_spared = is_dependency_at_fault && (count > 1 || dead_end.is_some());
        let held_by = ended.held_by.map(StopReason::as_str).filter(|_| !succeeded);
        let held_by = held_by.or(is_spared.then_some("dependency_failing"));
        // A held delivery does not count, except for a first delivery that failed at the dependency.
        // That message must not come back looking new: the breaker would take its next failure for
        // fresh evidence of an outage, and would prefer it as a probe.
        let failed_as_new = count == 1 && self.deliveries > 1 && !ended.was_refused;
        let counts =
            held_by.is_none() || failed_as_new && ended.held_by != Some(StopReason::Budget);

        // A first delivery that does not count comes back as a first delivery, and is a call then.
        if count == 1 && counts {
            self.budget.0.count_call(Time::now());
        }
        // A redelivery that succeeds returns its retry. If it did not, a backlog with no new messages
        // behind it could drain no faster than the budget's floor.
        if let Some(mut grant) = grant {
            grant.set_sent(!succeeded && !ended.was_refused);
        }

        if succeeded {
            Action::Acknowledge
        } else if let Some(reason) = held_by {
            // A held message is never parked, so an overlong hint is shortened instead.
            let counted = if counts { count } else { count - 1 };
            self.hold(counted, ended.hint.min(self.max_hint), reason)
        } else if let Some(reason) = dead_end {
            park(count, reason)
        } else {
            let jitter = self.jitter.up_to(ceiling(self.base, count - 1, self.cap));
            let after = Duration::from_nanos(ended.hint.saturating_add(jitter));
            tracing::debug!(count, wait = ?after, "redelivering");
            Action::Redeliver { after, count }
        }
    }

    /// Learns from a delivery, and says whether it failed for a reason other than its message.
    fn is_dependency_at_fault(&self, count: u32, ended: &Ended) -> bool {
        let mut streak = self.streak.lock().unwrap_or_else(PoisonError::into_inner);
        match ended.blame {
            None => {
                streak.succeeded();
                false
            }
            Some(Blame::Request) => false,
            Some(_) if ended.was_refused => true,
            Some(blame) => streak.failed(count) || blame == Blame::Dependency,
        }
    }

    /// Why a message that has failed, and is not held, gets no further delivery.
    fn dead_end(&self, count: u32, ended: &Ended) -> Option<ParkReason> {
        if ended.blame == Some(Blame::Request) {
            Some(ParkReason::Poison)
        } else if count >= self.deliveries {
            Some(ParkReason::OutOfDeliveries)
        } else {
            (ended.hint > self.max_hint).then_some(ParkReason::HintTooLong)
        }
    }

    /// Puts a message back, with `count` deliveries counted. A message can be held any number of
    /// times, so the wait is never near zero.
    fn hold(&self, count: u32, hint: u64, reason: &str) -> Action {
        let hold = self.hold - self.jitter.up_to(self.hold / 2);
        let after = Duration::from_nanos(hint.saturating_add(hold));
        tracing::debug!(count, wait = ?after, reason, "message held");
        Action::Redeliver { after, count }
    }
}

fn park(count: u32, reason: ParkReason) -> Action {
    tracing::warn!(count, reason = reason.as_str(), "message parked");
    Action::Park(reason)
}

stormbreak_core::opaque_debug!(Policy);
