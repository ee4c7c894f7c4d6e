//! A request's headers and URI, kept for a retry.

use std::iter;

use http::header::CONTENT_LENGTH;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

/// The room that is made for each entry at first.
const USUAL_BYTES: usize = 64;
/// One has the scheme and the authority, and the other has the path and the query.
const URI_ENTRIES: usize = 2;

/// Headers, and perhaps a URI, in one flat buffer. Cloning either allocates or counts a reference for each
/// of its parts, and most calls never need their copy.
///
/// Each entry is one word, a name and a value. The word has both lengths, and whether the value is
/// sensitive.
pub(crate) struct SavedHeaders(Vec<u8>);

impl SavedHeaders {
    /// Also says whether there is a `content-length`, which saves a lookup.
    pub(crate) fn new(headers: &HeaderMap, uri: Option<&Uri>) -> (Self, bool) {
        let mut bytes = Vec::with_capacity((URI_ENTRIES + headers.len()) * USUAL_BYTES);
        let [scheme, authority, path] = uri.map_or([""; 3], |uri| {
            let authority = uri.authority().map(Authority::as_str);
            let path = uri.path_and_query().map(PathAndQuery::as_str);
            [uri.scheme_str(), authority, path].map(Option::unwrap_or_default)
        });
        push(&mut bytes, scheme, authority.as_bytes(), false);
        push(&mut bytes, "", path.as_bytes(), false);
        let mut has_length = false;
        for (name, value) in headers {
            has_length |= name == CONTENT_LENGTH;
            push(&mut bytes, name.as_str(), value.as_bytes(), value.is_sensitive());
        }
        (Self(bytes), has_length)
    }

    /// The same headers in the same order.
    pub(crate) fn restore(&self) -> Option<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value, is_sensitive) in self.entries().skip(URI_ENTRIES) {
            let mut value = HeaderValue::from_bytes(value).ok()?;
            value.set_sensitive(is_sensitive);
            headers.try_append(HeaderName::from_lowercase(name).ok()?, value).ok()?;
        }
        Some(headers)
    }

    pub(crate) fn uri(&self) -> Option<Uri> {
        let mut entries = self.entries();
        let ((scheme, authority, _), (_, path, _)) = entries.next().zip(entries.next())?;
        let mut parts = http::uri::Parts::default();
        parts.scheme = parse_unless_empty(scheme)?;
        parts.authority = parse_unless_empty(authority)?;
        parts.path_and_query = parse_unless_empty(path)?;
        Uri::from_parts(parts).ok()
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

/// Calling one copy of this is measurably faster than running three inlined ones.
#[inline(never)]
fn push(bytes: &mut Vec<u8>, name: &str, value: &[u8], is_sensitive: bool) {
    // `http` keeps a name under 64 KiB, and no value has 2⁴⁷ bytes.
    let framing = (value.len() as u64) << 17 | (name.len() as u64) << 1 | u64::from(is_sensitive);
    bytes.extend_from_slice(&framing.to_ne_bytes());
    bytes.extend_from_slice(name.as_bytes());
    bytes.extend_from_slice(value);
}

fn parse_unless_empty<'a, T: TryFrom<&'a [u8]>>(part: &'a [u8]) -> Option<Option<T>> {
    (!part.is_empty()).then(|| part.try_into()).transpose().ok()
}

stormbreak_core::opaque_debug!(SavedHeaders);
