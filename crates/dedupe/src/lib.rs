//! The receiver's side of idempotency keys: the first request with a key runs, and repeats get
//! its stored response.
//!
//! ```
//! use axum::{Extension, Router, http::StatusCode, routing::post};
//! use stormbreak_dedupe::{DedupeLayer, InboundKey};
//!
//! async fn charge(Extension(key): Extension<InboundKey>) -> (StatusCode, String) {
//!     // This id is the same if the handler runs again after a crash, so a unique column in
//!     // the database can refuse the second row.
//!     let charge_id = key.derive("charge");
//!     (StatusCode::CREATED, charge_id)
//! }
//!
//! /// Your authentication layer, which goes outside this one, puts this in the extensions.
//! #[derive(Clone)]
//! struct Account { tenant: u64, id: u64 }
//!
//! let dedupe = DedupeLayer::builder()
//!     .caller(|request| {
//!         let Account { tenant, id } = request.extensions.get()?;
//!         Some(format!("{tenant}/{id}"))
//!     })
//!     .require_key()
//!     .build()?;
//! let app: Router = Router::new().route("/charges", post(charge)).layer(dedupe);
//! # Ok::<(), stormbreak_core::BuildError>(())
//! ```
//!
//! The same layer goes on a hyper service, and on a tonic server for its unary methods.
//!
//! # Answers
//!
//! GET, HEAD, OPTIONS and TRACE always pass through unchanged. So does a request with no key, unless
//! one is [required](DedupeBuilder::require_key). A *repeat* has the same caller, key, method, path,
//! query and body as an earlier request. The key may be bare or quoted.
//!
//! The layer's own answers are `application/problem+json`, with a `type` of `urn:stormbreak:dedupe:`
//! and the name below. A request whose content type is gRPC gets the gRPC status.
//!
//! | case | HTTP | gRPC | name |
//! |---|---|---|---|
//! | a repeat | the stored response, with `idempotent-replayed: true` | the same, with its trailers | |
//! | a repeat while the first request runs | 409, `retry-after: 1`, `x-should-retry: true` | ABORTED, with a pushback of 1 s | `in-progress` |
//! | the same caller and key, but a different request | 422 | INVALID_ARGUMENT | `mismatch` |
//! | a required key is missing | 400 | INVALID_ARGUMENT | `missing-key` |
//! | the key is empty, too long or not ASCII, or there are two | 400 | INVALID_ARGUMENT | `invalid-key` |
//! | the caller is not identified | 400 | INVALID_ARGUMENT | `unknown-caller` |
//! | the request body breaks off | 400 | INVALID_ARGUMENT | `request-incomplete` |
//! | the request body is too slow | 408 | DEADLINE_EXCEEDED | `request-timed-out` |
//! | the request body is too large | 413 | RESOURCE_EXHAUSTED | `request-too-large` |
//! | the store is down, full or overloaded, or a limit is reached | 503, `retry-after: 1`, `x-should-retry: true` | UNAVAILABLE, with a pushback of 1 s | `unavailable` |
//! | the handler panics, or its response body fails | 500, stored | INTERNAL | `handler-failed` |
//! | the handler passes its time limit, or is stopped to make room | 504, stored | DEADLINE_EXCEEDED | `handler-timed-out` |
//! | a repeat of a response that was too large to store | 410 | ALREADY_EXISTS | `response-not-stored` |
//!
//! A replay leaves out credentials (`set-cookie`, `authorization`, `authentication-info`), retry
//! signals such as `x-should-retry`, and connection headers.
//!
//! # What is promised
//!
//! No handler starts until the store has granted its request a *claim* on the key. Once a handler
//! has started, it runs to its end even if the caller leaves, and its response is stored whatever
//! the status. Only its [time limit](DedupeBuilder::handler_timeout) stops it, or a
//! [lack of room](DedupeBuilder::abandoned_handler_timeout) well after its caller has left.
//!
//! If the store fails just then, the caller still gets the response. The instance keeps trying to store
//! it, and answers repeats with 409 meanwhile. A request that has lost its claim cannot overwrite the
//! record of the one that took the key over.
//!
//! When the store comes back after failing for half a [lease](DedupeBuilder::lease) or more, an
//! instance goes on answering 503 for one store timeout and a quarter of a second. This lets running
//! requests whose claims have expired write their records again before a repeat can take their keys.
//!
//! A handler can still run twice for one key, in three cases:
//!
//! - Its process dies before the response is stored.
//! - The store loses the record.
//! - Its instance cannot reach the store until the claim has expired, and a repeat goes to an
//!   instance that saw no such outage.
//!
//! To rule out all three, write [`InboundKey::derive`] to a unique column in the handler's own
//! transaction. A repeat must also have the same [caller](DedupeBuilder::caller), so identify that by
//! an account and not by a token or a signature.
//!
//! # What is stored
//!
//! A record's id is a SHA-256 hash of the namespace, the caller and the key. Its fingerprint is a hash
//! of the key and the request. No credential, key or request body is stored, but the response's body is
//! stored as it is. This is version 1 of a record, with big-endian numbers:
//!
//! ```text
//! record   = version:u8 fingerprint:32 (0:u8 claim | 1:u8 response)
//! claim    = owner:16
//! response = status:u16 fields body:chunk (0:u8 | 1:u8 trailers:fields)
//! fields   = count:u32 (name:chunk value:chunk)*
//! chunk    = length:u32 bytes
//! ```
//!
//! An instance answers 503 to a record of a later version.
//!
//! # Defaults
//!
//! | setting | default |
//! |---|---|
//! | [caller](DedupeBuilder::caller) | none: it must be set |
//! | [store](DedupeBuilder::store) | [`MemoryStore::new`] |
//! | [namespace](DedupeBuilder::namespace) | `default` |
//! | [header](DedupeBuilder::header) | `idempotency-key`, at most 255 bytes |
//! | [key required](DedupeBuilder::require_key) | no |
//! | [what a repeat must match](DedupeBuilder::fingerprint) | method, path, query and body |
//! | [retention](DedupeBuilder::retention) | 24 h |
//! | [lease](DedupeBuilder::lease) | 30 s, renewed every 10 s |
//! | [wait asked of a repeat](DedupeBuilder::retry_after) while the first runs | 1 s |
//! | [handler timeout](DedupeBuilder::handler_timeout) | 5 min |
//! | [abandoned handler timeout](DedupeBuilder::abandoned_handler_timeout) | 5 s, or the handler timeout if you set that; only when room is short |
//! | [store timeout](DedupeBuilder::store_timeout) | 3 s |
//! | [request body timeout](DedupeBuilder::request_body_timeout) | 30 s |
//! | [request body](DedupeBuilder::max_request_bytes) | 4 MiB |
//! | [stored response body](DedupeBuilder::max_response_bytes) | 1 MiB |
//! | [keyed requests in flight](DedupeBuilder::max_in_flight) | 10,000 |
//! | [all buffered bodies together](DedupeBuilder::max_buffered_bytes) | 256 MiB |
//! | [one caller's share](DedupeBuilder::limit_callers) | three quarters of what others leave free |
//!
//! # Telemetry
//!
//! With the `metrics` feature, each counter has a `namespace` label. [`DedupeLayer::snapshot`] has
//! the same figures without it.
//!
//! | counter | counts |
//! |---|---|
//! | `stormbreak_dedupe_runs_total` | keyed requests whose handler was started |
//! | `stormbreak_dedupe_hits_total` | repeats answered from the store |
//! | `stormbreak_dedupe_conflicts_total` | `reason`: `in_progress` (409) or `mismatch` (422) |
//! | `stormbreak_dedupe_rejections_total` | `reason`: `invalid` (400, 408, 413) or `unavailable` (503) |
//! | `stormbreak_dedupe_store_errors_total` | store operations that failed or timed out |
//! | `stormbreak_dedupe_leases_lost_total` | handlers whose key another request took over |
//! | `stormbreak_dedupe_handlers_stopped_total` | handlers stopped to make room, after their callers had left |

mod body;
mod builder;
mod capacity;
mod claim;
mod digest;
mod future;
mod handler;
mod header;
mod key;
mod keyed;
mod layer;
mod outage;
mod problem;
mod queue;
mod record;
mod service;
mod settings;
mod shared;
mod snapshot;
mod store;

pub use body::DedupeBody;
pub use builder::DedupeBuilder;
pub use future::ResponseFuture;
pub use key::InboundKey;
pub use layer::DedupeLayer;
pub use service::DedupeService;
pub use snapshot::DedupeSnapshot;
#[cfg(feature = "postgres")]
pub use store::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use store::redis::{RedisStore, RedisStoreBuilder};
pub use store::{Store, StoreError, memory::MemoryStore};
