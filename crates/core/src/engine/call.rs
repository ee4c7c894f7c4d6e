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
use crate::attempt::Attempt;
use crate::budget::{Budget, Grant};
use crate::context::frame::{Above, Frame, OwnFrame};
use crate::context::inherited::{HopMark, Inherited};
use crate::context::stack::{BudgetLink, Phase, Stack};
use crate::context::terms::Terms;
use crate::control::late::LateOutcome;
use crate::control::{AfterBody, AttemptEnd, Control};
use crate::decision::Decision;
use crate::outcome::{Health, Verdict};
use crate::overrides::RequestOptions;
use crate::rare::{Rare, fill};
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
    patience: Rare<Box<Patience>>,
    /// What the layers below are told that the settings allow an attempt, in nanoseconds.
    allowed_below: u64,
    /// When a deadline layer above will drop the call.
    timer_at: Time,
    /// The retry number of another loop of this stack, which retries in place of this one.
    outer_attempt: u32,
    /// The budget of a layer above or below, for a policy that has none.
    stack_budget: Rare<Local<Budget>>,
    wants_budget: bool,

    saved: Option<Saved>,
    /// Says whether an attempt failed because of the caller's own request body.
    pub blames_caller: fn(&Saved, Health) -> bool,
    is_safe: bool,
    is_keyed: bool,
    may_hedge: bool,
    /// A slow attempt may get a second one in a fallback tier, whether or not hedging is on.
    may_fail_over: bool,
    retries_disabled: bool,
    long_stream: bool,

    /// The budget's grant for the retry or the hedge. A call never has both at once.
    grant: Rare<Box<Grant>>,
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
    /// Give the attempt's result to the caller.
    Done(Report),
    /// Drop the result, and start an attempt with this request at this time.
    RetryAt(Time, Req),
    /// Drop the result, and wait for the call's other attempt.
    AwaitOther,
}

impl<P: Policy, Saved> Call<P, Saved> {
    /// A call that has yet to [start](Self::start).
    #[inline]
    pub fn new(policy: P) -> Self {
        Self {
            policy,
            limit: TimeLimit::UNSET,
            inherited: Inherited::NOTHING,
            hop: None,
            route: Route::DEFAULT,
            cost: 0,
            patience: Rare::none(),
            allowed_below: 0,
            timer_at: Time::NEVER,
            outer_attempt: 0,
            stack_budget: Rare::none(),
            wants_budget: false,
            saved: None,
            blames_caller: |_, _| false,
            is_safe: false,
            is_keyed: false,
            may_hedge: false,
            may_fail_over: false,
            retries_disabled: false,
            long_stream: false,
            grant: Rare::none(),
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

    /// Takes the time limits and the budget from the layers above, for the loop of a hand-made stack.
    #[inline]
    pub fn join(&mut self, above: &mut Stack) {
        (*self.stack_budget, self.wants_budget) =
            match mem::replace(&mut above.budget, BudgetLink::None) {
                BudgetLink::Lent(budget) => (Some(budget), false),
                BudgetLink::AlreadyUsed(budget) => (Some(budget), true),
                BudgetLink::None | BudgetLink::Wanted => (None, true),
            };
        self.allowed_below = above.allowed;
        self.outer_attempt = if above.under_loop { above.attempt } else { 0 };
    }

    /// Starts the call. Its deadline is the earliest of the settings', the request's own and the
    /// inherited one.
    #[inline(always)]
    pub fn start<Req>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        request: &mut Req,
        options: &RequestOptions,
        above: Above,
        now: Time,
    ) {
        Above { inherited: self.inherited, hop: self.hop, timer_at: self.timer_at } = above;
        let (policy, inherited) = (&self.policy, self.inherited.deadline);
        if let Some(rules) = policy.time_rules() {
            let allowed = rules.deadline.max(options.extended_deadline);
            let callers = inherited.minus(options.reserved).min(now.plus(options.deadline));
            self.limit = TimeLimit::call(now, allowed).within(callers);
            self.allowed_below = allowed.min(rules.attempt_timeout);
        } else {
            self.limit = TimeLimit::call(now, u64::MAX).within(inherited);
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
            *self.patience = Some(Box::default());
        }
        match &options.route {
            Some(named) => self.route = *named,
            None => self.route = replay.route(request),
        }
        self.is_safe = options.safe || replay.is_safe(request);
        if !self.retries_disabled || replay.always_saves() {
            // There is nothing to drop, and saying so lets a large copy be made in place.
            mem::forget(mem::replace(&mut self.saved, replay.save(request)));
        }
        self.is_running = true;
    }

    /// Makes the call's next attempt.
    pub fn attempt<Req, F>(&self, request: Req) -> Attempt<P::Control, Req, F> {
        let mut frame = OwnFrame::default();
        self.open_attempt(frame.blank());
        Attempt::new(request, frame)
    }

    /// Fills in the blank `frame` of the next attempt. The calls made inside it leave retrying to this call,
    /// if it can.
    #[inline(always)]
    pub fn open_attempt(&self, frame: &mut Frame) {
        let (times, rules) = (self.policy.time_rules(), self.policy.retry_rules());
        let can_retry =
            self.is_safe && !self.retries_disabled && !rules.resets_only && self.saved.is_some();
        let loop_above_retries =
            self.inherited.loop_above_retries || can_retry || self.attempts > 0;
        frame.inherited = Inherited { loop_above_retries, ..self.inherited };
        frame.hop.clone_from(&self.hop);
        frame.set_stack(Stack {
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
            phase: Phase::Outside,
            observer: None,
        });
        // A hedge is of use only at once. It is the one later attempt that follows no failure.
        let may_wait = self.attempts == 0 || self.last_cause.is_some();
        let is_patient = may_wait && self.patience.is_some();
        frame.terms = Terms {
            timeout: times.map_or(u64::MAX, |times| times.attempt_timeout),
            allowed: self.limit.allowed,
            may_wait,
            patient_since: is_patient.then_some(self.limit.started),
            awaits_budget: self.patience.as_ref().is_some_and(|it| it.awaits_budget),
            must_be_sent: times.is_none() && self.attempts == 0 && self.resends == 0,
        };
    }

    /// Counts `attempt` as sent, unless it has been counted.
    #[inline]
    pub fn count<Req, F>(&mut self, attempt: Pinned<'_, P, Req, F>) {
        if !attempt.is_known_to_call() {
            self.note_sent(attempt);
        }
    }

    fn note_sent<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>) {
        if attempt.heard().went.replica.is_some() {
            self.note_replica(attempt.as_mut());
        }
        if attempt.as_mut().set_counted(true) {
            return;
        }
        self.attempts = self.attempts.saturating_add(1);
        if let Some(grant) = &mut *self.grant {
            grant.set_sent(true);
        }
        if self.attempts_observed < self.attempts {
            self.attempts_observed = self.attempts;
            self.policy.observe(Decision::AttemptSent { number: self.attempts });
            if self.may_hedge && self.attempts == 1 {
                self.plan_hedge(attempt.limit().started);
            }
        }
    }

