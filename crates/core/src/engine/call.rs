//! Every decision about a call, in the order in which it is made.
//!
//! 1. [`Plan::new`] decides whether the request may be repeated, and saves it.
//! 2. [`Call::start`] fixes the deadline.
//! 3. [`Call::start_attempt`] asks each control to admit an attempt.
//! 4. [`Call::start_hedge`] decides whether a slow attempt gets a second one beside it.
//! 5. [`Call::finish`] tells the controls how an attempt ended, and decides what comes next.
//! 6. [`Call::give_up`] decides whether the hop above may retry the failure.

use std::time::Duration;

use super::budget::Grant;
use super::{Attempt, Decision, Ending, Next, NotAdmitted, Policy, RetryRules};
use crate::context::feedback::{Feedback, InnerCalls};
use crate::context::hop::HopMark;
use crate::context::inherited::Inherited;
use crate::control::late::LateOutcome;
use crate::control::{AttemptEnd, AttemptStart, Control};
use crate::outcome::{Health, Verdict};
use crate::overrides::RequestOptions;
use crate::rare::Rare;
use crate::report::report;
use crate::time::{Time, TimeLimit};
use crate::{Cause, ErrorKind, Outcome, Replay, Report, StopReason};

/// tokio rounds a sleep up to this many nanoseconds.
pub const TIMER_TICK: u64 = 1_000_000;
/// The most times that one call resends a request that the server declined without processing it.
const MAX_RESENDS: u8 = 5;

/// What may be done with a call's request. `Saved` is the request, kept for a retry.
pub struct Plan<Saved> {
    saved: Option<Saved>,
    is_safe: bool,
    is_keyed: bool,
    may_hedge: bool,
    retries_disabled: bool,
    /// The call is able to retry its first attempt, whatever the failure.
    can_retry: bool,
}

impl<Saved> Plan<Saved> {
    /// Reads `request`, and saves it if it may be needed again.
    #[inline(always)]
    pub fn new<Req>(
        rules: &RetryRules,
        is_hedging_on: bool,
        replay: &impl Replay<Req, Saved = Saved>,
        request: &mut Req,
        options: &RequestOptions,
    ) -> Self {
        let is_safe = options.safe || replay.is_safe(request);
        let retries_disabled = options.no_retry || rules.attempts == 1;
        let may_hedge =
            is_hedging_on && !options.keyed && (options.safe || replay.is_safe_to_hedge(request));
        let saves = !retries_disabled || replay.always_saves();
        let saved = if saves { replay.save(request) } else { None };
        let can_retry = is_safe && !retries_disabled && !rules.resets_only && saved.is_some();
        Self { saved, is_safe, is_keyed: options.keyed, may_hedge, retries_disabled, can_retry }
    }

    /// Whether the calls made inside the first attempt must leave retrying to this call.
    #[inline]
    pub fn can_retry(&self) -> bool {
        self.can_retry
    }
}

/// The state of one call.
pub struct Call<P, Saved> {
    /// The settings and the shared state that the call runs under.
    pub policy: P,
    limit: TimeLimit,
    inherited: Inherited,
    /// The hop that the call was started under, which is the one that its failure marks.
    hop: Option<HopMark>,
    plan: Plan<Saved>,
    /// Says whether an attempt failed because of the caller's own request body.
    blames_caller: fn(&Saved, Health) -> bool,
    /// The budget's grant for the next attempt.
    grant: Rare<Grant>,
    hedge_at: Time,
    /// The latest time until which a server has asked this call to wait.
    hint_ends: Time,
    attempts: u32,
    /// The highest attempt number that has been reported as sent.
    attempts_observed: u32,
    /// Attempts that have been admitted and have not ended. There are two during a hedge.
    open_attempts: u8,
    resends: u8,
    /// The breaker was not closed when the last attempt ended.
    circuit_open: bool,
    /// The last attempt's failure was marked "do not retry" by a hop or a loop below.
    marked_below: bool,
    /// The server may still be working on an attempt that has failed.
    may_be_running: bool,
    last_cause: Cause,
    is_running: bool,
}

