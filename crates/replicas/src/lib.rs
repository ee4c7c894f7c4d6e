//! A set of replicas as one Tower service, which picks a replica for each attempt.
//!
//! Put [`Replicas`] under a `Dependency`, or under a `JitterBackoffLayer` in a hand-made stack.
//!
//! ```
//! # #[cfg(feature = "http")] fn main() -> Result<(), stormbreak_core::BoxError> {
//! use stormbreak_replicas::{Replicas, Tier, hyper_client};
//!
//! let tier = Tier::fixed(["10.0.0.1:8080", "10.0.0.2:8080"], hyper_client::<_, String>);
//! let orders = Replicas::builder("orders", tier).build()?;
//! # Ok(()) }
//! # #[cfg(not(feature = "http"))] fn main() {}
//! ```
//!
//! The set has no classifier. The closest layer above that has one tells it how each attempt ended.
//! With no stormbreak layer above, every `Err` is a failure and every `Ok` a success.
//!
//! # Picking
//!
//! The set never refuses an attempt. Whether the whole dependency is down is for the breaker to say.
//!
//! It draws three replicas at random that the call has not tried and that are not resting, and takes
//! the cheapest. If there is none, it goes back to one that has been tried and seems healthy: it is not
//! slow, can be reached, and has not failed twice in a row. Next comes one that is resting, and last any
//! other. A call remembers its last six replicas.
//!
//! A replica's cost is its attempts in flight, plus one. A quick answer that has not done the work, be it
//! a 500 or a 404, counts as in flight for as long as a success would have been. Each recent rate limit
//! multiplies the cost by 8, and for a minute afterwards the replica gets no more than an even share.
//!
//! Once the replica's latency is 1.5 times the usual for the route, the cost grows with the fourth power
//! of that latency. The latency is that of its recent successes, or the age of its oldest attempt that no
//! later one has overtaken if that is more. So a hung replica is found without a timeout. An old latency
//! fades within about 5 seconds. On a route where several replicas give only answers such as 302 or 404,
//! those set the usual latency. A replica whose attempts are stuck gets a trial after 200 other calls and
//! 5 seconds, or 6 if the trial is not safe to repeat.
//!
//! A set's state is behind one mutex, which each attempt takes briefly three times.
//!
//! # Resting
//!
//! One failure rests a replica if the others fail less than once in a hundred attempts. Otherwise it
//! takes further failures in a row, until those would have less than that chance at the others' rate.
//! So failures everywhere rest nobody. What counts is whatever the breaker counts, and also a rate
//! limit, a bad certificate, and a failure that is marked "do not retry".
//!
//! The rest is for one route, unless the run spans several or the replica cannot be reached. Each
//! replica keeps this state for 32 routes.
//!
//! A first rest lasts 100 ms, one round trip, or as long as the failure took, whichever is most. Then
//! the replica gets one trial at a time, if possible a call that is safe to repeat. Each further rest
//! is twice as long, and 16 successes in a row halve it. No rest ends later than 5 seconds after the
//! replica's last attempt. A replica also misses at least four of its turns and ten calls, so a quiet
//! client does not spend its calls on trials. A replica that returns reaches its full share within
//! 750 ms, and a new one within 1.5 seconds.
//!
//! A call that is not safe to repeat is lost if it is a trial that fails. So when the replica is most
//! likely broken, such a call is a trial only 6 seconds after its last attempt. That is when the others
//! have no failures, and it has failed a trial or had the tier's first failure in a minute and 100
//! attempts. Refused connections and rate limits do not cause this.
//!
//! A rest is set aside while the others lack the room to do without the replica. That is when the usual
//! latency has grown by a quarter, and also by a twentieth of the rest or a thirty-second of the time
//! that an attempt is allowed. For a replica that has failed 16 times in a row, it takes an eighth of that
//! time.
//!
//! Replicas that lack room may also refuse calls or stall. So a replica that rests or is slow, and has had no
//! attempt for two turns and 150 ms, is recalled for a trial by a call of any kind when either of these holds:
//!
//! - The set has had two setbacks since its last attempt. A setback is another replica's first failure after a
//!   success, or an attempt sent to one that has three older than twice the usual latency (at least 250 ms).
//! - Since it stopped answering, the usual latency has grown by a quarter and by a thirty-second of the time
//!   that an attempt is allowed.
//!
//! Each recall that does not succeed makes the next take one more setback, or another thirty-second. After one
//! that does, the replica's earlier attempts no longer count against it.
//!
//! An attempt that provably was never sent goes to an untried replica at once. That is one of the
//! call's five resends: it uses no budget and is not counted as an attempt. Every other retry obeys the
//! budget, the backoff and the rules on what is safe.
//!
//! # Fallback tiers
//!
//! An attempt goes to the first tier that has an untried replica that is neither resting nor hung. Three
//! failures in a row are also compared with the other tiers', so a whole tier can rest. A later tier that
//! is hung counts as failing there, and so does any that gives answers such as 401 or 404 more often. A
//! replica is hung when three attempts that nothing has overtaken are older than ten times the usual
//! latency (at least 250 ms), or than half of the time that an attempt is allowed.
//!
//! A retry goes to the next tier if it follows a timeout or is the call's last. A call that is safe to
//! repeat, and is still unanswered after half of its time, gets a second attempt in the next tier while
//! the first goes on. That attempt is a hedge: it needs the budget, and `Overrides::no_hedge` forbids it.
//!
//! A request never goes to a tier whose [`Readdress`] does not [accept](Readdress::accepts) it.
//!
//! A write with an idempotency key stays in the tier that may have run it, unless the
//! [tiers share their store](ReplicasBuilder::tiers_share_dedupe_store). The replicas of one tier must
//! always share theirs. Mark a write whose key stormbreak cannot see with `Overrides::keyed`. The set
//! does not remember keys, so a new call with an old key may go to any tier.
//!
//! # New connections
//!
//! An address may be a TCP balancer, where a new connection reaches a different server. So a replica
//! that fails three times in a row gets a new client. The wait before it can get another doubles from
//! 250 ms to 30 seconds. Refused connections and rate limits do not cause this.
//!
//! # Telemetry
//!
//! Each [`ReplicaChange`] is logged at `INFO`, and an attempt's span has the field
//! `stormbreak.replica`. The `metrics` feature adds two counters, with the labels `dependency`, `tier`
//! and `replica`. A set's first 64 replicas are labeled with their names, and later ones with `other`.
//!
//! | counter | further label |
//! |---|---|
//! | `stormbreak_replica_attempts_total` | `result`: `success`, `failure` or `neutral`. A body that fails after good headers counts as both. |
//! | `stormbreak_replica_changes_total` | `change`: see [`ChangeKind::as_str`] |

mod builder;
mod change;
#[cfg(feature = "http")]
mod clients;
mod dns;
mod future;
mod picker;
mod readdress;
mod service;
mod shared;
mod telemetry;
mod tier;

pub use builder::ReplicasBuilder;
pub use change::{ChangeKind, ReplicaChange};
#[cfg(feature = "reqwest")]
pub use clients::reqwest_client;
#[cfg(feature = "grpc")]
pub use clients::tonic_channel;
#[cfg(feature = "http")]
pub use clients::{Cleartext, ConnectTo, Origin, hyper_client};
pub use dns::Dns;
pub use future::ResponseFuture;
pub use readdress::{NoFallback, Readdress};
pub use service::Replicas;
pub use tier::Tier;
