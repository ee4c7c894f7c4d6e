//! HTTP and gRPC for stormbreak's layers.
//!
//! | to | use |
//! |---|---|
//! | classify and replay requests for a single layer | [`Http`], or `Grpc` with the `grpc` feature |
//! | send the deadline and the retry number from a hand-made stack | [`SignalLayer`] |
//! | apply a caller's deadline and retry number in a server | [`InboundLayer`] |
//! | retry a response whose body is cut | [`ReadBodyLayer`] |
//! | retry a request with a body type of your own | [`ReplayBody`] |
//! | retry a request with another crate's body type | [`CopyBodyLayer`] |
//!
//! The `Dependency` preset does the first two by itself.

mod body;
mod classifier;
mod copy_body;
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
#[cfg(feature = "grpc")]
pub use grpc::Grpc;
pub use inbound::{InboundBody, InboundFuture, InboundLayer, InboundService};
pub use message::host;
pub use read_body::{BufferedBody, ReadBodyFuture, ReadBodyLayer, ReadBodyService};
pub use replay::{ReplayBody, ReplayLimit, SavedBody};
pub use signal::{SignalFuture, SignalLayer, SignalService};
pub use timeout::is_timeout;

/// For the `Dependency` preset and the fuzzers. Not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::classifier::judge_http;
    #[cfg(feature = "grpc")]
    pub use crate::grpc::{finish_grpc, judge_grpc, limit_silence, watch_grpc};
    pub use crate::headers::{
        Signals, pushback, rate_limit_reset, retry_after, stamp, stamp_priority, tightest_quota,
    };
    pub use crate::message::{HttpRequest, HttpResponse, Resend, SavedParts, SavedRequest};
    pub use crate::replay::Upload;
}