impl<P: Policy, Saved> Call<P, Saved> {
    /// Starts a call. Its deadline is the earliest of the settings', the request's own and the
    /// inherited one.
    #[inline(always)]
    pub fn start(
        policy: P,
        plan: Plan<Saved>,
        blames_caller: fn(&Saved, Health) -> bool,
        options: &RequestOptions,
        inherited: Inherited,
        hop: Option<HopMark>,
        now: Time,
    ) -> Self {
        let allowed = policy.time_rules().deadline.max(options.extended_deadline);
        let callers_deadline = inherited.deadline.minus(options.reserved);
        let deadline = callers_deadline.min(now.plus(options.deadline));
        Self {
            limit: TimeLimit::call(now, allowed).within(deadline),
            hop,
            policy,
            inherited,
            plan,
            blames_caller,
            grant: Rare::NONE,
            hedge_at: Time::NEVER,
            hint_ends: Time(0),
            attempts: 0,
            attempts_observed: 0,
            open_attempts: 0,
            resends: 0,
            circuit_open: false,
            marked_below: false,
            may_be_running: false,
            last_cause: Cause::Timeout,
            is_running: true,
        }
    }

    /// Asks the deadline and then each control to admit an attempt. A control of the user's own comes
    /// last, because it is a layer below. Its refusal arrives in [`finish`](Self::finish).
    #[inline(always)]
    pub fn start_attempt(
        &mut self,
        attempt: &mut Attempt<P>,
        now: Time,
    ) -> Result<(), NotAdmitted> {
        if now >= self.limit.ends && self.policy.time_rules().is_enforced {
            return Err(NotAdmitted::Rejected(self.limit.rejection()));
        }
        let limit = self.attempt_limit(now);
        let mut start = AttemptStart::new(limit, self.attempts, self.inherited);
        start.call_ends = self.limit.ends;
        let policy = &self.policy;
        if let Some(Err(rejection)) = policy.pause().map(|pause| pause.admit(&start)) {
            let resume_at = self.resume_at(rejection.resume_after(), now);
            return Err(resume_at.map_or(NotAdmitted::Rejected(rejection), NotAdmitted::WaitUntil));
        }
        match policy.breaker().admit(&start) {
            Ok(permit) => attempt.breaker_permit = Some(permit),
            Err(rejection) => return Err(NotAdmitted::Rejected(rejection)),
        }
        self.open_attempts += 1;
        match policy.limit().admit(&start) {
            Ok(permit) => attempt.limit_permit = Some(permit),
            Err(rejection) => {
                self.release(attempt);
                return Err(NotAdmitted::Rejected(rejection));
            }
        }
        (attempt.limit, attempt.retry_number, attempt.is_sent) = (limit, self.attempts, false);
        if self.grant.is_some() {
            std::mem::swap(&mut attempt.grant, &mut self.grant);
        }
        Ok(())
    }

    /// When a paused attempt may be sent, if it may wait and its deadline leaves time for that.
    #[inline(always)]
    fn resume_at(&self, resume_after: u64, now: Time) -> Option<Time> {
        let resume_at = now.plus(resume_after);
        (resume_after > 0 && resume_at.plus(TIMER_TICK) < self.limit.ends).then_some(resume_at)
    }

    #[inline(always)]
    fn attempt_limit(&self, now: Time) -> TimeLimit {
        let timeout = self.policy.time_rules().attempt_timeout;
        TimeLimit::attempt(now, timeout, self.limit.allowed).within(self.limit.ends)
    }

    /// Notes that the client is not ready for `attempt`.
    #[cold]
    pub fn wait_for_client(&self, attempt: &mut Attempt<P>, now: Time) {
        if let Some(permit) = &mut attempt.breaker_permit {
            self.policy.breaker().note_waiting(permit, now);
        }
    }

    /// Admits again an attempt that has waited for the client, if the time, a pause or the
    /// breaker's state requires it.
    #[cold]
    pub fn readmit(&mut self, attempt: &mut Attempt<P>, now: Time) -> Result<(), NotAdmitted> {
        if now < self.limit.ends
            && self.policy.pause().is_none_or(|pause| pause.still_admits(&()))
            && attempt
                .breaker_permit
                .as_ref()
                .is_some_and(|it| self.policy.breaker().still_admits(it))
        {
            attempt.limit = self.attempt_limit(now);
            return Ok(());
        }
        *self.grant = self.release(attempt);
        self.start_attempt(attempt, now)
    }

