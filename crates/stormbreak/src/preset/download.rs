//! Calls whose response's body resumes where it broke off.

use std::pin::Pin;
use std::task::{Context, Poll};

use stormbreak_http::Http;
use stormbreak_http::internal::{DownloadResponse, HttpResponse, Resend, Resumer};
use stormbreak_idempotency::CarriesKey;
use tower_service::Service;

use crate::{BoxError, Error, Overrides, Protected};

impl<S> Protected<S, Http> {
    /// Makes a GET whose body resumes where it broke off or went silent. It is a
    /// [long stream](Overrides::long_stream). Any other method is sent as [`send`](Self::send) sends it.
    ///
    /// ```
    /// # use hyper_util::client::legacy::{Client, connect::HttpConnector};
    /// # use stormbreak::{BoxError, Protected, http::Http};
    /// # async fn example(files: Protected<Client<HttpConnector, String>, Http>) -> Result<(), BoxError> {
    /// use http_body_util::BodyExt;
    ///
    /// let request = http::Request::get("http://127.0.0.1:8080/disk.img").body(String::new())?;
    /// let mut body = files.download(request).await?.into_body();
    /// while let Some(frame) = body.frame().await.transpose()? {
    ///     // Write the frame's data to a file.
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// You get the right bytes or a [`DownloadError`](crate::http::DownloadError), and never a mixture
    /// of two versions:
    ///
    /// - The first response must have a strong `ETag` and a `Content-Length`. It may be a 206, if you
    ///   asked for one range; only that range is then fetched.
    /// - The rest is asked for with `Range` and `If-Range`. The answer must be a 206 that starts at the next
    ///   byte, and has the same tag, total length and encoding. If it ends early, the rest is asked for again.
    /// - Offsets count the bytes as they were sent. So the request says `Accept-Encoding: identity` unless
    ///   it has that header, and a body that the client has decompressed is not resumed.
    ///
    /// The request for the rest is a retry of the same call. It waits for the backoff, passes the
    /// dependency's controls, and has a new deadline for its headers.
    ///
    /// | the response that broke off brought | the call's attempts | the retry budget | the breaker counts |
    /// |---|---|---|---|
    /// | nothing | go on counting | is asked | a failure |
    /// | under 64 KiB | start again | is asked | a success |
    /// | more | start again | is not needed | a success |
    pub fn download<Req, Res>(&self, request: Req) -> DownloadFuture<Res::Download>
    where
        S: Service<Req, Response: HttpResponse<Bounded = Res>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        Req: Resend<Head: Send, Body: Send> + CarriesKey + Send + 'static,
        Res: DownloadResponse,
    {
        self.download_with(request, Overrides::new())
    }

    /// As [`download`](Self::download), with overrides for this call.
    pub fn download_with<Req, Res>(
        &self,
        mut request: Req,
        overrides: Overrides,
    ) -> DownloadFuture<Res::Download>
    where
        S: Service<Req, Response: HttpResponse<Bounded = Res>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        Req: Resend<Head: Send, Body: Send> + CarriesKey + Send + 'static,
        Res: DownloadResponse,
    {
        let (resumer, overrides) = self.resumer(&mut request, overrides);
        let first = self.send_with(request, overrides);
        DownloadFuture(Box::pin(async { Ok(resumer.follow(first.await?)) }))
    }

    /// Keeps `request` to resume it through this service, and gives the overrides to send it with.
    pub(crate) fn resumer<Req, Res>(
        &self,
        request: &mut Req,
        overrides: Overrides,
    ) -> (Resumer, Overrides)
    where
        S: Service<Req, Response: HttpResponse<Bounded = Res>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        Req: Resend<Head: Send, Body: Send> + CarriesKey + Send + 'static,
        Res: DownloadResponse,
    {
        let (service, for_download) = (self.clone(), overrides.download());
        let resumer = Resumer::new(request, move |request, resumption| {
            service.send_with(request, for_download).resume(resumption)
        });
        let overrides = if resumer.is_download() { for_download } else { overrides };
        (resumer, overrides)
    }
}

/// The future of [`Protected::download`].
#[must_use = "futures do nothing unless polled"]
pub struct DownloadFuture<Res>(Pin<Box<dyn Future<Output = Result<Res, Error>> + Send>>);

impl<Res> Future for DownloadFuture<Res> {
    type Output = Result<Res, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

stormbreak_core::opaque_debug!(DownloadFuture<Res>);
