//! Whether a failure is retried, and when.

use std::time::Duration;

use super::{Call, Resumption, TIMER_TICK};
use crate::budget::{After, Grant};
use crate::control::AttemptEnd;
use crate::decision::Decision;
use crate::engine::patience::Excuse;
use crate::engine::policy::{Policy, RateLimitWait};
use crate::outcome::{Health, Verdict};
use crate::time::{Time, TimeLimit};
use crate::{Cause, ErrorKind, Outcome, Replay, StopReason};

/// A patient call stops retrying its excused failures this many nanoseconds before its deadline.
const LEAST_TIME_WHEN_EXCUSED: u64 = 100_000_000;

/// A failure that may be retried. Times are in nanoseconds.
struct Failure {
    verdict: Verdict,
    limit: TimeLimit,
    timed_out: bool,
    /// How long the server has asked the call to wait.
    hint: u64,
    /// The time until the call's deadline.
    left: u64,
    /// The attempts that count against the call.
    used: u32,
    excuse: Option<Excuse>,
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

        let is_patient = self.patience.is_some();
        let (excused, excuse) =
            self.patience.as_ref().map_or((0, None), |it| (it.excused, it.excuse));
        let used = self.attempts.saturating_sub(excused);

        stop_if(!verdict.transient, StopReason::Final)?;
        // The inner service passed on the refusal of a call that it made.
        if let Some(rule) = verdict.rejected.map(ErrorKind::rule) {
            stop_if(!rule.was_sent, rule.stop)?;
        }
        stop_if(self.retries_disabled, StopReason::Disabled)?;
        stop_if(rules.resets_only && !verdict.reset, StopReason::Disabled)?;
        stop_if(used >= rules.attempts, StopReason::OutOfAttempts)?;
        stop_if(self.marked_below || self.inherited.forbids_retries(), StopReason::OtherHop)?;
        let had_no_effect = verdict.never_sent || verdict.refused && rules.retries_refused_writes;
        stop_if(!self.is_safe && !had_no_effect, StopReason::Unsafe)?;
        let can_restore = self.saved.as_ref().is_some_and(|saved| replay.can_restore(saved));
        stop_if(!can_restore, StopReason::NotReplayable)?;
        stop_if(hint > rules.max_hint && !is_patient, StopReason::HintTooLong)?;
        let hint_fits = !has_deadline || left > hint.saturating_add(TIMER_TICK);
        stop_if(!hint_fits, StopReason::Deadline)?;
        // After a timeout, retry only if the time left is at least a quarter of what that attempt took.
        let timed_out = verdict.health == Health::TimedOut || verdict.rejected.is_some();
        stop_if(timed_out && left < now.since(limit.started) / 4, StopReason::Deadline)?;
        // Its caller is better off with the last failure than with an attempt that the deadline cuts off.
        stop_if(excuse.is_some() && left < LEAST_TIME_WHEN_EXCUSED, StopReason::Deadline)?;
        stop_if(self.circuit_open && !is_patient, StopReason::CircuitOpen)?;

        let failure = Failure { verdict, limit, timed_out, hint, left, used, excuse };
        self.schedule(replay, failure, is_earned, now)
    }

    /// Asks the budget for a retry that the rules allow, and sets its time.
    fn schedule<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        Failure { verdict, limit, timed_out, hint, left, used, excuse }: Failure,
        is_earned: bool,
        now: Time,
    ) -> Result<(Time, Req), StopReason> {
        let (has_deadline, is_patient) = (self.limit.ends != Time::NEVER, self.patience.is_some());
        let is_paced = excuse == Some(Excuse::Throttled { is_paced: true });
        let hint = if is_paced { hint } else { hint.max(self.least_wait(&verdict).min(left / 2)) };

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
        self.has_asked_for_retry |= !is_earned;
        let grant = if !is_earned && excuse.is_none_or(Excuse::needs_budget) {
            self.ask_budget(|budget| budget.grant(after, now, longest_delay))
        } else {
            Ok(None)
        };
        let (delay, grant) = match (grant, self.policy.other_calls().filter(|_| is_patient)) {
            (Ok(grant), _) => (grant.as_deref().map_or(0, Grant::delay), grant),
            (Err(stop), Some(others)) => {
                (others.spare_retry(now, half_after(hint)).ok_or(stop)?, None)
            }
            (Err(stop), None) => return Err(stop),
        };
        // This comes last because it cuts off the failed attempt's request body, and the caller may
        // yet be given that attempt's response.
        let request = self.restore(replay).ok_or(StopReason::NotReplayable)?;

        let earliest = hint.saturating_add(delay);
        let most_doublings = excuse.map_or(Some(used.saturating_sub(1)), Excuse::most_doublings);
        let backoff = most_doublings.map_or(0, |most| {
            self.policy.draw_backoff(most.min(self.attempts - 1), half_after(earliest))
        });
        // A retry that failed before any other call could succeed would be excused, and so be wasted.
        let others = self.policy.other_calls().filter(|_| is_patient && excuse.is_none());
        let to_hear = others.map_or(0, |others| others.time_to_hear().min(half_after(earliest)));
        let wait = earliest.saturating_add(backoff.max(to_hear));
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
