//! The life of one attempt. The preset, each control's layer and `start_call` all use this.
//!
//! An attempt is [admitted](Attempt::admit), waits for the client, is sent, and is polled until it has a
//! result. That is [judged](Attempt::judge) and [recorded](Attempt::record), which gives the control its
//! permit back. An attempt that does not get that far is [released](Attempt::release).

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project::pin_project;
use tower_service::Service;

use crate::context::below::Below;
use crate::context::frame::{Frame, Origin, OwnFrame};
use crate::context::heard::{Heard, Unsent};
use crate::context::stack::Phase;
use crate::context::terms::Terms;
use crate::control::combine::ask;
use crate::control::{AfterBody, AttemptEnd, AttemptStart, Control, Turn};
use crate::outcome::{Health, Verdict};
use crate::rare::Rare;
use crate::rejection::deadline_exceeded;
use crate::replica::ReplicaListener;
use crate::time::{Time, TimeLimit, nanos};
use crate::{ErrorKind, Outcome, Rejection};

/// One attempt under the control `K`. It must not be dropped while it holds a permit.
#[pin_project]
pub struct Attempt<K: Control, Req, F> {
    stage: Stage,
    permit: Rare<K::Permit>,
    /// Its frame has the attempt's number, route and time.
    #[pin]
    below: Below<F, Req>,
    /// A call made inside has waited for a control.
    has_waited_inside: bool,
    is_counted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It needs its turn from the control.
    Asking,
    InFlight,
    /// It has gone to a layer below, whose own control keeps it waiting. It holds no permit meanwhile,
    /// and goes back to asking when that wait is over.
    HeldBelow,
    Ended,
}

/// What has come of polling an attempt.
#[derive(Debug)]
pub enum Event<Res, E> {
    /// It has not been sent. Poll it again when the task is woken, and at this time at the latest.
    Waiting(Time),
    /// A layer below has stopped holding it back, so it needs its own turn again.
    AsksAgain,
    /// It has been sent, and has no result yet.
    InFlight,
    /// It will not be sent.
    Refused(Rejection),
    /// The client's `poll_ready` has failed.
    ClientFailed(E),
    /// The service has given its result.
    Answered(Result<Res, E>),
}

impl<K: Control, Req, F> Attempt<K, Req, F> {
    /// An attempt that will run in `frame`.
    #[inline]
    pub fn new(request: Req, frame: OwnFrame) -> Self {
        Self {
            stage: Stage::Asking,
            permit: Rare::none(),
            below: Below::idle(frame, Some(request)),
            has_waited_inside: false,
            is_counted: false,
        }
    }

    /// The first attempt of a call that has not started. It must be [opened](Self::open).
    #[inline]
    pub fn unopened(request: Req) -> Self {
        Self::new(request, OwnFrame::default())
    }

    /// The frame of an [unopened](Self::unopened) attempt, to be filled in.
    #[inline]
    pub fn open(self: Pin<&mut Self>) -> &mut Frame {
        self.project().below.blank_frame()
    }

    /// The request, until it is sent.
    #[inline]
    pub fn request(self: Pin<&mut Self>) -> Option<&mut Req> {
        self.project().below.request().map(|(request, _)| request)
    }

    /// Polls an attempt that is not [asking](Self::is_asking).
    #[inline]
    pub fn poll<Res, E>(
        mut self: Pin<&mut Self>,
        control: &K,
        cx: &mut Context<'_>,
    ) -> Event<Res, E>
    where
        F: Future<Output = Result<Res, E>>,
    {
        let mut this = self.as_mut().project();
        let poll = this.below.as_mut().poll(*this.stage == Stage::HeldBelow, cx);
        let heard = &this.below.frame.heard;
        *this.has_waited_inside |= heard.inner_calls.waited;
        match (poll, heard.own_call.unsent) {
            (Poll::Ready(result), _) => Event::Answered(result),
            (Poll::Pending, None) => Event::InFlight,
            (Poll::Pending, Some(unsent)) => self.wait_below(control, unsent),
        }
    }

