//! Sends an HTTP request to another service than the one that it was made for.

use std::mem;

use http::header::{HOST, HeaderName};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Request, Uri};
use stormbreak_core::BuildError;

use crate::Readdress;

/// A header or a query parameter is a credential if a word of its name is one of these.
const SECRET_WORDS: [&str; 7] =
    ["assertion", "auth", "authentication", "authorization", "jwt", "session", "sig"];
/// So it is if its name holds one of these anywhere, as `clientSecret` and `x-authtoken` do.
const SECRET_PARTS: [&str; 17] = [
    "accesskey",
    "apikey",
    "appkey",
    "authkey",
    "clientkey",
    "consumerkey",
    "cookie",
    "credential",
    "licensekey",
    "passw",
    "privatekey",
    "secret",
    "sessid",
    "sessionid",
    "signature",
    "subscriptionkey",
    "token",
];
/// A name that holds one of these is no credential. Taking it out would change the answer, or let a
/// write run twice.
const HARMLESS: [&str; 11] = [
    "cachekey",
    "continuationtoken",
    "dedup",
    "idempoten",
    "maxtokens",
    "nexttoken",
    "pagetoken",
    "partitionkey",
    "requestid",
    "sortkey",
    "synctoken",
];

/// The scheme, host and credentials of a fallback tier, for HTTP and gRPC requests.
///
/// A request that goes to the tier gets this origin in place of its own, loses its `Host` header and
/// its credentials, and then gets the [headers](Self::header) that are set here.
///
/// A credential is a header that is marked sensitive, or a header or query parameter whose name has a
/// word such as `authorization`, `cookie`, `api-key`, `secret`, `session`, `signature` or `token`.
/// Sort keys and page tokens are kept. Any other `key` is a credential in a header. In the query it is one
/// if its value looks generated: it has 16 characters or more, and mixes letters with digits or capitals
/// throughout. So `?key=user:17` is kept, and a hash or a UUID is not.
///
/// Correct this for one name with [`keep`](Self::keep) or
/// [`remove`](Self::remove). The path and the body are not searched.
///
/// An idempotency key is kept if its header's name has `idempotency`, `dedupe` or `request-id` in it.
/// If yours has another name, you must [`keep`](Self::keep) it.
#[derive(Clone)]
#[must_use]
pub struct Origin {
    scheme: Scheme,
    authority: Authority,
    /// Goes before each request's path. It does not end with a slash.
    prefix: String,
    headers: HeaderMap,
    /// Names, each with whether it is removed.
    exceptions: Vec<(String, bool)>,
}

impl Origin {
    /// `url` is a scheme and a host, such as `https://eu.example.com`. If it has a path, that goes
    /// before each request's own.
    ///
    /// # Errors
    /// Fails if `url` is not of that form, or has a query or a password.
    pub fn new(url: &str) -> Result<Self, BuildError> {
        let parse = || {
            let uri: Uri = url.trim().parse().ok().filter(|uri: &Uri| uri.query().is_none())?;
            let is_http = |it: &&Scheme| [Scheme::HTTP, Scheme::HTTPS].contains(it);
            let origin = Self {
                scheme: uri.scheme().filter(is_http)?.clone(),
                authority: uri.authority().filter(|it| !it.as_str().contains('@'))?.clone(),
                prefix: uri.path().trim_end_matches('/').to_owned(),
                headers: HeaderMap::new(),
                exceptions: Vec::new(),
            };
            #[cfg(feature = "reqwest")]
            reqwest::Url::parse(&origin.uri("/", None).to_string()).ok()?;
            Some(origin)
        };
        let problem = "must be http://HOST or https://HOST, with an optional port and path";
        parse().ok_or_else(|| BuildError::new("origin", problem))
    }

