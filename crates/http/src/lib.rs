//! HTTP and gRPC for stormbreak's layers.
//!
//! | to | use |
//! |---|---|
//! | classify and replay requests for a single layer | [`Http`], or `Grpc` with the `grpc` feature |
//! | send the deadline and the retry number from a hand-made stack | [`SignalLayer`] |
//! | apply a caller's deadline and retry number in a server | [`InboundLayer`] |
//! | retry a response whose body is cut | [`ReadBodyLayer`] |
//! | classify a response by what its body says | [`ClassifyBodyLayer`] |
//! | ask whether an error is a timeout | [`is_timeout`] |
//! | retry an upload of any size | [`Reopen`] |
//! | retry a request with a body type of your own | [`ReplayBody`] |
//! | retry a request with another crate's body type | [`CopyBodyLayer`] |
//!
//! The `Dependency` preset does the first two by itself.
//!
//! Everything but [`InboundLayer`] needs the `client` feature, which is on by default. It depends on hyper's
//! client and on h2, to recognize their errors.

// A server uses only some of the header parsers.
#![cfg_attr(not(feature = "client"), allow(dead_code, unused_imports))]

#[cfg(feature = "client")]
mod body;
mod body_deadline;
#[cfg(feature = "client")]
mod classifier;
#[cfg(feature = "client")]
mod copy_body;
#[cfg(feature = "client")]
mod download;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "client")]
mod grpc_status;
mod headers;
mod inbound;
#[cfg(feature = "client")]
mod message;
#[cfg(feature = "client")]
mod read_body;
#[cfg(feature = "client")]
mod replay;
mod request;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "client")]
mod signal;
mod status;
#[cfg(feature = "client")]
mod timeout;
#[cfg(feature = "client")]
mod transport;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{DirectClient, DirectError};
#[cfg(feature = "client")]
pub use body::ResponseBody;
#[cfg(feature = "client")]
pub use classifier::Http;
#[cfg(feature = "client")]
pub use copy_body::{CopyBodyLayer, CopyBodyService, CopyableBody, UnwrapBody};
#[cfg(feature = "client")]
pub use download::{DownloadBody, DownloadError};
#[cfg(feature = "grpc")]
pub use grpc::Grpc;
pub use inbound::{InboundBody, InboundFuture, InboundLayer, InboundService};
#[cfg(feature = "client")]
pub use read_body::{
    BufferedBody, ClassifyBodyFuture, ClassifyBodyLayer, ClassifyBodyService, ReadBodyFuture,
    ReadBodyLayer, ReadBodyService,
};
#[cfg(feature = "client")]
pub use replay::{Reopen, ReplayBody, ReplayLimit, SavedBody};
#[cfg(feature = "client")]
pub use request::host;
#[cfg(feature = "client")]
pub use signal::{SignalFuture, SignalLayer, SignalService};
#[cfg(feature = "client")]
pub use timeout::is_timeout;

/// For the `Dependency` preset and the fuzzers. Not public API.
#[doc(hidden)]
#[cfg(feature = "client")]
pub mod internal {
    pub use crate::classifier::judge_http;
    pub use crate::download::{DownloadResponse, Resumer};
    #[cfg(feature = "grpc")]
    pub use crate::grpc::{finish_grpc, judge_grpc, limit_silence, watch_grpc};
    pub use crate::headers::{
        ContentRange, Signals, content_range, pushback, rate_limit_reset, retry_after, stamp,
        stamp_priority, strong_etag, tightest_quota,
    };
    pub use crate::message::{HttpResponse, Resend, SavedParts, SavedRequest};
    pub use crate::replay::Upload;
    pub use crate::request::HttpRequest;
}
