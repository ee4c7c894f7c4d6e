//! Handles a request that has a key, from reading its body to storing its response.

use std::sync::Arc;

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use stormbreak_core::context;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tower_service::Service;
use tracing::Instrument;

use crate::body::{self, Buffered, Read};
use crate::capacity::{Reservation, Slot};
use crate::claim::{Claim, Decision, Fingerprint, Replay};
use crate::digest::{self, Digest};
use crate::future::Reply;
use crate::handler::{Ending, Reservations, Run};
use crate::problem::{Problem, Protocol};
use crate::settings::Settings;
use crate::shared::Shared;
use crate::snapshot::Event;
use crate::{DedupeBody, InboundKey, header};

/// A keyed request whose body has been read to its end.
struct Received {
    slot: Slot,
    key: InboundKey,
    caller_id: Digest,
    fingerprint: Fingerprint,
    body: Buffered,
    reservation: Reservation,
}

pub(crate) async fn respond<S, ReqBody, ResBody>(
    shared: Arc<Shared>,
    inner: S,
    head: Parts,
    body: ReqBody,
) -> Reply<ResBody, S::Error>
where
    S: Service<Request<DedupeBody<ReqBody>>, Response = Response<ResBody>> + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: Body<Data = Bytes> + Send + 'static,
    ResBody: Body<Data = Bytes> + Send + 'static,
{
    let protocol = Protocol::of(&head.headers);
    // A caller that leaves during this step leaves nothing behind.
    let Received { mut slot, key, caller_id, fingerprint, body, reservation } =
        match receive(&shared, &head, body).await {
            Ok(received) => received,
            Err(problem) => return Ok(reject(&shared, &problem, &protocol)),
        };

    // The rest runs in a task of its own, so that it goes on if the caller leaves.
    let (mut caller, reply) = oneshot::channel();
    let run = Run {
        shared: shared.clone(),
        key: key.clone(),
        fingerprint: fingerprint.whole,
        protocol: protocol.clone(),
    };
    let work = async move {
        let mut claim = Claim::new(shared.clone(), key.record_id(), fingerprint);
        match claim.take(&caller_id).await {
            Decision::Replay(stored) => {
                // The request's body makes room for the response.
                drop((body, reservation));
                let response = replay(&shared, &slot, stored)
                    .unwrap_or_else(|problem| reject(&shared, &problem, &run.protocol));
                let _ = caller.send(Ok(response));
            }
            Decision::Reject(problem) => {
                let _ = caller.send(Ok(reject(&shared, &problem, &run.protocol)));
                claim.withdraw().await;
            }
            Decision::Run => {
                shared.count(Event::Run);
                let request = Request::from_parts(head, DedupeBody::buffered(body));
                let reservations =
                    Reservations { request: reservation, response: slot.reservation() };
                let stop = async {
                    caller.closed().await;
                    slot.abandon().await;
                };
                let Ending { reply, settlement, reservation: _until_settled } =
                    claim.renew_during(run.start(inner, request, reservations, stop)).await;
                // Store before replying, so that a repeat sent right after the reply finds the
                // record. If the store fails, reply anyway, because the effect has happened.
                if claim.try_settle(&settlement).await {
                    drop(claim);
                    let _ = caller.send(reply);
                } else {
                    let _ = caller.send(reply);
                    claim.settle_eventually(&settlement).await;
                }
            }
        }
    };
    tokio::spawn(context::without_deadline(work).in_current_span());
    // The task sends no reply only if the runtime is stopping or the store panicked.
    let failed = |_| Ok(Problem::HandlerFailed.response(&protocol).map(DedupeBody::buffered));
    reply.await.unwrap_or_else(failed)
}

async fn receive<B>(shared: &Shared, head: &Parts, body: B) -> Result<Received, Problem>
where
    B: Body<Data = Bytes>,
{
    let settings = &shared.settings;
    let (key, caller_id) = identify(settings, head)?;
    // A repeat of a key that is running here will not run, so no handler is stopped for it.
    let may_stop_handler = || !shared.local_claims().contains_key(&key.record_id());
    let slot = shared.capacity.admit(caller_id, may_stop_handler).await?;
    let mut reservation = slot.reservation();
    let limit = settings.limits.max_request_bytes;
    let read = body::read(body, limit, |bytes| reservation.grow_request(bytes));
    let body = match timeout(settings.limits.request_body_timeout, read).await {
        Ok(Read::Buffered(body)) => body,
        Ok(Read::TooLarge(_)) => return Err(Problem::RequestTooLarge { limit }),
        Ok(Read::NoRoom(_, cause)) => {
            if may_stop_handler() {
                shared.capacity.stop_abandoned_handler(&caller_id, cause);
            }
            return Err(cause.into());
        }
        Ok(Read::Failed) => return Err(Problem::RequestIncomplete),
        Err(_) => return Err(Problem::RequestTimedOut),
    };
    let fingerprint = fingerprint(settings, key.as_str(), head, &body.data);
    Ok(Received { slot, key, caller_id, fingerprint, body, reservation })
}

fn fingerprint(settings: &Settings, key: &str, head: &Parts, body: &[u8]) -> Fingerprint {
    let content = (settings.fingerprint)(head, body);
    let with_path = |path| match &content {
        Some(content) => digest::custom_fingerprint(key, head, path, content),
        None => digest::fingerprint(key, head, path, body),
    };
    // Inside axum's `nest`, `/charges/7` and `/refunds/7` both have the path `/7`.
    let path = head.uri.path();
    let whole_path = head.extensions.get().map_or(path, |OriginalUri(uri)| uri.path());
    Fingerprint {
        whole: with_path(whole_path),
        as_nested: (path != whole_path).then(|| with_path(path)),
    }
}

/// Finds the request's key, and the id of its caller.
fn identify(settings: &Settings, head: &Parts) -> Result<(InboundKey, Digest), Problem> {
    let name = &settings.header;
    let key = header::read_key(&head.headers, name)
        .map_err(|fault| Problem::InvalidKey(name.clone(), fault))?
        .ok_or_else(|| Problem::MissingKey(name.clone()))?;
    let caller = (settings.caller)(head).ok_or(Problem::UnknownCaller)?;
    let record_id = digest::record_id(&settings.namespace, &caller, &key);
    Ok((InboundKey::new(key, record_id), digest::caller_id(&settings.namespace, &caller)))
}

fn replay<B>(
    shared: &Shared,
    slot: &Slot,
    stored: Replay,
) -> Result<Response<DedupeBody<B>>, Problem> {
    let Replay { mut response, record_bytes } = stored;
    if shared.store.returns_copies() {
        let data = &mut response.body_mut().data;
        *data = slot.reservation().attach_to_replay(std::mem::take(data), record_bytes)?;
    }
    shared.count(Event::Hit);
    let headers = response.headers_mut();
    headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    Ok(response.map(DedupeBody::buffered))
}

fn reject<B>(shared: &Shared, problem: &Problem, protocol: &Protocol) -> Response<DedupeBody<B>> {
    shared.count(match problem {
        Problem::InProgress(_) => Event::InProgress,
        Problem::Mismatch => Event::Mismatch,
        Problem::Unavailable(_) => Event::Unavailable,
        _ => Event::Invalid,
    });
    problem.response(protocol).map(DedupeBody::buffered)
}
