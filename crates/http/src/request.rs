//! A trait that lets one implementation read the requests of both `http` and reqwest.

use http::{HeaderMap, Method, Request};
use stormbreak_core::Overrides;

/// The host and port that a request goes to, for `CircuitBreakerLayer::scoped`.
///
/// It is in lower case, always has the port, and never has credentials.
pub fn host<Req: HttpRequest>(request: &Req) -> Option<String> {
    let (host, port) = request.host_and_port()?;
    let mut name = String::with_capacity(host.len() + ":65535".len());
    name.push_str(host);
    if has(host, |byte| byte.is_ascii_uppercase()) {
        name.make_ascii_lowercase();
    }
    match port {
        443 => name.push_str(":443"),
        _ => name.extend([":", itoa::Buffer::new().format(port)]),
    }
    Some(name)
}

/// The host and port in an authority, as they are written.
#[inline]
pub(crate) fn without_user(authority: &str) -> &str {
    let at = has(authority, |byte| byte == b'@').then(|| authority.rfind('@')).flatten();
    at.map_or(authority, |at| &authority[at + 1..])
}

/// This does not stop at a match, so it compiles to vector instructions. For a text as short as a host's
/// name, that is faster than a search.
#[inline]
fn has(text: &str, is_wanted: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | is_wanted(byte))
}

/// Access to a request's method, headers and target.
#[allow(missing_docs)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP request that stormbreak knows",
    note = "use an `http::Request` from version 1 of `http`, or a `reqwest::Request` (0.13) with stormbreak's `reqwest` feature",
    note = "for any other kind of request, use `Dependency::generic` with a `Classifier`"
)]
pub trait HttpRequest {
    fn method(&self) -> &Method;
    fn headers(&self) -> &HeaderMap;
    fn headers_mut(&mut self) -> &mut HeaderMap;
    fn host_and_port(&self) -> Option<(&str, u16)>;
    /// The host and port as they are written, which is quicker than parsing them.
    fn authority(&self) -> &str;
    fn path(&self) -> &str;
    fn overrides(&self) -> Overrides;
}

impl<B> HttpRequest for Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn host_and_port(&self) -> Option<(&str, u16)> {
        let uri = self.uri();
        let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        let written = uri.authority()?.as_str();
        Some(match has(written, |byte| byte == b':' || byte == b'@') {
            true => (uri.host()?, uri.port_u16().unwrap_or(usual_port)),
            false => (written, usual_port),
        })
    }

    fn authority(&self) -> &str {
        self.uri().authority().map_or("", |authority| authority.as_str())
    }

    fn path(&self) -> &str {
        self.uri().path()
    }

    #[inline]
    fn overrides(&self) -> Overrides {
        self.extensions().get().copied().unwrap_or_default()
    }
}
