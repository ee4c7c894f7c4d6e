//! A request's headers, kept for a retry.

use std::iter;

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The room that is made for each header at first.
const USUAL_BYTES: usize = 80;

/// Headers in one flat buffer. Cloning a `HeaderMap` allocates for each new value, and most calls never
/// need their copy.
///
/// Each header is one word, its name and its value. The word has both lengths, and whether the value is
/// sensitive.
pub(crate) struct SavedHeaders(Vec<u8>);

impl SavedHeaders {
    /// Also says whether there is a `content-length`, which saves a lookup.
    pub(crate) fn new(headers: &HeaderMap) -> (Self, bool) {
        let mut has_length = false;
        let mut bytes = Vec::with_capacity(headers.len() * USUAL_BYTES);
        for (name, value) in headers {
            has_length |= name == CONTENT_LENGTH;
            let name = name.as_str().as_bytes();
            // `http` keeps a name under 64 KiB, and no value has 2⁴⁷ bytes.
            let framing = (value.len() as u64) << 17 | (name.len() as u64) << 1;
            bytes.extend_from_slice(&(framing | u64::from(value.is_sensitive())).to_ne_bytes());
            bytes.extend_from_slice(name);
            bytes.extend_from_slice(value.as_bytes());
        }
        (Self(bytes), has_length)
    }

    /// The same headers in the same order.
    pub(crate) fn restore(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value, is_sensitive) in self.entries() {
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(is_sensitive);
            headers.try_append(HeaderName::from_lowercase(name).ok()?, value).ok()?;
        }
        Some(headers)
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8], bool)> {
        let mut rest = &*self.0;
        iter::from_fn(move || {
            let (framing, after) = rest.split_first_chunk()?;
            let framing = u64::from_ne_bytes(*framing);
            let (name, after) = after.split_at_checked(usize::from((framing >> 1) as u16))?;
            let (value, after) = after.split_at_checked((framing >> 17) as usize)?;
            rest = after;
            Some((name, value, framing & 1 == 1))
        })
    }
}

stormbreak_core::opaque_debug!(SavedHeaders);
