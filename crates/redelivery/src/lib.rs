//! Turns a queue handler's result and the delivery count into an [`Action`]: acknowledge the
//! message, redeliver it after a jittered delay, or park it. It works with any broker.
//!
//! ```
//! use stormbreak::redelivery::{Action, Delivery, ParkReason};
//! use stormbreak::{Classifier, Outcome, RedeliveryLayer, RetryBudget};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let classifier = Classifier::new(|result: &Result<u64, _>| match result {
//!     Ok(_) => Outcome::success(),
//!     Err(_) => Outcome::failure(), // `transient` would have it redelivered.
//! });
//! let consumer = ServiceBuilder::new()
//!     .layer(RedeliveryLayer::builder(RetryBudget::default(), classifier).build()?)
//!     .service_fn(|body: &'static str| async move { body.parse::<u64>() });
//!
//! let decision = consumer.oneshot(Delivery::new("not a number", 1)).await?;
//! assert_eq!(decision.action(), Action::Park(ParkReason::Poison));
//! # Ok(()) }
//! ```
//!
//! | the delivery | action | counts toward the limit on deliveries |
//! |---|---|---|
//! | gets the work done | acknowledge | |
//! | fails because of the message | park | |
//! | fails because of the dependency or our credentials | redeliver the first, and hold the others | only the first |
//! | fails for an unknown reason, and at least 3 different messages have failed since the last success | the same | only the first |
//! | fails for an unknown reason otherwise | redeliver after the server's hint plus jitter, or park at the limit | yes |
//! | never ends, because the consumer died | none; past the limit it is parked without being handled | yes |
//! | fails while a breaker is not closed | hold | only a message's first delivery |
//! | has a call rejected by a breaker or another control | hold | no |
//! | is a redelivery, and the budget is spent | hold, without running the handler | no |
//!
//! The classifier's [`Outcome::blame`](stormbreak_core::Outcome::blame) says whether the work was done,
//! and why not.
//!
//! To *hold* a message is to redeliver it after a longer wait. A held message is never parked.
//!
//! The layer is the retry loop of its handler, whose calls therefore make one attempt each. A
//! redelivery's calls carry its retry number, so the services further down do not retry them either. A
//! call inside [`context::detach`](stormbreak_core::context::detach) keeps its own retries.
//!
//! # Bad messages and outages
//!
//! A bad message fails every time, and so does every message in an outage. The layer tells them apart
//! by how many different messages fail. One success ends an outage, and the messages that still fail
//! after it use up their deliveries and are parked.
//!
//! This needs no breaker, but a breaker spares the dependency most of the attempts. It counts each
//! message once, and prefers new messages as its probes, so bad messages cannot keep it open. If your
//! broker lets you choose, take a new message after each failure, ahead of any redelivery.
//!
//! - With no other traffic, nothing tells a 500 that one message causes from a 500 that any message
//!   would get. One or two such messages are parked, and three or more are held until a good one
//!   arrives.
//! - A temporary failure that the service below has marked "do not retry" is still redelivered, and the
//!   delivery counts.
//! - A receiver that deduplicates replays a failure for as long as it keeps the record, so that message
//!   is parked in the end. The receiver should release the key after a failure that had no effect.
//! - If a 409 means to you that the work was done before, have the classifier call it a success.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [`deliveries`](RedeliveryBuilder::deliveries) | 5, the first included |
//! | [`base`](RedeliveryBuilder::base) | 1 s |
//! | [`cap`](RedeliveryBuilder::cap) | 5 min |
//! | [`max_hint`](RedeliveryBuilder::max_hint) | 1 h |
//! | [`hold`](RedeliveryBuilder::hold) | 10 s |
//!
//! # Telemetry
//!
//! | `tracing` event | level | fields |
//! |---|---|---|
//! | `redelivering` | debug | `count`, `wait` |
//! | `message held` | debug | `count`, `wait`, `reason` |
//! | `message parked` | warn | `count`, `reason` |

mod decision;
mod future;
mod layer;
mod policy;
mod settings;
mod streak;

pub use decision::{Action, Decision, Delivery, ParkReason};
pub use future::ResponseFuture;
pub use layer::{RedeliveryLayer, RedeliveryService};
pub use settings::RedeliveryBuilder;
