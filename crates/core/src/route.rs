//! Groups requests whose successes and failures say something about each other.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FixedState, FoldHasher};

/// Segments of a path after this many are ignored.
const MAX_SEGMENTS: usize = 6;
/// Room for the segments and the method, rounded up to a word.
const PARTS: usize = 8;
/// Stands for the hash of a segment that is an id.
const ANY_ID: u32 = 1;
/// A segment longer than this is taken for an id, unless it has a dot, as a gRPC service's name has.
const MAX_NAME_LENGTH: usize = 40;

/// One kind of request to a dependency. A broken route is no reason to refuse calls to the others.
///
/// For HTTP and gRPC it is the host, the method and the path without its ids. Any other call has the
/// default route, unless [`Overrides::route`](crate::Overrides::route) or
/// [`Classifier::route_by`](crate::Classifier::route_by) names one.
///
/// It holds only hashes, so two routes can be taken for one, about once in four billion pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    host: u32,
    path: u32,
    /// A checksum of each segment of the path, and last of the method.
    parts: [u8; PARTS],
}

impl Route {
    pub(crate) const DEFAULT: Self = Self { host: 0, path: 0, parts: [0; PARTS] };

    /// The route with this name, which can be a string, an enum or anything else that hashes.
    pub fn named(name: impl Hash) -> Self {
        Self { path: hash(|hasher| name.hash(hasher)), ..Self::DEFAULT }
    }

    /// The route of an HTTP request. Numbers, UUIDs and tokens in `path` are left out, so
    /// `/orders/17` and `/orders/18` are one route.
    pub fn http(host: impl Hash, method: &str, path: &str) -> Self {
        let hash_name = |name: &[u8]| hash(|hasher| hasher.write(name));
        let mut parts = [0; PARTS];
        parts[PARTS - 1] = hash_name(method.as_bytes());
        let (mut rest, mut segments) = (path.as_bytes(), 0);
        while !rest.is_empty() && segments < MAX_SEGMENTS {
            let (mut length, mut digits) = (0, 0);
            while let Some(byte) = rest.get(length).filter(|byte| **byte != b'/') {
                digits += usize::from(byte.is_ascii_digit());
                length += 1;
            }
            let (segment, after) = rest.split_at(length);
            if !segment.is_empty() {
                parts[segments] = if is_id(segment, digits) { ANY_ID } else { hash_name(segment) };
                segments += 1;
            }
            rest = after.get(1..).unwrap_or_default();
        }
        let path = hash(|hasher| parts.iter().for_each(|part| hasher.write_u32(*part)));
        Self { host: hash_host(host), path, parts: parts.map(|part| part as u8) }
    }

    /// Every route of this one's host, taken as one.
    #[must_use]
    pub fn host(self) -> Self {
        Self { host: self.host, ..Self::DEFAULT }
    }
}

/// A hash that is the same in every run.
pub fn hash_host(host: impl Hash) -> u32 {
    hash(|hasher| host.hash(hasher))
}

/// What some routes have in common. `None` stands for a part in which they differ.
#[derive(Debug)]
pub(crate) struct Family {
    host: Option<u32>,
    parts: [Option<u8>; PARTS],
}

impl Family {
    pub(crate) fn of(route: Route) -> Self {
        Self { host: Some(route.host), parts: route.parts.map(Some) }
    }

    pub(crate) fn add(&mut self, route: Route) {
        self.host.take_if(|host| *host != route.host);
        for (common, part) in self.parts.iter_mut().zip(route.parts) {
            common.take_if(|common| *common != part);
        }
    }

    pub(crate) fn has_host_of(&self, route: Route) -> bool {
        self.host.is_none_or(|host| host == route.host)
    }

    pub(crate) fn includes(&self, route: Route) -> bool {
        let mut parts = self.parts.iter().zip(route.parts);
        self.has_host_of(route) && parts.all(|(common, part)| common.is_none_or(|it| it == part))
    }
}

#[inline]
fn hash(write: impl FnOnce(&mut FoldHasher<'_>)) -> u32 {
    let mut hasher = FixedState::default().build_hasher();
    write(&mut hasher);
    hasher.finish() as u32
}

/// Numbers, UUIDs and tokens are ids. Names such as `v2`, `oauth2` and `shop.v1.Orders` are not.
#[inline]
fn is_id(segment: &[u8], digits: usize) -> bool {
    digits > 2
        || digits == segment.len()
        || segment.len() > MAX_NAME_LENGTH && !segment.contains(&b'.')
}
