//! Downloads that resume where they broke off.

mod body;
mod error;
mod file;

use std::pin::Pin;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Method, Response};
use http_body::Body;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use stormbreak_core::internal::Resumption;
use stormbreak_core::{BoxError, Error, StopReason};

use crate::message::{HttpResponse, Resend};
pub use body::DownloadBody;
pub use error::DownloadError;
use error::Problem;
use file::File;

type PartBody = UnsyncBoxBody<Bytes, BoxError>;
/// Gives a response to a request for the rest, and the path that it came from.
type NextPart =
    Pin<Box<dyn Future<Output = Result<(Response<PartBody>, Option<String>), Error>> + Send>>;
type AskAgain = dyn FnMut(&File, Resumption) -> Result<NextPart, StopReason> + Send;

/// A response whose body can be resumed.
#[allow(missing_docs)]
#[diagnostic::on_unimplemented(
    message = "stormbreak cannot resume the body of `{Self}`",
    note = "it needs a `reqwest::Response`, or an `http::Response` whose body is `Send` and yields `Bytes`"
)]
pub trait DownloadResponse: HttpResponse + Send + 'static {
    type Download;

    fn into_part(self) -> Response<PartBody>;
    fn from_download(response: Response<DownloadBody>) -> Self::Download;
}

impl<B> DownloadResponse for Response<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Download = Response<DownloadBody>;

    fn into_part(self) -> Response<PartBody> {
        self.map(|body| body.map_err(Into::into).boxed_unsync())
    }

    fn from_download(response: Response<DownloadBody>) -> Self::Download {
        response
    }
}

/// A GET, kept so that the rest of its response can be asked for.
pub struct Resumer(Option<Box<AskAgain>>);

impl Resumer {
    /// Keeps `request` if it is a GET. `resume` continues its call with another request, if it may.
    pub fn new<Req, Res, F>(
        request: &mut Req,
        mut resume: impl FnMut(Req, Resumption) -> Result<F, StopReason> + Send + 'static,
    ) -> Self
    where
        Req: Resend<Head: Send, Body: Send> + 'static,
        Res: DownloadResponse,
        F: Future<Output = Result<Res, Error>> + Send + 'static,
    {
        if request.method() != Method::GET {
            return Self(None);
        }
        // Otherwise a client below may ask for compression and undo it, and the offsets are lost.
        if !request.headers().contains_key(ACCEPT_ENCODING) {
            let _ = request
                .headers_mut()
                .try_insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let mut saved = request.save(0);
        Self(Some(Box::new(move |file, resumption| {
            let mut request =
                saved.as_mut().and_then(Req::restore).ok_or(StopReason::NotReplayable)?;
            file.ask_for_the_rest(request.headers_mut());
            let call = resume(request, resumption)?;
            Ok(Box::pin(async {
                let response = call.await?;
                let path = response.final_path().map(str::to_owned);
                Ok((response.into_part(), path))
            }))
        })))
    }

    /// Whether the request is one that may be resumed.
    pub fn is_download(&self) -> bool {
        self.0.is_some()
    }

    /// Gives the call's first response a body that resumes.
    pub fn follow<Res: DownloadResponse>(self, response: Res) -> Res::Download {
        let rest = self.0.ok_or(Problem::NotAGet).and_then(|ask| Ok((File::of(&response)?, ask)));
        Res::from_download(response.into_part().map(|body| DownloadBody::new(body, rest)))
    }
}

stormbreak_core::opaque_debug!(Resumer);
