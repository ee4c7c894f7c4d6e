//! What travels upward, from a layer to the layers above it. A call that succeeds sends none.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

use super::local;
use super::stack::CallId;
use crate::{ErrorKind, StopReason};

/// What a layer learns from the layers below it while it polls them.
///
/// All but [`inner_calls`](Self::inner_calls) is about the listening layer's own call. Feedback about
/// any other call never reaches those fields.
#[derive(Clone, Copy, Debug)]
pub struct Feedback {
    /// The call that this feedback is about.
    pub call: CallId,
    /// The nanoseconds that a per-attempt timeout below allows, or 0 if there is none.
    pub attempt_timeout: u64,
    /// The nanoseconds after which a paused attempt may be sent, or 0 if it may not wait.
    pub resume_after: u64,
    /// A layer below refused the attempt, or ended it because its time ran out.
    pub rejected: Option<ErrorKind>,
    /// The breaker below is not closed.
    pub circuit_open: bool,
    /// A control below is holding traffic back, so this is no time for a hedge.
    pub blocks_hedges: bool,
    /// What is known of every call made inside, to any dependency.
    pub inner_calls: InnerCalls,
}

/// What any enclosing code may learn of the calls made inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InnerCalls {
    /// One failed after it had been retried, here or by a hop below. Retrying it again would
    /// multiply the attempts.
    pub already_retried: bool,
    /// One failed while its breaker was not closed.
    pub met_open_circuit: bool,
    /// A control refused to send one, for this reason.
    pub refused: Option<StopReason>,
    /// One has run out of time and cannot fail by itself, so a deadline layer has to end it.
    pub needs_timeout: bool,
}

struct Listeners {
    /// How many listeners this thread is inside.
    count: Cell<u32>,
    /// The call that the closest one works on.
    call: Cell<CallId>,
    /// The number of the listener for which the last entry of `UNREAD` is meant, or 0 if it is empty.
    last_unread: Cell<u32>,
}

thread_local! {
    static LISTENERS: Listeners = const {
        Listeners { count: Cell::new(0), call: Cell::new(CallId::NONE), last_unread: Cell::new(0) }
    };
    /// Feedback that has been sent and not yet read, with its listener's number. There is at most one
    /// entry for each listener, and the closest listener's is last.
    static UNREAD: RefCell<Vec<(u32, Feedback)>> = const { RefCell::new(Vec::new()) };
}

impl InnerCalls {
    /// Nothing is known.
    pub const NOTHING: Self = Self {
        already_retried: false,
        met_open_circuit: false,
        refused: None,
        needs_timeout: false,
    };

    /// Adds `later` to what is known.
    #[inline(always)]
    pub fn merge(&mut self, later: Self) {
        self.already_retried |= later.already_retried;
        self.met_open_circuit |= later.met_open_circuit;
        self.refused = later.refused.or(self.refused);
        self.needs_timeout |= later.needs_timeout;
    }

    /// Adds to what the closest enclosing listener knows of the calls made inside it.
    #[inline]
    pub fn report(change: impl FnOnce(&mut Self)) {
        send_feedback(CallId::NONE, |feedback| change(&mut feedback.inner_calls));
    }
}

impl Feedback {
    /// Empty feedback about `call`.
    #[inline(always)]
    pub const fn about(call: CallId) -> Self {
        Self {
            call,
            attempt_timeout: 0,
            resume_after: 0,
            rejected: None,
            circuit_open: false,
            blocks_hedges: false,
            inner_calls: InnerCalls::NOTHING,
        }
    }