    /// Hands the request to the client, if the control and the client are ready for that. `service` is
    /// what to send it through, or else what to fail with when its turn comes. `prepare` is given the
    /// request just before it is sent.
    #[inline]
    pub fn send<S: Service<Req, Future = F>, Res>(
        mut self: Pin<&mut Self>,
        control: &K,
        mut service: Result<&mut S, Rejection>,
        now: Time,
        prepare: impl FnOnce(&mut Req, &Frame, Time),
        cx: &mut Context<'_>,
    ) -> Result<(), Event<Res, S::Error>> {
        if let Some(ask_again) =
            self.as_mut().admit(control, now, cx.waker()).map_err(Event::Refused)?
        {
            return Err(self.wait(Unsent::Held, ask_again));
        }
        let client = service.as_deref_mut().ok().filter(|_| !self.below.is_running());
        match client.map(|client| client.poll_ready(cx)) {
            Some(Poll::Pending) => return Err(self.wait(Unsent::Held, Time::NEVER)),
            Some(Poll::Ready(Err(error))) => return Err(Event::ClientFailed(error)),
            Some(Poll::Ready(Ok(()))) | None => {}
        }
        if self.below.is_above(Phase::Holding) {
            // The layer above polls again at once, but a `FuturesUnordered` in between passes that on
            // only to a future that has been woken.
            cx.waker().wake_by_ref();
            return Err(self.wait(Unsent::Ready, Time::NEVER));
        }
        self.as_mut().start();
        let mut below = self.project().below;
        if let Some((request, frame)) = below.as_mut().request() {
            let service = service.map_err(Event::Refused)?;
            prepare(request, frame, now);
            below.call(|request| service.call(request));
        }
        Ok(())
    }

    /// Gives the permit back, because a layer below has not sent the attempt.
    #[cold]
    fn wait_below<Res, E>(mut self: Pin<&mut Self>, control: &K, unsent: Unsent) -> Event<Res, E> {
        self.as_mut().give_permit_back(control);
        let this = self.project();
        let (stage, event) = match unsent {
            Unsent::Held => (Stage::HeldBelow, Event::Waiting(this.below.frame.stack.call_ends)),
            Unsent::Ready => (Stage::Asking, Event::AsksAgain),
        };
        *this.stage = stage;
        event
    }

    /// Asks the deadline and then the control whether the attempt may be sent. If it has to wait, this
    /// gives the time at which to ask again.
    #[inline]
    pub fn admit(
        self: Pin<&mut Self>,
        control: &K,
        now: Time,
        waker: &Waker,
    ) -> Result<Option<Time>, Rejection> {
        let this = self.project();
        admit(control, this.permit, this.below.frame_mut(), now, waker)
    }

    #[cold]
    fn wait<Res, E>(self: Pin<&mut Self>, unsent: Unsent, until: Time) -> Event<Res, E> {
        let frame = self.frame_mut();
        frame.heard.own_call.unsent = Some(unsent);
        Event::Waiting(until.min(frame.stack.call_ends))
    }

    /// Starts the time of an attempt that has been admitted.
    #[inline]
    pub fn start(self: Pin<&mut Self>) {
        let this = self.project();
        start_time(this.below.frame_mut());
        *this.has_waited_inside = false;
        *this.stage = Stage::InFlight;
    }

    /// The attempt's end, as far as the classifier's `verdict` tells.
    #[inline]
    pub fn end(&self, verdict: Verdict) -> AttemptEnd {
        let Frame { limit, heard, stack, .. } = self.frame();
        AttemptEnd::new(limit.with_timeout(heard.own_call.attempt_timeout), verdict, stack.route)
    }

