use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use stormbreak_core::internal::Resumption;
use stormbreak_core::{BoxError, Outcome, Report};

use super::error::{DownloadError, Problem};
use super::file::File;
use super::{AskAgain, NextPart, PartBody};
use crate::is_timeout;
use crate::transport::classify_body_error;

/// A response that has brought this many bytes has earned the next request, which then needs no budget.
/// Less would let a server that cuts every response multiply its requests, and more would fail
/// downloads over a bad link.
const EARNS_A_REQUEST: u64 = 64 * 1024;

/// The body of a download. When it breaks off, it asks for the rest and carries on.
// The lock is never contended. It makes the body `Sync`, which reqwest needs.
pub struct DownloadBody(Mutex<Download>);

struct Download {
    stage: Stage,
    /// What is needed to resume, or why that is not possible.
    rest: Result<(File, Box<AskAgain>), Problem>,
    /// The bytes that the latest response has brought.
    received: u64,
    /// The attempts since the last byte, including the one that brought it.
    attempts: u32,
}

enum Stage {
    Reading(PartBody),
    /// It has the error that broke the last response off, unless that one was just short.
    Asking(NextPart, Option<BoxError>),
    Complete,
    Failed(Problem),
}

impl DownloadBody {
    pub(super) fn new(first: PartBody, rest: Result<(File, Box<AskAgain>), Problem>) -> Self {
        Self(Mutex::new(Download { stage: Stage::Reading(first), rest, received: 0, attempts: 1 }))
    }

    fn lock(&self) -> MutexGuard<'_, Download> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Download {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, DownloadError>>> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Reading(body) => match ready!(Pin::new(body).poll_frame(cx)) {
                    Some(Ok(frame)) => match self.receive(frame)? {
                        Some(frame) => return Poll::Ready(Some(Ok(frame))),
                        None => continue,
                    },
                    ended => self.after_part(ended.and_then(Result::err))?,
                },
                Stage::Asking(next, cut) => {
                    let part = ready!(next.as_mut().poll(cx));
                    let (response, path) = part.map_err(|error| DownloadError {
                        problem: Problem::CallFailed,
                        source: Some(error.into()),
                    })?;
                    let file = self.rest.as_mut().map_err(|problem| *problem);
                    file.and_then(|(file, _)| file.continue_with(&response, path.as_deref()))
                        .map_err(|problem| DownloadError { problem, source: cut.take() })?;
                    self.attempts = response.extensions().get().map_or(u32::MAX, Report::attempts);
                    Stage::Reading(response.into_body())
                }
                Stage::Complete => return Poll::Ready(None),
                &mut Stage::Failed(problem) => {
                    return Poll::Ready(Some(Err(DownloadError { problem, source: None })));
                }
            };
        }
    }

    /// Counts a frame. Trailers would end the body for its reader, so only the last part's are passed on.
    fn receive(&mut self, frame: Frame<Bytes>) -> Result<Option<Frame<Bytes>>, DownloadError> {
        let Ok((file, _)) = &mut self.rest else { return Ok(Some(frame)) };
        let Some(data) = frame.data_ref() else {
            return Ok((file.bytes_missing() == 0).then_some(frame));
        };
        file.receive(data.len() as u64)
            .map_err(|problem| DownloadError { problem, source: None })?;
        self.received += data.len() as u64;
        Ok(Some(frame))
    }

    /// Decides what follows a response that has ended, with an error if it was `cut`.
    fn after_part(&mut self, cut: Option<BoxError>) -> Result<Stage, DownloadError> {
        let (file, ask_again) = match &mut self.rest {
            Ok((file, _)) if file.bytes_missing() == 0 => return Ok(Stage::Complete),
            Ok(rest) => rest,
            Err(_) if cut.is_none() => return Ok(Stage::Complete),
            &mut Err(problem) => return Err(DownloadError { problem, source: cut }),
        };
        let outcome = match cut.as_deref() {
            Some(error) if is_timeout(error) => Outcome::timeout(),
            Some(error) if !classify_body_error(error).is_worth_retrying() => {
                return Err(DownloadError { problem: Problem::Lasting, source: cut });
            }
            _ => Outcome::reset(),
        };
        let received = std::mem::take(&mut self.received);
        let attempts = if received > 0 { 1 } else { self.attempts };
        match ask_again(
            file,
            Resumption { outcome, attempts, is_earned: received >= EARNS_A_REQUEST },
        ) {
            Ok(next) => Ok(Stage::Asking(next, cut)),
            Err(stop) => Err(DownloadError { problem: Problem::Stopped(stop), source: cut }),
        }
    }
}

impl Body for DownloadBody {
    type Data = Bytes;
    type Error = DownloadError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, DownloadError>>> {
        let download = self.get_mut().0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let frame = ready!(download.poll_frame(cx));
        if let Some(Err(error)) = &frame {
            download.stage = Stage::Failed(error.problem);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let download = self.lock();
        let is_last_part = !matches!(&download.rest, Ok((file, _)) if file.bytes_missing() > 0);
        match &download.stage {
            Stage::Reading(body) => is_last_part && body.is_end_stream(),
            stage => matches!(stage, Stage::Complete),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let download = self.lock();
        match (&download.rest, &download.stage) {
            (Ok((file, _)), _) => SizeHint::with_exact(file.bytes_missing()),
            (_, Stage::Reading(body)) => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}

stormbreak_core::opaque_debug!(DownloadBody);
