use std::mem;

use http::{HeaderMap, Method};
use reqwest::{Body, Request};
use stormbreak_core::Overrides;

use super::extensions::with_extensions;
use super::sent_flag::SentFlag;
use crate::headers::{SavedHeaders, content_length};
use crate::message::{Resend, SavedRequest};
use crate::request::HttpRequest;
use crate::{Reopen, ReplayBody, ReplayLimit};

impl HttpRequest for Request {
    #[inline]
    fn method(&self) -> &Method {
        self.method()
    }

    #[inline]
    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    #[inline]
    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    fn host_and_port(&self) -> Option<(&str, u16)> {
        self.url().host_str().zip(self.url().port_or_known_default())
    }

    fn authority(&self) -> &str {
        self.url().authority()
    }

    fn path(&self) -> &str {
        self.url().path()
    }

    #[inline]
    fn overrides(&self) -> Overrides {
        Overrides::new()
    }
}

impl Reopen {
    /// Puts this in a reqwest request, whose extensions are private.
    pub fn attach_to(self, request: &mut Request) {
        with_extensions(request, |extensions| extensions.insert(self));
    }
}

/// A reqwest request without its body.
#[derive(Debug)]
pub struct SavedHead {
    /// It has no headers either. It is boxed, because it would be copied several times on its way here.
    request: Box<Request>,
    headers: SavedHeaders,
    /// The flag of the latest attempt.
    sent: Option<SentFlag>,
}

impl SavedHead {
    fn with_body(&self, body: Body) -> Option<Request> {
        let mut request = self.request.try_clone()?;
        *request.headers_mut() = self.headers.restore()?;
        *request.body_mut() = Some(body);
        Some(request)
    }
}

impl Resend for Request {
    type Head = SavedHead;
    type Body = Body;

    #[inline]
    fn save(&mut self, limit: usize) -> Option<SavedRequest<SavedHead, Body>> {
        let mut body = self.body_mut().take();
        let headers = mem::take(self.headers_mut());
        let (head, (saved_headers, has_length)) =
            (self.try_clone().map(Box::new), SavedHeaders::new(&headers));
        *self.headers_mut() = headers;
        let limit = ReplayLimit::new(limit, has_length);
        let saved = body.as_mut().unwrap_or(&mut Body::default()).save(limit);
        *self.body_mut() = body;
        saved.reopen_with(|| {
            let reopen = with_extensions(self, |extensions| extensions.get().cloned())?;
            Some((reopen, content_length(self.headers())))
        });
        let head =
            SavedHead { request: head?, headers: saved_headers, sent: SentFlag::attach(self) };
        Some(SavedRequest { head, body: saved })
    }

    fn restore(saved: &mut SavedRequest<SavedHead, Body>) -> Option<Self> {
        let mut request = saved.head.with_body(saved.body.restore()?)?;
        saved.head.sent = SentFlag::attach(&mut request);
        Some(request)
    }

    fn duplicate(saved: &SavedRequest<SavedHead, Body>) -> Option<Self> {
        saved.head.with_body(saved.body.duplicate()?)
    }

    fn body_was_sent(saved: &SavedRequest<SavedHead, Body>) -> bool {
        saved.head.sent.as_ref().is_some_and(SentFlag::is_set)
    }

    fn saved_path(saved: &SavedRequest<SavedHead, Body>) -> &str {
        saved.head.request.url().path()
    }
}
