use std::mem;
use std::sync::LazyLock;

use http::{Extensions, Method};
use reqwest::{Body, Request, Url};

/// reqwest exposes a request's extensions only through a conversion to `http::Request`. A short URL
/// stands in meanwhile, because that conversion parses the URL and can fail on it.
pub(super) fn with_extensions<T>(
    request: &mut Request,
    edit: impl FnOnce(&mut Extensions) -> Option<T>,
) -> Option<T> {
    const STAND_IN_IS_VALID: &str = "the stand-in is a valid URL and URI";
    static STAND_IN: LazyLock<Url> =
        LazyLock::new(|| "http://a/".parse().expect(STAND_IN_IS_VALID));

    let mut taken = mem::replace(request, Request::new(Method::GET, STAND_IN.clone()));
    mem::swap(taken.url_mut(), request.url_mut());
    let body = taken.body_mut().take();

    let mut converted = http::Request::<Body>::try_from(taken).expect(STAND_IN_IS_VALID);
    let result = edit(converted.extensions_mut());
    let mut restored = Request::try_from(converted).expect(STAND_IN_IS_VALID);

    mem::swap(restored.url_mut(), request.url_mut());
    *restored.body_mut() = body;
    *request = restored;
    result
}
