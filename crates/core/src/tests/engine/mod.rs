//! The engine alone, with controls that write down what they are told.

mod admission;
mod endings;
mod hedging;

use std::sync::{Arc, Mutex, MutexGuard};

use crate::control::{AttemptEnd, AttemptStart, Control};
use crate::internal::*;
use crate::{Outcome, Overrides, Rejection, Replay, StopReason};

const MS: u64 = 1_000_000;

fn at(millis: u64) -> Time {
    Time(millis * MS)
}

#[derive(Debug, Default)]
struct Fake {
    refusal: Option<Rejection>,
    has_changed: bool,
    blocks_retries: bool,
    admitted: u32,
    waiting_since: Option<Time>,
    recorded: Vec<Health>,
}

#[derive(Debug, Default)]
struct FakeControl(Mutex<Fake>);

impl FakeControl {
    fn get(&self) -> MutexGuard<'_, Fake> {
        self.0.lock().unwrap()
    }
}

impl Control for FakeControl {
    type Permit = ();

    fn admit(&self, _attempt: &AttemptStart) -> Result<(), Rejection> {
        self.get().admitted += 1;
        self.get().refusal.map_or(Ok(()), Err)
    }

    fn record(&self, (): (), end: &AttemptEnd) {
        self.get().recorded.push(end.verdict.health);
    }

    fn still_admits(&self, (): &()) -> bool {
        !self.get().has_changed
    }

    fn note_waiting(&self, (): &mut (), now: Time) {
        self.get().waiting_since = Some(now);
    }

    fn blocks_retries(&self) -> bool {
        self.get().blocks_retries
    }
}

/// Hedges after 50 ms.
#[derive(Debug, Default)]
struct FakeHedger {
    refuses: bool,
    calls: Mutex<u32>,
    latencies: Mutex<Vec<u64>>,
}

impl Hedger for FakeHedger {
    fn delay(&self) -> Option<u64> {
        Some(50 * MS)
    }

    fn count_call(&self) {
        *self.calls.lock().unwrap() += 1;
    }

    fn take_hedge(&self) -> bool {
        !self.refuses
    }

    fn record_latency(&self, latency: u64) {
        self.latencies.lock().unwrap().push(latency / MS);
    }
}

/// Grants every retry, 7 ms from now.
#[derive(Debug)]
struct Generous;

impl Allowance for Generous {
    fn count_call(&self, _now: Time) {}

    fn grant(&self, _now: Time, _longest_delay: u64) -> Option<Receipt> {
        Some(Receipt { slot: 0, cost: 0, delay: 7 * MS })
    }

    fn refund(&self, _receipt: Receipt) {}
}

/// Three attempts within a second, with no backoff.
struct Setup {
    rules: RetryRules,
    time: TimeRules,
    overrides: Overrides,
    inherited: Inherited,
    blames_caller: fn(&(), Health) -> bool,
    pause: FakeControl,
    breaker: FakeControl,
    limit: FakeControl,
    hedger: Option<FakeHedger>,
    decisions: Mutex<Vec<Decision>>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            rules: RetryRules { attempts: 3, resets_only: false, max_hint: u64::MAX },
            time: TimeRules { deadline: 1000 * MS, attempt_timeout: u64::MAX, is_enforced: true },
            overrides: Overrides::new().safe(),
            inherited: Inherited::NOTHING,
            blames_caller: |(), _| false,
            pause: FakeControl::default(),
            breaker: FakeControl::default(),
            limit: FakeControl::default(),
            hedger: None,
            decisions: Mutex::default(),
        }
    }
}

impl Policy for Setup {
    type Pause = FakeControl;
    type Breaker = FakeControl;
    type Limit = FakeControl;

    fn pause(&self) -> Option<&FakeControl> {
        Some(&self.pause)
    }

    fn breaker(&self) -> &FakeControl {
        &self.breaker
    }

    fn limit(&self) -> &FakeControl {
        &self.limit
    }

    fn budget(&self) -> Option<Budget> {
        Some(Budget(Arc::new(Generous)))
    }

    fn hedger(&self) -> Option<&dyn Hedger> {
        Some(self.hedger.as_ref()?)
    }

    fn retry_rules(&self) -> &RetryRules {
        &self.rules
    }

    fn time_rules(&self) -> TimeRules {
        self.time
    }

    fn draw_backoff(&self, _retry: u32, _longest: u64) -> u64 {
        0
    }

    fn observe(&self, decision: Decision) {
        self.decisions.lock().unwrap().push(decision);
    }
}

/// A request that is safe to repeat only if its overrides say so.
struct Plain;

impl Replay<()> for Plain {
    type Saved = ();

    fn is_safe(&self, (): &()) -> bool {
        false
    }

    fn save(&self, (): &mut ()) -> Option<()> {
        Some(())
    }

    fn restore(&self, (): &mut ()) -> Option<()> {
        Some(())
    }
}

type TestCall = Call<Setup, ()>;

const SILENCE: Feedback = Feedback::about(CallId::NONE);

#[derive(Debug, PartialEq)]
enum Then {
    Done(u32, StopReason),
    RetryAt(Time),
    AwaitOther,
}

impl Setup {
    fn unsafe_request() -> Self {
        Self { overrides: Overrides::new(), ..Self::default() }
    }

    fn plan(&self) -> Plan<()> {
        Plan::new(&self.rules, self.hedger.is_some(), &Plain, &mut (), &self.overrides.into())
    }

    /// Starts a call at time zero.
    fn start(self) -> TestCall {
        let (plan, options) = (self.plan(), self.overrides.into());
        let (blames_caller, inherited) = (self.blames_caller, self.inherited);
        Call::start(self, plan, blames_caller, &options, inherited, None, at(0))
    }
}

fn admit(call: &mut TestCall, now: u64) -> Attempt<Setup> {
    let mut attempt = Attempt::new();
    call.start_attempt(&mut attempt, at(now)).unwrap();
    attempt
}

fn send(call: &mut TestCall, now: u64) -> Attempt<Setup> {
    let mut attempt = admit(call, now);
    call.send(&mut attempt);
    attempt
}

fn finish(
    call: &mut TestCall,
    mut attempt: Attempt<Setup>,
    verdict: impl Into<Verdict>,
    heard: Feedback,
    now: u64,
) -> Then {
    let ending = Ending { verdict: verdict.into(), status: None, heard: &heard };
    match call.finish(&Plain, &mut attempt, ending, at(now)) {
        Next::Done(report) => Then::Done(report.attempts(), report.stop()),
        Next::RetryAt(time, ()) => Then::RetryAt(time),
        Next::AwaitOther => Then::AwaitOther,
    }
}

/// Sends an attempt that ends at once.
fn attempt(call: &mut TestCall, verdict: impl Into<Verdict>, now: u64) -> Then {
    let sent = send(call, now);
    finish(call, sent, verdict, SILENCE, now)
}

/// The name of each decision so far.
fn decisions(call: &TestCall) -> Vec<String> {
    let name = |it| format!("{it:?}").split(' ').next().unwrap().to_owned();
    call.policy.decisions.lock().unwrap().iter().map(name).collect()
}

/// What `work` tells an enclosing call.
fn told_above(work: impl FnOnce()) -> InnerCalls {
    let mut heard = SILENCE;
    heard.listen(work);
    heard.inner_calls
}

fn unprocessed(never_sent: bool) -> Verdict {
    Verdict { unprocessed: true, never_sent, ..Outcome::transient().into() }
}
