//! Every decision about a call, in the order in which it is made.
//!
//! 1. [`Call::start`] fixes the deadline, decides whether the request may be repeated, and saves it.
//! 2. [`Call::attempt`] makes an attempt, which the call's controls then admit, delay or refuse.
//! 3. [`Call::start_hedge`] decides whether a slow attempt gets a second one beside it.
//! 4. [`Call::finish`] tells the controls how an attempt ended, and decides what comes next.
//!    The rules of a retry are one list, in `retry.rs`.
//! 5. [`Call::give_up`] decides whether the hop above may retry the failure.

mod ending;
mod hedge;
mod retry;

use std::mem;
use std::pin::Pin;

use super::patience::Patience;
use super::policy::{Policy, RateLimitWait};
use crate::attempt::{Attempt, Terms};
use crate::budget::{Budget, Grant};
use crate::context::frame::{Frame, OwnFrame};
use crate::context::inherited::{HopMark, Inherited};
use crate::context::stack::{BudgetLink, Stack};
use crate::control::late::LateOutcome;
use crate::control::{AttemptEnd, Control};
use crate::decision::Decision;
use crate::outcome::{Health, Verdict};
use crate::overrides::RequestOptions;
use crate::replica::{Repeat, Tried};
use crate::report::report;
use crate::shared::striped::Local;
use crate::time::{Time, TimeLimit};
use crate::{Cause, ErrorKind, Outcome, Replay, Report, Route, StopReason};

/// tokio rounds a sleep up to this many nanoseconds.
pub const TIMER_TICK: u64 = 1_000_000;
/// The most times that one call resends a request that no server has processed.
const MAX_RESENDS: u8 = 5;

type Pinned<'a, P, Req, F> = Pin<&'a mut Attempt<<P as Policy>::Control, Req, F>>;

/// The state of one call. `Saved` is its request, kept for a retry.
pub struct Call<P, Saved> {
    /// The settings and the shared state that the call runs under.
    pub policy: P,
    limit: TimeLimit,
    inherited: Inherited,
    /// The hop that the call was started under, which is the one that its failure marks.
    hop: Option<HopMark>,
    route: Route,
    cost: u32,
    patience: Option<Box<Patience>>,
    /// What the layers below are told that the settings allow an attempt, in nanoseconds.
    allowed_below: u64,
    /// When a deadline layer above will drop the call.
    timer_at: Time,
    /// The retry number of another loop of this stack, which retries in place of this one.
    outer_attempt: u32,
    /// The budget of a layer above or below, for a policy that has none.
    stack_budget: Option<Local<Budget>>,
    wants_budget: bool,

    saved: Option<Saved>,
    blames_caller: fn(&Saved, Health) -> bool,
    is_safe: bool,
    is_keyed: bool,
    may_hedge: bool,
    /// A slow attempt may get a second one in a fallback tier, whether or not hedging is on.
    may_fail_over: bool,
    retries_disabled: bool,
    long_stream: bool,

    /// The budget's grant for the retry or the hedge. A call never has both at once.
    grant: Option<Box<Grant>>,
    has_asked_for_retry: bool,
    hedge_at: Time,
    /// When the attempt in flight has used half of the time that it shares with a fallback tier.
    fail_over_at: Time,
    tried: Tried,
    /// The latest time until which a server has asked this call to wait.
    hint_ends: Time,
    attempts: u32,
    /// The highest attempt number that has been reported as sent.
    attempts_observed: u32,
    resends: u8,
    /// The breaker was not closed when the last attempt ended.
    circuit_open: bool,
    /// The last attempt's failure was marked "do not retry" by a hop or a loop below.
    marked_below: bool,
    /// The server may still be working on an attempt that has failed.
    may_be_running: bool,
    last_cause: Option<Cause>,
    is_running: bool,
}

