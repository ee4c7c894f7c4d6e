//! Sends an HTTP request to another service than the one that it was made for.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{HOST, HeaderName};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Request, Uri};
use stormbreak_core::BuildError;

use super::credentials::{self, Kind};
use crate::Readdress;
use crate::telemetry::TARGET;

/// The scheme, host and credentials of a fallback tier, for HTTP and gRPC requests.
///
/// A request that goes to the tier gets this origin in place of its own, loses its `Host` header and
/// its credentials, and then gets the [headers](Self::header) that are set here.
///
/// A credential is a header that is marked sensitive, or a header or query parameter with a name such as
/// `authorization`, `cookie`, `api-key`, `secret`, `session-id`, `signature` or `access_token`. Sort keys,
/// page tokens and idempotency keys are not. The path and the body are not searched.
///
/// Some names are used for credentials and for data alike: any other that has a word ending in `key`, and
/// in the query also `token`, `session` and `appid`. Sending such a value could leak it, and taking it out
/// could change the answer. So **a request that has one does not go to this tier**, and the first such
/// request logs a warning with the name. Say which it is with [`keep`](Self::keep) or
/// [`remove`](Self::remove), which also correct any other name.
///
/// An idempotency key is known by `idempotency`, `dedupe` or `request-id` in its header's name. If yours has
/// another name, you must [`keep`](Self::keep) it.
#[derive(Clone)]
#[must_use]
pub struct Origin {
    scheme: Scheme,
    authority: Authority,
    /// Goes before each request's path. It does not end with a slash.
    prefix: String,
    headers: HeaderMap,
    exceptions: Vec<(String, Kind)>,
    has_warned: Arc<AtomicBool>,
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
                has_warned: Arc::default(),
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
        value.set_sensitive(value.is_sensitive() || Kind::of_header(&name, &value) != Kind::Data);
        self.headers.insert(name, value);
        self
    }

    /// Lets the header or query parameter `name` through, although it looks like a credential.
    pub fn keep(mut self, name: &str) -> Self {
        self.exceptions.push((name.trim().to_owned(), Kind::Data));
        self
    }

    /// Takes out the header or query parameter `name` too.
    pub fn remove(mut self, name: &str) -> Self {
        self.exceptions.push((name.trim().to_owned(), Kind::Credential));
        self
    }

    /// What `name` is, by the user's word or else by its `looks`.
    fn kind(&self, name: &str, looks: Kind) -> Kind {
        let exception = self.exceptions.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name));
        exception.map_or(looks, |&(_, kind)| kind)
    }

    /// Whether nothing in a request is unclear. A header that this tier replaces does not matter.
    fn understands(&self, headers: &HeaderMap, query: Option<&str>) -> bool {
        let in_headers = headers.iter().filter(|(name, value)| {
            credentials::is_unclear_header(name, value) && !self.headers.contains_key(*name)
        });
        let in_query =
            parameters(query).map(|it| it.0).filter(|it| credentials::is_unclear_parameter(it));
        let mut unclear = in_headers.map(|it| it.0.as_str()).chain(in_query);
        let Some(name) = unclear.find(|name| self.kind(name, Kind::Unclear) == Kind::Unclear)
        else {
            return true;
        };
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                target: TARGET,
                fallback = %self.authority,
                name,
                "requests with this name cannot fail over, since it may be a credential or data: \
                 pass it to `Origin::keep` or `Origin::remove`"
            );
        }
        false
    }

    fn change_headers(&self, headers: &mut HeaderMap) {
        let is_removed = |(name, value): &(&HeaderName, &HeaderValue)| {
            *name == HOST || self.kind(name.as_str(), Kind::of_header(name, value)) != Kind::Data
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
        for (name, pair) in parameters(query) {
            if self.kind(name, Kind::of_parameter(name)) == Kind::Data {
                target.push(mem::replace(&mut separator, '&'));
                target.push_str(pair);
            }
        }
        let uri = Uri::builder().scheme(self.scheme.clone()).authority(self.authority.clone());
        uri.path_and_query(target).build().unwrap_or_default()
    }
}

/// Each parameter's name, and its whole text.
fn parameters(query: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    let pairs = query.into_iter().flat_map(|query| query.split('&'));
    pairs.map(|pair| (pair.split_once('=').map_or(pair, |it| it.0), pair))
}

impl<B> Readdress<Request<B>> for Origin {
    fn accepts(&self, request: &Request<B>) -> bool {
        self.understands(request.headers(), request.uri().query())
    }

    fn readdress(&self, request: &mut Request<B>) {
        *request.uri_mut() = self.uri(request.uri().path(), request.uri().query());
        self.change_headers(request.headers_mut());
    }
}

#[cfg(feature = "reqwest")]
impl Readdress<reqwest::Request> for Origin {
    fn accepts(&self, request: &reqwest::Request) -> bool {
        self.understands(request.headers(), request.url().query())
    }

    fn readdress(&self, request: &mut reqwest::Request) {
        let uri = self.uri(request.url().path(), request.url().query()).to_string();
        let refused = || reqwest::Url::parse("too-long:").expect("a scheme alone is a URL");
        *request.url_mut() = uri.parse().unwrap_or_else(|_| refused());
        self.change_headers(request.headers_mut());
    }
}

stormbreak_core::opaque_debug!(Origin);
