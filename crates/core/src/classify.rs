use std::fmt;
use std::hash::Hash;
use std::task::{Context, Poll};

use crate::control::late::LateOutcome;
use crate::{Cause, Outcome, Overrides, Report, Route};

/// What a span may say about a request.
#[derive(Clone, Debug)]
pub struct RequestSummary {
    /// The HTTP method, or the gRPC method as `package.Service/Method`.
    pub method: String,
    /// Whether it is a gRPC request.
    pub is_grpc: bool,
    /// The host and port, if the request names them.
    pub server: Option<(String, u16)>,
}

/// Says what the result of an attempt means.
///
/// [`Classifier`] makes one from a closure. Implement this on a type of your own when the service's
/// type has to be named.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify a `Result<{Res}, {E}>`",
    note = "a `Classifier`'s closure must take the result of the service directly below the layer",
    note = "below a `DeadlineLayer` or a `CircuitBreakerLayer` the error type is `stormbreak::Error`, unless you call `.keep_error()`"
)]
pub trait Classify<Res, E> {
    /// Classifies one attempt's result.
    fn classify(&self, result: &Result<Res, E>) -> Outcome;

    /// Classifies a result that nobody else will look at before acting on it, as in a queue's
    /// consumer. A protocol whose status comes after the body, as gRPC's does, waits for it here.
    #[inline]
    fn poll_classify(&self, result: &mut Result<Res, E>, _cx: &mut Context<'_>) -> Poll<Outcome> {
        Poll::Ready(self.classify(result))
    }

    /// Attaches the report to the result that the caller gets, if it has a place for one.
    #[inline]
    fn annotate(&self, _result: &mut Result<Res, E>, _report: Report) {}

    /// The status of a response, for events and spans.
    #[doc(hidden)]
    fn status(&self, _result: &Result<Res, E>) -> Option<Cause> {
        None
    }

    /// Arranges for `late` to be told when the response's body ends. A classifier that only passes
    /// on another classifier's outcomes cannot do that, so by default the headers count as a success.
    #[doc(hidden)]
    fn watch(&self, _response: &mut Res, mut late: LateOutcome) {
        late.report(Outcome::success());
    }
}

/// Says whether a request is safe to send again, and makes it again.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot say whether a `{Req}` is safe to repeat, or make it again",
    note = "a `Classifier` needs `.always_safe()` or `.safe_if(..)`, and a request that is `Clone`"
)]
pub trait Replay<Req> {
    /// What is kept while an attempt runs.
    type Saved;

    /// Whether sending the request twice has the effect of sending it once.
    fn is_safe(&self, request: &Req) -> bool;

    /// Keeps what a retry needs, before the first attempt. `None` means that it cannot be retried.
    fn save(&self, request: &mut Req) -> Option<Self::Saved>;

    /// Whether [`restore`](Self::restore) would succeed. This is asked before a retry is
    /// taken from the budget.
    #[inline]
    fn can_restore(&self, _saved: &Self::Saved) -> bool {
        true
    }

    /// Makes the request for a retry.
    fn restore(&self, saved: &mut Self::Saved) -> Option<Req>;

    /// Whether two copies of the request may be in flight at once, which hedging needs. By default
    /// this is [`is_safe`](Self::is_safe).
    #[inline]
    fn is_safe_to_hedge(&self, request: &Req) -> bool {
        self.is_safe(request)
    }

    /// Makes the request for a hedge, without disturbing the attempt that is still in flight. `None`
    /// means that this is not possible now. By default this is [`restore`](Self::restore).
    #[inline]
    fn duplicate(&self, saved: &mut Self::Saved) -> Option<Req> {
        self.restore(saved)
    }

    /// What a span may say about the request.
    #[doc(hidden)]
    fn summarize(&self, _request: &Req) -> Option<RequestSummary> {
        None
    }

    /// Whether a request is saved even when it will not be retried.
    #[doc(hidden)]
    #[inline]
    fn always_saves(&self) -> bool {
        false
    }

    /// Corrects the outcome of a failed attempt with what is known about its request.
    #[doc(hidden)]
    #[inline]
    fn refine(&self, _saved: &Self::Saved, outcome: Outcome) -> Outcome {
        outcome
    }

