use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use http_body::Body;
use pin_project::pin_project;
use stormbreak_core::internal::{Time, Timer, poll_cooperate, spend_budget};
use tower_service::Service;

use crate::ShedReason;
use crate::drain::Drain;
use crate::handle::Place;
use crate::machine::Decision;
use crate::message::{self, Ending};

/// The future of [`ShedService`](crate::ShedService).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<S, B, F> {
    #[pin]
    state: State<S, B, F>,
    place: Place,
}

#[pin_project(project = StateProjection)]
enum State<S, B, F> {
    /// The handler has not been called.
    Waiting {
        call: Option<Box<(S, Request<B>)>>,
        timer: Timer,
    },
    Running {
        #[pin]
        handler: F,
        has_yielded: bool,
    },
    Refusing {
        reason: ShedReason,
        grpc: Option<&'static str>,
        drain: Option<Drain<B>>,
    },
}

impl<S, B, F> ResponseFuture<S, B, F> {
    pub(crate) fn running(place: Place, handler: F) -> Self {
        Self { state: State::Running { handler, has_yielded: false }, place }
    }

    pub(crate) fn waiting(place: Place, service: S, request: Request<B>) -> Self {
        let call = Some(Box::new((service, request)));
        Self { state: State::Waiting { call, timer: Timer::default() }, place }
    }
}

impl<S, B, F, ResBody, E> Future for ResponseFuture<S, B, F>
where
    S: Service<Request<B>, Future = F>,
    B: Body,
    F: Future<Output = Result<Response<ResBody>, E>>,
    ResBody: Default,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let mut now = None;
        loop {
            match this.state.as_mut().project() {
                StateProjection::Waiting { call, timer } => {
                    this.place.refresh(now.unwrap_or_else(Time::now), cx.waker());
                    let decision = this.place.decision();
                    if let Some(Decision::Wait { until, .. }) = decision {
                        ready!(timer.poll_until(until, cx));
                        now = Some(Time::now().max(until));
                        continue;
                    }
                    let (mut service, request) = *call.take().expect("polled after a panic");
                    this.state.set(if let Some(Decision::Shed(reason)) = decision {
                        let grpc = message::grpc_content_type(request.headers());
                        let most = this.place.settings().max_drain;
                        let drain = Drain::new(request, most, this.place.deadline);
                        State::Refusing { reason, grpc, drain }
                    } else {
                        let handler = this.place.enter(|| service.call(request));
                        State::Running { handler, has_yielded: false }
                    });
                }
                StateProjection::Running { handler, has_yielded } => {
                    return poll_handler(handler, has_yielded, this.place, cx);
                }
                StateProjection::Refusing { reason, grpc, drain } => {
                    if let Some(unfinished) = drain {
                        ready!(unfinished.poll(cx));
                        *drain = None;
                    }
                    // A refusal needs no wait, so a loop of them would never let other tasks run.
                    ready!(poll_cooperate(cx));
                    spend_budget();
                    return Poll::Ready(Ok(message::refusal(*reason, *grpc)));
                }
            }
        }
    }
}

fn poll_handler<B, E>(
    handler: Pin<&mut impl Future<Output = Result<Response<B>, E>>>,
    has_yielded: &mut bool,
    place: &mut Place,
    cx: &mut Context<'_>,
) -> Poll<Result<Response<B>, E>> {
    // Requests for a CPU-bound handler queue in the runtime and in socket buffers, where the layer
    // cannot see them. Yielding lets the runtime read those requests first, so that they count as
    // in flight, and their wait for a CPU counts as latency.
    let cpu_bound = matches!(place.decision(), Some(Decision::Run(ticket)) if ticket.cpu_bound);
    if cpu_bound && !std::mem::replace(has_yielded, true) {
        ready!(pin!(tokio::task::yield_now()).poll(cx));
    }
    let started = place.first_poll.is_none().then(Time::now);
    let poll = place.enter(|| handler.poll(cx));
    if let Some(started) = started {
        place.first_poll = Some(Time::now().since(started));
    }
    let result = ready!(poll);
    place.release(result.as_ref().map_or(Ending::Failed, message::ending));
    Poll::Ready(result)
}

stormbreak_core::opaque_debug!(ResponseFuture<S, B, F>);
