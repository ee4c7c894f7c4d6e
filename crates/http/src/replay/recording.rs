//! Records a stream as one attempt reads it, and replays it from the start for the next attempt.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use stormbreak_core::BoxError;
use stormbreak_core::internal::sync::Mutex;
use tokio::task;

use super::{Inspections, Reopen, ReplayLimit, Upload};
use crate::body::size_with_prefix;

/// The most bytes that all recordings in the process may hold. Past it, a body is sent only once.
const PROCESS_LIMIT: usize = 64 * 1024 * 1024;
/// The memory that a kept chunk needs in addition to its bytes.
const CHUNK_OVERHEAD: usize = 64;
/// A shorter chunk is copied, since sharing it could keep a whole read buffer alive.
const SHARE_FROM: usize = 4096;

static PROCESS_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A share of [`PROCESS_LIMIT`].
#[derive(Default)]
struct Reservation(usize);

impl Reservation {
    fn grow(&mut self, bytes: usize) -> bool {
        let fits = |used: usize| used.checked_add(bytes).filter(|&total| total <= PROCESS_LIMIT);
        let granted =
            PROCESS_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_ok();
        self.0 += if granted { bytes } else { 0 };
        granted
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        PROCESS_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// The state that a recording and its readers share.
struct State<E> {
    /// `None` once it has ended.
    source: Option<UnsyncBoxBody<Bytes, E>>,
    /// The source knew its size from the start.
    sized: bool,
    upload: Upload,
    cut_off: Option<fn(BoxError) -> E>,
    inspections: Option<Inspections>,
    /// How to start the source again, and its length if that is known. Nothing is kept then.
    reopen: Option<(Reopen, Option<u64>)>,

    /// Everything read from the source so far is kept, and a retry may still need it.
    recording: bool,
    chunks: Vec<Bytes>,
    trailers: Option<HeaderMap>,
    /// Bytes that may still be kept.
    room: usize,
    /// The size of a body that may be in memory already, and so costs nothing to keep.
    in_memory_size: Option<u64>,
    reservation: Reservation,

    /// The position of the latest attempt's reader. Earlier readers have been cut off.
    reader: Position,
}

#[derive(Default)]
struct Position {
    number: u64,
    next_chunk: usize,
    sent_trailers: bool,
    dropped: bool,
    /// Someone below has asked for the body's size, or whether it has ended.
    inspected: bool,
    /// Set by the first read. The inner `None` means that it happened outside any task.
    first_read_by: Option<Option<task::Id>>,
    waker: Option<Waker>,
}

type Frames<E> = Poll<Option<Result<Frame<Bytes>, E>>>;

impl<E> State<E> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Frames<E> {
        if let (None, Some(inspections)) = (self.reader.first_read_by, &self.inspections) {
            inspections.first_read(self.reader.inspected);
        }
        self.reader.first_read_by.get_or_insert_with(task::try_id);
        if let Some(chunk) = self.chunks.get(self.reader.next_chunk).cloned() {
            self.reader.next_chunk += 1;
            self.release_if_read();
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        let Some(source) = &mut self.source else {
            let unsent = !std::mem::replace(&mut self.reader.sent_trailers, true);
            return Poll::Ready(
                self.trailers
                    .clone()
                    .filter(|_| unsent)
                    .map(|trailers| Ok(Frame::trailers(trailers))),
            );
        };
        let polled = Pin::new(source).poll_frame(cx);
        self.upload = Upload::Flowing;
        match &polled {
            Poll::Pending => {
                self.upload = Upload::Stalled;
                self.reader.waker = Some(cx.waker().clone());
            }
            Poll::Ready(Some(Ok(frame))) => match frame.data_ref() {
                Some(chunk) => self.keep(chunk),
                None => {
                    self.trailers = frame.trailers_ref().cloned();
                    self.reader.sent_trailers = true;
                    self.source = None;
                }
            },
            Poll::Ready(Some(Err(_))) => {
                self.upload = Upload::Failed;
                self.stop_recording();
            }
            Poll::Ready(None) => self.source = None,
        }
        polled
    }

    fn keep(&mut self, chunk: &Bytes) {
        if !self.recording || chunk.is_empty() {
            return;
        }
        let whole_body = self.in_memory_size.take() == Some(chunk.len() as u64);
        if !whole_body {
            if chunk.len() > self.room || !self.reservation.grow(chunk.len() + CHUNK_OVERHEAD) {
                return self.stop_recording();
            }
            self.room -= chunk.len();
        }
        let shared = whole_body || chunk.len() >= SHARE_FROM;
        self.chunks.push(if shared { chunk.clone() } else { Bytes::copy_from_slice(chunk) });
        self.reader.next_chunk += 1;
    }

    fn stop_recording(&mut self) {
        self.recording = false;
        self.release_if_read();
    }

    fn release_if_read(&mut self) {
        if !self.recording && self.reader.next_chunk >= self.chunks.len() {
            (self.chunks, self.reservation, self.reader.next_chunk) = Default::default();
        }
    }

    fn reader_has_read_all(&self) -> bool {
        self.reader.next_chunk >= self.chunks.len()
            && self.source.as_ref().is_none_or(Body::is_end_stream)
            && (self.trailers.is_none() || self.reader.sent_trailers)
    }

    fn is_complete(&self) -> bool {
        self.recording && self.source.as_ref().is_none_or(Body::is_end_stream)
    }

    /// An independent copy of a complete recording. It shares the chunks' memory.
    fn copy(&self) -> Self {
        Self {
            source: None,
            inspections: None,
            reopen: None,
            upload: Upload::Flowing,
            recording: false,
            chunks: self.chunks.clone(),
            trailers: self.trailers.clone(),
            reservation: Reservation::default(),
            reader: Position::default(),
            ..*self
        }
    }

    fn can_rewind(&self) -> bool {
        (self.recording || self.reopen.is_some())
            && (self.cut_off.is_some() || self.reader.dropped || self.reader_has_read_all())
    }
}

impl<E: 'static> State<E> {
    /// Starts the source again, if it is one that can be reopened, and gives the old one.
    fn reopen_source(&mut self) -> Option<UnsyncBoxBody<Bytes, E>> {
        let (reopen, length) = self.reopen.as_ref()?;
        let source = reopen.body(*length).map_err(self.cut_off?).boxed_unsync();
        self.trailers = None;
        self.source.replace(source)
    }
}

/// The retry loop's handle on a recording. Dropping it stops the recording.
pub(super) struct Recording<E>(Arc<Mutex<State<E>>>);

impl<E> Recording<E> {
    pub(super) fn start(
        source: UnsyncBoxBody<Bytes, E>,
        limit: ReplayLimit,
        cut_off: Option<fn(BoxError) -> E>,
    ) -> (Reader<E>, Self) {
        let size = source.size_hint();
        let state = Arc::new(Mutex::new(State {
            source: Some(source),
            sized: size.upper().is_some(),
            upload: Upload::Flowing,
            cut_off,
            inspections: None,
            reopen: None,
            recording: true,
            chunks: Vec::new(),
            trailers: None,
            // A body known to be too long is not kept at all, but can be retried until it is read.
            room: if size.lower() > limit.bytes as u64 { 0 } else { limit.bytes },
            in_memory_size: size.exact().filter(|_| !limit.sized_by_header),
            reservation: Reservation::default(),
            reader: Position::default(),
        }));
        (Reader { state: state.clone(), number: 0 }, Self(state))
    }
}

impl<E> Drop for Recording<E> {
    fn drop(&mut self) {
        self.0.lock().stop_recording();
    }
}

/// A [`Recording`] with its error type hidden.
pub(super) trait Rewind<B>: Send + Sync {
    fn reopen_with(&self, reopen: Reopen, stated_length: Option<u64>);
    fn can_rewind(&self) -> bool;
    fn rewind(&self) -> Option<B>;
    fn duplicate(&self) -> Option<B>;
    /// A connection reads a body from its own task, whereas a layer that buffers the body reads it
    /// from the caller's.
    fn was_read_by_another_task(&self) -> bool;
    fn watch_inspections(&self, inspections: Inspections);
    fn is_proven_unsent(&self) -> bool;
    fn upload(&self) -> Upload;
}

impl<B, E: 'static, Wrap: Fn(Reader<E>) -> B + Send + Sync> Rewind<B> for (Recording<E>, Wrap) {
    fn reopen_with(&self, reopen: Reopen, stated_length: Option<u64>) {
        let mut state = self.0.0.lock();
        // Without a way to make an error, a failure to open the source could not be reported.
        if state.cut_off.is_some() {
            let length = stated_length.or_else(|| state.source.as_ref()?.size_hint().exact());
            state.reopen = Some((reopen, length));
            state.stop_recording();
        }
    }