    /// Corrects `end` by what the layers below have said. It fails if one of them has refused the attempt.
    #[inline]
    pub fn judge(
        &self,
        end: &mut AttemptEnd,
        is_error: bool,
        now: impl Fn() -> Time,
    ) -> Result<(), ErrorKind> {
        let (own_call, AttemptEnd { verdict, limit, .. }) = (&self.heard().own_call, end);
        // A rejection that is not in the result was ignored, or replaced with a fallback.
        let is_returned = |kind: &ErrorKind| {
            is_error && (verdict.rejected == Some(*kind) || own_call.rejection_is_hidden)
        };
        match own_call.rejected.filter(is_returned) {
            Some(kind) if own_call.unsent.is_some() => return Err(kind),
            Some(_) => *verdict = Outcome::timeout().0,
            // A call made inside inherits this attempt's deadline, and may notice its end first.
            None if verdict.rejected.is_some_and(|kind| kind.rule().was_sent)
                && now() >= limit.ends =>
            {
                *verdict = Outcome::timeout().0;
            }
            None if verdict.unprocessed => verdict.health = Health::Neutral,
            None => {}
        }
        Ok(())
    }

    /// Tells the control how the attempt ended. If that depends on the response's body, this returns what
    /// to tell.
    #[inline]
    pub fn record(
        mut self: Pin<&mut Self>,
        control: &K,
        end: &mut AttemptEnd,
    ) -> Option<AfterBody> {
        // Time that a call made inside has spent waiting in this process is not the dependency's doing.
        if end.verdict.health == Health::TimedOut
            && (self.has_waited_inside || self.heard().inner_calls.waited)
        {
            end.verdict.health = Health::Neutral;
        }
        let replica = self.as_mut().tell_replica(end);
        let this = self.project();
        *this.stage = Stage::Ended;
        let permit = this.permit.take()?;
        if end.verdict.health == Health::Deferred {
            let controls = control.record_headers(permit, end);
            return match replica {
                Some(replica) => Some(replica.after_body(controls)),
                None => controls,
            };
        }
        control.record(permit, end);
        None
    }

    /// Tells the set of replicas below, if there is one, how the attempt ended.
    #[inline]
    pub(crate) fn tell_replica(self: Pin<&mut Self>, end: &AttemptEnd) -> Option<ReplicaListener> {
        self.frame_mut().heard.replica.take().inspect(|replica| replica.tell(end))
    }

    /// Ends an attempt that was not sent or is no longer wanted, which is neutral for every control.
    pub fn release(mut self: Pin<&mut Self>, control: &K) {
        self.as_mut().project().below.drop_future(true);
        self.as_mut().give_permit_back(control);
        let this = self.project();
        *this.stage = Stage::Ended;
        this.below.take_request();
    }

    /// Drops the future of an attempt whose time is up.
    pub fn time_out(self: Pin<&mut Self>) {
        self.project().below.drop_future(false);
    }

    /// Drops an attempt whose caller has left at `now`. If it was in flight, this gives its end, to
    /// [`record`](Self::record). Otherwise it is released.
    pub fn abandon(mut self: Pin<&mut Self>, control: &K, now: Time) -> Option<AttemptEnd> {
        if self.stage != Stage::InFlight || self.below.is_above(Phase::Cancelling) {
            self.release(control);
            return None;
        }
        self.as_mut().time_out();
        Some(self.end(Outcome::timeout().0).dropped_at(now))
    }

    fn give_permit_back(self: Pin<&mut Self>, control: &K) {
        if let Some(permit) = self.project().permit.take() {
            control.release(permit);
        }
    }

    /// Sets whether the attempt's call has counted it as sent, and returns whether it had.
    #[inline]
    pub fn set_counted(self: Pin<&mut Self>, is_counted: bool) -> bool {
        mem::replace(self.project().is_counted, is_counted)
    }

    /// Whether its call has counted it, and knows where it went.
    #[inline]
    pub(crate) fn is_known_to_call(&self) -> bool {
        self.is_counted && self.heard().went.replica.is_none()
    }

    /// Sets whether the attempt should go to a later tier of replicas than the one before it.
    pub(crate) fn set_leaves_tier(&mut self, leaves_tier: bool) {
        self.below.frame.stack.leaves_tier = leaves_tier;
    }

    /// Captures the context of a control layer's attempt at the layer's first poll, and sets the `terms` that
    /// follow from it.
    #[inline]
    pub(crate) fn rejoin(
        self: Pin<&mut Self>,
        origin: Origin,
        terms: impl FnOnce(&mut Frame, bool, Time) -> Terms,
    ) -> Terms {
        let started = self.limit().started;
        let (frame, is_joined) = self.project().below.capture(origin);
        let terms = terms(frame, is_joined, started);
        let limit = TimeLimit::attempt(started, terms.timeout, terms.allowed);
        (frame.terms, frame.limit) = (terms, limit.within(frame.stack.call_ends));
        terms
    }

