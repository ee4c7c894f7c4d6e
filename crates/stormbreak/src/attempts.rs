//! Driving a call's attempts yourself.
//!
//! Use this when neither a layer nor [`Dependency::run`] fits: when each attempt needs `&mut` access
//! to a connection, say, or when you are writing support for another client library. The call obeys
//! the same controls as any other, except that it is not hedged.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use stormbreak::{Dependency, Outcome, Overrides};
//!
//! struct Connection { failures_left: u32 }
//!
//! impl Connection {
//!     async fn ping(&mut self) -> bool {
//!         self.failures_left = self.failures_left.saturating_sub(1);
//!         self.failures_left == 0
//!     }
//! }
//!
//! let (cache, mut connection) = (Dependency::builder("cache").build()?, Connection { failures_left: 2 });
//! let mut call = cache.start_call(Overrides::new().safe());
//! let report = loop {
//!     let mut attempt = call.next_attempt().await?;
//!     let outcome = match attempt.run(connection.ping()).await {
//!         Ok(true) => Outcome::success(),
//!         Ok(false) => Outcome::transient(),
//!         Err(_timed_out) => Outcome::timeout(),
//!     };
//!     if let Some(report) = attempt.finish(outcome) {
//!         break report;
//!     }
//! };
//! assert_eq!(report.attempts(), 2);
//! # Ok(()) }
//! ```

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use stormbreak_backoff::internal::{CallSpans, Host};
use stormbreak_core::internal::{
    self as engine, CallId, Ending, Feedback, Frame, Inherited, Next, NotAdmitted, Time, Timer,
    contain_panic, current_hop, report_progress,
};
use tracing::Span;

use crate::preset::DependencyPolicy;
use crate::run::ByError;
use crate::{
    Cause, Dependency, Error, ErrorMode, Outcome, Overrides, Rejection, Report, WrapError,
};

/// There is no request, and the user classifies each attempt.
const NO_REQUEST: ByError<()> = ByError(());

impl Dependency {
    /// Starts a call whose attempts you make yourself. See the [`attempts`](crate::attempts) module.
    ///
    /// The call takes its deadline and its [context](crate::context) now. It is retried only after
    /// [`Outcome::never_sent`], unless `overrides` say that it is safe to repeat.
    pub fn start_call(&self, overrides: Overrides) -> Call {
        let (shared, options, now) = (self.for_call(), overrides.into(), Time::now());
        // The call is never hedged, so it must not earn hedges for other calls or set their delay.
        let plan = engine::Plan::new(shared.backoff.rules(), false, &NO_REQUEST, &mut (), &options);
        let (policy, inherited) =
            (DependencyPolicy::start(shared, None, now), Inherited::current());
        let state = engine::Call::start(
            policy,
            plan,
            |_, _| false,
            &options,
            inherited,
            current_hop(),
            now,
        );
        let spans = CallSpans::are_wanted().then(|| CallSpans::open(Some(self.name()), None));
        Call {
            state,
            spans,
            attempt: engine::Attempt::new(),
            heard: Feedback::about(CallId::NONE),
            wait_until: now,
            ended: None,
        }
    }
}

/// A call in progress. Dropping it counts as the caller hanging up.
pub struct Call {
    state: engine::Call<DependencyPolicy, ()>,
    attempt: engine::Attempt<DependencyPolicy>,
    /// What has been heard from the calls made inside the attempt.
    heard: Feedback,
    spans: Option<Box<CallSpans>>,
    wait_until: Time,
    ended: Option<Report>,
}

