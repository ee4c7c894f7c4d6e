//! What the preset needs to know about a kind of request.

mod generic;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "http")]
mod http;

use std::time::Duration;

use stormbreak_core::internal::{BodyTerms, Health, Inherited, RequestOptions, Time, TimeLimit};

use crate::dependency::Settings;
use crate::{Cause, ErrorMode, Outcome, Replay, Report};
pub use generic::Generic;

/// A failure as the preset carries it, before it becomes the protocol's own error.
pub type Failure<P, Req, Res, E> = <<P as Protocol<Req, Res, E>>::Mode as ErrorMode<E>>::Error;

/// What the preset has read from a request before its call starts.
#[derive(Debug, Default)]
pub struct Prepared {
    /// The retry number that a proxied request came with.
    pub(crate) caller_attempt: u32,
    /// The request's host, if each host has controls of its own.
    pub(crate) host: Option<String>,
    /// The request goes by gRPC's header names.
    pub(crate) is_grpc: bool,
}

/// Implemented by `Http`, `Grpc` and [`Generic`], for a service that takes `Req` and gives
/// `Result<Res, E>`. It cannot be named outside this crate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot protect a service that takes `{Req}` and gives `Result<{Res}, {E}>`",
    note = "`.http()` is for services of `http::Request` or, with the `reqwest` feature, of `reqwest::Request`",
    note = "`.generic(classifier)` needs a `Classifier` with `.always_safe()` or `.safe_if(..)`, and a request that is `Clone`"
)]
pub trait Protocol<Req, Res, E>: Clone {
    /// An attempt's response, once it has been judged.
    type Judged;
    type Response;
    type Mode: ErrorMode<E>;
    type Error: From<Failure<Self, Req, Res, E>>;
    type Saved;
    type Replay: Replay<Req, Saved = Self::Saved>;

    fn replay(&self) -> &Self::Replay;

    /// Adds what a request says to `options`, and gives it a key if it needs one. This happens once for
    /// each call.
    fn prepare(
        &self,
        request: &mut Req,
        settings: &Settings,
        options: &mut RequestOptions,
    ) -> Prepared;

    /// Writes an attempt's signals into its request.
    #[inline]
    fn stamp(
        _request: &mut Req,
        _is_grpc: bool,
        _left: impl FnOnce() -> Option<Duration>,
        _retry_attempt: u32,
        _inherited: &Inherited,
    ) {
    }

    /// Classifies an attempt that had `limit`. A protocol puts `body_deadline` on the response either
    /// here or in [`finish`](Self::finish), which is given it again. A long stream has none.
    #[expect(clippy::type_complexity)]
    fn judge(
        &self,
        result: Result<Res, E>,
        limit: &TimeLimit,
        body_deadline: Option<Time>,
    ) -> (Result<Self::Judged, Failure<Self, Req, Res, E>>, Outcome);

    /// The status of a response, if the protocol has statuses.
    fn status(&self, _result: &Result<Self::Judged, Failure<Self, Req, Res, E>>) -> Option<Cause> {
        None
    }

    /// Whether an attempt that ended with `health` did so because of the caller's own body.
    #[inline]
    fn blames_caller(_saved: &Self::Saved, _health: Health) -> bool {
        false
    }

    /// Makes the response that the caller gets, with its report and the terms for its body.
    fn finish(
        &self,
        response: Self::Judged,
        report: Report,
        body: &mut BodyTerms,
    ) -> Result<Self::Response, Failure<Self, Req, Res, E>>;
}
