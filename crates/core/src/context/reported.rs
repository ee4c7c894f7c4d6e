use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use super::frame::Frame;
use crate::Report;

/// The future of [`reported`](super::reported).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct Reported<F> {
    #[pin]
    future: F,
    report: Option<Report>,
}

impl<F> Reported<F> {
    pub(super) fn new(future: F) -> Self {
        Self { future, report: None }
    }
}

impl<F: Future> Future for Reported<F> {
    type Output = (F::Output, Option<Report>);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        Frame::ensure(|| {
            let earlier = Frame::with_current(|it| it.heard.inner_calls.last_report.take());
            let poll = this.future.poll(cx);
            Frame::with_current(|current| {
                let last_report = &mut current.heard.inner_calls.last_report;
                *this.report = last_report.or(*this.report);
                *last_report = last_report.or(earlier.flatten());
            });
            poll.map(|output| (output, *this.report))
        })
    }
}

crate::opaque_debug!(Reported<F>);
