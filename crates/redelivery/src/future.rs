use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use stormbreak_core::internal::{
    Grant, InnerCalls, OwnFrame, Verdict, find_rejection, poll_cooperate, spend_budget,
};
use stormbreak_core::{Classify, ErrorKind, Outcome, Rejection, StopReason};

use crate::policy::Ended;
use crate::{Action, Decision, RedeliveryLayer};

/// The future of [`RedeliveryService`](crate::RedeliveryService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F: Future, C> {
    #[pin]
    state: State<F, C>,
}

#[pin_project(project = StateProjection)]
enum State<F: Future, C> {
    Handling {
        #[pin]
        handler: F,
        /// The handler's result, while the classifier waits for the end of it.
        result: Option<F::Output>,
        layer: RedeliveryLayer<C>,
        count: u32,
        grant: Option<Grant>,
        /// The handler's context, which is captured at the first poll.
        frame: Option<OwnFrame>,
    },
    Refused(Action),
}

impl<F: Future, C: Clone> ResponseFuture<F, C> {
    pub(crate) fn start(layer: &RedeliveryLayer<C>, count: u32, call: impl FnOnce() -> F) -> Self {
        let state = match layer.policy.admit(count) {
            Ok(grant) => {
                let handler = layer.policy.context(count).enter(call);
                State::Handling {
                    handler,
                    result: None,
                    layer: layer.clone(),
                    count,
                    grant,
                    frame: None,
                }
            }
            Err(action) => State::Refused(action),
        };
        Self { state }
    }
}

impl<F, C, T, E> Future for ResponseFuture<F, C>
where
    F: Future<Output = Result<T, E>>,
    C: Classify<T, E>,
    E: 'static,
{
    type Output = Result<Decision<T, E>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(match self.project().state.project() {
            StateProjection::Refused(action) => {
                ready!(poll_cooperate(cx));
                spend_budget();
                Decision { action: *action, result: None }
            }
            StateProjection::Handling { handler, result, layer, count, grant, frame } => {
                let frame = frame.get_or_insert_with(|| layer.policy.context(*count).into());
                let handled = match result {
                    Some(handled) => handled,
                    None => result.insert(ready!(frame.enter(|| handler.poll(cx)))),
                };
                let rejection = handled.as_ref().err().and_then(|error| find_rejection(error));
                let outcome = match rejection {
                    Some(rejection) => Outcome::transient()
                        .retry_after(rejection.retry_after().unwrap_or_default()),
                    None => ready!(layer.classifier.poll_classify(handled, cx)),
                };
                let ended = judge(outcome, rejection, &frame.heard.inner_calls);
                let action = layer.policy.conclude(*count, grant.take(), &ended);
                Decision { action, result: result.take() }
            }
        }))
    }
}

/// Combines the handler's result with what its calls reported. The result alone is not enough,
/// because an error of the user's own type can hide a rejection.
fn judge(outcome: Outcome, rejection: Option<Rejection>, heard: &InnerCalls) -> Ended {
    let stop = heard.last_report.map(|report| report.stop());
    let in_error = rejection.filter(|rejection| rejection.kind() == ErrorKind::CircuitOpen);
    let refused = heard.refused.or(in_error.map(|_| StopReason::CircuitOpen));
    let held_by = refused
        .or(heard.met_open_circuit.then_some(StopReason::CircuitOpen))
        .or(stop.filter(|&stop| stop == StopReason::Budget));
    let hint = Verdict::from(outcome).hint;
    Ended { blame: outcome.blame(), hint, held_by, was_refused: refused.is_some() }
}

impl<F: Future, C> fmt::Debug for ResponseFuture<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
