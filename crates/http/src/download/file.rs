//! Which bytes of which file a download still needs, and whether a response holds them.

use std::ops::Range;

use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::error::Problem;
use crate::headers::{ContentRange, ask_for_range, content_length, content_range, strong_etag};
use crate::message::HttpResponse;

/// One version of a file, and how far its download has come.
pub(super) struct File {
    etag: HeaderValue,
    total: u64,
    encodings: Vec<String>,
    /// Two files behind one redirect may have the same tag.
    path: Option<String>,
    missing: Range<u64>,
    /// Where the response that is being read ends.
    part_ends: u64,
}

fn encodings(headers: &HeaderMap) -> Vec<String> {
    let values = headers.get_all(CONTENT_ENCODING).into_iter();
    let names = values.map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_lowercase());
    names.filter(|name| name != "identity" && !name.is_empty()).collect()
}

/// The part that a 206 holds. A client that decompresses a body removes its `content-length`, and
/// the bytes that it gives are then not those that the range counts. A later part may do without that
/// header: if it was compressed, it was another version, with another tag and total than the first.
fn part(headers: &HeaderMap, must_state_length: bool) -> Result<ContentRange, Problem> {
    let range = content_range(headers).ok_or(Problem::NoRange)?;
    match content_length(headers) {
        Some(length) if length != range.bytes.end - range.bytes.start => Err(Problem::WrongLength),
        None if must_state_length => Err(Problem::NoLength),
        _ => Ok(range),
    }
}

impl File {
    /// The file that a call's first response starts, if it can be resumed.
    pub(super) fn of(response: &impl HttpResponse) -> Result<Self, Problem> {
        let headers = response.headers();
        let ContentRange { bytes, total } = match response.status() {
            StatusCode::OK => {
                let total = content_length(headers).ok_or(Problem::NoLength)?;
                ContentRange { bytes: 0..total, total }
            }
            StatusCode::PARTIAL_CONTENT => part(headers, true)?,
            other => return Err(Problem::Status(other)),
        };
        Ok(Self {
            etag: strong_etag(headers).ok_or(Problem::NoStrongTag)?,
            total,
            encodings: encodings(headers),
            path: response.final_path().map(str::to_owned),
            part_ends: bytes.end,
            missing: bytes,
        })
    }

    pub(super) fn bytes_missing(&self) -> u64 {
        self.missing.end - self.missing.start
    }

    /// Counts `bytes` of the response that is being read.
    pub(super) fn receive(&mut self, bytes: u64) -> Result<(), Problem> {
        let next = self.missing.start.checked_add(bytes).filter(|&next| next <= self.part_ends);
        self.missing.start = next.ok_or(Problem::WrongLength)?;
        Ok(())
    }

    pub(super) fn ask_for_the_rest(&self, headers: &mut HeaderMap) {
        ask_for_range(headers, &self.missing, self.total, &self.etag);
    }

    /// Starts to read `response`, if it continues this very file. It may hold less than all the rest.
    pub(super) fn continue_with<B>(
        &mut self,
        response: &http::Response<B>,
        path: Option<&str>,
    ) -> Result<(), Problem> {
        let headers = response.headers();
        let is_same_file =
            strong_etag(headers).as_ref() == Some(&self.etag) && path == self.path.as_deref();
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT if !is_same_file => {
                return Err(Problem::Changed);
            }
            StatusCode::OK => return Err(Problem::RangeIgnored),
            StatusCode::PARTIAL_CONTENT => {}
            other => return Err(Problem::Status(other)),
        }
        let ContentRange { bytes, total } = part(headers, false)?;
        if total != self.total || encodings(headers) != self.encodings {
            return Err(Problem::Changed);
        }
        if bytes.start != self.missing.start || bytes.end > self.missing.end {
            return Err(Problem::WrongRange);
        }
        self.part_ends = bytes.end;
        Ok(())
    }
}
