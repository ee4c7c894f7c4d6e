//! How a call ends without a success, and whether the hop above may retry it.

use super::{Call, Pinned};
use crate::context::heard::InnerCalls;
use crate::cooperate::spend_budget;
use crate::decision::Decision;
use crate::engine::policy::Policy;
use crate::time::Time;
use crate::{Cause, ErrorKind, Report, StopReason};

impl<P: Policy, Saved> Call<P, Saved> {
    /// Handles a rejection that has kept `attempt` from being sent. It ends the call, unless the call
    /// `is_hedged` and has another attempt in flight.
    pub fn reject<Req, F>(
        &mut self,
        attempt: Pinned<'_, P, Req, F>,
        kind: ErrorKind,
        is_hedged: bool,
    ) -> Option<Report> {
        self.take_back(attempt);
        self.grant.clear();
        (!is_hedged).then(|| self.end_rejected(kind))
    }

    fn end_rejected(&mut self, kind: ErrorKind) -> Report {
        self.policy.observe(Decision::Rejected { kind });
        let rule = kind.rule();
        if !rule.was_sent {
            InnerCalls::report(|known| known.refused = Some(rule.stop));
        }
        self.give_up(rule.stop)
    }

    /// Ends one attempt of a call that its caller has dropped.
    pub fn abandon_attempt<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>, now: Time) {
        if let Some(mut end) = attempt.as_mut().abandon(self.policy.control(), now) {
            self.record(attempt.as_mut(), &mut end);
            self.note_failure(&attempt, false);
            self.last_cause = Some(Cause::Timeout);
        }
    }

    /// Ends a call that its caller has dropped, once its attempts have been abandoned.
    pub fn abandon(&mut self, now: Time) -> Report {
        // A deadline layer above ends a call by dropping it.
        if now >= self.limit.ends {
            return self.end_rejected(ErrorKind::DeadlineExceeded);
        }
        self.mark_if_guarded(StopReason::Deadline);
        self.end(StopReason::Deadline)
    }

    /// Ends a call that has failed.
    pub fn give_up(&mut self, stop: StopReason) -> Report {
        if stop != StopReason::Final && self.attempts > 0 {
            let (attempts, cause) = (self.attempts, self.last_cause.unwrap_or(Cause::Timeout));
            self.policy.observe(Decision::RetryRefused { attempts, reason: stop, cause });
        }
        if self.has_asked_for_retry {
            self.budget().inspect(|budget| budget.0.call_ended(false));
        }
        spend_budget();
        self.mark_if_guarded(stop);
        self.end(stop)
    }

    /// Marks the failure "do not retry" if this hop has retried it or is protecting the dependency.
    fn mark_if_guarded(&self, stop: StopReason) {
        let rules = self.policy.retry_rules();
        // A hop that is set to leave retries to its caller must not tell that caller not to retry.
        let retries_here = rules.attempts > 1 && !rules.resets_only;
        let circuit_open = self.circuit_open || stop == StopReason::CircuitOpen;
        let already_retried =
            self.marked_below || retries_here && (self.attempts > 1 || stop == StopReason::Budget);
        let is_protecting = retries_here && (circuit_open || stop == StopReason::OverLimit);

        // An enclosing loop is not stopped by our breaker. Its own attempt may have failed for another
        // reason, and if it does call us again, the breaker keeps the call from the dependency.
        InnerCalls::report(|known| {
            known.already_retried |= already_retried;
            known.met_open_circuit |= circuit_open;
        });
        if let Some(hop) = self.hop.as_ref().filter(|_| already_retried || is_protecting) {
            hop.set();
        }
    }
}
