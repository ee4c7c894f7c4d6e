//! The bytes that a store keeps. The [crate's page](crate#what-is-stored) has their layout.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use uuid::Uuid;

use crate::body::Buffered;
use crate::digest::Digest;

const VERSION: u8 = 1;
const CLAIM: u8 = 0;
const RESPONSE: u8 = 1;

const NEVER_STORED: [&str; 13] = [
    // Credentials.
    "set-cookie",
    "authorization",
    "authentication-info",
    "proxy-authentication-info",
    // Retry advice for one attempt, which would be out of date on a replay.
    "x-should-retry",
    "stripe-should-retry",
    "x-envoy-overloaded",
    "grpc-retry-pushback-ms",
    // Headers that describe one connection.
    "connection",
    "keep-alive",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

pub(crate) struct Record {
    pub(crate) fingerprint: Digest,
    /// `None` while the first request runs.
    pub(crate) response: Option<Response<Buffered>>,
}

/// The owner token is random, so no two claims are equal.
pub(crate) fn new_claim(fingerprint: &Digest) -> Bytes {
    let mut record = start(fingerprint, CLAIM);
    record.put_slice(Uuid::new_v4().as_bytes());
    record.into()
}

pub(crate) fn encode(fingerprint: &Digest, response: &Response<Buffered>) -> Bytes {
    let Buffered { data, trailers } = response.body();
    let mut record = start(fingerprint, RESPONSE);
    record.put_u16(response.status().as_u16());
    put_fields(&mut record, response.headers());
    put_chunk(&mut record, data);
    record.put_u8(trailers.is_some().into());
    if let Some(trailers) = trailers {
        put_fields(&mut record, trailers);
    }
    // Drops the spare capacity, which the memory store would keep without counting it.
    record.into_boxed_slice().into()
}

fn start(fingerprint: &Digest, kind: u8) -> Vec<u8> {
    [&[VERSION][..], fingerprint, &[kind]].concat()
}

fn put_fields(record: &mut Vec<u8>, fields: &HeaderMap) {
    let stored = || {
        let all = fields.iter();
        all.filter(|(name, _)| !NEVER_STORED.contains(&name.as_str()))
    };
    record.put_u32(stored().count() as u32);
    for (name, value) in stored() {
        put_chunk(record, name.as_ref());
        put_chunk(record, value.as_bytes());
    }
}

/// The cast can only overflow in a record that is far over the size limit, and so is never stored.
fn put_chunk(record: &mut Vec<u8>, chunk: &[u8]) {
    record.put_u32(chunk.len() as u32);
    record.put_slice(chunk);
}

/// Returns `None` for a damaged record, or one in a later format.
pub(crate) fn decode(mut record: Bytes) -> Option<Record> {
    if record.try_get_u8().ok()? != VERSION {
        return None;
    }
    let mut fingerprint = Digest::default();
    record.try_copy_to_slice(&mut fingerprint).ok()?;
    let response = match record.try_get_u8().ok()? {
        CLAIM => record.try_get_u128().ok().map(|_owner| None)?,
        RESPONSE => Some(take_response(&mut record)?),
        _ => return None,
    };
    record.is_empty().then_some(Record { fingerprint, response })
}

fn take_response(record: &mut Bytes) -> Option<Response<Buffered>> {
    let mut response = Response::new(Buffered::default());
    *response.status_mut() = StatusCode::from_u16(record.try_get_u16().ok()?).ok()?;
    *response.headers_mut() = take_fields(record)?;
    response.body_mut().data = take_chunk(record)?;
    if record.try_get_u8().ok()? != 0 {
        response.body_mut().trailers = Some(take_fields(record)?);
    }
    Some(response)
}

fn take_fields(record: &mut Bytes) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for _ in 0..record.try_get_u32().ok()? {
        let name = HeaderName::from_bytes(&take_chunk(record)?).ok()?;
        // Copied, so that a header that outlives the body does not keep the whole record in memory.
        let value = HeaderValue::from_bytes(&take_chunk(record)?).ok()?;
        fields.try_append(name, value).ok()?;
    }
    Some(fields)
}

fn take_chunk(record: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(record.try_get_u32().ok()?).ok()?;
    (length <= record.len()).then(|| record.split_to(length))
}