    fn can_rewind(&self) -> bool {
        self.0.0.lock().can_rewind()
    }

    fn rewind(&self) -> Option<B> {
        let (Recording(shared), wrap) = self;
        let mut state = shared.lock();
        if !state.can_rewind() {
            return None;
        }
        let number = state.reader.number + 1;
        let old = std::mem::replace(&mut state.reader, Position { number, ..Position::default() });
        state.upload = Upload::Flowing;
        let old_source = state.reopen_source();
        drop((state, old_source));
        // The source will wake only the new reader, and the old one must learn that it is cut off.
        if let Some(waker) = old.waker {
            waker.wake();
        }
        let body = wrap(Reader { state: shared.clone(), number });
        // Wrapping a body may inspect it.
        shared.lock().reader.inspected = false;
        Some(body)
    }

    fn duplicate(&self) -> Option<B> {
        let (Recording(shared), wrap) = self;
        let mut state = Some(shared.lock()).filter(|state| state.is_complete())?;
        // The copy may be sent without the original being touched.
        state.inspections = None;
        let copy = state.copy();
        drop(state);
        Some(wrap(Reader { state: Arc::new(Mutex::new(copy)), number: 0 }))
    }

    fn was_read_by_another_task(&self) -> bool {
        self.0.0.lock().reader.first_read_by.is_some_and(|reader| reader != task::try_id())
    }