/// What is known about an attempt that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    /// What the classifier says that its result means.
    pub verdict: Verdict,
    /// Its result is an `Err`.
    pub is_error: bool,
    /// The status of its response, if it failed and the protocol has statuses.
    pub status: Option<Cause>,
    /// The call has another attempt in flight.
    pub is_hedged: bool,
}

/// What is known about a call whose response's body has broken off.
#[derive(Clone, Copy, Debug)]
pub struct Resumption {
    /// How it broke off.
    pub outcome: Outcome,
    /// The attempts that count against the call, which is at least one.
    pub attempts: u32,
    /// The last attempt made so much progress that the next needs no budget.
    pub is_earned: bool,
}

/// What to do after an attempt has ended.
#[derive(Debug)]
pub enum Next<Req> {
    /// Give the attempt's result to the caller. If its outcome depends on its response's body, have the
    /// body report that.
    Done(Report, Option<LateOutcome>),
    /// Drop the result, and start an attempt with this request at this time.
    RetryAt(Time, Req),
    /// Drop the result, and wait for the call's other attempt.
    AwaitOther,
}

impl<P: Policy, Saved> Call<P, Saved> {
    /// A call that has yet to [start](Self::start). `blames_caller` says whether an attempt failed because of
    /// the caller's own request body.
    #[inline]
    pub fn new(policy: P, blames_caller: fn(&Saved, Health) -> bool) -> Self {
        Self {
            policy,
            limit: TimeLimit::call(Time(0), 0),
            inherited: Inherited::NOTHING,
            hop: None,
            route: Route::DEFAULT,
            cost: 0,
            patience: None,
            allowed_below: 0,
            timer_at: Time::NEVER,
            outer_attempt: 0,
            stack_budget: None,
            wants_budget: false,
            saved: None,
            blames_caller,
            is_safe: false,
            is_keyed: false,
            may_hedge: false,
            may_fail_over: false,
            retries_disabled: false,
            long_stream: false,
            grant: None,
            has_asked_for_retry: false,
            hedge_at: Time::NEVER,
            fail_over_at: Time::NEVER,
            tried: Tried::NONE,
            hint_ends: Time(0),
            attempts: 0,
            attempts_observed: 0,
            resends: 0,
            circuit_open: false,
            marked_below: false,
            may_be_running: false,
            last_cause: None,
            is_running: false,
        }
    }

