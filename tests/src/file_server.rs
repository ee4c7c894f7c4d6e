//! Responses of a server that sends parts of a file.

use std::io;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;

use crate::ms;

/// The tag of the file that a [`Part`] is from.
pub const ETAG: &str = "\"v1\"";

/// A file of `length` bytes, in which a byte that is out of place shows.
pub fn file_bytes(length: usize) -> Bytes {
    (0..length as u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}

/// A 200 or a 206, before it is sent.
#[derive(Debug)]
#[must_use]
pub struct Part(Response<Bytes>);

impl Part {
    /// The right answer to a request for `file` that has these headers.
    pub fn asked_for(file: &Bytes, headers: &HeaderMap) -> Self {
        let Some(range) = headers.get("range") else { return Self::whole(file) };
        let range = range.to_str().unwrap().strip_prefix("bytes=").unwrap();
        let (first, last) = range.split_once('-').unwrap();
        Self::range(file, first.parse().unwrap(), last.parse().unwrap_or(file.len() - 1))
    }

    /// A 200.
    pub fn whole(file: &Bytes) -> Self {
        let head = Response::builder().header("etag", ETAG).header("content-length", file.len());
        Self(head.body(file.clone()).unwrap())
    }

    /// A 206 with the bytes from `first` to `last`.
    pub fn range(file: &Bytes, first: usize, last: usize) -> Self {
        let mut part = Self::whole(&file.slice(first..=last));
        *part.0.status_mut() = http::StatusCode::PARTIAL_CONTENT;
        part.with("content-range", &format!("bytes {first}-{last}/{}", file.len()))
    }

    /// Sets a header, or removes it if `value` is empty.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        match value {
            "" => self.0.headers_mut().remove(name),
            _ => self.0.headers_mut().insert(name, value.parse().unwrap()),
        };
        self
    }

    /// Sends all of it.
    pub fn send(self) -> Response {
        self.0.map(Body::from)
    }

    /// Drops the connection after `bytes`, unless it has no more than that.
    pub fn cut_after(self, bytes: usize) -> Response {
        // The wait lets the server flush what it has.
        self.interrupt(bytes, async {
            tokio::time::sleep(ms(20)).await;
            Err(io::Error::other("cut"))
        })
    }

    /// Goes silent after `bytes`, unless it has no more than that.
    pub fn stall_after(self, bytes: usize) -> Response {
        self.interrupt(bytes, std::future::pending())
    }

    fn interrupt(
        self,
        bytes: usize,
        end: impl Future<Output = io::Result<Bytes>> + Send + 'static,
    ) -> Response {
        if self.0.body().len() <= bytes {
            return self.send();
        }
        self.0.map(|body| {
            Body::from_stream(stream::iter([Ok(body.slice(..bytes))]).chain(stream::once(end)))
        })
    }
}
