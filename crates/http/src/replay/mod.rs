//! Sending a request body again. A client accepts only one body type, so a retry needs a new value
//! of that same type.

mod bodies;
mod inspection;
mod recording;
mod reopen;
#[cfg(all(test, not(stormbreak_loom)))]
mod tests;
#[cfg(all(test, stormbreak_loom))]
mod tests_loom;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use stormbreak_core::BoxError;

pub(crate) use inspection::Inspections;
use recording::{Reader, Recording, Rewind};
pub use reopen::Reopen;

/// A request body that can be saved and sent again.
///
/// | body type | on a retry |
/// |---|---|
/// | `Full`, `Empty`, `()`, reqwest's bytes | shared, at any size |
/// | `String` | copied |
/// | `BoxBody`, `UnsyncBoxBody`, axum's and tonic's `Body`, reqwest's streams | recorded as it is sent, up to the [limit](crate::Http::replay_limit), or [opened again](Reopen) |
/// | hyper's `Incoming` | not retried, since it cannot be copied. If it stalls, the timeout counts against the dependency. Box it to avoid both |
/// | another crate's | as you tell [`CopyBodyLayer`](crate::CopyBodyLayer) |
///
/// All the recordings in a process hold at most 64 MiB. Past either limit, a body is sent whole, once.
/// A body of any size is retried if none of it has been read. A boxed body that comes in one piece, and
/// knows its size without a `content-length` header, is taken to be in memory and is shared at any
/// size.
///
/// If a retry starts while the previous attempt is still uploading, the previous body ends in an error,
/// so that no server mistakes part of it for the whole. That needs an error type of `BoxError` or
/// `io::Error`. A `BoxBody` with any other error type is not retried in the middle of an upload.
///
/// Implement the trait for a body type of your own:
///
/// ```
/// # use stormbreak_http::{ReplayBody, ReplayLimit, SavedBody};
/// #[derive(Clone)]
/// struct Form(bytes::Bytes);
///
/// impl ReplayBody for Form {
///     fn save(&mut self, _limit: ReplayLimit) -> SavedBody<Self> {
///         SavedBody::cloned(self)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "stormbreak cannot send a body of type `{Self}` a second time",
    note = "axum's, tonic's and reqwest's bodies need stormbreak's `axum`, `grpc` or `reqwest` feature",
    note = "box the body with `BodyExt::boxed`, implement `ReplayBody` for it, or wrap the layer in `CopyBodyLayer`"
)]
pub trait ReplayBody: Sized {
    /// Keeps what is needed to make this body again. It may replace `self` with a recording body.
    fn save(&mut self, limit: ReplayLimit) -> SavedBody<Self>;
}

/// How much of a stream may be kept, for [`SavedBody::record`].
#[derive(Clone, Copy, Debug)]
pub struct ReplayLimit {
    bytes: usize,
    /// The request has a `content-length`. A body that knows its size without that header is
    /// probably in memory, whereas one with it may be a proxied stream.
    sized_by_header: bool,
}

impl ReplayLimit {
    #[inline]
    pub(crate) fn new(bytes: usize, sized_by_header: bool) -> Self {
        Self { bytes, sized_by_header }
    }
}

/// The state of the caller's request body. If it stalls or fails, the dependency is not to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upload {
    /// It has ended, or has more ready.
    Flowing,
    /// The attempt is waiting for it.
    Stalled,
    /// It ended in an error.
    Failed,
}

/// What [`ReplayBody::save`] keeps.
pub struct SavedBody<B>(Saved<B>);

enum Saved<B> {
    Nothing,
    Copy(B, fn(&B) -> Option<B>),
    Bytes(Bytes, fn(Bytes) -> B),
    Recording(Box<dyn Rewind<B>>),
}

impl<B> SavedBody<B> {
    /// Keeps nothing: the request is sent once.
    pub fn nothing() -> Self {
        Self(Saved::Nothing)
    }

    /// Keeps a clone, for a body that is in memory.
    #[inline]
    pub fn cloned(body: &B) -> Self
    where
        B: Clone,
    {
        Self::copied(body, |body| Some(body.clone()))
    }

