//! Lets the retry loop learn whether `DirectClient`'s connection started to send a write's body.
//!
//! That is the only proof that a write which met a GOAWAY was not processed. The retry loop cannot
//! wrap the body itself, because a signing layer below it may need the body's bytes. So it puts a
//! flag in the request, and `DirectClient` wraps the body as the last step.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Extensions, Method};
use http_body::{Frame, SizeHint};
use reqwest::{Body, Request};

use super::extensions::with_extensions;

#[derive(Clone, Debug, Default)]
pub(super) struct SentFlag(Arc<AtomicBool>);

impl SentFlag {
    /// Puts a new flag in `request`, if it is a write.
    pub(super) fn attach(request: &mut Request) -> Option<Self> {
        with_extensions_of_write(request, |extensions| {
            let flag = Self::default();
            extensions.insert(flag.clone());
            Some(flag)
        })
    }

    /// If `request` has a flag, makes its body set the flag when it is first read.
    pub(super) fn wire_to_body(request: &mut Request) {
        if let Some(flag) = with_extensions_of_write(request, Extensions::remove::<Self>) {
            let inner = request.body_mut().take().unwrap_or_default();
            *request.body_mut() = Some(Body::wrap(FlaggingBody { inner, flag }));
        }
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

fn with_extensions_of_write<T>(
    request: &mut Request,
    edit: impl FnOnce(&mut Extensions) -> Option<T>,
) -> Option<T> {
    [Method::POST, Method::PATCH]
        .contains(request.method())
        .then(|| with_extensions(request, edit))?
}

struct FlaggingBody {
    inner: Body,
    flag: SentFlag,
}

impl http_body::Body for FlaggingBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        self.flag.0.store(true, Ordering::Release);
        Pin::new(&mut self.inner).poll_frame(cx)
    }

    /// hyper would not read a body that has ended, so even an empty one ends only after a read.
    fn is_end_stream(&self) -> bool {
        self.flag.is_set() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
