//! Carries out the engine's decisions for a Tower service: waits for readiness, sends attempts, and
//! runs the timer. The layer and the `Dependency` preset both use it. It decides nothing itself.

mod first_poll;
mod host;
mod lane;
mod log;
mod running;
mod send;
mod spans;
mod step;

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use stormbreak_core::Replay;
use stormbreak_core::internal::{Call, CallId, Rare};
use tower_service::Service;

pub use host::{Host, Messages};
use lane::Exchange;
pub use log::log_decision;
use running::{Parts, Running};
pub use spans::CallSpans;
pub(crate) use spans::FirstSpans;

/// One call. `F` is the future of the service `S`.
///
/// A future is moved several times before it is first polled, and never afterwards. So until then the
/// driver holds only `Start`, which is the least that its host needs to start the call.
// Only `H` has a bound. With `S: Service<Req>` here, rustc fails to prove that users' futures are
// `Send`.
#[pin_project(PinnedDrop)]
pub struct Driver<H: Host, Start, S, Req, Saved, F> {
    stage: Stage<Start, Running<H, Req, Saved, F>>,
    service: S,
    /// The first attempt, and then each retry.
    #[pin]
    main: Exchange<Req, F>,
    spans: Rare<CallSpans>,
}

enum Stage<Start, Running> {
    /// This is `None` only while the call is being started.
    Unstarted(Option<Start>),
    Running(Running),
}

/// A call that its host has just started.
#[derive(Debug)]
pub struct Started<H, Saved> {
    /// The engine's state.
    pub call: Call<H, Saved>,
    /// The call's id in its stack.
    pub id: CallId,
    /// The deadline ends at the response's headers.
    pub long_stream: bool,
}

impl<H: Host, Start, S, Req, Saved, F> Driver<H, Start, S, Req, Saved, F> {
    /// Makes a call whose first attempt is sent when it is polled.
    #[inline(always)]
    pub fn new(start: Start, service: S, request: Req) -> Self {
        let (stage, main) = (Stage::Unstarted(Some(start)), Exchange::unsent(request));
        Self { stage, service, main, spans: Rare::NONE }
    }

    /// Makes a call whose first attempt has been sent. `service` is for its retries. Only a host with no
    /// controls may do this.
    #[inline(always)]
    pub(crate) fn sent(start: Start, service: S, future: F, spans: FirstSpans) -> Self {
        let main = Exchange { request: None, future: Some(future), span: spans.attempt };
        Self { stage: Stage::Unstarted(Some(start)), service, main, spans: spans.call }
    }

    /// Drives the call to its end. The first poll starts it, by passing `begin` the request unless that
    /// has been sent.
    #[inline(always)]
    pub fn poll<M, Res, E>(
        self: Pin<&mut Self>,
        messages: &M,
        cx: &mut Context<'_>,
        begin: impl FnOnce(Start, Option<&mut Req>) -> Started<H, Saved>,
    ) -> Poll<M::Output>
    where
        S: Service<Req, Future = F, Response = Res, Error = E>,
        F: Future<Output = Result<Res, E>>,
        M: Messages<Req, Res, E, Host = H, Replay: Replay<Req, Saved = Saved>>,
    {
        let this = self.project();
        let (service, main, spans) = (this.service, this.main, this.spans);
        let Stage::Running(running) = this.stage else {
            return first_poll::poll(this.stage, service, main, spans, messages, cx, begin);
        };
        H::before_poll(&mut running.call);
        Parts { running, service, main, spans }.poll(messages, cx)
    }
}

#[pinned_drop]
impl<H: Host, Start, S, Req, Saved, F> PinnedDrop for Driver<H, Start, S, Req, Saved, F> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        let this = self.project();
        if let Stage::Running(running) = this.stage
            && running.call.is_running()
        {
            Parts { running, service: this.service, main: this.main, spans: this.spans }.abandon();
        }
    }
}

impl<H: Host, Start, S, Req, Saved, F> std::fmt::Debug for Driver<H, Start, S, Req, Saved, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