    /// Sets a header on each request to this tier, such as the tier's own `Authorization`.
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(value.is_sensitive() || is_credential(name.as_str(), false, true));
        self.headers.insert(name, value);
        self
    }

    /// Lets the header or query parameter `name` through, although it looks like a credential.
    pub fn keep(mut self, name: &str) -> Self {
        self.exceptions.push((name.trim().to_owned(), false));
        self
    }

    /// Takes out the header or query parameter `name` too.
    pub fn remove(mut self, name: &str) -> Self {
        self.exceptions.push((name.trim().to_owned(), true));
        self
    }

    fn removes(&self, name: &str, is_sensitive: bool, may_be_key: bool) -> bool {
        let exception = self.exceptions.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name));
        exception
            .map_or_else(|| is_credential(name, is_sensitive, may_be_key), |&(_, removes)| removes)
    }

    fn change_headers(&self, headers: &mut HeaderMap) {
        let is_removed = |(name, value): &(&HeaderName, &HeaderValue)| {
            *name == HOST || self.removes(name.as_str(), value.is_sensitive(), true)
        };
        let removed: Vec<_> = headers.iter().filter(is_removed).map(|it| it.0.clone()).collect();
        for name in removed {
            headers.remove(name);
        }
        // A map that is full refuses more, and the tier then refuses the request.
        for (name, value) in &self.headers {
            let _ = headers.try_insert(name, value.clone());
        }
    }

    /// A target that the prefix makes too long gives a URI with no host, which every client refuses.
    fn uri(&self, path: &str, query: Option<&str>) -> Uri {
        let mut target = format!("{}{path}", self.prefix);
        let mut separator = '?';
        for pair in query.into_iter().flat_map(|query| query.split('&')) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !self.removes(name, false, looks_generated(value)) {
                target.push(mem::replace(&mut separator, '&'));
                target.push_str(pair);
            }
        }
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        uri.path_and_query(target).build().unwrap_or_default()
    }
}

/// Many things are called a key, so such a name counts only if its value `may_be_key`.
fn is_credential(name: &str, is_sensitive: bool, may_be_key: bool) -> bool {
    let name = name.to_ascii_lowercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let joined: String = words().collect();
    let holds = |parts: &[&str]| parts.iter().any(|part| joined.contains(part));
    let looks_secret = words()
        .any(|word| SECRET_WORDS.contains(&word) || may_be_key && word.ends_with("key"))
        || holds(&SECRET_PARTS);
    (is_sensitive || looks_secret) && !holds(&HARMLESS)
}

/// Whether a query's `value` is long and keeps changing between kinds of character, as random ones do.
fn looks_generated(value: &str) -> bool {
    let changes_kind = |pair: &&[u8]| match **pair {
        [b'a'..=b'z', b'A'..=b'Z'] => true,
        [a, b] => {
            a.is_ascii_alphanumeric()
                && b.is_ascii_alphanumeric()
                && a.is_ascii_digit() != b.is_ascii_digit()
        }
        _ => false,
    };
    // The two digits of an escape such as `%2F` are no part of the text.
    let mut pieces = value.split('%');
    let pieces = pieces.next().into_iter().chain(pieces.filter_map(|piece| piece.get(2..)));
    let changes = pieces.flat_map(|piece| piece.as_bytes().windows(2)).filter(changes_kind);
    value.len() >= 16 && changes.count() >= 4
}

impl<B> Readdress<Request<B>> for Origin {
    fn readdress(&self, request: &mut Request<B>) {
        *request.uri_mut() = self.uri(request.uri().path(), request.uri().query());
        self.change_headers(request.headers_mut());
    }
}

#[cfg(feature = "reqwest")]
impl Readdress<reqwest::Request> for Origin {
    fn readdress(&self, request: &mut reqwest::Request) {
        let uri = self.uri(request.url().path(), request.url().query()).to_string();
        let refused = || reqwest::Url::parse("too-long:").expect("a scheme alone is a URL");
        *request.url_mut() = uri.parse().unwrap_or_else(|_| refused());
        self.change_headers(request.headers_mut());
    }
}

stormbreak_core::opaque_debug!(Origin);
