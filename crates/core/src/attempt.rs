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
use crate::control::combine::ask;
use crate::control::late::LateOutcome;
use crate::control::{AttemptEnd, AttemptStart, Control, Turn};
use crate::outcome::{Health, Verdict};
use crate::rejection::deadline_exceeded;
use crate::replica::ReplicaListener;
use crate::time::{Time, TimeLimit, nanos};
use crate::{ErrorKind, Outcome, Rejection};

/// One attempt under the control `K`. It must not be dropped while it holds a permit.
#[pin_project]
pub struct Attempt<K: Control, Req, F> {
    stage: Stage,
    permit: Option<K::Permit>,
    /// `None` once it has been sent.
    request: Option<Req>,
    /// Its frame has the attempt's number and route.
    #[pin]
    below: Below<F>,
    terms: Terms,
    /// Its time since it was sent. Before that, the time that it would have.
    limit: TimeLimit,
    /// A call made inside has waited for a control.
    has_waited_inside: bool,
    is_counted: bool,
}

/// How much time an attempt gets. Its call's deadline is in its frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// Its own time in nanoseconds, which starts when it is sent.
    pub timeout: u64,
    /// The nanoseconds that the settings allow its call.
    pub allowed: u64,
    /// Its caller is prepared to wait for a control.
    pub may_wait: bool,
    /// When its call was made, if that is patient and this is not a hedge.
    pub patient_since: Option<Time>,
    /// It is sent even after the deadline, because its layer has no other result to give.
    pub must_be_sent: bool,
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
    pub fn new(request: Req, frame: impl Into<OwnFrame>, terms: Terms) -> Self {
        Self {
            stage: Stage::Asking,
            permit: None,
            request: Some(request),
            below: Below::new(frame, None),
            terms,
            limit: TimeLimit::call(Time(0), 0),
            has_waited_inside: false,
            is_counted: false,
        }
    }

    /// The first attempt of a call that has not started. It must be [opened](Self::open).
    #[inline]
    pub fn unopened(request: Req) -> Self {
        Self::new(request, OwnFrame::default(), Terms::default())
    }

    /// Gives an [unopened](Self::unopened) attempt what it runs under.
    #[inline]
    pub fn open(self: Pin<&mut Self>, (frame, terms): (OwnFrame, Terms)) {
        let this = self.project();
        *this.terms = terms;
        this.below.set_frame(frame);
    }

    /// The request, until it is sent.
    #[inline]
    pub fn request(self: Pin<&mut Self>) -> Option<&mut Req> {
        self.project().request.as_mut()
    }

    /// Takes the attempt as far as it can go. `service` is what to send it through, or else what to
    /// fail with when its turn comes. `now` reads the clock. `prepare` is given the request just before it
    /// is sent.
    #[inline]
    pub fn poll<S, Res, E>(
        mut self: Pin<&mut Self>,
        control: &K,
        mut service: Result<&mut S, Rejection>,
        now: impl Fn() -> Time,
        mut prepare: impl FnMut(&mut Req, &Frame, Time),
        cx: &mut Context<'_>,
    ) -> Event<Res, E>
    where
        S: Service<Req, Future = F, Error = E>,
        F: Future<Output = Result<Res, E>>,
    {
        loop {
            if self.stage == Stage::Asking {
                let now = now();
                match self.as_mut().admit(control, now, cx.waker()) {
                    Ok(None) => {}
                    Ok(Some(ask_again)) => return self.wait(Unsent::Held, ask_again),
                    Err(rejection) => return Event::Refused(rejection),
                }
                let client = service.as_deref_mut().ok().filter(|_| self.request.is_some());
                match client.map(|client| client.poll_ready(cx)) {
                    Some(Poll::Pending) => return self.wait(Unsent::Held, Time::NEVER),
                    Some(Poll::Ready(Err(error))) => return Event::ClientFailed(error),
                    Some(Poll::Ready(Ok(()))) | None => {}
                }
                if self.below.is_above(Phase::Holding) {
                    // The layer above polls again at once, but a `FuturesUnordered` in between
                    // passes that on only to a future that has been woken.
                    cx.waker().wake_by_ref();
                    return self.wait(Unsent::Ready, Time::NEVER);
                }
                self.as_mut().start();
                let this = self.as_mut().project();
                if let Some(request) = this.request {
                    let service = match &mut service {
                        Ok(service) => service,
                        Err(rejection) => return Event::Refused(*rejection),
                    };
                    prepare(request, &this.below.frame, now);
                    this.below.call(|| Some(service.call(this.request.take()?)));
                }
            }

            let mut this = self.as_mut().project();
            let poll = this.below.as_mut().poll(*this.stage == Stage::HeldBelow, cx);
            *this.has_waited_inside |= this.below.frame.heard.inner_calls.waited;
            if let Poll::Ready(result) = poll {
                return Event::Answered(result);
            }
            let Some(unsent) = self.heard().own_call.unsent else { return Event::InFlight };
            self.as_mut().give_permit_back(control);
            if unsent == Unsent::Held {
                *self.as_mut().project().stage = Stage::HeldBelow;
                return Event::Waiting(self.below.frame.stack.call_ends);
            }
            *self.as_mut().project().stage = Stage::Asking;
        }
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
        let frame = &this.below.frame;
        let (terms, call_ends) = (*this.terms, frame.stack.call_ends);
        if now >= call_ends && !terms.must_be_sent {
            return Err(deadline_exceeded(true));
        }
        let limit = TimeLimit::attempt(now, terms.timeout, terms.allowed).within(call_ends);
        *this.limit = limit;
        let mut start = AttemptStart::new(limit, frame, terms.may_wait);
        start.patient_since = terms.patient_since;
        match ask(control, this.permit, &start, waker) {
            Turn::Now => Ok(None),
            Turn::Never(rejection) => Err(rejection),
            turn => {
                this.below.frame_mut().heard.inner_calls.waited = true;
                let wait = if let Turn::After(wait) = turn { nanos(wait) } else { u64::MAX };
                Ok(Some(now.plus(wait.max(1)).min(call_ends)))
            }
        }
    }

    fn wait<Res, E>(self: Pin<&mut Self>, unsent: Unsent, until: Time) -> Event<Res, E> {
        let frame = self.frame_mut();
        frame.heard.own_call.unsent = Some(unsent);
        Event::Waiting(until.min(frame.stack.call_ends))
    }

    /// Starts the time of an attempt that has been admitted.
    #[inline]
    pub fn start(self: Pin<&mut Self>) {
        let this = self.project();
        let frame = this.below.frame_mut();
        frame.inherited.deadline = this.limit.ends;
        // The wait is over before the attempt's time starts, so it does not excuse a timeout.
        (frame.heard.inner_calls.waited, *this.has_waited_inside) = (false, false);
        *this.stage = Stage::InFlight;
    }

    /// The attempt's end, as far as the classifier's `verdict` tells.
    #[inline]
    pub fn end(&self, verdict: Verdict) -> AttemptEnd {
        let limit = self.limit.with_timeout(self.heard().own_call.attempt_timeout);
        AttemptEnd::new(limit, verdict, self.below.frame.stack.route)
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
    ) -> Option<LateOutcome> {
        // Time that a call made inside has spent waiting in this process is not the dependency's doing.
        let has_waited = self.has_waited_inside || self.heard().inner_calls.waited;
        if end.verdict.health == Health::TimedOut && has_waited {
            end.verdict.health = Health::Neutral;
        }
        let replica = self.as_mut().tell_replica(end);
        let this = self.project();
        *this.stage = Stage::Ended;
        let permit = this.permit.take()?;
        if end.verdict.health == Health::Deferred {
            let controls = control.record_headers(permit, end);
            let after_body = match replica {
                Some(replica) => replica.after_body(controls),
                None => controls?,
            };
            return Some(LateOutcome::new(after_body, end));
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
        (*this.stage, *this.request) = (Stage::Ended, None);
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
        let this = self.project();
        let (frame, is_joined) = this.below.capture(origin);
        let terms = terms(frame, is_joined, this.limit.started);
        let limit = TimeLimit::attempt(this.limit.started, terms.timeout, terms.allowed);
        (*this.terms, *this.limit) = (terms, limit.within(frame.stack.call_ends));
        terms
    }

    /// Passes what has been said about the attempt to the layer above.
    pub(crate) fn pass_up(self: Pin<&mut Self>) {
        self.project().below.pass_up();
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
        &self.limit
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
}

impl<K: Control, Req> Attempt<K, Req, ()> {
    /// Takes the first step inside a layer's `Service::call`, where the attempt is not pinned yet. If its
    /// turn has come and there is a `call`, it is sent with that.
    #[inline]
    pub(crate) fn start_in_call<F>(
        self,
        control: &K,
        now: Time,
        call: Option<impl FnOnce(Req) -> F>,
    ) -> (Attempt<K, Req, F>, Option<Rejection>) {
        struct Unpinned<'a, K: Control, Req>(Attempt<K, Req, ()>, &'a K);

        impl<K: Control, Req> Drop for Unpinned<'_, K, Req> {
            /// There is a permit left only if the inner service has panicked in `call`.
            fn drop(&mut self) {
                Pin::new(&mut self.0).give_permit_back(self.1);
            }
        }

        let Unpinned(this, _) = &mut Unpinned(self, control);
        let turn = Pin::new(&mut *this).admit(control, now, Waker::noop());
        let call = call.filter(|_| turn == Ok(None));
        let sending = call.and_then(|call| {
            Pin::new(&mut *this).start();
            Some((call, this.request.take()?))
        });
        let frame = mem::take(&mut this.below.frame);
        let below = match sending {
            Some((call, request)) => Below::called(frame, || call(request)),
            None => Below::new(frame, None),
        };
        let Self { stage, terms, limit, has_waited_inside, is_counted, .. } = *this;
        let (permit, request) = (this.permit.take(), this.request.take());
        let attempt =
            Attempt { stage, permit, request, below, terms, limit, has_waited_inside, is_counted };
        (attempt, turn.err())
    }
}

impl<K: Control, Req, F> std::fmt::Debug for Attempt<K, Req, F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}
