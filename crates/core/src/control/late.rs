//! The outcome of an attempt that is not known until its response's body ends.

use super::end::AttemptEnd;
use super::interface::AfterBody;
use crate::rare::Rare;
use crate::time::{Time, TimeLimit};
use crate::{Cause, Outcome, Route};

/// Passes an attempt's outcome to its controls when its response's body ends. Dropping it before then
/// says that the caller has stopped waiting.
pub struct LateOutcome {
    /// What to tell, until it has been told.
    after_body: Option<AfterBody>,
    limit: TimeLimit,
    route: Route,
    /// Is told the status that the body ends with, if the protocol has one there.
    pub on_status: Option<Box<dyn FnOnce(Cause) + Send + Sync>>,
}

impl LateOutcome {
    /// `at_headers` is what was known of the attempt when its headers came.
    #[inline]
    pub fn new(after_body: AfterBody, at_headers: &AttemptEnd) -> Self {
        let AttemptEnd { limit, route, .. } = *at_headers;
        Self { after_body: Some(after_body), limit, route, on_status: None }
    }

    /// Passes on the status that the body ends with, unless an outcome has been passed on already.
    pub fn report_status(&mut self, status: Cause) {
        if let Some(on_status) = self.on_status.take() {
            on_status(status);
        }
    }

    /// Passes on `outcome`, unless one has been passed on already.
    #[inline]
    pub fn report(&mut self, outcome: Outcome) {
        self.on_status = None;
        if let Some(after_body) = self.after_body.take() {
            after_body(&AttemptEnd::new(self.limit, outcome.0, self.route));
        }
    }

    #[cold]
    fn report_hang_up(&self, after_body: AfterBody) {
        let timeout = AttemptEnd::new(self.limit, Outcome::timeout().0, self.route);
        after_body(&timeout.dropped_at(Time::now()));
    }
}

impl Default for LateOutcome {
    /// Tells no control.
    fn default() -> Self {
        let (limit, route) = (TimeLimit::UNSET, Route::DEFAULT);
        Self { after_body: None, limit, route, on_status: None }
    }
}

impl Drop for LateOutcome {
    #[inline]
    fn drop(&mut self) {
        if let Some(after_body) = self.after_body.take() {
            self.report_hang_up(after_body);
        }
    }
}

/// What applies to the body of the response that a call ends with.
#[derive(Debug)]
pub struct BodyTerms {
    /// The body fails if it is still arriving then. For a long stream this is `Time::NEVER`.
    pub deadline: Time,
    /// The body fails if its reader has to wait this many nanoseconds. `u64::MAX` means no limit.
    pub idle_timeout: u64,
    /// What to tell how the body ends, if the attempt's outcome depends on that.
    pub late: Rare<LateOutcome>,
    /// A body that sends nothing is not the server's fault: the response is a long stream, or the
    /// caller is still uploading.
    pub may_be_silent: bool,
    /// The body is resumed if it breaks off.
    pub is_download: bool,
}

impl BodyTerms {
    /// The terms for a body that no control is waiting for. A long stream has no `deadline`.
    #[inline]
    pub fn unwatched(deadline: Option<Time>) -> Self {
        Self {
            deadline: deadline.unwrap_or(Time::NEVER),
            idle_timeout: u64::MAX,
            late: Rare::none(),
            is_download: false,
            may_be_silent: deadline.is_none(),
        }
    }
}

crate::opaque_debug!(LateOutcome);