    /// The request's route, unless its overrides name one. By default all requests share one.
    #[inline]
    fn route(&self, _request: &Req) -> Route {
        Route::default()
    }

    /// The overrides that the request carries.
    #[inline]
    fn overrides(&self, _request: &Req) -> Overrides {
        Overrides::new()
    }
}

/// A classifier made of closures, for any service.
///
/// ```
/// # use stormbreak_core::{Classifier, Outcome};
/// use std::io::{Error, ErrorKind};
///
/// let classifier = Classifier::new(|result: &Result<u64, Error>| match result {
///     Ok(_) => Outcome::success(),
///     Err(error) if error.kind() == ErrorKind::ConnectionRefused => Outcome::never_sent(),
///     Err(error) if error.kind() == ErrorKind::ConnectionReset => Outcome::reset(),
///     Err(_) => Outcome::failure(),
/// })
/// .safe_if(|query: &String| query.starts_with("SELECT"));
/// ```
#[derive(Clone, Copy)]
pub struct Classifier<F, Safe = ()> {
    outcome: F,
    safe: Safe,
}

impl<F> Classifier<F> {
    /// Classifies results with `outcome`. That is enough for a breaker; to retry, also say which
    /// requests are safe to repeat.
    pub fn new<Res, E>(outcome: F) -> Self
    where
        F: Fn(&Result<Res, E>) -> Outcome,
    {
        Self { outcome, safe: () }
    }

    /// Repeats the requests for which `safe` is true, and any that was never sent.
    pub fn safe_if<Req, Safe>(self, safe: Safe) -> Classifier<F, Safe>
    where
        Safe: Fn(&Req) -> bool,
    {
        Classifier { outcome: self.outcome, safe }
    }

    /// Every request is safe to repeat.
    pub fn always_safe<Req>(self) -> Classifier<F, fn(&Req) -> bool> {
        self.safe_if(|_| true)
    }
}

impl<F, Safe> Classifier<F, Safe> {
    /// Names each request's [`Route`], so that the breaker and the limit hold back only the kinds of
    /// request that are failing.
    pub fn route_by<Req, Name, By>(self, name: By) -> Routed<Self, By>
    where
        Safe: Fn(&Req) -> bool,
        By: Fn(&Req) -> Name,
        Name: Hash,
    {
        Routed { classifier: self, name }
    }
}

impl<F, Safe, Res, E> Classify<Res, E> for Classifier<F, Safe>
where
    F: Fn(&Result<Res, E>) -> Outcome,
{
    #[inline]
    fn classify(&self, result: &Result<Res, E>) -> Outcome {
        (self.outcome)(result)
    }
}

impl<F, Safe, Req> Replay<Req> for Classifier<F, Safe>
where
    Safe: Fn(&Req) -> bool,
    Req: Clone,
{
    type Saved = Req;

    #[inline]
    fn is_safe(&self, request: &Req) -> bool {
        (self.safe)(request)
    }

    #[inline]
    fn save(&self, request: &mut Req) -> Option<Req> {
        Some(request.clone())
    }

    #[inline]
    fn restore(&self, saved: &mut Req) -> Option<Req> {
        Some(saved.clone())
    }
}

impl<F, Safe> fmt::Debug for Classifier<F, Safe> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").finish_non_exhaustive()
    }
}

/// The classifier that [`Classifier::route_by`] makes.
#[derive(Clone, Copy)]
pub struct Routed<C, By> {
    classifier: C,
    name: By,
}

impl<C: Classify<Res, E>, By, Res, E> Classify<Res, E> for Routed<C, By> {
    fn classify(&self, result: &Result<Res, E>) -> Outcome {
        self.classifier.classify(result)
    }
}

impl<C: Replay<Req>, By: Fn(&Req) -> Name, Name: Hash, Req> Replay<Req> for Routed<C, By> {
    type Saved = C::Saved;

    fn is_safe(&self, request: &Req) -> bool {
        self.classifier.is_safe(request)
    }

    fn save(&self, request: &mut Req) -> Option<C::Saved> {
        self.classifier.save(request)
    }

    fn restore(&self, saved: &mut C::Saved) -> Option<Req> {
        self.classifier.restore(saved)
    }

    fn route(&self, request: &Req) -> Route {
        Route::named((self.name)(request))
    }
}

crate::opaque_debug!(Routed<C, By>);
