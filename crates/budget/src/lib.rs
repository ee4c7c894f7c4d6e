//! Bounds retries to a share of all calls, so that a failing dependency sees a little more load
//! instead of several times as much.
//!
//! ```
//! use stormbreak_budget::{RetryBudget, RetryBudgetLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let budget = RetryBudget::builder().ratio(0.2).build()?;
//! let service = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::new(budget.clone()))
//!     // A `JitterBackoffLayer` goes here, and asks this budget before each retry.
//!     .service_fn(|n: u32| async move { Ok::<_, std::io::Error>(n + 1) });
//!
//! service.oneshot(1).await?;
//! assert_eq!(budget.snapshot().calls(), 1);
//! # Ok(()) }
//! ```
//!
//! # How it decides
//!
//! Each call earns `ratio` retries. What the calls of the last window have earned is the window's
//! *allowance*, and a retry beyond it is refused. The exception is the [floor](#the-floor).
//!
//! If that were all, a healthy client would save up a whole allowance and spend it in the first
//! second of an outage. So earnings also go into a token bucket that holds only a small share of
//! the allowance, the *burst*. A retry that finds a token may be sent at once.
//!
//! When the bucket is empty, the retry is *delayed* until the bucket will have earned its token, at
//! the rate of the last tenth of the window. This saves the calls that fail in a short blip, without
//! adding to the load of any one second. The retry is refused instead if it would wait longer than
//! `max_delay` or than half of its call's remaining time. It is also refused once half of the
//! allowance is spent: the failure is then no blip, and the caller is better off with a quick answer.
//!
//! # The floor
//!
//! A quiet client earns too little to retry even a rare failure, so each window also allows a few
//! retries: the *floor*. Every instance has its own, and three rules keep a fleet's from adding up:
//!
//! - Once a call has asked for a retry and failed anyway, the floor is gone until a call succeeds.
//! - Frequent failures use up the floor. It draws on a reserve of six retries, which gains `ratio` for
//!   each call and one retry every two minutes. A call that fails anyway leaves at most two in it.
//! - After a timeout elsewhere, such as a 504, the work may still be queued. The floor then grants a
//!   retry only at random, with the ratio's probability. That does not apply to your own attempt
//!   timeout, or before the client's first call has ended. A 429 with no hint is treated in the same
//!   way, unless the reserve is full.
//!
//! All three need to know how calls end. With tower's own `Retry` or a `RedeliveryLayer`, the floor returns
//! in each window. So does a floor that you have raised above the default.
//!
//! # The promise
//!
//! 1. No retry is granted that would take the window's retries above both `ratio × calls` and the
//!    floor.
//! 2. In any interval, the retries that are granted with no delay are at most
//!    `ratio × calls + burst`, plus the floor for each window that the interval touches.
//! 3. While calls arrive at a steady rate, the same bound holds for all retries, with each delayed
//!    one counted at the end of its delay. If calls slow down, retries that were already delayed
//!    still go out at the earlier rate, for at most `max_delay`.
//!
//! At the defaults, a steady client therefore sends at most 1.15 times its calls in any second.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`ratio`](RetryBudgetBuilder::ratio) | 0.1 |
//! | [`window`](RetryBudgetBuilder::window) | 10 s |
//! | [`floor`](RetryBudgetBuilder::floor) | 3 retries a window |
//! | [`burst`](RetryBudgetBuilder::burst) | 0.05 of the window's allowance, and at least 3 retries |
//! | [`max_delay`](RetryBudgetBuilder::max_delay) | 2 s, or zero if you set `burst` |
//!
//! With the `fleet` feature, many instances can share one budget through Redis: see `Fleet`.

#[cfg(feature = "fleet")]
mod fleet;
mod floor;
mod handle;
mod hosts;
mod layer;
mod ledger;
mod settings;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;
#[cfg(all(test, stormbreak_loom))]
mod tests_loom;

#[cfg(feature = "fleet")]
pub use fleet::Fleet;
pub use handle::{BudgetSnapshot, RetryBudget};
pub use layer::{ResponseFuture, RetryBudgetLayer, RetryBudgetService};
pub use settings::RetryBudgetBuilder;
