//! Whether a slow attempt gets a second one beside it.

use std::time::Duration;

use super::{Call, Pinned};
use crate::Replay;
use crate::attempt::Attempt;
use crate::budget::After;
use crate::control::Control;
use crate::decision::Decision;
use crate::engine::policy::Policy;
use crate::time::Time;

impl<P: Policy, Saved> Call<P, Saved> {
    /// Notes which replica `attempt` has gone to, if a set below has just said so.
    #[inline(never)]
    pub(super) fn note_replica<Req, F>(&mut self, mut attempt: Pinned<'_, P, Req, F>) {
        let Some(replica) = attempt.as_mut().frame_mut().heard.went.replica.take() else { return };
        self.tried.add(replica);
        let may_fail_over = attempt.heard().went.has_fallback && self.may_fail_over && self.is_safe;
        self.fail_over_at = if may_fail_over && self.limit.ends != Time::NEVER {
            let sent_at = attempt.limit().started;
            self.fail_over_at.min(sent_at.plus(self.limit.ends.since(sent_at) / 2))
        } else {
            Time::NEVER
        };
    }

    /// Sets when to hedge a first attempt that was sent at `sent_at`.
    #[inline(never)]
    pub(super) fn plan_hedge(&mut self, sent_at: Time) {
        let Some(hedger) = self.policy.hedger() else { return };
        hedger.count_call();
        self.hedge_at = hedger.delay().map_or(Time::NEVER, |delay| sent_at.plus(delay));
    }

    /// When to call [`start_hedge`](Self::start_hedge), or `Time::NEVER`.
    #[inline]
    pub fn hedge_at(&self) -> Time {
        self.hedge_at.min(self.fail_over_at)
    }

    /// Decides whether to hedge the `first` attempt, now that [`hedge_at`](Self::hedge_at) has passed.
    /// A call is hedged at most once within a tier. A hedge in a fallback tier takes that one's place.
    #[cold]
    pub fn start_hedge<Req, F>(
        &mut self,
        replay: &impl Replay<Req, Saved = Saved>,
        mut first: Pinned<'_, P, Req, F>,
        now: Time,
    ) -> Option<Attempt<P::Control, Req, F>> {
        let fails_over = self.fail_over_at <= self.hedge_at;
        self.hedge_at = Time::NEVER;
        if fails_over {
            (self.fail_over_at, self.may_fail_over) = (Time::NEVER, false);
        }
        self.take_offered_budget(first.as_mut());
        let policy = &self.policy;
        let is_ours_to_retry = !self.retries_disabled
            && !policy.retry_rules().resets_only
            && self.attempts < policy.retry_rules().attempts
            && !self.inherited.forbids_retries();
        let is_restricted =
            first.heard().own_call.blocks_hedges || policy.control().blocks_hedges(self.route);
        if !is_ours_to_retry || is_restricted || !first.is_in_flight() {
            return None;
        }
        let request = replay.duplicate(self.saved.as_mut()?)?;
        let grant = self.ask_budget(|budget| budget.grant(After::Other, now, 0)).ok()?;
        if !fails_over && !policy.hedger()?.take_hedge() {
            return None;
        }
        let after = Duration::from_nanos(now.since(self.limit.started));
        policy.observe(Decision::Hedging { after });
        *self.grant = grant;
        self.may_be_running = true;
        let mut hedge = self.attempt(request);
        hedge.set_leaves_tier(fails_over);
        Some(hedge)
    }
}