    /// Counts `attempt` as handed to the client.
    #[inline(always)]
    pub fn send(&mut self, attempt: &mut Attempt<P>) {
        attempt.is_sent = true;
        self.attempts = self.attempts.saturating_add(1);
        if let Some(grant) = &mut *attempt.grant {
            grant.set_sent(true);
        }
        if self.plan.may_hedge && self.attempts == 1 && self.resends == 0 {
            let delay = self.policy.hedger().and_then(|hedger| hedger.delay());
            self.hedge_at = delay.map_or(Time::NEVER, |delay| attempt.limit.started.plus(delay));
        }
    }

    /// Reports the latest attempt as sent, now that it is known that no layer below has refused it.
    #[inline(always)]
    pub fn confirm_sent(&mut self) {
        if self.attempts_observed < self.attempts {
            self.attempts_observed = self.attempts;
            self.policy.observe(Decision::AttemptSent { number: self.attempts });
            if self.plan.may_hedge
                && self.attempts == 1
                && let Some(hedger) = self.policy.hedger()
            {
                hedger.count_call();
            }
        }
    }

    /// Decides whether to hedge the first attempt, now that [`hedge_at`](Self::hedge_at) has passed.
    /// If so, returns the request for [`start_attempt`](Self::start_attempt). A call is hedged at most
    /// once.
    #[cold]
    pub fn start_hedge<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        first: &Feedback,
        now: Time,
    ) -> Option<Req> {
        self.hedge_at = Time::NEVER;
        let policy = &self.policy;
        let is_ours_to_retry = !self.plan.retries_disabled
            && !policy.retry_rules().resets_only
            && !self.inherited.forbids_retries();
        let is_restricted = first.blocks_hedges
            || policy.pause().is_some_and(Control::blocks_hedges)
            || policy.breaker().blocks_hedges()
            || policy.limit().blocks_hedges();
        if !is_ours_to_retry || is_restricted {
            return None;
        }
        let request = replay.duplicate(self.plan.saved.as_mut()?)?;
        let grant = self.ask_budget(now, 0).ok()?;
        if !policy.hedger()?.take_hedge() {
            return None;
        }
        let after = Duration::from_nanos(now.since(self.limit.started));
        policy.observe(Decision::Hedging { after });
        *self.grant = grant;
        Some(request)
    }

    /// Ends the call with an attempt that was a [plain success](Verdict::is_plain_success). This is
    /// [`finish`](Self::finish) for the common case, in which `clock` is read only if hedging is on.
    #[inline(always)]
    pub fn finish_success(
        &mut self,
        attempt: &mut Attempt<P>,
        clock: impl FnOnce() -> Time,
    ) -> Report {
        self.tell_controls(attempt, AttemptEnd::new(attempt.limit, Outcome::success().0));
        self.succeed(true, attempt.limit.started, clock)
    }

    /// Ends the call with a response whose outcome will not be known until its body ends.
    #[inline(always)]
    pub fn finish_deferred(
        &mut self,
        attempt: &mut Attempt<P>,
        verdict: Verdict,
        clock: impl FnOnce() -> Time,
    ) -> (Report, Option<LateOutcome>) {
        let end = AttemptEnd::new(attempt.limit, verdict);
        self.open_attempts -= 1;
        attempt.grant = Rare::NONE;
        if let Some(permit) = attempt.limit_permit.take() {
            self.policy.limit().record(permit, &end);
        }
        let late = match attempt.breaker_permit.take() {
            Some(permit) => self.policy.breaker().defer(permit, &end),
            None => None,
        };
        (self.succeed(true, attempt.limit.started, clock), late)
    }

    #[inline(always)]
    fn succeed(&mut self, is_success: bool, sent_at: Time, clock: impl FnOnce() -> Time) -> Report {
        self.confirm_sent();
        // After a retry, the time since the call's start would include its backoff.
        let is_first_or_hedge = self.attempts == 1 || self.open_attempts > 0;
        if self.plan.may_hedge
            && is_success
            && is_first_or_hedge
            && let Some(hedger) = self.policy.hedger()
        {
            let first_sent = if self.attempts == 1 { sent_at } else { self.limit.started };
            hedger.record_latency(clock().since(first_sent));
        }
        self.end(StopReason::Final)
    }

    /// Tells the controls how `attempt` ended, and decides what comes next.
    #[cold]
    pub fn finish<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        attempt: &mut Attempt<P>,
        Ending { mut verdict, status, heard }: Ending<'_>,
        now: Time,
    ) -> Next<Req> {
        if self.plan.is_keyed {
            let longest = (self.limit.ends.since(now) / 2).min(self.policy.retry_rules().max_hint);
            verdict = verdict.for_keyed_request(self.may_be_running, longest);
        }
        if !verdict.failed() && heard.rejected.is_none() {
            let end = AttemptEnd::new(attempt.limit, verdict);
            self.record(attempt, end);
            return Next::Done(self.succeed(end.is_success(), end.limit.started, || now));
        }
        let refine = |saved| replay.refine(saved, verdict.into()).into();
        let mut verdict: Verdict = self.plan.saved.as_ref().map_or(verdict, refine);
        verdict.unprocessed &= self.resends < MAX_RESENDS;
        // Without this proof, something below may have ignored a refusal and done the work anyway.
        let returned_refusal = verdict.rejected.is_some() && verdict.rejected == heard.rejected;
        attempt.limit =
            self.attempt_limit(attempt.limit.started).with_timeout(heard.attempt_timeout);
        let end = AttemptEnd::failed(attempt.limit, verdict, heard, now);
        let (limit, verdict) = (end.limit, end.verdict);
        self.hedge_at = Time::NEVER;

        // A control below refused the attempt, so it was never sent.
        if let Some(kind) = heard.rejected.filter(|_| heard.was_refused()) {
            let grant = self.take_back(attempt);
            if self.open_attempts == 0
                && (self.plan.is_safe || returned_refusal)
                && let Some(resume_at) = self.resume_at(heard.resume_after, now)
                && let Some(request) = self.restore(replay)
            {
                *self.grant = grant;
                return Next::RetryAt(resume_at, request);
            }
            return self.reject(kind).map_or(Next::AwaitOther, Next::Done);
        }
        self.confirm_sent();
        self.last_cause = status.unwrap_or(Cause::of(&verdict));
        self.may_be_running |= verdict.may_be_running();

        // A server that is retiring its connection declined the request. Resending it adds no load.
        if verdict.unprocessed
            && (verdict.never_sent || self.plan.is_safe)
            && self.open_attempts == 1
            && let Some(request) = self.restore(replay)
        {
            self.resends += 1;
            *self.grant = self.take_back(attempt);
            return Next::RetryAt(now, request);
        }

        self.record(attempt, end);
        self.circuit_open = heard.circuit_open || self.policy.breaker().blocks_retries();
        self.marked_below |= verdict.marked || heard.inner_calls.already_retried;
        self.hint_ends = self.hint_ends.max(now.plus(verdict.hint));
        if verdict.transient && self.open_attempts > 0 {
            return Next::AwaitOther;
        }
        // The hop below gives up a little before this one does, so its timeout counts as ours.
        if verdict.health == Health::TimedOut && limit.is_nearly_over_at(now) {
            let kind = limit.rejection().kind();
            self.policy.observe(Decision::Rejected { kind });
            if kind == ErrorKind::DeadlineExceeded {
                return Next::Done(self.give_up(StopReason::Deadline));
            }
        }
        match self.retry(replay, &end, now) {
            Ok((at, request)) => Next::RetryAt(at, request),
            Err(stop) => Next::Done(self.give_up(stop)),
        }
    }

    /// Decides whether to retry, and when. The first rule that says no gives the call's `StopReason`.
    fn retry<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        &AttemptEnd { verdict, limit, .. }: &AttemptEnd,
        now: Time,
    ) -> Result<(Time, Req), StopReason> {
        let stop_if = |stop: bool, reason| if stop { Err(reason) } else { Ok(()) };
        let rules = *self.policy.retry_rules();
        let has_deadline = self.limit.ends != Time::NEVER;
        let left = if has_deadline { self.limit.ends.since(now) } else { u64::MAX };

        // The hint may have come with the other attempt of a hedged call.
        let hint = verdict.hint.max(self.hint_ends.since(now));

        stop_if(!verdict.transient, StopReason::Final)?;
        // The inner service passed on the refusal of a call that it made.
        if let Some(rule) = verdict.rejected.map(ErrorKind::rule) {
            stop_if(!rule.was_sent, rule.stop)?;
        }
        stop_if(self.plan.retries_disabled, StopReason::Disabled)?;
        stop_if(rules.resets_only && !verdict.reset, StopReason::Disabled)?;
        stop_if(self.attempts >= rules.attempts, StopReason::OutOfAttempts)?;
        stop_if(self.marked_below || self.inherited.forbids_retries(), StopReason::OtherHop)?;
        stop_if(!self.plan.is_safe && !verdict.never_sent, StopReason::Unsafe)?;
        let can_restore = self.plan.saved.as_ref().is_some_and(|saved| replay.can_restore(saved));
        stop_if(!can_restore, StopReason::NotReplayable)?;
        stop_if(hint > rules.max_hint, StopReason::HintTooLong)?;
        let hint_fits = !has_deadline || left > hint.saturating_add(TIMER_TICK);
        stop_if(!hint_fits, StopReason::Deadline)?;
        // After a timeout, retry only if the time left is at least a quarter of what that attempt took.
        let timed_out = verdict.health == Health::TimedOut || verdict.rejected.is_some();
        stop_if(timed_out && left < now.since(limit.started) / 4, StopReason::Deadline)?;
        stop_if(self.circuit_open, StopReason::CircuitOpen)?;

        // The budget's delay may use half of the remaining time, and the backoff half of what is left
        // after that.
        let half_after = |wait: u64| if has_deadline { (left - wait) / 2 } else { u64::MAX };
        let longest_delay = if rules.resets_only { 0 } else { half_after(hint) };
        let grant = self.ask_budget(now, longest_delay)?;
        // This comes last because it cuts off the failed attempt's request body, and the caller may
        // yet be given that attempt's response.
        let request = self.restore(replay).ok_or(StopReason::NotReplayable)?;

        let earliest = hint.saturating_add(grant.as_deref().map_or(0, Grant::delay));
        let backoff = self.policy.draw_backoff(self.attempts - 1, half_after(earliest));
        let wait = earliest.saturating_add(backoff);
        *self.grant = grant;
        self.policy.observe(Decision::Retrying {
            retry: self.attempts,
            wait: Duration::from_nanos(wait),
            cause: self.last_cause,
        });
        (self.circuit_open, self.marked_below) = (false, false);
        Ok((now.plus(wait), request))
    }

    /// Handles a rejection that kept an attempt from being sent. It ends the call, unless the call has
    /// another attempt in flight.
    #[inline(always)]
    pub fn reject(&mut self, kind: ErrorKind) -> Option<Report> {
        self.grant = Rare::NONE;
        if self.open_attempts > 0 {
            return None;
        }
        self.policy.observe(Decision::Rejected { kind });
        let rule = kind.rule();
        if !rule.was_sent {
            InnerCalls::report(|known| known.refused = Some(rule.stop));
        }
        Some(self.give_up(rule.stop))
    }

    /// Ends a call that its caller has dropped. Each of its `attempts` comes with what the layers
    /// below said as they were dropped.
    #[cold]
    pub fn abandon<'a>(
        &mut self,
        attempts: impl Iterator<Item = (&'a mut Attempt<P>, &'a Feedback)>,
        now: Time,
    ) where
        P: 'a,
    {
        for (attempt, heard) in attempts.filter(|(attempt, _)| attempt.is_open()) {
            if attempt.is_sent {
                let end = AttemptEnd::dropped(attempt.limit, now);
                self.record(attempt, end);
                self.circuit_open = heard.circuit_open || self.policy.breaker().blocks_retries();
                self.marked_below |= heard.inner_calls.already_retried;
                self.last_cause = Cause::Timeout;
            } else {
                self.release(attempt);
            }
        }
        // A deadline layer above ends a call by dropping it.
        if now >= self.limit.ends {
            self.reject(ErrorKind::DeadlineExceeded);
        } else {
            *self.grant = None;
            self.mark_if_guarded(StopReason::Deadline);
            self.end(StopReason::Deadline);
        }
    }

    /// Ends a call that has failed.
    #[inline(always)]
    pub fn give_up(&mut self, stop: StopReason) -> Report {
        if stop != StopReason::Final && self.attempts > 0 {
            let (attempts, cause) = (self.attempts, self.last_cause);
            self.policy.observe(Decision::RetryRefused { attempts, reason: stop, cause });
        }
        self.grant = Rare::NONE;
        self.mark_if_guarded(stop);
        self.end(stop)
    }

    /// Marks the failure "do not retry" if this hop has retried it or is protecting the dependency.
    #[inline(always)]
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

    #[inline(always)]
    fn end(&mut self, stop: StopReason) -> Report {
        self.is_running = false;
        self.plan.saved = None;
        report(self.attempts, stop)
    }

    /// Gives back the permits of an attempt that was not sent or that lost to its hedge, and returns
    /// its grant. Dropping the grant refunds it if the attempt was not sent.
    #[inline(always)]
    pub fn release(&mut self, attempt: &mut Attempt<P>) -> Option<Box<Grant>> {
        self.open_attempts -= 1;
        if let Some(permit) = attempt.limit_permit.take() {
            self.policy.limit().release(permit);
        }
        if let Some(permit) = attempt.breaker_permit.take() {
            self.policy.breaker().release(permit);
        }
        attempt.grant.take()
    }

    /// Undoes [`send`](Self::send) and releases the attempt.
    fn take_back(&mut self, attempt: &mut Attempt<P>) -> Option<Box<Grant>> {
        self.attempts -= 1;
        let mut grant = self.release(attempt)?;
        grant.set_sent(false);
        Some(grant)
    }

    fn record(&mut self, attempt: &mut Attempt<P>, mut end: AttemptEnd) {
        if end.verdict.health != Health::Success && self.is_callers_fault(end.verdict.health) {
            end = AttemptEnd::new(end.limit, Verdict { health: Health::Neutral, ..end.verdict });
        }
        self.tell_controls(attempt, end);
    }

    #[inline(always)]
    fn tell_controls(&mut self, attempt: &mut Attempt<P>, end: AttemptEnd) {
        self.open_attempts -= 1;
        attempt.grant = Rare::NONE;
        if let Some(permit) = attempt.limit_permit.take() {
            self.policy.limit().record(permit, &end);
        }
        if let Some(permit) = attempt.breaker_permit.take() {
            self.policy.breaker().record(permit, &end);
        }
        if let Some(pause) = self.policy.pause() {
            pause.record((), &end);
        }
    }

    fn ask_budget(&self, now: Time, longest_delay: u64) -> Result<Option<Box<Grant>>, StopReason> {
        let Some(budget) = self.policy.budget() else { return Ok(None) };
        budget.grant(now, longest_delay).map(|grant| Some(grant.into())).ok_or(StopReason::Budget)
    }

    fn restore<Req>(&mut self, replay: &impl Replay<Req, Saved = Saved>) -> Option<Req> {
        replay.restore(self.plan.saved.as_mut().filter(|saved| replay.can_restore(saved))?)
    }

    /// Whether an attempt that ended with `health` did so because of the caller's own request body.
    #[inline]
    pub fn is_callers_fault(&self, health: Health) -> bool {
        self.plan.saved.as_ref().is_some_and(|saved| (self.blames_caller)(saved, health))
    }

    /// What the calls made inside `attempt` inherit. They leave retrying to this call if it can retry.
    #[inline(always)]
    pub fn inherited_inside(&self, attempt: &Attempt<P>) -> Inherited {
        let can_retry = self.attempts > 1 || self.plan.can_retry;
        Inherited {
            deadline: attempt.limit.own_end().min(self.limit.ends),
            loop_above_retries: self.inherited.loop_above_retries || can_retry,
            ..self.inherited
        }
    }

    /// Updates a retry layer's call from the context that polls it. That is not the context of
    /// `Service::call` if there is a `Buffer` in between, or if the future has been detached.
    #[inline(always)]
    pub fn inherit(&mut self, inherited: Inherited) {
        self.limit.ends = inherited.deadline;
        self.inherited = inherited;
    }

    /// What a call that has ended still owns.
    #[inline(always)]
    pub fn into_parts(self) -> (P, Option<HopMark>) {
        let Self { policy, hop, plan: _plan, grant: _grant, .. } = self;
        (policy, hop)
    }

    /// The whole call's time.
    #[inline]
    pub fn limit(&self) -> &TimeLimit {
        &self.limit
    }

    /// When to call [`start_hedge`](Self::start_hedge), or `Time::NEVER`.
    #[inline]
    pub fn hedge_at(&self) -> Time {
        self.hedge_at
    }

    /// The report that the call would have if its time ran out now.
    #[inline]
    pub fn progress(&self) -> Report {
        report(self.attempts, StopReason::Deadline)
    }

    /// Whether the call has started and has not ended.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running
    }
}

crate::opaque_debug!(Plan<Saved>);
crate::opaque_debug!(Call<P, Saved>);