    /// Tells the controls how `attempt` ended, and decides what comes next. If its outcome depends on its
    /// response's body, this fills `late` for the body to report to. `clock` is not read for a success,
    /// unless hedging is on.
    #[inline]
    pub fn finish<Req, F>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        mut attempt: Pinned<'_, P, Req, F>,
        Ending { verdict, is_error, status, is_hedged }: Ending,
        late: &mut Option<LateOutcome>,
        clock: impl Fn() -> Time,
    ) -> Next<Req> {
        let mut end = attempt.end(verdict);
        if verdict.failed() || verdict.conflict || verdict.rate_limit || verdict.unprocessed {
            self.refine(replay, &mut end.verdict, &clock);
        }
        if let Err(kind) = attempt.judge(&mut end, is_error, &clock) {
            let report = self.reject(attempt, kind, is_hedged);
            return report.map_or(Next::AwaitOther, Next::Done);
        }
        self.count(attempt.as_mut());
        if end.verdict.failed() {
            return self.fail(replay, attempt, &end, status, is_hedged, clock());
        }
        self.take_offered_budget(attempt.as_mut());
        if let Some(budget) = &*self.stack_budget {
            budget.0.call_ended(true);
        }
        self.policy.call_succeeded();
        if let Some(after_body) = self.record(attempt, &mut end) {
            fill(late, LateOutcome::new(after_body, &end));
        }
        // After a retry, the time since the call's start would include its backoff.
        if self.may_hedge
            && end.is_success()
            && (self.attempts == 1 || is_hedged)
            && let Some(hedger) = self.policy.hedger()
        {
            let first_sent = if self.attempts == 1 { end.sent_at() } else { self.limit.started };
            hedger.record_latency(clock().since(first_sent));
        }
        Next::Done(self.end(StopReason::Final))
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
        self.patience.iter_mut().for_each(|patience| patience.awaits_budget = false);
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
                return Next::Done(self.give_up(StopReason::Deadline));
            }
        }
        // A hedge that has not been sent is called off.
        self.grant.clear();
        match self.retry(replay, &end, false, now) {
            Ok((at, request)) => Next::RetryAt(at, request),
            Err(stop) => Next::Done(self.give_up(stop)),
        }
    }

    #[inline]
    fn end(&mut self, stop: StopReason) -> Report {
        self.is_running = false;
        self.saved = None;
        self.grant.clear();
        report(self.attempts, stop)
    }

    /// Releases an attempt that turns out not to have been sent, and no longer counts it.
    pub fn take_back<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>) {
        attempt.as_mut().release(self.policy.control());
        if attempt.set_counted(false) {
            self.attempts -= 1;
            if let Some(grant) = &mut *self.grant {
                grant.set_sent(false);
            }
        }
    }

    #[inline]
    fn record<Req, F>(
        &self,
        attempt: Pinned<'_, P, Req, F>,
        end: &mut AttemptEnd,
    ) -> Option<AfterBody> {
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

    #[inline]
    fn take_offered_budget<Req, F>(&mut self, attempt: Pinned<'_, P, Req, F>) {
        if attempt.heard().budget.is_some() {
            *self.stack_budget = attempt.frame_mut().heard.budget.take();
        }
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