impl Call {
    /// Waits for any backoff, and asks the controls to admit an attempt. Send the attempt at once.
    ///
    /// # Errors
    /// Fails if a control refuses the attempt, if the deadline has passed, or if the call has ended.
    pub async fn next_attempt(&mut self) -> Result<Attempt<'_>, Error> {
        let mut timer = Timer::default();
        let failure = loop {
            // An attempt can be open here only if it was leaked instead of finished or dropped.
            if self.attempt.is_open() {
                self.abandon();
            }
            if self.ended.is_some() {
                break Error::new("the call has already ended");
            }
            if Time::now() < self.wait_until {
                poll_fn(|cx| timer.poll_until(self.wait_until, cx)).await;
            }
            match self.state.start_attempt(&mut self.attempt, Time::now()) {
                Ok(()) => {
                    self.state.send(&mut self.attempt);
                    self.state.confirm_sent();
                    let (limit, retry_number) = (self.attempt.limit, self.attempt.retry_number);
                    let frame = Frame::outside_stack(self.state.inherited_inside(&self.attempt));
                    self.heard = Feedback::about(CallId::NONE);
                    let span = self.spans.as_mut().map(|spans| spans.open_attempt());
                    return Ok(Attempt { call: self, span, limit, retry_number, frame });
                }
                Err(NotAdmitted::WaitUntil(until)) => self.wait_until = until,
                Err(NotAdmitted::Rejected(rejection)) => {
                    let report = self.state.reject(rejection.kind());
                    if let Some(spans) = &mut self.spans {
                        spans.fail(Cause::of_rejection(rejection.kind()));
                    }
                    self.end(report);
                    break rejection.into();
                }
            }
        };
        let name = &self.state.policy.shared.telemetry.name_for_errors;
        Err(<WrapError as ErrorMode<Error>>::reported(failure, self.ended, Some(name)))
    }

    fn end(&mut self, report: Option<Report>) {
        self.ended = report;
        self.state.policy.call_ended();
        if let Some(report) = report {
            report_progress(CallId::NONE, report);
            if let Some(spans) = self.spans.take() {
                spans.close(report);
            }
        }
    }

    fn abandon(&mut self) {
        if self.state.is_running() {
            self.state.abandon(std::iter::once((&mut self.attempt, &self.heard)), Time::now());
            contain_panic(|| self.end(Some(self.state.progress())));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// An admitted attempt. Dropping it without [`finish`](Self::finish) ends its call, and counts as the
/// caller hanging up.
#[must_use = "an attempt must be finished with its outcome"]
pub struct Attempt<'a> {
    call: &'a mut Call,
    span: Option<Box<Span>>,
    limit: engine::TimeLimit,
    retry_number: u32,
    frame: Frame,
}

impl Attempt<'_> {
    /// The number to send to the server: 0 for an original request, 1 for a first retry, and so on.
    pub fn retry_number(&self) -> u32 {
        self.retry_number.max(self.frame.inherited.caller_attempt)
    }

    /// The time that the attempt has left, if it is limited.
    pub fn remaining(&self) -> Option<Duration> {
        self.limit.ends.left(Time::now())
    }

    /// Runs `future` until the attempt's time is up. Calls made inside it inherit that time, and leave
    /// retrying to this call.
    ///
    /// # Errors
    /// Fails if the time runs out. Finish the attempt with [`Outcome::timeout`] then.
    pub async fn run<F: Future>(&mut self, future: F) -> Result<F::Output, Rejection> {
        let (mut future, mut timer) = (pin!(future), Timer::default());
        let mut frame = self.frame;
        frame.stack.attempt = self.retry_number;
        let heard = &mut self.call.heard;
        poll_fn(|cx| {
            let _entered = self.span.as_ref().map(|span| span.enter());
            if let Poll::Ready(output) = frame.listen(heard, || future.as_mut().poll(cx)) {
                timer.recycle();
                return Poll::Ready(Ok(output));
            }
            ready!(timer.poll_until(self.limit.ends, cx));
            Poll::Ready(Err(self.limit.rejection()))
        })
        .await
    }

    /// Says how the attempt ended. Returns the call's report if the call is over, or `None` if it is to
    /// be retried with [`Call::next_attempt`].
    #[must_use = "`None` means that the call goes on"]
    pub fn finish(mut self, outcome: Outcome) -> Option<Report> {
        let heard = self.call.heard;
        let ending = Ending { verdict: outcome.into(), status: None, heard: &heard };
        if let Some(spans) = &mut self.call.spans {
            spans.close_attempt(self.span.take(), &ending.verdict, None, &heard);
        }
        match self.call.state.finish(&NO_REQUEST, &mut self.call.attempt, ending, Time::now()) {
            Next::Done(report) => self.call.end(Some(report)),
            Next::RetryAt(at, ()) => self.call.wait_until = at,
            Next::AwaitOther => {}
        }
        self.call.ended
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.call.attempt.is_open() {
            self.call.abandon();
        }
    }
}

stormbreak_core::opaque_debug!(Call);

impl std::fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").field("retry_number", &self.retry_number).finish_non_exhaustive()
    }
}
