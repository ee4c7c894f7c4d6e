use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use stormbreak_core::internal::{Inherited, MAX_COHORT, Time};
use stormbreak_core::{Priority, Route};
use tower_layer::Layer;
use tower_service::Service;

use crate::handle::{Place, Shared};
use crate::machine::{Arrival, Decision};
use crate::queue::Rank;
use crate::settings::Settings;
use crate::{ResponseFuture, ShedBuilder, ShedSnapshot, message};

/// Limits the requests that an overloaded server works on, and refuses the least important.
///
/// Clones, and every service made from them, share their limits and queues. The
/// [crate's page](crate) has an example and explains how the layer decides.
#[derive(Clone, Debug)]
pub struct ShedLayer {
    shared: Arc<Shared>,
}

impl ShedLayer {
    /// Makes a layer with the default settings.
    pub fn new() -> Self {
        Self::with_settings(Settings::default())
    }

    /// Starts from the default settings.
    pub fn builder() -> ShedBuilder {
        ShedBuilder::default()
    }

    pub(crate) fn with_settings(settings: Settings) -> Self {
        Self { shared: Arc::new(Shared::new(settings)) }
    }

    /// The layer's current state and totals.
    pub fn snapshot(&self) -> ShedSnapshot {
        self.shared.snapshot()
    }
}

impl Default for ShedLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ShedLayer {
    type Service = ShedService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ShedService { inner, shared: self.shared.clone() }
    }
}

/// The service that [`ShedLayer`] makes. It keeps the inner error type, since its refusals are
/// responses. Their body is the body type's default value.
#[derive(Clone, Debug)]
pub struct ShedService<S> {
    inner: S,
    shared: Arc<Shared>,
}

impl<S> ShedService<S> {
    stormbreak_core::inner_accessors!();
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for ShedService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Body,
    ResBody: Default,
{
    type Response = Response<ResBody>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqBody, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let inherited = Inherited::current();
        let rank = rank(&self.shared.settings, &inherited, &mut head);
        let route = Route::http((), head.method.as_str(), head.uri.path());
        let request = Request::from_parts(head, body);

        let arrival =
            Arrival { route, path: request.uri().path(), rank, deadline: inherited.deadline };
        let place = Place::request(self.shared.clone(), Time::now(), arrival);
        if let Some(Decision::Run(_)) = place.decision() {
            let handler = place.enter(|| self.inner.call(request));
            return ResponseFuture::running(place, handler);
        }
        // The waiting request takes the service that was polled ready.
        let fresh = self.inner.clone();
        ResponseFuture::waiting(place, std::mem::replace(&mut self.inner, fresh), request)
    }
}

/// The context has what an inbound layer believed. The headers serve when there is no such layer.
fn rank(settings: &Settings, inherited: &Inherited, head: &mut Parts) -> Rank {
    let trusted = settings.trusts_callers;
    let priority = (settings.priority.as_ref().and_then(|rule| rule(head)))
        .or(Some(inherited.priority).filter(|&priority| priority != Priority::Normal))
        .or_else(|| message::priority(&head.headers).filter(|&it| trusted || it < Priority::Normal))
        .unwrap_or_default();
    let cohort = inherited.cohort.or_else(|| message::cohort(&head.headers).filter(|_| trusted));
    let cohort = cohort.unwrap_or_else(|| settings.random.up_to(MAX_COHORT.into()) as u8);
    message::correct_claims(&mut head.headers, priority, cohort);
    let caller = settings.caller.as_ref().map_or(0, |key| key(head));
    Rank { priority, caller, is_retry: inherited.caller_attempt > 0, cohort }
}