    /// Passes what has been said about the attempt to the layer above.
    pub(crate) fn pass_up(self: Pin<&mut Self>) {
        self.project().below.pass_up();
    }

    /// Whether the attempt must be [sent](Self::send) before it is polled.
    #[inline]
    pub fn is_asking(&self) -> bool {
        self.stage == Stage::Asking
    }

    /// Whether the attempt has not ended.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.stage != Stage::Ended
    }

    /// Whether the attempt has been sent and has not ended.
    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.stage == Stage::InFlight
    }

    /// The attempt's time since it was sent.
    #[inline]
    pub fn limit(&self) -> &TimeLimit {
        &self.below.frame.limit
    }

    /// The context in which the attempt runs.
    #[inline]
    pub fn frame(&self) -> &Frame {
        &self.below.frame
    }

    /// That context, to change or to enter.
    #[inline]
    pub fn frame_mut(self: Pin<&mut Self>) -> &mut Frame {
        self.project().below.frame_mut()
    }

    /// What the layers below have said about the attempt.
    #[inline]
    pub fn heard(&self) -> &Heard {
        &self.below.frame.heard
    }

    /// Makes an attempt inside a layer's `Service::call`, and takes its first step. If its turn has come
    /// and there is a `call`, it is sent with that. If it is refused, this fills `refusal`.
    #[inline]
    pub(crate) fn start_in_call(
        request: Req,
        mut frame: OwnFrame,
        control: &K,
        now: Time,
        call: Option<impl FnOnce(Req) -> F>,
        refusal: &mut Option<Rejection>,
    ) -> Self {
        struct Held<'a, K: Control>(Rare<K::Permit>, &'a K);

        impl<K: Control> Drop for Held<'_, K> {
            /// There is a permit left only if the inner service has panicked in `call`.
            #[inline]
            fn drop(&mut self) {
                if let Some(permit) = self.0.take() {
                    self.1.release(permit);
                }
            }
        }

        let Held(permit, _) = &mut Held(Rare::none(), control);
        let turn = admit(control, permit, &mut frame, now, Waker::noop());
        *refusal = turn.err();
        let (stage, below) = match call.filter(|_| turn == Ok(None)) {
            Some(call) => {
                start_time(&mut frame);
                (Stage::InFlight, Below::called(frame, || call(request)))
            }
            None => (Stage::Asking, Below::idle(frame, Some(request))),
        };
        let permit = permit.take().into();
        Self { stage, permit, below, has_waited_inside: false, is_counted: false }
    }
}

/// See [`Attempt::admit`].
#[inline(always)]
fn admit<K: Control>(
    control: &K,
    permit: &mut Option<K::Permit>,
    frame: &mut Frame,
    now: Time,
    waker: &Waker,
) -> Result<Option<Time>, Rejection> {
    let (terms, call_ends) = (&frame.terms, frame.stack.call_ends);
    if now >= call_ends && !terms.must_be_sent {
        return Err(deadline_exceeded(true));
    }
    frame.limit = TimeLimit::attempt(now, terms.timeout, terms.allowed).within(call_ends);
    match ask(control, permit, &AttemptStart::new(frame), waker) {
        Turn::Now => Ok(None),
        Turn::Never(rejection) => Err(rejection),
        turn => {
            frame.heard.inner_calls.waited = true;
            let wait = if let Turn::After(wait) = turn { nanos(wait) } else { u64::MAX };
            Ok(Some(now.plus(wait.max(1)).min(call_ends)))
        }
    }
}

#[inline]
fn start_time(frame: &mut Frame) {
    frame.inherited.deadline = frame.limit.ends;
    // The wait is over before the attempt's time starts, so it does not excuse a timeout.
    frame.heard.inner_calls.waited = false;
}

impl<K: Control, Req, F> std::fmt::Debug for Attempt<K, Req, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}
