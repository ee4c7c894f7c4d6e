//! The first poll of a call, which starts it and sends its first attempt.
//!
//! The call's state stays in local variables for as long as all goes well. The compiler then knows that
//! there has been no earlier attempt, and leaves out every check for one. That saves a third of a call's cost.

use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{Context, Poll};

use stormbreak_core::internal::{NotAdmitted, Rare};
use stormbreak_core::{Replay, Report};
use tower_service::Service;

use super::lane::Exchange;
use super::running::{Parts, Running, Which};
use super::send::Event;
use super::{CallSpans, Host, Messages, Stage, Started};

#[inline(always)]
pub(super) fn poll<H, Start, S, Req, Saved, F, M, Res, E>(
    stage: &mut Stage<Start, Running<H, Req, Saved, F>>,
    service: &mut S,
    mut main: Pin<&mut Exchange<Req, F>>,
    spans: &mut Rare<CallSpans>,
    messages: &M,
    cx: &mut Context<'_>,
    begin: impl FnOnce(Start, Option<&mut Req>) -> Started<H, Saved>,
) -> Poll<M::Output>
where
    H: Host,
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
{
    let has_spans = if H::SENDS_IN_CALL { spans.is_some() } else { CallSpans::are_wanted() };
    let Stage::Unstarted(start) = stage else { return Poll::Pending };
    let Some(start) = start.take() else { return Poll::Pending };
    let started = begin(start, main.as_mut().request().as_mut());
    let mut local = NotStored { running: ManuallyDrop::new(Some(Running::new(started))), stage };

    let event = 'polled: {
        let Some(running) = local.running.as_mut() else { return Poll::Pending };
        let (now, call, attempt) =
            (running.call.limit().started, &mut running.call, &mut running.main.attempt);
        if H::SENDS_IN_CALL && call.start_attempt(attempt, now).is_ok() {
            call.send(attempt);
        }
        H::before_poll(call);
        if has_spans {
            break 'polled None;
        }
        let admitted = if H::SENDS_IN_CALL { Ok(()) } else { call.start_attempt(attempt, now) };
        let mut parts = Parts { running, service, main: main.as_mut(), spans };
        if let Err(refusal) = admitted {
            if let NotAdmitted::Rejected(rejection) = refusal
                && let Some(report) = parts.running.call.reject(rejection.kind())
                && let Some(failure) = M::rejected(rejection)
            {
                parts.running.announce_end(report);
                return local.end(messages, Err(failure), report);
            }
            break 'polled Some(Event::NotAdmitted(refusal));
        }
        if !H::SENDS_IN_CALL
            && let Some(not_sent) = parts.send(Which::Main, messages, now, cx)
        {
            break 'polled Some(not_sent);
        }
        match parts.poll_attempt(Which::Main, messages, true, cx) {
            Event::Succeeded(response) => {
                let report = parts.running.finish_success();
                parts.running.announce_end(report);
                return local.end(messages, Ok(response), report);
            }
            Event::Pending => {
                local.store();
                let Stage::Running(running) = stage else { return Poll::Pending };
                return Parts { running, service, main, spans }.wait_for_attempt(messages, cx);
            }
            event => Some(event),
        }
    };

    local.store();
    let Stage::Running(running) = stage else { return Poll::Pending };
    if has_spans && spans.is_none() {
        let summary = main.request.as_ref().and_then(|it| messages.replay().summarize(it));
        **spans = Some(CallSpans::open(running.call.policy.name(), summary));
    }
    Parts { running, service, main, spans }.poll_until_idle(messages, event, cx)
}

/// A running call that has not been put in its driver yet. A panic puts it there too, so that its
/// permits are returned when the driver is dropped.
struct NotStored<'a, Start, H: Host, Req, Saved, F> {
    running: ManuallyDrop<Option<Running<H, Req, Saved, F>>>,
    stage: &'a mut Stage<Start, Running<H, Req, Saved, F>>,
}

impl<Start, H: Host, Req, Saved, F> NotStored<'_, Start, H, Req, Saved, F> {
    #[inline(always)]
    fn store(self) {
        ManuallyDrop::new(self).move_to_stage();
    }

    #[inline(always)]
    fn move_to_stage(&mut self) {
        if let Some(running) = self.running.take() {
            // The old stage is empty. Forgetting it saves a call of its destructor.
            mem::forget(mem::replace(self.stage, Stage::Running(running)));
        }
    }

    /// Makes the output of a call that has ended, and drops the call. It is taken apart first, so that
    /// no destructor needs a reference to the whole of it.
    #[inline(always)]
    fn end<M: Messages<Req, Res, E, Host = H>, Res, E>(
        self,
        messages: &M,
        result: Result<M::Response, M::Failure>,
        report: Report,
    ) -> Poll<M::Output> {
        let Some(running) = ManuallyDrop::new(self).running.take() else { return Poll::Pending };
        let body = running.unwatched_body();
        let Running { call, main: _main, hedge: _hedge, timer: _timer, .. } = running;
        let (host, _hop) = call.into_parts();
        Poll::Ready(messages.output(&host, result, report, body))
    }
}

impl<Start, H: Host, Req, Saved, F> Drop for NotStored<'_, Start, H, Req, Saved, F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.move_to_stage();
    }
}