    /// Runs `work`, and adds the feedback that it sends to this.
    #[inline(always)]
    pub fn listen<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let listening = Listening::start(self.call);
        let result = work();
        listening.add_to(self);
        result
    }

    /// Runs `work`, and passes its result and its feedback about `call` to `then`. There is a copy of
    /// `then` for empty feedback, which the compiler can make much shorter.
    #[inline(always)]
    pub fn listen_then<R, T>(
        call: CallId,
        work: impl FnOnce() -> R,
        then: impl FnOnce(R, Self) -> T,
    ) -> T {
        #[cold]
        #[inline(never)]
        fn with_unread<R, T>(call: CallId, result: R, then: impl FnOnce(R, Feedback) -> T) -> T {
            then(result, take_unread().unwrap_or(Feedback::about(call)))
        }

        let listening = Listening::start(call);
        let result = work();
        match ManuallyDrop::new(listening).stop() {
            true => with_unread(call, result, then),
            false => then(result, Self::about(call)),
        }
    }

    /// Whether a control below refused the attempt, so that it was never sent.
    #[inline]
    pub fn was_refused(&self) -> bool {
        self.rejected.is_some_and(|kind| !kind.rule().was_sent)
    }

    /// Passes this feedback on to the closest enclosing listener. One that works on another call gets
    /// only the part about inner calls.
    #[inline(always)]
    pub fn pass_up(&self) {
        let says_something = self.attempt_timeout != 0
            || self.rejected.is_some()
            || self.circuit_open
            || self.blocks_hedges
            || self.inner_calls != InnerCalls::NOTHING;
        if says_something && local(&LISTENERS, |listeners| listeners.count.get()) > 0 {
            self.deliver();
        }
    }

    fn deliver(self) {
        let (number, call) =
            local(&LISTENERS, |listeners| (listeners.count.get(), listeners.call.get()));
        // This fails only while the thread is exiting.
        let _ = UNREAD.try_with(|unread| {
            let mut unread = unread.borrow_mut();
            if local(&LISTENERS, |listeners| listeners.last_unread.replace(number)) != number {
                unread.push((number, Self::about(call)));
            }
            if let Some((_, feedback)) = unread.last_mut() {
                feedback.merge(&self);
            }
        });
    }

    #[inline(always)]
    fn merge(&mut self, later: &Self) {
        self.inner_calls.merge(later.inner_calls);
        if self.call == later.call {
            if later.attempt_timeout != 0 {
                self.attempt_timeout = later.attempt_timeout;
            }
            if later.rejected.is_some() {
                (self.rejected, self.resume_after) = (later.rejected, later.resume_after);
            }
            self.circuit_open |= later.circuit_open;
            self.blocks_hedges |= later.blocks_hedges;
        }
    }
}

/// Passes to the closest enclosing listener what `fill` writes into empty feedback about `call`.
#[inline]
pub fn send_feedback(call: CallId, fill: impl FnOnce(&mut Feedback)) {
    let mut feedback = Feedback::about(call);
    fill(&mut feedback);
    feedback.pass_up();
}

/// While this exists, feedback waits for this listener and does not reach the one outside.
#[derive(Debug)]
#[must_use]
pub struct Listening {
    outer_call: CallId,
}

impl Listening {
    /// Starts to listen for feedback about `call`. Listeners must stop in reverse order.
    #[inline(always)]
    pub fn start(call: CallId) -> Self {
        super::last_report::forget_call();
        let outer_call = local(&LISTENERS, |listeners| {
            listeners.count.set(listeners.count.get() + 1);
            listeners.call.replace(call)
        });
        Self { outer_call }
    }

    /// Stops listening, and adds the feedback that has been sent to `heard`.
    #[inline(always)]
    pub fn add_to(self, heard: &mut Feedback) {
        if ManuallyDrop::new(self).stop()
            && let Some(unread) = take_unread()
        {
            heard.merge(&unread);
        }
    }

    /// Stops listening, and says whether there is feedback to [take](take_unread).
    #[inline(always)]
    fn stop(&self) -> bool {
        local(&LISTENERS, |listeners| {
            listeners.call.set(self.outer_call);
            listeners.count.replace(listeners.count.get() - 1) == listeners.last_unread.get()
        })
    }
}

impl Drop for Listening {
    /// This runs only in a panic, when nobody is left to read the feedback.
    #[inline(always)]
    fn drop(&mut self) {
        if self.stop() {
            take_unread();
        }
    }
}

#[cold]
#[inline(never)]
fn take_unread() -> Option<Feedback> {
    let take = |unread: &RefCell<Vec<(u32, Feedback)>>| {
        let mut unread = unread.borrow_mut();
        let taken = unread.pop()?.1;
        Some((taken, unread.last().map_or(0, |(listener, _)| *listener)))
    };
    let (taken, next) = UNREAD.try_with(take).ok().flatten().unzip();
    local(&LISTENERS, |listeners| listeners.last_unread.set(next.unwrap_or(0)));
    taken
}
