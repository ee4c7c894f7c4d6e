//! A request's headers, kept for a retry.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The room that is made for each header at first.
const USUAL_BYTES: usize = 64;

/// Headers in one flat buffer. Cloning a map allocates for each of its values, and most calls never need
/// their copy.
///
/// Each entry is one word, a name and a value. The word has both lengths, and whether the value is
/// sensitive.
pub(crate) struct SavedHeaders(Vec<u8>);

impl SavedHeaders {
    /// Also says whether there is a `content-length`, which saves a lookup.
    pub(crate) fn new(headers: &HeaderMap) -> (Self, bool) {
        let (mut bytes, mut has_length) = (Vec::with_capacity(headers.len() * USUAL_BYTES), false);
        for (name, value) in headers {
            has_length |= name == CONTENT_LENGTH;
            let name = name.as_str();
            // `http` keeps a name under 64 KiB, and no value has 2⁴⁷ bytes.
            let lengths = (value.len() as u64) << 17 | (name.len() as u64) << 1;
            bytes.extend_from_slice(&(lengths | u64::from(value.is_sensitive())).to_ne_bytes());
            bytes.extend_from_slice(name.as_bytes());
            bytes.extend_from_slice(value.as_bytes());
        }
        (Self(bytes), has_length)
    }

    /// The same headers in the same order.
    pub(crate) fn restore(&self) -> Option<HeaderMap> {
        let (mut headers, mut rest) = (HeaderMap::new(), &*self.0);
        while let Some((framing, after)) = rest.split_first_chunk() {
            let framing = u64::from_ne_bytes(*framing);
            let (name, after) = after.split_at_checked(usize::from((framing >> 1) as u16))?;
            let (value, after) = after.split_at_checked((framing >> 17) as usize)?;
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(framing & 1 == 1);
            headers.try_append(HeaderName::from_lowercase(name).ok()?, value).ok()?;
            rest = after;
        }
        Some(headers)
    }
}

stormbreak_core::opaque_debug!(SavedHeaders);
