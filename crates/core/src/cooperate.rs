//! A rejection is instant, so a task that makes calls in a loop would never yield. Rejections therefore
//! spend tokio's cooperative budget, as its own sockets and channels do.

use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop::{has_budget_remaining, poll_proceed};

/// Yields to the runtime if the task has spent its budget.
#[inline]
pub fn poll_cooperate(cx: &mut Context<'_>) -> Poll<()> {
    if !has_budget_remaining() {
        drop(ready!(poll_proceed(cx)));
    }
    Poll::Ready(())
}

/// Spends one unit of the task's budget, if any is left.
pub fn spend_budget() {
    if let Poll::Ready(unit) = poll_proceed(&mut Context::from_waker(Waker::noop())) {
        unit.made_progress();
    }
}
