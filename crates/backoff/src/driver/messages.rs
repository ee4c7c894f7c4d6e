//! What the driver needs to know about a kind of request.

use stormbreak_core::internal::{BodyTerms, Frame, Policy, Time, TimeLimit, Verdict};
use stormbreak_core::{Cause, Rejection, Replay, Report};

/// How to read and write the requests and results of a service that takes `Req` and gives
/// `Result<Res, E>`.
pub trait Messages<Req, Res, E> {
    /// What the call runs under.
    type Policy: Policy;
    /// What the call's future gives.
    type Output;
    /// An attempt's response, once it has been judged.
    type Response;
    /// The error that the caller gets.
    type Failure;
    /// What is kept of a failure while its retry waits.
    type Kept;
    /// Saves requests and makes them again.
    type Replay: Replay<Req>;

    /// See [`Replay`](Self::Replay).
    fn replay(&self) -> &Self::Replay;

    /// Writes what the server should know into the request of an attempt that is sent at `now`.
    fn stamp(
        &self,
        _policy: &Self::Policy,
        _request: &mut Req,
        _frame: &Frame,
        _deadline: Time,
        _now: Time,
    ) {
    }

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
        policy: &Self::Policy,
        result: Result<Self::Response, Self::Failure>,
        report: Report,
        body: &mut BodyTerms,
    ) -> Self::Output;

    /// Converts an error from `poll_ready`.
    fn inner(error: E) -> Self::Failure;

    /// See [`Kept`](Self::Kept).
    fn keep(result: Result<Self::Response, Self::Failure>) -> Self::Kept;

    /// The result of a call that is rejected. If the error type cannot hold a rejection, it is the failure
    /// that was `kept`.
    fn rejected(
        rejection: Rejection,
        kept: Option<Self::Kept>,
    ) -> Option<Result<Self::Response, Self::Failure>>;
}