    fn watch_inspections(&self, inspections: Inspections) {
        let mut state = self.0.0.lock();
        (state.inspections, state.reader.inspected) = (Some(inspections), false);
    }

    fn is_proven_unsent(&self) -> bool {
        let state = self.0.0.lock();
        let is_untouched = !state.reader.inspected && state.reader.first_read_by.is_none();
        is_untouched && state.inspections.as_ref().is_some_and(Inspections::are_all_seen)
    }

    fn upload(&self) -> Upload {
        self.0.0.lock().upload
    }
}

/// One attempt's body.
pub(super) struct Reader<E> {
    state: Arc<Mutex<State<E>>>,
    number: u64,
}

impl<E> Body for Reader<E> {
    type Data = Bytes;
    type Error = E;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Frames<E> {
        let mut state = self.state.lock();
        if state.reader.number == self.number {
            return state.poll_frame(cx);
        }
        // A clean end would make the server take part of the body for all of it. If there is no way
        // to make an error, the retry was allowed only after this reader had read everything.
        Poll::Ready(
            state
                .cut_off
                .map(|error| Err(error("a retry has taken over this request's body".into()))),
        )
    }

    fn is_end_stream(&self) -> bool {
        let mut state = self.state.lock();
        state.reader.inspected |= state.reader.number == self.number;
        state.reader.number == self.number && state.reader_has_read_all()
    }

    fn size_hint(&self) -> SizeHint {
        let mut state = self.state.lock();
        if state.reader.number != self.number {
            return SizeHint::default();
        }
        state.reader.inspected = true;
        let unread: u64 =
            state.chunks.iter().skip(state.reader.next_chunk).map(|chunk| chunk.len() as u64).sum();
        let source = state.source.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let size = size_with_prefix(unread, source);
        if state.sized {
            return size;
        }
        // A retry must be framed as the first attempt was. If it gained a `content-length`,
        // HTTP/1.1 would drop its trailers.
        let mut open_ended = SizeHint::new();
        open_ended.set_lower(size.lower());
        open_ended
    }
}

impl<E> Drop for Reader<E> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.reader.number == self.number {
            state.reader.dropped = true;
        }
    }
}
