//! Running any async function under a [`Dependency`]'s controls.

use std::marker::PhantomData;
use std::task::{Context, Poll};

use stormbreak_core::internal::TypedError;
use tower_service::Service;

use crate::{
    Classify, Dependency, ErrorMode, Generic, KeepError, Outcome, Overrides, Replay, ResponseFuture,
};

impl Dependency {
    /// Runs an async function under this dependency's controls. `operation` is called once for each
    /// attempt, and may borrow.
    ///
    /// Nothing is retried until you say which errors are worth retrying, with
    /// [`retry_when`](Run::retry_when) or [`classify`](Run::classify). It fails with a
    /// [`CallError`](crate::CallError), which holds your own error.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::{Error, ErrorKind};
    ///
    /// async fn price(item: &str) -> Result<usize, Error> {
    ///     Ok(item.len())
    /// }
    ///
    /// let catalog = stormbreak::Dependency::builder("catalog").build()?;
    /// let item = String::from("teapot");
    /// let is_reset = |error: &Error| error.kind() == ErrorKind::ConnectionReset;
    /// assert_eq!(catalog.run(|| price(&item)).retry_when(is_reset).await?, 6);
    /// # Ok(()) }
    /// ```
    pub fn run<Op, F, T, E>(&self, operation: Op) -> Run<'_, Op, fn(&E) -> Outcome>
    where
        Op: FnMut() -> F,
        F: Future<Output = Result<T, E>>,
    {
        let (outcome, overrides) = (|_: &E| Outcome::neutral(), Overrides::new());
        Run { dependency: self, operation, outcome, overrides, mode: PhantomData }
    }
}

/// A call of an async function, made by [`Dependency::run`]. Await it to run it.
///
/// | you write | errors that are retried | errors that the breaker counts |
/// |---|---|---|
/// | `run(f)` | none | none |
/// | `run(f).retry_when(test)` | those for which `test` is true | the same |
/// | `run(f).classify(outcome)` | those that are [`Outcome::never_sent`] | as each [`Outcome`] says |
/// | `run(f).classify(outcome).overrides(Overrides::new().safe())` | as each `Outcome` says | as each `Outcome` says |
///
/// In every row, an attempt that reaches the dependency's own deadline or attempt timeout counts
/// against the breaker. In the second and fourth rows it is retried, if the call has time left.
#[must_use = "the function does not run until this is awaited"]
pub struct Run<'a, Op, C, M = TypedError> {
    dependency: &'a Dependency,
    operation: Op,
    outcome: C,
    overrides: Overrides,
    mode: PhantomData<M>,
}

impl<'a, Op, C, M, F, T, E> Run<'a, Op, C, M>
where
    Op: FnMut() -> F,
    F: Future<Output = Result<T, E>>,
{
    /// Says that the operation is safe to repeat, and that the errors for which `is_transient` is true
    /// are worth retrying. The breaker counts those errors as failures, and ignores all others. An
    /// attempt that times out is retried too.
    pub fn retry_when<When>(
        self,
        is_transient: When,
    ) -> Run<'a, Op, impl Fn(&E) -> Outcome + Clone + use<When, Op, C, M, F, T, E>, M>
    where
        When: Fn(&E) -> bool + Clone,
    {
        self.overrides(Overrides::new().safe()).classify(move |error| {
            if is_transient(error) { Outcome::transient() } else { Outcome::neutral() }
        })
    }

    /// Says what each error means. The operation is taken to be a write, and is retried only after
    /// [`Outcome::never_sent`], unless the [overrides](Self::overrides) say that it is safe to repeat.
    pub fn classify<Classifier>(self, outcome: Classifier) -> Run<'a, Op, Classifier, M>
    where
        Classifier: Fn(&E) -> Outcome + Clone,
    {
        let Self { dependency, operation, overrides, mode, .. } = self;
        Run { dependency, operation, outcome, overrides, mode }
    }

    /// Adds overrides for this call.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides: self.overrides.and(overrides), ..self }
    }

    /// Fails with the operation's own error type, which must be `From<Rejection>`, as `anyhow::Error`
    /// and [`BoxError`](crate::BoxError) are.
    pub fn keep_error(self) -> Run<'a, Op, C, KeepError> {
        let Self { dependency, operation, outcome, overrides, .. } = self;
        Run { dependency, operation, outcome, overrides, mode: PhantomData }
    }
}

impl<Op, C, M, F, T, E> IntoFuture for Run<'_, Op, C, M>
where
    Op: FnMut() -> F,
    F: Future<Output = Result<T, E>>,
    C: Fn(&E) -> Outcome + Clone,
    M: ErrorMode<E> + Clone,
{
    type Output = Result<T, M::Error>;
    type IntoFuture = ResponseFuture<Operation<Op>, Generic<ByError<C>, M>, (), (), F>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        let protocol = Generic::new(ByError(self.outcome));
        ResponseFuture::new(
            self.dependency.for_call(),
            Operation(self.operation),
            protocol,
            (),
            self.overrides,
        )
    }
}

impl<Op, C, M> std::fmt::Debug for Run<'_, Op, C, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("dependency", &self.dependency.name()).finish_non_exhaustive()
    }
}

/// An async function as a service that takes no request.
pub struct Operation<Op>(Op);

impl<Op, F, T, E> Service<()> for Operation<Op>
where
    Op: FnMut() -> F,
    F: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = F;

    #[inline]
    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, (): ()) -> F {
        (self.0)()
    }
}

/// A classifier for which every `Ok` is a success, and a closure says what an error means.
#[derive(Clone)]
pub struct ByError<C>(pub(crate) C);

impl<C: Fn(&E) -> Outcome, T, E> Classify<T, E> for ByError<C> {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        result.as_ref().err().map_or(Outcome::success(), &self.0)
    }
}

/// There is no request to save. Whether the operation is safe to repeat comes from its overrides.
impl<C> Replay<()> for ByError<C> {
    type Saved = ();

    #[inline]
    fn is_safe(&self, (): &()) -> bool {
        false
    }

    #[inline]
    fn save(&self, (): &mut ()) -> Option<()> {
        Some(())
    }

    #[inline]
    fn restore(&self, (): &mut ()) -> Option<()> {
        Some(())
    }
}

stormbreak_core::opaque_debug!(Operation<Op>);
stormbreak_core::opaque_debug!(ByError<C>);
