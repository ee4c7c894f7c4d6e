//! What the driver needs from the layer or the preset that uses it.

use stormbreak_core::internal::{
    BodyTerms, Call, Inherited, Policy, StackLocal, Time, TimeLimit, Verdict,
};
use stormbreak_core::{Cause, Rejection, Replay, Report};

/// The place where a call runs: a `JitterBackoffLayer` or a `Dependency`.
pub trait Host: Policy + Sized {
    /// The driver ends attempts whose time is up. Otherwise deadline layers do that.
    const RUNS_TIMEOUTS: bool;

    /// The first attempt has been sent in `Service::call`, before the call starts.
    const SENDS_IN_CALL: bool;

    /// Runs at the start of every poll of a call that has started.
    #[inline(always)]
    fn before_poll<Saved>(_call: &mut Call<Self, Saved>) {}

    /// Runs when a call has ended or been dropped.
    #[inline(always)]
    fn call_ended(&mut self) {}

    /// The dependency's name, if it has one.
    fn name(&self) -> Option<&str>;

    /// Adjusts what the layers below are told about an attempt.
    fn adjust(&self, stack: &mut StackLocal);

    /// Runs `poll`, which polls an attempt.
    #[inline(always)]
    fn around_poll<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        poll()
    }
}

/// How to read and write the requests and results of a service that takes `Req` and gives
/// `Result<Res, E>`.
pub trait Messages<Req, Res, E> {
    /// Where the call runs.
    type Host: Host;
    /// What the call's future gives.
    type Output;
    /// An attempt's response, once it has been judged.
    type Response;
    /// The error that the caller gets.
    type Failure;
    /// Saves requests and makes them again.
    type Replay: Replay<Req>;

    /// See [`Replay`](Self::Replay).
    fn replay(&self) -> &Self::Replay;

    /// Writes what the server should know into the request of an attempt that is sent at `now`.
    fn stamp(
        &self,
        host: &Self::Host,
        request: &mut Req,
        inherited: &Inherited,
        retry_number: u32,
        now: Time,
    );

    /// Classifies the result of an attempt that had `limit`. `body_deadline` is put on its response
    /// either here or in [`output`](Self::output), which is given it again.
    fn judge(
        &self,
        result: Result<Res, E>,
        limit: &TimeLimit,
        body_deadline: Option<Time>,
    ) -> (Result<Self::Response, Self::Failure>, Verdict);

    /// The status of a response, if the protocol has statuses.
    fn status(&self, result: &Result<Self::Response, Self::Failure>) -> Option<Cause>;

    /// Makes the output of a call that has ended.
    fn output(
        &self,
        host: &Self::Host,
        result: Result<Self::Response, Self::Failure>,
        report: Report,
        body: BodyTerms,
    ) -> Self::Output;

    /// Converts an error from `poll_ready`.
    fn inner(error: E) -> Self::Failure;

    /// Converts a rejection, if the error type can hold one.
    fn rejected(rejection: Rejection) -> Option<Self::Failure>;
}
