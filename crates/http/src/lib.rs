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

mod body;
mod classifier;
mod copy_body;
mod download;
#[cfg(feature = "grpc")]
mod grpc;
mod grpc_status;
mod headers;
mod inbound;
mod message;
mod read_body;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
mod signal;
mod timeout;
mod transport;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{DirectClient, DirectError};
pub use body::ResponseBody;
pub use classifier::Http;
pub use copy_body::{CopyBodyLayer, CopyBodyService, CopyableBody, UnwrapBody};
pub use download::{DownloadBody, DownloadError};
#[cfg(feature = "grpc")]
pub use grpc::Grpc;
pub use inbound::{InboundBody, InboundFuture, InboundLayer, InboundService};
pub use message::host;
pub use read_body::{
    BufferedBody, ClassifyBodyFuture, ClassifyBodyLayer, ClassifyBodyService, ReadBodyFuture,
    ReadBodyLayer, ReadBodyService,
};
pub use replay::{Reopen, ReplayBody, ReplayLimit, SavedBody};
pub use signal::{SignalFuture, SignalLayer, SignalService};
pub use timeout::is_timeout;

/// For the `Dependency` preset and the fuzzers. Not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::classifier::judge_http;
    pub use crate::download::{DownloadResponse, Resumer};
    #[cfg(feature = "grpc")]
    pub use crate::grpc::{finish_grpc, judge_grpc, limit_silence, watch_grpc};
    pub use crate::headers::{
        ContentRange, Signals, content_range, pushback, rate_limit_reset, retry_after, stamp,
        stamp_priority, strong_etag, tightest_quota,
    };
    pub use crate::message::{HttpRequest, HttpResponse, Resend, SavedParts, SavedRequest};
    pub use crate::replay::Upload;
}
