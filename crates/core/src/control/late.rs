//! The outcome of an attempt that is not known until its response's body ends.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::shared::striped::Local;
use crate::time::{Time, TimeLimit};
use crate::{Cause, Outcome};

/// The shared state of a control that waits for the ends of bodies.
pub trait LateRecorder: Send + Sync {
    /// Takes the outcome of the attempt that had `permit` and ran under `limit`. There is no outcome
    /// if the caller has stopped waiting.
    fn record_late(&self, permit: u64, limit: &TimeLimit, outcome: Option<Outcome>);

    /// Takes the status that a body ends with. It comes before the outcome.
    fn record_status(&self, _status: Cause) {}
}

impl<T: LateRecorder> LateRecorder for CachePadded<Arc<T>> {
    fn record_late(&self, permit: u64, limit: &TimeLimit, outcome: Option<Outcome>) {
        T::record_late(self, permit, limit, outcome);
    }
}

/// Passes an attempt's outcome to a control when its response's body ends. Dropping it before then says
/// that the caller has stopped waiting.
///
/// It is not a boxed closure, because nearly every HTTP call makes one.
pub struct LateOutcome {
    recorder: Option<Arc<dyn LateRecorder>>,
    permit: u64,
    limit: TimeLimit,
}

impl LateOutcome {
    /// One that no control is waiting for.
    pub const IGNORED: Self = Self { recorder: None, permit: 0, limit: TimeLimit::UNSET };

    /// `permit` is the control's permit for the attempt, as a number.
    #[inline]
    pub fn new<T>(recorder: Local<T>, permit: u64, limit: TimeLimit) -> Self
    where
        T: LateRecorder + 'static,
    {
        Self { recorder: Some(recorder.into_arc()), permit, limit }
    }

    /// One for a recorder that is not a control, and so has no permit.
    pub fn for_recorder(recorder: Arc<dyn LateRecorder>) -> Self {
        Self { recorder: Some(recorder), permit: 0, limit: TimeLimit::UNSET }
    }

    /// Passes on the status that the body ends with, unless an outcome has been passed on already.
    pub fn report_status(&self, status: Cause) {
        if let Some(recorder) = &self.recorder {
            recorder.record_status(status);
        }
    }

    /// Passes on `outcome`, unless one has been passed on already.
    #[inline]
    pub fn report(&mut self, outcome: Outcome) {
        self.finish(Some(outcome));
    }

    #[inline]
    fn finish(&mut self, outcome: Option<Outcome>) {
        if let Some(recorder) = self.recorder.take() {
            recorder.record_late(self.permit, &self.limit, outcome);
        }
    }
}

impl Drop for LateOutcome {
    #[inline]
    fn drop(&mut self) {
        self.finish(None);
    }
}

/// What applies to the body of the response that a call ends with.
#[derive(Debug)]
pub struct BodyTerms {
    /// The body fails if it is still arriving then. For a long stream this is `Time::NEVER`.
    pub deadline: Time,
    /// What to tell how the body ends, if the attempt's outcome depends on that.
    pub late: Option<LateOutcome>,
    /// A body that sends nothing is not the server's fault: the response is a long stream, or the
    /// caller is still uploading.
    pub may_be_silent: bool,
}

impl BodyTerms {
    /// The terms for a body that no control is waiting for. A long stream has no `deadline`.
    #[inline(always)]
    pub fn unwatched(deadline: Option<Time>) -> Self {
        Self {
            deadline: deadline.unwrap_or(Time::NEVER),
            late: None,
            may_be_silent: deadline.is_none(),
        }
    }
}

crate::opaque_debug!(LateOutcome);
