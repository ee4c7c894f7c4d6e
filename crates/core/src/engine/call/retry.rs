//! Whether a failure is retried, and when.

use std::time::Duration;

use super::{Call, Resumption, TIMER_TICK};
use crate::budget::{After, Grant};
use crate::control::AttemptEnd;
use crate::decision::Decision;
use crate::engine::patience::RetryTerms;
use crate::engine::policy::{Policy, RateLimitWait};
use crate::outcome::{Health, Verdict};
use crate::time::{Time, TimeLimit};
use crate::{Cause, ErrorKind, Outcome, Replay, StopReason};

/// A failure that may be retried. Times are in nanoseconds.
struct Failure {
    verdict: Verdict,
    limit: TimeLimit,
    timed_out: bool,
    /// How long the server has asked the call to wait.
    hint: u64,
    /// The time until the call's deadline.
    left: u64,
}

impl<P: Policy, Saved> Call<P, Saved> {
    /// Decides whether to retry, and when. The first rule that says no gives the call's `StopReason`.
    pub(super) fn retry<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        &AttemptEnd { verdict, limit, .. }: &AttemptEnd,
        is_earned: bool,
        now: Time,
    ) -> Result<(Time, Req), StopReason> {
        let stop_if = |stop: bool, reason| if stop { Err(reason) } else { Ok(()) };
        let rules = *self.policy.retry_rules();
        let has_deadline = self.limit.ends != Time::NEVER;
        let left = if has_deadline { self.limit.ends.since(now) } else { u64::MAX };

        // The hint may have come with the other attempt of a hedged call.
        let hint = verdict.hint.max(self.hint_ends.since(now));

        let terms = match self.patience.as_ref().zip(self.policy.other_calls()) {
            Some((patience, others)) => patience.terms(others, self.attempts, now),
            None => RetryTerms::ordinary(self.attempts),
        };

        stop_if(!verdict.transient, StopReason::Final)?;
        // The inner service passed on the refusal of a call that it made.
        if let Some(rule) = verdict.rejected.map(ErrorKind::rule) {
            stop_if(!rule.was_sent, rule.stop)?;
        }
        stop_if(self.retries_disabled, StopReason::Disabled)?;
        stop_if(rules.resets_only && !verdict.reset, StopReason::Disabled)?;
        stop_if(terms.used >= rules.attempts, StopReason::OutOfAttempts)?;
        stop_if(self.marked_below || self.inherited.forbids_retries(), StopReason::OtherHop)?;
        let had_no_effect = verdict.never_sent || verdict.refused && rules.retries_refused_writes;
        stop_if(!self.is_safe && !had_no_effect, StopReason::Unsafe)?;
        let can_restore = self.saved.as_ref().is_some_and(|saved| replay.can_restore(saved));
        stop_if(!can_restore, StopReason::NotReplayable)?;
        stop_if(hint > rules.max_hint && !terms.waits, StopReason::HintTooLong)?;
        let hint_fits = !has_deadline || left > hint.saturating_add(TIMER_TICK);
        stop_if(!hint_fits, StopReason::Deadline)?;
        // After a timeout, retry only if the time left is at least a quarter of what that attempt took.
        let timed_out = verdict.health == Health::TimedOut || verdict.rejected.is_some();
        stop_if(timed_out && left < now.since(limit.started) / 4, StopReason::Deadline)?;
        stop_if(left < terms.least_time, StopReason::Deadline)?;
        stop_if(self.circuit_open && !terms.waits, StopReason::CircuitOpen)?;

        let failure = Failure { verdict, limit, timed_out, hint, left };
        self.has_asked_for_retry |= !is_earned;
        let needs_budget = terms.needs_budget && !is_earned;
        self.schedule(replay, failure, RetryTerms { needs_budget, ..terms }, now)
    }

    /// Asks the budget for a retry that the rules allow, and sets its time.
    fn schedule<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        Failure { verdict, limit, timed_out, hint, left }: Failure,
        terms: RetryTerms,
        now: Time,
    ) -> Result<(Time, Req), StopReason> {
        let has_deadline = self.limit.ends != Time::NEVER;
        let hint =
            if terms.is_paced { hint } else { hint.max(self.least_wait(&verdict).min(left / 2)) };

        // The budget's delay may use half of the remaining time, and the backoff half of what is left
        // after that.
        let half_after = |wait: u64| if has_deadline { (left - wait) / 2 } else { u64::MAX };
        let longest_delay =
            if self.policy.retry_rules().resets_only { 0 } else { half_after(hint) };
        // A program that sets an attempt timeout wants the attempts that reach it to be retried.
        let may_be_queued = timed_out && !verdict.never_sent && !limit.is_nearly_over_at(now);
        let after = match (may_be_queued, verdict.is_bare_rate_limit()) {
            (true, _) => After::Timeout,
            (_, true) => After::RateLimit,
            _ => After::Other,
        };
        let grant = match terms.needs_budget {
            true => self.ask_budget(|budget| budget.grant(after, now, longest_delay)),
            false => Ok(None),
        };
        let grant = match (grant, self.patience.as_mut()) {
            (Err(_), Some(patience)) => {
                patience.awaits_budget = true;
                None
            }
            (grant, _) => grant?,
        };
        // This comes last because it cuts off the failed attempt's request body, and the caller may
        // yet be given that attempt's response.
        let request = self.restore(replay).ok_or(StopReason::NotReplayable)?;

        let earliest = hint.saturating_add(grant.as_deref().map_or(0, Grant::delay));
        let longest = half_after(earliest);
        let backoff = terms.doublings.map_or(0, |it| self.policy.draw_backoff(it, longest));
        let wait = earliest.saturating_add(backoff.max(terms.least_backoff.min(longest)));
        *self.grant = grant;
        self.policy.observe(Decision::Retrying {
            retry: self.attempts,
            wait: Duration::from_nanos(wait),
            cause: self.last_cause.unwrap_or(Cause::Timeout),
        });
        (self.circuit_open, self.marked_below) = (false, false);
        Ok((now.plus(wait), request))
    }

    /// A rate limit seldom ends as soon as a fault may, so its retry waits even if there is no hint.
    fn least_wait(&self, verdict: &Verdict) -> u64 {
        match self.policy.retry_rules().rate_limit_wait {
            RateLimitWait::Guessed { first, cap } if verdict.is_bare_rate_limit() => {
                first.saturating_mul(2u64.saturating_pow(self.attempts - 1)).min(cap)
            }
            _ => 0,
        }
    }

    /// Takes up a call whose body has broken off, in place of its first attempt. The request for the rest is
    /// a retry, under the usual rules.
    #[cold]
    pub fn resume<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        Resumption { outcome: Outcome(verdict), attempts, is_earned }: Resumption,
    ) -> Result<(Time, Req), StopReason> {
        (self.attempts, self.attempts_observed) = (attempts, attempts);
        self.last_cause = Some(Cause::of(&verdict));
        // A request whose body went silent has been answered, so it is not one that may still be queued.
        let verdict = Verdict { health: Health::Neutral, ..verdict };
        let end = AttemptEnd::new(self.limit, verdict, self.route);
        let retry = self.retry(replay, &end, is_earned, self.limit.started);
        retry.map_err(|stop| self.give_up(stop).stop())
    }
}
