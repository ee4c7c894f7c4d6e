//! The engine alone, with controls that write down what they are told.

mod admission;
mod endings;
mod hedging;

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use crate::control::{AttemptEnd, AttemptStart, Control, Turn};
use crate::internal::*;
use crate::{Outcome, Overrides, Rejection, Replay, Route, StopReason};

const MS: u64 = 1_000_000;

fn at(millis: u64) -> Time {
    Time(millis * MS)
}

#[derive(Debug, Default)]
struct Fake {
    turn: Option<Turn>,
    blocks_retries: bool,
    admitted: u32,
    released: u32,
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
        Ok(())
    }

    fn record(&self, (): (), end: &AttemptEnd) {
        self.get().recorded.push(end.verdict.health);
    }

    fn turn(&self, (): &mut (), _attempt: &AttemptStart, _waker: &Waker) -> Turn {
        self.get().turn.unwrap_or(Turn::Now)
    }

    fn release(&self, (): ()) {
        self.get().released += 1;
    }

    fn blocks_retries(&self, _route: Route) -> bool {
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

    fn grant(&self, _after: After, _now: Time, _longest_delay: u64) -> Option<Receipt> {
        Some(Receipt { slot: 0, cost: 0, delay: 7 * MS })
    }

    fn refund(&self, _receipt: Receipt) {}
}

/// Three attempts within a second, with no backoff.
struct Setup {
    rules: RetryRules,
    time: Option<TimeRules>,
    overrides: Overrides,
    inherited: Inherited,
    blames_caller: fn(&(), Health) -> bool,
    controls: (FakeControl, FakeControl),
    hedger: Option<FakeHedger>,
    decisions: Mutex<Vec<Decision>>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            rules: RetryRules {
                attempts: 3,
                resets_only: false,
                max_hint: u64::MAX,
                rate_limit_wait: crate::internal::RateLimitWait::Known(0),
                retries_refused_writes: false,
            },
            time: Some(TimeRules { deadline: 1000 * MS, attempt_timeout: u64::MAX }),
            overrides: Overrides::new().safe(),
            inherited: Inherited::NOTHING,
            blames_caller: |(), _| false,
            controls: Default::default(),
            hedger: None,
            decisions: Mutex::default(),
        }
    }
}

impl Policy for Setup {
    type Control = (FakeControl, FakeControl);

    fn control(&self) -> &Self::Control {
        &self.controls
    }

    fn name(&self) -> Option<&str> {
        None
    }

    fn budget(&self, _has_retried: bool) -> Option<Budget> {
        Some(Budget(Arc::new(Generous)))
    }

    fn hedger(&self) -> Option<&dyn Hedger> {
        Some(self.hedger.as_ref()?)
    }

    fn retry_rules(&self) -> &RetryRules {
        &self.rules
    }

    fn time_rules(&self) -> Option<TimeRules> {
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

type TestAttempt = Attempt<(FakeControl, FakeControl), (), ()>;

const SILENCE: OwnCall = OwnCall::NOTHING;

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

    /// Starts a call at time zero.
    fn start(self) -> TestCall {
        let (options, frame) = (self.overrides.into(), &Frame::outside_stack(self.inherited, None));
        let blames_caller = self.blames_caller;
        let mut call = Call::new(self);
        call.blames_caller = blames_caller;
        call.start(&Plain, &mut (), &options, frame.into(), at(0));
        call
    }
}

fn admit(call: &TestCall, attempt: &mut TestAttempt, now: u64) -> Result<Option<Time>, Rejection> {
    Pin::new(attempt).admit(call.policy.control(), at(now), Waker::noop())
}

fn send(call: &mut TestCall, now: u64) -> TestAttempt {
    let mut attempt = call.attempt(());
    assert_eq!(admit(call, &mut attempt, now), Ok(None));
    Pin::new(&mut attempt).start();
    call.count(Pin::new(&mut attempt));
    attempt
}

fn finish(
    call: &mut TestCall,
    mut attempt: TestAttempt,
    verdict: impl Into<Verdict>,
    (heard, is_hedged): (OwnCall, bool),
    now: u64,
) -> Then {
    Pin::new(&mut attempt).frame_mut().heard.own_call = heard;
    let ending = Ending { verdict: verdict.into(), is_error: true, status: None, is_hedged };
    match call.finish(&Plain, Pin::new(&mut attempt), ending, &mut None, || at(now)) {
        Next::Done(report) => Then::Done(report.attempts(), report.stop()),
        Next::RetryAt(time, ()) => Then::RetryAt(time),
        Next::AwaitOther => Then::AwaitOther,
    }
}

/// Sends an attempt that ends at once.
fn attempt(call: &mut TestCall, verdict: impl Into<Verdict>, now: u64) -> Then {
    let sent = send(call, now);
    finish(call, sent, verdict, (SILENCE, false), now)
}

/// The name of each decision so far.
fn decisions(call: &TestCall) -> Vec<String> {
    let name = |it| format!("{it:?}").split(' ').next().unwrap().to_owned();
    call.policy.decisions.lock().unwrap().iter().map(name).collect()
}

/// What `work` tells an enclosing call.
fn told_above(work: impl FnOnce()) -> InnerCalls {
    let mut above = Frame::EMPTY;
    above.enter(work);
    above.heard.inner_calls
}

fn unprocessed(never_sent: bool) -> Verdict {
    Verdict { unprocessed: true, never_sent, ..Outcome::transient().into() }
}
