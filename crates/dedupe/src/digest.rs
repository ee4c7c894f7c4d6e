//! The hashes that are kept in place of callers, keys and requests. They are part of the stored
//! format, so none of them may change.

use http::request::Parts;
use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

pub(crate) fn record_id(namespace: &str, caller: &[u8], key: &str) -> Digest {
    digest(&[b"record", namespace.as_bytes(), caller, key.as_bytes()])
}

pub(crate) fn caller_id(namespace: &str, caller: &[u8]) -> Digest {
    digest(&[b"caller", namespace.as_bytes(), caller])
}

/// The key is never stored, so it acts as a salt: someone who can read the store cannot check a
/// guess at a request's body.
pub(crate) fn fingerprint(key: &str, request: &Parts, path: &str, body: &[u8]) -> Digest {
    digest(&[
        b"fingerprint",
        key.as_bytes(),
        request.method.as_str().as_bytes(),
        path.as_bytes(),
        request.uri.query().unwrap_or_default().as_bytes(),
        body,
    ])
}

/// The fingerprint when the user's hook supplies `content` in place of the query and the body.
pub(crate) fn custom_fingerprint(key: &str, request: &Parts, path: &str, content: &[u8]) -> Digest {
    let method = request.method.as_str();
    digest(&[b"custom fingerprint", key.as_bytes(), method.as_bytes(), path.as_bytes(), content])
}

pub(crate) fn derived(record_id: &Digest, label: &str) -> Digest {
    digest(&[b"derived", record_id, label.as_bytes()])
}

/// Hashes each field after its length, so that `["ab", "c"]` differs from `["a", "bc"]`.
fn digest(fields: &[&[u8]]) -> Digest {
    let mut hash = Sha256::new();
    for field in fields {
        hash.update((field.len() as u64).to_be_bytes());
        hash.update(field);
    }
    hash.finalize().into()
}
