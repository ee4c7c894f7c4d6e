//! Groups requests whose successes and failures say something about each other.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Segments of a path after this many are ignored.
const MAX_SEGMENTS: usize = 6;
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
}

impl Route {
    pub(crate) const DEFAULT: Self = Self { host: 0, path: 0 };

    /// The route with this name, which can be a string, an enum or anything else that hashes.
    pub fn named(name: impl Hash) -> Self {
        Self { host: 0, path: hash(|hasher| name.hash(hasher)) }
    }

    /// The route of an HTTP request. Numbers, UUIDs and tokens in `path` are left out, so
    /// `/orders/17` and `/orders/18` are one route.
    pub fn http(host: impl Hash, method: &str, path: &str) -> Self {
        let path = hash(|hasher| {
            method.hash(hasher);
            for segment in path.split('/').filter(|it| !it.is_empty()).take(MAX_SEGMENTS) {
                if is_id(segment) { "" } else { segment }.hash(hasher);
            }
        });
        Self { host: hash(|hasher| host.hash(hasher)), path }
    }

    /// Every route of this one's host, taken as one.
    #[must_use]
    pub fn host(self) -> Self {
        Self { path: 0, ..self }
    }
}

fn hash(write: impl FnOnce(&mut DefaultHasher)) -> u32 {
    let mut hasher = DefaultHasher::new();
    write(&mut hasher);
    hasher.finish() as u32
}

/// Numbers, UUIDs and tokens are ids. Names such as `v2`, `oauth2` and `shop.v1.Orders` are not.
fn is_id(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    digits > 2
        || digits == segment.len()
        || segment.len() > MAX_NAME_LENGTH && !segment.contains('.')
}
