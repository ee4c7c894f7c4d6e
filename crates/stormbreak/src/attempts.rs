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
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use stormbreak_backoff::internal::CallSpans;
use stormbreak_core::internal::{
    self as engine, Ending, Frame, InnerCalls, Next, Policy, Time, Timer, contain_panic,
    poll_cooperate,
};

use crate::preset::{Controls, DependencyPolicy};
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
        let (mut options, now) = (engine::RequestOptions::from(overrides), Time::now());
        // The call is never hedged, so it must not earn hedges for other calls or set their delay.
        options.no_hedge = true;
        let shared = self.for_call();
        options.patient |= shared.settings.patient;
        let mut state = engine::Call::new(DependencyPolicy::new(shared));
        state.policy.start(None, &options, now);
        state.start(&NO_REQUEST, &mut (), &options, (&Frame::current()).into(), now);
        let spans = CallSpans::are_wanted().then(|| CallSpans::open(Some(self.name()), None));
        Call { attempt: state.attempt(()), state, spans, retry_at: now, ended: None }
    }
}

/// A call in progress. Dropping it counts as the caller hanging up.
pub struct Call {
    state: engine::Call<DependencyPolicy, ()>,
    attempt: engine::Attempt<Controls, (), ()>,
    spans: Option<Box<CallSpans>>,
    retry_at: Time,
    ended: Option<Report>,
}

impl Call {
    /// Waits for any backoff, and for the controls to admit an attempt. Send the attempt at once.
    ///
    /// # Errors
    /// Fails if a control refuses the attempt, if the deadline has passed, or if the call has ended.
    pub async fn next_attempt(&mut self) -> Result<Attempt<'_>, Error> {
        // An attempt can be in flight here only if it was leaked instead of finished or dropped.
        if self.attempt.is_in_flight() {
            self.abandon();
        }
        poll_fn(poll_cooperate).await;
        let mut timer = Timer::default();
        let failure = if self.ended.is_some() {
            Error::new("the call has already ended")
        } else if let Err(rejection) = poll_fn(|cx| self.poll_turn(&mut timer, cx)).await {
            if let Some(spans) = &mut self.spans {
                spans.fail(Cause::of_rejection(rejection.kind()));
            }
            let report = self.state.reject(Pin::new(&mut self.attempt), rejection.kind(), false);
            self.end(report);
            rejection.into()
        } else {
            Pin::new(&mut self.attempt).start();
            self.state.count(Pin::new(&mut self.attempt));
            if let Some(spans) = &mut self.spans {
                spans.open_attempt(false);
            }
            return Ok(Attempt { call: self });
        };
        let name = &self.state.policy.shared.telemetry.name_for_errors;
        Err(<WrapError as ErrorMode<Error>>::reported(failure, self.ended, Some(name)))
    }

    fn poll_turn(
        &mut self,
        timer: &mut Timer,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Rejection>> {
        if Time::now() < self.retry_at {
            ready!(timer.poll_until(self.retry_at, cx));
        }
        let control = self.state.policy.control();
        while let Some(ask_again) =
            Pin::new(&mut self.attempt).admit(control, Time::now(), cx.waker())?
        {
            ready!(timer.poll_until(ask_again, cx));
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, report: Option<Report>) {
        self.ended = report;
        self.state.policy.call_ended();
        InnerCalls::report(|known| known.last_report = report);
        if let Some((spans, report)) = self.spans.take().zip(report) {
            spans.close(report);
        }
    }

    fn abandon(&mut self) {
        if self.state.is_running() {
            let now = Time::now();
            self.state.abandon_attempt(Pin::new(&mut self.attempt), now);
            let report = self.state.abandon(now);
            contain_panic(|| self.end(Some(report)));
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
}

impl Attempt<'_> {
    /// The number to send to the server: 0 for an original request, 1 for a first retry, and so on.
    pub fn retry_number(&self) -> u32 {
        self.call.attempt.frame().retry_attempt()
    }

    /// The time that the attempt has left, if it is limited.
    pub fn remaining(&self) -> Option<Duration> {
        self.call.attempt.limit().ends.left(Time::now())
    }

    /// Runs `future` until the attempt's time is up. Calls made inside it inherit that time, and leave
    /// retrying to this call.
    ///
    /// # Errors
    /// Fails if the time runs out. Finish the attempt with [`Outcome::timeout`] then.
    pub async fn run<F: Future>(&mut self, future: F) -> Result<F::Output, Rejection> {
        let (mut future, mut timer) = (pin!(future), Timer::default());
        let Call { attempt, spans, .. } = &mut *self.call;
        let limit = *attempt.limit();
        poll_fn(|cx| {
            let _entered = spans.as_ref().and_then(|spans| Some(spans.attempt(false)?.enter()));
            let frame = Pin::new(&mut *attempt).frame_mut();
            if let Poll::Ready(output) = frame.enter(|| future.as_mut().poll(cx)) {
                timer.recycle();
                return Poll::Ready(Ok(output));
            }
            ready!(timer.poll_until(limit.ends, cx));
            Poll::Ready(Err(limit.rejection()))
        })
        .await
    }

    /// Says how the attempt ended. Returns the call's report if the call is over, or `None` if it is to
    /// be retried with [`Call::next_attempt`].
    #[must_use = "`None` means that the call goes on"]
    pub fn finish(self, outcome: Outcome) -> Option<Report> {
        let call = &mut *self.call;
        let ending =
            Ending { verdict: outcome.into(), is_error: false, status: None, is_hedged: false };
        if let Some(spans) = &mut call.spans {
            spans.close_attempt(false, &ending.verdict, None);
        }
        match call.state.finish(
            &NO_REQUEST,
            Pin::new(&mut call.attempt),
            ending,
            &mut None,
            Time::now,
        ) {
            Next::Done(report) => call.end(Some(report)),
            Next::RetryAt(at, ()) => (call.retry_at, call.attempt) = (at, call.state.attempt(())),
            Next::AwaitOther => {}
        }
        call.ended
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.call.attempt.is_in_flight() {
            self.call.abandon();
        }
    }
}

stormbreak_core::opaque_debug!(Call);

impl std::fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt")
            .field("retry_number", &self.retry_number())
            .finish_non_exhaustive()
    }
}