    /// Keeps what `copy` returns, and copies that again for each retry.
    #[inline]
    pub(crate) fn copied(body: &B, copy: fn(&B) -> Option<B>) -> Self {
        Self(copy(body).map_or(Saved::Nothing, |body| Saved::Copy(body, copy)))
    }

    /// Records `stream` as it is sent, up to `limit`. Returns the body to send now, and the
    /// recording. `wrap` makes your type from a boxed body.
    pub fn record<S>(
        stream: S,
        limit: ReplayLimit,
        wrap: fn(BoxBody<Bytes, BoxError>) -> B,
    ) -> (B, Self)
    where
        S: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        B: 'static,
    {
        let wrap = move |reader: Reader<BoxError>| wrap(reader.boxed());
        Self::recording(stream.map_err(Into::into), limit, Some(|error| error), wrap)
    }

    /// `cut_off` makes the error that ends an earlier attempt's body. Without it, a retry is
    /// possible only once that body has been read to its end or dropped.
    fn recording<S>(
        stream: S,
        limit: ReplayLimit,
        cut_off: Option<fn(BoxError) -> S::Error>,
        wrap: impl Fn(Reader<S::Error>) -> B + Send + Sync + 'static,
    ) -> (B, Self)
    where
        S: Body<Data = Bytes> + Send + 'static,
    {
        let (reader, recording) = Recording::start(stream.boxed_unsync(), limit, cut_off);
        (wrap(reader), Self(Saved::Recording(Box::new((recording, wrap)))))
    }

    fn bytes(bytes: Bytes, wrap: fn(Bytes) -> B) -> Self {
        Self(Saved::Bytes(bytes, wrap))
    }

    /// If the body is a stream and `find` gives a way to open it again, keeps that in place of its bytes.
    #[inline]
    pub(crate) fn reopen_with(&self, find: impl FnOnce() -> Option<(Reopen, Option<u64>)>) {
        if let Saved::Recording(recording) = &self.0
            && let Some((reopen, stated_length)) = find()
        {
            recording.reopen_with(reopen, stated_length);
        }
    }

    pub(crate) fn can_restore(&self) -> bool {
        match &self.0 {
            Saved::Nothing => false,
            Saved::Copy(..) | Saved::Bytes(..) => true,
            Saved::Recording(recording) => recording.can_rewind(),
        }
    }

    pub(crate) fn restore(&self) -> Option<B> {
        match &self.0 {
            Saved::Nothing => None,
            Saved::Copy(body, copy) => copy(body),
            Saved::Bytes(bytes, wrap) => Some(wrap(bytes.clone())),
            Saved::Recording(recording) => recording.rewind(),
        }
    }

    /// As [`restore`](Self::restore), but leaves the body of the attempt in flight alone.
    pub(crate) fn duplicate(&self) -> Option<B> {
        match &self.0 {
            Saved::Recording(recording) => recording.duplicate(),
            _ => self.restore(),
        }
    }

    /// Known only for a recorded body. Any other is handed to the client as it is.
    pub(crate) fn was_read_by_connection(&self) -> bool {
        matches!(&self.0, Saved::Recording(recording) if recording.was_read_by_another_task())
    }

    /// Makes [`is_proven_unsent`](Self::is_proven_unsent) possible. Call it before the body is sent.
    #[cfg_attr(not(feature = "grpc"), expect(dead_code))]
    pub(crate) fn watch_inspections(&self, inspections: &Inspections) {
        if let Saved::Recording(recording) = &self.0 {
            recording.watch_inspections(inspections.clone());
        }
    }

    /// Whether no connection can have sent even the headers of the latest attempt.
    #[cfg_attr(not(feature = "grpc"), expect(dead_code))]
    pub(crate) fn is_proven_unsent(&self) -> bool {
        matches!(&self.0, Saved::Recording(recording) if recording.is_proven_unsent())
    }

    #[inline]
    pub(crate) fn upload(&self) -> Upload {
        match &self.0 {
            Saved::Recording(recording) => recording.upload(),
            _ => Upload::Flowing,
        }
    }
}

stormbreak_core::opaque_debug!(SavedBody<B>);
