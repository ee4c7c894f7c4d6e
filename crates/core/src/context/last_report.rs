//! The most recent report on this thread, tagged with its call.
//!
//! A call leaves its progress or its final report here at the end of every poll. The code that polled
//! it reads that at once, so nothing has to be saved and restored.

use std::cell::Cell;

use super::local;
use super::stack::CallId;
use crate::{Report, StopReason};

struct Last {
    call: Cell<CallId>,
    attempts: Cell<u32>,
    /// `None` if there is no report.
    stop: Cell<Option<StopReason>>,
}

thread_local! {
    static LAST: Last = const { Last { call: Cell::new(CallId::NONE), attempts: Cell::new(0), stop: Cell::new(None) } };
}

impl Last {
    #[inline]
    fn report(&self) -> Option<Report> {
        Some(Report { attempts: self.attempts.get(), stop: self.stop.get()? })
    }
}

/// Tells the layers above, and `context::reported`, how far `call` has come or how it ended.
#[inline]
pub fn report_progress(call: CallId, report: Report) {
    local(&LAST, |last| {
        last.call.set(call);
        last.attempts.set(report.attempts);
        last.stop.set(Some(report.stop));
    });
}

/// What the layers below have reported for `call` in the poll that has just ended.
#[inline]
pub fn progress_of(call: CallId) -> Option<Report> {
    local(&LAST, |last| last.report().filter(|_| last.call.get() == call))
}

/// Clears the call's id, so that [`progress_of`] cannot return a report from an earlier poll.
#[inline]
pub(super) fn forget_call() {
    local(&LAST, |last| last.call.set(CallId::NONE));
}

/// Runs `work`. If any call reports meanwhile, `last` becomes the most recent report.
pub fn watch_reports<R>(last: &mut Option<Report>, work: impl FnOnce() -> R) -> R {
    let earlier = local(&LAST, |last| last.stop.take());
    let result = work();
    local(&LAST, |stored| match stored.report() {
        Some(report) => *last = Some(report),
        None => stored.stop.set(earlier),
    });
    result
}