    /// Starts the call in the context `above`. Its deadline is the earliest of the settings', the
    /// request's own and the inherited one.
    #[inline]
    pub fn start<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        request: &mut Req,
        options: &RequestOptions,
        Frame { inherited, hop, stack: above, .. }: &mut Frame,
        now: Time,
    ) {
        let policy = &self.policy;
        (self.inherited, self.hop, self.timer_at) = (*inherited, hop.take(), above.timer_at);
        if let Some(rules) = policy.time_rules() {
            let allowed = rules.deadline.max(options.extended_deadline);
            let callers = inherited.deadline.minus(options.reserved);
            self.limit =
                TimeLimit::call(now, allowed).within(callers.min(now.plus(options.deadline)));
            self.allowed_below = allowed.min(rules.attempt_timeout);
        } else {
            // In a hand-made stack, the time limits and the budget are other layers.
            (self.stack_budget, self.wants_budget) =
                match mem::replace(&mut above.budget, BudgetLink::None) {
                    BudgetLink::Lent(budget) => (Some(budget), false),
                    BudgetLink::AlreadyUsed(budget) => (Some(budget), true),
                    BudgetLink::None | BudgetLink::Wanted => (None, true),
                };
            self.limit = TimeLimit::call(now, u64::MAX).within(inherited.deadline);
            self.allowed_below = above.allowed;
            self.outer_attempt = if above.under_loop { above.attempt } else { 0 };
        }
        (self.cost, self.is_keyed, self.long_stream) =
            (options.cost, options.keyed, options.long_stream);
        self.retries_disabled = options.no_retry || policy.retry_rules().attempts == 1;
        self.may_fail_over = !options.no_hedge;
        self.may_hedge = policy.hedger().is_some()
            && !options.keyed
            && !options.no_hedge
            && (options.safe || replay.is_safe_to_hedge(request));
        if options.patient && policy.other_calls().is_some() {
            self.patience = Some(Box::default());
        }
        self.route = options.route.unwrap_or_else(|| replay.route(request));
        self.is_safe = options.safe || replay.is_safe(request);
        if !self.retries_disabled || replay.always_saves() {
            self.saved = replay.save(request);
        }
        self.is_running = true;
    }

    /// Makes the call's next attempt.
    pub fn attempt<Req, F>(&self, request: Req) -> Attempt<P::Control, Req, F> {
        let (frame, terms) = self.next_attempt();
        Attempt::new(request, frame, terms)
    }

    /// What the next attempt runs under. The calls made inside it leave retrying to this call, if it can.
    #[inline]
    pub fn next_attempt(&self) -> (OwnFrame, Terms) {
        let (times, rules) = (self.policy.time_rules(), self.policy.retry_rules());
        let can_retry =
            self.is_safe && !self.retries_disabled && !rules.resets_only && self.saved.is_some();
        let loop_above_retries =
            self.inherited.loop_above_retries || can_retry || self.attempts > 0;
        let inherited = Inherited { loop_above_retries, ..self.inherited };
        let stack = || Stack {
            allowed: self.allowed_below,
            call_ends: self.limit.ends,
            timer_at: self.timer_at,
            under_loop: true,
            attempt: self.attempts.max(self.outer_attempt),
            last_cause: self.last_cause,
            route: self.route,
            cost: self.cost,
            tried: self.tried,
            repeat: match (self.is_keyed, self.may_be_running) {
                (true, true) => Repeat::ByKeyAlreadySent,
                (true, false) => Repeat::ByKey,
                (false, _) if can_retry => Repeat::Anywhere,
                (false, _) => Repeat::Never,
            },
            leaves_tier: self.last_cause == Some(Cause::Timeout)
                || self.attempts > 0 && self.attempts == rules.attempts - 1,
            is_complete: times.is_some(),
            budget: if self.wants_budget { BudgetLink::Wanted } else { BudgetLink::None },
            ..Stack::NONE
        };
        // A hedge is of use only at once. It is the one later attempt that follows no failure.
        let may_wait = self.attempts == 0 || self.last_cause.is_some();
        let is_patient = may_wait && self.patience.is_some();
        let terms = Terms {
            timeout: times.map_or(u64::MAX, |times| times.attempt_timeout),
            allowed: self.limit.allowed,
            may_wait,
            patient_since: is_patient.then_some(self.limit.started),
            must_be_sent: times.is_none() && self.attempts == 0 && self.resends == 0,
        };
        (OwnFrame::new(inherited, self.hop.clone(), stack), terms)
    }

    /// Counts `attempt` as sent, unless it has been counted.
    #[inline]
    pub fn count<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>) {
        self.note_replica(attempt.as_mut());
        if attempt.as_mut().set_counted(true) {
            return;
        }
        self.attempts = self.attempts.saturating_add(1);
        if let Some(grant) = &mut self.grant {
            grant.set_sent(true);
        }
        if self.attempts_observed < self.attempts {
            self.attempts_observed = self.attempts;
            self.policy.observe(Decision::AttemptSent { number: self.attempts });
            if let Some(hedger) =
                self.policy.hedger().filter(|_| self.may_hedge && self.attempts == 1)
            {
                hedger.count_call();
                let sent_at = attempt.limit().started;
                self.hedge_at = hedger.delay().map_or(Time::NEVER, |delay| sent_at.plus(delay));
            }
        }
    }

    /// Tells the controls how `attempt` ended, and decides what comes next. `clock` is not read for a
    /// success, unless hedging is on.
    #[inline]
    pub fn finish<Req, F>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        mut attempt: Pinned<'_, P, Req, F>,
        Ending { verdict, is_error, status, is_hedged }: Ending,
        clock: impl Fn() -> Time,
    ) -> Next<Req> {
        let mut end = attempt.end(verdict);
        if verdict.failed() || verdict.conflict || verdict.rate_limit || verdict.unprocessed {
            self.refine(replay, &mut end.verdict, &clock);
        }
        if let Err(kind) = attempt.judge(&mut end, is_error, &clock) {
            let report = self.reject(attempt, kind, is_hedged);
            return report.map_or(Next::AwaitOther, |report| Next::Done(report, None));
        }
        self.count(attempt.as_mut());
        if end.verdict.failed() {
            return self.fail(replay, attempt, &end, status, is_hedged, clock());
        }
        self.take_offered_budget(attempt.as_mut());
        self.stack_budget.iter().for_each(|budget| budget.0.call_ended(true));
        self.policy.call_succeeded();
        let late = self.record(attempt, &mut end);
        // After a retry, the time since the call's start would include its backoff.
        if self.may_hedge
            && end.is_success()
            && (self.attempts == 1 || is_hedged)
            && let Some(hedger) = self.policy.hedger()
        {
            let first_sent = if self.attempts == 1 { end.sent_at() } else { self.limit.started };
            hedger.record_latency(clock().since(first_sent));
        }
        Next::Done(self.end(StopReason::Final), late)
    }

    /// Adds what the call knows to a verdict that is not a plain success.
    #[cold]
    fn refine<Req>(
        &self,
        replay: &impl Replay<Req, Saved = Saved>,
        verdict: &mut Verdict,
        clock: impl Fn() -> Time,
    ) {
        let rules = self.policy.retry_rules();
        if self.is_keyed && verdict.conflict {
            let longest = (self.limit.ends.since(clock()) / 2).min(rules.max_hint);
            *verdict = verdict.for_keyed_request(self.may_be_running, longest);
        }
        if let Some(saved) = self.saved.as_ref().filter(|_| verdict.failed()) {
            *verdict = replay.refine(saved, (*verdict).into()).into();
        }
        if verdict.is_bare_rate_limit()
            && let RateLimitWait::Known(wait) = rules.rate_limit_wait
        {
            verdict.hint = wait;
        }
        verdict.unprocessed &= self.resends < MAX_RESENDS;
    }

    /// Decides what follows an attempt that was sent and has failed.
    #[cold]
    fn fail<Req, F>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        mut attempt: Pinned<'_, P, Req, F>,
        &end: &AttemptEnd,
        status: Option<Cause>,
        is_hedged: bool,
        now: Time,
    ) -> Next<Req> {
        let AttemptEnd { limit, verdict, .. } = end;
        self.hedge_at = Time::NEVER;
        if !is_hedged {
            self.fail_over_at = Time::NEVER;
        }
        self.last_cause = Some(status.unwrap_or(Cause::of(&verdict)));
        self.may_be_running |= verdict.may_be_running();
        self.take_offered_budget(attempt.as_mut());

        // A server that is retiring its connection declined the request. Resending it adds no load.
        // Nor does taking a request that never left to another replica.
        let moves_on =
            verdict.never_sent && attempt.heard().went.has_untried && self.resends < MAX_RESENDS;
        if (verdict.unprocessed || moves_on)
            && (verdict.never_sent || self.is_safe)
            && !is_hedged
            && let Some(request) = self.restore(replay)
        {
            self.resends += 1;
            attempt.as_mut().tell_replica(&end);
            self.take_back(attempt);
            return Next::RetryAt(now, request);
        }

        self.record(attempt.as_mut(), &mut { end });
        self.note_failure(&attempt, verdict.marked);
        if let Some((patience, others)) = self.patience.as_mut().zip(self.policy.other_calls()) {
            patience.note_failure(others, &end, now);
        }
        self.hint_ends = self.hint_ends.max(now.plus(verdict.hint));
        if is_hedged {
            return Next::AwaitOther;
        }
        // The hop below gives up a little before this one does, so its timeout counts as ours.
        if verdict.health == Health::TimedOut && limit.is_nearly_over_at(now) {
            let kind = limit.rejection().kind();
            self.policy.observe(Decision::Rejected { kind });
            if kind == ErrorKind::DeadlineExceeded {
                return Next::Done(self.give_up(StopReason::Deadline), None);
            }
        }
        // A hedge that has not been sent is called off.
        self.grant = None;
        match self.retry(replay, &end, false, now) {
            Ok((at, request)) => Next::RetryAt(at, request),
            Err(stop) => Next::Done(self.give_up(stop), None),
        }
    }

    #[inline]
    fn end(&mut self, stop: StopReason) -> Report {
        self.is_running = false;
        (self.saved, self.grant) = (None, None);
        report(self.attempts, stop)
    }

    /// Releases an attempt that turns out not to have been sent, and no longer counts it.
    pub fn take_back<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>) {
        attempt.as_mut().release(self.policy.control());
        if attempt.set_counted(false) {
            self.attempts -= 1;
            if let Some(grant) = &mut self.grant {
                grant.set_sent(false);
            }
        }
    }

    #[inline]
    fn record<Req, F>(
        &self,
        attempt: Pinned<'_, P, Req, F>,
        end: &mut AttemptEnd,
    ) -> Option<LateOutcome> {
        if !end.is_success() && self.is_callers_fault(end.health()) {
            end.verdict.health = Health::Neutral;
        }
        attempt.record(self.policy.control(), end)
    }

    fn note_failure<Req, F>(&mut self, attempt: &Attempt<P::Control, Req, F>, is_marked: bool) {
        let heard = attempt.heard();
        self.circuit_open =
            heard.own_call.blocks_retries || self.policy.control().blocks_retries(self.route);
        self.marked_below |= is_marked || heard.inner_calls.already_retried;
    }

    fn take_offered_budget<Req, F>(&mut self, attempt: Pinned<'_, P, Req, F>) {
        self.stack_budget = attempt.frame_mut().heard.budget.take().or(self.stack_budget.take());
    }

    fn budget(&self) -> Option<Budget> {
        self.policy.budget(self.attempts > 1).or_else(|| self.stack_budget.as_deref().cloned())
    }

    fn ask_budget(
        &self,
        grant: impl FnOnce(Budget) -> Option<Grant>,
    ) -> Result<Option<Box<Grant>>, StopReason> {
        let Some(budget) = self.budget() else { return Ok(None) };
        grant(budget).map(|grant| Some(grant.into())).ok_or(StopReason::Budget)
    }

    fn restore<Req>(&mut self, replay: &impl Replay<Req, Saved = Saved>) -> Option<Req> {
        replay.restore(self.saved.as_mut().filter(|saved| replay.can_restore(saved))?)
    }

    /// Whether an attempt that ended with `health` did so because of the caller's own request body.
    #[inline]
    pub fn is_callers_fault(&self, health: Health) -> bool {
        self.saved.as_ref().is_some_and(|saved| (self.blames_caller)(saved, health))
    }

    /// The whole call's time.
    #[inline]
    pub fn limit(&self) -> &TimeLimit {
        &self.limit
    }

    /// The deadline of the response's body. A long stream has none.
    #[inline]
    pub fn body_deadline(&self) -> Option<Time> {
        (!self.long_stream).then_some(self.limit.ends)
    }

    /// The report that the call would have if its time ran out now.
    #[inline]
    pub fn progress(&self) -> Report {
        report(self.attempts, StopReason::Deadline)
    }

    /// Whether the call has not ended.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running
    }
}

crate::opaque_debug!(Call<P, Saved>);
